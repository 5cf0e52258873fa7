"""A model's inputs, outputs and origin, kept as attributes of its Relax function."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from tvm import relax

from ..numerics.quantization import Quantization
from .operator import Shape

Side = Literal["inputs", "outputs"]
# The SHA-256 of the file that the function came from, and the kind of each of that file's operators.
SOURCE_DIGEST, SOURCE_OPERATORS = "surebit.source_digest", "surebit.source_operators"


@dataclass(frozen=True)
class Port:
    """One int8 input or output of a model."""

    name: str
    shape: Shape
    scale: float
    zero_point: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, self.zero_point)


def with_ports(function: relax.Function, side: Side, described: Sequence[Port]) -> relax.Function:
    return function.with_attr(f"surebit.{side}", [asdict(port) for port in described])


def ports(function: relax.Function, side: Side) -> list[Port]:
    stored = function.attrs[f"surebit.{side}"]
    return [Port(str(port["name"]), tuple(port["shape"]), port["scale"], port["zero_point"]) for port in stored]
