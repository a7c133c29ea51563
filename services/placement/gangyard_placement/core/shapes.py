"""A pod set's requests and constraints, resolved against the present nodes and trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gangyard.model.resources import CPU, PODS, Resources
from gangyard.model.workloads import PodSet
from gangyard_placement.core.eligibility import Eligible
from gangyard_placement.core.layout import Layout
from gangyard_placement.core.nodes import Ints, Mask, NodeTable, Room, is_accelerator

# No node is counted for more pods than this, so that sums over nodes can't overflow.
MOST_PODS = 2**31 - 1


def demand_of(requests: Resources) -> Resources:
    """What one pod takes from its node."""
    return {resource: amount for resource, amount in requests.items() if amount} | {PODS: 1}


def by_weight(resource: str) -> tuple[bool, bool, bool, bool, str]:
    """Sorts accelerators first, then other devices, then cpu, and pod slots last."""
    return (
        not is_accelerator(resource),
        "/" not in resource,
        resource != CPU,
        resource == PODS,
        resource,
    )


@dataclass
class Shape:
    """Shared by all pod sets that differ only in name and count.

    With `compact`, the pods go as close together in `layout` as they can, and with `bound`, inside
    one domain of that level. Otherwise the layout only breaks ties.
    """

    table: NodeTable
    demand: Resources
    eligible: Eligible
    layout: Layout | None = None
    compact: bool = False
    bound: int | None = None
    problem: str = ""

    def fit(self, room: Room, demand: Resources | None = None) -> Ints:
        """How many pods each node has room for."""
        fit = self._unlimited
        for resource, amount in (demand or self.demand).items():
            free = room.get(resource, self.table.nothing)
            fit = np.minimum(fit, free if amount == 1 else free // amount)
        return fit

    def room_after(self, rows: Ints, room: Room) -> Room:
        """What is left with one pod on each of `rows`."""
        pods = np.bincount(rows, minlength=len(self.table.names))
        return room | {r: room[r] - pods * amount for r, amount in self.demand.items()}

    def most(self, fit: Ints) -> int:
        """The largest pod set that fits."""
        if self.layout is None or self.bound is None:
            return int(fit.sum())
        return int(self.layout.sums(fit)[self.bound].max(initial=0))

    def scarcest(self, room: Room, fitting: int, needed: int) -> str:
        """The resource that is shortest on its own, or else whose release would help the most."""
        if not self.eligible.count:
            return ""
        most = {}
        for resource, amount in self.demand.items():
            most[resource] = self.most(self.fit(room, {resource: amount}))
            if most[resource] == fitting:
                return resource
        if min(most.values()) < needed:
            return min(most, key=most.__getitem__)
        return max(most, key=lambda r: self.most(self.fit(room | {r: self.table.idle[r]})))

    @property
    def domain_of(self) -> Ints:
        """By row. A pod set must stay inside one domain."""
        if self.layout is None or self.bound is None:
            return self.table.nothing
        return self.layout.domain_of[self.bound]

    @cached_property
    def _unlimited(self) -> Ints:
        return self.eligible.mask * MOST_PODS

    @cached_property
    def most_if_idle(self) -> int:
        return self.most(self.fit(self.table.idle))

    @cached_property
    def unused_accelerators(self) -> list[str]:
        return [resource for resource in self.table.accelerators if resource not in self.demand]

    @cached_property
    def strands(self) -> Mask | None:
        """The nodes with accelerators that these pods don't use; None if that tells none apart."""
        mask = np.zeros_like(self.eligible.mask)
        for resource in self.unused_accelerators:
            mask |= self.table.idle[resource] > 0
        return (
            mask if 0 < np.count_nonzero(mask & self.eligible.mask) < self.eligible.count else None
        )

    @cached_property
    def tightness(self) -> tuple[list[str], list[str]]:
        """The resources that rank nodes ahead of how full their domains are, and after it."""
        asked = [r for r in self.demand if r != PODS] or [PODS]
        devices = [r for r in asked if "/" in r or is_accelerator(r)]
        first = devices + self.unused_accelerators + ([] if devices else asked[:1])
        return first, [r for r in asked if r not in first]


class Part(NamedTuple):
    pod_set: PodSet
    shape: Shape
