"""surebit's integer Relax operators. Importing this package registers them with TVM."""

import tvm_ffi

from ..errors import SurebitError
from .arithmetic import Add, Clamp, Widen
from .conv import Conv2D
from .operator import Operand, Operator
from .pool import AveragePool2D, MaxPool2D, Pool2D
from .rescale import Rescale
from .reshape import Reshape
from .rounding_steps import DivideRound, Limit, Multiply, MultiplyRound, RoundingStep, RoundSignificand, ShiftRound
from .softmax import Softmax

__all__ = [
    "Add",
    "AveragePool2D",
    "Clamp",
    "Conv2D",
    "DivideRound",
    "Limit",
    "MaxPool2D",
    "Multiply",
    "MultiplyRound",
    "Operand",
    "Operator",
    "Pool2D",
    "Rescale",
    "Reshape",
    "RoundSignificand",
    "RoundingStep",
    "ShiftRound",
    "Softmax",
    "Widen",
]

# Without this, an error that is raised inside a pass comes out of TVM as a RuntimeError.
tvm_ffi.register_error(SurebitError)
