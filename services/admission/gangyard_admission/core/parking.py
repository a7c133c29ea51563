"""Lines that can't start, filed under what could change that. Until then they cost nothing."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Generic, TypeVar

from sortedcontainers import SortedList

from gangyard.model.placement import CapacityChange
from gangyard.model.reasons import Blocked, NoRoom, QuotaShort, Reason, ShareShort
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.demand import Demand
from gangyard_admission.core.dialogue import PAUSE, LongDialogue, pausing
from gangyard_admission.core.lending import Bid, Heeds, Lending
from gangyard_admission.core.prospects import Prospects, bottleneck
from gangyard_admission.core.queues import Family, Line, Queue
from gangyard_admission.core.quota_tree import Pool, Usage
from gangyard_admission.core.shared_demand import least_usage
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.victims import NO_PREEMPTION
from gangyard_admission.core.wake_times import WakeTimes

Key = TypeVar("Key", bound=Hashable)

# Beyond this many parked lines in a family, cheap waiting counts for more than Kueue's exact order.
_MAX_BYSTANDERS = 64


@dataclass(slots=True)
class _Ticket:
    """`quota` and `room` are amounts of which it needs one. Tuples, as 100,000 may be kept."""

    serial: int
    quota: tuple[tuple[Pool, int], ...]
    room: tuple[tuple[str, int], ...]
    revision: int
    demand: Demand


class _Thresholds(Generic[Key]):
    """One queue's lines, by how much of something they need."""

    def __init__(self) -> None:
        self._lines: dict[Key, SortedList[tuple[int, int, Line]]] = defaultdict(SortedList)

    def add(self, needs: Iterable[tuple[Key, int]], serial: int, line: Line) -> None:
        for key, amount in needs:
            self._lines[key].add((amount, serial, line))

    def remove(self, needs: Iterable[tuple[Key, int]], serial: int, line: Line) -> None:
        for key, amount in needs:
            self._lines[key].remove((amount, serial, line))

    def met(self, reach: Callable[[Key, int], float], top_priority: int) -> Iterator[Line]:
        """`reach` gives the most that a line of some priority could get."""
        for key, lines in self._lines.items():
            most = reach(key, top_priority) if lines else 0
            for amount, _, line in lines:
                if amount > most:
                    break
                priority = line.head.priority
                if priority == top_priority or amount <= reach(key, priority):
                    yield line


def could_pass(reason: Reason) -> bool:
    """Whether this may end without a change to policy or nodes."""
    if isinstance(reason, QuotaShort):
        return reason.needed <= reason.maximum
    return isinstance(reason, NoRoom) and reason.needed <= reason.fitting_if_idle


def is_plain_shortage(queue: Queue, reasons: Iterable[Reason]) -> bool:
    """Whether all workloads of one shape would hear the same, whatever their limits and ages."""
    if queue.shared or queue.spares or queue.spec.preemption != NO_PREEMPTION:
        return False
    return not any(isinstance(each, Blocked) for each in reasons) and not refused_by_rules(reasons)


def refused_by_rules(reasons: Iterable[Reason]) -> bool:
    return any(isinstance(reason, NoRoom) and reason.by_rules for reason in reasons)


class Parking:
    def __init__(
        self, settings: Settings, agenda: Agenda, times: WakeTimes, lending: Lending
    ) -> None:
        self.changed: set[str] = set()
        self._settings = settings
        self._agenda = agenda
        self._times = times
        self._lending = lending
        self._serials = count()
        self._tickets: dict[Line, _Ticket] = {}
        self._by_quota: dict[Queue, _Thresholds[Pool]] = defaultdict(_Thresholds)
        self._by_room: dict[Queue, _Thresholds[str]] = defaultdict(_Thresholds)
        self._could_have_room: dict[Queue, dict[Line, None]] = {}
        self._without_room: dict[Line, None] = {}
        self._by_rules: dict[Line, None] = {}
        # Their pod sets compete for flavors, so any change may lead to a better combination.
        self._intricate: dict[Queue, dict[Line, None]] = {}
        # Room may have come for them; they wake with the rest of their family.
        self._roused: dict[Queue, dict[Line, None]] = {}
        self._promised: set[Queue] = set()
        # SharedQueues' lines that a change of shares may give victims, with the least they take.
        self._by_share: dict[Queue, dict[Line, Usage]] = {}
        # ClusterQueues' lines that a SharedQueue's capability holds back.
        self._capped: dict[Queue, dict[Line, None]] = {}
        # SharedQueues' lines that could start, but for the room that is kept for another gang.
        self._refused: dict[Queue, dict[Line, Bid]] = {}
        # Lines that a booking holds back. Of those, the ones that may come to outrank it or to have
        # victims; and the ones that wait for more quota to be left beside it.
        self._bound: dict[Queue, dict[Line, None]] = {}
        self._by_standing: dict[Queue, dict[Line, None]] = {}
        self._beside: dict[Queue, dict[Line, None]] = {}

    @property
    def lines(self) -> list[Line]:
        """In the order of their parking."""
        return list(self._tickets)

    def park(
        self, line: Line, reasons: tuple[Reason, ...], demand: Demand, shown: Reason | None = None
    ) -> None:
        """It is filed under `reasons`, even if another is `shown` in their place."""
        queue = line.queue
        self.forget(line)
        queue.set_reasons(line, (shown,) if shown else reasons)
        line.scan = None
        queue.family.progress += 1
        self._agenda.activate(queue)
        self.changed.add(queue.name)
        passing = [reason for reason in reasons if could_pass(reason)]
        quota = {((r.flavor, r.resource), r.needed) for r in passing if isinstance(r, QuotaShort)}
        misses = [reason for reason in passing if isinstance(reason, NoRoom)]
        # If only room was short, it has been through its combinations already.
        if demand.intricate and (quota or not misses):
            if (narrowest := bottleneck(queue, demand)) is None:
                self._intricate.setdefault(queue, {})[line] = None
            quota |= narrowest or set()
        if queue.shared and passing:
            self._by_share.setdefault(queue, {})[line] = least_usage(demand)
        elif any(isinstance(reason, ShareShort) for reason in passing):
            self._capped.setdefault(queue, {})[line] = None
        pods = [pod_set.requests for pod_set in demand.pod_sets]
        scarce = {miss.scarce_resource for miss in misses}
        room = {(name, min(pod.get(name, 0) for pod in pods)) for name in scarce}
        revision = min((miss.revision for miss in misses), default=0)
        ticket = _Ticket(next(self._serials), tuple(quota), tuple(room), revision, demand)
        self._tickets[line] = ticket
        self._by_quota[queue].add(quota, ticket.serial, line)
        if room:
            self._by_room[queue].add(room, ticket.serial, line)
            self._could_have_room.setdefault(queue, {})[line] = None
        if any(isinstance(reason, NoRoom) for reason in reasons):
            self._without_room[line] = None
        if refused_by_rules(reasons):
            self._by_rules[line] = None

    def bind(self, line: Line, by_standing: bool, for_quota: bool) -> None:
        """A booking is why this line was parked."""
        self._bound.setdefault(line.queue, {})[line] = None
        if by_standing:
            self._by_standing.setdefault(line.queue, {})[line] = None
        elif for_quota:
            self._beside.setdefault(line.queue, {})[line] = None

    def future_freed(self, now: int) -> None:
        """More quota will be left at the time of a booking."""
        for queue, lines in self._beside.items():
            self._roused.setdefault(queue, {}).update(lines)
            self._times.gained_room(queue, now)

    def wake_bound(self) -> None:
        self._times.events += 1
        self.wake(line for lines in self._bound.values() for line in lines)

    def standing_changed(self, now: int, freed: bool) -> None:
        for queue in self._by_standing:
            if freed:
                self._times.gained_room(queue, now)
            else:
                self._times.stir(queue, now)

    def park_refused(self, line: Line, reason: Reason, demand: Demand, heeds: Heeds) -> None:
        leaf, least = line.queue, least_usage(demand)
        assert isinstance(leaf, SharedLeaf)
        self.park(line, (reason,), demand)
        self._by_share.setdefault(leaf, {})[line] = least
        self._refused.setdefault(leaf, {})[line] = Bid(leaf, least, demand.pod_sets, heeds=heeds)

    def forget(self, line: Line) -> None:
        ticket, queue = self._tickets.pop(line, None), line.queue
        if ticket is None:
            return
        self._by_quota[queue].remove(ticket.quota, ticket.serial, line)
        if ticket.room:
            self._by_room[queue].remove(ticket.room, ticket.serial, line)
        self._without_room.pop(line, None)
        self._by_rules.pop(line, None)
        tables = self._could_have_room, self._intricate, self._roused, self._by_share, self._capped
        for table in (*tables, self._refused, self._bound, self._by_standing, self._beside):
            if (lines := table.get(queue)) is not None:
                lines.pop(line, None)
                if not lines:
                    del table[queue]

    def wake(self, lines: Iterable[Line]) -> None:
        for line in list(lines):
            if line.reasons:
                self.forget(line)
                line.queue.set_reasons(line, ())
                self._agenda.activate(line.queue)

    def drop_queue(self, queue: Queue) -> None:
        self._by_quota.pop(queue, None)
        self._by_room.pop(queue, None)
        self._promised.discard(queue)

    def room_promised(self, now: int) -> None:
        """An eviction has begun, whose room any family may plan on."""
        for queue in self._could_have_room:
            self._promised.add(queue)
            self._times.stir(queue, now)

    def quota_freed(self, now: int, by_eviction: bool) -> None:
        """Whichever family it was, SharedQueues and their capabilities may have gained."""
        for queue in (*islice(self._by_share, 1), *self._capped):
            self._times.freed(queue, now, by_eviction)

    def shares_changed(self, now: int) -> None:
        for queue in self._by_share:
            self._times.stir(queue, now)
            break

    def room_changed(self, change: CapacityChange, now: int) -> None:
        self._times.events += 1
        if change.largest_free is not None:
            self.shares_changed(now)
        helped = list(self._by_rules) if change.loosened else []
        if change.reshaped:
            helped += self._without_room
        elif change.largest_free is not None:
            helped += self._helped_by(change.largest_free, change.revision)
        for line in helped:
            self._roused.setdefault(line.queue, {})[line] = None
            self._times.gained_room(line.queue, now)

    def wake_due(self, busy: Container[Family]) -> LongDialogue[None]:
        # If the pass is given up, nothing would remember who was still due.
        return pausing(self._wake_due(busy))

    def _wake_due(self, busy: Container[Family]) -> Iterator[None]:
        if families := self._times.take_due_for_strict():
            for family in families:
                yield from self._look_over_all([q for q in family.queues if q.strict and q.parked])
            return
        for family in self._times.take_due(busy):
            waiting = [queue for queue in family.queues if queue.parked]
            before = sum(len(queue.parked) for queue in waiting)
            yield from self._look_over_all(waiting)
            helped = before > sum(len(queue.parked) for queue in waiting)
            if (
                helped
                and len(family.queues) > 1
                and not waiting[0].shared
                and before <= _MAX_BYSTANDERS
            ):
                self._wake_bystanders(waiting)

    def _helped_by(self, free: Resources, revision: int) -> Iterator[Line]:
        prospects = Prospects(self._settings)

        def reach(queue: Queue, resource: str, priority: int) -> float:
            return free.get(resource, 0) + prospects.room(queue, resource, priority)

        for queue in self._could_have_room:
            for line in self._by_room[queue].met(partial(reach, queue), _top_priority(queue)):
                ticket, priority = self._tickets[line], line.head.priority
                if revision > ticket.revision and any(
                    all(n <= reach(queue, name, priority) for name, n in pod_set.requests.items())
                    for pod_set in ticket.demand.pod_sets
                ):
                    yield line

    def _look_over_all(self, queues: list[Queue]) -> Iterator[None]:
        prospects = Prospects(self._settings)
        for queue in queues:
            before = len(queue.ready)
            self._look_over(queue, prospects)
            if len(queue.ready) > before:
                yield PAUSE

    def _look_over(self, queue: Queue, prospects: Prospects) -> None:
        top = _top_priority(queue)
        self.wake(self._by_quota[queue].met(partial(prospects.quota, queue), top))
        self.wake(self._roused.get(queue, ()))
        self.wake(self._intricate.get(queue, ()))
        self.wake(self._capped.get(queue, ()))
        self.wake(self._by_standing.get(queue, ()))
        if isinstance(queue, SharedLeaf):
            self.wake(
                line
                for line, usage in self._by_share.get(queue, {}).items()
                if prospects.may_take_share(queue, usage, line.head.priority)
            )
            self.wake(
                line
                for line, bid in self._refused.get(queue, {}).items()
                if prospects.may_preempt(queue, line.head.priority)
                or not self._lending.still_refuses(bid)
            )
        without_room = self._could_have_room.get(queue, ())
        if queue in self._promised:
            self._promised.remove(queue)
            self.wake(without_room)
        elif without_room and prospects.may_reclaim(queue, top):
            # Who may be evicted for room depends on who borrows, and by how much.
            self.wake(
                line
                for line in without_room
                if prospects.may_reclaim(queue, priority := line.head.priority)
                and not prospects.must_borrow_to_reclaim(
                    queue, priority, self._tickets[line].demand
                )
            )

    def _wake_bystanders(self, queues: list[Queue]) -> None:
        """In Kueue a head that can't start still takes its queue's turn, and may withhold quota.

        That decides which of several queues gets what was freed.
        """
        for queue in queues:
            self.wake(line for line in queue.parked if line not in self._without_room)


def _top_priority(queue: Queue) -> int:
    return queue.parked[0].head.priority
