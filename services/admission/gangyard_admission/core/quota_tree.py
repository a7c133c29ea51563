"""Kueue's quota arithmetic, on a tree whose leaves are queues and whose inner nodes are cohorts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from gangyard.model.queues import Quota, ResourceGroup
from gangyard.model.resources import Resources

if TYPE_CHECKING:
    from gangyard_admission.core.branches import Branch
    from gangyard_admission.core.queues import Family
    from gangyard_admission.core.shared_tree import SharedTree

Pool = tuple[str, str]  # A flavor and a resource.
Usage = dict[Pool, int]

NO_QUOTA = Quota(0)


class Capped(Usage):
    """Usage of a ClusterQueue that also counts against the capabilities of a SharedQueue."""

    __slots__ = ("branch", "requests", "tree")

    def __init__(self, usage: Usage, tree: SharedTree, branch: Branch, requests: Resources) -> None:
        super().__init__(usage)
        self.tree, self.branch, self.requests = tree, branch, requests

    def visit(self, sign: int) -> None:
        for branch in self.branch.line:
            for resource, amount in self.requests.items():
                branch.visiting[resource] = branch.visiting.get(resource, 0) + sign * amount

    def excesses(self, family: Family) -> Iterator[tuple[Branch, str, int, int]]:
        """Each capability that it would exceed, with what it needs and what is taken of that."""
        for branch in self.branch.line:
            for resource, ceiling in branch.capability.items():
                if amount := self.requests.get(resource):
                    taken = self.tree.taken(branch, resource, family)
                    if taken + amount > ceiling:
                        yield branch, resource, amount, taken


class QuotaNode:
    """`total` is the node's own quota plus what its children lend, and `kept` the part of that
    which it does not lend on. `used` counts only what children use beyond what they keep."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.reset((), 1.0)

    def reset(self, groups: Iterable[ResourceGroup], weight: float) -> None:
        self.weight = weight
        self.parent: QuotaNode | None = None
        self.children: list[QuotaNode] = []
        self.height = 0
        self.quotas = {
            (flavor.flavor, resource): quota
            for group in groups
            for flavor in group.flavors
            for resource, quota in flavor.quotas.items()
        }
        self.total: Usage = defaultdict(int)
        self.kept: Usage = defaultdict(int)
        self.used: Usage = defaultdict(int)
        self._limits_lending = any(q.lending_limit is not None for q in self.quotas.values())
        self._potential: Usage = {}
        self._lendable: dict[str, int] | None = None

    def add_up(self) -> None:
        """Computes the totals of this subtree, once it is linked."""
        for pool, quota in self.quotas.items():
            self.total[pool] = quota.nominal
        for child in self.children:
            child.add_up()
            self.height = max(self.height, child.height + 1)
            for pool, amount in child.total.items():
                self.total[pool] += amount - child.kept[pool]
        for pool, quota in self.quotas.items():
            if quota.lending_limit is not None:
                self.kept[pool] = max(0, self.total[pool] - quota.lending_limit)

    def set_quota(self, pool: Pool, quota: Quota) -> None:
        """Of one queue in a tree that stays charged."""
        self.quotas[pool] = quota
        self._limits_lending |= quota.lending_limit is not None
        for node in self.path():
            own = node.quotas.get(pool, NO_QUOTA)
            lent = sum(child.total[pool] - child.kept[pool] for child in node.children)
            node.total[pool] = total = own.nominal + lent
            node.kept[pool] = 0 if own.lending_limit is None else max(0, total - own.lending_limit)
            if node.children:
                node.used[pool] = sum(max(0, c.used[pool] - c.kept[pool]) for c in node.children)
        node._forget_reach()

    def _forget_reach(self) -> None:
        self._potential, self._lendable = {}, None
        for child in self.children:
            child._forget_reach()

    def path(self) -> Iterator[QuotaNode]:
        """This node, then its ancestors."""
        node: QuotaNode | None = self
        while node:
            yield node
            node = node.parent

    def charge(self, usage: Usage, sign: int = 1) -> None:
        if type(usage) is Capped:
            usage.visit(sign)
        for pool, amount in usage.items():
            node: QuotaNode | None = self
            change = sign * amount
            while node is not None and change:
                used = node.used
                used[pool] = after = used[pool] + change
                if node._limits_lending and (kept := node.kept[pool]):
                    change = max(0, after - kept) - max(0, after - change - kept)
                node = node.parent

    def relief(self, usage: Usage, above: QuotaNode) -> Usage:
        """How much less this node, or an ancestor, would use without `usage` here."""
        node = self
        while node is not above and node.parent:
            if node._limits_lending:
                usage = {p: min(n, max(0, node.used[p] - node.kept[p])) for p, n in usage.items()}
            node = node.parent
        return usage

    def available(self, pool: Pool) -> int:
        """What could be taken now. Negative after a quota was lowered below its use."""
        if self.parent is None:
            return self.total[pool] - self.used[pool]
        reach = self.parent.available(pool)
        if self._limits_lending:
            reach += self._unlent(pool)
        limit = self.quotas.get(pool, NO_QUOTA).borrowing_limit
        return reach if limit is None else min(reach, self.total[pool] - self.used[pool] + limit)

    def potential(self, pool: Pool) -> int:
        """What could be taken if nothing ran anywhere."""
        if pool not in self._potential:
            reach = self.total[pool]
            if self.parent:
                limit = self.quotas.get(pool, NO_QUOTA).borrowing_limit
                from_above = self.kept[pool] + self.parent.potential(pool)
                reach = from_above if limit is None else min(from_above, reach + limit)
            self._potential[pool] = reach
        return self._potential[pool]

    def lendable(self, resource: str) -> int:
        """What this cohort could hand down of a resource, over all flavors."""
        if self._lendable is None:
            self._lendable = defaultdict(int)
            *_, root = self.path()
            for pool in list(root.total):
                self._lendable[pool[1]] += self.potential(pool)
        return self._lendable[resource]

    def borrows(self, pools: Iterable[Pool]) -> bool:
        used, total = self.used, self.total
        for pool in pools:  # noqa: SIM110  # A generator would take twice as long.
            if used[pool] > total[pool]:
                return True
        return False

    def lowest_holder(self, usage: Usage) -> QuotaNode | None:
        """The nearest node on the way up that has room for `usage` without borrowing."""
        for node in self.path():
            if all(node.used[pool] + amount <= node.total[pool] for pool, amount in usage.items()):
                return node
            usage = {pool: max(0, amount - node._unlent(pool)) for pool, amount in usage.items()}
        return None

    def borrow_height(self, pool: Pool, amount: int) -> int:
        """How far up the tree a request reaches: 0 if it borrows nothing."""
        node = self
        while node.parent is not None and node.used[pool] + amount > node.total[pool]:
            if node._limits_lending:
                amount = max(0, amount - node._unlent(pool))
            node = node.parent
        return 0 if node is self else node.height

    def _unlent(self, pool: Pool) -> int:
        return max(0, self.kept[pool] - self.used[pool])
