"""A lowered module as a list of kernel calls on numbered pieces of memory."""

import math
from dataclasses import dataclass

from numpy.typing import NDArray
from tvm import IRModule, ir, relax, tirx

from .. import ops
from ..errors import SurebitError
from ..ops.graph import nodes, results
from ..ops.operator import plain, shape_of
from .tir import buffer_bytes, scratch_of

# Attributes: of a kernel, what `LayerInfo` holds and its `Kernel.leads`; of `main`, the target's name and the arena.
LAYER, LEADS, TARGET, ARENA = "surebit.layer", "surebit.leads", "surebit.target", "surebit.arena"
# Of a kernel: the least and the greatest value of each of the layer's inputs.
INPUT_RANGES = "surebit.input_ranges"


@dataclass(frozen=True)
class LayerInfo:
    """One compiled layer. `index` counts the source model's operators; `shape` is its output's there.

    `channels` are those that it keeps, if it lost any to pruning. `macs` counts the multiply-accumulates left.
    `accumulator` is the proven range of its sums and `accumulator_bits` their width, if the layer forms any.
    """

    index: int
    kind: str
    shape: tuple[int, ...]
    macs: int
    channels: tuple[int, ...] | None = None
    accumulator: tuple[int, int] | None = None
    accumulator_bits: int | None = None

    @property
    def label(self) -> str:
        """Starts the layer's names in C. The clamp of input `i` has the index `-1 - i`."""
        return f"layer{self.index}" if self.index >= 0 else f"input{-1 - self.index}"


@dataclass(frozen=True, eq=False)
class Step:
    """Each argument is a constant, or the number of a piece of memory."""

    name: str
    kernel: tirx.PrimFunc
    args: list[int | NDArray]
    output: int
    scratch: list[int]

    @property
    def layer(self) -> LayerInfo:
        return LayerInfo(**{key: plain(value) for key, value in self.kernel.attrs[LAYER].items()})

    @property
    def leads(self) -> list[range]:
        return [range(*ends) for ends in self.kernel.attrs[LEADS]]


@dataclass(frozen=True, eq=False)
class Program:
    """`sizes` gives the bytes of each piece of memory. A reshape shares its operand's."""

    sizes: list[int]
    inputs: list[int]
    outputs: list[int]
    steps: list[Step]

    @staticmethod
    def of(module: IRModule) -> "Program":
        main, sizes, steps = module["main"], [], []

        def allocate(size: int) -> int:
            sizes.append(size)
            return len(sizes) - 1

        memory = {param: allocate(math.prod(shape_of(param))) for param in main.params}
        for node in nodes(main):
            if isinstance(node.operator, ops.Reshape):
                memory[node.var] = memory[node.args[0]]
            elif isinstance(node.value, relax.Call) and node.value.op.same_as(ir.Op.get("relax.call_tir")):
                callee, operands = node.args[:2]
                args = [memory[arg] if arg in memory else arg.value.numpy() for arg in operands.fields]
                memory[node.var] = allocate(math.prod(shape_of(node.var)))
                scratch = [allocate(buffer_bytes(buffer)) for buffer in scratch_of(module[callee])]
                steps.append(Step(callee.name_hint, module[callee], args, memory[node.var], scratch))
            elif not isinstance(node.value, relax.Tuple):
                raise SurebitError(
                    f"{node.var.name} has no kernel: LowerToKernels has to run first, on surebit operators"
                )
        return Program(sizes, [memory[param] for param in main.params], [memory[var] for var in results(main)], steps)
