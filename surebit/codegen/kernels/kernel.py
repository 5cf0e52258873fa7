"""What a kernel builder is given, and what it gives back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import tvm_ffi
from numpy.typing import NDArray
from tvm import ir, tirx

from ...options import Options
from ...targets.target import Target
from ..assembly import Assembly, assemble
from ..builder import Builder, Routine
from ..tir import callees

# Room enough for any arena, as the far end of a range of leads.
ANY_LEAD = 2**62
# One per cent of speed is worth this many per cent of flash.
_FLASH_PER_SPEED = 8


@dataclass(frozen=True, eq=False)
class Kernel:
    """`function` takes the layer's inputs, then `constants`, then its output, all flat.

    `leads[i]` holds the distances, in bytes, by which the output may start before input `i` and share its memory.
    """

    function: tirx.PrimFunc
    constants: list[NDArray]
    routines: dict[ir.GlobalVar, tirx.PrimFunc]
    leads: Sequence[range]

    def named(self, prefix: str) -> tuple[tirx.PrimFunc, dict[ir.GlobalVar, tirx.PrimFunc]]:
        """The function and its routines, with names for the routines that are unique in a module."""
        seen: Counter[str] = Counter()
        renamed = {}
        for var in self.routines:
            seen[var.name_hint] += 1
            suffix = f"_{seen[var.name_hint]}" if seen[var.name_hint] > 1 else ""
            renamed[var] = ir.GlobalVar(f"{prefix}_{var.name_hint}{suffix}")
        body = tvm_ffi.structural_map(self.function.body, (ir.GlobalVar, renamed.__getitem__))
        return self.function.with_body(body), {renamed[var]: routine for var, routine in self.routines.items()}


class KernelBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._constants: list[NDArray] = []

    def constant(self, name: str, values: NDArray) -> ir.Var:
        self._constants.append(np.ascontiguousarray(values).ravel())
        return self.buffer(name, values.size, values.dtype.name)

    def kernel(self, *leads: range) -> Kernel:
        function = self.function()
        return Kernel(function, self._constants, {var: self.routines[var] for var in callees(function)}, leads)


@dataclass(frozen=True)
class Tuning:
    """`byte_cycles` is how many cycles an inference must gain to justify one more byte of code."""

    target: Target
    options: Options
    byte_cycles: float

    @staticmethod
    def of(target: Target, options: Options, reuse: float) -> "Tuning":
        """A model takes about a byte for each weight, and a cycle each of the `reuse` times that it uses one."""
        return Tuning(target, options, reuse / _FLASH_PER_SPEED)

    def cheapest(self, candidates: Iterable[Routine], calls: int = 1, tries: int = 1) -> Routine:
        """Of the first `tries` candidates that fit the target, the cheapest; or the last if none fits."""
        fitting: list[tuple[Routine, Assembly]] = []
        for routine in candidates:
            if self.target.instruction_set is None:
                break
            assembly = assemble(routine.function, self.target)
            if assembly and assembly.largest_loop <= self.target.loop_bytes:
                fitting.append((routine, assembly))
                if len(fitting) == tries:
                    break
        if not fitting:
            return routine
        return min(fitting, key=lambda pair: calls * pair[1].cycles + self.byte_cycles * pair[1].size)[0]
