"""Writes a number as a sum of given sizes, each taken a limited number of times."""

import numpy as np

from ..numerics.bounds import Ints


def counts_summing_to(target: int, sizes: Ints, limits: Ints) -> Ints:
    """Counts from 0 to `limits` with `counts @ sizes` at the target, or a little below it where none are found."""
    counts, rest = np.zeros_like(limits), target
    order = np.argsort(-sizes, kind="stable")
    order = order[sizes[order] * limits[order] > 0]
    # Greedily, from the largest size down. Runs of terms that fit whole are taken at once.
    while order.size:
        totals = np.cumsum(sizes[order] * limits[order])
        whole = int(np.searchsorted(totals, rest, "right"))
        counts[order[:whole]] = limits[order[:whole]]
        rest -= int(totals[whole - 1]) if whole else 0
        if whole < order.size:
            counts[order[whole]], rest = divmod(rest, int(sizes[order[whole]]))
        order = order[whole + 1 :]
        order = order[sizes[order] <= rest]
    if rest:
        _trade(rest, counts, sizes, limits)
    return counts


def _trade(rest: int, counts: Ints, sizes: Ints, limits: Ints) -> None:
    """Makes up a rest that is below every spare size, by giving back some of one size for more of another."""

    def one_of_each_size(room: Ints) -> Ints:
        order = np.argsort(-room, kind="stable")
        order = order[room[order] * sizes[order] > 0]
        return order[np.unique(sizes[order], return_index=True)[1]]

    givers, takers = one_of_each_size(counts)[:, None], one_of_each_size(limits - counts)
    for given in range(1, int(min(counts.max(), sizes.max())) + 1):
        taken, left = np.divmod(rest + given * sizes[givers], sizes[takers])
        possible = (left == 0) & (given <= counts[givers]) & (taken <= (limits - counts)[takers])
        if possible.any():
            i, j = np.argwhere(possible)[0]
            counts[givers[i, 0]] -= given
            counts[takers[j]] += taken[i, j]
            return
