"""Who is charged for what.

The quota tree counts the cluster as it will be once all evictions are over: preemptors that
still wait (they *claim*) are in it, and victims that still run (they *leave*) are not. Decisions
are made on that view, so freed quota is already the preemptor's. A workload starts only if it
also fits the cluster as it is now, so a victim's quota is not handed out until it has gone.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from types import MappingProxyType

from gangyard_admission.core.branches import Branch
from gangyard_admission.core.entry import CLAIMS, HOLDS, LEAVES, Entry, Spare, Tenure
from gangyard_admission.core.queues import HEADS, Queue
from gangyard_admission.core.quota_tree import Capped, Pool, Usage

_FEW = 8  # So few are added up sooner than they are counted.


@lru_cache(maxsize=4096)
def _shared_usage(amounts: tuple[tuple[Pool, int], ...]) -> Usage:
    """Holders of one size share a dict, which nobody changes. That is how `Alike` knows them."""
    return dict(amounts)


def enter(entry: Entry, queue: Queue, usage: Usage, tenure: Tenure) -> None:
    if tenure is HOLDS and type(usage) is not Capped:
        usage = _shared_usage(tuple(usage.items()))
    entry.queue, entry.usage, entry.tenure = queue, usage, tenure
    family = queue.family
    family.revision += 1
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
    family.revision += 1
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
    """Takes workloads off the books for the length of a `with` block.

    With `alike`, which gives one holder for all that are charged alike, thousands are counted
    rather than added up.
    """

    def __init__(
        self, entries: Iterable[Entry] = (), alike: Callable[[Entry], Entry] | None = None
    ) -> None:
        self._alike = alike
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
        if entry.tenure is CLAIMS:
            _count_claim(entry, -1)
        self.lifted[entry] = None

    def put_back(self, entry: Entry) -> None:
        self._charge(queue_of(entry), entry.usage, 1)
        if entry.tenure is CLAIMS:
            _count_claim(entry, 1)
        del self.lifted[entry]

    def lift_all(self, entries: Collection[Entry]) -> None:
        self._shift(entries, -1)
        self.lifted |= dict.fromkeys(entries)

    def put_back_all(self, entries: Collection[Entry]) -> None:
        self._shift(entries, 1)
        for entry in entries:
            del self.lifted[entry]

    def _shift(self, entries: Collection[Entry], sign: int) -> None:
        counts: Mapping[Entry, int] = {}
        if self._alike and len(entries) > _FEW:
            entries = counts = Counter(map(self._alike, entries))
        for entry in entries:
            if entry.tenure is CLAIMS:
                _count_claim(entry, sign)
        for queue, usage in _summed(entries, counts):
            self._charge(queue, usage, sign)

    def _charge(self, queue: Queue, usage: Usage, sign: int) -> None:
        queue.charge(usage, sign)


class Alike(dict[Entry, Entry]):
    """For a holder, the first one seen that is charged alike. Valid until the books change.

    Claims and capped usages show in more than the quota tree, and each is like only itself.
    """

    def __init__(self) -> None:
        self._first: dict[object, Entry] = {}

    def __missing__(self, entry: Entry) -> Entry:
        is_plain = entry.tenure is HOLDS and type(entry.usage) is not Capped
        kind = (entry.queue, id(entry.usage)) if is_plain else entry
        first = self[entry] = self._first.setdefault(kind, entry)
        return first


def _summed(
    entries: Iterable[Entry], counts: Mapping[Entry, int] = MappingProxyType({})
) -> list[tuple[Queue, Usage]]:
    """So that each queue's sum goes up the tree once. A capped usage has a way of its own."""
    capped: list[tuple[Queue, Usage]] = []
    sums: dict[Queue, Usage] = {}
    for entry in entries:
        if type(entry.usage) is Capped:
            capped.append((queue_of(entry), entry.usage))
            continue
        total, count = sums.setdefault(queue_of(entry), {}), counts.get(entry, 1)
        for pool, amount in entry.usage.items():
            total[pool] = total.get(pool, 0) + count * amount
    return [*capped, *sums.items()]


def _count_claim(claim: Entry, sign: int) -> None:
    claims = queue_of(claim).family.claims
    if sign > 0:
        claims[claim] = None
    else:
        claims.pop(claim, None)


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
    for pool, amount in usage.items():  # noqa: SIM110 (each grant would pay for a generator)
        if amount > available(queue, pool):
            return False
    return True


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


def claims_fitting_now(queue: Queue) -> dict[Entry, bool]:
    """`fits_now` for each claim of its family."""
    with _before_claims_start(queue, queue.family.leaving):
        return {each: fits_as_charged(queue_of(each), each.usage) for each in queue.family.claims}


def fits_as_charged(queue: Queue, usage: Usage) -> bool:
    has_quota = all(amount <= queue.available(pool) for pool, amount in usage.items())
    return has_quota and is_under_cap(queue, usage)


def can_start(queue: Queue, usage: Usage) -> bool:
    return fits(queue, usage) and (not queue.family.leaving or fits_now(queue, usage))
