"""Seeded inputs to check a model on."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..numerics.quantization import INT8_MAX, INT8_MIN
from ..ops.interface import Port

NamedSample = tuple[str, list[NDArray[np.int8]]]


def extreme_samples(ports: Sequence[Port], rng: np.random.Generator) -> Iterator[NamedSample]:
    yield "all lowest", [np.full(port.shape, INT8_MIN, np.int8) for port in ports]
    yield "all highest", [np.full(port.shape, INT8_MAX, np.int8) for port in ports]
    yield "all real zero", [np.full(port.shape, port.zero_point, np.int8) for port in ports]
    ends = np.array([INT8_MIN, INT8_MAX], np.int8)
    yield "lowest and highest mixed", [rng.choice(ends, port.shape) for port in ports]


def random_samples(ports: Sequence[Port], rng: np.random.Generator, count: int) -> Iterator[NamedSample]:
    """Noise alone saturates most classifiers, so every other sample is patches of some level and contrast."""
    for number in range(count):
        yield f"random {number}", [(_patches if number % 2 else _noise)(port.shape, rng) for port in ports]


def _noise(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.int8]:
    return rng.integers(INT8_MIN, INT8_MAX, shape, np.int8, endpoint=True)


def _patches(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.int8]:
    coarse = _noise(shape, rng)[np.ix_(*(np.arange(size) // rng.integers(1, size // 4 + 2) for size in shape))]
    codes = coarse * rng.uniform(0.05, 1) + rng.uniform(-64, 64) + rng.normal(0, 2, shape)
    return np.asarray(np.clip(np.rint(codes), INT8_MIN, INT8_MAX), np.int8)
