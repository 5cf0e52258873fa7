"""A board in QEMU, whose UART is a pseudo-terminal that is opened like any serial port."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..errors import SurebitError
from .description import Board
from .serial_link import SerialLink

# QEMU's clock advances by 2**this nanoseconds for each instruction, so the board's timers count instructions.
_TIME_SHIFT = 6


def instructions(ticks: int, board: Board) -> int:
    return round(ticks * 1e9 / board.spec.clock_hz / 2**_TIME_SHIFT)


def find_qemu(board: Board) -> str:
    name, package = ("riscv32", "misc") if board.spec.is_risc_v else ("arm", "arm")
    if not (program := shutil.which(f"qemu-system-{name}")):
        raise SurebitError(
            f"the board {board.name} needs qemu-system-{name} on PATH; on Debian, install qemu-system-{package}"
        )
    return program


class QemuLink(SerialLink):
    """The machine runs from when the link is made until it is closed."""

    def __init__(self, board: Board, image: Path) -> None:
        assert board.spec.qemu_machine and board.spec.baud
        program = find_qemu(board)
        far_end, near_end = os.openpty()
        try:
            super().__init__(os.ttyname(near_end), board.spec.baud)
            self._log = self.resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
            self._qemu = subprocess.Popen(
                [
                    *(program, "-machine", board.spec.qemu_machine, "-nodefaults", "-display", "none", "-nic", "none"),
                    *(["-bios", "none"] if board.spec.is_risc_v else []),
                    *("-kernel", image.name, "-icount", f"shift={_TIME_SHIFT}"),
                    *("-add-fd", f"fd={far_end},set=1", "-chardev", "pipe,id=uart,path=/dev/fdset/1"),
                    *("-serial", "chardev:uart", "-monitor", "stdio"),
                ],
                cwd=image.parent,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[far_end],
            )
        finally:
            os.close(far_end)
            os.close(near_end)
        self.resources.enter_context(self._qemu)
        self.resources.callback(self._qemu.kill)

    def _wake(self) -> None:
        """QEMU does not notice that a UART has been switched on until something else wakes it, as its monitor does."""
        assert self._qemu.stdin
        with contextlib.suppress(BrokenPipeError):
            self._qemu.stdin.write(b"\n")

    def read(self, most: int, seconds: float | None) -> bytes:
        self._wake()
        return super().read(most, seconds)

    def write(self, data: bytes, seconds: float | None) -> None:
        self._wake()
        super().write(data, seconds)

    def why_closed(self, error: OSError) -> str:
        self._log.seek(0)
        said = [line for line in self._log.read().splitlines() if line.startswith("qemu") and "warning" not in line]
        return f"QEMU stopped: {said[0] if said else 'it gave no reason'}"
