"""The family of SharedQueues: what its leaves may take, and what their shares are.

A capability and others' guarantees are hard limits. A share is none: it decides who goes first,
and who may evict whom. Where no hard limit applies, only the nodes do, and placement answers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gangyard.model.queues import (
    SHARED_FLAVOR,
    Flavor,
    SharedQueue,
    shared_key,
    shared_title,
)
from gangyard.model.reasons import ShareShort
from gangyard.model.resources import MAX_AMOUNT, PODS, Resources
from gangyard.model.settings import Entitlement, Sharing
from gangyard.model.wording import some
from gangyard_admission.core.branches import Branch, devices_of
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Family, Queue
from gangyard_admission.core.quota_tree import Capped, Pool, Usage
from gangyard_admission.core.shared_division import VAST, Division
from gangyard_admission.core.shared_watch import ShareWatch, Standings


class SharedTree:
    def __init__(self, sharing: Sharing, flavors: Mapping[str, Flavor]) -> None:
        self.sharing = sharing
        self.by_weight = sharing.entitlement is not Entitlement.DESERVED
        self.total: Resources = {}
        # What ClusterQueues have granted, and those of their workloads that leave a capability.
        self.outside: Usage = {}
        self.leaving_visitors: dict[Entry, None] = {}
        self.changed = False  # Whether any report may have, since the shell last asked.
        self._flavors = flavors
        self._asked: Counter[str] = Counter()  # By all leaves together.
        self._divided: Resources = {}  # The supplies that were last divided.
        self.watches: list[ShareWatch] = []
        self.replant(Branch(""))
        self._lay_out()
        self.standings = Standings(self)

    def replant(self, root: Branch) -> None:
        self.root = root
        self.family = Family(root)
        self.leaves: list[SharedLeaf] = []
        self.branches: dict[str, Branch] = {}
        # The leaves that have been charged, until the watches hear of it.
        self.charged: dict[SharedLeaf, None] = {}
        # Since the last refresh.
        self._demand_changes: dict[tuple[SharedLeaf, str], int] = {}
        self._is_laid_out = False

    def adopt(self, leaf: SharedLeaf) -> None:
        leaf.parent, leaf.family = leaf.branch, self.family
        leaf.branch.leaf = leaf
        leaf.branch.children.append(leaf)
        self.family.queues.append(leaf)
        self.leaves.append(leaf)
        self._is_laid_out = False

    def touch(self, key: str) -> None:
        """The work of this queue has changed."""
        self.changed |= key in self.branches

    def supply(self, resource: str) -> int:
        """What the nodes have, less what ClusterQueues have placed on them."""
        supply, flavors = self.total.get(resource, 0), self._flavors
        for (flavor, name), amount in self.outside.items():
            if name == resource and not (flavor in flavors and flavors[flavor].deferred):
                supply -= amount
        return supply if supply > 0 else 0

    def demand(self, leaf: SharedLeaf, amounts: Resources, sign: int) -> None:
        """A workload counts in full whether it runs or waits, so evictions change no share."""
        changes = self._demand_changes
        for resource, amount in amounts.items():
            leaf.wanted[resource] = leaf.wanted.get(resource, 0) + sign * amount
            changes[leaf, resource] = changes.get((leaf, resource), 0) + sign * amount
            self._asked[resource] += sign * amount

    def set_capability(self, branch: Branch, capability: Resources) -> None:
        self.refresh()
        branch.capability = capability
        self.division.follow_capability(branch)
        self._divided = {}
        self.refresh()

    def refresh(self) -> None:
        """Brings the shares up to date."""
        stale = {each for each, change in self._demand_changes.items() if change}
        self._demand_changes = {}
        supplies = {resource: self.supply(resource) for resource in self.total}
        if self._is_laid_out and not stale and supplies == self._divided:
            return
        fits = supplies.keys() == self.division.rows.keys() and self._was_vast == self._is_vast()
        if not (self._is_laid_out and fits):
            self._lay_out()
        for leaf, resource in stale:
            self.division.ask(leaf.branch, resource, leaf.wanted.get(resource, 0))
        asked = {resource for _, resource in stale}
        if due := {r: n for r, n in supplies.items() if r in asked or n != self._divided.get(r)}:
            self.changed |= self.division.divide(due)
        self._divided = supplies

    def _lay_out(self) -> None:
        """Makes a division for the branches and resources that there are now."""
        self._is_laid_out, self._was_vast = True, self._is_vast()
        self.division = Division(self.root, self.total, self.by_weight, self._was_vast)
        self._divided = {}
        for leaf in self.leaves:
            for resource, amount in leaf.wanted.items():
                self.division.ask(leaf.branch, resource, amount)
        for watch in self.watches:
            watch.restart()

    def _is_vast(self) -> bool:
        return any(max(n, self._asked[resource]) >= VAST for resource, n in self.total.items())

    def is_within(self, branches: Iterable[Branch], usage: Usage) -> bool:
        """Whether they all stay within their shares, with `usage` added."""
        for branch in branches:
            resources, share = branch.judged_on(usage, self.by_weight), branch.share
            if not resources:
                return False
            for r in resources:
                if branch.use(r) + usage[SHARED_FLAVOR, r] > share[r]:
                    return False
        return True

    def entitling(self, branches: Sequence[Branch], usage: Usage) -> Usage:
        """What of `usage` they have a right to: all of it, only its devices, or nothing.

        Devices outrank the rest. If any one resource would do, two queues could evict each other
        for ever, each for another resource.
        """
        if self.is_within(branches, usage):
            return usage
        devices = devices_of(usage)
        return devices if devices and self.is_within(branches, devices) else {}

    def unplannable(self, branch: Branch, resource: str, family: Family) -> int:
        """What other families' victims still take of a capability. Their end is not awaited."""
        amount = 0
        for entry in self.leaving_visitors:
            usage = entry.usage
            if entry.queue and entry.queue.family is not family and isinstance(usage, Capped):
                amount += usage.requests.get(resource, 0) * (branch in usage.branch.line)
        for entry in self.family.leaving if family is not self.family else ():
            if isinstance(entry.queue, SharedLeaf) and branch in entry.queue.branch.line:
                amount += entry.usage.get((SHARED_FLAVOR, resource), 0)
        return amount

    def taken(self, branch: Branch, resource: str, family: Family) -> int:
        """Of its capability, as a workload of that family must count it."""
        visiting = branch.visiting.get(resource, 0)
        return branch.use(resource) + visiting + self.unplannable(branch, resource, family)

    def limits(self, start: Branch, resource: str) -> list[Limit]:
        """Others' guarantees count only as far as they leave it its own."""
        limits = []
        idle = fixed = own_idle = own_fixed = 0
        child: Branch | None = None
        for branch in start.line:
            if guarantee := branch.guarantee.get(resource, 0):
                if child:
                    idle += branch.idle_below[resource] - child.idle_guarantee(resource)
                    fixed += branch.fixed_below[resource] - child.guarantee.get(resource, 0)
                if branch.above:
                    own_idle = max(own_idle, guarantee - branch.use(resource) - idle)
                    own_fixed = max(own_fixed, guarantee - fixed)
            child = branch
            if (ceiling := branch.capability.get(resource)) is not None:
                taken = self.taken(branch, resource, self.family)
                available = min(ceiling - taken, max(own_idle, ceiling - taken - idle))
            elif branch.above is None and fixed:
                ceiling = self.total.get(resource, 0)
                taken = ceiling - self.supply(resource) + branch.use(resource)
                available = max(own_idle, ceiling - taken - idle)
            else:
                continue
            maximum = max(own_fixed, ceiling - fixed)
            limits.append(Limit(min(available, maximum), maximum, branch, ceiling, taken, idle))
        return limits

    def reach(self, branch: Branch) -> Resources:
        """The most that it could use of the cluster."""
        capped = (resource for above in branch.line for resource in above.capability)
        return {
            r: min([self.total.get(r, 0), *(limit.maximum for limit in self.limits(branch, r))])
            for r in sorted({*self.total, *capped})
        }


class Limit(NamedTuple):
    """One ceiling over a leaf: a capability or, at the root, the cluster."""

    available: int
    maximum: int
    branch: Branch
    ceiling: int
    taken: int
    withheld: int


class SharedLeaf(Queue):
    """Where a SharedQueue's own workloads wait and are charged."""

    def __init__(self, name: str, tree: SharedTree) -> None:
        super().__init__(name)
        self.key = shared_key(name)
        namespace, _, own_name = self.key.rpartition("/")
        self.shared = SharedQueue(own_name, namespace)
        self.tree = tree
        self.branch = Branch(name)
        self.wanted: Resources = {}

    @property
    def branches(self) -> tuple[Branch, ...]:
        """From its own up to just below the root."""
        return self.branch.line[:-1]

    @property
    def title(self) -> str:
        return shared_title(self.key)

    def title_of(self, branch: Branch) -> str:
        """Of one of its branches."""
        if branch is self.branch:
            return self.title
        return shared_title(branch.spec.key) if branch.spec else f"Its level {branch.name}"

    def charge(self, usage: Usage, sign: int = 1) -> None:
        super().charge(usage, sign)
        self.tree.charged[self] = None
        self.branch.follow_use(usage)

    def available(self, pool: Pool) -> int:
        return min((limit.available for limit in self._limits(pool[1])), default=MAX_AMOUNT)

    def potential(self, pool: Pool) -> int:
        return min((limit.maximum for limit in self._limits(pool[1])), default=MAX_AMOUNT)

    def borrow_height(self, pool: Pool, amount: int) -> int:
        return 0

    def would_borrow(self, usage: Usage) -> bool:
        return not self.tree.is_within(self.branches, usage)

    def borrows(self, pools: Iterable[Pool]) -> bool:
        """Whether any of its workloads may be beyond its share."""
        branch, tree = self.branch, self.tree
        return any(
            not tree.is_within([branch], {pool: 0})
            for pool in pools
            if self.used[pool] and (pool[1] != PODS or PODS in branch.promised)
        )

    def _limits(self, resource: str) -> list[Limit]:
        return self.tree.limits(self.branch, resource)

    def shortage(self, pool: Pool, amount: int, available: int) -> ShareShort:
        resource = pool[1]
        endless = Limit(MAX_AMOUNT, MAX_AMOUNT, self.tree.root, MAX_AMOUNT, 0, 0)
        limits = self._limits(resource) or [endless]
        lowest = min(limits, key=lambda limit: limit.maximum)
        hopeless = amount > lowest.maximum
        limit = lowest if hopeless else min(limits, key=lambda limit: limit.available)
        line = self.branch.line
        guaranteed = [
            branch.spec.key
            for above in line[1 : line.index(limit.branch) + 1]
            for other in (above.guaranteed_below if hopeless or limit.withheld else ())
            if other not in line
            for branch in _named(other)
            if branch.spec and branch.guarantee.get(resource)
            if hopeless or branch.idle_guarantee(resource)
        ]
        return ShareShort(
            self.name,
            *pool,
            amount,
            available,
            self.used[pool],
            self.branch.share.get(resource, 0),
            lowest.maximum,
            limiter=limit.branch.spec.key if limit.branch.spec else "",
            ceiling=limit.ceiling,
            taken=limit.taken,
            withheld=limit.ceiling - limit.maximum if hopeless else limit.withheld,
            guaranteed_to=some(map(shared_title, guaranteed), 3),
        )


def _named(branch: Branch) -> list[Branch]:
    """The highest SharedQueues at or below it."""
    return [branch] if branch.spec else [each for b in branch.below for each in _named(b)]
