"""Our templates' server, spoken to as the protocol is written and not through our client."""

import json
import os
import subprocess

from surebit.boards.template import write_template


def test_replies_and_errors(tmp_path):
    template = tmp_path / "template"
    write_template("nucleo-l4r5zi", template)
    calls = [
        ("server_info_query", {"tvm_version": "0.18.0"}),
        ("server_info_query", {}),
        ("close_transport", {"now": True}),
        ("build", {"options": 3}),
        ("_open_link", {}),
        ("read_transport", {"n": 1, "timeout_sec": None}),
        ("flash", {"options": {}}),
        ("close_transport", {}),
    ]
    lines = [json.dumps({"jsonrpc": "2.0", "id": i, "method": m, "params": p}) for i, (m, p) in enumerate(calls)]
    done = subprocess.run(
        [template / "launch_microtvm_api_server.sh", "microtvm_api_server.py", "--read-fd", "0", "--write-fd", "1"],
        input="\n".join([*lines, "{", ""]),
        cwd=template,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(reply["jsonrpc"], reply["id"]) for reply in replies] == [("2.0", i) for i in [*range(8), None]]
    codes = [reply.get("error", {}).get("code") for reply in replies]
    assert codes == [None, -32602, -32602, -32602, -32601, -32000, -32000, None, -32700]
    assert replies[5]["error"]["message"] == "TransportClosedError" and replies[7]["result"] is None
    info = replies[0]["result"]
    assert (info["is_template"], info["protocol_version"]) == (True, 1)
    assert set(info["project_options"][0]) == {"name", "choices", "default", "type", "required", "optional", "help"}
    assert " tvm\n" not in done.stderr, "every step would wait for TVM to load"
