"""Counts that a gang can't fit without. For one pod set that only needs resources, they suffice."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gangyard.model.resources import Resources
from gangyard_placement.core.nodes import Ints, Mask, NodeTable, Room
from gangyard_placement.core.shapes import MOST_PODS, Part, rivalries, units_of


class Stage(NamedTuple):
    """Pods count only in lots of `size` that are inside one domain. `domain_of` is by row."""

    domain_of: Ints
    size: int


class Condition(NamedTuple):
    """There must be room for so many `pods`. Each stage's domains lie inside the next one's."""

    demand: Resources
    eligible: Mask
    stages: Sequence[Stage]
    pods: int

    def fit(self, room: Room, table: NodeTable) -> Ints:
        fit: Ints = self.eligible * MOST_PODS
        for resource, amount in self.demand.items():
            free = room.get(resource, table.nothing)
            np.minimum(fit, free if amount == 1 else free // amount, out=fit)
        return fit

    def totals(self, fit: Ints) -> tuple[list[Ints], int]:
        """What each domain of each stage holds before it is rounded, and the pods still missing."""
        totals, counted, below = [], fit, None
        for domain_of, size in self.stages:
            parents = domain_of
            if below is not None:
                parents = np.zeros(len(fit), np.int64)
                parents[below] = domain_of
            totals.append(np.zeros(len(fit), np.int64))
            np.add.at(totals[-1], parents, counted)
            counted, below = totals[-1] // size * size, domain_of
        return totals, self.pods - int(np.add.reduce(counted))

    def holds(self, room: Room, table: NodeTable) -> bool:
        return self.totals(self.fit(room, table))[1] <= 0


def conditions(parts: Sequence[Part], table: NodeTable) -> Iterator[Condition]:
    for pod_set, shape in parts:
        stages = [] if shape.bound is None else [Stage(shape.domain_of, pod_set.count)]
        if shape.layout and shape.grains:
            grains = shape.grains[: None if shape.bound is None else shape.bound + 1]
            stages[:0] = [
                Stage(shape.layout.domain_of[level], grain)
                for level, grain in enumerate(grains)
                if grain > (grains[level - 1] if level else 1)
            ]
        # A short slice needs less room where the whole set is inside one of its domains.
        stages = [stage for stage in stages if pod_set.count % stage.size == 0]
        yield Condition(shape.demand, shape.eligible.mask, stages, pod_set.count)
    if len(parts) < 2:
        return
    yield from _together(parts, None)
    for unit in units_of(parts):
        if unit[0].shape.bound is not None:
            yield from _together(unit, unit[0].shape.domain_of)
    yield from _domains_enough(parts)


def _together(parts: Sequence[Part], domain_of: Ints | None) -> Iterator[Condition]:
    for resource, unit, pods in rivalries(parts, [part.pod_set.count for part in parts]):
        masks = [part.shape.eligible.mask for part, n in zip(parts, pods, strict=True) if n]
        stages = [] if domain_of is None else [Stage(domain_of, sum(pods))]
        yield Condition({resource: unit}, np.logical_or.reduce(masks), stages, sum(pods))


def _domains_enough(parts: Sequence[Part]) -> Iterator[Condition]:
    """Sets that are bound to the same tier compete for its domains."""
    by_tier: dict[int, list[Part]] = {}
    for part in parts:
        if part.shape.bound is not None:
            by_tier.setdefault(id(part.shape.domain_of), []).append(part)
    for rivals in by_tier.values():
        for resource, unit, pods in rivalries(rivals, [part.pod_set.count for part in rivals]):
            for size in sorted(set(pods) - {0}):
                large = [(p, n) for p, n in zip(rivals, pods, strict=True) if n >= size]
                if len(large) > 1:
                    yield Condition(
                        {resource: unit},
                        np.logical_or.reduce([part.shape.eligible.mask for part, _ in large]),
                        [Stage(rivals[0].shape.domain_of, size)],
                        sum(n // size * size for _, n in large),
                    )
