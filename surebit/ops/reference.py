"""Runs a function of surebit operators in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tvm import relax

from .graph import constant_of, nodes, results
from .operator import dtype_of, shape_of


@dataclass(frozen=True)
class Trace:
    """One inference: each layer's output by its index in the source model, and the model's outputs."""

    layers: dict[int, NDArray]
    outputs: list[NDArray]


def _exact(values: NDArray) -> NDArray:
    return values.astype(np.int64) if values.dtype.kind == "i" else values


def run_reference(function: relax.Function, inputs: Sequence[NDArray]) -> Trace:
    values = dict(zip(function.params, inputs, strict=True))
    layers = {}
    for node in nodes(function):
        if node.operator:
            args = [values[arg] if isinstance(arg, relax.Var) else constant_of(arg) for arg in node.args]
            result = node.operator.reference(*(_exact(np.asarray(arg)) for arg in args))
            values[node.var] = result.reshape(shape_of(node.var)).astype(dtype_of(node.var))
            if "layer" in node.notes:
                layers[node.notes["layer"]] = values[node.var]
    return Trace(layers, [values[var] for var in results(function)])
