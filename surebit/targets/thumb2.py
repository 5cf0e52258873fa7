"""The Thumb-2 instruction set of Armv7-M, and its DSP extension."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .target import Line

BASE_FORMS = {
    "move": ("mov {d}, {0}",),
    "add": ("add {d}, {0}, {1}",),
    "add.shifted": ("add {d}, {0}, {1}, asr #{i}",),
    "subtract": ("sub {d}, {0}, {1}",),
    "wrapping_subtract": ("sub {d}, {0}, {1}",),
    "multiply": ("mul {d}, {0}, {1}",),
    "multiply_add": ("mla {d}, {0}, {1}, {2}",),
    "divide": ("sdiv {d}, {0}, {1}",),
    "and": ("and {d}, {0}, {1}",),
    "shift_right": ("asr {d}, {0}, {1}",),
    "shift_right.immediate": ("asr {d}, {0}, #{i}",),
    "shift_left.immediate": ("lsl {d}, {0}, #{i}",),
    "low_half": ("sxth {d}, {0}",),
    "saturate_int8": ("ssat {d}, #8, {0}",),
    "saturate_int8.shifted": ("ssat {d}, #8, {0}, asr #{i}",),
    "saturate_uint8": ("usat {d}, #8, {0}",),
    "saturate_uint8.shifted": ("usat {d}, #8, {0}, asr #{i}",),
    "count_down": ("subs {d}, {0}, #1",),
    "load.1": ("ldrsb {d}, {at}",),
    "load.2": ("ldrsh {d}, {at}",),
    "load.4": ("ldr {d}, {at}",),
    "store.1": ("strb {0}, {at}",),
    "store.2": ("strh {0}, {at}",),
    "store.4": ("str {0}, {at}",),
}

DSP_FORMS = {
    "dot_halves": ("smlad {d}, {0}, {1}, {2}",),
    "low_times_low": ("smlabb {d}, {0}, {1}, {2}",),
    "low_times_high": ("smlabt {d}, {0}, {1}, {2}",),
    "high_times_low": ("smlatb {d}, {0}, {1}, {2}",),
    "high_times_high": ("smlatt {d}, {0}, {1}, {2}",),
    "even_bytes": ("sxtb16 {d}, {0}",),
    "odd_bytes": ("sxtb16 {d}, {0}, ror #8",),
    "add_even_bytes": ("sxtab16 {d}, {0}, {1}",),
    "add_odd_bytes": ("sxtab16 {d}, {0}, {1}, ror #8",),
    "max_bytes": ("ssub8 {t}, {0}, {1}", "sel {d}, {0}, {1}"),
    "multiply_high": ("smmlar {d}, {0}, {1}, {2}",),
}

_CALLER_SAVED = ("r0", "r1", "r2", "r3", "r12")
_SHORT_ACCESS = re.compile(r"r[0-7], \[(r[0-7]|sp), #(\d+)\]")
_SHORT_ADD = re.compile(r"(r[0-7]), \1, #(\d+)")
_ACCESS_BYTES = {"ldr": 4, "str": 4, "strh": 2, "strb": 1}


@dataclass(eq=False)
class Thumb2:
    forms: Mapping[str, tuple[str, ...]]
    guard: str
    registers: Sequence[str] = (*(f"r{number}" for number in range(13)), "lr")
    argument_registers: Sequence[str] = _CALLER_SAVED[:4]
    short_registers: Sequence[str] = registers[:8]
    short_offsets: range = range(125)
    offsets: range = range(-255, 4096)
    stack_pointer: str = "sp"

    def address(self, base: str, offset: int) -> str:
        return f"[{base}, #{offset}]"

    def constant(self, value: int) -> tuple[str, ...]:
        if -256 <= value < 0:
            return (f"mvn {{d}}, #{~value}",)
        upper, lower = divmod(value % 2**32, 2**16)
        return (f"movw {{d}}, #{lower}", f"movt {{d}}, #{upper}")[: 2 if upper else 1]

    def add_immediate(self, value: int) -> str | None:
        name, size = "add" if value >= 0 else "sub", abs(value)
        # An immediate is any 8 bits in a row, or with the `w` forms any value below 4096.
        if size < 256 * (size & -size):
            return f"{name}s {{d}}, {{0}}, #{size}"
        return f"{name}w {{d}}, {{0}}, #{size}" if size < 4096 else None

    def repeat_while_counting(self, label: int) -> str:
        return f"bne {label}b"

    def frame(self, used: set[str], spill_bytes: int) -> tuple[list[str], list[str]]:
        """A compiler cannot give an asm statement its frame pointer, so the routine saves what it uses by itself."""
        saved = ", ".join(name for name in self.registers if name in used and name not in _CALLER_SAVED)
        pairs = [(f"push {{{saved}}}", f"pop {{{saved}}}")] if saved else []
        pairs += [(f"sub sp, #{spill_bytes}", f"add sp, #{spill_bytes}")] if spill_bytes else []
        return [enter for enter, _ in pairs], [leave for _, leave in reversed(pairs)]

    def clobbers(self, used: set[str]) -> list[str]:
        return [name for name in _CALLER_SAVED if name in used]

    def parse(self, text: str) -> Line:
        """The size is an upper bound: it knows only the 16-bit encodings that are common in routines."""
        name, _, operands = text.partition(" ")
        short = name == "mov"
        if name in _ACCESS_BYTES and (access := _SHORT_ACCESS.fullmatch(operands)):
            short = int(access[2]) < (1024 if access[1] == "sp" else 32 * _ACCESS_BYTES[name])
        elif name in ("adds", "subs") and (addition := _SHORT_ADD.fullmatch(operands)):
            short = int(addition[2]) < 256
        return Line(name, operands, 2 if short else 4)
