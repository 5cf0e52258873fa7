"""Elementwise integer operators."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from tvm import relax, te, tirx, topi

from ..numerics.bounds import Bounds, Ints, ints
from .operator import Operand, Operator, dtype_of, shape_of


@dataclass(frozen=True)
class Monotone(Operator):
    """Never decreases as its first operand grows. Its other operands are constants, one value a channel."""

    # A ratio above one can carry a value past its operand's type.
    dtype: ClassVar[str] = "int64"

    def bounds(self, *args: Operand) -> Bounds:
        constants = [arg.values for arg in args[1:]]
        return Bounds(self.reference(args[0].bounds.low, *constants), self.reference(args[0].bounds.high, *constants))

    def infer_type(self, *args: relax.Expr) -> relax.TensorType:
        return relax.TensorType(shape_of(args[0]), self.dtype)

    def compute(self, *args: te.Tensor) -> te.Tensor:
        def element(*index: tirx.Expr) -> tirx.Expr:
            operands = [args[0][index], *(constant[index[-1] if index else 0] for constant in args[1:])]
            result = self.expression(*(operand.astype("int64") for operand in operands))
            return result.astype(self.dtype)

        return te.compute(args[0].shape, element)

    @abstractmethod
    def expression(self, *args: tirx.Expr) -> tirx.Expr:
        """One element of the result, from int64 operands."""


@dataclass(frozen=True)
class Widen(Monotone, name="widen"):
    """`(x - zero_point) << shift`."""

    zero_point: int
    shift: int

    dtype: ClassVar[str] = "int32"

    def reference(self, *args: Ints) -> Ints:
        return (args[0] - self.zero_point) << self.shift

    def expression(self, *args: tirx.Expr) -> tirx.Expr:
        return (args[0] - self.zero_point) * (1 << self.shift)


@dataclass(frozen=True)
class Clamp(Monotone, name="clamp"):
    """`x + zero_point`, held between `low` and `high`, as int8."""

    zero_point: int
    low: int
    high: int

    dtype: ClassVar[str] = "int8"

    def reference(self, *args: Ints) -> Ints:
        return np.clip(args[0] + self.zero_point, self.low, self.high)

    def expression(self, *args: tirx.Expr) -> tirx.Expr:
        return tirx.min(tirx.max(args[0] + self.zero_point, self.low), self.high)


@dataclass(frozen=True)
class Add(Operator, name="add"):
    """`x + y`, with broadcasting."""

    def infer_type(self, *args: relax.Expr) -> relax.TensorType:
        return relax.TensorType(np.broadcast_shapes(*map(shape_of, args)), dtype_of(args[0]))

    def reference(self, *args: Ints) -> Ints:
        return ints(args[0] + args[1])

    def compute(self, *args: te.Tensor) -> te.Tensor:
        return topi.add(*args)

    def bounds(self, *args: Operand) -> Bounds:
        x, y = args
        return Bounds(x.bounds.low + y.bounds.low, x.bounds.high + y.bounds.high)

    def accumulator(self, *args: Operand) -> Bounds:
        return self.bounds(*args)
