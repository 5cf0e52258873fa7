"""A clamp on its own, which holds an input to its stated range."""

from ...numerics.short_rescale import clamp_base
from ..builder import Builder, address, load
from .kernel import ANY_LEAD, Kernel, KernelBuilder
from .requantize import clamp

_UNROLL = 4


def clamp_kernel(size: int, low: int, high: int) -> Kernel:
    b, r = KernelBuilder(), Builder()
    x, out = b.buffer("x", size), b.buffer("out", size)
    source, result = r.buffer_like(x), r.buffer_like(out)
    for i in r.unrolled(size, _UNROLL, "i"):
        r.store(result, i, clamp(load(source, i) - clamp_base(low, high), low, high))
    b.call(r.routine("clamp", tuned=True), address(x), address(out))
    return b.kernel(range(ANY_LEAD))
