"""Whom a workload may evict, and how they rank.

The rules of an order of eviction are in reclaim.py, fair_victims.py and shared_victims.py.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import attrgetter
from typing import Any, Protocol

from gangyard.model.placement import ReservationId
from gangyard.model.queues import PreemptionPolicy, VictimRule
from gangyard.model.workloads import PreemptionGround, Workload
from gangyard_admission.core import books
from gangyard_admission.core.entry import CLAIMS, HOLDS, Entry, Spare
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Pool, Usage

NO_PREEMPTION = PreemptionPolicy()
MAX_FUTILE_PREEMPTIONS = 3
_LONGEST_STRETCH = 64

Victims = dict[Entry, PreemptionGround]
Rank = tuple[int, bool, float, int, int]

# Looking up an enum's member is slow, and these are read for every holder.
_ANY, _LOWER_OR_NEWER, _NEVER = VictimRule.ANY, VictimRule.LOWER_OR_NEWER, VictimRule.NEVER

_requests = attrgetter("requests")


def rights_of(record: Workload, queue: Queue) -> PreemptionPolicy | None:
    """None if it may not even take spare pods.

    The limit is what makes evictions stop, whatever loop the policies allow.
    """
    best_effort = not any(map(_requests, record.spec.pod_sets))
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
    return 0 if holder.tenure is CLAIMS else 1 if isinstance(holder, Spare) else 2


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
    record = holder.record
    return -holder.reserved_at, -record.sequence, record.uid, pod


class Findings:
    """What one preemptor's searches have worked out about holders. Valid until the books change.

    `by_rank` has holders in groups of one rank, each newest first. The costs are lost_work.py's,
    `named` and `picks` are room_victims.py's, and `rivals` is shared_victims.py's.
    """

    def __init__(self) -> None:
        self.candidates: dict[tuple[Queue, tuple[Pool, ...] | None], list[Entry]] = {}
        self.by_rank: dict[tuple[Entry, ...], list[list[Entry]]] = {}
        self.ranks: dict[Entry, Rank] = {}
        self.costs: dict[Entry, int] = {}
        self.unit_costs: dict[Entry, float] = {}
        self.named: dict[ReservationId, Entry] = {}
        self.picks: dict[tuple[frozenset[Entry], tuple[Entry, ...]], list[Entry]] = {}
        self.rivals: tuple[object, dict[Entry, Any]] = None, {}
        self.alike = books.Alike().__getitem__


@dataclass(slots=True)
class Need:
    """`contested` are the pools to make space in. `score` is admission fair sharing's, if in use.

    `protected` collects those that only their minimum run time has saved, with its end. `ties`
    has a place for every holder, and orders those that the policy ranks alike, in place of newest
    first. A `hurried` one takes no victim that has a grace period.
    """

    entry: Entry
    queue: Queue
    rights: PreemptionPolicy
    usage: Usage
    contested: tuple[Pool, ...]
    score: Callable[[Entry], float] | None = None
    for_room: bool = False
    now: int = 0
    protected: dict[Entry, int] = field(default_factory=dict)
    ties: Mapping[Entry, int] | None = None
    hurried: bool = False
    findings: Findings = field(default_factory=Findings)

    def trial(self, lifted: Iterable[Entry] = ()) -> books.Trial:
        return books.Trial(lifted, self.findings.alike)

    def candidates_in(self, queue: Queue) -> list[Entry]:
        """The holders that the policy allows it to evict, in no particular order."""
        own = queue is self.queue
        rule = self.rights.within_queue if own else self.rights.reclaim
        lowest, priority = min(queue.priorities, default=None), self.entry.priority
        if lowest is None or (rule is not _ANY and lowest > priority):
            return []
        # Flavors may share nodes, so its own queue's holders can be in the way on any.
        pools = None if own and self.for_room else self.contested
        if (allowed := self.findings.candidates.get((queue, pools))) is None:
            holders: Iterable[Entry] = queue.holders
            if rule is _NEVER or (rule is VictimRule.LOWER_PRIORITY and lowest == priority):
                holders = queue.spares if own else ()
            if rule is _NEVER or (rule is not _ANY and max(queue.priorities) >= priority):
                holders = [each for each in holders if outranks(self.entry, each, rule, own)]
            allowed = [
                holder
                for holder in holders
                if (pools is None or not holder.usage.keys().isdisjoint(pools))
                and (holder.tenure is HOLDS or holder.may_be_overtaken)
            ]
            allowed = self.findings.candidates[queue, pools] = self._in_time(queue, allowed)
        return allowed

    def _in_time(self, queue: Queue, holders: list[Entry]) -> list[Entry]:
        now = self.now
        if self.hurried:
            holders = [holder for holder in holders if not grace_of(holder, now)]
        if not queue.spec.timing.min_run_ms:
            return holders
        young = {each: end for each in holders if (end := protected_until(each, now)) > now}
        self.protected.update(young)
        return [holder for holder in holders if holder not in young]

    def in_order(self, holders: Iterable[Entry]) -> list[Entry]:
        """By rank, then by `ties`, then the newest first. It notes their ranks in `findings`."""
        holders = tuple(holders)
        if (groups := self.findings.by_rank.get(holders)) is None:
            groups = self.findings.by_rank[holders] = self._by_rank(holders)
        if self.ties is not None:
            groups = [sorted(group, key=self.ties.__getitem__) for group in groups]
        return list(chain.from_iterable(groups))

    def _by_rank(self, holders: Iterable[Entry]) -> list[list[Entry]]:
        """The policy's own order, and then who is gone soonest."""
        # There are few ranks, and comparing thousands of equal tuples is slow.
        groups: dict[Rank, list[Entry]] = defaultdict(list)
        for holder in sorted(holders, key=_newest_first):
            own = holder.queue is self.queue
            score = -self.score(holder) if own and self.score else 0.0
            rank = loss_of(holder), own, score, holder.priority, grace_of(holder, self.now)
            groups[rank].append(holder)
        for rank, group in groups.items():
            self.findings.ranks |= dict.fromkeys(group, rank)
        return [groups[rank] for rank in sorted(groups)]

    def is_met(self, may_borrow: bool) -> bool:
        """Lifting a holder never makes this false, and putting one back never makes it true."""
        if not may_borrow and self.queue.would_borrow(self.usage):
            return False
        return books.fits(self.queue, self.usage)


class Sweep(Protocol):
    """One order in which to evict. Whether a holder may go can depend on who went before it."""

    may_borrow: bool

    def run(self, trial: books.Trial, among: Collection[Entry] | None = None) -> Iterator[Victims]:
        """Lifts the next victim, or several, and yields them."""

    def eligible(self, trial: books.Trial) -> list[Entry]:
        """Those that could each be the next victim, in order."""

    def permits_borrowing(self, victims: Collection[Entry]) -> bool:
        """Whether these victims may go even for a preemptor that then borrows."""


def all_of(steps: Iterable[Victims]) -> Victims:
    victims: Victims = {}
    for step in steps:
        victims |= step
    return victims


def only_among(entries: Iterable[Entry], among: Collection[Entry] | None) -> Iterable[Entry]:
    return entries if among is None else islice(filter(among.__contains__, entries), len(among))


def stretches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """One at a time at first, and more at once the more there have been."""
    entries, done = iter(entries), 0
    while stretch := list(islice(entries, stretch_after(done))):
        yield stretch
        done += len(stretch)


def stretch_after(done: int) -> int:
    return min(done // 4, _LONGEST_STRETCH) or 1
