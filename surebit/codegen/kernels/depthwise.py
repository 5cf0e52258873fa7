"""Depthwise convolution, a channel at a time: copy it into a padded plane, then slide the kernel over that.

In a plane neighbouring taps are neighbours in memory, so one instruction takes two of them; there is no border
to treat apart; and any number of channels is as good as any other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tvm import ir

from ...numerics.modular import wrap32
from ...numerics.window import Axis
from ..builder import Builder, Index, Routine, address, load
from .fill import fill_routine
from .kernel import Kernel, KernelBuilder, Tuning
from .requantize import Requantizer
from .table import Records, Table
from .taps import TapRun
from .weighted import WeightedLayer

_MAX_TILE = 8
_PORTABLE_TILE = 4
_TAPS_PER_RUN = 16
_COPIES_UNROLLED = 16
_TRIES = 3


def depthwise_kernel(layer: WeightedLayer, tuning: Tuning) -> Kernel:
    """For a layer whose groups have one input channel each and whose sums fit int32."""
    channels = np.arange(layer.outputs)
    paired = tuning.target.has("dot_halves")
    requantizer = layer.requantizer(channels, wraps=True, native_gain=None) if paired else None
    if requantizer is None or requantizer.short is None:
        paired, requantizer = False, layer.requantizer(channels, wraps=False)
    # The plane's fast axis can be either of the image's.
    layouts = [_Layout(layer, requantizer, paired, transposed) for transposed in (False, True)]
    options = [_Tiling(layout, tile) for layout in layouts for tile in layout.tiles]
    layout = min(options, key=lambda tiling: tiling.estimate(tuning)).layout

    b = KernelBuilder()
    x = b.buffer("x", layer.input_size)
    layout.table.declare(b)
    out = b.buffer("out", layer.pixels * layer.outputs)
    plane = b.scratch("plane", layout.down.extent * layout.pitch, "int16" if paired else "int8")
    tilings = sorted(layout.tilings(), key=lambda tiling: tiling.estimate(tuning))
    last_resort = _Tiling(layout, layout.tiles[0], taps_unrolled=False)
    routines = (tiling.routine(x, out, plane) for tiling in [*tilings[: 3 * _TRIES], last_resort])
    routine = tuning.cheapest(routines, layer.batch, _TRIES) if paired else next(routines)
    if layer.rows.has_padding or layer.columns.has_padding:
        b.call(fill_routine(plane, layer.zero_point), address(plane))
    for n in b.loop(layer.batch, "n"):
        source, to = n * (layer.input_size // layer.batch), n * (layer.pixels // layer.batch * layer.outputs)
        b.call(routine, address(x, source), *layout.table.pointers(), address(out, to), address(plane))
    # A channel is in the plane before its outputs are written, and they land only on that channel's own bytes.
    return b.kernel(range(layer.outputs == layer.channels))


@dataclass(frozen=True, eq=False)
class _Layout:
    layer: WeightedLayer
    requantizer: Requantizer
    paired: bool
    transposed: bool

    @property
    def down(self) -> Axis:
        return self.layer.columns if self.transposed else self.layer.rows

    @property
    def along(self) -> Axis:
        return self.layer.rows if self.transposed else self.layer.columns

    @property
    def pitch(self) -> int:
        return self.along.extent + self.along.extent % 2

    @property
    def tiles(self) -> list[int]:
        """Each tile of a row has to start on a word."""
        outputs, stride = self.along.outputs, self.along.stride
        if not self.paired:
            return [min(outputs, _PORTABLE_TILE)]
        return [tile for tile in range(1, min(outputs, _MAX_TILE) + 1) if tile == outputs or tile * stride % 2 == 0]

    def tilings(self) -> list["_Tiling"]:
        if not self.paired:
            return [_Tiling(self, self.tiles[0], taps_unrolled=self.down.taps * self.along.taps <= 25)]
        looped = [_Tiling(self, tile, taps_unrolled=False) for tile in self.tiles if self.down.taps > 1]
        return looped + [
            _Tiling(self, tile, rows=rows) for tile in self.tiles for rows in range(1, min(self.down.outputs, 3) + 1)
        ]

    @cached_property
    def runs(self) -> list[tuple[TapRun, int]]:
        """A kernel row as runs of taps, each with how often it repeats: a long row is looped over."""
        repeats, rest = divmod(self.along.taps, _TAPS_PER_RUN)
        lengths = [(_TAPS_PER_RUN, repeats)] * (repeats > 0) + [(rest, 1)] * (rest > 0)
        return [(TapRun(taps, self.along.stride, self.along.dilation, self.paired), count) for taps, count in lengths]

    @cached_property
    def table(self) -> Table:
        layer, gain = self.layer, self.requantizer.gain
        weights = layer.weights[..., 0] << gain[:, None, None]
        weights, packed, first = weights.swapaxes(1, 2) if self.transposed else weights, [], 0
        for run, count in self.runs:
            taps = weights[..., first : first + count * run.taps].reshape(*weights.shape[:2], count, run.taps)
            packed.append(run.pack(taps).reshape(*weights.shape[:2], -1))
            first += count * run.taps
        table = Table(layer.outputs)
        table.add("bias", wrap32((layer.folded_bias + self.requantizer.offset) << gain))
        table.add("weights", np.concatenate(packed, 2))
        self.requantizer.add_to(table, 0)
        return table


@dataclass(frozen=True, eq=False)
class _Tiling:
    """`tile` outputs along the plane share their loads; `rows` rows of outputs share a loop iteration."""

    layout: _Layout
    tile: int
    rows: int = 1
    taps_unrolled: bool = True

    def estimate(self, tuning: Tuning) -> float:
        """Rough cycles with code size priced in, to choose what the assembler gets to price exactly."""
        layout, outputs, taps = self.layout, self.layout.along.outputs, self.layout.down.taps

        def cost(tile: int) -> tuple[float, float]:
            cycles = size = 0.0
            for run, count in layout.runs if tile else []:
                products = run.products(tile)
                loads = len({product.input for product in products}) + run.width
                cycles += count * taps * (len(products) + loads * (1.2 + 0.03 * tile) + (not self.taps_unrolled) * 7)
                size += (taps if self.taps_unrolled else 1) * (4 * len(products) + 3 * loads)
            return (cycles + 3 * tile + 6, size + 14 * tile + 16) if tile else (0, 0)

        (tile_cycles, tile_bytes), (rest_cycles, rest_bytes) = cost(self.tile), cost(outputs % self.tile)
        row_cycles = outputs // self.tile * (tile_cycles + 9 * (outputs >= 2 * self.tile)) + rest_cycles + 9 / self.rows
        size = (self.rows + layout.down.outputs % self.rows) * (tile_bytes + rest_bytes)
        too_large = size > tuning.target.loop_bytes - 150
        return (layout.layer.outputs * layout.down.outputs * row_cycles + tuning.byte_cycles * size) * (1 + too_large)

    def routine(self, x: ir.Var, out: ir.Var, plane: ir.Var) -> Routine:
        layout, layer, b = self.layout, self.layout.layer, Builder()
        x, records, out, plane = b.buffer_like(x), layout.table.bind(b), b.buffer_like(out), b.buffer_like(plane)
        multiplier, (tiles, rest) = layer.outputs // layer.channels, divmod(layout.along.outputs, self.tile)
        for c in b.loop(layer.channels, "c"):
            self._copy_channel(b, x, plane, c)
            for m in b.loop(multiplier, "m"):
                channel = c * multiplier + m
                for row in b.unrolled(layout.down.outputs, self.rows, "row"):
                    for i in b.loop(tiles, "i"):
                        self._tile(b, plane, records, out, channel, row, i * self.tile, self.tile)
                    if rest:
                        self._tile(b, plane, records, out, channel, row, tiles * self.tile, rest)
        return b.routine("depthwise", tuned=layout.paired)

    def _copy_channel(self, b: Builder, x: ir.Var, plane: ir.Var, channel: Index) -> None:
        layer, rows, columns = self.layout.layer, self.layout.layer.rows, self.layout.layer.columns
        y_pitch, x_pitch = (1, self.layout.pitch) if self.layout.transposed else (self.layout.pitch, 1)
        ys, xs = (range(max(-axis.before, 0), min(axis.size, axis.extent - axis.before)) for axis in (rows, columns))
        unroll = _COPIES_UNROLLED if self.layout.paired else _PORTABLE_TILE
        for i in b.unrolled(len(ys), _unroll_factor(len(ys), unroll // max(len(xs), 1)), "y"):
            for j in b.unrolled(len(xs), _unroll_factor(len(xs), unroll), "x"):
                y, column = i + ys.start, j + xs.start
                code = load(x, (y * columns.size + column) * layer.channels + channel)
                b.store(plane, (y + rows.before) * y_pitch + (column + columns.before) * x_pitch, code)

    def _tile(
        self,
        b: Builder,
        plane: ir.Var,
        records: Records,
        out: ir.Var,
        channel: Index,
        row: Index,
        first: Index,
        count: int,
    ) -> None:
        layout, layer, down, along = self.layout, self.layout.layer, self.layout.down, self.layout.along
        sums = [b.variable(f"sum{i}", records.read(channel, "bias")) for i in range(count)]
        row_width = sum(run.width * repeats for run, repeats in layout.runs)
        for ky in b.unrolled(down.taps, down.taps if self.taps_unrolled else 1, "ky"):
            start = (row * down.stride + ky * down.dilation) * layout.pitch + first * along.stride
            stored = ky * row_width
            for run, repeats in layout.runs:
                for k in b.loop(repeats, "k"):
                    weights = [records.read(channel, "weights", stored + k * run.width + i) for i in range(run.width)]
                    run.accumulate(sums, plane, start + k * (run.taps * along.dilation), weights)
                start, stored = start + repeats * run.taps * along.dilation, stored + repeats * run.width
        constants = layout.requantizer.read(records, channel, 0)
        for i, total in enumerate(sums):
            y, x = (first + i, row) if layout.transposed else (row, first + i)
            code = layout.requantizer.code(b, total.value, constants)
            b.store(out, (y * layer.columns.outputs + x) * layer.outputs + channel, code)


def _unroll_factor(count: int, limit: int) -> int:
    """The factor with the fewest iterations among those whose copies, with the ones left over, stay near the limit."""
    factors = [factor for factor in range(1, limit + 1) if factor + count % factor <= limit]
    return min(factors, key=lambda factor: (count // factor, factor + count % factor), default=1)
