"""The line to a board's UART."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import serial
from serial.tools import list_ports

from ..errors import SurebitError
from ..project.protocol import IoTimeoutError, TransportClosedError


def port_of_probe(unique_id: str) -> str:
    """A probe with a virtual COM port gives both the same USB serial number."""
    ports = list_ports.comports()
    matching = [port.device for port in ports if (port.serial_number or "").lower() == unique_id.lower()]
    if len(matching) != 1:
        found = ", ".join(port.device for port in ports) or "none"
        raise SurebitError(f"cannot tell which serial port is the board's; name the port (those here: {found})")
    return matching[0]


class SerialLink:
    """Closing it also closes whatever is added to `resources`."""

    def __init__(self, port: str, baud: int) -> None:
        self.resources = ExitStack()
        try:
            self._port = self.resources.enter_context(serial.Serial(port, baud, exclusive=True))
        except (OSError, ValueError) as error:
            raise SurebitError(f"cannot open the serial port {port}: {error}") from error

    def why_closed(self, error: OSError) -> str:
        return f"the serial port {self._port.port} went away: {error}"

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except serial.SerialTimeoutException as error:
            raise IoTimeoutError("the board does not take its input") from error
        except OSError as error:
            raise TransportClosedError(self.why_closed(error)) from error

    def discard_input(self) -> None:
        self._port.reset_input_buffer()

    def read(self, most: int, seconds: float | None) -> bytes:
        with self._watching():
            self._port.timeout = seconds
            data = self._port.read(max(1, min(most, self._port.in_waiting)))
        if not data:
            raise IoTimeoutError("the board is silent")
        return data

    def write(self, data: bytes, seconds: float | None) -> None:
        with self._watching():
            self._port.write_timeout = seconds
            if self._port.write(data) != len(data):
                raise serial.SerialTimeoutException

    def close(self) -> None:
        self.resources.close()
