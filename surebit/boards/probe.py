"""A real board through pyOCD: flashing, reset, and a line through the board's RAM for a board with no UART."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import SurebitError
from ..project.protocol import IoTimeoutError, TransportClosedError
from ..project.server import Link
from .description import Board
from .image import flash_contents
from .serial_link import SerialLink, port_of_probe

# The layout of support/mailbox.c: two rings, each a count of bytes put, a count of bytes taken, and the bytes.
_RING_BYTES = 256
_PUT, _TAKEN, _DATA = 0, 4, 8
_POLL_SECONDS = 0.005


@contextmanager
def _through_pyocd(what: str, kind: type[SurebitError] = SurebitError) -> Iterator[None]:
    try:
        from pyocd.core.exceptions import Error
    except ImportError:
        raise SurebitError(
            "a real board needs pyOCD: install surebit's extra `probe`, or `pip install pyocd`"
        ) from None
    try:
        yield
    except (Error, OSError) as error:
        raise kind(f"{what} through pyOCD failed: {error}") from error


def _session(board: Board, unique_id: str | None) -> Any:
    from pyocd.core.helpers import ConnectHelper
    from pyocd.core.session import Session

    probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=unique_id)
    if not probes:
        matching = f" whose ID has {unique_id!r} in it" if unique_id else ""
        raise SurebitError(f"no debug probe{matching} is connected; `pyocd list` shows those that pyOCD can see")
    if len(probes) > 1:
        found = ", ".join(probe.unique_id for probe in probes)
        raise SurebitError(f"several debug probes are connected; name the probe (those here: {found})")
    return Session(probes[0], options={"target_override": board.spec.probe_target, "hide_programming_progress": True})


def flash(board: Board, image: Path, unique_id: str | None) -> None:
    with _through_pyocd("flashing"), _session(board, unique_id) as session:
        from pyocd.flash.file_programmer import FileProgrammer

        FileProgrammer(session, chip_erase="sector").program(str(image), file_format="elf")
        # pyOCD only logs a warning about addresses that its target does not have.
        for address, data in flash_contents(image).items():
            if bytes(session.target.read_memory_block8(address, len(data))) != data:
                raise SurebitError(
                    f"the flash at {address:#010x} does not hold the firmware after programming; "
                    f"check flash and probe_target in the file of {board.name}"
                )


def connect(board: Board, unique_id: str | None, port: str | None) -> Link:
    """Restarts the firmware once the line is ready, so that nothing it says is lost."""
    with _through_pyocd("resetting the board"), ExitStack() as opened:
        # Ending a session switches the core's debug unit off, and its cycle counter with it. So this one stays.
        session = opened.enter_context(_session(board, unique_id))
        session.target.reset_and_halt()
        link: SerialLink | _Mailbox
        if board.spec.baud:
            link = SerialLink(port or port_of_probe(session.probe.unique_id), board.spec.baud)
            # The probe may still hold what the board said before this reset.
            time.sleep(0.2)
            link.discard_input()
        else:
            link = _Mailbox(session.target, board.spec.ram.start)
        session.target.resume()
        link.resources.push(opened.pop_all())
        return link


class _Mailbox:
    def __init__(self, target: Any, address: int) -> None:
        self.resources, self._memory = ExitStack(), target
        self._from_board, self._to_board = address, address + _DATA + _RING_BYTES
        self._taken = self._put = 0
        for ring in (self._from_board, self._to_board):
            self._memory.write_memory_block32(ring, [0, 0])

    @staticmethod
    def _attempts(seconds: float | None, complaint: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        while seconds is None or time.monotonic() - start < seconds:
            time.sleep(_POLL_SECONDS)
            yield
        raise IoTimeoutError(complaint)

    def read(self, most: int, seconds: float | None) -> bytes:
        with _through_pyocd("reading from the board", TransportClosedError):
            for _ in self._attempts(seconds, "the board is silent"):
                if waiting := (self._memory.read32(self._from_board + _PUT) - self._taken) % 2**32:
                    break
            at = self._taken % _RING_BYTES
            data = self._memory.read_memory_block8(self._from_board + _DATA + at, min(most, waiting, _RING_BYTES - at))
            self._taken = (self._taken + len(data)) % 2**32
            self._publish(self._from_board + _TAKEN, self._taken)
        return bytes(data)

    def write(self, data: bytes, seconds: float | None) -> None:
        with _through_pyocd("writing to the board", TransportClosedError):
            for _ in self._attempts(seconds, "the board does not take its input"):
                unread = (self._put - self._memory.read32(self._to_board + _TAKEN)) % 2**32
                at = self._put % _RING_BYTES
                if size := min(len(data), max(0, _RING_BYTES - unread), _RING_BYTES - at):
                    self._memory.write_memory_block8(self._to_board + _DATA + at, list(data[:size]))
                    self._put, data = (self._put + size) % 2**32, data[size:]
                    self._publish(self._to_board + _PUT, self._put)
                if not data:
                    return

    def _publish(self, address: int, count: int) -> None:
        self._memory.write32(address, count)
        # pyOCD holds writes back until the next read.
        self._memory.flush()

    def close(self) -> None:
        self.resources.close()
