"""Cortex-M4: Thumb-2 with the DSP extension, timed as in Arm's Technical Reference Manual with no wait states."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from .target import Core, Line, Target
from .thumb2 import BASE_FORMS, DSP_FORMS, Thumb2

_WORD = re.compile(r"\w+")


class _Timing(NamedTuple):
    alone: int
    # A single load or store overlaps with a single load before it.
    after_load: int
    address: tuple[str, ...] = ()
    loads: str | None = None
    computes: str | None = None


@functools.lru_cache(maxsize=8192)
def _timing(name: str, operands: str) -> _Timing:
    first, address = operands.partition(",")[0], tuple(_WORD.findall(operands.partition("[")[2]))
    if name.startswith(("ldm", "stm", "push", "pop")):
        cycles = 2 + operands.partition("{")[2].count(",")
        return _Timing(cycles, cycles)
    if name.startswith(("ldrd", "strd")):
        return _Timing(3, 3, address)
    if name.startswith("ldr"):
        return _Timing(2, 1, address, loads=first)
    if name.startswith("str"):
        has_index_register = len(address) > 1 and not address[1][0].isdigit()
        return _Timing(1 + has_index_register, 1, address)
    # A division takes 2 to 12 cycles.
    cycles = 7 if name.startswith(("sdiv", "udiv")) else 2 if name.startswith(("tbb", "tbh")) else 1
    return _Timing(
        cycles, cycles, address, computes=None if name.startswith(("cmp", "cmn", "tst", "teq", "cb")) else first
    )


def _cycles(lines: Sequence[Line]) -> int:
    total, previous, previous_size = 0, _Timing(0, 0), 4
    for line in lines:
        timing = _timing(line.name, line.operands)
        overlaps = previous.loads is not None and previous.loads not in timing.address
        waits_for_address = previous.computes in timing.address
        folds_away = previous_size == 2 and line.name.startswith("it")
        total += (timing.after_load if overlaps else timing.alone) + waits_for_address - folds_away
        previous, previous_size = timing, line.size
    return total


CORE = Core(
    "Cortex-M4",
    gcc_flags=("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=soft"),
    zig_flags=("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m4"),
    cycles=_cycles,
    jump_cycles=2,
)
_GUARD = "defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARMEL__)"
CORTEX_M4 = Target("cortex-m4", CORE, Thumb2(BASE_FORMS | DSP_FORMS, _GUARD))
