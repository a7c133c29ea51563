"""The inner nodes of the quota tree that SharedQueues form, and how they divide the cluster.

The formulas are Volcano's, per resource and in integers. A remainder is nobody's share: whoever
is first uses it, and nobody is evicted over it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

from gangyard.model.queues import SHARED_FLAVOR, SharedQueue
from gangyard.model.resources import CPU, PODS, Resources
from gangyard_admission.core.quota_tree import Pool, QuotaNode, Usage

_ORDINARY = (CPU, "memory", "ephemeral-storage", PODS)


class Branch(QuotaNode):
    """A SharedQueue or, without `spec`, a level that only groups others.

    `guarantee` and `promised` are what counts of its guarantee and its `deserved`. `share` is
    what it may reclaim up to. `allotment` adds its part of what nobody has a share in.
    """

    def __init__(self, name: str, spec: SharedQueue | None = None, parts: int = 1) -> None:
        super().__init__(name)
        self.spec = spec
        self.parts = parts
        self.tenant = bool(spec and spec.namespace)
        self.capability: Resources = spec.capability if spec else {}
        self.guarantee: Resources = {}
        self.promised: Resources = {}
        self.above: Branch | None = None
        self.below: list[Branch] = []
        self.guaranteed_below: list[Branch] = []
        # The sums of its children's guarantees, and of the parts of those that are not in use.
        self.fixed_below: Counter[str] = Counter()
        self.idle_below: Counter[str] = Counter()
        self._idle: Resources = {}
        self.line: tuple[Branch, ...] = (self,)  # Itself, then its ancestors.
        # What ClusterQueues' workloads take of its capability.
        self.visiting: Resources = {}
        self.wanted: Resources = {}
        self.share: Resources = {}
        self.allotment: Resources = {}

    def attach(self, child: Branch) -> Branch:
        child.parent = child.above = self
        child.line = (child, *self.line)
        self.children.append(child)
        self.below.append(child)
        return child

    def subtree(self) -> Iterator[Branch]:
        yield self
        for child in self.below:
            yield from child.subtree()

    def use(self, resource: str) -> int:
        return self.used.get((SHARED_FLAVOR, resource), 0)

    def idle_guarantee(self, resource: str) -> int:
        return self._idle.get(resource, 0)

    def add_up_guarantees(self) -> None:
        """Call once those of this subtree are final."""
        for child in self.guaranteed_below:
            child.add_up_guarantees()
            self.fixed_below.update(child.guarantee)
        for resource in self.guarantee:
            self._recount_idle(resource)

    def charge(self, usage: Usage, sign: int = 1) -> None:
        super().charge(usage, sign)
        self.follow_use(usage)

    def follow_use(self, usage: Usage) -> None:
        """Call after its use of these pools, and so that of its ancestors, has changed."""
        for branch in self.line if self.line[-1].guaranteed_below else ():
            for _, resource in usage:
                if branch.guarantee.get(resource):
                    branch._recount_idle(resource)

    def _recount_idle(self, resource: str) -> None:
        idle = max(self.guarantee[resource] - self.use(resource), self.idle_below[resource])
        if self.above:
            self.above.idle_below[resource] += idle - self.idle_guarantee(resource)
        self._idle[resource] = idle

    def fullness(self) -> float:
        """The most that it uses of its share of any resource."""
        return max((self.used[pool] / scale for pool, scale in self.scales()), default=0.0)

    def scales(self) -> list[tuple[Pool, float]]:
        """The pools that count for its fullness, each with the use at which it is full."""
        return [
            (pool, self.share.get(pool[1]) or self.allotment.get(pool[1]) or 0.5)
            for pool in self.used
            if self._is_scarce(pool[1])
        ]

    def _is_scarce(self, resource: str) -> bool:
        """Where it gets all that it asks for, its use tells nothing of who is behind."""
        return resource in self.share and self.share[resource] < self.wanted.get(resource, 0)

    def judged_on(self, usage: Usage, by_weight: bool) -> list[str]:
        """The resources of `usage` that decide whether it is within its share."""
        resources = [resource for _, resource in usage if resource in self.share]
        listed = [resource for resource in resources if resource in self.promised]
        if listed and self.spec and self.spec.deserved:
            return listed
        return [resource for resource in resources if resource != PODS] if by_weight else listed

    def want(self, resource: str) -> int:
        """Adds up the demand below it. Leaves have their own."""
        if self.below:
            self.wanted[resource] = sum(child.want(resource) for child in self.below)
        wanted = self.wanted.get(resource, 0)
        wanted = min(wanted, self.capability.get(resource, wanted))
        self.wanted[resource] = wanted = max(wanted, self.guarantee.get(resource, 0))
        return wanted

    def divide(self, resource: str, amount: int, by_weight: bool) -> None:
        """Guarantees come first, then `deserved`, then weights; each up to the demand."""
        wants = {child: n for child in self.below if (n := child.wanted[resource])}
        floors = {child: child.guarantee.get(resource, 0) for child in wants}
        shares = fill(amount, dict.fromkeys(wants, 0), floors, floors)
        promises = {child: child.promised.get(resource, 0) for child in wants}
        shares = fill(amount, shares, {c: min(n, wants[c]) for c, n in promises.items()}, promises)
        weights = {child: child.parts for child in wants}
        if by_weight:
            unlisted = {c: n for c, n in weights.items() if not c._lists(resource)}
            shares = fill(amount, shares, wants, unlisted)
        allotments = fill(amount, shares, wants, weights)
        for child in self.below:
            child.share[resource] = shares.get(child, 0)
            child.allotment[resource] = allotments.get(child, 0)
            if child.below:
                child.divide(resource, child.allotment[resource], by_weight)

    def _lists(self, resource: str) -> bool:
        return bool(self.spec and resource in self.spec.deserved and resource in self.promised)


def is_device(resource: str) -> bool:
    """Such as a GPU: anything but what every node has."""
    return resource not in _ORDINARY and not resource.startswith("hugepages-")


def devices_of(usage: Usage) -> Usage:
    return {pool: amount for pool, amount in usage.items() if is_device(pool[1])}


def fill(
    amount: int,
    floors: Mapping[Branch, int],
    ceilings: Mapping[Branch, int],
    weights: Mapping[Branch, int],
) -> dict[Branch, int]:
    """Raises one level until `amount` is spent. Each gets its weight times that, within bounds."""
    rising = [b for b, weight in weights.items() if weight and ceilings[b] > floors[b]]
    given, left = dict(floors), amount - sum(floors.values())
    if left <= 0 or not rising:
        return given
    if sum(ceilings[b] - floors[b] for b in rising) <= left:
        return given | {b: ceilings[b] for b in rising}
    level = _level(left, ((floors[b], ceilings[b], weights[b]) for b in rising))
    for b in rising:
        reached = weights[b] * level.numerator // level.denominator
        given[b] = max(floors[b], min(ceilings[b], reached))
    return given


def _level(left: int, vessels: Iterable[tuple[int, int, int]]) -> Fraction:
    """What is spent at a level is `fixed` plus `slope` times it, between two corners."""
    corners = [
        corner
        for floor, ceiling, weight in vessels
        for corner in ((floor / weight, weight, -floor), (ceiling / weight, -weight, ceiling))
    ]
    fixed = slope = 0
    for _, steeper, more in sorted(corners, key=lambda corner: corner[0]):
        if slope and fixed * abs(steeper) + slope * abs(more) >= left * abs(steeper):
            break
        fixed, slope = fixed + more, slope + steeper
    return Fraction(left - fixed, slope)
