"""Makes, builds, flashes and runs a project through its Project API server."""

import base64
import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec

from ..errors import SurebitError
from ..formats.archive import RUNTIME, check_runtime, unpack
from ..output_folder import write_files
from . import STEP_SECONDS
from .connection import Connection
from .protocol import VERSION, IoTimeoutError, ServerInfo
from .settings import settings_for

# The release whose interfaces we provide.
_TVM_VERSION = "0.18.0"
_ABSENT_RUNTIME = "no-crt-dir-was-given"
# What a server may take beyond the time that it was told to wait for the board.
_GRACE_SECONDS = 10
_BYTES_PER_WRITE = 2048


class Transport:
    """Bytes to and from the running firmware."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read(self, most: int, seconds: float) -> bytes:
        """Empty if nothing came in time."""
        try:
            reply = self._connection.call("read_transport", seconds + _GRACE_SECONDS, n=most, timeout_sec=seconds)
        except IoTimeoutError:
            return b""
        try:
            return base64.b85decode(reply["data"])
        except (KeyError, TypeError, ValueError) as error:
            raise SurebitError("the project's server gave no base85 data in its reply to read_transport") from error

    def write(self, data: bytes, seconds: float) -> None:
        for start in range(0, len(data), _BYTES_PER_WRITE):
            text = base64.b85encode(data[start : start + _BYTES_PER_WRITE]).decode()
            self._connection.call("write_transport", seconds + _GRACE_SECONDS, data=text, timeout_sec=seconds)


class Project:
    """A template, or a project made from one. Use it in a `with`, which ends its server and all that this started.

    `options` are the template's own; strings are converted to the types it declares. No step may exceed `timeout`.
    """

    def __init__(
        self, folder: str | PathLike[str], options: Mapping[str, Any] | None = None, timeout: float = STEP_SECONDS
    ) -> None:
        self.folder, self._options, self._timeout = Path(folder), options or {}, timeout
        self._connection = Connection(self.folder)
        try:
            self.info = self._query()
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def _query(self) -> ServerInfo:
        reply = self._connection.call("server_info_query", self._timeout, tvm_version=_TVM_VERSION)
        try:
            info = msgspec.convert(reply, ServerInfo)
        except msgspec.ValidationError as error:
            raise SurebitError(f"the server of {self.folder} does not describe itself properly: {error}") from error
        if info.protocol_version != VERSION:
            raise SurebitError(
                f"{self.folder} speaks version {info.protocol_version} of the Project API, not {VERSION}"
            )
        return info

    def _step(self, method: str, seconds: float | None = None, **params: str) -> None:
        if self.info.is_template and method != "generate_project":
            raise SurebitError(f"{self.folder} is a template; make a project from it with `surebit project create`")
        options = settings_for(method, self.info.project_options, self._options)
        self._connection.call(method, seconds or self._timeout, options=options, **params)

    def generate(
        self, archive: str | PathLike[str], folder: str | PathLike[str], crt_dir: str | PathLike[str] | None = None
    ) -> None:
        """Makes a project in a new folder. `crt_dir` is TVM 0.18's `standalone_crt`, for a template that copies it."""
        archive, folder = Path(archive).resolve(), Path(folder).resolve()
        if not self.info.is_template:
            raise SurebitError(f"{self.folder} is a project, not a template")
        if self._options.get("project_type") == "host_driven" or self.info.platform_name == "host":
            raise SurebitError("host-driven projects need TVM's RPC runtime; choose a standalone AOT project_type")
        if folder.exists():
            raise SurebitError(f"{folder} exists already; a project needs a new folder")
        with _runtime(unpack(archive), crt_dir) as runtime:
            try:
                folder.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SurebitError(f"cannot make {folder.parent}: {error.strerror}") from error
            try:
                self._step(
                    "generate_project",
                    model_library_format_path=str(archive),
                    standalone_crt_dir=str(runtime),
                    project_dir=str(folder),
                )
            except BaseException as error:
                shutil.rmtree(folder, ignore_errors=True)
                if _ABSENT_RUNTIME in str(error):
                    raise SurebitError(
                        "this template copies TVM's C runtime; pass --crt-dir with the standalone_crt folder of your "
                        "TVM 0.18, which tvm.micro.get_standalone_crt_dir() gives"
                    ) from error
                raise

    def build(self) -> None:
        self._step("build")

    def flash(self) -> None:
        self._step("flash")

    @contextlib.contextmanager
    def transport(self, seconds: float | None = None) -> Iterator[Transport]:
        """`seconds` is a tighter limit for opening it."""
        self._step("open_transport", seconds)
        try:
            yield Transport(self._connection)
        finally:
            if self._connection.is_idle:
                with contextlib.suppress(SurebitError):
                    self._connection.call("close_transport", _GRACE_SECONDS)


@contextlib.contextmanager
def _runtime(members: Mapping[str, bytes], crt_dir: str | PathLike[str] | None) -> Iterator[Path]:
    """The user's runtime, or else the archive's, or else a missing folder whose name shows up in the failure."""
    if crt_dir is not None:
        check_runtime(Path(crt_dir))
        yield Path(crt_dir).resolve()
        return
    files = {name: content for name, content in members.items() if name.startswith(f"{RUNTIME}/")}
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        yield Path(folder, RUNTIME if files else _ABSENT_RUNTIME)
