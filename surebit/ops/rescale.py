"""Multiplication by a ratio of real scales, under a named rounding contract."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tvm import relax, tirx

from ..numerics import rounding
from ..numerics.bounds import Ints
from ..numerics.contracts import CONTRACTS, TFLITE_MICRO, TFLITE_SINGLE
from .arithmetic import Monotone
from .rounding_steps import RoundingStep


@dataclass(frozen=True)
class Rescale(Monotone, name="rescale"):
    """`(x, numerator, denominator)`: `x` times a ratio of float64 constants.

    The role is "output"; "per-tensor dense", where TFLite rounds the numerator to float32 first; or "alignment",
    which brings an operand of an addition to the common scale and is rounded only in TFLite's ways.
    """

    contract: str
    role: str = "output"

    def under(self, contract: str) -> "Rescale":
        keeps_tflite = self.role == "alignment" and contract != TFLITE_SINGLE
        return Rescale(TFLITE_MICRO if keeps_tflite else contract, self.role)

    def _numerator(self, exact: NDArray) -> NDArray:
        rounds = self.role == "per-tensor dense" and self.contract in (TFLITE_MICRO, TFLITE_SINGLE)
        return exact.astype(np.float32).astype(np.float64) if rounds else exact

    def steps(self, numerator: NDArray, denominator: NDArray) -> rounding.Rescale:
        return CONTRACTS[self.contract].rescale(self._numerator(numerator), denominator)

    def spelled_out(self, value: relax.Expr, *ratio: relax.Expr) -> relax.Expr:
        """The same function as explicit integer operators."""
        for step in self.steps(*(part.value.numpy() for part in ratio)).steps:
            value = RoundingStep.of(step)(value, *(relax.const(column.copy(), "int64") for column in step.columns))
        return value

    @classmethod
    def _legalize(cls, builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr:
        return cls.of_call(call).spelled_out(*call.args)

    def reference(self, *args: NDArray) -> Ints:
        return CONTRACTS[self.contract].apply(args[0], self._numerator(args[1]), args[2])

    def expression(self, *args: tirx.Expr) -> tirx.Expr:
        raise TypeError("surebit.rescale is spelled out before it is computed")
