"""Cheap upper bounds on what a parked workload could get. Below them, a retry is pointless."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from math import inf

from gangyard.model.devices import CARD_RESOURCES
from gangyard.model.queues import VictimRule
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard_admission.core import books, grants
from gangyard_admission.core.demand import Demand
from gangyard_admission.core.entry import Entry, gang_of
from gangyard_admission.core.needs import Pods
from gangyard_admission.core.queues import Family, Queue
from gangyard_admission.core.quota_tree import Capped, Pool, Usage
from gangyard_admission.core.shared_tree import SharedLeaf


class Prospects:
    """Valid until the books change."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._beyond_share: Collection[SharedLeaf] | None = None
        self._borrowed: dict[Family, dict[int, Counter[Pool]]] = {}
        self._quotas: dict[tuple[Queue, Pool, int], int] = {}
        self._own_victims: dict[tuple[Queue, int], Usage | None] = {}
        self._foreign_victims: dict[tuple[Family, VictimRule, int], Usage | None] = {}
        self._pods_instead: dict[tuple[Queue, str, int, int], int] = {}

    def quota(self, queue: Queue, pool: Pool, priority: int) -> int:
        if (amount := self._quotas.get((queue, pool, priority))) is None:
            amount = books.available(queue, pool)
            only_nominal = self._reclaims_only_nominal(queue)
            lent = queue.total[pool] - queue.used[pool] - amount
            if (lent > 0 or not only_nominal) and (foreign := self._foreign(queue, priority)):
                amount += min(foreign.get(pool, 0), lent) if only_nominal else foreign.get(pool, 0)
            if own := self._own(queue, priority):
                amount += own.get(pool, 0)
            self._quotas[queue, pool, priority] = amount
        return amount

    def room(self, queue: Queue, resource: str, priority: int) -> float:
        """What evictions could add to a node."""
        victims = self._own(queue, priority), self._foreign(queue, priority)
        if victims == (None, None):
            return 0
        if not self._quota_is_requests():
            return inf
        return sum(n for usage in victims if usage for (_, r), n in usage.items() if r == resource)

    def pods_in_place_of_own(self, queue: Queue, pods: Pods, priority: int) -> int:
        """How many more of their kind could have room after evictions in their own queue."""
        if not pods.kind or self._own(queue, priority) is None:
            return 0
        if (key := (queue, pods.resource, pods.each, priority)) not in self._pods_instead:
            rule = _rule_within(queue)
            victims = (each for each in queue.holders if _yields(each.priority, rule, priority))
            self._pods_instead[key] = pods_in_place_of(victims, pods)
        return self._pods_instead[key]

    def pods_within_nominal(self, queue: Queue, pods: Pods, priority: int) -> float:
        """How many it could have without borrowing."""
        resource, each = pods.resource, max(pods.each, pods.least)
        if not each or resource in CARD_RESOURCES or not self._quota_is_requests():
            return inf
        own = self._own(queue, priority) or {}
        return max(
            (
                (queue.total[pool] - queue.used[pool] + own.get(pool, 0)) // each
                for pool in queue.quotas
                if pool[1] == resource
            ),
            default=inf,
        )

    def pods_that_may_reclaim(self, queue: Queue, pods: Pods, priority: int) -> float:
        only_nominal = self._reclaims_only_nominal(queue)
        return self.pods_within_nominal(queue, pods, priority) if only_nominal else inf

    def may_reclaim(self, queue: Queue, priority: int) -> bool:
        return self._foreign(queue, priority) is not None

    def must_borrow_to_reclaim(self, queue: Queue, priority: int, demand: Demand) -> bool:
        """Whether it would borrow on any flavors, in a queue that then may not reclaim."""
        if not self._reclaims_only_nominal(queue):
            return False
        own, counts = self._own(queue, priority) or {}, least_counts(demand)

        def borrows(flavor: str, amounts: Resources) -> bool:
            pools = (((flavor, resource), n) for resource, n in amounts.items() if n)
            return queue.would_borrow({pool: n - own.get(pool, 0) for pool, n in pools})

        return any(
            all(borrows(flavor.name, amounts) for flavor, unfit in slot.options if not unfit)
            for slot in demand.slots
            for amounts in [slot.amounts(counts)]
        )

    def has_rivals(self, leaf: SharedLeaf) -> bool:
        """Whether another SharedQueue has work beyond its share that could be reclaimed."""
        tree = leaf.tree
        if self._beyond_share is None:
            self._beyond_share = tree.standings.borrowers()
        return tree.sharing.reclaim and any(q is not leaf for q in self._beyond_share)

    def is_entitled(self, leaf: SharedLeaf, usage: Usage, priority: int) -> bool:
        """Whether a SharedQueue's workload may have victims among its rivals."""
        net = self.less_own_victims(leaf, usage, priority)
        return bool(leaf.tree.entitling([leaf.branch], net))

    def less_own_victims(self, queue: Queue, usage: Usage, priority: int) -> Usage:
        own = self._own(queue, priority) or {}
        return {pool: amount - own.get(pool, 0) for pool, amount in usage.items()}

    def may_preempt(self, queue: Queue, priority: int) -> bool:
        return self._own(queue, priority) is not None

    def _reclaims_only_nominal(self, queue: Queue) -> bool:
        borrowing = self._settings.share_rules or queue.spec.preemption.while_borrowing
        return not (borrowing or queue.family.root.height > 1)

    def _quota_is_requests(self) -> bool:
        """Whether the quota of workloads tells what they take from nodes."""
        settings = self._settings
        return not (
            settings.transformations
            or settings.excluded_prefixes
            or settings.ignore_uncovered_resources
        )

    def _own(self, queue: Queue, priority: int) -> Usage | None:
        """What its possible victims in its own queue hold; None for no victims."""
        if (key := (queue, priority)) not in self._own_victims:
            self._own_victims[key] = _allowed(queue.priorities, _rule_within(queue), priority)
        return self._own_victims[key]

    def _foreign(self, queue: Queue, priority: int) -> Usage | None:
        """The same in the queues of its family that borrow."""
        rule = queue.spec.preemption.reclaim
        if rule is VictimRule.NEVER or queue.shared:
            return None
        if (key := (queue.family, rule, priority)) not in self._foreign_victims:
            self._foreign_victims[key] = _allowed(self._of_borrowers(queue.family), rule, priority)
        return self._foreign_victims[key]

    def _of_borrowers(self, family: Family) -> dict[int, Counter[Pool]]:
        if family not in self._borrowed:
            held = self._borrowed[family] = defaultdict(Counter)
            for queue in family.queues:
                if queue.holders and queue.borrows(queue.used):
                    for priority, usage in queue.priorities.items():
                        held[priority].update(usage)
        return self._borrowed[family]


def pods_in_place_of(victims: Iterable[Entry], pods: Pods) -> int:
    """The most of their kind that could have the room of these gangs, spare pods included."""
    total = 0
    for gang in set(map(gang_of, victims)):
        assert gang.record.status.grant
        for pod_set, part in grants.parts_of(gang.record, gang.record.status.grant):
            # Even a pod slot may be all that a node lacks for one.
            each = max(1, -(-pod_set.requests.get(pods.resource, 0) // pods.each))
            total += each * max(part.count, len(part.nodes))
    return total


def _rule_within(queue: Queue) -> VictimRule:
    return VictimRule.LOWER_OR_NEWER if queue.spares else queue.spec.preemption.within_queue


def _yields(level: int, rule: VictimRule, priority: int) -> bool:
    if rule is VictimRule.LOWER_OR_NEWER:
        return level <= priority
    return level < priority or rule is VictimRule.ANY


def _allowed(held: Mapping[int, Usage], rule: VictimRule, priority: int) -> Usage | None:
    if rule is VictimRule.NEVER:
        return None
    usages = [usage for level, usage in held.items() if _yields(level, rule, priority)]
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
