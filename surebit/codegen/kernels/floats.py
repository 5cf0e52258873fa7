"""The kernels at a model's float32 edges."""

from collections.abc import Callable
from functools import partial

import numpy as np
from tvm import tirx

from ... import ops
from ...numerics.float_steps import FloatSteps
from ...numerics.layout import Layout, shared_loops
from ..builder import Builder, Expr, load
from .formula_code import clamp_code
from .kernel import ANY_LEAD, Kernel, KernelBuilder
from .strided import Source, SourcedKernel, declare, leads_in_order, walk, with_inputs


def _float(value: float) -> Expr:
    return tirx.const(float(value), "float32")


def _converting_kernel(
    x: Source, dtype: str, converter: Callable[[KernelBuilder], Callable[[Expr], Expr]]
) -> SourcedKernel:
    b, written = KernelBuilder(), Layout.dense(x.layout.shape)
    (source,), convert = declare(b, [x]), converter(b)
    out = b.buffer("out", written.size, dtype)
    for at, to in walk(b, shared_loops([x.layout, written]), [x.layout.offset, 0]):
        b.store(out, to, convert(load(source, at, x.dtype)))
    return with_inputs(b.kernel(leads_in_order(x, x.layout, written, dtype)), [x])


def quantize_kernel(x: Source, to: ops.Quantize) -> SourcedKernel:
    if to.high - to.low < 256 <= x.layout.size and (steps := FloatSteps.of(to.step, to.rule, _reach(to))):
        return _converting_kernel(x, to.dtype, partial(_by_bits, steps, to))
    return _converting_kernel(x, to.dtype, lambda b: lambda real: _divided(b, real, to))


def _reach(to: ops.Quantize) -> int:
    return max(to.high - to.zero_point, to.zero_point - to.low)


def _by_bits(steps: FloatSteps, to: ops.Quantize, b: KernelBuilder) -> Callable[[Expr], Expr]:
    table = b.constant("thresholds", steps.thresholds.astype(np.int32))

    def code(real: Expr) -> Expr:
        bits = b.let("bits", tirx.reinterpret("int32", real))
        size = b.let("size", tirx.min(bits & 2**31 - 1, int(steps.thresholds[-1])))
        guess = b.let("guess", steps.guess(size, tirx.min))
        # The difference is negative from the threshold on.
        magnitude = guess - ((load(table, guess) - 1 - size) >> 31)
        clamp = ops.Clamp(to.zero_point, to.low, to.high, to.dtype)
        return clamp_code(magnitude * ((bits >> 31) * 2 + 1), (-(2**16), 2**16), clamp)

    return code


def _divided(b: Builder, real: Expr, to: ops.Quantize) -> Expr:
    """Halving the scale is exact, and twice the quotient needs only to be cut off."""
    low, high = (_float(2 * (end - to.zero_point)) for end in (to.low, to.high))
    twice = b.let("twice", tirx.min(tirx.max(real / _float(to.step / 2), low), high))
    halves = b.let("halves", twice.astype("int32"))
    steps = (halves + 1 + (halves >> 31)) >> 1
    if to.rule == "half-away":
        return steps + to.zero_point
    steps = b.let("steps", steps)
    odd_tie = halves.astype("float32").equal(twice).astype("int32") & halves & steps
    return tirx.min(tirx.max(steps - odd_tie * ((halves >> 31) * 2 + 1) + to.zero_point, to.low), to.high)


def dequantize_kernel(x: Source, operator: ops.Dequantize) -> SourcedKernel:
    return _converting_kernel(x, "float32", lambda _: operator.expression)


def float_softmax_kernel(rows: int, depth: int, operator: ops.FloatSoftmax) -> Kernel:
    b = KernelBuilder()
    x, out = (b.buffer(name, rows * depth, "float32") for name in ("x", "out"))
    for row in b.loop(rows, "row"):
        largest = b.variable("largest", load(x, row * depth, "float32"))
        for i in b.loop(depth, "i"):
            largest.set(tirx.max(largest.value, load(x, row * depth + i, "float32")))
        total = b.variable("sum", _float(0))
        for i in b.loop(depth, "i"):
            shifted = b.let("shifted", (load(x, row * depth + i, "float32") - largest.value) * _float(operator.beta))
            exp = b.let("power", tirx.call_pure_extern("float32", "expf", shifted))
            total.set(total.value + exp)
            b.store(out, row * depth + i, shifted if operator.logarithm else exp)
        whole = b.let(
            "whole", tirx.call_pure_extern("float32", "logf", total.value) if operator.logarithm else total.value
        )
        for i in b.loop(depth, "i"):
            part = load(out, row * depth + i, "float32")
            b.store(out, row * depth + i, part - whole if operator.logarithm else part / whole)
    return b.kernel(range(ANY_LEAD))
