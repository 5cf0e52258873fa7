"""Addition of two int8 tensors of different scales, with broadcasting."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...numerics.bounds import Bounds, Ints
from ...numerics.linear_add import fit_add
from ...numerics.rounding import Requantization, Rescale
from ...numerics.short_rescale import clamp_base
from ..builder import Builder, Expr, Index, address, as_expr, load
from .kernel import ANY_LEAD, Kernel, KernelBuilder, Tuning
from .requantize import Requantizer, clamp, short_rescale, step_columns, wide_rescale

_UNROLL = 8
_PORTABLE_UNROLL = 2


@dataclass(frozen=True, eq=False)
class Term:
    """One operand, which adds `rescale((code - zero_point) << shift)` to the sum. Its ratio is at most 1/2."""

    shape: tuple[int, ...]
    codes: tuple[int, int]
    zero_point: int
    shift: int
    rescale: Rescale

    def __call__(self, codes: Ints) -> Ints:
        return self.rescale((codes - self.zero_point) << self.shift)


Element = Callable[[Expr, Expr], Expr]


def add_kernel(terms: list[Term], contract: Requantization, tuning: Tuning) -> Kernel:
    """The terms and the contract have one channel each, which stands for all."""
    shape = np.broadcast_shapes(*(term.shape for term in terms))
    b = KernelBuilder()
    inputs = [b.buffer(name, math.prod(term.shape)) for name, term in zip("xy", terms, strict=True)]
    out = b.buffer("out", math.prod(shape))

    r = Builder()
    x, y, result = map(r.buffer_like, (*inputs, out))
    element = _linear(r, terms, contract) or _step_by_step(r, terms, contract)
    unroll = _UNROLL if tuning.target.instruction_set else _PORTABLE_UNROLL
    for at_x, at_y, at in _broadcast(r, _merged_axes(shape, [term.shape for term in terms]), unroll, [0, 0, 0]):
        r.store(result, at, element(load(x, at_x), load(y, at_y)))
    b.call(r.routine("add_elements", tuned=True), *map(address, (*inputs, out)))
    return b.kernel(*(range(ANY_LEAD if math.prod(term.shape) == math.prod(shape) else 0) for term in terms))


def _linear(b: Builder, terms: list[Term], contract: Requantization) -> Element | None:
    x, y = (np.arange(term.codes[0], term.codes[1] + 1) for term in terms)
    codes = contract(terms[0](x)[:, None] + terms[1](y))
    ratios = [float((term.rescale.ratio * contract.rescale.ratio)[0]) * 2**term.shift for term in terms]
    line = fit_add(x, y, codes, ratios, (contract.low, contract.high), clamp_base(contract.low, contract.high))
    if line is None:
        return None
    addend, factor_x, factor_y = map(b.hold, ("addend", "factor_x", "factor_y"), (line.addend, *line.factors))
    return lambda x, y: clamp((addend + x * factor_x + y * factor_y) >> line.shift, contract.low, contract.high)


def _step_by_step(b: Builder, terms: list[Term], contract: Requantization) -> Element:
    ends = terms[0](np.array(terms[0].codes)) + terms[1](np.array(terms[1].codes))
    total = Bounds(ends[:1], ends[1:])
    requantizer = Requantizer.plan(contract, total, total)

    def held(name: str, value: int) -> Expr:
        return (
            as_expr(value)
            if "shift" in name
            else b.hold(name, as_expr(value, "int32" if abs(value) < 2**31 else "int64"))
        )

    def scaled(term: Term) -> Callable[[Expr], Expr]:
        if term.rescale.ratio[0] == 0.5:
            return lambda code: (code - term.zero_point) * (1 << term.shift - 1)
        if term.rescale.double_rounding is None:
            columns = [int(column[0]) for column in step_columns(term.rescale).values()]
            return lambda code: wide_rescale(
                b, (code - term.zero_point) * (1 << term.shift), term.rescale, columns
            ).astype("int32")
        multiplier, _, shift = (int(column[0]) for column in term.rescale.double_rounding)
        constants = held("multiplier", multiplier), held("half", 1 << shift >> 1), shift
        return lambda code: short_rescale(b, (code - term.zero_point) * (2 << term.shift), constants, nudge=shift > 0)

    scale_x, scale_y = map(scaled, terms)
    constants = [held(name, int(values[0])) for name, values in requantizer.columns.items()]
    offset = held("offset", int(requantizer.offset[0])) if requantizer.offset[0] else 0
    return lambda x, y: requantizer.code(b, b.let("x", scale_x(x)) + b.let("y", scale_y(y)) + offset, constants)


def _merged_axes(shape: tuple[int, ...], operands: list[tuple[int, ...]]) -> list[tuple[int, list[int]]]:
    """The fewest loops that cover the result, outermost first, each with its stride in the operands and the result."""
    views = [np.broadcast_to(np.empty(each, np.int8), shape) for each in (*operands, shape)]
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(shape):
        strides = [view.strides[axis] for view in views]
        if size > 1:
            continues = bool(axes) and axes[-1][1] == [stride * size for stride in strides]
            axes.append((size * axes.pop()[0] if continues else size, strides))
    return axes


def _broadcast(b: Builder, axes: list[tuple[int, list[int]]], unroll: int, at: list[Index]) -> Iterator[list[Index]]:
    if not axes:
        yield at
        return
    (size, strides), *inner = axes
    for i in b.unrolled(size, 1 if inner else unroll, "i"):
        yield from _broadcast(b, inner, unroll, [start + i * stride for start, stride in zip(at, strides, strict=True)])
