"""TFLite Micro's rounding contract, in exact arithmetic: where its int32 would wrap, this does not."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .bounds import Ints, ints

# Sums stay below 2^42, so under this ratio every intermediate here fits int64.
RATIO_LIMIT = 2**20


def multiply_round(value: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> Ints:
    """`value * multiplier / 2^shift` to nearest, ties toward +infinity."""
    value, multiplier, shift = ints(value), ints(multiplier), ints(shift)
    # The whole product can pass 64 bits; the two halves cannot.
    upper, lower = value >> shift, value & ((1 << shift) - 1)
    return upper * multiplier + ((lower * multiplier + (1 << shift >> 1)) >> shift)


def shift_round(value: ArrayLike, shift: ArrayLike) -> Ints:
    """`value / 2^shift` to nearest, ties away from zero."""
    value, shift = ints(value), ints(shift)
    return np.sign(value) * ((np.abs(value) + (1 << shift >> 1)) >> shift)


@dataclass(frozen=True, eq=False)
class Rescale:
    """Multiplication by a real ratio, per channel: `multiply_round`, then `shift_round`."""

    multiplier: Ints
    first_shift: Ints
    second_shift: Ints

    @staticmethod
    def of_ratio(ratio: ArrayLike) -> "Rescale":
        """The ratio as a 31-bit fraction times a power of two. One below 2^-32 becomes zero."""
        fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
        multiplier = ints(np.floor(fraction * 2.0**31 + 0.5))
        carry = multiplier >> 31
        multiplier, exponent = multiplier >> carry, exponent + carry
        vanishes = exponent < -31
        multiplier, exponent = np.where(vanishes, 0, multiplier), np.where(vanishes, 0, exponent)
        return Rescale(multiplier, 31 - np.maximum(exponent, 0), np.maximum(-exponent, 0))

    def __call__(self, value: ArrayLike) -> Ints:
        return shift_round(multiply_round(value, self.multiplier, self.first_shift), self.second_shift)

    def __getitem__(self, channels: slice | NDArray) -> "Rescale":
        return Rescale(self.multiplier[channels], self.first_shift[channels], self.second_shift[channels])

    @property
    def ratio(self) -> NDArray[np.float64]:
        return np.ldexp(self.multiplier.astype(np.float64), -self.first_shift - self.second_shift)


@dataclass(frozen=True, eq=False)
class Requantization:
    """From an accumulator to an output code: rescale, add the zero point, clamp."""

    rescale: Rescale
    zero_point: int
    low: int
    high: int

    def __call__(self, accumulator: ArrayLike) -> Ints:
        return np.clip(self.rescale(accumulator) + self.zero_point, self.low, self.high)

    def __getitem__(self, channels: slice | NDArray) -> "Requantization":
        return Requantization(self.rescale[channels], self.zero_point, self.low, self.high)
