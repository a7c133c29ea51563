"""Orders candidates, nodes or domains, and shares pods out among them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from gangyard_placement.core.nodes import Ints, Mask

# What ranks candidates: values, of which lower is better, and where each candidate finds its own if
# not at its number. The weightiest criterion comes first. What they leave tied keeps its order.
Criterion = tuple[Ints | Mask, Ints | None]
Criteria = Iterable[Criterion]


def best(candidates: Ints, criteria: Criteria) -> Ints:
    """The first of `ranked`, without sorting, and without the criteria that aren't needed."""
    for values, lookup in criteria:
        scores = values[candidates if lookup is None else lookup[candidates]]
        lowest = scores[scores.argmin(), ...]  # An array, which is compared sooner than a scalar.
        candidates = candidates[scores == lowest]
        if len(candidates) == 1:
            break
    return candidates[:1]


def ranked(candidates: Ints, criteria: Criteria) -> Ints:
    scores = [
        values[candidates if lookup is None else lookup[candidates]] for values, lookup in criteria
    ]
    return candidates[np.lexsort(scores[::-1])]


def from_both_ends(candidates: Ints, most: int) -> Iterator[int]:
    """At most so many of a ranking: the tightest, which are best, then the likeliest to do."""
    last = max(most // 2, len(candidates) - most // 2)
    return chain(candidates[: most // 2].tolist(), candidates[last:].tolist())


def fill(sizes: Ints, count: int) -> Ints:
    """Gives each in turn all that it has room for, until no pod is left."""
    shares: Ints = np.maximum(np.minimum(sizes, count - sizes.cumsum() + sizes), 0)
    return shares


def fill_evenly(sizes: Ints, count: int) -> Ints:
    """Deals one pod to each in turn."""
    rounds = bisect_left(range(count), count, key=lambda n: int(np.minimum(sizes, n).sum()))
    shares = np.minimum(sizes, rounds - 1)
    shares[(sizes >= rounds).nonzero()[0][: count - shares.sum()]] += 1
    return shares


def fill_emptiest(sizes: Ints, count: int) -> Ints:
    """Gives each pod to the one that has the most room left."""
    levels = range(int(sizes.max()))
    left = bisect_left(levels, True, key=lambda n: int(np.maximum(sizes - n, 0).sum()) < count)
    shares = np.maximum(sizes - left, 0)
    shares[(sizes >= left).nonzero()[0][: count - shares.sum()]] += 1
    return shares


def fewest(candidates: Ints, sizes: Ints, count: int, ties: Criteria) -> Ints:
    """As few candidates as hold the pods, and small ones. The last may be used in part."""
    criteria = chain([(sizes, None)], ties)
    if len(sufficient := candidates[sizes[candidates] >= count]):
        return best(sufficient, criteria)
    in_order = ranked(candidates, criteria)
    if (size := int(sizes[in_order[0]])) == sizes[in_order[-1]]:
        return in_order[: -(-count // size)]
    return in_order[_tightest_run(sizes[in_order], count)]


def _tightest_run(sizes: Ints, count: int) -> list[int]:
    """Positions in `sizes`, which ascend and are all under `count`, that add up to at least that.

    Largest-first would break up the biggest domain even where two middling ones do. So this takes
    the lowest run of neighbours that suffices, and swaps its first for the least that still does.
    """
    totals = np.concatenate(([0], sizes.cumsum()))
    length = len(sizes) + 1 - int(totals.searchsorted(totals[-1] - count, "right"))
    end = length + int((totals[length:] - totals[:-length]).searchsorted(count))
    second = end - length + 1
    # Of equal sizes, the earliest are the best.
    equals_start = int(sizes.searchsorted(sizes[second]))
    larger_start = min(end, int(sizes.searchsorted(sizes[second], "right")))
    equals_end = equals_start + larger_start - second
    last = int(sizes.searchsorted(count - (totals[end] - totals[second])))
    return [
        *range(larger_start, end),
        *range(equals_start, equals_end),
        last if last < equals_start else equals_end,
    ]
