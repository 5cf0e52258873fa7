"""The host's end of the harness's protocol.

Everything is a line. A frame is bytes and their CRC-32, with line ends escaped. A notice is text in the form
`[surebit: ...]`, which start-up code and fault handlers can send at any moment, even in the middle of a frame.
"""

import contextlib
import re
import struct
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

from ..errors import SurebitError
from ..project.client import Transport
from ..project.protocol import IoTimeoutError

NOTICE = re.compile(rb"\[surebit: ([ -~]+)\]\r?\n")
_FIGURES = struct.Struct("<QII")
_COUNTERS = ("SysTick", "DWT", "mcycle")
# A server that waits for the board would not notice that we have gone.
_SECONDS_PER_READ = 0.5


class Answer(NamedTuple):
    tensors: bytes
    ticks: int
    stack_bytes: int
    counter: str


def _crc(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4, "little")


def encode(payload: bytes) -> bytes:
    return (payload + _crc(payload)).replace(b"\x1b", b"\x1b\x3b").replace(b"\n", b"\x1b\x2a") + b"\n"


def decode(line: bytes) -> bytes | None:
    data = line.removesuffix(b"\n").replace(b"\x1b\x2a", b"\n").replace(b"\x1b\x3b", b"\x1b")
    return data[:-4] if _crc(data[:-4]) == data[-4:] else None


class Harness:
    """`seconds` is how long the board may be silent. `explain` words a notice that means trouble."""

    def __init__(self, transport: Transport, seconds: float, explain: Callable[[str], str]) -> None:
        self._transport, self._seconds, self._explain, self._received = transport, seconds, explain, b""

    def _receive(self, deadline: float) -> bool:
        while (left := deadline - time.monotonic()) > 0:
            if data := self._transport.read(1 << 14, min(left, _SECONDS_PER_READ)):
                self._received += data
                return True
        return False

    def _notice(self, seconds: float) -> str | None:
        """The next one, if it comes in time, whatever comes before it."""
        deadline = time.monotonic() + seconds
        while not (found := NOTICE.search(self._received)):
            self._received = self._received[-200:]
            if not self._receive(deadline):
                return None
        self._received = self._received[found.end() :]
        return found[1].decode()

    def wait_for_start(self, stamp: str) -> None:
        notice = self._notice(self._seconds)
        if notice is None and self._received:
            raise SurebitError(
                f"the board sent {self._received[-24:]!r} and not the harness's greeting; check baud and clock_hz"
            )
        if notice is None:
            raise SurebitError(
                f"the board was silent for {self._seconds:g} s after reset; check its memory map, driver and port"
            )
        if notice != f"started {stamp}":
            other = notice.startswith("started")
            raise SurebitError("the board runs other firmware than was flashed" if other else self._explain(notice))

    def ask(self, question: bytes, size: int) -> Answer:
        # A board that has stopped reading may have said why.
        with contextlib.suppress(IoTimeoutError):
            self._transport.write(encode(question), self._seconds)
        whole = 1 + size + _FIGURES.size
        while b"\n" not in self._received and len(self._received) <= 2 * (whole + 4):
            if not self._receive(time.monotonic() + self._seconds):
                raise SurebitError(
                    f"the board was silent for {self._seconds:g} s during an inference; if the model is that slow, "
                    "give a longer timeout"
                )
        line, _, rest = self._received.partition(b"\n")
        payload = decode(line)
        if payload is None or len(payload) != whole:
            notice = self._notice(min(self._seconds, 2))
            raise SurebitError(self._explain(notice) if notice else "a frame from the board arrived corrupted")
        self._received = rest
        ticks, stack_bytes, counter = _FIGURES.unpack(payload[1 + size :])
        return Answer(payload[1 : 1 + size], ticks, stack_bytes, _COUNTERS[counter])
