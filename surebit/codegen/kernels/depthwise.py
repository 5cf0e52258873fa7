"""Depthwise convolution, a channel at a time: copy it into a padded plane, then slide the kernel over that.

In a plane neighbouring taps are neighbours in memory, so one instruction takes two of them; there is no border
to treat apart; and any number of channels is as good as any other. A layer with no padding may instead be read
where it lies, and then the lanes of a vector are channels.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from tvm import ir

from ...numerics.bounds import Bounds
from ...numerics.modular import wrap32
from ...numerics.window import Axis
from ..assembly import Estimate
from ..builder import Builder, Expr, Index, Routine, address, load
from .channel_block import VECTOR_LANES
from .dots import ScalarDot
from .fill import fill_routine
from .kernel import Kernel, KernelBuilder, Tuning, Widths
from .requantize import Requantizer
from .table import Records, Table
from .taps import TapRun
from .tile_costs import TileCost, tile_cost
from .weighted import WeightedLayer
from .widths import product_dtype, total_bits

# Gives an entry of a field in one channel's record.
Reader = Callable[[Hashable, Index], Expr]

_MAX_TILE = 8
_MAX_VECTOR_TILE = 4
_PORTABLE_TILE = 4
_TAPS_PER_RUN = 16
_COPIES_UNROLLED = 16
_TRIES = 3
_ANY_TILE = TileCost(Estimate(0, 0), Estimate(0, 0), 0)


def depthwise_kernel(layer: WeightedLayer, tuning: Tuning) -> Kernel:
    """For a layer whose groups have one input channel each and whose sums fit a register."""
    bits = total_bits(layer, tuning)
    options = [_Tiling(layout, tile) for layout in _layouts(layer, tuning, bits) for tile in layout.tiles]
    in_planes = min(options, key=_Tiling.estimate).layout
    if layer.rows.has_padding or layer.columns.has_padding:
        return _kernel(in_planes)
    direct = _kernel(_direct_layout(in_planes))
    if not in_planes.tuned:
        return direct
    return min(_kernel(in_planes), direct, key=lambda kernel: tuning.price(kernel, layer.batch))


def _kernel(layout: "_Layout") -> Kernel:
    layer, tuning, b = layout.layer, layout.tuning, KernelBuilder()
    x = b.buffer("x", layer.input_size, layer.input_dtype)
    layout.table.declare(b)
    out = b.buffer("out", layer.pixels * layer.outputs, layer.output_dtype)
    size = -(-layout.down.extent * layout.pitch // 4) * 4
    planes = [] if layout.direct else [b.scratch("plane", size, "int16" if layout.paired else layer.input_dtype)]
    tilings = sorted(layout.tilings(), key=_Tiling.estimate)
    last_resort = _Tiling(layout, layout.tiles[0], taps_unrolled=False)
    routines = (tiling.routine(x, out, *planes) for tiling in [*tilings[: 3 * _TRIES], last_resort])
    routine = tuning.cheapest(routines, layer.batch, _TRIES) if layout.tuned else next(routines)
    if layer.rows.has_padding or layer.columns.has_padding:
        b.call(fill_routine(planes[0], layer.zero_point, tuning), address(planes[0]))
    for n in b.loop(layer.batch, "n"):
        source, to = n * (layer.input_size // layer.batch), n * (layer.pixels // layer.batch * layer.outputs)
        b.call(routine, address(x, source), *layout.table.pointers(), address(out, to), *map(address, planes))
    # Outputs land only on their own channel's bytes: those are in the plane by then, or behind the window.
    in_place = layer.outputs == layer.channels and layer.input_dtype == layer.output_dtype
    return b.kernel(range(in_place), widths=Widths(layout.bits, layout.bits, layer.weights[0].size))


def _direct_layout(like: "_Layout") -> "_Layout":
    """Outputs are made in the order of memory, so that they can overwrite the input."""
    layer, tuning = like.layer, like.tuning
    requantizer = layer.requantizer(np.arange(layer.outputs), wraps=False, bits=like.bits)
    tuned = like.tuned and requantizer.short is not None
    in_vectors = tuned and tuning.target.has("multiply_add.v4") and layer.outputs == layer.channels
    abreast = VECTOR_LANES if in_vectors and layer.channels % VECTOR_LANES == 0 else 1
    return _Layout(layer, tuning, requantizer, like.bits, tuned, False, 1, layer.columns.outputs == 1, True, abreast)


def _layouts(layer: WeightedLayer, tuning: Tuning, bits: int) -> list["_Layout"]:
    """The plane's fast axis can be either of the image's."""
    target, channels, layouts = tuning.target, np.arange(layer.outputs), []
    has_vectors = target.has("multiply_add.v4") and max(layer.rows.outputs, layer.columns.outputs) >= VECTOR_LANES
    paired = target.has("dot_halves") and bits == 32 and not has_vectors
    requantizer = layer.requantizer(channels, wraps=True, native_gain=None) if paired else None
    if requantizer is None or requantizer.short is None:
        paired, requantizer = False, layer.requantizer(channels, wraps=False, bits=bits)
    tuned = bool(target.instruction_set and requantizer.short) and bits == 32
    for transposed in (False, True):
        layout = _Layout(
            layer, tuning, requantizer, bits, tuned, paired, VECTOR_LANES if tuned and has_vectors else 1, transposed
        )
        layouts += [layout] * (layout.along.outputs >= layout.lanes)
    return layouts


@dataclass(frozen=True, eq=False)
class _Layout:
    """Along a row, outputs go in units of `lanes`. A `direct` layout has no plane, and `abreast` channels a vector."""

    layer: WeightedLayer
    tuning: Tuning
    requantizer: Requantizer
    bits: int
    tuned: bool
    paired: bool
    lanes: int
    transposed: bool
    direct: bool = False
    abreast: int = 1

    @property
    def down(self) -> Axis:
        return self.layer.columns if self.transposed else self.layer.rows

    @property
    def along(self) -> Axis:
        return self.layer.rows if self.transposed else self.layer.columns

    @property
    def input_steps(self) -> tuple[int, int]:
        """The elements of the input from one position to the next: down, and along."""
        row, pixel = self.layer.columns.size * self.layer.channels, self.layer.channels
        return (pixel, row) if self.transposed else (row, pixel)

    @property
    def pitch(self) -> int:
        return self.input_steps[0] if self.direct else self.along.extent + self.along.extent % 2

    @property
    def step(self) -> int:
        return self.input_steps[1] if self.direct else 1

    @property
    def tiles(self) -> list[int]:
        """Each tile of a row has to start on a word."""
        units, isa = self.along.outputs // self.lanes, self.tuning.target.instruction_set
        if not (isa and self.tuned):
            return [min(units, _PORTABLE_TILE)]
        most = min(units, _MAX_VECTOR_TILE if self.lanes * self.abreast > 1 else min(_MAX_TILE, isa.tile_registers - 1))
        return [n for n in range(1, most + 1) if not self.paired or n == units or n * self.along.stride % 2 == 0]

    def tilings(self) -> list["_Tiling"]:
        if not self.tuned:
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
        stride, dtype = self.along.stride * self.lanes, product_dtype(self.layer, self.tuning)
        return [(TapRun(n, stride, self.along.dilation, self.paired, dtype, self.step), count) for n, count in lengths]

    @cached_property
    def table(self) -> Table:
        layer, gain = self.layer, self.requantizer.gain
        weights = layer.weights[..., 0] << gain[:, None, None]
        weights, packed, first = weights.swapaxes(1, 2) if self.transposed else weights, [], 0
        for run, count in self.runs:
            taps = weights[..., first : first + count * run.taps].reshape(*weights.shape[:2], count, run.taps)
            packed.append(run.pack(taps).reshape(*weights.shape[:2], -1))
            first += count * run.taps
        table = Table(layer.outputs // self.abreast)
        table.add("bias", wrap32((layer.folded_bias + self.requantizer.offset) << gain))
        narrowest = np.int8 if Bounds.of_values(weights).fits(8).all() else np.int16
        stored = np.concatenate(packed, 2).reshape(table.rows, self.abreast, -1).swapaxes(1, 2)
        table.add("weights", stored.astype(np.int32 if self.paired else narrowest))
        self.requantizer.add_to(table, 0)
        return table


class _Place(NamedTuple):
    """Where the channel's first window starts, and a tile's first output."""

    origin: Index
    row: Index
    first: Index
    channel: Index


@dataclass(frozen=True, eq=False)
class _Tiling:
    """`tile` outputs along the plane share their loads; `rows` rows of outputs share a loop iteration."""

    layout: _Layout
    tile: int
    rows: int = 1
    taps_unrolled: bool = True

    def estimate(self) -> float:
        """Rough cycles with code size priced in, to choose what the assembler gets to price exactly."""
        layout, outputs, taps = self.layout, -(-self.layout.along.outputs // self.layout.lanes), self.layout.down.taps
        tuning, isa = layout.tuning, layout.tuning.target.instruction_set
        # Loads, products and an output's way from its bias to its code are as dear as in a plain tile.
        one, two, four = (
            tile_cost(isa, ScalarDot(), *shape, layout.layer.is_signed) if isa else _ANY_TILE
            for shape in ((1, 1), (2, 1), (2, 2))
        )
        output_cycles, output_bytes = two.fixed.cycles - one.fixed.cycles, two.fixed.size - one.fixed.size
        product_cycles, load_cycles = 1.0, 1.2 + (layout.lanes > 1 and layout.along.stride > 1)
        if isa and not layout.paired and layout.lanes * layout.abreast == 1:
            product_cycles = four.step.cycles - 2 * two.step.cycles + one.step.cycles
            load_cycles = two.step.cycles - one.step.cycles - product_cycles + 0.2

        def cost(tile: int) -> tuple[float, float]:
            cycles = size = 0.0
            for run, count in layout.runs if tile else []:
                products = run.products(tile)
                loads = len({product.input for product in products}) + run.width
                cycles += (
                    count
                    * taps
                    * (
                        len(products) * product_cycles
                        + loads * (load_cycles + 0.03 * tile)
                        + (not self.taps_unrolled) * 7
                    )
                )
                size += (taps if self.taps_unrolled else 1) * (4 * len(products) + 3 * loads)
            return (cycles + output_cycles * tile + 6, size + output_bytes * tile + 16) if tile else (0, 0)

        (tile_cycles, tile_bytes), (rest_cycles, rest_bytes) = cost(self.tile), cost(outputs % self.tile)
        row_cycles = outputs // self.tile * (tile_cycles + 9 * (outputs >= 2 * self.tile)) + rest_cycles + 9 / self.rows
        size = (self.rows + layout.down.outputs % self.rows) * (tile_bytes + rest_bytes)
        too_large = size > tuning.target.loop_bytes - 150
        rows = layout.layer.outputs // layout.abreast * layout.down.outputs
        return (rows * row_cycles + tuning.byte_cycles * size) * (1 + too_large)

    def routine(self, x: ir.Var, out: ir.Var, plane: ir.Var | None = None) -> Routine:
        layout, layer, b = self.layout, self.layout.layer, Builder()
        x, records, out = b.buffer_like(x), layout.table.bind(b), b.buffer_like(out)
        source = x if plane is None else b.buffer_like(plane)
        multiplier, (units, overlapping) = layer.outputs // layer.channels, divmod(layout.along.outputs, layout.lanes)
        (tiles, rest), span = divmod(units, self.tile), self.tile * layout.lanes
        # A last vector overlaps the one before it.
        ends = [(tiles * span, rest)] * (rest > 0) + [(layout.along.outputs - layout.lanes, 1)] * (overlapping > 0)
        cropped = -layout.down.before * layout.pitch - layout.along.before * layout.step
        for c in b.loop(layer.channels // layout.abreast, "c"):
            if not layout.direct:
                self._copy_channel(b, x, source, c)
            for m in b.loop(multiplier, "m"):
                read = self._reader(b, records, record := c * multiplier + m)
                for row in b.unrolled(layout.down.outputs, self.rows, "row"):
                    for first, count in chain(((i * span, self.tile) for i in b.loop(tiles, "i")), ends):
                        for lane in b.lanes(layout.lanes * layout.abreast):
                            along, across = (0, lane) if layout.direct else (lane, 0)
                            origin = cropped + c * layout.abreast + across if layout.direct else 0
                            place = _Place(origin, row, first + along, record * layout.abreast + across)
                            self._tile(b, source, partial(read, across), out, place, count)
        return b.routine("depthwise", layout.tuned)

    def _reader(self, b: Builder, records: Records, record: Index) -> Callable[[Index, Hashable, Index], Expr]:
        """Takes a channel of the record first. Where registers are plenty, a channel's constants stay in them."""
        layout, isa = self.layout, self.layout.tuning.target.instruction_set
        taps, columns = layout.down.taps * layout.along.taps, layout.requantizer.columns
        keys: list[tuple[Hashable, Index]] = [
            ("bias", 0),
            *(("weights", i) for i in range(taps)),
            *(((0, name), 0) for name in columns),
        ]
        if not (
            isa and layout.tuned and self.taps_unrolled and len(keys) + self.tile <= isa.tile_registers > 2 * _MAX_TILE
        ):
            return lambda lane, key, index: records.read(record, key, index * layout.abreast + lane)
        held = {(key, index): b.let("constant", records.read(record, key, index)) for key, index in keys}
        return lambda _, key, index: held[key, index]

    def _copy_channel(self, b: Builder, x: ir.Var, plane: ir.Var, channel: Index) -> None:
        layout = self.layout
        down, along = (range(max(-a.before, 0), min(a.size, a.extent - a.before)) for a in (layout.down, layout.along))
        row_pitch, pitch = layout.input_steps
        lanes = layout.lanes if len(along) >= layout.lanes else 1
        units, unroll = len(along) // lanes, _COPIES_UNROLLED // lanes if layout.tuned else _PORTABLE_TILE
        unroll = 2 if layout.tuning.options.optimize == "size" else unroll
        for i in b.unrolled(len(down), _unroll_factor(len(down), unroll // max(units, 1)), "y"):
            starts = (j * lanes for j in b.unrolled(units, _unroll_factor(units, unroll), "x"))
            for start in chain(starts, [len(along) - lanes] * (len(along) % lanes > 0)):
                for lane in b.lanes(lanes):
                    row, column = i + down.start, start + lane + along.start
                    code = load(x, row * row_pitch + column * pitch + channel)
                    b.store(plane, (row + layout.down.before) * layout.pitch + column + layout.along.before, code)

    def _tile(self, b: Builder, plane: ir.Var, read: Reader, out: ir.Var, place: _Place, count: int) -> None:
        origin, row, first, channel = place
        layout, layer, down, along = self.layout, self.layout.layer, self.layout.down, self.layout.along
        sums = [b.variable(f"sum{i}", read("bias", 0).astype(f"int{layout.bits}")) for i in range(count)]
        row_width = sum(run.width * repeats for run, repeats in layout.runs)
        for ky in b.unrolled(down.taps, down.taps if self.taps_unrolled else 1, "ky"):
            start = (
                origin + (row * down.stride + ky * down.dilation) * layout.pitch + first * along.stride * layout.step
            )
            stored = ky * row_width
            for run, repeats in layout.runs:
                reach = run.taps * along.dilation * layout.step
                for k in b.loop(repeats, "k"):
                    weights = [read("weights", stored + k * run.width + i) for i in range(run.width)]
                    run.accumulate(sums, plane, start + k * reach, weights)
                start, stored = start + repeats * reach, stored + repeats * run.width
        constants = [read((0, name), 0) for name in layout.requantizer.columns]
        for i, total in enumerate(sums):
            y, x = (first + i * layout.lanes, row) if layout.transposed else (row, first + i * layout.lanes)
            code = layout.requantizer.code(b, total.value, constants)
            b.store(out, (y * layer.columns.outputs + x) * layer.outputs + channel, code)


def _unroll_factor(count: int, limit: int) -> int:
    """The factor with the fewest iterations among those whose copies, with the ones left over, stay near the limit."""
    factors = [factor for factor in range(1, limit + 1) if factor + count % factor <= limit]
    return min(factors, key=lambda factor: (count // factor, factor + count % factor), default=1)
