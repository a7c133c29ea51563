"""When each holder will have gone, by what was declared."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator
from heapq import merge
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from gangyard.model.limits import ends_by
from gangyard.model.placement import ReservationId
from gangyard.model.resources import MAX_AMOUNT, counts_accelerators
from gangyard.model.settings import Settings
from gangyard.model.workloads import ADMITTED, EVICTING
from gangyard_admission.core import books
from gangyard_admission.core.backfill_order import limit_in
from gangyard_admission.core.entry import CLAIMS, LEAVES, Entry, Spare
from gangyard_admission.core.queues import Queue

UNKNOWN = MAX_AMOUNT  # The end of what has no limit; later than any time.
# A limit starts to run at admission. Checks that take longer than this make their holder overrun.
CHECKS_MS = 15 * 60_000

_Key = tuple[Any, ...]  # The end, what names the holder, and the holder.
# A node's holders without an end: their number and size, its name, and those that may end.
_Turn = tuple[int, int, str, list[Entry]]

_end_and_holder, _weight, _last = itemgetter(0, -1), itemgetter(0, 1), itemgetter(-1)


class _Unlimited:
    """The holders without an end, by node; under the empty name if they have none."""

    def __init__(self) -> None:
        self._on: dict[str, dict[_Key, int]] = {}  # With their sizes.
        # Every plan ranks all nodes, of which few have changed since the last.
        self._ranking: list[_Turn] = []
        self._turns: dict[str, _Turn] = {}
        self._changed: set[str] = set()

    def add(self, key: _Key) -> None:
        size = size_of(key[-1])
        for node in nodes_of(key[-1]) or ("",):
            self._on.setdefault(node, {})[key] = size
            self._unrank(node)
            self._changed.add(node)

    def remove(self, key: _Key) -> None:
        for node in set(nodes_of(key[-1])) or ("",):
            del self._on[node][key]
            self._unrank(node)
            self._changed.add(node)
            if not self._on[node]:
                del self._on[node]
                self._changed.remove(node)

    def in_order(self, preferred: Collection[str]) -> Iterator[Entry]:
        """Node by node, those with few and small ones first; of equals, the preferred."""
        while self._changed:
            on = self._on[node := self._changed.pop()]
            holders = [key[-1] for key in sorted(on) if not key[-1].record.spec.endless]
            self._turns[node] = len(on), sum(on.values()), node, holders
            insort(self._ranking, self._turns[node])
        turns: Iterable[_Turn] = self._ranking
        if preferred:
            own = [self._turns[node] for node in preferred if node in self._turns]
            # One that is preferred comes again in its usual place.
            turns = merge(sorted(own), turns, key=_weight)
        return chain.from_iterable(map(_last, turns))

    def _unrank(self, node: str) -> None:
        if turn := self._turns.pop(node, None):
            del self._ranking[bisect_left(self._ranking, turn)]


class Endings:
    """`stopping_ms` is the longest that a victim may take to go."""

    def __init__(self, settings: Settings) -> None:
        self.guests: dict[Entry, None] = {}
        self.stopping_ms = self.grace_ms = settings.eviction_grace_ms
        self._keys: dict[Entry, _Key] = {}
        self._order: list[_Key] = []  # Of those with an end.
        self._by_id: dict[ReservationId, Entry] = {}
        self._unlimited = _Unlimited()

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, holder: Entry, now: int) -> None:
        slot = (holder.pod_set, holder.rank) if isinstance(holder, Spare) else ("", 0)
        key = self._keys[holder] = self._end(holder, now), holder.record.uid, *slot, holder
        self._by_id[holder.reservation] = holder
        if key[0] == UNKNOWN:
            self._unlimited.add(key)
        else:
            insort(self._order, key)
        grant = holder.record.status.grant
        if grant and grant.guest and holder.tenure is not LEAVES:
            self.guests[holder] = None

    def discard(self, holder: Entry) -> None:
        if key := self._keys.pop(holder, None):
            del self._by_id[holder.reservation]
            if key[0] == UNKNOWN:
                self._unlimited.remove(key)
            else:
                del self._order[bisect_left(self._order, key)]
            self.guests.pop(holder, None)

    def end_of(self, holder: Entry, now: int) -> int:
        """Unknown again once it has overrun by more than it takes to stop."""
        end: int = self._keys[holder][0]
        return end if end + self.grace_ms >= now else UNKNOWN

    def end_if_granted(self, entry: Entry, queue: Queue, now: int, delayed: bool) -> int:
        """`delayed`: it must wait for victims first."""
        if (limit := limit_in(entry.record, queue)) is None:
            return UNKNOWN
        return now + delayed * self.stopping_ms + bool(queue.spec.checks) * CHECKS_MS + limit

    def known(self, now: int, until: int = UNKNOWN - 1) -> Iterator[tuple[int, Entry]]:
        """In the order of their ends."""
        end = bisect_left(self._order, (until + 1,))
        return map(_end_and_holder, islice(self._order, self._overdue(now), end))

    def unknown(self, now: int, preferred: Collection[str]) -> Iterator[Entry]:
        """The overdue ones, and then those without an end. Some repeat, and none is `endless`."""
        keys = self._order[: self._overdue(now)]
        overdue = [key[-1] for key in keys if not key[-1].record.spec.endless]
        return chain(overdue, self._unlimited.in_order(preferred))

    def named(self, reservations: Iterable[ReservationId]) -> list[Entry]:
        return [self._by_id[each] for each in sorted(reservations) if each in self._by_id]

    def _overdue(self, now: int) -> int:
        """How many have overrun by more than it takes to stop."""
        return bisect_left(self._order, (now - self.grace_ms,))

    def _end(self, holder: Entry, now: int) -> int:
        queue, status = books.queue_of(holder), holder.record.status
        assert status.grant
        if holder.tenure is LEAVES:
            if holder in queue.family.stuck:
                return UNKNOWN
            evicted = status.eviction if status.state in (ADMITTED, EVICTING) else None
            return evicted.deadline if evicted else now + self.stopping_ms
        if status.state is ADMITTED:
            return ends_by(holder.record) or UNKNOWN
        claims = holder.tenure is CLAIMS
        return self.end_if_granted(holder, queue, status.grant.reserved_at, claims)


def size_of(holder: Entry) -> int:
    return sum([amount for (_, name), amount in holder.usage.items() if counts_accelerators(name)])


def nodes_of(holder: Entry) -> list[str]:
    grant = holder.record.status.grant
    parts = grant.pod_sets if grant else ()
    if isinstance(holder, Spare):
        return [part.nodes[holder.rank] for part in parts if part.name == holder.pod_set]
    nodes: list[str] = []
    for part in parts:
        nodes += filter(None, part.nodes)
    return nodes
