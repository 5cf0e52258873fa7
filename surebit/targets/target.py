"""What the code generator and the simulator need to know of a core."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Line(NamedTuple):
    """One machine instruction, as an assembler reads it or a disassembler prints it."""

    name: str
    operands: str
    size: int


class InstructionSet(Protocol):
    """Tuned routines become assembly through this.

    `forms` maps an operation to its instructions. In them `{d}` is the result, `{t}` a spare register, `{0}`, `{1}`
    and `{2}` the operands, `{i}` an immediate, and `{at}` an address.
    """

    forms: Mapping[str, tuple[str, ...]]
    registers: Sequence[str]
    argument_registers: Sequence[str]
    # Instructions on these registers, and at these offsets, have shorter encodings.
    short_registers: Sequence[str]
    short_offsets: range
    offsets: range
    stack_pointer: str
    # The preprocessor condition under which the assembly is valid.
    guard: str

    def address(self, base: str, offset: int) -> str: ...
    def constant(self, value: int) -> tuple[str, ...]: ...
    def add_immediate(self, value: int) -> str | None: ...
    def repeat_while_counting(self, label: int) -> str: ...
    def frame(self, used: set[str], spill_bytes: int) -> tuple[list[str], list[str]]: ...
    def clobbers(self, used: set[str]) -> list[str]: ...
    def parse(self, text: str) -> Line: ...


@dataclass(frozen=True)
class Core:
    """A processor that we can build for and simulate."""

    name: str
    gcc_flags: tuple[str, ...]
    zig_flags: tuple[str, ...]
    # The cycles of a straight run of instructions, and the extra ones when a jump ends it.
    cycles: Callable[[Sequence[Line]], int]
    jump_cycles: int


@dataclass(frozen=True)
class Target:
    """With no instruction set, the output is strict C99 for any core."""

    name: str
    core: Core | None = None
    instruction_set: InstructionSet | None = None
    # Real parts have instruction caches of about this size.
    loop_bytes: int = 1024

    def has(self, operation: str) -> bool:
        return self.instruction_set is not None and operation in self.instruction_set.forms
