"""Runs the back end's stages, and picks the set of spills that gives the fewest cycles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvm import tirx

from ...targets.instruction_set import InstructionSet, Line
from ...targets.target import Target
from .allocate import allocate
from .cursors import place_cursors
from .forms import fetch
from .machine import Access, Bank, Block, Constant, DoesNotFit, Memory, Op, Register, bank_of
from .park import park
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


class Estimate(NamedTuple):
    cycles: float
    size: float


def assemble(function: tirx.PrimFunc, target: Target) -> Assembly | None:
    """The routine as assembly, or None if the target's instructions and registers cannot express it."""
    if (isa := target.instruction_set) is None:
        return None
    try:
        arguments, code = select(function, isa)
        blocks = park(place_cursors(code, isa), arguments, isa)
    except DoesNotFit:
        return None
    banks = _banks(blocks, isa)
    candidates = coldest_first(blocks, arguments)
    best, failures = None, 0
    for count in range(len(candidates) + 1):
        try:
            spilled, incoming = _entered(spill(blocks, arguments, candidates[:count], isa), arguments, banks, isa)
            scheduled = schedule(spilled, incoming, banks, isa)
            assembly = _render(scheduled, allocate(scheduled, incoming, banks, isa), count * SLOT_BYTES, isa)
        except DoesNotFit:
            continue
        if best is None or assembly.cycles < best.cycles:
            best, failures = assembly, 0
        elif (failures := failures + 1) == _PATIENCE:
            break
    return best


def estimate(function: tirx.PrimFunc, isa: InstructionSet) -> Estimate:
    """For straight-line code, as if registers were unlimited and each value in memory were loaded once."""
    ops: list[Op] = []
    loads: dict[Access | Constant, Op] = {}
    for op in select(function, isa)[1]:
        assert isinstance(op, Op)
        for operand in op.operands:
            if isinstance(operand, Access | Constant) and operand not in loads:
                loads[operand] = fetch(isa, Register(bank_of(operand)), operand)
                ops.insert(0 if isa.groups_loads else len(ops), loads[operand])
        ops.append(op)
    names = {Bank.VECTOR: "q0", Bank.GENERAL: isa.short_registers[0]}
    texts = (
        op.template.format(
            *(names[bank_of(operand)] for operand in op.operands),
            **dict.fromkeys("de", op.result and names[op.result.bank]),
            at=isa.address(isa.short_registers[1], 0),
        )
        for op in ops
    )
    lines = [isa.parse(line) for text in texts for line in text.split("; ")]
    return Estimate(isa.timing.cycles(lines), sum(line.size for line in lines))


def _banks(blocks: list[Block], isa: InstructionSet) -> dict[Bank, Sequence[str]]:
    parks = any(op.result and op.result.bank is Bank.SUMS for block in blocks for op in block.ops)
    general = [name for name in isa.registers if not (parks and name in isa.sum_registers)]
    return {Bank.GENERAL: general, Bank.SUMS: isa.sum_registers, Bank.VECTOR: isa.vector_registers}


def _entered(
    blocks: list[Block], arguments: list[Register], banks: Mapping[Bank, Sequence[str]], isa: InstructionSet
) -> tuple[list[Block], list[Register]]:
    """An argument that arrives in a register for sums moves out of it first."""
    arrivals = zip(arguments, isa.argument_registers, strict=False)
    incoming = [register if name in banks[Bank.GENERAL] else Register(Bank.SUMS) for register, name in arrivals]
    moves = [fetch(isa, to, source) for to, source in zip(arguments, incoming, strict=True) if to is not source]
    return [Block(1, moves + blocks[0].ops), *blocks[1:]], incoming


def _texts(op: Op, names: Mapping[Register, str], isa: InstructionSet) -> list[str]:
    at = None
    if isinstance(op.place, Memory):
        base = names[op.place.base] if op.place.base else "sp"
        at = f"[{base}, {names[op.place.ramp]}]" if op.place.ramp else isa.address(base, op.place.offset)
    operands = (names[operand] for operand in op.operands if isinstance(operand, Register))
    text = op.template.format(*operands, d=op.result and names[op.result], e=op.second and names[op.second], at=at)
    return [line for part in text.split("; ") for line in isa.encodable(part)]


def _parsed(texts: list[str], isa: InstructionSet) -> list[Line]:
    return [isa.parse(text) for text in texts if text[0] != "." and text[-1] != ":"]


def _render(blocks: list[Block], names: dict[Register, str], spill_bytes: int, isa: InstructionSet) -> Assembly:
    used = set(names.values())
    enter, leave = isa.frame(used, spill_bytes)
    lines, sizes, cycles, largest_loop = [], [], 0, 0
    for index, block in enumerate(blocks):
        texts = [*(enter if index == 0 else []), *(text for op in block.ops for text in _texts(op, names, isa))]
        texts += leave if block is blocks[-1] else []
        sizes.append(sum(line.size for line in _parsed(texts, isa)))
        if block.repeats_from is not None:
            counter = next(op.result for op in reversed(block.ops) if op.result)
            jump = isa.repeat(block.repeats_from, names[counter], sum(sizes[block.repeats_from :]))
            texts, sizes[-1] = texts + jump, sizes[-1] + sum(line.size for line in _parsed(jump, isa))
            cycles += (block.trips - blocks[index + 1].trips) * isa.timing.jump_cycles
            largest_loop = max(largest_loop, sum(sizes[block.repeats_from :]))
        lines += [f"{index}:", *texts] if block.opens_loop else texts
        cycles += block.trips * isa.timing.cycles(_parsed(texts, isa))
    return Assembly(lines, isa.clobbers(used), sum(sizes), largest_loop, cycles)
