"""A model's whole way, on each board that QEMU has."""

import json
import subprocess
import sys

import numpy as np
import pytest
from firmware_support import is_running, recording_qemu, tflite_micro_outputs, wait_until
from random_operators import layers_of
from support import WARNINGS, cli, one_dense

import surebit
from surebit.boards.description import load_board
from surebit.boards.measure import Spread, run_on_board

BOARDS = ["mps2-an386", "mps3-an547", "microbit", "riscv-virt"]
STRICT = " ".join(WARNINGS)


@pytest.fixture(autouse=True)
def qemu(tool):
    tool("qemu-system-riscv32")
    return tool("qemu-system-arm")


def succeed(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def created(model, board, folder):
    succeed("compile", model, "--target", load_board(board).spec.core, "--format", "mlf", "-o", folder / "model.tar")
    succeed("project", "create", folder / "model.tar", folder / "my project", "--board", board)
    return folder / "my project"


@pytest.mark.parametrize("board", BOARDS)
def test_archive_project_build_flash_run_check_bench(example, tmp_path, board):
    project = created(example, board, tmp_path)
    succeed("project", "build", project, "--option", f"cflags={STRICT}")
    succeed("project", "flash", project)
    (expected,) = tflite_micro_outputs(example, [np.zeros((1, 24, 24, 1), np.int8)])
    assert f"default.probabilities: {expected.tobytes().hex(' ')}\n" in succeed("project", "run", project)

    checked = succeed("check", example, "--board", board, "--random", 1, "--cflags", STRICT)
    assert checked.startswith("OK: 9 layers") and "not a board's figures" in checked
    assert "Milliseconds" not in checked and "Cycles" not in checked and "MHz" not in checked

    report = json.loads(succeed("bench", example, "--board", board, "--runs", 2, "--json", "--cflags", STRICT))
    assert report["passed"] and report["emulated"] and report["target"] == load_board(board).spec.core
    assert report["cycles"] is report["milliseconds"] is report["clock_hz"] is None
    assert 0 < report["instructions"]["median"] <= report["instructions"]["worst"]
    assert 0 < report["flash_bytes"] < report["firmware_flash_bytes"] and report["stack_bytes"] > 0


def test_figures_agree_with_the_simulators(example, tool):
    model, gcc = surebit.compile(example, "cortex-m4"), tool("arm-none-eabi-gcc")
    board, modelled = run_on_board(model, "mps2-an386", layers=False, random=0, cc=gcc), surebit.bench(model, cc=gcc)
    assert board.passed and board.ram_bytes == modelled.ram_bytes
    assert board.flash_bytes == pytest.approx(modelled.flash_bytes, rel=0.01)
    assert board.stack_bytes == pytest.approx(modelled.stack_bytes, abs=16)
    assert 1 < modelled.cycles / board.instructions.median < 2


@pytest.mark.parametrize(
    ("board", "flags", "counter"),
    [
        ("microbit", [], "SysTick"),
        ("riscv-virt", [], "mcycle"),
        # QEMU has no DWT, so the FPGA's counter of clock cycles stands in for its register.
        ("mps2-an386", ["-DBOARD_CYCCNT=0x40028018"], "DWT"),
    ],
)
def test_counters_count_a_known_loop_past_the_wrap_of_systick(path, board, flags, counter):
    model = surebit.compile(one_dense(path, [1]), name="net")
    loop = (
        "1: addi %0, %0, -1\\n bnez %0, 1b" if board == "riscv-virt" else ".syntax unified\\n1: subs %0, #1\\n bne 1b"
    )
    start, constraint = "void net_run_in(net_arena_t *arena) {", "r" if board == "riscv-virt" else "l"
    spin = f'uint32_t n = 9000000; __asm__ volatile("{loop}" : "+{constraint}"(n) :: "cc");'
    model.files["net.c"] = model.files["net.c"].replace(start, start + spin)
    report = run_on_board(model, board, layers=False, random=0, cflags=flags)
    assert report.counter == counter and report.instructions.worst == pytest.approx(18_000_000, abs=500)


@pytest.mark.parametrize(("kind", "dtype"), [("DEQUANTIZE", "int16"), ("SVDF", "int8")])
def test_other_types_several_tensors_and_state(path, kind, dtype):
    report = run_on_board(surebit.compile(layers_of(path, kind, dtype, seed=3, count=2)), "riscv-virt", random=0)
    assert report.passed, str(report.mismatch)


def test_a_wrong_answer_fails_the_bench(path):
    model = surebit.compile(one_dense(path, [100, 100]), name="net")
    model.files["net_constants.h"] = model.files["net_constants.h"].replace("100", "50")
    assert not run_on_board(model, "mps2-an386", layers=False).passed


def test_spread():
    assert Spread.of([*range(100, 0, -1)]) == Spread(50, 95, 100) and Spread.of([7]) == Spread(7, 7, 7)


def test_the_users_own_firmware_with_a_c_library(path, tmp_path, tool):
    project = created(one_dense(path, [1]), "mps2-an386", tmp_path)
    (project / "src/main.c").write_text("""
        #include <stdio.h>
        #include "tvmgen_default.h"
        volatile int initialized = 1234;
        int main(void) { return printf("%d %d\\n", initialized, TVMGEN_DEFAULT_WORKSPACE_SIZE > 0); }
    """)
    succeed("project", "build", project, "--option", f"cc={tool('arm-none-eabi-gcc')}")
    succeed("project", "flash", project)
    result = cli("project", "run", project)
    assert result.stdout.startswith("1234 1\n") and result.exit_code == 2 and "main failed" in result.stderr


def test_steps_out_of_order_and_a_failed_build(path, tmp_path):
    project = created(one_dense(path, [1]), "microbit", tmp_path)
    assert "project flash` first" in cli("project", "run", project).stderr
    succeed("project", "build", project)
    (project / "src/main.c").write_text("volatile char big[20000]; int main(void) { return big[9]; }")
    assert "bytes of RAM with 512 of stack, and microbit has 16,384" in cli("project", "build", project).stderr
    assert "project build` first" in cli("project", "flash", project).stderr


def test_a_killed_command_leaves_no_qemu(path, tmp_path, monkeypatch, qemu):
    project, pids = created(one_dense(path, [1]), "mps2-an386", tmp_path), recording_qemu(tmp_path, monkeypatch, qemu)
    (project / "src/main.c").write_text('#include "board.h"\nint main(void) { for (;;) board_put(board_get() + 1); }')
    succeed("project", "build", project)
    succeed("project", "flash", project)
    command = [sys.executable, "-m", "surebit", "project", "run", project, "--send", "HAL", "--timeout", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        assert running.stdout.read(3) == b"IBM"
        running.kill()
    (pid,) = pids()
    wait_until(lambda: not is_running(pid))
