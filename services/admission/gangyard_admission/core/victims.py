"""Whom a workload may evict, and the fewest of them that free its quota.

The rules of an order of eviction are in reclaim.py, fair_victims.py and shared_victims.py.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from gangyard.model.queues import PreemptionPolicy, VictimRule
from gangyard.model.workloads import PreemptionGround, Workload
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry, Spare, Tenure
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Pool, Usage

NO_PREEMPTION = PreemptionPolicy()
MAX_FUTILE_PREEMPTIONS = 3

Victims = dict[Entry, PreemptionGround]

# Looking up an enum's member is slow, and these are read for every holder.
_HOLDS, _CLAIMS, _ANY = Tenure.HOLDS, Tenure.CLAIMS, VictimRule.ANY
_LOWER_OR_NEWER, _NEVER = VictimRule.LOWER_OR_NEWER, VictimRule.NEVER


def rights_of(record: Workload, queue: Queue) -> PreemptionPolicy | None:
    """None if it may not even take spare pods.

    The limit is what makes evictions stop, whatever loop the policies allow.
    """
    best_effort = not any(pod_set.requests for pod_set in record.spec.pod_sets)
    if best_effort or record.status.futile_preemptions >= MAX_FUTILE_PREEMPTIONS:
        return None
    return queue.spec.preemption


def outranks(preemptor: Entry, holder: Entry, rule: VictimRule, same_queue: bool) -> bool:
    lead = preemptor.priority - holder.priority
    # Whatever the policy, spare pods yield to their own queue's gangs.
    if rule is _ANY or (same_queue and lead >= 0 and isinstance(holder, Spare)):
        return True
    if rule is _LOWER_OR_NEWER and not lead:
        return holder.order[1:] > preemptor.order[1:]
    return rule is not _NEVER and lead > 0


def loss_of(holder: Entry) -> int:
    """A claim has no work to lose, and a spare pod stops no gang. Then Kueue's order applies."""
    return 0 if holder.tenure is _CLAIMS else 1 if isinstance(holder, Spare) else 2


def started_at(holder: Entry, now: int) -> int | None:
    """None if nothing of it runs. A grant that a batch has only assumed counts as made."""
    if grant := holder.record.status.grant:
        return grant.admitted_at
    flavors = {flavor for flavor, _ in holder.usage}
    rules = books.queue_of(holder).spec.checks
    return None if any(not r.flavors or flavors.intersection(r.flavors) for r in rules) else now


def protected_until(holder: Entry, now: int) -> int:
    """The end of its minimum run time; 0 if it has none."""
    least_ms, grant = books.queue_of(holder).spec.timing.min_run_ms, holder.record.status.grant
    if not least_ms or isinstance(holder, Spare) or (grant and grant.guest):
        return 0
    return 0 if (start := started_at(holder, now)) is None else start + least_ms


def grace_of(holder: Entry, now: int) -> int:
    """How long it may run on once it is preempted."""
    grace_ms = books.queue_of(holder).spec.timing.checkpoint_grace_ms
    if not grace_ms or isinstance(holder, Spare) or started_at(holder, now) is None:
        return 0
    grant = holder.record.status.grant
    return 0 if grant and grant.guest else grace_ms


def _newest_first(holder: Entry) -> tuple[object, ...]:
    pod = (-holder.rank, holder.pod_set) if isinstance(holder, Spare) else ()
    return -holder.reserved_at, -holder.record.sequence, holder.record.uid, pod


@dataclass(slots=True)
class Need:
    """`contested` are the pools to make space in. `score` is admission fair sharing's.

    `protected` collects those that only their minimum run time has saved, with its end. `ties`
    orders the holders that the policy ranks alike, in place of newest first. A `hurried` one takes
    no victim that has a grace period. `ranks` are remembered, so a need serves one search.
    `memo` is shared by a contender's needs, so what is kept there must be checked before its use.
    """

    entry: Entry
    queue: Queue
    rights: PreemptionPolicy
    usage: Usage
    contested: tuple[Pool, ...]
    score: Callable[[Entry], float]
    for_room: bool = False
    now: int = 0
    protected: dict[Entry, int] = field(default_factory=dict)
    ties: Mapping[Entry, int] = field(default_factory=dict)
    hurried: bool = False
    memo: dict[object, Any] = field(default_factory=dict)
    ranks: dict[Entry, tuple[object, ...]] = field(default_factory=dict)

    def candidates_in(self, queue: Queue) -> list[Entry]:
        """The holders that the policy allows it to evict, in no particular order."""
        own = queue is self.queue
        rule = self.rights.within_queue if own else self.rights.reclaim
        lowest, priority = min(queue.priorities, default=None), self.entry.priority
        if lowest is None or (rule is not VictimRule.ANY and lowest > priority):
            return []
        holders: Iterable[Entry] = queue.holders
        if rule is VictimRule.NEVER or (rule is VictimRule.LOWER_PRIORITY and lowest == priority):
            holders = queue.spares if own else ()
        # Flavors may share nodes, so its own queue's holders can be in the way on any.
        anywhere = own and self.for_room
        allowed = [
            holder
            for holder in holders
            if (rule is _ANY or outranks(self.entry, holder, rule, own))
            and (anywhere or not holder.usage.keys().isdisjoint(self.contested))
            # Dropping a plan that is not yet durable would bring its victims back.
            and (holder.tenure is _HOLDS or holder.state_is_durable)
        ]
        if self.hurried:
            allowed = [holder for holder in allowed if not grace_of(holder, self.now)]
        if not queue.spec.timing.min_run_ms:
            return allowed
        now = self.now
        young = {each: end for each in allowed if (end := protected_until(each, now)) > now}
        self.protected.update(young)
        return [holder for holder in allowed if holder not in young]

    def rank(self, holder: Entry) -> tuple[object, ...]:
        """The policy's own order, and then who is gone soonest."""
        if (rank := self.ranks.get(holder)) is None:
            own = holder.queue is self.queue
            score = -self.score(holder) if own else 0.0
            rank = loss_of(holder), own, score, holder.priority, grace_of(holder, self.now)
            self.ranks[holder] = rank
        return rank

    def in_order(self, holders: Iterable[Entry]) -> list[Entry]:
        """By rank, then by `ties`, then the newest first."""
        ordered = sorted(holders, key=_newest_first)
        if ties := self.ties:
            last = len(ties)
            ordered.sort(key=lambda holder: ties.get(holder, last))
        # There are few ranks, and comparing thousands of equal tuples is slow.
        alike: dict[tuple[object, ...], list[Entry]] = defaultdict(list)
        for holder in ordered:
            alike[self.rank(holder)].append(holder)
        return [holder for rank in sorted(alike) for holder in alike[rank]]

    def is_met(self, may_borrow: bool) -> bool:
        if not may_borrow and self.queue.would_borrow(self.usage):
            return False
        return books.fits(self.queue, self.usage)


class Sweep(Protocol):
    """One order in which to evict. Whether a holder may go can depend on who went before it."""

    may_borrow: bool

    def run(
        self, trial: books.Trial, among: Container[Entry] | None = None
    ) -> Iterator[tuple[Entry, PreemptionGround]]:
        """Lifts each further victim, and yields it."""

    def eligible(self, trial: books.Trial) -> list[Entry]:
        """Those that could each be the next victim, in order."""

    def permits_borrowing(self, victims: Container[Entry]) -> bool:
        """Whether these victims may go even for a preemptor that then borrows."""


def free_quota(need: Need, sweep: Sweep, trial: books.Trial) -> Victims | None:
    """Leaves the victims lifted."""
    victims: Victims = {}
    steps = sweep.run(trial)
    while not need.is_met(sweep.may_borrow):
        step = next(steps, None)
        if step is None:
            return None
        victims[step[0]] = step[1]
    for spared in spare(need, sweep.may_borrow, trial, list(victims)[:-1]):
        del victims[spared]
    return victims


def with_their_spares(victims: Victims) -> Victims:
    """Spare pods go with their gang, and come before it."""
    return {
        spare: ground
        for victim, ground in victims.items()
        for spare in victim.spares.values()
        if spare.tenure is Tenure.HOLDS
    } | victims


def fewest_victims(need: Need, sweep: Sweep) -> Victims | None:
    with books.Trial() as trial:
        victims = free_quota(need, sweep, trial)
        # Staying within nominal is the price of reclaiming. If nothing is reclaimed after all,
        # nobody should be evicted to pay it.
        if victims and not sweep.may_borrow and sweep.permits_borrowing(victims):
            for spared in spare(need, True, trial, list(victims)):
                del victims[spared]
        return victims and with_their_spares(victims)


def spare(need: Need, may_borrow: bool, trial: books.Trial, victims: list[Entry]) -> list[Entry]:
    """Puts back, from the last, each victim that the quota does not need; returns those."""
    spared = []
    for victim in reversed(victims):
        if isinstance(victim, Spare) and victim.gang in trial.lifted:
            continue
        trial.put_back(victim)
        if need.is_met(may_borrow):
            spared.append(victim)
        else:
            trial.lift(victim)
    return spared[::-1]
