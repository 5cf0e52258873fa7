"""A user's template, which shares no code with surebit. It notes each call, and fails as TVM's server does."""

import base64
import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

HERE = Path(__file__).parent
OPTIONS = [
    {"name": "project_type", "type": "str", "choices": ["aot", "host_driven"], "required": ["generate_project"]},
    {"name": "copy_crt", "type": "bool", "default": False},
    {"name": "heap", "type": "int", "default": 64},
    {"name": "compile_definitions", "type": "str"},
    {"name": "trouble", "type": "str"},
]
echo = bytearray(b"ready:")


def server_info_query(tvm_version):
    blank = {"choices": None, "default": None, "required": None, "optional": ["build"], "help": "An option."}
    return {
        "platform_name": "theirs",
        "is_template": not (HERE / "model.tar").exists(),
        "model_library_format_path": "",
        "project_options": [blank | option for option in OPTIONS],
        "protocol_version": int(os.environ.get("THEIR_PROTOCOL", 1)),
    }


def generate_project(model_library_format_path, standalone_crt_dir, project_dir, options):
    shutil.copytree(HERE, project_dir)
    shutil.copy(model_library_format_path, Path(project_dir, "model.tar"))
    Path(project_dir, "options.json").write_text(json.dumps(options))
    if options["copy_crt"]:
        shutil.copytree(Path(standalone_crt_dir, "include"), Path(project_dir, "crt"))


def build(options):
    Path("helper.pid").write_text(str(subprocess.Popen(["sleep", "600"], close_fds=False).pid))
    match options["trouble"]:
        case "hang":
            time.sleep(600)
        case "crash":
            os._exit(1)
        case "garbage":
            print("not JSON", file=replies, flush=True)
        case "raise":
            raise RuntimeError("west is missing")


def flash(options):
    Path("flashed").touch()


def open_transport(options):
    return {"timeouts": {}}


def write_transport(data, timeout_sec):
    echo.extend(base64.b85decode(data).upper())


def read_transport(n, timeout_sec):
    if len(echo) < n:
        time.sleep(timeout_sec)
        raise TimeoutError
    data, echo[:n] = echo[:n], b""
    return {"data": base64.b85encode(data).decode()}


def close_transport():
    Path("closed").touch()


pipes = dict(zip(sys.argv[1::2], map(int, sys.argv[2::2]), strict=True))
replies = os.fdopen(pipes["--write-fd"], "w")
for line in os.fdopen(pipes["--read-fd"]):
    request = json.loads(line)
    try:
        reply = {"result": globals()[request["method"]](**request["params"])}
    except Exception as error:
        message = "IoTimeoutError" if isinstance(error, TimeoutError) else f"calling method {request['method']}"
        reply = {"error": {"code": -32000, "message": message, "data": {"traceback": traceback.format_exc()}}}
    print(json.dumps({"jsonrpc": request["jsonrpc"], "id": request["id"], **reply}), file=replies, flush=True)
