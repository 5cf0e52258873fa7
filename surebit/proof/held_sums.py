"""Which of a source layer's sums the C still forms."""

import numpy as np

from ..codegen.program import LayerInfo
from ..numerics.bounds import Mask
from ..ops.layer_view import LayerView
from ..ops.ranges import Ranges


def view_key(view: LayerView) -> tuple[int, int]:
    """The `index` and `part` of the layer's `LayerInfo`."""
    return view.last.notes["layer"], view.last.notes.get("part", 0)


def held_channels(view: LayerView, ranges: Ranges, compiled: LayerInfo | None, count: int) -> Mask:
    """Of the layer's `count` sums, those that pruning has neither dropped nor replaced by a constant."""
    if compiled is None:
        return np.zeros(count, bool)
    held = ~ranges[view.last.var].bounds.is_constant
    if compiled.channels:
        held &= np.isin(np.arange(len(held)), compiled.channels)
    return held if len(held) == count else np.full(count, held.any())
