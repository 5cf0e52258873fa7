"""Recognizes the run of Relax operators that makes one layer, and hands it to its kernel builder."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import relax

from .. import ops
from ..errors import SurebitError
from ..numerics.rounding import Requantization
from ..ops.graph import Node
from ..ops.layer_view import Layers, LayerView
from ..ops.operator import dtype_of
from ..ops.ranges import Ranges
from .kernels.add import Term, add_kernel
from .kernels.clamp import clamp_kernel
from .kernels.kernel import Kernel, Tuning
from .kernels.pool import PoolLayer, pool_kernel
from .kernels.softmax import softmax_kernel
from .kernels.weighted import WeightedLayer
from .kernels.weighted_kernel import weighted_kernel


@dataclass(frozen=True, eq=False)
class Lowered:
    kernel: Kernel
    inputs: list[relax.Expr]


class LayerLowering:
    def __init__(self, layers: Layers, ranges: Ranges, tuning: Tuning) -> None:
        self._layers, self._ranges, self._tuning = layers, ranges, tuning

    def lower(self, layer: LayerView) -> Lowered:
        head, contract = layer.head, layer.requantization
        match head.operator, layer.last.operator:
            case ops.Conv2D() as conv, _ if contract:
                return self._conv(head, conv, contract)
            case ops.Add(), _ if contract:
                return self._add(head, contract)
            case ops.Pool2D() as pool, ops.Clamp() as clamp if not contract:
                return self._pool(head, pool, clamp)
            case ops.Softmax(step), _ if not contract:
                *rows, depth = self._ranges[head.var].shape
                return Lowered(softmax_kernel(math.prod(rows), depth, step), head.args)
            case ops.Clamp(_, low, high), _ if not contract and dtype_of(head.args[0]) == "int8":
                return Lowered(clamp_kernel(math.prod(self._ranges[head.var].shape), low, high), head.args)
        raise SurebitError(f"no kernel fits the layer that ends in {layer.last.var.name}")

    def _conv(self, head: Node, conv: ops.Conv2D, contract: Requantization) -> Lowered:
        layer = WeightedLayer.of(conv, self._ranges.operands(head), contract)
        return Lowered(weighted_kernel(layer, self._tuning), head.args[:1])

    def _add(self, head: Node, contract: Requantization) -> Lowered:
        terms, inputs = [], []
        for arg in head.args:
            widen, rescale = self._layers.rescaled(arg)
            if (
                not (widen and rescale.steps and isinstance(widen.operator, ops.Widen))
                or widen.operator.shift > 20
                or rescale.ratio.max() > 0.5
                or np.ptp(rescale.ratio)
                or np.ptp(contract.rescale.ratio)
            ):
                raise SurebitError(f"no kernel fits {head.var.name}: it is not an addition as TFLite defines it")
            codes = self._ranges[widen.args[0]]
            terms.append(
                Term(codes.shape, codes.bounds.extremes, widen.operator.zero_point, widen.operator.shift, rescale[:1])
            )
            inputs.append(widen.args[0])
        return Lowered(add_kernel(terms, contract[:1], self._tuning), inputs)

    def _pool(self, head: Node, pool: ops.Pool2D, clamp: ops.Clamp) -> Lowered:
        (x,) = self._ranges.operands(head)
        window, (low, high) = pool.window(x.shape), x.bounds.extremes
        bits = pool.bits if isinstance(pool, ops.AveragePool2D) else 32
        acting = None if clamp.low <= low and high <= clamp.high else (clamp.low, clamp.high)
        layer = PoolLayer(
            x.shape[0], window.rows, window.columns, x.shape[3], isinstance(pool, ops.AveragePool2D), bits, acting
        )
        return Lowered(pool_kernel(layer, self._tuning), head.args)
