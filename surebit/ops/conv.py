"""Convolution. Dense and depthwise layers are special cases of it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from tvm import relax, te, tirx

from ..numerics.bounds import Bounds, Ints, ints
from .operator import Operand, Shape, Summing, shape_of
from .windowed import Window


@dataclass(frozen=True)
class Conv2D(Summing, name="conv2d"):
    """`(x, weights, bias)`: `bias + sum((x - zero_point) * weights)`.

    `x` is NHWC. The weights are OHWI, where I counts the input channels of one group.
    """

    zero_point: int
    strides: Shape = (1, 1)
    dilations: Shape = (1, 1)
    padding: Shape = (0, 0, 0, 0)

    channelwise: ClassVar[bool] = False

    def window(self, input_shape: Shape, weights_shape: Shape) -> Window:
        return Window.over(input_shape, weights_shape[1:3], self.strides, self.dilations, self.padding)

    def infer_type(self, *args: relax.Expr) -> relax.TensorType:
        x, weights, _ = map(shape_of, args)
        return relax.TensorType(self.window(x, weights).result_shape(x[0], weights[0]), f"int{self.bits}")

    def reference(self, *args: Ints) -> Ints:
        x, weights, bias = args
        grouped = weights.reshape(x.shape[3] // weights.shape[3], -1, *weights.shape[1:])
        total = bias
        for row, column, seen in self.window(x.shape, weights.shape).taps(x - self.zero_point, 0):
            by_group = seen.reshape(*seen.shape[:3], len(grouped), -1)
            products = np.einsum("nhwgi,goi->nhwgo", by_group, grouped[:, :, row, column])
            total = total + products.reshape(*seen.shape[:3], -1)
        return total

    def compute(self, *args: te.Tensor) -> te.Tensor:
        x, weights, bias = args
        window, dtype = self.window(x.shape, weights.shape), f"int{self.bits}"
        outputs, depth = int(weights.shape[0]), int(weights.shape[3])
        per_group = outputs * depth // int(x.shape[3])
        tap, i = window.reduce_axes(), te.reduce_axis((0, depth), "i")

        def total(n: tirx.Expr, h: tirx.Expr, w: tirx.Expr, o: tirx.Expr) -> tirx.Expr:
            row, column, inside = window.locate((h, w), tap)
            centred = x[n, row, column, o // per_group * depth + i].astype(dtype) - self.zero_point
            return te.sum(tirx.if_then_else(inside, centred, 0) * weights[o, *tap, i].astype(dtype), [*tap, i])

        sums = te.compute(window.result_shape(x.shape[0], outputs), total)
        return te.compute(sums.shape, lambda n, h, w, o: sums[n, h, w, o] + bias[o].astype(dtype))

    def bounds(self, *args: Operand) -> Bounds:
        """Takes each product at its extremes, for each way that the border cuts the window."""
        x, weights, bias = args
        window = self.window(x.shape, weights.shape)
        (top, bottom), (left, right) = window.rows.tap_ranges(), window.columns.tap_ranges()

        def over_windows(by_tap: Ints) -> Ints:
            running = np.pad(by_tap.cumsum(1).cumsum(2), [(0, 0), (1, 0), (1, 0)])
            by_rows = running[:, bottom] - running[:, top]
            return (by_rows[:, :, right] - by_rows[:, :, left]).reshape(len(by_tap), -1)

        taps = self._tap_extremes(x.bounds, ints(weights.values))
        return Bounds(bias.values + over_windows(taps.low).min(1), bias.values + over_windows(taps.high).max(1))

    def accumulator(self, *args: Operand) -> Bounds:
        return self.bounds(*args)

    def partial_sums(self, *args: Operand) -> Bounds:
        """A sum stopped early is the whole sum with the rest of the inputs at the zero point.

        With the zero point folded into the bias, the rest of the inputs are at 0 instead.
        """
        x, weights, bias = args
        taps = self._tap_extremes(x.bounds.including(0).including(self.zero_point), ints(weights.values))
        return Bounds(bias.values + taps.low.sum((1, 2)), bias.values + taps.high.sum((1, 2)))

    def _tap_extremes(self, inputs: Bounds, weights: Ints) -> Bounds:
        """The least and most that each tap adds to each output channel, as arrays of shape OHW."""
        depth = weights.shape[3]
        grouped = weights.reshape(len(inputs.low) // depth, -1, *weights.shape[1:])
        positive, negative = np.maximum(grouped, 0), np.minimum(grouped, 0)

        def weighted(part: Ints, codes: Ints) -> Ints:
            centred = codes.reshape(-1, depth) - self.zero_point
            return np.einsum("gohwi,gi->gohw", part, centred).reshape(weights.shape[:3])

        return Bounds(
            weighted(positive, inputs.low) + weighted(negative, inputs.high),
            weighted(positive, inputs.high) + weighted(negative, inputs.low),
        )
