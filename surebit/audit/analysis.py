"""What is proven about each layer and channel of a model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tvm import relax

from ..codegen.program import LayerInfo
from ..compiler import CompiledModel, FilePath
from ..numerics.bounds import Bounds, bits_needed, ints
from ..numerics.quantization import INT8_MAX
from ..ops import Conv2D, Operand, Rescale
from ..ops.graph import Node, constant_of
from ..ops.interface import SOURCE_OPERATORS
from ..ops.layer_view import Layers, LayerView
from ..ops.operator import channels_of, dtype_of, shape_of
from ..ops.ranges import Ranges
from ..output_folder import write_files
from ..proof.error_bound import error_bound
from ..proof.held_sums import held_channels
from ..proof.int32_engine import Wrap, int32_wraps
from ..proof.witnesses import weighted_layers
from .archives import npz_bytes

_WIDTHS = 16, 32, 64


@dataclass(frozen=True)
class Accumulator:
    """`min` and `max` come from the weights; `types_min` and `types_max` from the types and the bias alone.

    `bits` is the narrowest of 16, 32 and 64 that holds the range. `width` is what the C uses and `headroom` its spare
    bits; both are None where the C forms no such sum, because the result is constant or nothing reads it.
    """

    min: int
    max: int
    types_min: int
    types_max: int
    bits_needed: int
    bits: int
    width: int | None
    headroom: int | None


@dataclass(frozen=True)
class ChannelAnalysis:
    """An output saturates if its clamp can act; at a ReLU, the low end is meant to. `error_bound` is in codes."""

    accumulator: Accumulator
    saturates_low: bool
    saturates_high: bool
    error_bound: float | None


@dataclass(frozen=True)
class LayerAnalysis:
    """One operator of the source model. The figures cover all channels; they are None if it forms no sum."""

    index: int
    kind: str
    accumulator: Accumulator | None = None
    saturates_low: bool | None = None
    saturates_high: bool | None = None
    error_bound: float | None = None
    real_error_bound: float | None = None
    int32_wraps: tuple[Wrap, ...] = ()
    channels: tuple[ChannelAnalysis, ...] = ()


@dataclass(frozen=True)
class Analysis:
    target: str
    layers: list[LayerAnalysis]


def analyze(model: CompiledModel) -> Analysis:
    """`layers[i]` describes operator `i` of the source model."""
    main = model.source["main"]
    layers, ranges, compiled = Layers(main), Ranges(main), {layer.index: layer for layer in model.layers}
    rows = [LayerAnalysis(index, str(kind)) for index, kind in enumerate(main.attrs[SOURCE_OPERATORS])]
    for view in layers:
        index = view.last.notes.get("layer", -1)
        if index >= 0 and (row := _analyzed(rows[index], view, layers, ranges, compiled.get(index))):
            rows[index] = row
    return Analysis(model.target, rows)


def witnesses(model: CompiledModel, path: FilePath | None = None) -> dict[str, NDArray]:
    """`layerI_min` and `layerI_max`: inputs of each convolution or dense layer that reach its accumulator's bounds.

    They are also saved, as a .npz file, if a path is given.
    """
    main = model.source["main"]
    layers = Layers(main)
    arrays = {
        f"layer{witness.layer}_{witness.name}": witness.values.reshape(
            shape_of(layers.storage(maker.view.head.args[0]))
        )
        for maker in weighted_layers(main)
        for witness in maker.extremes()
    }
    if path is not None:
        write_files(Path(path).parent, {Path(path).name: npz_bytes(arrays)})
    return arrays


def _from_types(head: Node, ranges: Ranges) -> Bounds | None:
    if isinstance(head.operator, Conv2D):
        _, weights, bias = ranges.operands(head)
        codes, zero_point = np.iinfo(dtype_of(head.args[0])), head.operator.zero_point
        largest = max(codes.max - zero_point, zero_point - codes.min) * max(
            INT8_MAX, *map(abs, weights.bounds.extremes)
        )
        reach = weights.values[0].size * largest
        return Bounds(ints(bias.values) - reach, ints(bias.values) + reach)
    return None


def _unrestricted(tensor: relax.Expr, layers: Layers, ranges: Ranges) -> Operand:
    """What is known of a tensor inside a layer if the layer's inputs may hold any code."""
    node, known = layers.nodes.get(tensor), ranges[tensor]
    if known.constant is not None:
        return known
    if node and node.operator and dtype_of(tensor) in ("int32", "int64"):
        return Operand(known.shape, node.operator.bounds(*(_unrestricted(arg, layers, ranges) for arg in node.args)))
    codes = np.iinfo(dtype_of(tensor))
    return Operand(known.shape, Bounds.uniform(codes.min, codes.max, channels_of(known.shape)))


def exact_ratio(view: LayerView, layers: Layers) -> NDArray[np.float64] | None:
    """The real multiplier of each channel, before any contract has rounded it."""
    node = layers.nodes.get(view.last.args[0])
    if node is None or not isinstance(node.operator, Rescale):
        return None
    numerator, denominator = (np.asarray(constant_of(arg)) for arg in node.args[1:])
    return numerator / denominator


def _accumulator(total: Bounds, types: Bounds, held: Bounds | None, width: int | None) -> Accumulator:
    needed = bits_needed(*total.extremes)
    return Accumulator(
        *total.extremes,
        *types.extremes,
        bits_needed=needed,
        bits=next(bits for bits in _WIDTHS if needed <= bits),
        width=width if held else None,
        headroom=width - bits_needed(*held.extremes) if held and width else None,
    )


def _analyzed(
    row: LayerAnalysis, view: LayerView, layers: Layers, ranges: Ranges, compiled: LayerInfo | None
) -> LayerAnalysis | None:
    head, contract, operands = view.head, view.requantization, ranges.operands(view.head)
    assert head.operator
    total = head.operator.accumulator(*operands)
    if total is None:
        return None
    types = _from_types(head, ranges) or head.operator.accumulator(
        *(_unrestricted(arg, layers, ranges) for arg in head.args)
    )
    assert types
    count, width = len(total.low), compiled.accumulator_bits if compiled else None
    formed = held_channels(view, ranges, compiled, count)
    below = above = np.zeros(count, bool)
    errors = None
    if contract:
        below = contract.rescale(total.low) + contract.zero_point < contract.low
        above = contract.rescale(total.high) + contract.zero_point > contract.high
        if (ratio := exact_ratio(view, layers)) is not None:
            errors = error_bound(contract, ratio, total)
    channels = tuple(
        ChannelAnalysis(
            _accumulator(total[c : c + 1], types[c : c + 1], total[c : c + 1] if formed[c] else None, width),
            bool(below[c]),
            bool(above[c]),
            None if errors is None else float(errors[c]),
        )
        for c in range(count)
    )
    error = None if errors is None else float(errors.max())
    return LayerAnalysis(
        row.index,
        row.kind,
        _accumulator(total, types, total[formed] if formed.any() else None, width),
        bool(below.any()),
        bool(above.any()),
        error,
        None if error is None else error * view.last.notes["scale"],
        tuple(int32_wraps(head.operator, operands, total, contract)),
        channels,
    )
