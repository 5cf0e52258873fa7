"""How int8 codes stand for real values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

INT8_MIN, INT8_MAX = -128, 127


@dataclass(frozen=True)
class Quantization:
    """The code `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int

    def encode(self, real: ArrayLike) -> NDArray[np.int8]:
        """Quantizes as TFLite does: a float32 division, ties away from zero, then saturation."""
        with np.errstate(over="ignore"):
            steps = (np.asarray(real, np.float32) / np.float32(self.scale)).astype(np.float64)
        nearest = np.trunc(steps + np.copysign(0.5, steps))
        return np.clip(nearest + self.zero_point, INT8_MIN, INT8_MAX).astype(np.int8)
