"""Instruction selection: TIR statements to operations from the target's table."""

from tvm import ir, tirx

from ...targets.target import InstructionSet
from ..tir import affine, element_bytes, element_type, first_index, instruction_call, is_variable, statements
from .machine import Access, Constant, DoesNotFit, Loop, Op, Operand, Register

_BINARY = {
    tirx.Add: "add",
    tirx.Sub: "subtract",
    tirx.Mul: "multiply",
    tirx.Div: "divide",
    tirx.BitwiseAnd: "and",
    tirx.RShift: "shift_right",
}


def select(function: tirx.PrimFunc, isa: InstructionSet) -> tuple[list[Register], list[Op | Loop]]:
    """The registers of the function's arguments, and its body."""
    if len(function.params) > len(isa.argument_registers):
        raise DoesNotFit("too many arguments")
    selector = _Selector(isa, {parameter: Register(prefers_short=True) for parameter in function.params})
    arguments = list(selector.registers.values())
    selector.block(function.body)
    return arguments, selector.code


def add_constant(isa: InstructionSet, result: Register, operand: Operand, value: int) -> Op:
    if template := isa.add_immediate(value):
        return Op(template, result, (operand,))
    return Op(isa.forms["add"][0], result, (operand, Constant(value)))


def fetch(isa: InstructionSet, result: Register, operand: Operand) -> list[Op]:
    """Puts an operand into a register."""
    if isinstance(operand, Constant):
        return [Op(template, result) for template in isa.constant(operand.value)]
    if isinstance(operand, Register):
        return [Op(isa.forms["move"][0], result, (operand,))]
    return [Op(isa.forms[f"load.{operand.size}"][0], result, place=operand)]


def _constant_shift(value: tirx.Expr) -> int | None:
    return value.b.value if isinstance(value, tirx.RShift) and isinstance(value.b, tirx.IntImm) else None


class _Selector:
    def __init__(self, isa: InstructionSet, registers: dict[ir.Var, Register]) -> None:
        self.isa, self.registers = isa, registers
        self.loops: dict[ir.Var, Loop] = {}
        self.code: list[Op | Loop] = []

    def block(self, body: tirx.Stmt) -> None:
        for statement in statements(body):
            if isinstance(statement, tirx.BufferStore):
                self.store(statement)
            elif isinstance(statement, tirx.Bind):
                self.assign(self.registers.setdefault(statement.var, Register()), statement.value)
            elif isinstance(statement, tirx.AllocBuffer) and element_type(statement.buffer) == "int32":
                self.registers[statement.buffer] = Register()
            elif isinstance(statement, tirx.For):
                self.loop(statement)
            else:
                raise DoesNotFit(f"no instruction for {type(statement).__name__}")

    def loop(self, statement: tirx.For) -> None:
        if isinstance(statement.extent, tirx.IntImm):
            loop = Loop(Register(), statement.extent.value)
            self.assign(loop.counter, statement.extent)
        elif statement.extent in self.registers and not self.loops:
            loop = Loop(self.registers[statement.extent], None)
        else:
            raise DoesNotFit("only the first loop may have a variable count")
        self.loops[statement.loop_var] = loop
        outside, self.code = self.code, loop.body
        self.block(statement.body)
        self.code = outside
        outside.append(loop)

    def store(self, statement: tirx.BufferStore) -> None:
        if is_variable(statement.buffer):
            self.assign(self.registers[statement.buffer], statement.value)
        else:
            place = self.access(statement.buffer, statement)
            self.code.append(Op(self.form(f"store.{place.size}")[0], None, (self.operand(statement.value),), place))

    def access(self, buffer: ir.Var, node: ir.TensorLoad | tirx.BufferStore) -> Access:
        (index, lanes), size = first_index(node), element_bytes(buffer)
        terms = affine(index)
        if terms is None or any(var is not None and var not in self.loops for var in terms):
            raise DoesNotFit("an index is not linear in the loop counters")
        strides = tuple((loop, terms[var] * size) for var, loop in self.loops.items() if terms[var])
        return Access(self.registers[buffer], terms[None] * size, lanes * size, strides)

    def assign(self, register: Register, value: tirx.Expr) -> None:
        operand = self.operand(value, register)
        if operand is not register:
            self.code += fetch(self.isa, register, operand)

    def operand(self, value: tirx.Expr, into: Register | None = None) -> Operand:
        """Computes the value; if that takes an instruction, the last one writes to `into`."""
        if isinstance(value, ir.TensorLoad):
            return self.registers[value.source] if is_variable(value.source) else self.access(value.source, value)
        if isinstance(value, tirx.IntImm):
            return Constant(value.value)
        if isinstance(value, ir.Var) and value in self.registers:
            return self.registers[value]
        if isinstance(value, tirx.Cast) and value.ty.dtype.bits <= 32:
            # A narrowing cast only precedes a store, which narrows by itself.
            return self.operand(value.value, into)
        if isinstance(value, ir.Call):
            name, args = instruction_call(value)
            if name == "tirx.reinterpret":
                return self.operand(args[0], into)
            if len(args) == 1 and f"{name}.shifted" in self.isa.forms and (shift := _constant_shift(args[0])):
                return self.emit(f"{name}.shifted", into, args[0].a, immediate=shift)
            return self.emit(name, into, *args)
        if type(value) in _BINARY:
            return self.binary(_BINARY[type(value)], value.a, value.b, into)
        raise DoesNotFit(f"no instruction for {type(value).__name__}")

    def binary(self, name: str, a: tirx.Expr, b: tirx.Expr, into: Register | None) -> Register:
        if isinstance(b, tirx.IntImm):
            if name in ("add", "subtract"):
                result = into or Register()
                op = add_constant(self.isa, result, self.operand(a), b.value if name == "add" else -b.value)
                self.code.append(op)
                return result
            if name == "shift_right":
                return self.emit("shift_right.immediate", into, a, immediate=b.value)
            if name == "multiply" and b.value > 0 and b.value.bit_count() == 1:
                return self.emit("shift_left.immediate", into, a, immediate=b.value.bit_length() - 1)
        if name == "add" and (shift := _constant_shift(b)):
            return self.emit("add.shifted", into, a, b.a, immediate=shift)
        if name == "add" and isinstance(b, tirx.Mul):
            return self.emit("multiply_add", into, b.a, b.b, a)
        return self.emit(name, into, a, b)

    def form(self, name: str) -> tuple[str, ...]:
        if name not in self.isa.forms:
            raise DoesNotFit(f"no instruction for {name}")
        return self.isa.forms[name]

    def emit(self, name: str, into: Register | None, *args: tirx.Expr, immediate: int = 0) -> Register:
        operands, result = tuple(self.operand(arg) for arg in args), into or Register()
        for template in self.form(name):
            written = Register() if "{t}" in template else result
            self.code.append(Op(template.replace("{i}", str(immediate)).replace("{t}", "{d}"), written, operands))
        return result
