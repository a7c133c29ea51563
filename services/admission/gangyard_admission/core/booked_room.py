"""Whom a booking binds, and what such a workload may take of its quota and room."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gangyard.model.placement import Earmark, Gang
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.wording import duration, moment, some
from gangyard_admission.core import books
from gangyard_admission.core.backfill_order import limit_in
from gangyard_admission.core.bookings import MAX_BOOKINGS, kind_of
from gangyard_admission.core.entry import CLAIMS, HOLDS, Entry
from gangyard_admission.core.lending import Heeds, Waiter
from gangyard_admission.core.promises import Future, Promise, earmarks_of, may_host, will_borrow
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import QuotaNode, Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.shares import share_of


class Terms(NamedTuple):
    """`outlasted` bind a workload that may still run at their time; `objector` then lacks quota."""

    outlasted: tuple[Promise, ...] = ()
    objector: Promise | None = None

    def earmarks(self) -> tuple[Earmark, ...]:
        return earmarks_of(self.outlasted)

    def bind(self, gang: Gang) -> Gang:
        return replace(gang, keep_clear=self.earmarks()) if self.outlasted else gang


FREE = Terms()


class Applicant:
    """A workload that asks for quota and room. Reads the books as they are, and changes nothing."""

    def __init__(self, registry: Registry, entry: Entry, queue: Queue) -> None:
        self._registry, self._bookings = registry, registry.bookings
        self._entry, self._queue = entry, queue

    def is_harmless(self) -> bool:
        """Whether its start, now, would leave every booking as it is."""
        promises, end, now = self._bookings.promises, self._end(False), self._registry.now
        return self._entry not in promises and all(end <= p.horizon(now) for p in promises.values())

    def terms(self, usage: Usage, victims: Iterable[Entry] = (), delayed: bool = False) -> Terms:
        """For a holder, `usage` is what it would gain."""
        if not self._bookings.promises:
            return FREE
        end, now = self._end(delayed), self._registry.now
        others = [each for each in self._bookings.in_order() if each.entry is not self._entry]
        outlasted = tuple(
            promise
            for promise in others
            if end > promise.horizon(now)
            and self._entry not in promise.gone
            and self.is_bound_by(promise, usage, victims)
        )
        for promise in outlasted:
            if promise.shares_quota(self._queue, usage) and not promise.can_spare(usage):
                with Future(promise.floors) as future:
                    future.advance_to(promise, others)
                    for victim in victims:
                        if victim not in promise.gone:
                            future.lift(victim)
                    future.charge(self._queue, usage)
                    if not books.fits_as_charged(promise.queue, promise.usage):
                        return Terms(outlasted, promise)
        return Terms(outlasted)

    def may_be_guest(self, terms: Terms) -> bool:
        return self._entry.record.spec.interruptible and all(
            self._entry.priority <= promise.entry.priority
            and may_host(promise.entry, promise.queue)
            for promise in terms.outlasted
        )

    def is_bound_by(self, promise: Promise, usage: Usage, victims: Iterable[Entry] = ()) -> bool:
        entry, queue, other = self._entry, self._queue, promise.queue
        if queue is other:
            return not self._registry.usage.clearly_before(entry, promise.entry, queue)
        lead = entry.priority - promise.entry.priority
        if bool(queue.shared) != bool(other.shared):
            return lead <= 0
        theirs = will_borrow(promise)
        with books.Trial(victims):
            ours = queue.parent is not None and queue.would_borrow(usage)
        if ours and not theirs:
            return True
        if queue.shared and other.shared:
            lead = queue.shared.priority - other.shared.priority or lead
            return lead <= 0 and not (theirs and not ours and self._is_owed_a_share(promise))
        if theirs and not ours and queue.family is other.family:
            return False
        fair = ours and self._registry.settings.share_rules and queue.family is other.family
        return lead <= 0 and not (fair and self._has_lower_share(promise, usage))

    def refusal(self, terms: Terms) -> Blocked:
        promise = terms.objector or next(each for each in terms.outlasted if each.nodes)
        now, limit = self._registry.now, limit_in(self._entry.record, self._queue)
        what = "quota" if terms.objector else f"room on {some(promise.nodes, 4)}"
        start_by = promise.booking.start_by
        when = "once work without a time limit has ended"
        when = when if start_by is None else f"by {moment(start_by)}"
        overhead = self._end(bool(self._queue.family.leaving)) - now - limit if limit else 0
        window = min(each.horizon(now) for each in terms.outlasted) - now - overhead
        has = "no time limit" if limit is None else f"a time limit of {duration(limit)}"
        ways = []
        if window >= 1000:
            end = now + window
            ways.append(f"ends by {'then' if end == start_by else moment(end // 1000 * 1000)}")
        if not self._entry.record.spec.interruptible:
            ways.append("is interruptible")
        only = f" Only work that {' or '.join(ways)} may go first, and this one has {has}."
        return Blocked(
            Obstacle.BOOKED,
            f"Workload {promise.entry.name} of {promise.queue.title} has booked the {what} that "
            f"this one needs, to start {when}.{only if ways else ''}",
        )

    def _end(self, delayed: bool) -> int:
        endings, entry, now = self._bookings.endings, self._entry, self._registry.now
        if entry.tenure in (HOLDS, CLAIMS) and self._bookings.enabled:
            return endings.end_of(entry, now)
        return endings.end_if_granted(entry, self._queue, now, delayed)

    def _has_yielded(self, promise: Promise) -> bool:
        """A gang beyond its share would starve if all with less went first, so they yield once."""
        return self._entry.queued_at < self._bookings.indulged_at.get(promise.queue, 0)

    def _is_owed_a_share(self, promise: Promise) -> bool:
        assert isinstance(promise.queue, SharedLeaf)
        return self._has_yielded(promise) or will_borrow(promise, dict.fromkeys(promise.usage, 0))

    def _has_lower_share(self, promise: Promise, usage: Usage) -> bool:
        ours, theirs = _sides(self._queue, promise.queue)
        with books.assuming(self._queue, usage):
            share = share_of(ours)
        with Future() as future:
            future.advance_to(promise)
            if self._has_yielded(promise):
                future.charge(promise.queue, promise.usage)
            return share < share_of(theirs)


def clear_of_bookings(registry: Registry, holder: Entry, gang: Gang) -> Gang:
    """For one that has its quota, and is given other nodes."""
    applicant = Applicant(registry, holder, books.queue_of(holder))
    return applicant.terms(holder.usage, [holder]).bind(gang)


def waiters_heeded(registry: Registry, entry: Entry) -> Heeds:
    """No room is kept from a booked gang for a workload that its booking binds."""

    def heeds(waiter: Waiter) -> bool:
        promise = registry.bookings.promises.get(entry)
        applicant = Applicant(registry, waiter.line.head, waiter.line.queue)
        return not (promise and applicant.is_bound_by(promise, waiter.usage))

    return heeds if entry.record.status.booking else None


def why_unbooked(registry: Registry, line: Line) -> Blocked | None:
    """Only for what the workload's shortage doesn't tell."""
    bookings, queue = registry.bookings, line.queue
    if not queue.backfills or line.head is queue.booked:
        return None
    failures = (bookings.unbookable.get(e) for e in queue.parked if kind_of(e) == kind_of(line))
    excuse = next((failure.excuse for failure in failures if failure), "")
    if (until := bookings.setbacks.paused_until(line)) > registry.now:
        excuse = (
            "work that a booking doesn't bind has kept putting off its start, so it books again "
            f"only at {moment(until)}"
        )
    elif not bookings.has_room_for(line):
        excuse = f"at most {MAX_BOOKINGS} are in force at once"
    return Blocked(Obstacle.BOOKED, f"It has no booking: {excuse}.") if excuse else None


def _sides(one: Queue, other: Queue) -> tuple[QuotaNode, QuotaNode]:
    """Just below the cohort that they have in common."""
    pairs = zip(reversed(list(one.path())), reversed(list(other.path())), strict=False)
    return next(pair for pair in pairs if pair[0] is not pair[1])
