"""Lines that can't start, filed under what could change that.

A parked line costs nothing until such an event. Then strict queues are woken first, as in Kueue,
where their heads never leave the cycle; the others follow once the family has nothing else to try.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from gangyard.model.placement import CapacityChange
from gangyard.model.queues import VictimRule
from gangyard.model.reasons import NoRoom, QuotaShort, Reason
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard_admission.core import books
from gangyard_admission.core.agenda import SETTLING_MS, Agenda
from gangyard_admission.core.demand import Demand
from gangyard_admission.core.queues import Family, Line, Queue
from gangyard_admission.core.quota_tree import Pool

# Beyond this many parked lines in a family, cheap waiting counts for more than Kueue's exact order.
_MAX_BYSTANDERS = 64


@dataclass(slots=True)
class _Ticket:
    """`pods` is what each of its pods takes, if more free room could help."""

    serial: int
    thresholds: list[tuple[Pool, int]]
    pods: list[Resources]
    revision: int


def could_pass(reason: Reason) -> bool:
    """Whether this may end without a change to policy or nodes."""
    if isinstance(reason, QuotaShort):
        return reason.needed <= reason.maximum
    return isinstance(reason, NoRoom) and reason.needed <= reason.fitting_if_idle


def refused_by_rules(reasons: Iterable[Reason]) -> bool:
    return any(isinstance(reason, NoRoom) and reason.by_rules for reason in reasons)


class Parking:
    def __init__(self, settings: Settings, agenda: Agenda) -> None:
        self.changed: set[str] = set()
        self.events = 0
        self._fair = bool(settings.share_rules)
        self._agenda = agenda
        self._serials = count()
        self._tickets: dict[Line, _Ticket] = {}
        self._by_quota: dict[Queue, dict[Pool, list[tuple[int, int, Line]]]] = {}
        self._by_room: dict[Line, None] = {}
        self._without_room: dict[Line, None] = {}
        self._by_rules: dict[Line, None] = {}
        # Their pod sets compete for flavors, so any change may lead to a better combination.
        self._intricate: dict[Queue, dict[Line, None]] = {}
        self._roused: dict[Queue, dict[Line, None]] = {}
        # Queues whose family is to be looked over: for its strict queues; once it is quiet; once
        # its evictions are over as well; by a deadline; and now.
        self._fresh: dict[Queue, None] = {}
        self._eager: dict[Queue, None] = {}
        self._patient: dict[Queue, None] = {}
        self._deadlines: dict[Queue, int] = {}
        self._overdue: dict[Queue, None] = {}
        self._newcomers: set[Family] = set()

    # Lines

    def park(self, line: Line, reasons: tuple[Reason, ...], demand: Demand) -> None:
        queue = line.queue
        self.forget(line)
        queue.set_reasons(line, reasons)
        line.scan = None
        queue.family.progress += 1
        self._agenda.activate(queue)
        self.changed.add(queue.name)
        passing = [reason for reason in reasons if could_pass(reason)]
        revisions = [reason.revision for reason in passing if isinstance(reason, NoRoom)]
        ticket = self._tickets[line] = _Ticket(
            next(self._serials),
            list(
                {((r.flavor, r.resource), r.needed) for r in passing if isinstance(r, QuotaShort)}
            ),
            [pod_set.requests for pod_set in demand.pod_sets] if revisions else [],
            min(revisions, default=0),
        )
        for pool, needed in ticket.thresholds:
            waiters = self._by_quota.setdefault(queue, {}).setdefault(pool, [])
            insort(waiters, (needed, ticket.serial, line))
        if revisions:
            self._by_room[line] = None
        if any(isinstance(reason, NoRoom) for reason in reasons):
            self._without_room[line] = None
        if refused_by_rules(reasons):
            self._by_rules[line] = None
        if demand.intricate:
            self._intricate.setdefault(queue, {})[line] = None

    def forget(self, line: Line) -> None:
        ticket = self._tickets.pop(line, None)
        if ticket is None:
            return
        for pool, needed in ticket.thresholds:
            waiters = self._by_quota[line.queue][pool]
            del waiters[bisect_left(waiters, (needed, ticket.serial))]
        self._by_room.pop(line, None)
        self._without_room.pop(line, None)
        self._by_rules.pop(line, None)
        self._intricate.get(line.queue, {}).pop(line, None)
        self._roused.get(line.queue, {}).pop(line, None)

    def wake(self, lines: Iterable[Line]) -> None:
        for line in list(lines):
            if line.reasons:
                self.forget(line)
                line.queue.set_reasons(line, ())
                self._agenda.activate(line.queue)

    def drop_queue(self, queue: Queue) -> None:
        for table in (self._by_quota, self._intricate, self._roused):
            table.pop(queue, None)

    @property
    def lines(self) -> list[Line]:
        return list(self._tickets)

    # Events

    def arrived(self, queue: Queue) -> None:
        """A new workload must not overtake parked ones that are about to be woken."""
        self._newcomers.add(queue.family)

    def freed(self, queue: Queue, now: int, by_eviction: bool) -> None:
        self._fresh[queue] = None
        (self._patient if by_eviction else self._eager)[queue] = None
        self.stir(queue, now)

    def stir(self, queue: Queue, now: int) -> None:
        """Something changed that frees nothing, but may give a parked line victims or flavors."""
        self.events += 1
        self._deadlines.setdefault(queue, now + SETTLING_MS)

    def room_promised(self, now: int) -> None:
        """An eviction has begun, whose room any family may plan on."""
        for line in self._by_room:
            self._roused.setdefault(line.queue, {})[line] = None
            self.stir(line.queue, now)

    def room_changed(self, change: CapacityChange, now: int) -> None:
        self.events += 1
        if change.reshaped:
            helped = list(self._without_room)
        elif (free := change.largest_free) is not None:
            floors: dict[Family, float] = {}
            helped = [
                line
                for line in self._by_room
                if change.revision > self._tickets[line].revision
                and (self._holds_a_pod(free, line) or self._may_evict_for_room(line, floors))
            ]
        else:
            helped = []
        for line in (*helped, *(self._by_rules if change.loosened else ())):
            self._roused.setdefault(line.queue, {})[line] = None
            if line.queue not in self._patient:
                self.freed(line.queue, now, by_eviction=False)
            self._fresh[line.queue] = None

    # Waking

    def next_deadline(self) -> int | None:
        return next(iter(self._deadlines.values()), None)

    def advance(self, now: int) -> None:
        while (deadline := self.next_deadline()) is not None and deadline <= now:
            queue = next(iter(self._deadlines))
            del self._deadlines[queue]
            self._overdue[queue] = None

    @property
    def expects_nothing(self) -> bool:
        return not (self._deadlines or self._overdue or self._fresh)

    def is_about_to_wake(self, family: Family) -> bool:
        return any(queue.family is family for queue in (*self._eager, *self._patient))

    def has_due(self, busy: Container[Family]) -> bool:
        return bool(self._fresh) or any(self._due(busy))

    def wake_due(self, busy: Container[Family]) -> None:
        """`busy` are the families that have heads for the next cycle."""
        if self._fresh:
            fresh, self._fresh = self._fresh, {}
            for family in {queue.family: None for queue in fresh}:
                self._look_over([queue for queue in family.queues if queue.strict and queue.parked])
            return
        for family in dict.fromkeys(self._due(busy)):
            for queue in family.queues:
                for table in (self._eager, self._patient, self._deadlines, self._overdue):
                    table.pop(queue, None)
            waiting = [queue for queue in family.queues if queue.parked]
            before = sum(len(queue.parked) for queue in waiting)
            self._look_over(waiting)
            helped = before > sum(len(queue.parked) for queue in waiting)
            if helped and len(family.queues) > 1 and before <= _MAX_BYSTANDERS:
                self._wake_bystanders(waiting)
        # What is left of these belongs to queues that were deleted.
        self._overdue.clear()
        for table in (self._eager, self._patient):
            for queue in [queue for queue in table if queue not in self._deadlines]:
                del table[queue]

    def cycle_opened(self) -> None:
        self._newcomers.clear()

    def _due(self, busy: Container[Family]) -> Iterator[Family]:
        for queue in self._overdue:
            yield queue.family
        for queue in self._eager:
            if queue.family not in busy or queue.family in self._newcomers:
                yield queue.family
        for queue in self._patient:
            family = queue.family
            if family in self._newcomers or not (family in busy or family.leaving or family.claims):
                yield family

    def _look_over(self, queues: list[Queue]) -> None:
        floors: dict[Family, float] = {}
        for queue in queues:
            self.wake(self._roused.get(queue, ()))
            self.wake(self._intricate.get(queue, ()))
            reclaims = queue.spec.preemption.reclaim is not VictimRule.NEVER
            for pool, waiters in self._by_quota.get(queue, {}).items():
                if waiters:
                    reach = books.available(queue, pool)
                    if reclaims:
                        reach = max(reach, queue.total[pool] - queue.used[pool])
                    met = waiters[: bisect_right(waiters, (reach, math.inf))]
                    self.wake(line for *_, line in met)
            self.wake(self._preemptors(queue, floors))

    def _wake_bystanders(self, queues: list[Queue]) -> None:
        """In Kueue a head that can't start still takes its queue's turn, and may book quota.

        That decides which of several queues gets what was freed.
        """
        for queue in queues:
            self.wake(line for line in queue.parked if line not in self._without_room)

    def _preemptors(self, queue: Queue, floors: dict[Family, float]) -> Iterator[Line]:
        """The lines that may find victims although none of their thresholds is met."""
        own, foreign = _own_floor(queue), _foreign_floor(queue, floors)
        # Otherwise it can reclaim only up to its nominal quota, which the thresholds cover.
        reclaims_beyond = (
            self._fair or queue.spec.preemption.while_borrowing or queue.family.root.height > 1
        )
        for line in queue.parked:
            priority, ticket = line.head.priority, self._tickets[line]
            if priority <= own and priority <= foreign:
                return
            if ticket.pods or (ticket.thresholds and (priority > own or reclaims_beyond)):
                yield line

    def _holds_a_pod(self, free: Resources, line: Line) -> bool:
        return any(
            all(amount <= free.get(resource, 0) for resource, amount in requests.items())
            for requests in self._tickets[line].pods
        )

    def _may_evict_for_room(self, line: Line, floors: dict[Family, float]) -> bool:
        return line.head.priority > min(_own_floor(line.queue), _foreign_floor(line.queue, floors))


def _own_floor(queue: Queue) -> float:
    """The priority above which a workload may have victims in its own queue."""
    rule = queue.spec.preemption.within_queue
    floor = min((spare.priority - 1 for spare in queue.spares), default=math.inf)
    if rule is VictimRule.NEVER:
        return floor
    return min(floor, min(queue.priorities, default=math.inf) - (rule is VictimRule.LOWER_OR_NEWER))


def _foreign_floor(queue: Queue, floors: dict[Family, float]) -> float:
    """The same for other queues. `floors` caches each family's lowest priority that borrows."""
    rule, family = queue.spec.preemption.reclaim, queue.family
    if rule is VictimRule.NEVER:
        return math.inf
    if family not in floors:
        borrowers = (
            other for other in family.queues if other.holders and other.borrows(other.used)
        )
        floors[family] = min((min(other.priorities) for other in borrowers), default=math.inf)
    return -math.inf if rule is VictimRule.ANY and floors[family] < math.inf else floors[family]
