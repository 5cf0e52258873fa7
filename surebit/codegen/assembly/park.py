"""Moves running sums to the registers that an instruction set keeps for them."""

from dataclasses import replace

from ...targets.instruction_set import InstructionSet
from .forms import fetch
from .machine import Bank, Block, DoesNotFit, Op, Register, lifetimes


def park(blocks: list[Block], arguments: list[Register], isa: InstructionSet) -> list[Block]:
    """Where only those registers take a sum of lanes, they must suffice; elsewhere the sums that fit are moved."""
    only_adds = "add_to_sum" in isa.forms
    ops = [op for block in blocks for op in block.ops]
    sums = {op.result for op in ops if op.sums and (op.result in op.operands if only_adds else "_sum" in op.sums)}
    if not isa.sum_registers or not sums:
        return blocks
    ends: list[int] = []
    for register, (first, last) in lifetimes(blocks, arguments).items():
        if register in sums:
            ends = [end for end in ends if end >= first]
            if len(ends) < len(isa.sum_registers):
                register.bank = Bank.SUMS
                ends.append(last)
            elif not only_adds:
                raise DoesNotFit("too many sums")
    if not only_adds:
        return blocks
    return [replace(block, ops=[each for op in block.ops for each in _with_moves(op, isa)]) for block in blocks]


def _with_moves(op: Op, isa: InstructionSet) -> list[Op]:
    result = op.result if op.result and op.result.bank is Bank.SUMS else None
    if result and op.sums and op.operands[0] is result:
        return [op._replace(template=isa.forms["add_to_sum"][0])]
    if op.template == isa.forms["move"][0]:
        return [op]
    parked = {
        operand: Register() for operand in op.operands if isinstance(operand, Register) and operand.bank is Bank.SUMS
    }
    written = (parked.get(result) or Register()) if result else op.result
    operands = tuple(
        parked.get(operand, operand) if isinstance(operand, Register) else operand for operand in op.operands
    )
    moves_in = [fetch(isa, stand_in, register) for register, stand_in in parked.items()]
    moves_out = [fetch(isa, result, written)] if result and written else []
    return [*moves_in, op._replace(result=written, operands=operands), *moves_out]
