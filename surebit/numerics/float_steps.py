"""Quantizing a float32 with integers alone, which needs no floating-point unit and no compiler flag can change.

The bits of floats that are not negative are in the order of their values. An estimate of the quotient is the right
number of steps or one fewer, and a table of the bits at which each step begins settles which.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bounds import Ints, ints
from .quantization import Quantization

_FRACTION_BITS = 23
_KEPT_BITS = 15


@dataclass(frozen=True, eq=False)
class FloatSteps:
    """`thresholds[n]` holds the bits of the least float that gives more than `n` steps."""

    thresholds: Ints
    factor: int
    shift: int

    @staticmethod
    def of(scale: float, rule: str, most: int) -> "FloatSteps | None":
        """For up to `most` steps. None unless the estimate is proven to lie where it has to."""
        codes, counts = Quantization(scale, 0, "int32"), np.arange(most + 1)
        low, high = np.zeros_like(counts), np.full_like(counts, np.float32(np.inf).view(np.int32))
        while (low < high).any():
            middle = (low + high) >> 1
            is_past = codes.encode(middle.astype(np.int32).view(np.float32), rule) > counts
            low, high = np.where(is_past, low, middle + 1), np.where(is_past, middle, high)
        # The value of the last bit that the estimate keeps of the largest float, in steps.
        fraction, exponent = np.frexp(2.0 ** (int(low[-1] >> _FRACTION_BITS) - 126 - _KEPT_BITS) / scale)
        steps = FloatSteps(ints(low), int(fraction * 2**_KEPT_BITS), _KEPT_BITS - int(exponent))
        if not 0 <= steps.shift < 32:
            return None
        # The estimate never decreases, so the two ends of each step stand for all of it.
        first, last = (steps.guess(ends, np.minimum) for ends in (np.append(0, low[:-1]), low - 1))
        return steps if ((first >= counts - 1) & (last <= counts)).all() else None

    def guess(self, size: Any, minimum: Callable[[Any, Any], Any]) -> Any:
        """From bits that are at most the last threshold, as arrays or as expressions."""
        dropped = (
            int(self.thresholds[-1] >> _FRACTION_BITS) + _FRACTION_BITS + 1 - _KEPT_BITS - (size >> _FRACTION_BITS)
        )
        kept = ((size & 2**_FRACTION_BITS - 1) + 2**_FRACTION_BITS) >> minimum(dropped, 31)
        return minimum(kept * self.factor >> self.shift, len(self.thresholds) - 1)
