"""Runs the back end's stages, and picks the set of spills that gives the fewest cycles."""

from dataclasses import dataclass

from tvm import tirx

from ...targets.target import Core, InstructionSet, Target
from .allocate import allocate
from .cursors import place_cursors
from .machine import Block, DoesNotFit, Memory, Op, Register
from .schedule import schedule
from .select import select
from .spill import SLOT_BYTES, coldest_first, spill

# One more spill often gains nothing by itself and makes the next one pay.
_PATIENCE = 3


@dataclass(frozen=True)
class Assembly:
    """Sizes are upper bounds in bytes. The cycles are an estimate for comparing routines that do the same work."""

    lines: list[str]
    clobbers: list[str]
    size: int
    largest_loop: int
    cycles: int


def assemble(function: tirx.PrimFunc, target: Target) -> Assembly | None:
    """The routine as assembly, or None if the target's instructions and registers cannot express it."""
    isa, core = target.instruction_set, target.core
    if isa is None or core is None:
        return None
    try:
        arguments, code = select(function, isa)
        blocks = place_cursors(code, isa)
    except DoesNotFit:
        return None
    candidates = coldest_first(blocks, arguments)
    best, failures = None, 0
    for count in range(len(candidates) + 1):
        try:
            scheduled = schedule(spill(blocks, arguments, candidates[:count], isa), arguments, isa)
        except DoesNotFit:
            continue
        assembly = _render(scheduled, allocate(scheduled, arguments, isa), count * SLOT_BYTES, isa, core)
        if best is None or assembly.cycles < best.cycles:
            best, failures = assembly, 0
        elif (failures := failures + 1) == _PATIENCE:
            break
    return best


def _text(op: Op, names: dict[Register, str], isa: InstructionSet) -> str:
    at = None
    if isinstance(op.place, Memory):
        at = isa.address(names[op.place.base] if op.place.base else isa.stack_pointer, op.place.offset)
    operands = (names[operand] for operand in op.operands if isinstance(operand, Register))
    return op.template.format(*operands, d=op.result and names[op.result], at=at)


def _render(
    blocks: list[Block], names: dict[Register, str], spill_bytes: int, isa: InstructionSet, core: Core
) -> Assembly:
    used = set(names.values())
    enter, leave = isa.frame(used, spill_bytes)
    lines, sizes, cycles, largest_loop = [], [], 0, 0
    for index, block in enumerate(blocks):
        texts = [*(enter if index == 0 else []), *(_text(op, names, isa) for op in block.ops)]
        texts += leave if block is blocks[-1] else []
        texts += [] if block.repeats_from is None else [isa.repeat_while_counting(block.repeats_from)]
        parsed = [isa.parse(text) for text in texts]
        lines += [f"{index}:", *texts] if block.opens_loop else texts
        sizes.append(sum(line.size for line in parsed))
        cycles += block.trips * core.cycles(parsed)
        if block.repeats_from is not None:
            cycles += (block.trips - blocks[index + 1].trips) * core.jump_cycles
            largest_loop = max(largest_loop, sum(sizes[block.repeats_from :]))
    return Assembly(lines, isa.clobbers(used), sum(sizes), largest_loop, cycles)
