"""Fills a scratch buffer with the code that padding stands for."""

from tvm import ir

from ..builder import Builder, Routine
from ..tir import element_type

_UNROLL = 8


def fill_routine(scratch: ir.Var, code: int) -> Routine:
    """A routine `(scratch)`. A buffer of halves must be a whole number of words."""
    b = Builder()
    buffer, size, in_words = b.buffer_like(scratch), int(scratch.ty.shape[0]), element_type(scratch) == "int16"
    if in_words:
        word = b.hold("word", code * 2**16 + code % 2**16)
        for i in b.unrolled(size // 2, _UNROLL, "i"):
            b.store_word(buffer, i * 2, word)
    else:
        for i in b.loop(size, "i"):
            b.store(buffer, i, code)
    return b.routine("pad", tuned=in_words)
