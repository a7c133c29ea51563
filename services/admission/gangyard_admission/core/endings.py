"""When each holder will have gone, by what was declared."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

from sortedcontainers import SortedList

from gangyard.model.limits import ends_by
from gangyard.model.placement import ReservationId
from gangyard.model.resources import MAX_AMOUNT, counts_accelerators
from gangyard.model.settings import Settings
from gangyard.model.workloads import State
from gangyard_admission.core import books
from gangyard_admission.core.backfill_order import limit_in
from gangyard_admission.core.entry import Entry, Spare, Tenure
from gangyard_admission.core.queues import Queue

UNKNOWN = MAX_AMOUNT  # The end of what has no limit; later than any time.
# A limit starts to run at admission. Checks that take longer than this make their holder overrun.
CHECKS_MS = 15 * 60_000

_Key = tuple[Any, ...]  # The end, what names the holder, and the holder.
# A node's holders without an end: their number and size, whether the node is not preferred, its
# name, and they themselves in order.
_Turn = tuple[int, int, bool, str, list[Entry]]

_last = itemgetter(-1)


class Endings:
    """`stopping_ms` is the longest that a victim may take to go."""

    def __init__(self, settings: Settings) -> None:
        self.guests: dict[Entry, None] = {}
        self.stopping_ms = self.grace_ms = settings.eviction_grace_ms
        self._keys: dict[Entry, _Key] = {}
        self._order: SortedList[_Key] = SortedList()  # Of those with an end.
        self._by_id: dict[ReservationId, Entry] = {}
        # Those without an end, with their sizes, by node; under the empty name if they have none.
        self._unlimited: dict[str, dict[Entry, int]] = {}
        # Every plan ranks all nodes, of which few have changed since the last.
        self._turns: dict[str, _Turn] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, holder: Entry, now: int) -> None:
        slot = (holder.pod_set, holder.rank) if isinstance(holder, Spare) else ("", 0)
        key = self._keys[holder] = self._end(holder, now), holder.record.uid, *slot, holder
        self._by_id[holder.reservation] = holder
        if key[0] == UNKNOWN:
            size = size_of(holder)
            for node in nodes_of(holder) or ("",):
                self._unlimited.setdefault(node, {})[holder] = size
                self._turns.pop(node, None)
        else:
            self._order.add(key)
        grant = holder.record.status.grant
        if grant and grant.guest and holder.tenure is not Tenure.LEAVES:
            self.guests[holder] = None

    def discard(self, holder: Entry) -> None:
        if key := self._keys.pop(holder, None):
            del self._by_id[holder.reservation]
            if key[0] == UNKNOWN:
                for node in set(nodes_of(holder)) or ("",):
                    del self._unlimited[node][holder]
                    if not self._unlimited[node]:
                        del self._unlimited[node]
                    self._turns.pop(node, None)
            else:
                self._order.remove(key)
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
        keys = self._order.irange((now - self.grace_ms,), (until + 1,))
        return map(itemgetter(0, -1), keys)

    def unknown(self, now: int, preferred: Iterable[str]) -> Iterator[Entry]:
        """The overdue ones; then node by node, those with few and small ones first. Some repeat."""
        for node in self._unlimited.keys() - self._turns.keys():
            on = self._unlimited[node]
            holders = sorted(on, key=self._keys.__getitem__)
            self._turns[node] = len(on), sum(on.values()), True, node, holders
        turns = self._turns.copy()
        for node in turns.keys() & preferred:
            count, size, _, _, holders = turns[node]
            turns[node] = count, size, False, node, holders
        overdue = map(_last, self._order.irange(maximum=(now - self.grace_ms,)))
        return chain(overdue, chain.from_iterable(map(_last, sorted(turns.values()))))

    def named(self, reservations: Iterable[ReservationId]) -> list[Entry]:
        return [self._by_id[each] for each in sorted(reservations) if each in self._by_id]

    def _end(self, holder: Entry, now: int) -> int:
        queue, status = books.queue_of(holder), holder.record.status
        assert status.grant
        if holder.tenure is Tenure.LEAVES:
            if holder in queue.family.stuck:
                return UNKNOWN
            evicted = status.eviction if status.state in (State.ADMITTED, State.EVICTING) else None
            return evicted.deadline if evicted else now + self.stopping_ms
        if status.state is State.ADMITTED:
            return ends_by(holder.record) or UNKNOWN
        claims = holder.tenure is Tenure.CLAIMS
        return self.end_if_granted(holder, queue, status.grant.reserved_at, claims)


def size_of(holder: Entry) -> int:
    return sum([amount for (_, name), amount in holder.usage.items() if counts_accelerators(name)])


def nodes_of(holder: Entry) -> list[str]:
    grant = holder.record.status.grant
    parts = grant.pod_sets if grant else ()
    if isinstance(holder, Spare):
        return [part.nodes[holder.rank] for part in parts if part.name == holder.pod_set]
    return [node for part in parts for node in part.nodes if node]
