"""Chooses the nodes for one pod set. It finds a place whenever there is one."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from gangyard_placement.core.layout import Layout
from gangyard_placement.core.nodes import Ints, Mask, Room
from gangyard_placement.core.shapes import Shape

# Criteria for ranking candidates, the weightiest first: values, of which lower is better, and where
# each candidate finds its own if not at its number. What they leave tied keeps its order.
Criteria = Iterable[tuple[Ints | Mask, Ints | None]]


def pack(shape: Shape, count: int, room: Room) -> Ints | None:
    """The table row of each pod's node, by rank."""
    fit = shape.fit(room)
    if shape.compact and shape.layout:
        return _compact(shape, shape.layout, count, room, fit)
    return _best_fit(shape, count, room, fit)


def _best_fit(shape: Shape, count: int, room: Room, fit: Ints) -> Ints | None:
    """Fills the fullest nodes first."""
    rows = fit.nonzero()[0]
    if len(rows) < count and fit.sum() < count:
        return None
    criteria = _node_criteria(shape, room, fit)
    if count == 1:
        return _best(rows, criteria)
    rows = _fill(_ranked(rows, criteria)[:count], fit, count)
    return _in_tree_order(rows, shape.layout) if shape.layout else np.sort(rows)


def _fill(rows: Ints, fit: Ints, count: int) -> Ints:
    """Gives each node in turn all it has room for, until no pod is left. One row per pod."""
    sizes = fit[rows]
    left = count - sizes.cumsum() + sizes
    return rows.repeat(np.maximum(np.minimum(sizes, left), 0))


def _compact(shape: Shape, layout: Layout, count: int, room: Room, fit: Ints) -> Ints | None:
    """Takes the tightest domain of the lowest level that holds the set, or else spans domains."""
    inside = fit * layout.members
    fits = [inside] if shape.strands is None else [inside * ~shape.strands, inside]
    options = [_Descent(shape, layout, room, each, count) for each in fits]
    top = len(layout.tiers) - 1
    for level in range((top if shape.bound is None else shape.bound) + 1):
        for option in options:
            if len(sufficient := (option.sums[level] >= count).nonzero()[0]):
                return option.within(level, sufficient)
    if shape.bound is None:
        for option in (*options, _Descent(shape, layout, room, fit, count)):
            if option.sums[top].sum() >= count:
                return option.within(top, option.sums[top].nonzero()[0])
    return None


class _Descent:
    """Narrows domains down to nodes, keeping the fewest and tightest at each level."""

    def __init__(self, shape: Shape, layout: Layout, room: Room, fit: Ints, count: int) -> None:
        self._shape, self._layout, self._room = shape, layout, room
        self._fit, self._count = fit, count
        self.sums = layout.sums(fit)

    def within(self, top: int, domains: Ints) -> Ints:
        layout = self._layout
        for level in range(top, 0, -1):
            chosen = np.zeros(len(self.sums[level]), np.bool_)
            chosen[self._fewest(domains, self.sums[level], self._domain_criteria(level))] = True
            # The children of all chosen domains are pooled, so that fewer of them may do.
            domains = (chosen[layout.parents[level - 1]] & (self.sums[level - 1] > 0)).nonzero()[0]
        rows, fit = np.sort(layout.rows[domains]), self._fit
        criteria = _node_criteria(self._shape, self._room, fit, self.sums)
        if len(sufficient := rows[fit[rows] >= self._count]):
            return _best(sufficient, criteria).repeat(self._count)
        return _in_tree_order(_fill(self._fewest(rows, fit, criteria), fit, self._count), layout)

    def _domain_criteria(self, level: int) -> Criteria:
        ancestors = None
        for above in range(level + 1, len(self.sums)):
            parents = self._layout.parents[above - 1]
            ancestors = parents if ancestors is None else parents[ancestors]
            yield self.sums[above], ancestors

    def _fewest(self, candidates: Ints, sizes: Ints, ties: Criteria) -> Ints:
        """As few candidates as hold the set, and small ones. The last may be used in part."""
        criteria = chain([(sizes, None)], ties)
        if len(sufficient := candidates[sizes[candidates] >= self._count]):
            return _best(sufficient, criteria)
        ranked = _ranked(candidates, criteria)
        return ranked[_tightest_run(sizes[ranked], self._count)]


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


def _node_criteria(
    shape: Shape, room: Room, fit: Ints, sums: list[Ints] | None = None
) -> Iterator[tuple[Ints | Mask, Ints | None]]:
    if shape.strands is not None:
        yield shape.strands, None
    before_domains, after_domains = shape.tightness
    for resource in before_domains:
        yield room[resource], None
    if shape.layout:
        sums = sums or shape.layout.sums(fit)
        yield from zip(sums[1:], shape.layout.domain_of[1:], strict=True)
    for resource in after_domains:
        yield room[resource], None


def _best(candidates: Ints, criteria: Criteria) -> Ints:
    """The first of `_ranked`, without sorting, and without the criteria that aren't needed."""
    for values, lookup in criteria:
        scores = values[candidates if lookup is None else lookup[candidates]]
        candidates = candidates[scores == scores[scores.argmin()]]
        if len(candidates) == 1:
            break
    return candidates[:1]


def _ranked(candidates: Ints, criteria: Criteria) -> Ints:
    scores = [
        values[candidates if lookup is None else lookup[candidates]] for values, lookup in criteria
    ]
    return candidates[np.lexsort(scores[::-1])]


def _in_tree_order(rows: Ints, layout: Layout) -> Ints:
    return layout.rows[np.sort(layout.domain_of[0][rows])]
