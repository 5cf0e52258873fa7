"""Ways to multiply a tile's inputs by its weights. Each packs the weights and emits one step of the sum."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from ...numerics.bounds import Ints
from ...numerics.modular import wrap32
from ...targets.instructions import dot_halves, even_bytes, odd_bytes, wrapping_subtract
from ..builder import Builder, Expr, Variable


def join_halves(low: Ints, high: Ints) -> NDArray[np.int32]:
    return wrap32((high << 16) + (low & 0xFFFF))


class Dot(ABC):
    """Arrays of weights are indexed by record, lane and term; a lane is one output channel of the tile."""

    # How many terms of a sum one step adds.
    terms: int
    wraps: bool

    def accepts(self, weights: Ints) -> bool:
        return True

    def gain(self, lane: int) -> int:
        """`finish` gives the lane's sum times two to this power."""
        return 0

    @abstractmethod
    def pack(self, weights: Ints) -> NDArray:
        """Indexed by record, step, and the weight's place in the step."""

    @abstractmethod
    def initial(self, biases: Ints) -> NDArray:
        """What each lane's register starts from."""

    @abstractmethod
    def step(self, b: Builder, sums: list[list[Variable]], inputs: list[Expr], weights: list[Expr]) -> None:
        """`sums` is indexed by lane and pixel, `inputs` by pixel."""

    def finish(self, sums: list[list[Variable]], lane: int, pixel: int) -> Expr:
        """Lanes are finished from the last to the first."""
        return sums[lane][pixel].value


class ScalarDot(Dot):
    """One product at a time, in signed arithmetic that never overflows."""

    terms, wraps = 1, False

    def __init__(self, bits: int) -> None:
        self.dtype = "int64" if bits > 32 else "int32"

    def pack(self, weights: Ints) -> NDArray:
        return weights.swapaxes(1, 2).astype(np.int8)

    def initial(self, biases: Ints) -> NDArray:
        return biases.astype(self.dtype)

    def step(self, b: Builder, sums: list[list[Variable]], inputs: list[Expr], weights: list[Expr]) -> None:
        for lane, by_pixel in enumerate(sums):
            for total, x in zip(by_pixel, inputs, strict=True):
                total.set(total.value + (x * weights[lane]).astype(self.dtype))


class _PairedDot(Dot):
    """Two terms a step from inputs widened to halves. One word holds the weights of two neighbouring lanes."""

    terms, wraps = 2, True

    @abstractmethod
    def _half(self, even: Ints, odd: Ints) -> Ints:
        """One half of a word, from the even lane's weight and the odd lane's."""

    @abstractmethod
    def _odd_lane(self, b: Builder, word: Expr) -> Expr:
        """What the odd lane multiplies the inputs by."""

    def pack(self, weights: Ints) -> NDArray:
        paired = weights.shape[1] // 2 * 2
        halves = np.hstack([self._half(weights[:, :paired:2], weights[:, 1::2]), weights[:, paired:]])
        return join_halves(halves[..., ::2], halves[..., 1::2]).swapaxes(1, 2)

    def initial(self, biases: Ints) -> NDArray:
        return wrap32(biases)

    def step(self, b: Builder, sums: list[list[Variable]], inputs: list[Expr], weights: list[Expr]) -> None:
        def add(lane: int, halves: Expr) -> None:
            for total, x in zip(sums[lane], inputs, strict=True):
                total.set(dot_halves(x, halves, total.value))

        for even in range(0, len(sums), 2):
            word = weights[even // 2]
            if even + 1 < len(sums):
                add(even + 1, self._odd_lane(b, word))
                word = b.let("w", even_bytes(word))
            add(even, word)


class UnpackingDot(_PairedDot):
    """Sign-extends the bytes of both lanes. It takes any weights."""

    def _half(self, even: Ints, odd: Ints) -> Ints:
        return 256 * odd + (even & 0xFF)

    def _odd_lane(self, b: Builder, word: Expr) -> Expr:
        return b.let("w", odd_bytes(word))


class SharedSumDot(_PairedDot):
    """Stores `256 * odd + even` and multiplies by it as it is: the odd lane's register sums both lanes at once.

    Subtracting the even lane's sum leaves 256 times the odd lane's, which must be proven to fit int32.
    """

    def accepts(self, weights: Ints) -> bool:
        return bool((self._half(weights[:, :-1:2], weights[:, 1::2]) >= -(2**15)).all())

    def gain(self, lane: int) -> int:
        return 8 * (lane % 2)

    def _half(self, even: Ints, odd: Ints) -> Ints:
        return 256 * odd + even

    def _odd_lane(self, b: Builder, word: Expr) -> Expr:
        return word

    def initial(self, biases: Ints) -> NDArray:
        shared = biases.copy()
        shared[:, 1::2] = self._half(biases[:, :-1:2], biases[:, 1::2])
        return wrap32(shared)

    def finish(self, sums: list[list[Variable]], lane: int, pixel: int) -> Expr:
        total = sums[lane][pixel].value
        return wrapping_subtract(total, sums[lane - 1][pixel].value) if lane % 2 else total
