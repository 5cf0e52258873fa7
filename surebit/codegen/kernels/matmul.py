"""The heart of convolution and dense layers: rows of inputs times a block of output channels, a tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tvm import ir

from ...numerics.bounds import Ints
from ...targets.instructions import even_bytes, odd_bytes
from ..builder import Builder, Expr, Index, Routine, load, load_word
from ..tir import element_type
from .dots import Dot
from .kernel import Tuning
from .requantize import Requantizer
from .table import Records, Table
from .weighted import WeightedLayer

# Rough costs, only to rank unroll factors before the assembler prices the best of them.
_LOOP_CYCLES = 8
_BYTES_PER_OUTPUT = 26
_PORTABLE_UNROLL = 4


def widened_order(count: int) -> Ints:
    """Widening a word gives its even bytes, then its odd ones. This is the byte that lands at each place."""
    return np.arange(count).reshape(-1, 2, 2).swapaxes(1, 2).ravel()


@dataclass(frozen=True, eq=False)
class ChannelBlock:
    """`tiles` runs of `len(lanes)` output channels, from channel `first` of each group."""

    first: int
    tiles: int
    steps: int
    step_width: int
    dot: Dot
    lanes: list[Requantizer]
    table: Table

    @staticmethod
    def plan(
        layer: WeightedLayer, weights: Ints, first: int, tiles: int, width: int, dot: Dot
    ) -> "ChannelBlock | None":
        """`weights` has a row for each output channel. None if the proofs do not allow this way of multiplying."""
        by_group = np.arange(layer.outputs).reshape(layer.groups, -1)
        channels = by_group[:, first : first + tiles * width].reshape(-1, width)
        if not dot.accepts(weights[channels]):
            return None
        lanes = [layer.requantizer(channels[:, lane], dot.wraps, dot.gain(lane)) for lane in range(width)]
        if dot.wraps and not all(lane.short for lane in lanes):
            return None
        table, packed = Table(len(channels)), dot.pack(weights[channels])
        table.add("bias", dot.initial(layer.folded_bias[channels] + np.stack([lane.offset for lane in lanes], 1)))
        table.add("weights", packed)
        for lane in reversed(range(width)):
            lanes[lane].add_to(table, lane)
        return ChannelBlock(first, tiles, packed.shape[1], packed.shape[2], dot, lanes, table)


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    """A routine `(rows, table..., out, count)` that computes `count` tiles of `pixels` rows each for one block."""

    block: ChannelBlock
    pixels: int
    rows: ir.Var
    row_pitch: int
    out: ir.Var
    out_pitch: int

    @property
    def _widens(self) -> bool:
        """Whether the rows are bytes that a paired step has to widen, two steps' worth at a time."""
        return self.block.dot.terms == 2 and element_type(self.rows) == "int8"

    @property
    def _steps_per_read(self) -> int:
        return 2 if self._widens else 1

    def routine(self, tuning: Tuning, runs: int) -> Routine:
        """`runs` is how many tiles of rows an inference asks of it."""
        if not self.block.dot.wraps:
            return self._build(_PORTABLE_UNROLL, 1)
        return tuning.cheapest(self._build(*factors) for factors in self._unroll_factors(tuning, runs))

    def _unroll_factors(self, tuning: Tuning, runs: int) -> list[tuple[int, int]]:
        """Factors for the loop over terms and the loop over channels, the most promising first."""
        block, outputs = self.block, self.pixels * len(self.block.lanes)
        reads, loads = block.steps // self._steps_per_read, self.pixels + block.step_width
        read_bytes = self._steps_per_read * (
            4 * outputs + 2 * loads + 4 * block.step_width + 4 * self._widens * self.pixels
        )
        costs = {}
        for factor in range(1, min(reads, tuning.target.loop_bytes // read_bytes) + 1):
            iterations, rest = divmod(reads, factor)
            tile_bytes = (factor + rest) * read_bytes + outputs * _BYTES_PER_OUTPUT
            for together in (1, 2, 4) if factor == reads else (1,):
                size = (min(together, block.tiles) + block.tiles % together * (block.tiles > together)) * tile_bytes
                loops = (iterations + 0.5 if iterations > 1 else 0) + 1 / min(together, block.tiles)
                if (
                    size <= tuning.target.loop_bytes * 1.04 and (iterations > 1 or not rest)
                ) or factor == together == 1:
                    costs[factor, together] = runs * block.tiles * loops * _LOOP_CYCLES + tuning.byte_cycles * size
        return sorted(costs, key=costs.__getitem__)

    def _build(self, term_unroll: int, tile_unroll: int) -> Routine:
        b = Builder()
        rows, records = b.buffer_like(self.rows, "rows"), self.block.table.bind(b)
        out, count = b.buffer_like(self.out, "out"), b.count("count")
        for i in b.loop(count, "i"):
            for tile in b.unrolled(self.block.tiles, tile_unroll, "tile"):
                self._tile(b, rows, records, out, i, tile, term_unroll)
        return b.routine(f"multiply_{self.pixels}x{len(self.block.lanes)}", tuned=self.block.dot.wraps)

    def _tile(
        self, b: Builder, rows: ir.Var, records: Records, out: ir.Var, i: Index, tile: Index, unroll: int
    ) -> None:
        block, pixels, lanes = self.block, range(self.pixels), range(len(self.block.lanes))
        sums = [[b.variable(f"sum{lane}_{p}", records.read(tile, "bias", lane)) for p in pixels] for lane in lanes]
        first_row, per_read = i * (self.pixels * self.row_pitch), self._steps_per_read
        for k in b.unrolled(block.steps // per_read, unroll, "k"):
            start = first_row + k * (per_read * block.dot.terms)
            for step, inputs in enumerate(self._inputs(b, rows, [start + p * self.row_pitch for p in pixels])):
                at = k * (per_read * block.step_width) + step * block.step_width
                weights = [records.read(tile, "weights", at + place) for place in range(block.step_width)]
                block.dot.step(b, sums, inputs, weights)
        first_output = i * (self.pixels * self.out_pitch) + tile * len(lanes)
        for lane in reversed(lanes):
            constants = block.lanes[lane].read(records, tile, lane)
            for p in pixels:
                code = block.lanes[lane].code(b, block.dot.finish(sums, lane, p), constants)
                b.store(out, first_output + (p * self.out_pitch + lane), code)

    def _inputs(self, b: Builder, rows: ir.Var, starts: list[Index]) -> Iterator[list[Expr]]:
        if self._widens:
            for widen in (even_bytes, odd_bytes):
                yield [b.let("x", widen(load_word(rows, start))) for start in starts]
        else:
            read = load_word if self.block.dot.terms == 2 else load
            yield [read(rows, start) for start in starts]
