"""Keeps chosen long-lived registers on the stack, and loads them only in the blocks that use them."""

from collections import Counter, defaultdict
from dataclasses import replace

from ...targets.instruction_set import InstructionSet
from .forms import fetch
from .machine import Bank, Block, Memory, Op, Operand, Register

SLOT_BYTES = 4


def _touched(op: Op) -> list[Register]:
    return [*op.reads(), *([op.result] if op.result else [])]


def coldest_first(blocks: list[Block], arguments: list[Register]) -> list[Register]:
    """The registers that outlive a block, from the one that is cheapest to spill."""
    costs: dict[Register, list[float]] = defaultdict(list)
    for block in blocks:
        for register, uses in Counter(register for op in block.ops for register in dict.fromkeys(_touched(op))).items():
            # A register that is used all through a block frees nothing there.
            costs[register].append(block.trips * (1 + (uses > len(block.ops) / 2)))
    lasting = [register for register, by_block in costs.items() if len(by_block) > 1 or register in arguments]
    lasting = [register for register in lasting if register.bank is Bank.GENERAL]
    return sorted(lasting, key=lambda register: sum(costs[register]))


def spill(blocks: list[Block], arguments: list[Register], spilled: list[Register], isa: InstructionSet) -> list[Block]:
    slots = {register: Memory(None, SLOT_BYTES * i, "load.int32") for i, register in enumerate(spilled)}
    store = isa.forms[f"store.{SLOT_BYTES}"][0]

    def rewritten(ops: list[Op]) -> list[Op]:
        last_write = {op.result: index for index, op in enumerate(ops)}
        stand_ins: dict[Register, Register] = {}

        def renamed(operand: Operand) -> Operand:
            if isinstance(operand, Memory) and operand.base in stand_ins:
                return operand._replace(base=stand_ins[operand.base])
            return stand_ins.get(operand, operand) if isinstance(operand, Register) else operand

        result = []
        for index, op in enumerate(ops):
            used = [register for register in _touched(op) if register in slots]
            if not used:
                result.append(op)
                continue
            for register in used:
                if register not in stand_ins:
                    stand_ins[register] = Register(prefers_short=True)
                    result += [fetch(isa, stand_ins[register], slots[register])] if register in op.reads() else []
            written, place = op.result and stand_ins.get(op.result, op.result), op.place and renamed(op.place)
            assert place is None or isinstance(place, Memory)
            result.append(op._replace(result=written, operands=tuple(map(renamed, op.operands)), place=place))
            if op.result in slots and last_write[op.result] == index:
                result.append(Op(store, None, (stand_ins[op.result],), slots[op.result]))
        return result

    saves = [Op(store, None, (register,), slots[register]) for register in arguments if register in slots]
    return [replace(block, ops=(saves if block is blocks[0] else []) + rewritten(block.ops)) for block in blocks]
