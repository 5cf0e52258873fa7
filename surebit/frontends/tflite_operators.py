"""Each supported TFLite operator as surebit operators, with its constants derived as TFLite Micro derives them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import tflite
from numpy.typing import NDArray
from tvm import relax

from .. import ops
from ..errors import SurebitError
from ..numerics.quantization import INT8_MIN, Quantization
from ..numerics.softmax import DIFFERENCE_FRACTION_BITS
from ..ops.operator import shape_of
from .tflite_layer import Layer, quantization_of, weight_scales

# Exact for every model; ChooseAccumulators narrows it where the proof allows.
_UNPROVEN_BITS = 64
# Keeps every sum below `rounding.SUM_LIMIT`.
MAX_TERMS = 2**22
_ADD_FRACTION_BITS = 20
_POOL_SCALE_TOLERANCE = 1e-6


def _weighted_sum(
    layer: Layer, conv: ops.Conv2D, x: relax.Expr, weights: NDArray, sum_scale: NDArray, role: str = "output"
) -> relax.Var:
    outputs, depth, channels = len(weights), weights.shape[3], shape_of(x)[3]
    if channels % depth or outputs % (channels // depth):
        raise SurebitError(f"its weights of shape {layer.input(1).shape} do not suit {channels} input channels")
    if weights[0].size > MAX_TERMS:
        raise SurebitError(f"each of its sums has {weights[0].size:,} terms; the limit is {MAX_TERMS:,}")
    bias = layer.optional_input(2)
    biases = bias.values("int32").ravel() if bias else np.zeros(outputs, np.int32)
    if biases.size != outputs:
        raise SurebitError(f"it has {biases.size} biases for {outputs} output channels")
    output = quantization_of(layer.output)
    total = layer.emit(conv(x, relax.const(np.ascontiguousarray(weights)), relax.const(biases.copy())), "sum")
    return layer.clamp(layer.rescale(total, sum_scale, output.scale, role), output.zero_point)


def _convolution(layer: Layer, weights: NDArray, channel_axis: int) -> relax.Expr:
    x, source = layer.activation(0, rank=4)
    strides, dilations = layer.sizes("StrideH", "StrideW"), layer.sizes("DilationHFactor", "DilationWFactor", 1)
    padding = layer.padding(shape_of(x), weights.shape[1:3], strides, dilations)
    conv = ops.Conv2D(_UNPROVEN_BITS, source.zero_point, strides, dilations, padding)
    return _weighted_sum(
        layer, conv, x, weights, np.float64(source.scale) * weight_scales(layer.input(1), channel_axis)
    )


def _conv_2d(layer: Layer) -> relax.Expr:
    return _convolution(layer, layer.input(1, rank=4).values("int8", "int4"), channel_axis=0)


def _depthwise_conv_2d(layer: Layer) -> relax.Expr:
    weights = layer.input(1, rank=4).values("int8", "int4")
    if len(weights) != 1:
        raise SurebitError(f"its weights have the shape {weights.shape}; the first dimension must be 1")
    return _convolution(layer, weights.transpose(3, 1, 2, 0), channel_axis=3)


def _fully_connected(layer: Layer) -> relax.Expr:
    x, source = layer.activation(0)
    weights = layer.input(1, rank=2).values("int8", "int4")
    if layer.operator.options.get("WeightsFormat", 0) != tflite.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise SurebitError("its weights are in a shuffled format")
    scales = weight_scales(layer.input(1), 0)
    sum_scale, role = np.float64(source.scale) * scales, "per-tensor dense" if scales.size == 1 else "output"
    depth = weights.shape[1]
    rows = layer.reshape(x, (1, 1, math.prod(shape_of(x)) // depth, depth))
    codes = _weighted_sum(
        layer, ops.Conv2D(_UNPROVEN_BITS, source.zero_point), rows, weights[:, None, None], sum_scale, role
    )
    return layer.reshape(codes, (*layer.output.shape[:-1], len(weights)))


def _add(layer: Layer) -> relax.Expr:
    operands, output = [layer.activation(0), layer.activation(1)], quantization_of(layer.output)
    shapes = [shape_of(value) for value, _ in operands]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise SurebitError(f"the shapes {shapes[0]} and {shapes[1]} do not broadcast") from None
    common = 2 * max(source.scale for _, source in operands)
    terms = [
        layer.rescale(
            layer.emit(ops.Widen(source.zero_point, _ADD_FRACTION_BITS)(value), "wide"),
            source.scale,
            common,
            "alignment",
        )
        for value, source in operands
    ]
    total = layer.emit(ops.Add()(*terms), "sum")
    return layer.clamp(layer.rescale(total, common, 2**_ADD_FRACTION_BITS * output.scale), output.zero_point)


def _pool(layer: Layer, kind: Callable[..., ops.Pool2D]) -> relax.Expr:
    (x, source), output = layer.activation(0, rank=4), quantization_of(layer.output)
    if source.zero_point != output.zero_point or abs(source.scale - output.scale) > _POOL_SCALE_TOLERANCE:
        raise SurebitError("its input and output must have the same scale and zero point")
    size, strides = layer.sizes("FilterHeight", "FilterWidth"), layer.sizes("StrideH", "StrideW")
    pool = kind(size=size, strides=strides, padding=layer.padding(shape_of(x), size, strides))
    return layer.clamp(layer.emit(pool(x), "pooled"), zero_point=0)


def _reshape(layer: Layer) -> relax.Expr:
    return layer.reshape(layer.activation(0)[0], layer.output.shape)


def _softmax(layer: Layer) -> relax.Expr:
    x, source = layer.activation(0)
    if quantization_of(layer.output) != Quantization(1 / 256, INT8_MIN):
        raise SurebitError("its output must have the scale 1/256 and the zero point -128")
    step = layer.operator.options.get("Beta", 0.0) * source.scale
    if not step > 2**-DIFFERENCE_FRACTION_BITS:
        raise SurebitError(f"beta times its input's scale is {step:g}; it must be above 2^-{DIFFERENCE_FRACTION_BITS}")
    if not shape_of(x):
        raise SurebitError("its input is a scalar")
    return layer.emit(ops.Softmax(step)(x, **layer.notes), "layer")


CONVERTERS: dict[str, Callable[[Layer], relax.Expr]] = {
    "ADD": _add,
    "AVERAGE_POOL_2D": partial(_pool, kind=partial(ops.AveragePool2D, bits=_UNPROVEN_BITS)),
    "CONV_2D": _conv_2d,
    "DEPTHWISE_CONV_2D": _depthwise_conv_2d,
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": partial(_pool, kind=ops.MaxPool2D),
    "RESHAPE": _reshape,
    "SOFTMAX": _softmax,
}
