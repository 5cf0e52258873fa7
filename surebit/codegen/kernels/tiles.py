"""The cost model: which way of multiplying, which tile and how much unrolling suit a layer on a target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...numerics.quantization import INT8_MAX, INT8_MIN
from ..builder import Routine
from .chain_dots import PairedChainDot, WordChainDot
from .dots import Dot, ScalarDot, VectorDot
from .kernel import Tuning
from .matmul import MatrixProduct
from .paired_dots import SharedSumDot, UnpackingDot
from .tile_costs import LOOP_CYCLES, TileCost, tile_cost
from .weighted import WeightedLayer

_MOST_PIXELS = 4
_INPUT_SUM_CYCLES = 2.5
# Of the calls, the routine's entry and its loop over pixels.
_ROUTINE_BYTES = 100


def plain_dot(layer: WeightedLayer) -> ScalarDot:
    """Four-bit weights are packed; weights past int8 are shifted into it if their span allows."""
    low, high = int(layer.weights.min()), int(layer.weights.max())
    if low >= -8 and high < 8:
        return ScalarDot(8, nibbles=True)
    return ScalarDot(max(INT8_MIN - low, 0) + min(INT8_MAX - high, 0) if high - low < 256 else 0)


def _dots(layer: WeightedLayer, tuning: Tuning) -> list[Dot]:
    plain, target, options = plain_dot(layer), tuning.target, tuning.options
    stored, terms = (plain.shift, plain.nibbles), layer.weights[0].size
    packs = options.proof_kernels and layer.input_dtype == "int8"
    if not target.has("dot_halves"):
        return [plain, *[WordChainDot(*stored)] * packs]
    longest = 16 if layer.input_dtype == "int8" else 8
    lengths = [
        n for n in (16, 8, 4) if target.has(f"multiply_sum.v{n}") and n <= min(terms, longest) and not plain.shift
    ]
    shared = [SharedSumDot(*stored)] + [SharedSumDot(*stored, unsigned=True), PairedChainDot()] * (not plain.nibbles)
    return [*(VectorDot(length=n) for n in lengths[:1]), *shared * packs, UnpackingDot(*stored)]


@dataclass(frozen=True)
class Tile:
    """`rest` serves the lanes that do not make a whole group of `dot`."""

    dot: Dot
    pixels: int
    lanes: int
    rest: Dot

    def blocks(self, outputs: int) -> list[tuple[int, int, int, Dot]]:
        """The first channel, the tiles, the lanes and the dot of each block: full tiles, then narrower ones."""
        tiles, left = divmod(outputs, self.lanes)
        odd = 0 if self.dot.partial and self.dot.vector == 1 else left % self.dot.group
        blocks = [
            (0, tiles, self.lanes, self.dot),
            (outputs - left, 1, left - odd, self.dot),
            (outputs - odd, 1, odd, self.rest),
        ]
        return [block for block in blocks if block[1] and block[2]]


def ranked_tiles(layer: WeightedLayer, tuning: Tuning) -> list[Tile]:
    """Every tile that the target's registers allow, from the cheapest."""
    isa, outputs, tiles = tuning.target.instruction_set, layer.outputs // layer.groups, []
    assert isa
    for dot in _dots(layer, tuning):
        plain = plain_dot(layer)
        rest = dot if dot.partial else UnpackingDot(plain.shift) if dot.terms == 2 else plain
        for pixels in range(1, min(layer.columns.outputs, _MOST_PIXELS) + 1):
            room = min(isa.tile_registers - pixels, len(isa.sum_registers) if dot.vector > 1 else isa.tile_registers)
            counts = [n for n in range(dot.group, 17, dot.group) if pixels * dot.registers(n) <= room]
            counts = list(dict.fromkeys(min(n, outputs) if dot.partial and dot.vector == 1 else n for n in counts))
            tiles += [Tile(dot, pixels, n, rest) for n in counts if n <= outputs or n == counts[0]]
    return sorted(tiles, key=lambda tile: _price(layer, tile, tuning))


def _price(layer: WeightedLayer, tile: Tile, tuning: Tuning) -> float:
    isa, width, price = tuning.target.instruction_set, layer.columns.outputs, 0.0
    assert isa
    image_rows = layer.pixels // width * layer.groups
    for _, tiles, lanes, dot in tile.blocks(layer.outputs // layer.groups):
        steps = -(-layer.weights[0].size // dot.terms)
        price += tuning.weight_cycles * layer.groups * tiles * steps * tile_cost(isa, dot, 1, lanes).weight_bytes
        for pixels, runs in ((tile.pixels, width // tile.pixels), (width % tile.pixels, 1)):
            if pixels:
                cost, runs = tile_cost(isa, dot, pixels, lanes), runs * image_rows
                overhead = min(_Unrolling(cost, steps, tiles, runs, tuning).prices().values())
                price += runs * tiles * (steps * cost.step.cycles + cost.fixed.cycles) + overhead
                price += runs * pixels * steps * _INPUT_SUM_CYCLES * dot.offsets(lanes).any()
    return price


@dataclass(frozen=True)
class _Unrolling:
    cost: TileCost
    reads: int
    tiles: int
    runs: int
    tuning: Tuning

    def prices(self) -> dict[tuple[int, int], float]:
        """For factors of the loop over reads and the loop over tiles: the loops' own cycles, and the code's bytes."""
        limit, read_bytes, prices = self.tuning.target.loop_bytes, self.cost.step.size, {}
        for factor in range(1, max(min(self.reads, int(limit / read_bytes)), 1) + 1):
            iterations, rest = divmod(self.reads, factor)
            tile_bytes = (factor + rest) * read_bytes + self.cost.fixed.size
            for together in (1, 2, 4) if factor == self.reads else (1,):
                size = (min(together, self.tiles) + self.tiles % together * (self.tiles > together)) * tile_bytes
                loops = (iterations + 0.5 if iterations > 1 else 0) + 1 / min(together, self.tiles)
                if (size <= limit and (iterations > 1 or not rest)) or factor == together == 1:
                    cycles = self.runs * self.tiles * loops * LOOP_CYCLES
                    price = cycles + self.tuning.byte_cycles * (size + _ROUTINE_BYTES)
                    prices[factor, together] = price if size <= limit else float("inf")
        return prices


def tuned_routine(product: MatrixProduct, tuning: Tuning, runs: int) -> Routine:
    """`runs` is how many tiles of rows an inference asks of it."""
    isa, block, per_read = tuning.target.instruction_set, product.block, product.steps_per_read
    assert isa
    cost = tile_cost(isa, block.dot, product.pixels, block.lanes)
    read = cost.step._replace(size=per_read * (cost.step.size + 4 * product.widens * product.pixels))
    reads = max((block.steps - (block.overlap > 0)) // block.parts // per_read, 1)
    prices = _Unrolling(replace(cost, step=read), reads, block.tiles, runs, tuning).prices()

    def routines() -> Iterator[Routine]:
        yield from (product.routine(*factors, tuned=True) for factors in sorted(prices, key=prices.__getitem__))

    return tuning.cheapest(routines())
