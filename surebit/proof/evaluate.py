"""The reference's value of one tensor, from the values of tensors before it."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from tvm import relax

from ..ops.graph import constant_of
from ..ops.layer_view import Layers
from ..ops.operator import dtype_of, shape_of


def evaluate(layers: Layers, tensor: relax.Expr, given: Mapping[relax.Expr, NDArray]) -> NDArray:
    values = given[tensor] if tensor in given else constant_of(tensor)
    if values is None:
        node = layers.nodes[tensor]
        assert node.operator
        args = (evaluate(layers, arg, given) for arg in node.args)
        values = node.operator.reference(*(x if x.dtype.kind == "f" else x.astype(np.int64) for x in args))
    return values.reshape(shape_of(tensor)).astype(dtype_of(tensor))
