"""Shows what a project's firmware says."""

import time
from collections.abc import Iterator

from ..errors import SurebitError
from ..project.client import Project
from ..project.protocol import TransportClosedError
from .frames import NOTICE
from .image import IMAGE
from .notices import explain
from .template import PLATFORM


def console_output(project: Project, seconds: float, send: bytes = b"", until: bytes = b"") -> Iterator[bytes]:
    """Ends at `until`, or after `seconds`, or when the board hangs up; in our projects, also when `main` returns."""
    ours, recent, heard = project.info.platform_name == PLATFORM, b"", False
    with project.transport() as transport:
        deadline = time.monotonic() + seconds
        transport.write(send, seconds)
        while (left := deadline - time.monotonic()) > 0:
            try:
                # Another template may wait for as many bytes as it is asked for, and drop them if they are too few.
                data = transport.read(4096 if ours else 1, min(left, 0.5))
            except TransportClosedError:
                if ours or until or not heard:
                    raise
                return
            yield data
            recent, heard = recent[-max(200, len(until)) :] + data, heard or bool(data)
            if until and until in recent:
                return
            if ours and (notice := NOTICE.search(recent)):
                if notice[1] != b"main returned 0":
                    raise SurebitError(explain(notice[1].decode(), project.folder / IMAGE))
                if not until:
                    return
                raise SurebitError(f"main returned, and the firmware had not said {until.decode(errors='replace')!r}")
    if until or not heard:
        missing = f"did not say {until.decode(errors='replace')!r}" if heard else "was silent"
        raise SurebitError(f"the board {missing} for {seconds:g} s")
