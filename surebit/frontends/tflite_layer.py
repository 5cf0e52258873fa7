"""One operator of a TFLite file, with checked access to its tensors and options."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from numpy.typing import ArrayLike, NDArray
from tvm import relax

from .. import ops
from ..errors import SurebitError
from ..numerics.contracts import TFLITE_MICRO
from ..numerics.quantization import INT8_MAX, INT8_MIN, Quantization
from ..numerics.rounding import RATIO_LIMIT
from ..ops.graph import constant_of
from ..ops.operator import Shape, channels_of, shape_of
from .tflite_file import MAX_ELEMENTS, FileOperator, FileTensor

_ACTIVATION_RANGES = {
    tflite.ActivationFunctionType.NONE: (-math.inf, math.inf),
    tflite.ActivationFunctionType.RELU: (0, math.inf),
    tflite.ActivationFunctionType.RELU6: (0, 6),
    tflite.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}


def quantization_of(tensor: FileTensor) -> Quantization:
    """The one scale and zero point of an activation tensor."""
    if tensor.dtype != "int8":
        raise SurebitError(f"{tensor} is {tensor.dtype}; convert the model with full-integer int8 quantization")
    if tensor.scales.size != 1 or tensor.zero_points.size != 1:
        raise SurebitError(f"{tensor} needs one scale and one zero point, and has {tensor.scales.size} scales")
    scale, zero_point = float(tensor.scales[0]), int(tensor.zero_points[0])
    if not 0 < scale < math.inf:
        raise SurebitError(f"{tensor} has the scale {scale}; a scale must be positive and finite")
    if not INT8_MIN <= zero_point <= INT8_MAX:
        raise SurebitError(f"{tensor} has the zero point {zero_point}, which is not an int8 value")
    return Quantization(scale, zero_point)


def weight_scales(tensor: FileTensor, axis: int) -> NDArray[np.float32]:
    """One scale for the whole tensor, or one for each channel along `axis`."""
    scales = tensor.scales
    if scales.size != 1 and (scales.size, tensor.quantized_axis) != (tensor.shape[axis], axis):
        raise SurebitError(f"{tensor} needs one scale, or one for each of its {tensor.shape[axis]} output channels")
    if (impossible := scales[~(np.isfinite(scales) & (scales >= 0))]).size:
        raise SurebitError(f"{tensor} has the scale {impossible[0]}; a weight scale must be finite and not negative")
    if tensor.zero_points.any():
        raise SurebitError(f"{tensor} has a zero point other than 0, which TFLite's int8 weights may not have")
    return scales


@dataclass(frozen=True)
class Layer:
    index: int
    operator: FileOperator
    bindings: list[relax.VarBinding]
    computed: dict[FileTensor, relax.Expr]

    @property
    def output(self) -> FileTensor:
        if len(self.operator.outputs) != 1:
            raise SurebitError(f"it has {len(self.operator.outputs)} outputs instead of one")
        return self.operator.outputs[0]

    @property
    def notes(self) -> dict[str, Any]:
        """These mark the call that gives the layer's output."""
        return {
            "layer": self.index,
            "kind": self.operator.kind,
            "output_shape": self.output.shape,
            "scale": quantization_of(self.output).scale,
        }

    def optional_input(self, position: int) -> FileTensor | None:
        return self.operator.inputs[position] if position < len(self.operator.inputs) else None

    def input(self, position: int, rank: int | None = None) -> FileTensor:
        tensor = self.optional_input(position)
        if tensor is None:
            raise SurebitError(f"its input {position} is missing")
        if rank is not None and len(tensor.shape) != rank:
            raise SurebitError(f"{tensor} has the shape {tensor.shape}; it must have {rank} dimensions")
        return tensor

    def activation(self, position: int, rank: int | None = None) -> tuple[relax.Expr, Quantization]:
        tensor = self.input(position, rank)
        quantization = quantization_of(tensor)
        if tensor not in self.computed and not tensor.data.size:
            raise SurebitError(f"it reads {tensor}, which no earlier layer writes")
        value = self.computed[tensor] if tensor in self.computed else relax.const(tensor.values("int8"))
        return value, quantization

    def sizes(self, height: str, width: str, default: int = 0) -> Shape:
        """A pair of options, such as the strides."""
        pair = tuple(self.operator.options.get(name, default) for name in (height, width))
        if not all(1 <= size <= np.iinfo(np.int16).max for size in pair):
            raise SurebitError(f"its options {height} and {width} are {pair}; each must be from 1 to 32767")
        return pair

    def padding(self, shape: Shape, taps: Shape, strides: Shape, dilations: Shape = (1, 1)) -> Shape:
        """Top, left, bottom, right. Where SAME needs an odd amount, the extra goes last."""
        sizes, spans = np.array(shape[1:3]), (np.array(taps) - 1) * dilations + 1
        if self.operator.options.get("Padding") != tflite.Padding.SAME:
            if (spans > sizes).any():
                raise SurebitError(
                    f"its window of {spans.tolist()} is larger than its unpadded input of {sizes.tolist()}"
                )
            return 0, 0, 0, 0
        total = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
        if math.prod([shape[0], *(sizes + total).tolist(), shape[3]]) > MAX_ELEMENTS:
            raise SurebitError(f"its input is too large once padded: the limit is {MAX_ELEMENTS:,} elements")
        return *(total // 2).tolist(), *(total - total // 2).tolist()

    def emit(self, call: relax.Expr, name: str) -> relax.Var:
        # An open BlockBuilder would add its own complaint to the message of a refusal.
        typed = relax.BlockBuilder().normalize(call)
        self.bindings.append(relax.VarBinding(relax.DataflowVar(f"{name}{self.index}", typed.ty), typed))
        return self.bindings[-1].var

    def reshape(self, value: relax.Expr, shape: Shape) -> relax.Expr:
        if math.prod(shape) != math.prod(shape_of(value)):
            raise SurebitError(f"the shape {shape_of(value)} cannot become {shape}")
        if (values := constant_of(value)) is not None:
            return relax.const(values.reshape(shape))
        return value if shape == shape_of(value) else self.emit(ops.Reshape(shape)(value), "view")

    def rescale(self, value: relax.Expr, numerator: ArrayLike, denominator: float, role: str = "output") -> relax.Var:
        """The arguments are those of `ops.Rescale`."""
        parts = [
            np.resize(np.asarray(part, np.float64), channels_of(shape_of(value))) for part in (numerator, denominator)
        ]
        ratios = parts[0] / parts[1]
        if not ratios.max() < RATIO_LIMIT:
            raise SurebitError(f"its scales give the multiplier {ratios.max():g}; it must be below {RATIO_LIMIT:,}")
        return self.emit(
            ops.Rescale(TFLITE_MICRO, role)(value, *(relax.const(part, "float64") for part in parts)), "scaled"
        )

    def clamp(self, value: relax.Expr, zero_point: int) -> relax.Var:
        """Ends the layer with its fused activation."""
        activation = self.operator.options.get("FusedActivationFunction", tflite.ActivationFunctionType.NONE)
        if activation not in _ACTIVATION_RANGES:
            raise SurebitError("its fused activation is none of RELU, RELU6 and RELU_N1_TO_1")
        low, high = quantization_of(self.output).encode(_ACTIVATION_RANGES[activation]).tolist()
        return self.emit(ops.Clamp(zero_point, low, high)(value, **self.notes), "layer")
