"""Narrows domains down to nodes, keeping the fewest and tightest at each level."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gangyard_placement.core import ranking
from gangyard_placement.core.fitting import Offer
from gangyard_placement.core.layout import Layout
from gangyard_placement.core.nodes import Ints
from gangyard_placement.core.ranking import Criterion
from gangyard_placement.core.shapes import Grains


class Descent:
    """`sums` has what each domain holds, in whole slices."""

    def __init__(self, offer: Offer, layout: Layout, fit: Ints, grains: Grains) -> None:
        self._offer, self._layout = offer, layout
        self._grains = grains or (1,) * len(layout.tiers)
        self._fit = fit // self._grains[0] * self._grains[0] if self._grains[0] > 1 else fit
        self.sums = layout.sums(fit, grains)

    def criteria(self, level: int, count: int) -> Iterator[Criterion]:
        """Ranks the domains that could each hold all of the pods."""
        if self._liked:
            yield -np.minimum(self._liked[level], count), None
        yield -self.sums[level] if self._offer.spread else self.sums[level], None
        yield from self._above(level)

    def inside_one(self, level: int, sufficient: Ints, count: int) -> Ints:
        if not level:
            return ranking.best(self._layout.rows[sufficient], self._node_criteria).repeat(count)
        return self.across(level, ranking.best(sufficient, self.criteria(level, count)), count)

    def across(self, level: int, domains: Ints, count: int) -> Ints:
        """One row per pod, by rank. A last slice that is short needs the room of a whole one."""
        grain = self._grains[level]
        rows = self._share(level, domains, -(-count // grain) * grain)
        return self._layout.in_tree_order(rows)[:count]

    @cached_property
    def _liked(self) -> list[Ints]:
        """Like `sums`, of the nodes that have the lowest penalty."""
        penalty, fit = self._offer.penalty, self._fit
        if penalty is None:
            return []
        return self._layout.sums(fit * (penalty == penalty[fit > 0].min()))

    @cached_property
    def _node_criteria(self) -> list[Criterion]:
        return list(node_criteria(self._offer, self._fit, self.sums))

    def _share(self, level: int, domains: Ints, count: int) -> Ints:
        if not level:
            return self._among_nodes(self._layout.rows[domains], count)
        sums, grain = self.sums[level], self._grains[level]
        keeps_all = self._offer.spread and grain == self._grains[0]
        if len(domains) > 1 and not keeps_all:
            if len(sufficient := domains[sums[domains] >= count]):
                domains = ranking.best(sufficient, self.criteria(level, count))
            else:
                domains = ranking.fewest(domains, sums, count, self._above(level))
        if len(domains) == 1 or grain == self._grains[level - 1]:
            # The children of all chosen domains are pooled, so that fewer of them may do.
            return self._share(level - 1, self._children(level, domains), count)
        shares = ranking.fill(sums[domains], count)
        # Domains that are used up leave nothing to choose, so they can be pooled after all.
        used_up = shares == self._unrounded[level][domains]
        lots = [(domains[i : i + 1], int(shares[i])) for i in (~used_up).nonzero()[0].tolist()]
        if used_up.any():
            lots.append((domains[used_up], int(shares[used_up].sum())))
        return np.concatenate(
            [self._share(level - 1, self._children(level, lot), share) for lot, share in lots]
        )

    @cached_property
    def _unrounded(self) -> dict[int, Ints]:
        levels = range(1, len(self.sums))
        return {level: self._layout.totals(level, self.sums[level - 1]) for level in levels}

    def _children(self, level: int, domains: Ints) -> Ints:
        children = self._layout.children(level, domains)
        return children[self.sums[level - 1][children] > 0]

    def _above(self, level: int) -> Iterator[Criterion]:
        return zip(self.sums[level + 1 :], self._layout.ancestors[level], strict=True)

    def _among_nodes(self, rows: Ints, count: int) -> Ints:
        offer, fit, grain = self._offer, self._fit, self._grains[0]
        sizes = fit[rows]
        if sizes.sum() == count:
            return rows.repeat(sizes)
        criteria = self._node_criteria
        if offer.spread or offer.apart:
            rows = ranking.ranked(rows, criteria)
            return rows.repeat(deal(offer, fit[rows] // grain, count // grain) * grain)
        if len(sufficient := rows[sizes >= count]):
            return ranking.best(sufficient, criteria).repeat(count)
        if offer.penalty is not None and np.ptp(offer.penalty[rows]):
            rows = rows[np.lexsort((-sizes, offer.penalty[rows]))]
        else:
            rows = ranking.fewest(rows, fit, count, criteria)
        return rows.repeat(ranking.fill(fit[rows], count))


def deal(offer: Offer, sizes: Ints, count: int) -> Ints:
    """The share of each node of a ranking."""
    if offer.apart:
        return ranking.fill_evenly(sizes, count)
    return ranking.fill_emptiest(sizes, count) if offer.spread else ranking.fill(sizes, count)


def node_criteria(offer: Offer, fit: Ints, sums: list[Ints] | None = None) -> Iterator[Criterion]:
    """The most liked first, then the fullest or, for a spread set, the emptiest."""
    if offer.penalty is not None:
        yield offer.penalty, None
    if offer.shape.strands is not None:
        yield offer.shape.strands, None
    if offer.spread:
        yield -fit, None
        yield from ((-values, lookup) for values, lookup in _free(offer, fit, sums))
    else:
        yield from _free(offer, fit, sums)


def _free(offer: Offer, fit: Ints, sums: list[Ints] | None) -> Iterator[tuple[Ints, Ints | None]]:
    shape = offer.shape
    if shape.weights and (emptiness := shape.emptiness(offer.room)) is not None:
        yield emptiness, None
    before_domains, after_domains = shape.tightness
    for resource in before_domains:
        yield offer.room[resource], None
    if layout := shape.layout:
        sums = sums or layout.sums(fit)
        for level in range(1, len(sums)):
            yield sums[level], layout.domain_of[level]
    for resource in after_domains:
        yield offer.room[resource], None
