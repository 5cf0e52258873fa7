"""What the code generator and the simulators need to know of a core."""

from dataclasses import dataclass, replace

from ..errors import SurebitError
from ..options import Options
from .instruction_set import InstructionSet, Timing

# `--optimize speed` lets a loop outgrow a small cache.
_UNCACHED_LOOP_BYTES = 4096


@dataclass(frozen=True)
class Core:
    """A processor that we can build for and simulate. `simulator` is a simulator's name and its name for the core."""

    name: str
    gcc: str
    gcc_flags: tuple[str, ...]
    # Empty where the bundled clang cannot build for the core.
    zig_flags: tuple[str, ...]
    simulator: tuple[str, str]
    timing: Timing | None


@dataclass(frozen=True)
class Memory:
    """The limits of a target that is one part, whose constants have an address space of their own."""

    ram_bytes: int
    constant_bytes: int
    array_bytes: int


@dataclass(frozen=True)
class Target:
    """With no instruction set, the output is plain C."""

    name: str
    summary: str
    core: Core | None = None
    instruction_set: InstructionSet | None = None
    # Real parts have instruction caches of about this size.
    loop_bytes: int = 1024
    # The widths that a sum may have, from the narrowest.
    sum_widths: tuple[int, ...] = (16, 32, 64)
    memory: Memory | None = None

    @property
    def is_8_bit(self) -> bool:
        return 24 in self.sum_widths

    def has(self, operation: str) -> bool:
        return self.instruction_set is not None and operation in self.instruction_set.forms

    def under(self, options: Options) -> "Target":
        isa = self.instruction_set
        if self.memory and options.weights_section:
            raise SurebitError(f"on {self.name} the constants are in program memory, and take no section")
        if options.reserve_r9:
            if isa is None or "r9" not in (*isa.registers, *isa.sum_registers):
                raise SurebitError(f"the target {self.name} has no assembly that could use r9")
            isa = isa.without("r9")
        loop_bytes = _UNCACHED_LOOP_BYTES if options.optimize == "speed" else self.loop_bytes
        loop_bytes = min(loop_bytes, isa.longest_loop) if isa else loop_bytes
        return replace(self, instruction_set=isa, loop_bytes=loop_bytes)
