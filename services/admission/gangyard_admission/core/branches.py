"""The inner nodes of the quota tree that SharedQueues form."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gangyard.model.queues import SHARED_FLAVOR, SharedQueue
from gangyard.model.resources import CPU, PODS, Resources
from gangyard_admission.core.quota_tree import Pool, QuotaNode, Usage

if TYPE_CHECKING:
    from gangyard_admission.core.shared_division import Division
    from gangyard_admission.core.shared_tree import SharedLeaf

_ORDINARY = (CPU, "memory", "ephemeral-storage", PODS)


class Branch(QuotaNode):
    """A SharedQueue or, without `spec`, a level that only groups others.

    `guarantee` and `promised` are what counts of its guarantee and its `deserved`.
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
        self.parents_below: list[Branch] = []  # Those with children of their own.
        self.leaf: SharedLeaf | None = None
        # No queue at or below it has a higher one.
        self.best_priority = max(0, spec.priority) if spec else 0
        self.guaranteed_below: list[Branch] = []
        # The sums of its children's guarantees, and of the parts of those that are not in use.
        self.fixed_below: Counter[str] = Counter()
        self.idle_below: Counter[str] = Counter()
        self._idle: Resources = {}
        self.line: tuple[Branch, ...] = (self,)  # Itself, then its ancestors.
        # What ClusterQueues' workloads take of its capability.
        self.visiting: Resources = {}
        self.division: Division | None = None

    @property
    def wanted(self) -> Resources:
        """The demand in it and below it, up to its capability; at least its guarantee."""
        return self.division.wanted[self] if self.division else {}

    @property
    def share(self) -> Resources:
        """What it may reclaim up to, as of the tree's last refresh."""
        return self.division.share[self] if self.division else {}

    @property
    def allotment(self) -> Resources:
        """Its share, and its part of what nobody has a share in."""
        return self.division.allotment[self] if self.division else {}

    def attach(self, child: Branch) -> Branch:
        child.parent = child.above = self
        child.line = (child, *self.line)
        self.children.append(child)
        if self.above and not self.below:
            self.above.parents_below.append(self)
        self.below.append(child)
        for branch in self.line:
            branch.best_priority = max(branch.best_priority, child.best_priority)
        return child

    def subtree(self) -> Iterator[Branch]:
        yield self
        for child in self.below:
            yield from child.subtree()

    def use(self, resource: str) -> int:
        return self.used.get((SHARED_FLAVOR, resource), 0)

    def under_capability(self, resource: str) -> float:
        """What its own work leaves of it."""
        return self.capability.get(resource, math.inf) - self.use(resource)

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

    def scales(self) -> list[tuple[Pool, float]]:
        """The pools that count for its fullness, each with the use at which it is full."""
        scales = self.division.scale[self] if self.division else {}
        return [(pool, n) for pool in self.used if (n := scales.get(pool[1], math.inf)) < math.inf]

    def judged_on(self, usage: Usage, by_weight: bool) -> list[str]:
        """The resources of `usage` that decide whether it is within its share."""
        share = self.share
        resources = [resource for _, resource in usage if resource in share]
        listed = [resource for resource in resources if resource in self.promised]
        if listed and self.spec and self.spec.deserved:
            return listed
        return [resource for resource in resources if resource != PODS] if by_weight else listed

    @property
    def may_be_reclaimed_from(self) -> bool:
        """By anyone outside it. A tenant can't keep other namespaces off."""
        return self.spec is None or self.spec.reclaimable or self.tenant

    def lists(self, resource: str) -> bool:
        """Whether its `deserved` has that resource, of which it then gets nothing by weight."""
        return bool(self.spec and resource in self.spec.deserved and resource in self.promised)


def is_device(resource: str) -> bool:
    """Such as a GPU: anything but what every node has."""
    return resource not in _ORDINARY and not resource.startswith("hugepages-")


def devices_of(usage: Usage) -> Usage:
    return {pool: amount for pool, amount in usage.items() if is_device(pool[1])}
