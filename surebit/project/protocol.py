"""What a Project API client and server agree on."""

from typing import Any

import msgspec

from ..errors import SurebitError

VERSION = 1
LAUNCH_SCRIPT, SERVER_SCRIPT = "launch_microtvm_api_server.sh", "microtvm_api_server.py"
SERVER_ERROR, PARSE_ERROR, NO_SUCH_METHOD, INVALID_PARAMS = -32000, -32700, -32601, -32602


# These two travel under their class's name.
class IoTimeoutError(SurebitError):
    """No byte could be read in time, or not all could be written."""


class TransportClosedError(SurebitError):
    """The line to the board is gone."""


class ProjectOption(msgspec.Struct):
    """`required` and `optional` list the methods that take the option."""

    name: str
    type: str = "str"
    help: str | None = None
    default: Any = None
    choices: list[Any] | None = None
    required: list[str] | None = None
    optional: list[str] | None = None


class ServerInfo(msgspec.Struct):
    platform_name: str
    is_template: bool
    model_library_format_path: str | None
    project_options: list[ProjectOption]
    protocol_version: int


class Failure(msgspec.Struct):
    code: int
    message: str
    data: Any = None
