"""Reading the TIR that kernels are made of."""

from collections import Counter
from collections.abc import Iterator

import tvm_ffi
from tvm import ir, tirx

# A tuned routine becomes assembly where its target has every instruction that it needs.
TUNED = "surebit.tuned"
# The fields of that assembly, once it is made.
ASSEMBLY = "surebit.assembly"
# Of a kernel whose C checks its proof: its own and its routines' expressions, each with its least and greatest value.
BOUNDS = "surebit.bounds"


def dtype_of(value: tirx.Expr) -> str:
    return str(value.ty.dtype)


def element_type(buffer: ir.Var) -> str:
    return str(buffer.ty.dtype.dtype)


def element_bytes(buffer: ir.Var) -> int:
    return buffer.ty.dtype.dtype.bits // 8


def buffer_bytes(buffer: ir.Var) -> int:
    return int(buffer.ty.shape[0]) * element_bytes(buffer)


def is_variable(buffer: ir.Var) -> bool:
    """Whether the buffer is a mutable scalar and not memory."""
    return buffer.ty.storage_scope == "local"


def statements(body: tirx.Stmt) -> Iterator[tirx.Stmt]:
    if isinstance(body, tirx.SeqStmt):
        for statement in body.seq:
            yield from statements(statement)
    elif not (isinstance(body, tirx.Evaluate) and isinstance(body.value, tirx.IntImm)):
        yield body


def scratch_of(kernel: tirx.PrimFunc) -> list[ir.Var]:
    """The working memory that a kernel allocates, at its top level."""
    allocated = (statement.buffer for statement in statements(kernel.body) if isinstance(statement, tirx.AllocBuffer))
    return [buffer for buffer in allocated if not is_variable(buffer)]


def callees(kernel: tirx.PrimFunc) -> list[ir.GlobalVar]:
    found: list[ir.GlobalVar] = []
    tvm_ffi.structural_walk(kernel.body, (ir.GlobalVar, found.append))
    return list(dict.fromkeys(found))


def instruction_call(call: ir.Call) -> tuple[str, list[tirx.Expr]]:
    """A call's name and operands: one of `targets.instructions`, or a TIR builtin such as `tirx.reinterpret`."""
    name, args = call.op.name, list(call.args)
    return (args[0].value, args[1:]) if name == "tirx.call_pure_extern" else (name, args)


def first_index(access: ir.TensorLoad | tirx.BufferStore) -> tuple[tirx.Expr, int]:
    """The first element that an access touches, and how many elements it spans."""
    index = access.indices[0]
    return (index.base, int(index.lanes)) if isinstance(index, tirx.Ramp) else (index, 1)


def affine(index: tirx.Expr) -> Counter[ir.Var | None] | None:
    """The index as a factor for each variable, with the constant term under None; or None if it has no such form."""
    terms: Counter[ir.Var | None] = Counter()

    def gather(part: tirx.Expr, factor: int) -> bool:
        if isinstance(part, tirx.IntImm):
            terms[None] += factor * part.value
            return True
        if isinstance(part, ir.Var):
            terms[part] += factor
            return True
        if isinstance(part, tirx.Mul) and isinstance(part.b, tirx.IntImm):
            return gather(part.a, factor * part.b.value)
        if isinstance(part, tirx.Add | tirx.Sub):
            return gather(part.a, factor) and gather(part.b, factor if isinstance(part, tirx.Add) else -factor)
        return False

    return terms if gather(index, 1) else None
