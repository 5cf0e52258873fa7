"""Serves a template or a project to any Project API client, TVM's own included."""

import argparse
import base64
import inspect
import os
from pathlib import Path
from typing import Any, Protocol

import msgspec

from ..errors import SurebitError
from . import protocol
from .protocol import Failure, IoTimeoutError, ServerInfo, TransportClosedError

Settings = dict[str, Any]
# These only bound the RPC sessions of TVM's client, which we do not serve; but it insists on them.
_SESSION_TIMEOUTS = {
    "session_start_retry_timeout_sec": 2.0,
    "session_start_timeout_sec": 10.0,
    "session_established_timeout_sec": 30.0,
}


class Link(Protocol):
    """A stream of bytes to and from running firmware. With None for `seconds`, a call waits as long as it takes."""

    def read(self, most: int, seconds: float | None) -> bytes:
        """At least one byte."""

    def write(self, data: bytes, seconds: float | None) -> None: ...
    def close(self) -> None: ...


class Platform(Protocol):
    def info(self) -> ServerInfo: ...
    def generate(self, archive: Path, folder: Path) -> None: ...
    def build(self, options: Settings) -> None: ...
    def flash(self, options: Settings) -> None: ...
    def connect(self, options: Settings) -> Link: ...


class _Methods:
    """Each public method is one of the protocol's, with its parameters' names and types."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._link: Link | None = None

    def server_info_query(self, tvm_version: str) -> ServerInfo:
        return self._platform.info()

    def generate_project(
        self, model_library_format_path: str, standalone_crt_dir: str, project_dir: str, options: Settings
    ) -> None:
        self._platform.generate(Path(model_library_format_path), Path(project_dir))

    def build(self, options: Settings) -> None:
        self._platform.build(options)

    def flash(self, options: Settings) -> None:
        self._platform.flash(options)

    def open_transport(self, options: Settings) -> Settings:
        self._link = self._link or self._platform.connect(options)
        return {"timeouts": _SESSION_TIMEOUTS}

    def read_transport(self, n: int, timeout_sec: float | None) -> Settings:
        return {"data": base64.b85encode(self._open_link().read(n, timeout_sec)).decode()}

    def write_transport(self, data: str, timeout_sec: float | None) -> None:
        self._open_link().write(base64.b85decode(data), timeout_sec)

    def close_transport(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _open_link(self) -> Link:
        if self._link is None:
            raise TransportClosedError("the transport is not open")
        return self._link


class _Request(msgspec.Struct):
    method: str
    params: Settings
    id: int | str | None = None


def _outcome(methods: _Methods, request: _Request) -> Any:
    if request.method.startswith("_") or not hasattr(methods, request.method):
        return Failure(protocol.NO_SUCH_METHOD, f"{request.method}: no such method")
    method = getattr(methods, request.method)
    signature = inspect.signature(method)
    try:
        given = signature.bind(**request.params).arguments
        arguments = {name: msgspec.convert(given[name], signature.parameters[name].annotation) for name in given}
    except (TypeError, msgspec.ValidationError) as error:
        return Failure(protocol.INVALID_PARAMS, f"{request.method}: {error}")
    try:
        return method(**arguments)
    except (IoTimeoutError, TransportClosedError) as error:
        return Failure(protocol.SERVER_ERROR, type(error).__name__, str(error))
    except (SurebitError, OSError, ValueError) as error:
        return Failure(protocol.SERVER_ERROR, str(error))


def _reply(methods: _Methods, line: bytes) -> Settings:
    try:
        request = msgspec.json.decode(line, type=_Request)
    except msgspec.DecodeError as error:
        return {"id": None, "error": Failure(protocol.PARSE_ERROR, str(error))}
    outcome = _outcome(methods, request)
    return {"id": request.id, "error" if isinstance(outcome, Failure) else "result": outcome}


def serve(platform: Platform) -> None:
    """Until the client closes its pipe or dies, which also closes the transport."""
    parser = argparse.ArgumentParser(description="A microTVM Project API server. `surebit project` starts it.")
    parser.add_argument("--read-fd", type=int, required=True)
    parser.add_argument("--write-fd", type=int, required=True)
    parser.add_argument("--debug", action="store_true", help="Accepted for TVM's client, and ignored.")
    pipes, methods = parser.parse_args(), _Methods(platform)
    try:
        with os.fdopen(pipes.read_fd, "rb") as requests, os.fdopen(pipes.write_fd, "wb") as replies:
            for line in requests:
                replies.write(msgspec.json.encode({"jsonrpc": "2.0", **_reply(methods, line)}) + b"\n")
                replies.flush()
    except BrokenPipeError:
        return
    finally:
        methods.close_transport()
