"""A pod set's requests and constraints, resolved against the present nodes and trees."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import lcm
from typing import NamedTuple

import numpy as np
from msgspec import structs

from gangyard.model.pod_rules import Exclusive
from gangyard.model.resources import CPU, PODS, Resources, is_accelerator
from gangyard.model.tiling import Tiling
from gangyard.model.workloads import PodSet
from gangyard_placement.core.eligibility import Eligible
from gangyard_placement.core.formations import Formations
from gangyard_placement.core.layout import Layout
from gangyard_placement.core.nodes import Ints, Mask, NodeTable, Room

# No node is counted for more pods than this, so that sums over nodes can't overflow.
MOST_PODS = 2**31 - 1
_SHARE_STEPS = 10**9

# Per level, the number of which each domain's share of a pod set must be a multiple. If it is, the
# slices come out whole when ranks are given in tree order.
Grains = tuple[int, ...]


def demand_of(requests: Resources) -> Resources:
    """What one pod takes from its node."""
    if 0 in requests.values():
        requests = {resource: amount for resource, amount in requests.items() if amount}
    return {**requests, PODS: 1}


def by_weight(resource: str) -> tuple[bool, bool, bool, bool, str]:
    """Sorts accelerators first, then other devices, then cpu, and pod slots last."""
    return (
        not is_accelerator(resource),
        "/" not in resource,
        resource != CPU,
        resource == PODS,
        resource,
    )


class Run(NamedTuple):
    """A slice: each run of `size` ranks belongs inside one domain of `level`."""

    level: int
    size: int
    required: bool = True


class Tiled(NamedTuple):
    """The set takes whole domains of `level`. Its shape's runs are the units and the tiles."""

    tiling: Tiling
    level: int
    formations: Formations
    labelled: Mask  # The nodes that are in a tile.
    second_rate: Mask  # Those whose tile is not in the best state.
    unusable: dict[int, Mask]  # By level: those whose domain is in no usable state.


def grains_of(runs: Iterable[Run], layout: Layout) -> Grains:
    grains = [1] * len(layout.tiers)
    for run in runs:
        grains[run.level :] = [lcm(grain, run.size) for grain in grains[run.level :]]
    return tuple(grains)


@dataclass
class Shape:
    """Shared by all pod sets with the same requests, node constraints and topology request.

    With a `level` or `runs`, the pods go as close together in `layout` as they can, and with
    `bound`, inside one domain of that level. Otherwise the layout only breaks ties.
    """

    table: NodeTable
    demand: Resources
    eligible: Eligible
    layout: Layout | None = None
    level: int | None = None
    bound: int | None = None
    runs: tuple[Run, ...] = ()
    problem: str = ""
    weights: dict[str, int] = field(default_factory=dict)
    tiled: Tiled | None = None

    @property
    def compact(self) -> bool:
        return self.level is not None or bool(self.runs)

    @property
    def place_in_tree(self) -> tuple[Layout | None, int | None, int | None]:
        return self.layout, self.level, self.bound

    @cached_property
    def grains(self) -> Grains:
        """Of the required slices; empty if there are none."""
        runs = [run for run in self.runs if run.required]
        return grains_of(runs, self.layout) if runs and self.layout else ()

    def fit(self, room: Room, demand: Resources | None = None) -> Ints:
        """How many pods each node has room for."""
        fit, nothing = self._unlimited, self.table.nothing
        for resource, divisor in _divisors(demand) if demand else self._divisors:
            free = room.get(resource, nothing)
            fit = np.minimum(fit, free if divisor is None else free // divisor)
        return fit

    def room_after(self, rows: Ints, room: Room) -> Room:
        """What is left with one pod on each of `rows`."""
        pods = np.bincount(rows, minlength=len(self.table.names))
        return room | {r: room[r] - pods * amount for r, amount in self.demand.items()}

    def room_beside_one(self, room: Room) -> Room:
        """What each node would have left with one pod."""
        return room | {r: (room[r] - n).clip(min=0) for r, n in self.demand.items() if r in room}

    def only(self, nodes: Mask) -> "Shape":
        return replace(self, eligible=self.eligible.only(nodes, "elsewhere"))

    def most(self, fit: Ints) -> int:
        """The largest pod set that fits, in whole slices."""
        return self.most_within(fit, self.bound, self.grains)

    def most_within(self, fit: Ints, level: int | None, grains: Grains) -> int:
        """In the best domain of a level or, without one, anywhere."""
        if self.layout is None or (level is None and not grains):
            return int(np.add.reduce(fit))
        sums = self.layout.sums(fit, grains)
        return int(sums[-1].sum() if level is None else sums[level].max(initial=0))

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
    def _divisors(self) -> list[tuple[str, Ints | None]]:
        return _divisors(self.demand)

    @cached_property
    def most_if_idle(self) -> int:
        return self.most(self.fit(self.table.idle))

    @cached_property
    def unused_accelerators(self) -> list[str]:
        return [resource for resource in self.table.accelerators if resource not in self.demand]

    @cached_property
    def strands(self) -> Mask | None:
        """The nodes with accelerators, if these pods use none; None if that tells none apart."""
        if any(map(is_accelerator, self.demand)):
            return None
        mask = np.zeros_like(self.eligible.mask)
        for resource in self.unused_accelerators:
            mask |= self.table.idle[resource] > 0
        return (
            mask if 0 < np.count_nonzero(mask & self.eligible.mask) < self.eligible.count else None
        )

    def emptiness(self, room: Room) -> Ints | None:
        """The weighted shares of each node that one more pod leaves free. None without weights."""
        weights = {r: self.weights[r] for r in self.demand if self.weights.get(r) and r in room}
        if not weights:
            return None
        shares = np.zeros(len(self.table.names))
        for resource, weight in weights.items():
            left = (room[resource] - self.demand[resource]).clip(min=0)
            shares += left / self.table.idle[resource].clip(min=1) * weight
        # Rounded, so that equal sums tie, whatever their terms.
        return np.rint(shares / sum(weights.values()) * _SHARE_STEPS).astype(np.int64)

    @cached_property
    def tightness(self) -> tuple[list[str], list[str]]:
        """The resources that rank nodes ahead of how full their domains are, and after it."""
        asked = [r for r in self.demand if r != PODS] or [PODS]
        devices = [r for r in asked if "/" in r or is_accelerator(r)]
        first = devices + self.unused_accelerators + ([] if devices else asked[:1])
        return first, [r for r in asked if r not in first]


def _divisors(demand: Resources) -> list[tuple[str, Ints | None]]:
    """None for 1. On a small cluster, NumPy takes longer to convert an int than to divide by it."""
    return [
        (r, None if amount == 1 else np.array(amount, np.int64)) for r, amount in demand.items()
    ]


class Part(NamedTuple):
    pod_set: PodSet
    shape: Shape

    @property
    def group(self) -> str:
        """Without a tier, there is no domain to share."""
        topology = self.pod_set.topology
        return topology.group if topology and topology.tier is not None else ""

    @property
    def exclusive(self) -> Exclusive | None:
        return self.pod_set.rules.exclusive if self.pod_set.rules else None

    @property
    def at_home(self) -> "Part":
        """For pods that join their run in its exclusive domain, which must not repel them."""
        if not ((rules := self.pod_set.rules) and rules.exclusive):
            return self
        labels = {k: v for k, v in self.pod_set.labels.items() if k != rules.exclusive.label}
        rules = structs.replace(rules, exclusive=None)
        return Part(structs.replace(self.pod_set, labels=labels, rules=rules), self.shape)

    @property
    def follows_others(self) -> bool:
        """Whether it may fit only once another set of its gang has a place."""
        rules = self.pod_set.rules
        return bool(rules and any(not term.weight for term in rules.affinity))


def units_of(parts: Sequence[Part]) -> list[list[Part]]:
    """Each group, and each set that is in none."""
    units: dict[str | int, list[Part]] = {}
    for position, part in enumerate(parts):
        units.setdefault(part.group or position, []).append(part)
    return list(units.values())


def rivalries(parts: Sequence[Part], counts: Sequence[int]) -> Iterator[tuple[str, int, list[int]]]:
    """Each resource that sets compete for, an amount of it, and how often each set needs that."""
    for resource, unit in dict.fromkeys(item for p in parts for item in p.shape.demand.items()):
        needs = [
            count * (part.shape.demand.get(resource, 0) // unit)
            for part, count in zip(parts, counts, strict=True)
        ]
        # Past MOST_PODS, nodes are no longer counted in full.
        if max(needs) < sum(needs) <= MOST_PODS:
            yield resource, unit, needs
