"""What the firmware's notices mean, in words for the user."""

import re
from pathlib import Path

from elftools.elf.elffile import ELFFile

_ARM_FAULTS = {2: "an NMI", 3: "a HardFault", 4: "a MemManage fault", 5: "a BusFault", 6: "a UsageFault"}
_RISC_V_FAULTS = {1: "a bad fetch", 2: "an illegal instruction", 3: "a breakpoint", 5: "a bad load", 7: "a bad store"}
_MEANINGS = {
    "started": "the board was reset during the run; check its power supply and watchdog",
    "damaged": "a frame arrived corrupted at the board",
    "stack": "the stack overflowed: the firmware leaves too little RAM for it",
}


def explain(notice: str, image: Path) -> str:
    if fault := re.fullmatch(r"fault 0x([0-9a-f]+) at 0x([0-9a-f]+)", notice):
        return _fault(int(fault[1], 16), int(fault[2], 16), image)
    return _MEANINGS.get(notice.split(" ")[0], f"the board stopped: {notice}")


def _fault(cause: int, address: int, image: Path) -> str:
    with image.open("rb") as file:
        elf = ELFFile(file)
        kind = (_ARM_FAULTS if elf["e_machine"] == "EM_ARM" else _RISC_V_FAULTS).get(cause, f"exception {cause}")
        inside = [
            f" in {symbol.name}"
            for symbol in elf.get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= address - (symbol["st_value"] & ~1) < symbol["st_size"]
        ]
    return f"the board faulted: {kind} at {address:#010x}{''.join(inside[:1])}"
