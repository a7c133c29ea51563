"""Lines that can't start, filed under what could change that. Until then they cost nothing."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from math import inf
from operator import attrgetter

from gangyard.model.placement import CapacityChange, Gang
from gangyard.model.reasons import Blocked, NoRoom, QuotaShort, Reason, ShareShort
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.branches import Branch
from gangyard_admission.core.demand import Demand
from gangyard_admission.core.dialogue import PAUSE, LongDialogue, pausing
from gangyard_admission.core.lending import Bid, Heeds, Lending
from gangyard_admission.core.needs import Pods
from gangyard_admission.core.offers import NO_GAIN, Gain, Offers
from gangyard_admission.core.prospects import Prospects, bottleneck
from gangyard_admission.core.queues import Family, Line, Queue
from gangyard_admission.core.quota_tree import Pool
from gangyard_admission.core.shared_demand import least_usage
from gangyard_admission.core.shared_offer import SharedOffer
from gangyard_admission.core.shared_parking import SharedParking
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree
from gangyard_admission.core.vacancies import pods_lacking
from gangyard_admission.core.victims import NO_PREEMPTION
from gangyard_admission.core.wake_times import WakeTimes

# In Kueue a head that can't start still takes its queue's turn, and may withhold quota. That
# decides which of several queues gets what was freed. Beyond this many parked lines, cheap waiting
# counts for more than that exact order.
_FEW_LINES = 64

_name = attrgetter("name")

_Table = dict[Queue, dict[Line, None]]


@dataclass(slots=True)
class _Ticket:
    """`revision` is placement's, when it found no room. `tables` are those that list the line.

    `kinds` has one for each lack of room that could pass.
    """

    demand: Demand
    revision: int = 0
    kinds: tuple[bytes, ...] = ()
    tables: list[_Table] = field(default_factory=list)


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
        self,
        settings: Settings,
        agenda: Agenda,
        times: WakeTimes,
        lending: Lending,
        offers: Offers,
        tree: SharedTree,
    ) -> None:
        self.offers = offers
        # The names of the queues whose reasons have changed.
        self.changed = offers.changed
        self._settings = settings
        self._agenda = agenda
        self._times = times
        self._shared = SharedParking(lending)
        self.shared_offer = SharedOffer(settings, agenda, tree, offers, self._shared)
        self._tickets: dict[Line, _Ticket] = {}
        self._strict: _Table = {}
        self._without_room: _Table = {}
        self._could_have_room: _Table = {}
        self._by_rules: _Table = {}
        # Their pod sets compete for flavors, so any change may lead to a better combination.
        self._intricate: _Table = {}
        # Room may have come for them; they wake with the rest of their family.
        self._roused: _Table = {}
        # The same for whole queues.
        self._gains: dict[Queue, Gain] = {}
        # ClusterQueues' lines that a SharedQueue's capability holds back.
        self._capped: _Table = {}
        # Lines that a booking holds back. Of those, the ones that may come to outrank it or to have
        # victims; and the ones that wait for more quota to be left beside it.
        self._bound: _Table = {}
        self._by_standing: _Table = {}
        self._beside: _Table = {}

    @property
    def lines(self) -> list[Line]:
        """In the order of their parking."""
        return [line for line in self._tickets if line.reasons]

    def recounted(self, line: Line) -> tuple[Reason, ...]:
        """Its reasons, with the room that has come since its last turn as far as that is known."""
        kinds = iter(ticket.kinds if (ticket := self._tickets.get(line)) else ())
        return tuple(
            self.offers.vacancies.recounted(reason, next(kinds, b""))
            if isinstance(reason, NoRoom) and could_pass(reason)
            else reason
            for reason in line.reasons
        )

    # Filing

    def park(
        self,
        line: Line,
        reasons: tuple[Reason, ...],
        demand: Demand,
        shown: Reason | None = None,
        refused: Sequence[Gang] = (),
    ) -> None:
        """It is filed under `reasons`, even if another is `shown` in their place.

        If known, `refused` has the gang for each lack of room among them that could pass.
        """
        queue = line.queue
        self.forget(line)
        queue.set_reasons(line, (shown,) if shown else reasons)
        line.scan = None
        queue.family.progress += 1
        self._agenda.activate(queue)
        self.changed.add(queue.name)
        ticket = self._tickets[line] = _Ticket(demand)
        if queue.strict:
            self._list(self._strict, line)
        quota: list[tuple[Pool, int]] = []
        misses: list[NoRoom] = []
        for reason in reasons:
            if isinstance(reason, NoRoom):
                self._list(self._without_room, line)
                if reason.by_rules:
                    self._list(self._by_rules, line)
                if could_pass(reason):
                    misses.append(reason)
            elif isinstance(reason, QuotaShort) and could_pass(reason):
                quota.append(((reason.flavor, reason.resource), reason.needed))
                if isinstance(reason, ShareShort) and not queue.shared:
                    self._list(self._capped, line)
        if queue.shared and (quota or misses):
            self._shared.file(line, least_usage(demand))
        # If only room was short, it has been through its combinations already.
        if demand.intricate and (quota or not misses):
            if (narrowest := bottleneck(queue, demand)) is None:
                self._list(self._intricate, line)
            quota += narrowest or ()
        needs: list[tuple[Pool | Pods, int]] = [*quota]
        if misses:
            ticket.revision = min(miss.revision for miss in misses)
            self._list(self._could_have_room, line)
            unknown: Sequence[Gang | None] = [None] * len(misses)
            for miss, gang in zip(misses, refused or unknown, strict=True):
                needs.append((pods := pods_lacking(miss, demand.pod_sets, gang), miss.needed))
                ticket.kinds += (pods.kind,)
        least: dict[Pool | Pods, int] = {}
        for key, amount in needs:
            least[key] = min(amount, least.get(key, amount))
        self.offers.file(line, least)

    def park_refused(self, line: Line, reason: Reason, demand: Demand, heeds: Heeds) -> None:
        leaf, least = line.queue, least_usage(demand)
        assert isinstance(leaf, SharedLeaf)
        self.park(line, (reason,), demand)
        self._shared.file(line, least, Bid(leaf, least, demand.pod_sets, heeds=heeds))

    def bind(self, line: Line, by_standing: bool, for_quota: bool) -> None:
        """A booking is why this line was parked."""
        self._list(self._bound, line)
        if by_standing:
            self._list(self._by_standing, line)
        elif for_quota:
            self._list(self._beside, line)

    def forget(self, line: Line) -> None:
        if (ticket := self._tickets.pop(line, None)) is None:
            return
        self.offers.forget(line)
        self._shared.forget(line)
        for table in ticket.tables:
            del (lines := table[line.queue])[line]
            if not lines:
                del table[line.queue]

    def wake(self, lines: Iterable[Line]) -> None:
        """Each is sure of a turn, even the lead of an offer."""
        for line in list(lines):
            self.forget(line)
            if line.reasons:
                line.queue.set_reasons(line, ())
                self._agenda.activate(line.queue)

    def drop_queue(self, queue: Queue) -> None:
        self._gains.pop(queue, None)
        self.offers.drop_queue(queue)
        self.shared_offer.drop_queue(queue)

    def _list(self, table: _Table, line: Line) -> None:
        if line not in (lines := table.setdefault(line.queue, {})):
            lines[line] = None
            self._tickets[line].tables.append(table)

    # Events

    def future_freed(self, now: int) -> None:
        """More quota will be left at the time of a booking."""
        self._rouse(_all_in(self._beside), now)

    def wake_bound(self) -> None:
        self._times.events += 1
        self.wake(_all_in(self._bound))

    def standing_changed(self, now: int, freed: bool) -> None:
        for queue in self._by_standing:
            if freed:
                self._times.gained_room(queue, now)
            else:
                self._times.stir(queue, now)

    def room_promised(self, now: int) -> None:
        """An eviction has begun, whose room any family may plan on."""
        self.offers.vacancies.may_have_grown()
        promised = Gain(anywhere=True)
        queues, members = self._wanting_room(promised, Prospects(self._settings))
        for queue in (*queues, *islice(members, 1)):
            self._gains[queue] = promised
            self._times.stir(queue, now)

    def quota_freed(self, now: int, by_eviction: bool) -> None:
        """Whichever family it was, SharedQueues and their capabilities may have gained."""
        for queue in filter(None, (self._shared.any_queue, *self._capped)):
            self._times.freed(queue, now, by_eviction)

    def shares_changed(self, now: int) -> None:
        if queue := self._shared.any_queue:
            self._times.stir(queue, now)

    def room_changed(self, change: CapacityChange, now: int) -> None:
        self._times.events += 1
        self.offers.vacancies.room_changed(change)
        if change.largest_free is not None:
            self.shares_changed(now)
        if change.loosened:
            self._rouse(_all_in(self._by_rules), now)
        if change.reshaped:
            self._rouse(_all_in(self._without_room), now)
        elif change.largest_free is not None and self._could_have_room:
            free, prospects = change.largest_free, Prospects(self._settings)
            queues, members = self._wanting_room(Gain(free), prospects)
            for queue in queues:
                self._gained(queue, free, change.revision, prospects, now)
            for queue in members:
                self._gained(queue, free, change.revision, prospects, now)
                if self._times.is_eager(queue):
                    break

    def _wanting_room(
        self, gain: Gain, prospects: Prospects
    ) -> tuple[list[Queue], Iterator[Queue]]:
        """Those that must each be told; and the shared offer's members, of whom one wakes all."""
        if not self._shares_one_offer:
            return list(self._could_have_room), iter(())
        others = self._could_have_room.keys() - self.shared_offer.members()
        return sorted(others, key=_name), self.shared_offer.gained(gain, prospects)

    @property
    def _shares_one_offer(self) -> bool:
        return len(self._tickets) > _FEW_LINES and self._shared.any_queue is not None

    def _gained(
        self, queue: Queue, free: Resources, revision: int, prospects: Prospects, now: int
    ) -> None:
        gain = Gain(free)

        def reach(key: Pool | Pods, priority: int) -> float:
            helps = isinstance(key, Pods) and gain.may_hold_one(key, queue, priority, prospects)
            return inf if helps else -1

        def is_helped(line: Line) -> bool:
            ticket, priority = self._tickets[line], line.head.priority
            return revision > ticket.revision and any(
                all(
                    amount <= free.get(name, 0) + prospects.room(queue, name, priority)
                    for name, amount in pod_set.requests.items()
                )
                for pod_set in ticket.demand.pod_sets
            )

        lines = queue.needs.met(reach, queue.top_priority)
        if not self._takes_offers(queue):
            self._rouse(filter(is_helped, lines), now)
        # The lines that an open offer has tried are not in the index.
        elif queue in self.offers or any(lines):
            self._gains[queue] = self._gains.get(queue, NO_GAIN).merged(gain)
            self._times.gained_room(queue, now)

    def _rouse(self, lines: Iterable[Line], now: int) -> None:
        for line in lines:
            self._list(self._roused, line)
            self._times.gained_room(line.queue, now)

    # Waking

    def wake_due(self, busy: Container[Family]) -> LongDialogue[None]:
        # If the pass is given up, nothing would remember who was still due.
        return pausing(self._wake_due(busy))

    def _wake_due(self, busy: Container[Family]) -> Iterator[None]:
        families = set(self._times.take_due_for_strict())
        if families and (strict := [q for q in self._strict if q.family in families]):
            yield from self._look_over_all(sorted(strict, key=_name))
            return
        for family in self._times.take_due(busy):
            if isinstance(family.root, Branch) and (
                self._shares_one_offer
                or self.shared_offer
                or self.shared_offer.next_gain != NO_GAIN
            ):
                yield from self._look_over_shared(family)
                continue
            waiting = [queue for queue in family.queues if queue.parked or queue in self.offers]
            if not waiting:
                continue
            before = sum(len(queue.parked) for queue in waiting)
            yield from self._look_over_all(waiting)
            if before > _FEW_LINES or len(family.queues) == 1:
                continue
            if before > sum(len(queue.parked) for queue in waiting) and not waiting[0].shared:
                for queue in waiting:
                    without_room = self._without_room.get(queue, ())
                    self.wake(line for line in queue.lines.values() if line not in without_room)

    def _look_over_shared(self, family: Family) -> Iterator[None]:
        self.shared_offer.serve_all()
        tables = self._roused, self._intricate, self._by_standing, self._gains, self.offers
        singled_out = dict.fromkeys(chain(*tables, self.shared_offer.outsiders()))
        queues = [q for q in singled_out if q.family is family and (q.parked or q in self.offers)]
        yield from self._look_over_all(queues)
        self.shared_offer.make(queues)

    def _look_over_all(self, queues: list[Queue]) -> Iterator[None]:
        prospects = Prospects(self._settings)
        for queue in queues:
            before = len(queue.ready)
            self._look_over(queue, prospects)
            if len(queue.ready) > before:
                yield PAUSE

    def _look_over(self, queue: Queue, prospects: Prospects) -> None:
        for table in (self._roused, self._intricate, self._capped, self._by_standing):
            if queue in table:
                self.wake(table[queue])
        if isinstance(queue, SharedLeaf):
            self.wake(self._shared.helped(queue, prospects))
        gain = self._gains.pop(queue, NO_GAIN)
        if self._takes_offers(queue) or gain.free is not None:
            self.offers.make(queue, gain, prospects)
        elif queue.parked:
            self._wake_all_helped(queue, gain.anywhere, prospects)

    def _takes_offers(self, queue: Queue) -> bool:
        return queue in self.offers or (len(self._tickets) > _FEW_LINES and queue.takes_offers)

    def _wake_all_helped(self, queue: Queue, promised: bool, prospects: Prospects) -> None:
        def reach(key: Pool | Pods, priority: int) -> float:
            return -1 if isinstance(key, Pods) else prospects.quota(queue, key, priority)

        top = queue.top_priority
        self.wake(queue.needs.met(reach, top))
        without_room = self._could_have_room.get(queue, ())
        if promised:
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


def _all_in(table: _Table) -> Iterator[Line]:
    return (line for lines in table.values() for line in lines)
