"""Convolution and dense layers: gather a strip of inputs, then multiply it by each block of channels."""

import numpy as np
from tvm import ir, tirx

from ...numerics.bounds import Ints
from ..builder import Builder, Index, address, as_expr
from .dots import Dot, ScalarDot, SharedSumDot, UnpackingDot
from .kernel import ANY_LEAD, Kernel, KernelBuilder, Tuning
from .matmul import ChannelBlock, MatrixProduct, widened_order
from .strip import Strip
from .weighted import WeightedLayer

# Eight sums leave a 14-register core just enough for two pointers and a step's operands.
_PAIRED_SUMS = 8
_SCALAR_SUMS = 4


def conv_kernel(layer: WeightedLayer, tuning: Tuning) -> Kernel:
    layer = layer.with_long_rows()
    kernel = None
    if tuning.target.has("dot_halves") and layer.bits <= 32:
        kernel = _kernel(layer, tuning, [SharedSumDot(), UnpackingDot()], _PAIRED_SUMS)
    kernel = kernel or _kernel(layer, tuning, [ScalarDot(layer.bits)], _SCALAR_SUMS)
    assert kernel, "scalar steps have no preconditions"
    return kernel


def _plan_blocks(layer: WeightedLayer, weights: Ints, dots: list[Dot], width: int) -> list[ChannelBlock] | None:
    """Full tiles, then one narrower tile; each takes the first of `dots` that its proofs allow."""
    tiles, rest = divmod(layer.outputs // layer.groups, width)
    blocks = []
    for shape in [(0, tiles, width)] * (tiles > 0) + [(tiles * width, 1, rest)] * (rest > 0):
        block = next(filter(None, (ChannelBlock.plan(layer, weights, *shape, dot) for dot in dots)), None)
        if block is None:
            return None
        blocks.append(block)
    return blocks


def _weights_for_raw_rows(layer: WeightedLayer, halves: bool) -> Ints:
    weights = layer.weights.reshape(layer.outputs, -1)
    if not halves:
        return weights
    # The last word may reach past the row, into the padding that every tensor has up to a whole word.
    weights = np.pad(weights, [(0, 0), (0, -layer.depth % 4)])
    return weights[:, widened_order(weights.shape[1])]


def _kernel(layer: WeightedLayer, tuning: Tuning, dots: list[Dot], sums: int) -> Kernel | None:
    halves, width, tile_pixels = dots[0].terms == 2, layer.columns.outputs, min(layer.columns.outputs, 2)
    # A lone row gains too little from being widened in advance to be worth twice its size in RAM.
    reads_input = layer.is_matrix_product and (not halves or (width == 1 and layer.groups == 1))
    strip = None if reads_input else Strip(layer, halves)
    weights = strip.arranged_weights() if strip else _weights_for_raw_rows(layer, halves)
    blocks = _plan_blocks(layer, weights, dots, sums // tile_pixels)
    if blocks is None:
        return None

    b = KernelBuilder()
    x = b.buffer("x", layer.input_size)
    for block in blocks:
        block.table.declare(b, "_rest" if block.first else "")
    out = b.buffer("out", layer.pixels * layer.outputs)
    rows, pitch, run = (strip.allocate(b), strip.pitch, strip.pixels) if strip else (x, layer.channels, width)
    for n in b.loop(layer.batch, "n"):
        for group in b.loop(layer.groups, "group"):
            image = n * (layer.input_size // layer.batch) + group * layer.depth
            for oy in b.loop(layer.rows.outputs, "oy"):
                for i in b.loop(-(-width // run), "i"):
                    ox = b.let("ox", i * run)
                    pixels = b.let("pixels", tirx.min(width - ox, run) if width % run else run)
                    if strip:
                        strip.gather(b, x, rows, image, oy, ox, pixels)
                    first = ((n * layer.rows.outputs + oy) * width + ox) * layer.outputs
                    first = b.let("first_output", first + group * (layer.outputs // layer.groups))
                    for block in blocks:
                        _multiply(
                            b, layer, tuning, block, group, (rows, 0 if strip else image, pitch), (out, first), pixels
                        )
    return b.kernel(range(strip.lead(), ANY_LEAD) if strip and layer.groups == 1 else range(0))


def _multiply(
    b: Builder,
    layer: WeightedLayer,
    tuning: Tuning,
    block: ChannelBlock,
    group: Index,
    source: tuple[ir.Var, Index, int],
    destination: tuple[ir.Var, Index],
    pixels: Index,
) -> None:
    """Pixels go two at a time; a row of odd length ends with one alone."""
    (rows, first_row, pitch), (out, first_output), width = source, destination, layer.columns.outputs
    pixels, image_rows = as_expr(pixels), layer.pixels // width * layer.groups

    def call(tile_pixels: int, start: Index, count: Index, runs: int) -> None:
        routine = MatrixProduct(block, tile_pixels, rows, pitch, out, layer.outputs).routine(tuning, runs)
        to = address(out, first_output + start * layer.outputs + block.first)
        b.call(routine, address(rows, first_row + start * pitch), *block.table.pointers(group * block.tiles), to, count)

    if width > 1:
        with b.when(pixels > 1 if width % 2 else True):
            call(2, 0, pixels >> 1, image_rows * (width // 2))
    if width % 2:
        with b.when((pixels & 1) > 0):
            call(1, pixels - 1, 1, image_rows)
