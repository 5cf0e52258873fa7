"""A Project API server as a child process, and calls to it."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from ..errors import SurebitError
from .protocol import LAUNCH_SCRIPT, SERVER_SCRIPT, Failure, IoTimeoutError, TransportClosedError

_STANDARD_ERROR = 2
_SECONDS_TO_EXIT = 3


class _Reply(msgspec.Struct):
    id: int | None
    result: Any = None
    error: Failure | None = None


def _command(folder: Path) -> list[str | Path]:
    script, launcher = folder / SERVER_SCRIPT, folder / LAUNCH_SCRIPT
    if launcher.is_file():
        # A zip file or a copy may have lost the permission to execute.
        return [launcher, script] if os.access(launcher, os.X_OK) else ["bash", launcher, script]
    if script.is_file():
        return [sys.executable, script]
    raise SurebitError(f"{folder} is not a template or a project: it has no {SERVER_SCRIPT} and no {LAUNCH_SCRIPT}")


def _exception(method: str, failure: Failure) -> SurebitError:
    for kind in (IoTimeoutError, TransportClosedError):
        if failure.message == kind.__name__:
            return kind(failure.data if isinstance(failure.data, str) else kind.__doc__)
    # TVM's server gives the cause only in a traceback.
    if isinstance(failure.data, dict) and isinstance(trace := failure.data.get("traceback"), str):
        return SurebitError(f"the template failed in {method} ({failure.message}):\n{trace.strip()[-2000:]}")
    return SurebitError(failure.message)


class Connection:
    """The server has a process group of its own, so that `close` also ends whatever it started."""

    def __init__(self, folder: Path) -> None:
        if os.name != "posix":
            raise SurebitError("the Project API passes file descriptors, which Windows cannot do; use WSL")
        command = _command(folder.resolve())
        (server_reads, self._requests), (self._replies, server_writes) = os.pipe(), os.pipe()
        self._folder, self._calls, self._waiting = folder, 0, False
        try:
            self._server = subprocess.Popen(
                [*command, "--read-fd", str(server_reads), "--write-fd", str(server_writes)],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=(server_reads, server_writes),
                start_new_session=True,
            )
        except OSError as error:
            self._close_pipes()
            raise SurebitError(f"cannot run {command[0]}: {error.strerror}") from error
        finally:
            os.close(server_reads)
            os.close(server_writes)

    @property
    def is_idle(self) -> bool:
        """False once a call has been left without its reply."""
        return not self._waiting

    def call(self, method: str, seconds: float, **params: Any) -> Any:
        self._calls, self._waiting = self._calls + 1, True
        request = {"jsonrpc": "2.0", "method": method, "params": params, "id": self._calls}
        with contextlib.suppress(BrokenPipeError):
            os.write(self._requests, msgspec.json.encode(request) + b"\n")
        try:
            reply = msgspec.json.decode(self._line(method, seconds), type=_Reply)
        except msgspec.DecodeError as error:
            raise SurebitError(f"the server of {self._folder} gave no valid reply to {method}: {error}") from error
        self._waiting = False
        if reply.error:
            raise _exception(method, reply.error)
        if reply.id != self._calls:
            raise SurebitError(f"the server of {self._folder} answered another request than {method}")
        return reply.result

    def _line(self, method: str, seconds: float) -> bytes:
        line, deadline = b"", time.monotonic() + seconds
        while not line.endswith(b"\n"):
            left = deadline - time.monotonic()
            if left <= 0:
                raise SurebitError(f"the server of {self._folder} did not finish {method} within {seconds:g} s")
            # A dead server's children may still hold its pipe open, so an end of file is not enough to go by.
            ready = select.select([self._replies], [], [], min(left, 0.5))[0]
            data = os.read(self._replies, 1 << 16) if ready else b""
            if not data and (ready or self._server.poll() is not None):
                raise SurebitError(f"the server of {self._folder} ended during {method}; its own output is above")
            line += data
        return line

    def _close_pipes(self) -> None:
        os.close(self._requests)
        os.close(self._replies)

    def close(self) -> None:
        self._close_pipes()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._server.wait(_SECONDS_TO_EXIT if self.is_idle else 0)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
