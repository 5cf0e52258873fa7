"""Builds a model's C with the clang that pip installs, or with the user's own compiler."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ..codegen.c_files import CModel
from ..errors import SurebitError
from ..targets.target import Core

_FIRMWARE = Path(__file__).with_name("firmware")
_ZIG = (sys.executable, "-m", "ziglang")
_FIRMWARE_FLAGS = (
    *("-ffunction-sections", "-fdata-sections"),
    # A firmware compiler does without these by default, but zig does not.
    *("-fno-unwind-tables", "-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-fomit-frame-pointer"),
)


def run_tool(command: Sequence[str | Path], what: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise SurebitError(f"{what} failed: cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise SurebitError(f"{what} failed with status {done.returncode}:\n{done.stderr.strip()[-2000:]}")
    return done.stdout


@dataclass(frozen=True)
class Toolchain:
    """`cc` names a GCC; None is the bundled clang. `flags` come after our own, so they can override `-O2`."""

    cc: str | None = None
    flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.cc is not None and not shutil.which(self.cc):
            raise SurebitError(
                f"the C compiler {self.cc!r} was not found; name a GCC that is on PATH, or give its path"
            )

    def describe(self) -> str:
        version = run_tool([*self._driver, "--version"], "asking the C compiler for its version").partition("\n")[0]
        return " ".join([version, "-O2", *self.flags])

    @property
    def _driver(self) -> tuple[str, ...]:
        return (*_ZIG, "cc") if self.cc is None else (self.cc,)

    def build_for_host(self, model: CModel, folder: Path, defines: Sequence[str]) -> Path:
        program, sources = folder / "model.exe", [*_write_sources(model, folder), _FIRMWARE / "host_main.c"]
        run_tool([*self._driver, "-std=c99", "-O2", *self.flags, *defines, *sources, "-o", program], "building the C")
        return program

    def build_firmware(
        self, model: CModel, folder: Path, defines: Sequence[str], core: Core, roots: Sequence[str]
    ) -> Path:
        """An image with no start-up code, which holds only what the functions in `roots` need."""
        image, sources = folder / "model.elf", _write_sources(model, folder)
        machine = core.gcc_flags if self.cc else core.zig_flags
        # GCC may merge two identical layers, which a profile could then not tell apart.
        own = ["-nostartfiles", "-fno-ipa-icf"] if self.cc else []
        script = folder / "link.ld"
        script.write_text(f"EXTERN({' '.join(roots)})\n{(_FIRMWARE / 'link.ld').read_text()}")
        link: list[str | Path] = ["-T", script, "-Wl,--gc-sections", f"-Wl,--entry={roots[0]}"]
        command = [*self._driver, *machine, "-std=c99", "-O2", *_FIRMWARE_FLAGS, *own, *self.flags, *defines]
        run_tool([*command, *sources, *link, "-o", image], f"building the C for the {core.name}")
        return image


def _write_sources(model: CModel, folder: Path) -> list[Path]:
    (folder / "model").mkdir(exist_ok=True)
    for name, text in model.files.items():
        (folder / "model" / name).write_text(text)
    harness = jinja2.Template((_FIRMWARE / "harness.c.jinja").read_text(), trim_blocks=True, keep_trailing_newline=True)
    (folder / "harness.c").write_text(harness.render(model=model))
    return [folder / "model" / f"{model.name}.c", folder / "harness.c"]
