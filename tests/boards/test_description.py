import pytest

from surebit import SurebitError
from surebit.boards.description import load_board

BOARD = """
format_version = 1
core = "cortex-m4"
clock_hz = 64_000_000
flash = { start = 0, kib = 1024 }
ram = { start = 0x2000_0000, kib = 256 }
probe_target = "nrf52840"
"""


def test_a_file_saved_by_notepad(tmp_path):
    (tmp_path / "mine.toml").write_bytes(BOARD.replace("\n", "\r\n").encode("utf-8-sig"))
    board = load_board(tmp_path / "mine.toml")
    assert (board.name, board.spec.ram.end, board.core.name) == ("mine", 0x2004_0000, "Cortex-M4")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format_version = 1", "format_version = 2", "format_version"),
        ("clock_hz", "clock", "unknown field `clock`"),
        ("64_000_000", '"64 MHz"', "Expected `int`, got `str` - at `..clock_hz`"),
        ("64_000_000", "64 MHz", "line 4"),
        ("cortex-m4", "generic", "unknown core 'generic'"),
        ("kib = 1024", "kib = 1048576", "overlap; their sizes are in KiB"),
        ("0x2000_0000", "0xffff_0000", "below 4 GiB"),
        ('probe_target = "nrf52840"', "", "either probe_target or qemu_machine"),
        ('probe_target = "nrf52840"', 'qemu_machine = "virt,dumpdtb=x"', "qemu_machine"),
        ("core =", "baud = 9600\ncore =", "baud needs a driver"),
        ("core =", 'driver = "uart.c"\ncore =', "uart.c, which is not beside it"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, cause):
    (tmp_path / "mine.toml").write_text(BOARD.replace(old, new))
    with pytest.raises(SurebitError, match=cause):
        load_board(tmp_path / "mine.toml")
