"""Reshape: the same bytes under another shape."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import relax, te, topi

from ..numerics.bounds import Bounds, Ints
from .operator import Operand, Operator, Shape, channels_of, dtype_of


@dataclass(frozen=True)
class Reshape(Operator, name="reshape"):
    shape: Shape

    def infer_type(self, *args: relax.Expr) -> relax.TensorType:
        return relax.TensorType(self.shape, dtype_of(args[0]))

    def reference(self, *args: Ints) -> Ints:
        return args[0].reshape(self.shape)

    def compute(self, *args: te.Tensor) -> te.Tensor:
        return topi.reshape(args[0], self.shape)

    def bounds(self, *args: Operand) -> Bounds:
        """An element's channel keeps its remainder modulo any common divisor of the two channel counts."""
        before, channels = args[0].bounds, channels_of(self.shape)
        period = math.gcd(len(before.low), channels)
        low, high = before.low.reshape(-1, period).min(0), before.high.reshape(-1, period).max(0)
        return Bounds(np.resize(low, channels), np.resize(high, channels))
