"""`surebit project` with a template that is not ours."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from firmware_support import is_running, wait_until
from support import cli, one_dense

from surebit.formats.export import export

TEMPLATE = Path(__file__).with_name("their_template")
AOT = ["--option", "project_type=aot"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    export(one_dense(folder / "model.tflite", [1, 2]), folder / "model.tar", "mlf")
    return folder / "model.tar"


@pytest.fixture
def project(tmp_path):
    return tmp_path / "new folder" / "project"


@pytest.fixture
def create(archive, project):
    return lambda *arguments, tar=archive: cli("project", "create", tar, project, "--template", TEMPLATE, *arguments)


def test_create_build_flash_run(create, project):
    assert create(*AOT, "--option", "heap=128", "--option", "compile_definitions=-DA=1 -DB").exit_code == 0
    assert json.loads((project / "options.json").read_text()) == {
        **{"project_type": "aot", "copy_crt": False, "heap": 128},
        **{"compile_definitions": ["-DA=1", "-DB"], "trouble": None},
    }
    assert cli("project", "build", project).exit_code == cli("project", "flash", project).exit_code == 0
    assert cli("project", "run", project, "--send", "infer%", "--until", "%").stdout == "ready:INFER%"
    assert (project / "flashed").exists() and (project / "closed").exists()
    assert "did not say 'done'" in cli("project", "run", project, "--until", "done", "--timeout", 0.3).stderr
    assert "project_type=aot|host_driven" in cli("project", "options", project).stdout


def test_the_launch_script_comes_first(archive, project, tmp_path):
    template = shutil.copytree(TEMPLATE, tmp_path / "template")
    (template / "launch_microtvm_api_server.sh").write_text('touch launched\nexec python3 "$@"\n')
    assert cli("project", "create", archive, project, "--template", template, *AOT).exit_code == 0
    assert (project / "launched").exists()


def test_the_runtime_is_asked_for_only_when_the_template_copies_it(create, project, path, tmp_path):
    copying, crt = [*AOT, "--option", "copy_crt=true"], tmp_path / "standalone_crt"
    assert "pass --crt-dir" in create(*copying).stderr and not project.exists()
    assert "not TVM's C runtime" in create(*copying, "--crt-dir", tmp_path).stderr
    (crt / "include/tvm/runtime").mkdir(parents=True)
    (crt / "include/tvm/runtime/api.h").touch()
    export(one_dense(path, [1]), tmp_path / "whole.tar", "mlf", crt_dir=crt)
    for make in (lambda: create(*copying, "--crt-dir", crt), lambda: create(*copying, tar=tmp_path / "whole.tar")):
        assert make().exit_code == 0 and (project / "crt/tvm/runtime/api.h").exists()
        shutil.rmtree(project)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs the option project_type; choose from aot"),
        (["--option", "project_type=host_driven"], "host-driven projects need"),
        (["--option", "project_type=other"], "cannot be 'other'"),
        ([*AOT, "--option", "heap=much"], "of type int"),
        ([*AOT, "--option", "colour=red"], "no option 'colour'"),
        ([*AOT, "--option", "heap"], "is not NAME=VALUE"),
        ([*AOT, "--board", "microbit"], "either --board or --template"),
    ],
)
def test_bad_options(create, project, arguments, cause):
    result = create(*arguments)
    assert result.exit_code == 2 and cause in result.stderr and not project.exists()


def test_wrong_folders_are_named_and_kept(create, project, monkeypatch):
    project.mkdir(parents=True)
    (project / "notes").touch()
    assert "exists already" in create(*AOT).stderr and (project / "notes").exists()
    assert "not a template or a project" in cli("project", "build", project).stderr
    assert "is a template" in cli("project", "flash", TEMPLATE).stderr
    monkeypatch.setenv("THEIR_PROTOCOL", "2")
    assert "speaks version 2" in create(*AOT).stderr


def test_bad_archives(create, archive, tmp_path):
    bad = tmp_path / "bad.tar"
    assert "No such file" in create(*AOT, tar=bad).stderr
    for content in (b"", b"text" * 300, archive.read_bytes()[:3000]):
        bad.write_bytes(content)
        assert "not a whole tar file" in create(*AOT, tar=bad).stderr
    for name, cause in (("../up", "outside the archive"), ("notes", "has no metadata.json")):
        with tarfile.open(bad, "w") as tar:
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        assert cause in create(*AOT, tar=bad).stderr


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("hang", "did not finish build within 2 s"),
        ("crash", "ended during build"),
        ("garbage", "no valid reply"),
        ("raise", "RuntimeError: west is missing"),
    ],
)
def test_a_failing_server_is_reported_and_leaves_no_process(create, project, trouble, cause):
    create(*AOT)
    result = cli(
        "project", "build", project, "--option", f"trouble={trouble}", "--timeout", 2 if trouble == "hang" else 60
    )
    assert result.exit_code == 2 and cause in result.stderr
    wait_until(lambda: not is_running((project / "helper.pid").read_text()))
