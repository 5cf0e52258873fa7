"""Recognizes the run of Relax operators that makes one layer, and hands it to its kernel builder."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import relax

from .. import ops
from ..errors import SurebitError
from ..numerics.bounds import ints
from ..numerics.rounding import Requantization, Rescale
from ..ops.graph import Node, nodes
from ..ops.ranges import Ranges
from .kernels.add import Term, add_kernel
from .kernels.conv import conv_kernel
from .kernels.depthwise import depthwise_kernel
from .kernels.kernel import Kernel, Tuning
from .kernels.pool import PoolLayer, pool_kernel
from .kernels.softmax import softmax_kernel
from .kernels.weighted import WeightedLayer


@dataclass(frozen=True, eq=False)
class Lowered:
    """`head` is the operator that does the layer's work, ahead of its rounding and its clamp."""

    kernel: Kernel
    inputs: list[relax.Expr]
    head: Node


class LayerLowering:
    def __init__(self, function: relax.Function, ranges: Ranges, tuning: Tuning) -> None:
        self._nodes = {node.var: node for node in nodes(function)}
        self._ranges, self._tuning = ranges, tuning

    def lower(self, last: Node) -> Lowered | None:
        """The layer that this node ends, if it ends one."""
        if isinstance(last.operator, ops.Softmax):
            *rows, depth = self._ranges[last.var].shape
            return Lowered(softmax_kernel(math.prod(rows), depth, last.operator.step), last.args, last)
        if not isinstance(clamp := last.operator, ops.Clamp):
            return None
        head = self._nodes.get(last.args[0])
        if head and isinstance(head.operator, ops.Pool2D) and clamp.zero_point == 0:
            return self._pool(head, head.operator, clamp)
        head, rescale = self._rescale(last.args[0], ops.Conv2D, ops.Add)
        contract = Requantization(rescale, clamp.zero_point, clamp.low, clamp.high)
        if isinstance(head.operator, ops.Conv2D):
            return self._conv(head, head.operator, contract)
        return self._add(head, contract)

    def _producer(self, value: relax.Expr, *kinds: type[ops.Operator]) -> Node:
        node = self._nodes.get(value)
        if node is None or not isinstance(node.operator, kinds):
            wanted = " or ".join(kind.name for kind in kinds)
            raise SurebitError(f"no kernel fits: an operand must come from {wanted}; SpellOutRounding has to run first")
        return node

    def _rescale(self, value: relax.Expr, *sources: type[ops.Operator]) -> tuple[Node, Rescale]:
        shift = self._producer(value, ops.ShiftRound)
        multiply = self._producer(shift.args[0], ops.MultiplyRound)
        constants = (ints(self._ranges[arg].values) for arg in (*multiply.args[1:], shift.args[1]))
        return self._producer(multiply.args[0], *sources), Rescale(*constants)

    def _conv(self, head: Node, conv: ops.Conv2D, contract: Requantization) -> Lowered:
        x, weights, bias = operands = self._ranges.operands(head)
        window, partial_sums = conv.window(x.shape, weights.shape), conv.partial_sums(*operands)
        if not partial_sums.fits(conv.bits).all():
            raise SurebitError(f"the sums of {head.var.name} cannot be proven to fit {conv.bits} bits")
        layer = WeightedLayer(
            batch=x.shape[0],
            rows=window.rows,
            columns=window.columns,
            channels=x.shape[3],
            weights=ints(weights.values),
            bias=ints(bias.values),
            zero_point=conv.zero_point,
            bits=conv.bits,
            total=self._ranges[head.var].bounds,
            partial_sums=partial_sums,
            contract=contract,
        ).without_idle_taps()
        # One input channel with many filters is an ordinary convolution, whose tiles share each load between filters.
        is_depthwise = layer.depth == 1 and layer.bits <= 32 and (layer.channels > 1 or layer.outputs == 1)
        return Lowered((depthwise_kernel if is_depthwise else conv_kernel)(layer, self._tuning), head.args[:1], head)

    def _add(self, head: Node, contract: Requantization) -> Lowered:
        terms, inputs = [], []
        for arg in head.args:
            widen, rescale = self._rescale(arg, ops.Widen)
            assert isinstance(widen.operator, ops.Widen)
            codes = self._ranges[widen.args[0]]
            if (
                widen.operator.shift > 20
                or rescale.ratio.max() > 0.5
                or np.ptp(rescale.ratio)
                or np.ptp(contract.rescale.ratio)
            ):
                raise SurebitError(f"no kernel fits {head.var.name}: it is not an addition as TFLite defines it")
            terms.append(
                Term(codes.shape, codes.bounds.extremes, widen.operator.zero_point, widen.operator.shift, rescale[:1])
            )
            inputs.append(widen.args[0])
        return Lowered(add_kernel(terms, contract[:1], self._tuning), inputs, head)

    def _pool(self, head: Node, pool: ops.Pool2D, clamp: ops.Clamp) -> Lowered:
        (x,) = self._ranges.operands(head)
        window, (low, high) = pool.window(x.shape), x.bounds.extremes
        bits = pool.bits if isinstance(pool, ops.AveragePool2D) else 32
        acting = None if clamp.low <= low and high <= clamp.high else (clamp.low, clamp.high)
        layer = PoolLayer(
            x.shape[0], window.rows, window.columns, x.shape[3], isinstance(pool, ops.AveragePool2D), bits, acting
        )
        return Lowered(pool_kernel(layer, self._tuning), head.args, head)
