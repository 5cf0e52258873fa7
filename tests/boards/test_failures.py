"""Boards that misbehave: each is a driver with a fault in it, in QEMU."""

import pytest
from firmware_support import is_running, recording_qemu
from support import cli, one_dense

import surebit
from surebit.boards.description import load_board
from surebit.boards.frames import decode, encode
from surebit.boards.measure import run_on_board

# The greeting takes 37 bytes, so the 41st is inside the first answer.
DRIVER = """
#define board_put real_put
#define board_get real_get
#include "board.h"
{real}
#undef board_put
#undef board_get
void board_put(uint8_t byte) {{ static int n; n++; {put} real_put(byte); }}
uint8_t board_get(void) {{ static int n; uint8_t byte = real_get(); n++; {get} return byte; }}
"""
FAULTS = {
    "silent": ("for (;;) {}", "", "silent for 1 s after reset"),
    "wrong baud": ("for (;;) real_put(0xfe);", "", "check baud and clock_hz"),
    "hang": ("while (n == 41) {}", "", "silent for 5 s during an inference"),
    "fault": ("if (n == 41) __builtin_trap();", "", "a HardFault at 0x[0-9a-f]+ in board_put"),
    "lockup": ("if (n >= 41) __builtin_trap();", "", "QEMU stopped: .*Lockup"),
    "reset": ("if (n == 41) for (;;) BOARD_REGISTER(0xe000ed0c) = 0x05fa0004;", "", "was reset during the run"),
    "flipped bit out": ("byte ^= n == 41;", "", "a frame from the board arrived corrupted"),
    "endless frame": ("while (n == 41) real_put(1);", "", "a frame from the board arrived corrupted"),
    "flipped bit in": ("", "byte ^= n == 2;", "arrived corrupted at the board"),
    "lost byte in": ("", "if (n == 2) byte = real_get();", "arrived corrupted at the board"),
    "stale firmware": ("byte ^= n == 21 ? 0x10 : 0;", "", "other firmware than was flashed"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return surebit.compile(one_dense(tmp_path_factory.mktemp("model") / "net.tflite", [1, 2, 3, 4]))


def faulty(folder, name, put, get):
    description, driver = load_board(name).files
    (folder / driver.name).write_text(DRIVER.format(real=driver.read_text(), put=put, get=get))
    (folder / "faulty.toml").write_text(description.read_text())
    return folder / "faulty.toml"


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_and_leaves_no_process(model, tmp_path, monkeypatch, tool, fault):
    (put, get, cause), pids = FAULTS[fault], recording_qemu(tmp_path, monkeypatch, tool("qemu-system-arm"))
    seconds = {"silent": 1, "wrong baud": 5, "hang": 5}.get(fault, 30)
    with pytest.raises(surebit.SurebitError, match=cause):
        run_on_board(model, faulty(tmp_path, "mps2-an386", put, get), layers=False, timeout=seconds)
    (pid,) = pids()
    assert not is_running(pid)


def test_a_risc_v_trap(model, tmp_path, tool):
    tool("qemu-system-riscv32")
    board = faulty(tmp_path, "riscv-virt", "if (n == 41) BOARD_REGISTER(0xfffffff0) = 1;", "")
    with pytest.raises(surebit.SurebitError, match="a bad store at 0x8[0-9a-f]+ in board_put"):
        run_on_board(model, board, layers=False)


def test_a_stack_that_reaches_the_data(path, tool):
    tool("qemu-system-arm")
    model, start = surebit.compile(one_dense(path, [1]), name="net"), "void net_run_in(net_arena_t *arena) {"
    deep = 'char deep[16250] = {0}; __asm__ volatile("" :: "r"(deep) : "memory");'
    model.files["net.c"] = model.files["net.c"].replace(start, start + deep)
    with pytest.raises(surebit.SurebitError, match="the stack overflowed"):
        run_on_board(model, "microbit", layers=False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--board", "uno"], "choose from microbit"),
        (["--board", "microbit", "--target", "cortex-m4"], "runs the targets cortex-m0 and generic"),
        (["--board", "microbit", "--port", "COM3"], "takes no port"),
        (["--board", "microbit", "--timeout", "nan"], "the timeout must be"),
        (["--board", "microbit", "--cc", "no-such-gcc"], "was not found"),
        (["--runs", "3"], "--runs needs --board"),
    ],
)
def test_refusals(path, tool, arguments, cause):
    tool("qemu-system-arm")
    result = cli("bench", one_dense(path, [1]), *arguments)
    assert result.exit_code == 2 and cause in result.stderr


def test_a_missing_qemu_and_a_model_too_large(model, path, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(surebit.SurebitError, match="needs qemu-system-riscv32 on PATH"):
        run_on_board(model, "riscv-virt")
    with pytest.raises(surebit.SurebitError, match="bytes of RAM, and microbit has 16,384"):
        run_on_board(surebit.compile(one_dense(path, [1] * 17000)), "microbit")


def test_frames_carry_any_bytes_and_notice_any_changed_one():
    special = b"\n\x1b\x2a\x3b"
    payload = bytes(range(256)) + bytes(x for a in special for b in special for c in special for x in (a, b, c))
    line = encode(payload)
    assert line.count(b"\n") == 1 and decode(line) == payload
    assert not any(decode(line[:i] + bytes([line[i] ^ 4]) + line[i + 1 :]) for i in range(len(line)))
