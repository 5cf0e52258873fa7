"""Gives every tensor and scratch buffer a fixed place in one arena."""

from collections import defaultdict
from collections.abc import Iterable

import tvm

from ..codegen.program import ARENA, Program

# Tuned kernels read whole words, so each piece starts and ends on one.
ALIGNMENT = 4


@tvm.transform.module_pass(opt_level=0, name="surebit.PlanArena")
class PlanArena:
    """Stores the arena's size, and the offset of each of the program's pieces of memory, in an attribute of `main`."""

    def transform_module(self, module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        program = Program.of(module)
        sizes = [-(-size // ALIGNMENT) * ALIGNMENT for size in program.sizes]
        clashes, pieces = _clashes(program, sizes), range(len(sizes))
        scratch = {piece for step in program.steps for piece in step.scratch}
        # No one order suits all models: going backward lets each output start just ahead of its input.
        orders = sorted(pieces, key=lambda piece: -sizes[piece]), pieces, pieces[::-1]
        plans = [_first_fit(sorted(order, key=scratch.__contains__), clashes) for order in orders]
        size, offsets = min((max(plan[i] + sizes[i] for i in pieces), [plan[i] for i in pieces]) for plan in plans)
        planned = module.clone()
        planned["main"] = module["main"].with_attr(ARENA, {"size": size, "offsets": offsets})
        return planned


# For each piece, the other pieces, each with a range of `offset - the other's offset` that it may not have.
Clashes = dict[int, list[tuple[int, range]]]


def _clashes(program: Program, sizes: list[int]) -> Clashes:
    last_use = {arg: time for time, step in enumerate(program.steps) for arg in step.args if isinstance(arg, int)}
    last_use |= dict.fromkeys(program.outputs, len(program.steps))
    clashes: Clashes = defaultdict(list)
    live: list[int] = []

    def arrive(piece: int, leads: dict[int, range]) -> None:
        for other in live:
            touching = range(1 - sizes[other], sizes[piece])
            allowed = leads.get(other) or range(touching.stop, touching.stop)
            for part in (range(touching.start, min(allowed.start, touching.stop)), range(allowed.stop, touching.stop)):
                if part:
                    clashes[other].append((piece, part))
                    clashes[piece].append((other, range(1 - part.stop, 1 - part.start)))
        live.append(piece)

    for piece in program.inputs:
        arrive(piece, {})
    for time, step in enumerate(program.steps):
        live[:] = [piece for piece in live if last_use.get(piece, -1) >= time]
        operands = [(arg, lead) for arg, lead in zip(step.args, step.leads, strict=False) if isinstance(arg, int)]
        # An operand that is given twice may be overwritten only if both of its uses allow it.
        leads = {arg: lead for arg, lead in operands if last_use[arg] == time}
        leads = {arg: lead for arg, lead in leads.items() if all(o == lead for a, o in operands if a == arg)}
        arrive(step.output, leads)
        for piece in step.scratch:
            arrive(piece, {})
    return clashes


def _first_fit(order: Iterable[int], clashes: Clashes) -> dict[int, int]:
    offsets: dict[int, int] = {}
    for piece in order:
        taken = [
            (offsets[other] + gap.start, offsets[other] + gap.stop) for other, gap in clashes[piece] if other in offsets
        ]
        offset = 0
        for start, stop in sorted(taken):
            if start <= offset < stop:
                offset = -(-stop // ALIGNMENT) * ALIGNMENT
        offsets[piece] = offset
    return offsets
