"""Derives a certificate's bounds again, from the model as it is imported.

It uses no pass and no operator's range rule. Of an operator it takes only its name, its fields and `reference`, which
defines its meaning. An operator that is not listed here is taken to give any value of its type, so a missing rule
can make a claim fail but never makes one pass.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import relax

from ..ops.graph import constant_of, nodes
from ..ops.operator import dtype_of, shape_of

Ends = tuple[NDArray, NDArray]


@dataclass(frozen=True, eq=False)
class _Known:
    """The least and the greatest value along the last axis, and every value if the tensor is a constant."""

    shape: tuple[int, ...]
    low: NDArray
    high: NDArray
    values: NDArray | None = None

    @staticmethod
    def between(shape: tuple[int, ...], low: Any, high: Any, values: NDArray | None = None) -> "_Known":
        channels = shape[-1] if shape else 1
        low, high = (np.broadcast_to(end, (*np.shape(end)[:-1], channels)).reshape(-1, channels) for end in (low, high))
        return _Known(shape, low.min(0), high.max(0), values)

    def filled(self, end: NDArray) -> NDArray:
        return np.resize(end, self.shape) if self.values is None else self.values


def _rising(operator: Any, *args: _Known) -> Ends:
    """No element of the result falls when an element of an operand rises: copies, maxima, sums and means."""
    return operator.reference(*(x.filled(x.low) for x in args)), operator.reference(*(x.filled(x.high) for x in args))


def _at_corners(operator: Any, *args: _Known) -> Ends:
    """Elementwise, and monotone in each operand while the others stay fixed."""
    corners = itertools.product(*([x.low] if (x.low == x.high).all() else [x.low, x.high] for x in args))
    results = np.stack([operator.reference(*corner) for corner in corners])
    return results, results


def _weighted_sum(operator: Any, x: _Known, weights: _Known, bias: _Known) -> Ends:
    """Each product at the worse of its input's two ends, added up over the taps that fall inside the image."""
    outputs, _, _, depth = weights.shape
    groups = len(x.low) // depth
    products = [
        weights.filled(weights.low)
        * (end - operator.zero_point).reshape(groups, 1, 1, depth).repeat(outputs // groups, 0)
        for end in (x.low, x.high)
    ]
    inside = []
    for axis in range(2):
        size, taps, gap = x.shape[1 + axis], weights.shape[1 + axis], operator.dilations[axis]
        last = size + operator.padding[2 + axis] - (taps - 1) * gap
        at = np.arange(-operator.padding[axis], last, operator.strides[axis])[:, None] + np.arange(taps) * gap
        inside.append(np.unique((at >= 0) & (at < size), axis=0).astype(np.int64))
    low, high = (
        (inside[0] @ pick(*products).sum(3) @ inside[1].T).transpose(1, 2, 0) for pick in (np.minimum, np.maximum)
    )
    return low + bias.low, high + bias.high


def _named(rule: Callable[..., Ends], names: str) -> dict[str, Callable[..., Ends]]:
    return {f"surebit.{name}": rule for name in names.split()}


RULES = {
    **_named(_rising, "reshape max_pool2d average_pool2d"),
    **_named(_at_corners, "add widen clamp rescale"),
    **_named(_weighted_sum, "conv2d"),
}


def _of_type(tensor: relax.Expr) -> _Known:
    shape, values, dtype = shape_of(tensor), constant_of(tensor), np.dtype(dtype_of(tensor))
    if values is not None:
        values = values if dtype.kind == "f" else values.astype(np.int64)
        return _Known.between(shape, values, values, values)
    ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return _Known.between(shape, *ends)


def _derived(function: relax.Function, rounding: str | None, enforced: list[dict[str, int]]) -> Iterator[_Known]:
    """The inputs, then the result of each operator. What follows an enforced range sees the tensor clamped to it."""
    known: dict[relax.Expr, _Known] = {}
    clamps = {limit["tensor"]: (limit["low"], limit["high"]) for limit in enforced}
    calls = {node.var: node for node in nodes(function) if node.operator}
    for number, tensor in enumerate([*function.params, *calls]):
        result, operator = _of_type(tensor), calls[tensor].operator if tensor in calls else None
        if operator and operator.name in RULES:
            meaning: Any = operator
            meaning = meaning.under(rounding) if rounding and operator.name == "surebit.rescale" else meaning
            args = (known[arg] if arg in known else _of_type(arg) for arg in calls[tensor].args)
            result = _Known.between(result.shape, *RULES[operator.name](meaning, *args))
        yield result
        ends = clamps.get(number, (None, None))
        known[tensor] = _Known(result.shape, result.low.clip(*ends), result.high.clip(*ends))


def check_claims(
    function: relax.Function, rounding: str | None, enforced: list[dict[str, int]], claims: list[dict[str, Any]]
) -> list[str]:
    """A sentence for each claim that does not follow."""
    derived, failures = list(_derived(function, rounding, enforced)), []
    for claim in claims:
        ours, what = derived[claim["tensor"]], f"the {claim['of']} of layer {claim['layer']}"
        tests = {"the claimed bounds": (ours.low < claim["low"]) | (ours.high > claim["high"])}
        if "bits" in claim:
            too_wide = (ours.low < -(1 << claim["bits"] - 1)) | (ours.high >= 1 << claim["bits"] - 1)
            too_wide[claim["channels_not_held"]] = False
            tests[f"{claim['bits']} bits"] = too_wide
        for limit, outside in tests.items():
            for c in np.flatnonzero(outside)[:1]:
                failures.append(f"channel {c} of {what} can reach [{ours.low[c]}, {ours.high[c]}], outside {limit}")
    return failures
