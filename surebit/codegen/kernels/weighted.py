"""A convolution as its kernels see it."""

from dataclasses import dataclass, replace

from ...numerics.bounds import Bounds, Ints
from ...numerics.rounding import Requantization
from ...numerics.window import Axis
from .requantize import Requantizer


def _single_taps(size: int) -> Axis:
    return Axis.padded(size, taps=1, stride=1, dilation=1, before=0, after=0)


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """The weights are OHWI. Kernels sum raw codes, pad with the zero point, and start from `folded_bias`."""

    batch: int
    rows: Axis
    columns: Axis
    channels: int
    weights: Ints
    bias: Ints
    zero_point: int
    bits: int
    total: Bounds
    partial_sums: Bounds
    contract: Requantization

    @property
    def outputs(self) -> int:
        return len(self.weights)

    @property
    def depth(self) -> int:
        return self.weights.shape[3]

    @property
    def groups(self) -> int:
        return self.channels // self.depth

    @property
    def input_size(self) -> int:
        return self.batch * self.rows.size * self.columns.size * self.channels

    @property
    def pixels(self) -> int:
        return self.batch * self.rows.outputs * self.columns.outputs

    @property
    def folded_bias(self) -> Ints:
        return self.bias - self.zero_point * self.weights.sum((1, 2, 3))

    @property
    def is_matrix_product(self) -> bool:
        return all(axis == _single_taps(axis.size) for axis in (self.rows, self.columns))

    def requantizer(self, channels: Ints, wraps: bool, native_gain: int | None = 0) -> Requantizer:
        """A sum that wraps on purpose needs only its final value to fit."""
        contract = self.contract[channels]
        if self.bits > 32:
            return Requantizer(contract, None)
        # Where each constant is used once, sharing them saves more in flash than a fitted line saves in time.
        compact = self.pixels == 1 and len(set(contract.rescale.ratio.tolist())) == 1
        room = self.total if wraps else self.partial_sums
        return Requantizer.plan(contract, self.total[channels], room[channels], native_gain, compact)

    def without_idle_taps(self) -> "WeightedLayer":
        (rows, kept_rows), (columns, kept_columns) = self.rows.without_idle_taps(), self.columns.without_idle_taps()
        return replace(self, rows=rows, columns=columns, weights=self.weights[:, kept_rows, kept_columns])

    def with_long_rows(self) -> "WeightedLayer":
        """The same bytes in and out, described so that a row holds as many pixels as it can."""
        rows, columns, one = self.rows, self.columns, _single_taps(1)
        if self.is_matrix_product:
            return replace(self, batch=1, rows=one, columns=_single_taps(self.pixels))
        if self.groups == 1 and all(axis == Axis(axis.size, axis.size, 1, 1, 0, 1) for axis in (rows, columns)):
            weights = self.weights.reshape(self.outputs, 1, 1, -1)
            flat = replace(self, rows=one, columns=one, channels=weights.shape[3], weights=weights)
            return flat.with_long_rows()
        if columns == one:
            return replace(self, rows=one, columns=rows, weights=self.weights.swapaxes(1, 2))
        return self
