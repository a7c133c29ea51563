"""The bookings in force, kept in step with the holders. timeline.py makes and moves them."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from gangyard.model.placement import CapacityChange, ReservationId
from gangyard.model.queues import ClusterQueue, Queueing, SharedQueue
from gangyard.model.reasons import Blocked, Obstacle, Reason
from gangyard.model.settings import Settings
from gangyard.model.workloads import WAITING
from gangyard_admission.core.backfill_order import HOUR_MS
from gangyard_admission.core.books import queue_of
from gangyard_admission.core.endings import UNKNOWN, Endings
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.parking import Parking, could_pass
from gangyard_admission.core.precedence import Precedence
from gangyard_admission.core.promises import Promise, hosts
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.setbacks import Setbacks

# A booking without a time lapses when none of the holders that it awaits has left for this long.
PATIENCE_MS = 24 * HOUR_MS
# A plan costs time in proportion to the holders, so the pause between two does too.
_FREELY_PLANNED_HOLDERS, _PAUSE_PER_HOLDER_MS, _LONGEST_PAUSE_MS = 32, 5000, 900_000
# Each one in force adds to the cost of every plan, and of every start that may outlast it.
MAX_BOOKINGS = 32

_start_order = attrgetter("time", "entry.order")


class Failure(NamedTuple):
    """`hopeless`: no plan will be found until nodes or policy change."""

    hopeless: bool
    excuse: str = ""


class Bookings:
    """Does nothing until a queue backfills."""

    def __init__(self, settings: Settings, parking: Parking) -> None:
        self.enabled = False
        self.endings = Endings(settings)
        self.promises: dict[Entry, Promise] = {}
        # Their records have a booking that must be held against the policy and the nodes.
        self.unproven: dict[Entry, None] = {}
        # Queues whose first blocked workload may have changed.
        self.contested: dict[Queue, None] = {}
        # Those that were, while no more bookings could be made.
        self.crowded_out: dict[Queue, None] = {}
        # Lines for which no plan was found.
        self.unbookable: dict[Line, Failure] = {}
        self.retry_at: int | None = None
        self.precedence = Precedence()
        self.setbacks = Setbacks()
        # Holders that outlasted a booking. None counts on them until one of their group has left.
        self.stubborn: dict[ReservationId, tuple[ReservationId, ...]] = {}
        # When each queue last started a booked gang beyond its nominal quota or its share.
        self.indulged_at: dict[Queue, int] = {}
        self._parking = parking
        # Whether the holder that left last would have outlasted a booking.
        self._stayer_left = False

    def __contains__(self, entry: Entry) -> bool:
        return entry in self.promises or entry in self.unproven

    @property
    def is_full(self) -> bool:
        return len(self.promises) >= MAX_BOOKINGS

    def has_room_for(self, line: Line) -> bool:
        """If all are taken, one of a lower priority makes way. Who was next needs no room."""
        if not self.is_full or line.queue.booked or line.queue in self.precedence.wishes:
            return True
        return any(entry.priority < line.head.priority for entry in self.promises)

    def in_order(self) -> list[Promise]:
        promises = list(self.promises.values())
        return sorted(promises, key=_start_order) if len(promises) > 1 else promises

    def guests_of(self, entry: Entry) -> list[Entry]:
        if not self.endings.guests or (promise := self.promises.get(entry)) is None:
            return []
        booked_at = promise.booking.made_at
        return [g for g in self.endings.guests if hosts(entry, promise.queue, booked_at, g)]

    def pause_ms(self) -> int:
        beyond = max(0, len(self.endings) - _FREELY_PLANNED_HOLDERS)
        return min(_LONGEST_PAUSE_MS, beyond * _PAUSE_PER_HOLDER_MS)

    # Promises

    def keep(self, promise: Promise) -> None:
        self.promises[promise.entry] = promise
        promise.queue.booked = promise.entry

    def forget_slack(self) -> None:
        for promise in self.promises.values():
            promise.slack = None

    def end(self, entry: Entry, now: int) -> None:
        self.unproven.pop(entry, None)
        if promise := self.promises.pop(entry, None):
            promise.queue.booked = None
            self.contested |= {promise.queue: None, **self.crowded_out}
            self.crowded_out.clear()
            if entry.queue:
                self.setbacks.kept(promise)
            if promise.borrows and entry.queue:
                self.indulged_at[promise.queue] = now
            self.moved(now)

    def moved(self, now: int) -> None:
        """What a booking has let go of may help those that it refused, and other bookings."""
        self._parking.wake_bound()
        self._loosen(now)

    def refiled(self, entry: Entry, now: int) -> None:
        if entry.state is WAITING and entry.record.status.booking:
            self.unproven[entry] = None
        else:
            self.end(entry, now)

    def parked(self, line: Line) -> None:
        if line.queue.backfills and any(map(may_end, line.reasons)):
            self.contested[line.queue] = None
        if (failure := self.unbookable.get(line)) and not failure.hopeless:
            del self.unbookable[line]

    def forget(self, line: Line, now: int) -> None:
        """Its last member has left."""
        self.unbookable.pop(line, None)
        self.withdraw_wish(line, now)

    def withdrawn(self, now: int) -> None:
        """Work has gone without starting. A borrower may have had to leave quota for it."""
        self._retry_soon(now)

    def withdraw_wish(self, line: Line, now: int) -> None:
        if self.precedence.withdraw(line):
            self._retry_soon(now)

    def reordered(self, queue: Queue, now: int) -> None:
        """Past use has changed, and with it who outranks a booking."""
        if queue.backfills:
            self.contested[queue] = None
            self._parking.standing_changed(now, freed=True)

    # Holders

    def entered(self, holder: Entry, now: int) -> None:
        self.endings.add(holder, now)
        self._stayer_left = False
        for promise in self.promises.values():
            if not promise.note(holder, self.endings.end_of(holder, now), now):
                if promise.shares_quota(queue_of(holder), holder.usage):
                    promise.concede(holder.usage)
                promise.doubted |= promise.may_clash(holder)
            if self.endings.guests and _borrows_beside(holder, promise.queue):
                self._wake_host(promise)
        self._parking.standing_changed(now, freed=False)

    def left(self, holder: Entry) -> None:
        self.endings.discard(holder)
        for promise in self.promises.values():
            self._stayer_left |= holder not in promise.gone
            promise.forget(holder)

    def freed(self, reservation: ReservationId | None, now: int) -> None:
        """Without a reservation, only a part of one was freed, or its limit was cut."""
        for promise in self.promises.values():
            if reservation in promise.awaited:
                promise.awaited.remove(reservation)
                promise.progress_at = now
        for each in self.stubborn.get(reservation, ()) if reservation else ():
            del self.stubborn[each]
        if self._stayer_left or reservation is None:
            self._parking.future_freed(now)
        self._stayer_left = False
        self._parking.standing_changed(now, freed=True)
        self._loosen(now)

    # Policy, nodes and time

    def follow_policy(
        self, specs: list[ClusterQueue | SharedQueue], holders: Iterable[Entry], now: int
    ) -> bool:
        """Says whether that turned bookings on or off."""
        was, self.enabled = self.enabled, any(s.queueing is Queueing.BACKFILL for s in specs)
        endings = self.endings
        longest = max((spec.timing.checkpoint_grace_ms for spec in specs), default=0)
        endings.stopping_ms = endings.grace_ms + longest
        for gang in holders if was or self.enabled else ():
            for holder in (gang, *gang.spares.values()):
                endings.discard(holder)
                if self.enabled:
                    endings.add(holder, now)
        if not self.enabled:
            self.stubborn.clear()
        return was != self.enabled

    def doubt(self) -> None:
        """The nodes or the policy have changed."""
        self.unproven |= dict.fromkeys(self.promises)
        self.forget_slack()
        self.contested |= {line.queue: None for line in self.unbookable}
        self.contested |= dict.fromkeys(self.precedence.wishes)
        self.unbookable.clear()
        self.precedence.wishes.clear()

    def room_changed(self, change: CapacityChange, now: int) -> None:
        if change.largest_free is not None or change.loosened:
            self._loosen(now)

    def overdue_at(self, promise: Promise) -> int:
        """When it has waited too long for its holders."""
        if promise.time == UNKNOWN:
            return promise.progress_at + (PATIENCE_MS << min(promise.entry.lapses, 16))
        return promise.time + self.endings.stopping_ms + 1

    def _loosen(self, now: int) -> None:
        for promise in self.promises.values():
            promise.stale = True
            if self.endings.guests:
                self._wake_host(promise)
        self._retry_soon(now)

    def _wake_host(self, promise: Promise) -> None:
        """Parking doesn't count on guests as victims."""
        if promise.entry.line:
            self._parking.wake([promise.entry.line])

    def _retry_soon(self, now: int) -> None:
        failures = self.unbookable.values()
        if self.retry_at is None and failures and not all(each.hopeless for each in failures):
            self.retry_at = now + self.pause_ms()


def _borrows_beside(holder: Entry, queue: Queue) -> bool:
    """Then more of its queue's work may be reclaimed."""
    theirs = queue_of(holder)
    return theirs is not queue and theirs.family is queue.family and theirs.borrows(holder.usage)


def kind_of(line: Line) -> tuple[object, ...]:
    """Lines of one kind get the same plan: they differ only in their limits."""
    return line.key[:-1], line.head.priority, line.head.record.spec.interruptible


def may_end(reason: Reason) -> bool:
    if isinstance(reason, Blocked):
        return reason.kind in (Obstacle.BOOKED, Obstacle.BEHIND)
    return could_pass(reason)
