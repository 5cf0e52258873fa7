"""Strength reduction: each buffer's register walks through it, so every access is a register plus a constant."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...targets.target import InstructionSet
from .machine import Access, Block, DoesNotFit, Loop, Memory, Op, Register
from .select import add_constant

# Only the relative weight of blocks matters, so any count well above 1 serves for the loop that the caller drives.
_ASSUMED_COUNT = 8


def place_cursors(code: list[Op | Loop], isa: InstructionSet) -> list[Block]:
    """The code as straight-line blocks, with each Access turned into Memory and the loops' own steps written out."""
    walker = _Walker(isa)
    walker.walk(code)
    return walker.blocks


def _accesses(code: list[Op | Loop]) -> Iterator[Access]:
    for item in code:
        if isinstance(item, Loop):
            yield from _accesses(item.body)
        else:
            yield from (operand for operand in (*item.operands, item.place) if isinstance(operand, Access))


def _by_buffer(code: list[Op | Loop]) -> dict[Register, list[Access]]:
    grouped = defaultdict(list)
    for access in _accesses(code):
        grouped[access.buffer].append(access)
    return grouped


class _Walker:
    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.blocks = [Block(trips=1)]
        # How far each cursor is past the place that the open loops' strides have brought it to; None if unknown.
        self.position: dict[Register, int | None] = defaultdict(int)
        self.epoch: Counter[Register] = Counter()

    def walk(self, code: list[Op | Loop]) -> None:
        for item in code:
            if isinstance(item, Loop):
                self.loop(item)
            else:
                self.op(item)

    def at(self, cursor: Register) -> int:
        if (position := self.position[cursor]) is None:
            raise DoesNotFit("a buffer is used after the loop with a variable count")
        return position

    def move(self, cursor: Register, position: int) -> None:
        if distance := position - self.at(cursor):
            self.blocks[-1].ops.append(add_constant(self.isa, cursor, cursor, distance))
            self.position[cursor] = position
            self.epoch[cursor] += 1

    def bring_within(self, reach: range, cursor: Register, accesses: list[Access]) -> None:
        if any(access.offset - self.at(cursor) not in reach for access in accesses):
            self.move(cursor, min(access.offset for access in accesses))

    def memory(self, access: Access) -> Memory:
        offset = access.offset - self.at(access.buffer)
        if offset not in self.isa.offsets:
            raise DoesNotFit("one instruction's operands are too far apart")
        return Memory(access.buffer, offset, access.size, self.epoch[access.buffer])

    def op(self, op: Op) -> None:
        for cursor, accesses in _by_buffer([op]).items():
            self.bring_within(self.isa.offsets, cursor, accesses)
        operands = tuple(self.memory(operand) if isinstance(operand, Access) else operand for operand in op.operands)
        place = self.memory(op.place) if isinstance(op.place, Access) else None
        self.blocks[-1].ops.append(Op(op.template, op.result, operands, place))
        if place and place.base and not op.result:
            self.epoch[place.base] += 1

    def loop(self, loop: Loop) -> None:
        strides, is_innermost = {}, not any(isinstance(item, Loop) for item in loop.body)
        for cursor, accesses in _by_buffer(loop.body).items():
            strides[cursor], *others = {dict(access.strides).get(loop, 0) for access in accesses}
            if others:
                raise DoesNotFit("a loop walks one buffer at two speeds")
            if is_innermost:
                self.bring_within(self.isa.short_offsets, cursor, accesses)
        entry = {cursor: self.at(cursor) for cursor in strides}
        first, outside = len(self.blocks), self.blocks[-1].trips
        self.blocks.append(Block(outside * (loop.count or _ASSUMED_COUNT), opens_loop=True))
        self.walk(loop.body)
        for cursor, stride in strides.items():
            self.move(cursor, entry[cursor] + stride)
            self.position[cursor] = entry[cursor] + stride * loop.count if loop.count else None
        self.blocks[-1].ops.append(Op(self.isa.forms["count_down"][0], loop.counter, (loop.counter,)))
        self.blocks[-1].repeats_from = first
        self.blocks.append(Block(outside))
