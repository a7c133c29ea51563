"""Who is charged for what.

The quota tree counts the cluster as it will be once all evictions are over: preemptors that
still wait (they *claim*) are in it, and victims that still run (they *leave*) are not. Decisions
are made on that view, so freed quota is already the preemptor's. A workload starts only if it
also fits the cluster as it is now, so a victim's quota is not handed out until it has gone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from gangyard_admission.core.branches import Branch
from gangyard_admission.core.entry import CLAIMS, LEAVES, Entry, Spare, Tenure
from gangyard_admission.core.queues import HEADS, Queue
from gangyard_admission.core.quota_tree import Capped, Pool, Usage


def enter(entry: Entry, queue: Queue, usage: Usage, tenure: Tenure) -> None:
    entry.queue, entry.usage, entry.tenure = queue, usage, tenure
    family = queue.family
    if tenure is LEAVES:
        family.leaving[entry] = None
        if type(usage) is Capped:
            usage.tree.leaving_visitors[entry] = None
        return
    queue.charge(usage)
    queue.holders[entry] = None
    _count(queue, entry, 1)
    if tenure is CLAIMS:
        family.claims[entry] = None
    elif isinstance(entry, Spare):
        queue.spares[entry] = None


def strike(entry: Entry) -> None:
    """Undoes `enter`. The record's priority must not have changed in between."""
    queue = queue_of(entry)
    family = queue.family
    if entry.tenure is LEAVES:
        del family.leaving[entry]
        family.stuck.pop(entry, None)
        if type(entry.usage) is Capped:
            del entry.usage.tree.leaving_visitors[entry]
    else:
        queue.charge(entry.usage, -1)
        del queue.holders[entry]
        family.claims.pop(entry, None)
        queue.spares.pop(entry, None)
        _count(queue, entry, -1)
    entry.queue, entry.usage, entry.tenure = None, {}, None


def _count(queue: Queue, entry: Entry, sign: int) -> None:
    held = queue.priorities.setdefault(entry.priority, {HEADS: 0})
    held[HEADS] += sign
    for pool, amount in entry.usage.items():
        held[pool] = held.get(pool, 0) + sign * amount
    if not held[HEADS]:
        del queue.priorities[entry.priority]
    _count_outside(queue, entry.usage, sign)


def _count_outside(queue: Queue, usage: Usage, sign: int) -> None:
    if (outside := queue.outside) is not None:
        for pool, amount in usage.items():
            outside[pool] = outside.get(pool, 0) + sign * amount


def queue_of(entry: Entry) -> Queue:
    assert entry.queue, f"{entry.record.key} holds no quota"
    return entry.queue


class Trial:
    """Takes workloads off the books for the length of a `with` block."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.lifted: dict[Entry, None] = dict.fromkeys(entries)
        if self.lifted:
            self._shift(self.lifted, -1)

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        if self.lifted:
            self._shift(self.lifted, 1)
            self.lifted.clear()

    def lift(self, entry: Entry) -> None:
        self._charge(queue_of(entry), entry.usage, -1)
        _count_claim(entry, -1)
        self.lifted[entry] = None

    def put_back(self, entry: Entry) -> None:
        self._charge(queue_of(entry), entry.usage, 1)
        _count_claim(entry, 1)
        del self.lifted[entry]

    def _shift(self, entries: Collection[Entry], sign: int) -> None:
        for entry in entries:
            _count_claim(entry, sign)
        for queue, usage in _summed(entries):
            self._charge(queue, usage, sign)

    def _charge(self, queue: Queue, usage: Usage, sign: int) -> None:
        queue.charge(usage, sign)


def _summed(entries: Iterable[Entry]) -> list[tuple[Queue, Usage]]:
    """So that each queue's sum goes up the tree once. A capped usage has a way of its own."""
    capped: list[tuple[Queue, Usage]] = []
    sums: dict[Queue, Usage] = defaultdict(lambda: defaultdict(int))
    for entry in entries:
        if type(entry.usage) is Capped:
            capped.append((queue_of(entry), entry.usage))
            continue
        total = sums[queue_of(entry)]
        for pool, amount in entry.usage.items():
            total[pool] += amount
    return [*capped, *sums.items()]


def _count_claim(entry: Entry, sign: int) -> None:
    if entry.tenure is CLAIMS:
        claims = queue_of(entry).family.claims
        if sign > 0:
            claims[entry] = None
        else:
            claims.pop(entry, None)


class FullTrial(Trial):
    """Also gives SharedQueues what ClusterQueues' workloads hold, which no eviction does."""

    def _charge(self, queue: Queue, usage: Usage, sign: int) -> None:
        queue.charge(usage, sign)
        _count_outside(queue, usage, sign)


@contextmanager
def assuming(queue: Queue, usage: Usage, sign: int = 1) -> Iterator[None]:
    queue.charge(usage, sign)
    try:
        yield
    finally:
        queue.charge(usage, -sign)


@contextmanager
def _before_claims_start(queue: Queue, still_running: Iterable[Entry]) -> Iterator[None]:
    changes = [(*each, -1) for each in _summed(queue.family.claims)]
    changes += [(*each, 1) for each in _summed(still_running)]
    for charged, usage, sign in changes:
        charged.charge(usage, sign)
    try:
        yield
    finally:
        for charged, usage, sign in changes:
            charged.charge(usage, -sign)


def available(queue: Queue, pool: Pool) -> int:
    """What a new workload may plan on. It can't count on a victim that is overdue."""
    amount = queue.available(pool)
    if queue.family.stuck:
        with _before_claims_start(queue, queue.family.stuck):
            amount = min(amount, queue.available(pool))
    return amount if amount > 0 else 0


def fits(queue: Queue, usage: Usage) -> bool:
    if type(usage) is Capped and cap_excesses(queue, usage):
        return False
    return all(amount <= available(queue, pool) for pool, amount in usage.items())


def cap_excesses(queue: Queue, usage: Capped) -> list[tuple[Branch, str, int, int]]:
    """As with `available`, it can't count on a victim that is overdue."""
    family = queue.family
    if (excesses := list(usage.excesses(family))) or not family.stuck:
        return excesses
    with _before_claims_start(queue, family.stuck):
        return list(usage.excesses(family))


def is_under_cap(queue: Queue, usage: Usage) -> bool:
    return type(usage) is not Capped or not any(usage.excesses(queue.family))


def fits_now(queue: Queue, usage: Usage) -> bool:
    with _before_claims_start(queue, queue.family.leaving):
        return fits_as_charged(queue, usage)


def claims_short_now(queue: Queue) -> set[Entry]:
    """The claims of its family whose quota others still hold."""
    with _before_claims_start(queue, queue.family.leaving):
        return {c for c in queue.family.claims if not _has_quota(queue_of(c), c.usage)}


def _has_quota(queue: Queue, usage: Usage) -> bool:
    return all(amount <= queue.available(pool) for pool, amount in usage.items())


def fits_as_charged(queue: Queue, usage: Usage) -> bool:
    return _has_quota(queue, usage) and is_under_cap(queue, usage)


def can_start(queue: Queue, usage: Usage) -> bool:
    return fits(queue, usage) and (not queue.family.leaving or fits_now(queue, usage))
