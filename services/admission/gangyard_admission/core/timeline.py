"""Gives each Backfill queue's first blocked workload a booking, and moves it as holders leave."""

from collections.abc import Container

from msgspec.structs import replace

from gangyard.model.workloads import Booking
from gangyard_admission.core.booking_plans import Planner, has_quota
from gangyard_admission.core.bookings import Failure, kind_of, may_end
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.endings import UNKNOWN, size_of
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.parking import is_plain_shortage
from gangyard_admission.core.promises import Promise
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.registry import Registry

# Where others have booked everything, a long queue must not cost a plan for each of its lines.
_MAX_FAILED_PLANS = 16
# A plan costs time in proportion to the holders. A pass makes as many as add up to this, so that
# events and plain grants get through; the others are left to the next.
_HOLDERS_PLANNED_PER_PASS = 4000


class Timeline:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._bookings = registry.bookings
        self._checked_at = 0
        self._allowance = _HOLDERS_PLANNED_PER_PASS

    def end_pass(self) -> None:
        self._allowance = _HOLDERS_PLANNED_PER_PASS

    def has_work(self, heads: Container[Line | None] = ()) -> bool:
        """A booked gang among the next `heads` tries to start before it is planned again."""
        bookings, now = self._bookings, self._registry.now
        if bookings.unproven or not (bookings.enabled and self._allowance > 0):
            return bool(bookings.unproven)
        if bookings.retry_at is not None and bookings.retry_at <= now:
            return True
        since = self._checked_at
        if since < bookings.setbacks.last_end and self._ended_pauses():
            return True
        for promise in bookings.promises.values():
            if promise.doubted or promise.unchecked or since < bookings.overdue_at(promise) <= now:
                return True
            if promise.stale and promise.replan_at <= now and promise.entry.line not in heads:
                return True
        if not bookings.contested:
            return False
        if any(map(self.next_to_book, bookings.contested)):
            return True
        if bookings.is_full:
            bookings.crowded_out |= bookings.contested
        # Only the turn of a ready line could change that answer unannounced.
        bookings.contested = {q: None for q in bookings.contested if q.ready and q.parked}
        return False

    def next_deadline(self) -> int | None:
        bookings = self._bookings
        if not (bookings.promises or bookings.retry_at or bookings.setbacks.last_end):
            return None
        moments = [bookings.retry_at]
        for end, _ in bookings.setbacks.pauses(self._checked_at):
            moments.append(end)
        for promise in bookings.promises.values():
            moments += bookings.overdue_at(promise), promise.replan_at if promise.stale else None
        now = self._registry.now
        ahead = [moment for moment in moments if moment and moment > now]
        return min(ahead) if ahead else None

    def restore(self) -> None:
        """Puts the bookings in the records in force. The next review proves them."""
        for entry in sorted(self._bookings.unproven, key=lambda entry: entry.order):
            self._restore(entry)

    def review(self) -> Dialogue[None]:
        bookings, now = self._bookings, self._registry.now
        if bookings.unproven:
            self.restore()
        for promise in sorted(bookings.promises.values(), key=_turn):
            yield from self._review(promise)
        bookings.contested |= dict.fromkeys(self._ended_pauses())
        self._checked_at = now
        if bookings.retry_at is not None and bookings.retry_at <= now:
            bookings.retry_at = None
            for line in [line for line, why in bookings.unbookable.items() if not why.hopeless]:
                del bookings.unbookable[line]
                bookings.contested[line.queue] = None
        # The queues take their turns as their workloads would in a cycle.
        while self._allowance > 0 and (
            lines := list(filter(None, map(self.next_to_book, bookings.contested)))
        ):
            yield from self._book(min(lines, key=lambda line: line.head.order))
        for promise in bookings.promises.values():
            if promise.slack is None:
                promise.measure_slack(bookings.promises.values())

    def _planner(self, entry: Entry) -> Planner:
        self._allowance -= max(1, len(self._bookings.endings))
        return Planner(self._registry, entry)

    def _ended_pauses(self) -> list[Queue]:
        pauses = self._bookings.setbacks.pauses(self._checked_at)
        return [queue for end, queue in pauses if end <= self._registry.now]

    def next_to_book(self, queue: Queue) -> Line | None:
        """None while a line ahead of it has yet to be tried."""
        usage, bookings, booked = self._registry.usage, self._bookings, queue.booked
        if not (queue.parked and queue.backfills and bookings.has_room_for(queue.parked[0])):
            return None
        rank = self._registry.agenda.rank if usage.orders(queue) else None
        failed: dict[tuple[object, ...], bool] = {}
        for line in sorted(queue.parked, key=rank) if rank else queue.parked:
            if booked and not usage.clearly_before(line.head, booked, queue):
                return None
            if kind_of(line) in failed or bookings.setbacks.paused_until(line) > self._registry.now:
                continue
            if failure := bookings.unbookable.get(line):
                failed[kind_of(line)] = not failure.hopeless
                if not failure.hopeless and sum(failed.values()) >= _MAX_FAILED_PLANS:
                    return None
            elif any(map(may_end, line.reasons)):
                if not bookings.has_room_for(line):
                    return None
                if rank:
                    return None if any(rank(other) < rank(line) for other in queue.ready) else line
                return None if queue.ready and queue.ready[0].place < line.place else line
        return None

    def _book(self, line: Line) -> Dialogue[None]:
        bookings, planner = self._bookings, self._planner(line.head)
        promise, rival = (yield from planner.best()), line.queue.booked
        if promise is None or (rival and promise.rank[:2] < bookings.promises[rival].rank[:2]):
            failure = Failure(planner.hopeless and promise is None, planner.excuse)
            yield from self._wish(line, planner.crowded and not (promise or failure.hopeless))
            bookings.unbookable[line] = failure
            return
        wish = bookings.precedence.wishes.get(line.queue)
        if rival:
            self._drop(rival)
        elif bookings.is_full and not wish:
            self._drop(max(bookings.promises, key=lambda entry: entry.order))
        if wish and line.place <= wish.line.place:
            bookings.withdraw_wish(wish.line, self._registry.now)
        reasons, registry = line.reasons, self._registry
        self._adopt(promise)
        # It has a line of its own now, and needs no turn to hear the same again.
        settled = promise.time > registry.now and registry.wake_times.expects_nothing
        if settled and is_plain_shortage(line.queue, reasons) and (own := promise.entry.line):
            registry.parking.park(own, reasons, registry.demand_of(own))

    def _wish(self, line: Line, crowded: bool) -> Dialogue[None]:
        """Makes it next in turn, if only other bookings are in its way."""
        precedence, promises = self._bookings.precedence, self._bookings.promises.values()
        wish, plan = precedence.wishes.get(line.queue), None
        if crowded and precedence.has_room_for(line):
            # It stays on its nodes, or those that it left would be booked before it came back.
            if wish and wish.line is line and wish.is_blocked(promises):
                return
            plan = yield from self._planner(line.head).alone()
        if plan:
            precedence.add(line, plan, promises)
        else:
            self._bookings.withdraw_wish(line, self._registry.now)

    def _restore(self, entry: Entry) -> None:
        """Its record is the truth, as far as its queue still allows."""
        bookings, booking = self._bookings, entry.record.status.booking
        queue = entry.line.queue if entry.line and entry.line.queue.backfills else None
        rival = queue.booked if queue and queue.booked is not entry else None
        if entry not in bookings.unproven:
            return
        may_keep = queue and (rival is None or _seniority(entry) > _seniority(rival))
        promise = Planner(self._registry, entry).restored(booking) if booking and may_keep else None
        if promise is None:
            self._drop(entry)
            return
        if rival:
            self._drop(rival)
        del bookings.unproven[entry]
        promise.doubted = True
        bookings.keep(promise)
        bookings.forget_slack()
        # Its priority, or the policy, may bind others than before.
        bookings.moved(self._registry.now)
        bookings.contested[promise.queue] = None

    def _review(self, promise: Promise) -> Dialogue[None]:
        bookings, now = self._bookings, self._registry.now
        if self._checked_at < bookings.overdue_at(promise) <= now:
            promise.doubted = True
            if promise.time == UNKNOWN:
                self._lapse(promise)
        if promise.unchecked:
            rivals = [
                each for each in bookings.promises.values() if not promise.rank.displaces(each.rank)
            ]
            promise.doubted |= not has_quota(promise, rivals)
            promise.unchecked = False
        is_due = promise.doubted or (promise.stale and promise.replan_at <= now)
        if not (is_due and self._allowance > 0):
            return
        planner = self._planner(promise.entry)
        found = yield from planner.best(max(promise.time, now + bookings.endings.stopping_ms))
        is_better = found is not None and self._is_better(found, promise)
        is_same = found and found.booking == promise.booking and promise.time != UNKNOWN
        if not (is_better or is_same):
            held = yield from planner.holding(promise)
            found = held or found or (yield from planner.best())
            is_put_off = not (held or (found and found.time <= min(promise.time, UNKNOWN - 1)))
            # Within its own quota, only a higher priority can keep a gang from its turn.
            if is_put_off and found and found.time == promise.time == UNKNOWN:
                is_put_off = found.borrows
            if is_put_off and bookings.setbacks.note(promise, now):
                found = None
        if found:
            # Only a gain has the others planned again, so that they can't chase each other.
            if is_better:
                bookings.moved(now)
            self._adopt(found)
        else:
            self._drop(promise.entry)

    def _is_better(self, found: Promise, promise: Promise) -> bool:
        """Each move is a step closer, so a stream of work without limits can't keep it waiting."""
        if found.time == promise.time == UNKNOWN:
            return self._burden(found) < self._burden(promise)
        return (found.time, len(found.in_the_way)) < (promise.time, len(promise.in_the_way))

    def _burden(self, promise: Promise) -> tuple[int, int]:
        holders = self._unlimited(promise)
        return len(holders), sum(map(size_of, holders))

    def _unlimited(self, promise: Promise) -> list[Entry]:
        endings, now = self._bookings.endings, self._registry.now
        awaited = (holder for holder in promise.gone if holder.reservation in promise.awaited)
        guests = set(self._bookings.guests_of(promise.entry))
        return [h for h in awaited if endings.end_of(h, now) == UNKNOWN and h not in guests]

    def _lapse(self, promise: Promise) -> None:
        """Those it awaits may never end. If one does, its next booking waits twice as long."""
        stubborn = self._bookings.stubborn
        awaited = (holder.reservation for holder in self._unlimited(promise))
        if group := tuple(each for each in awaited if each not in stubborn):
            stubborn |= dict.fromkeys(group, group)
            promise.entry.lapses += 1
            for each in self._bookings.promises.values():
                each.doubted |= not each.awaited.isdisjoint(group)
                each.awaited.difference_update(group)
        promise.progress_at = self._registry.now

    def _adopt(self, promise: Promise) -> None:
        registry, bookings, entry = self._registry, self._bookings, promise.entry
        before = bookings.promises.get(entry)
        self._record(entry, promise.booking)
        bookings.keep(promise)
        promise.slack = None
        if before is None or _terms_of(before) != _terms_of(promise):
            bookings.forget_slack()
        if before and _terms_of(before) != _terms_of(promise):
            registry.parking.wake_bound()
            registry.may_grow = True
        if before is None or before.booking != promise.booking:
            for other in bookings.promises.values():
                other.doubted |= promise.rank.displaces(other.rank)
            if entry.line and promise.time <= registry.now:
                registry.parking.wake([entry.line])
        promise.stale = promise.doubted = promise.unchecked = False
        promise.replan_at = registry.now + bookings.pause_ms()

    def _drop(self, entry: Entry) -> None:
        self._record(entry, None)
        self._bookings.end(entry, self._registry.now)
        self._registry.may_grow = True

    def _record(self, entry: Entry, booking: Booking | None) -> None:
        registry, record = self._registry, entry.record
        if booking == record.status.booking:
            return
        changed = replace(record, status=replace(record.status, booking=booking))
        if booking and record.status.booking:
            # It stays in the line that it has to itself, parked or not.
            entry.set_record(changed)
            registry.changes[record.uid] = changed
        else:
            registry.put(entry, changed)
            self._bookings.unproven.pop(entry, None)


def _terms_of(promise: Promise) -> tuple[object, ...]:
    return promise.booking, promise.awaited, promise.floors


def _seniority(entry: Entry) -> tuple[int, int]:
    """A preemptor whose plan fails takes its booking back from the one that booked after it."""
    booking = entry.record.status.booking
    return entry.priority, -booking.made_at if booking else -UNKNOWN


def _turn(promise: Promise) -> tuple[int, bool, bool, int]:
    """Of two that no longer both hold, the first reviewed gives way: the borrower, or the later."""
    if promise.doubted:
        return -promise.entry.priority, False, not promise.borrows, -promise.time
    return -promise.entry.priority, True, promise.borrows, 0
