"""Turns the forms of an instruction set's table into operations."""

import re
from collections.abc import Sequence

from ...targets.instruction_set import InstructionSet
from .machine import Bank, Constant, DoesNotFit, Op, Operand, Register, bank_of

_PLACEHOLDER = re.compile(r"\{(d=\d|\d|#\d+|[A-Za-z])[?!]?\}")


def form_of(isa: InstructionSet, name: str) -> tuple[str, ...]:
    if name not in isa.forms:
        raise DoesNotFit(f"no instruction for {name}")
    return isa.forms[name]


def with_constant(isa: InstructionSet, name: str, result: Register, operand: Operand, value: int) -> Op:
    if template := isa.with_immediate(name, value):
        return Op(template, result, (operand,))
    return Op(isa.forms[name][0], result, (operand, Constant(value)))


def fetch(isa: InstructionSet, result: Register, operand: Operand) -> Op:
    """Puts an operand into a register."""
    if result.bank is Bank.VECTOR and bank_of(operand) is not Bank.VECTOR:
        return Op(isa.forms["splat"][0], result, (operand,))
    if isinstance(operand, Constant):
        return Op(isa.constant(operand.value), result)
    if isinstance(operand, Register):
        return Op(isa.forms["move.vector" if result.bank is Bank.VECTOR else "move"][0], result, (operand,))
    return Op(form_of(isa, operand.form)[0], result, place=operand)


def instantiate(
    isa: InstructionSet, name: str, result: Register, operands: Sequence[Operand], immediate: int = 0
) -> list[Op]:
    """Only the last of the operations writes the result, so the result may also be an operand."""
    temporaries: dict[str, Register] = {}
    ops: list[Op] = []
    for template in form_of(isa, name):
        written: list[Register] = []
        read: list[Operand] = []

        def numbered(match: re.Match[str], written: list[Register] = written, read: list[Operand] = read) -> str:
            key = match[1]
            if key == "i":
                return str(immediate)
            if key[0] == "d" or key.isupper():
                register = result if key[0] == "d" else temporaries.setdefault(key.lower(), Register(result.bank))
                written += [register] * (register not in written)
                if "=" in key:
                    ops.extend([] if operands[int(key[2])] is result else [fetch(isa, result, operands[int(key[2])])])
                    read.append(result)
                return "{" + "de"[written.index(register)] + "}"
            read.append(
                Constant(int(key[1:])) if key[0] == "#" else operands[int(key)] if key.isdigit() else temporaries[key]
            )
            return f"{{{len(read) - 1}}}"

        text = _PLACEHOLDER.sub(numbered, template)
        ops.append(Op(text, written[0], tuple(read), second=written[1] if len(written) > 1 else None))
    if name.startswith(("multiply_add", "multiply_sum", "start_sum")):
        ops[-1] = ops[-1]._replace(sums=name)
    return ops
