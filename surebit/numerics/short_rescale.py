"""Finds a short 32-bit sequence that equals a requantization over a proven range. docs/arithmetic.md derives it."""

from dataclasses import dataclass, replace

import numpy as np

from .bounds import Bounds, Ints, Mask, ints
from .modular import first_multiple_between
from .quantization import INT8_MAX, INT8_MIN
from .staircase import Staircase

# 256 codes times 2^(32 + shift) must fit int64 while we search.
_MAX_FITTED_SHIFT = 21
# An int8 weight times 2^7 still fits int16.
_MAX_WEIGHT_GAIN = 7


def clamp_base(low: int, high: int) -> int:
    """A clamp narrower than int8 starts with an unsigned saturation, so it counts codes from its floor."""
    return low if low >= INT8_MIN and high <= INT8_MAX and high - low < 255 else 0


@dataclass(frozen=True, eq=False)
class ShortRescale:
    """Per channel, in int32:

    held = (accumulator + offset) * 2^gain
    scaled = round(held * multiplier / 2^32) + addend, less one if `nudge` and held is negative
    code = clamp((scaled >> shift) + base)

    With `floors` the product is rounded down, which some cores do faster.
    """

    offset: Ints
    gain: Ints
    multiplier: Ints
    addend: Ints
    shift: Ints
    nudge: bool
    base: int
    floors: bool = False

    @property
    def half(self) -> int:
        return 0 if self.floors else 2**31


def _scaled(short: ShortRescale, offset_sum: Ints) -> Ints:
    return (((offset_sum << short.gain) * short.multiplier + short.half) >> 32) + short.addend


@dataclass(frozen=True, eq=False)
class _Problem:
    """`room` bounds whatever else has to fit int32 beside the finished sum, once offset and times 2^native_gain."""

    stairs: Staircase
    room: Bounds
    native_gain: int

    @property
    def base(self) -> int:
        return clamp_base(self.stairs.contract.low, self.stairs.contract.high)

    def proves(self, short: ShortRescale) -> Mask:
        """The channels on which the sequence cannot overflow and equals the contract. No search is trusted."""
        gain, contract = np.maximum(short.gain, self.native_gain), self.stairs.contract
        fits = Bounds((self.room.low + short.offset) << gain, (self.room.high + short.offset) << gain).fits(32)
        fits &= Bounds(short.addend, short.addend).fits(32) & (short.multiplier >= 0) & (short.multiplier < 2**31)
        held = np.where(fits, self.stairs.points + short.offset, 0)
        low, high = (_scaled(short, np.where(fits, end + short.offset, 0)) for end in (self.room.low, self.room.high))
        fits &= Bounds(low - 1, high).fits(32) & (short.shift >= 0) & (short.shift < 32)
        codes = ((_scaled(short, held) - (short.nudge & (held < 0))) >> short.shift) + short.base
        return fits & (np.clip(codes, contract.low, contract.high) == self.stairs.codes).all(0)

    def finest_shifts(self, gain: Ints) -> Ints:
        """The largest shift whose multiplier fits int32."""
        slopes = self.stairs.slopes
        return np.where(slopes > 0, np.minimum(gain - 1 - np.frexp(slopes)[1], _MAX_FITTED_SHIFT), _MAX_FITTED_SHIFT)

    def fit_lines(self, short: ShortRescale, channels: Mask) -> ShortRescale | None:
        """Gives these channels the offset, multiplier and addend of a line that climbs their staircase."""
        columns = np.stack([short.offset, short.multiplier, short.addend])
        ideal = np.ldexp(self.stairs.slopes, 32 + short.shift - short.gain)
        for channel in np.flatnonzero(channels).tolist():
            nearest = round(ideal[channel])
            lines = (self._fit_line(short, channel, m) for m in (nearest, nearest + 1, nearest - 1) if 0 <= m < 2**31)
            line = next(filter(None, lines), None) if short.shift[channel] >= 0 else None
            if line is None:
                return None
            columns[:, channel] = line
        fitted = replace(short, offset=columns[0], multiplier=columns[1], addend=columns[2])
        return fitted if self.proves(fitted).all() else None

    def _fit_line(self, short: ShortRescale, channel: int, multiplier: int) -> tuple[int, int, int] | None:
        points, codes, contract = self.stairs.points[:, channel], self.stairs.codes[:, channel], self.stairs.contract
        gain, unit = int(short.gain[channel]), 1 << 32 + int(short.shift[channel])
        slope = multiplier << gain
        # Of a clamped stretch only the inner end constrains the line.
        origin = int(points[codes == contract.low].max(initial=points[0]))
        distance = (
            np.minimum(np.maximum(points, origin), points[codes == contract.high].min(initial=points[-1])) - origin
        )
        floors = (codes - short.base) * unit - distance * slope
        middle = int(floors[0]) + unit // 2
        lowest = int(floors[codes > contract.low].max(initial=middle - unit))
        highest = int(floors[codes < contract.high].min(initial=middle)) + unit - 1
        if lowest > highest:
            return None
        # The addend moves the line in coarse units of 2^32 and the offset in units of the slope; together they hit it.
        limit = 1 << 31 - max(gain, self.native_gain)
        least = (0 if short.nudge else -limit) - int(self.room.low[channel])
        most = limit - 1 - int(self.room.high[channel])
        for start in (max(least, min(0, most)), least):
            height = (origin + start) * slope + short.half
            steps = first_multiple_between(slope, 2**32, lowest - height, highest - height)
            if steps is not None and start + steps <= most:
                return start + steps, multiplier, -((height + steps * slope - lowest) >> 32)
        return None

    def with_one_shift(self, gain: Ints) -> ShortRescale | None:
        """The shortest form: no nudge, and a shift that an instruction can hold as an immediate."""
        zeros = np.zeros_like(gain)
        short = ShortRescale(zeros, gain, zeros, zeros, zeros + self.finest_shifts(gain).min(), False, self.base, True)
        return self.fit_lines(short, zeros == 0)

    def with_own_shifts(self, nudge: bool) -> ShortRescale | None:
        """TFLite's own constants where they suit int32, and a fitted line for any other channel."""
        contract, ones = self.stairs.contract, np.ones_like(self.room.low)
        multiplier, _, shift = contract.rescale.double_rounding or (0 * ones, None, 0 * ones)
        addend = (1 << shift >> 1) + ((contract.zero_point - self.base) << shift)
        short = ShortRescale(0 * ones, ones, multiplier, addend, shift, nudge, self.base)
        wrong = ~self.proves(short)
        return self.fit_lines(replace(short, shift=np.where(wrong, self.finest_shifts(ones), shift)), wrong)


def shorten(stairs: Staircase, room: Bounds, native_gain: int | None, compact: bool = False) -> ShortRescale | None:
    """The cheapest sequence that we can prove, or None if the contract needs 64 bits.

    The kernel holds the sum times `2^native_gain`; None says that it can give each channel any gain, in its weights.
    `compact` prefers the contract's own constants, which channels with one scale share.
    """
    problem = _Problem(stairs, room, native_gain or 0)
    gain = np.full(len(room.low), native_gain or 0)
    if native_gain is None:
        # Gain for the channels with the largest ratios lets all of them use the finest shift.
        finest = problem.finest_shifts(gain)
        gain = np.clip(min(finest.max(), finest.min() + _MAX_WEIGHT_GAIN) - finest, 0, None)
    line = None if compact and stairs.contract.rescale.double_rounding else problem.with_one_shift(ints(gain))
    return line or problem.with_own_shifts(nudge=False) or problem.with_own_shifts(nudge=True)
