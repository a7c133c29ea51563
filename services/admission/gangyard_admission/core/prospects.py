"""Cheap upper bounds on what a parked workload could get. Below them, a retry is pointless."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from gangyard.model.queues import VictimRule
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard_admission.core import books
from gangyard_admission.core.demand import Demand
from gangyard_admission.core.queues import Family, Queue
from gangyard_admission.core.quota_tree import Capped, Pool, Usage
from gangyard_admission.core.shared_tree import SharedLeaf


class Prospects:
    """Valid until the books change."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._beyond_share: Collection[SharedLeaf] | None = None
        self._borrowed: dict[Family, dict[int, Counter[Pool]]] = {}
        self._evictable: dict[tuple[Queue, int], tuple[Usage | None, Usage | None]] = {}

    def quota(self, queue: Queue, pool: Pool, priority: int) -> int:
        available = books.available(queue, pool)
        own, foreign = (
            usage.get(pool, 0) if usage else 0 for usage in self._victims(queue, priority)
        )
        if foreign and self._reclaims_only_nominal(queue):
            foreign = min(foreign, max(0, queue.total[pool] - queue.used[pool] - available))
        return available + own + foreign

    def room(self, queue: Queue, resource: str, priority: int) -> float:
        """What evictions could add to a node."""
        settings, victims = self._settings, self._victims(queue, priority)
        if victims == (None, None):
            return 0
        if (
            settings.transformations
            or settings.excluded_prefixes
            or settings.ignore_uncovered_resources
        ):
            # Their quota doesn't tell what they take from nodes.
            return float("inf")
        return sum(n for usage in victims if usage for (_, r), n in usage.items() if r == resource)

    def may_reclaim(self, queue: Queue, priority: int) -> bool:
        return self._victims(queue, priority)[1] is not None

    def must_borrow_to_reclaim(self, queue: Queue, priority: int, demand: Demand) -> bool:
        """Whether it would borrow on any flavors, in a queue that then may not reclaim."""
        if not self._reclaims_only_nominal(queue):
            return False
        own, counts = self._victims(queue, priority)[0] or {}, least_counts(demand)

        def borrows(flavor: str, amounts: Resources) -> bool:
            pools = (((flavor, resource), n) for resource, n in amounts.items() if n)
            return queue.would_borrow({pool: n - own.get(pool, 0) for pool, n in pools})

        return any(
            all(borrows(flavor.name, amounts) for flavor, unfit in slot.options if not unfit)
            for slot in demand.slots
            for amounts in [slot.amounts(counts)]
        )

    def may_take_share(self, leaf: SharedLeaf, usage: Usage, priority: int) -> bool:
        """Whether a SharedQueue's workload may have victims in others."""
        tree = leaf.tree
        if self._beyond_share is None:
            self._beyond_share = tree.standings.borrowers()
        if not (tree.sharing.reclaim and any(q is not leaf for q in self._beyond_share)):
            return False
        own = self._victims(leaf, priority)[0] or {}
        net = {pool: amount - own.get(pool, 0) for pool, amount in usage.items()}
        return bool(tree.entitling([leaf.branch], net))

    def may_preempt(self, queue: Queue, priority: int) -> bool:
        return self._victims(queue, priority)[0] is not None

    def _reclaims_only_nominal(self, queue: Queue) -> bool:
        borrowing = self._settings.share_rules or queue.spec.preemption.while_borrowing
        return not (borrowing or queue.family.root.height > 1)

    def _victims(self, queue: Queue, priority: int) -> tuple[Usage | None, Usage | None]:
        """What its possible victims hold, in its own queue and in others; None for no victims."""
        if (queue, priority) not in self._evictable:
            policy = queue.spec.preemption
            within = VictimRule.LOWER_OR_NEWER if queue.spares else policy.within_queue
            reclaims = policy.reclaim is not VictimRule.NEVER and not queue.shared
            self._evictable[queue, priority] = (
                _allowed(queue.priorities, within, priority),
                _allowed(self._of_borrowers(queue.family), policy.reclaim, priority)
                if reclaims
                else None,
            )
        return self._evictable[queue, priority]

    def _of_borrowers(self, family: Family) -> dict[int, Counter[Pool]]:
        if family not in self._borrowed:
            held = self._borrowed[family] = defaultdict(Counter)
            for queue in family.queues:
                if queue.holders and queue.borrows(queue.used):
                    for priority, usage in queue.priorities.items():
                        held[priority].update(usage)
        return self._borrowed[family]


def _allowed(held: Mapping[int, Usage], rule: VictimRule, priority: int) -> Usage | None:
    if rule is VictimRule.NEVER:
        return None
    ceiling = priority + (rule is VictimRule.LOWER_OR_NEWER)
    usages = [usage for level, usage in held.items() if rule is VictimRule.ANY or level < ceiling]
    if len(usages) <= 1:
        return usages[0] if usages else None
    total: Counter[Pool] = Counter()
    for usage in usages:
        total.update(usage)
    return total


def is_out_of_reach(queue: Queue, usage: Usage, priority: int, settings: Settings) -> bool:
    """Whether no victims could free this quota, if that shows without a look at other queues.

    It does where all that the queue may evict of its own is too little, and it may not reclaim.
    """
    policy = queue.spec.preemption
    if queue.shared or queue.spares or queue.family.stuck or type(usage) is Capped:
        return False
    reclaims = policy.reclaim is not VictimRule.NEVER and queue.parent is not None
    if reclaims and (settings.share_rules or policy.while_borrowing):
        return False
    # Where its side of the tree stays within its quota, it may reclaim even to borrow.
    if reclaims and (holder := queue.lowest_holder(usage)) and holder.parent:
        return False
    own = _allowed(queue.priorities, policy.within_queue, priority) or {}
    lacking = {pool: amount - own.get(pool, 0) for pool, amount in usage.items()}
    if reclaims and not queue.would_borrow(lacking):
        return False
    return any(amount > books.available(queue, pool) for pool, amount in lacking.items())


def least_counts(demand: Demand) -> tuple[int, ...]:
    sizes = demand.smaller_counts
    return demand.resized(sizes[0]) if sizes else demand.counts


def bottleneck(queue: Queue, demand: Demand) -> set[tuple[Pool, int]] | None:
    """Amounts of which one must become available, whatever flavors the other slots take."""
    counts = least_counts(demand)
    for slot in demand.slots:
        amounts = slot.amounts(counts).items()
        shortages = [
            [
                ((flavor.name, r), n)
                for r, n in amounts
                if n > books.available(queue, (flavor.name, r))
            ]
            for flavor, mismatch in slot.options
            if not mismatch
        ]
        if all(shortages):
            return {shortage for of_flavor in shortages for shortage in of_flavor}
    return None
