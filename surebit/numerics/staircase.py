"""A requantization as a step function, so that another can be proven equal to it at a few hundred points."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .bounds import Bounds, Ints
from .rounding import Requantization


@dataclass(frozen=True, eq=False)
class Staircase:
    """The ends of each channel's range, and the accumulator on either side of each step, in order down a column.

    A function that never decreases and gives `codes` at `points` equals the contract over the whole range.
    """

    contract: Requantization
    points: Ints
    codes: Ints

    @staticmethod
    def of(contract: Requantization, accumulator: Bounds) -> "Staircase":
        rescale, low, high = contract.rescale, accumulator.low, accumulator.high
        targets = np.arange(contract.low + 1, contract.high + 1)[:, None]
        # Undoing the two roundings in floating point finds each step to within one; the contract settles it.
        level, unit = targets - contract.zero_point, 2.0**rescale.second_shift
        halfway = np.where(rescale.second_shift > 0, (level - 0.5) * unit + (level <= 0), level) - 0.5
        with np.errstate(divide="ignore"):
            estimate = np.ceil(halfway * 2.0**rescale.first_shift / rescale.multiplier)
        steps = np.clip(estimate, low, high + 1).astype(np.int64)
        steps -= contract(steps - 1) >= targets
        steps += contract(steps) < targets
        sides = np.stack([steps - 1, steps], 1).reshape(-1, len(low))
        points = np.clip(np.vstack([low, sides, high]), low, high)
        codes = contract(points)
        if ((np.diff(points, axis=0) > 1) & (np.diff(codes, axis=0) != 0)).any():
            raise ArithmeticError("a step of the requantization lies between two points of its staircase")
        return Staircase(contract, points, codes)

    def __getitem__(self, channels: slice | NDArray) -> "Staircase":
        return Staircase(self.contract[channels], self.points[:, channels], self.codes[:, channels])

    @property
    def slopes(self) -> NDArray[np.float64]:
        """Each channel's ratio, or 0 where its output is constant."""
        return np.where(self.codes[0] == self.codes[-1], 0.0, self.contract.rescale.ratio)
