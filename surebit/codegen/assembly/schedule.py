"""Places loads and constants: each is kept while registers last, and loads come in runs, which pipelines reward."""

from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, pairwise

from ...targets.target import InstructionSet
from .machine import Block, Constant, DoesNotFit, Memory, Op, Operand, Register, lifetimes
from .select import fetch


def schedule(blocks: list[Block], arguments: list[Register], isa: InstructionSet) -> list[Block]:
    """The same blocks with registers as their only operands, and never more of them live than the target has."""
    changes = [0] * (2 * sum(len(block.ops) for block in blocks) + 1)
    for first, last in lifetimes(blocks, arguments).values():
        changes[max(first, 0)] += 1
        changes[last + 1] -= 1
    free = [len(isa.registers) - busy for busy in accumulate(changes)]
    scheduled, start = [], 0
    for block in blocks:
        stop = start + 2 * len(block.ops)
        scheduled.append(replace(block, ops=_schedule_block(block.ops, free[start:stop], isa)))
        start = stop
    return scheduled


def _reserve(free: list[int], start: int, stop: int) -> bool:
    if 0 in free[start:stop]:
        return False
    free[start:stop] = [count - 1 for count in free[start:stop]]
    return True


def _schedule_block(ops: list[Op], free: list[int], isa: InstructionSet) -> list[Op]:
    fetched = [[each for each in dict.fromkeys(op.operands) if isinstance(each, Memory | Constant)] for op in ops]
    uses: dict[Operand, list[int]] = defaultdict(list)
    for index, operands in enumerate(fetched):
        free[2 * index] -= len(operands)
        for operand in operands:
            uses[operand].append(index)
    if min(free, default=0) < 0:
        raise DoesNotFit("out of registers")

    # Taking the gaps between uses in the order that they end keeps the most of them.
    gaps = [(later, earlier, operand) for operand, at in uses.items() for earlier, later in pairwise(at)]
    gaps.sort(key=lambda gap: (gap[0], -gap[1]))
    kept = {(later, operand) for later, earlier, operand in gaps if _reserve(free, 2 * earlier + 1, 2 * later)}

    before: list[list[Op]] = [[] for _ in ops]
    holders: dict[Operand, Register] = {}
    changed: dict[Register | None, int] = {}
    rewritten, run = [], -1
    for index, op in enumerate(ops):
        for operand in fetched[index]:
            if (index, operand) in kept:
                continue
            holders[operand] = Register(prefers_short=True)
            if isinstance(operand, Constant):
                before[index][:0] = fetch(isa, holders[operand], operand)
                continue
            if run <= changed.get(operand.base, -1) or not _reserve(free, 2 * run, 2 * index):
                run = index
            before[run] += fetch(isa, holders[operand], operand)
        rewritten.append(op._replace(operands=tuple(holders.get(operand, operand) for operand in op.operands)))
        # A load may not pass a change to its cursor or a store through it.
        changed[op.place.base if isinstance(op.place, Memory) and not op.result else op.result] = index
    return [each for fetches, op in zip(before, rewritten, strict=True) for each in (*fetches, op)]
