"""The earliest time at which limits give a gang its quota and its nodes."""

import dataclasses
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice, tee

from msgspec.structs import replace

from gangyard.model.placement import Assignment, Fits, Gang, WhatIf
from gangyard.model.reasons import NoRoom
from gangyard.model.selectors import NODE_NAME_FIELD, NodeTerm, Requirement
from gangyard.model.workloads import Booking
from gangyard_admission.core import books
from gangyard_admission.core.combinations import reachable
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.endings import UNKNOWN
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.owners import leave_enough, owners_use
from gangyard_admission.core.promises import (
    Floors,
    Future,
    Promise,
    Rank,
    earmarks_of,
    hosts,
    share_quota,
    will_borrow,
)
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room_victims import reservations
from gangyard_admission.core.shared_demand import capped

# Placement is offered the holders that end first, and more of them only if those are too few.
_FIRST_OFFER, _OFFER_GROWTH = 24, 8

_OWNED = (
    "it would borrow quota that other queues use, or have work waiting for, within their nominal "
    "quotas"
)

_Step = tuple[int, Entry]


class Planner:
    """Changes nothing.

    If it finds no plan, `hopeless` says that not even an idle cluster helps, `crowded` that other
    bookings may be why, and `excuse` what a user couldn't tell from the workload's shortage.
    """

    def __init__(self, registry: Registry, entry: Entry) -> None:
        assert entry.line
        self.hopeless, self.crowded, self.excuse = True, False, ""
        self._heeds_others = True
        self._registry, self._bookings, self._now = registry, registry.bookings, registry.now
        self._entry, self._queue = entry, entry.line.queue
        self._contender = Contender(registry, entry.line, entry)
        self._present = registry.bookings.promises.get(entry)
        self._made_at = self._present.booking.made_at if self._present else self._now

    def best(self, until: int = UNKNOWN) -> Dialogue[Promise | None]:
        """On the first flavors among the earliest. It counts on no end after `until`."""
        best = None
        for choice in self._choices():
            found = yield from self._earliest(choice, best.time if best else until)
            if found and (best is None or found.time < best.time):
                best = found
        if best and self._heeds_others and not self._present:
            promises = self._bookings.promises.values()
            if ahead := self._bookings.precedence.ahead_of(best, promises):
                self.hopeless = self.crowded = False
                self.excuse = f"workload {ahead.name} is ahead of it, and books the same room first"
                return None
        return best

    def alone(self) -> Dialogue[Promise | None]:
        """What it would book if nobody else had."""
        self._heeds_others = False
        return self.best()

    def restored(self, booking: Booking) -> Promise | None:
        """None if it no longer suits the workload or its queue. It may not hold."""
        bare = tuple(replace(part, nodes=()) for part in booking.pod_sets)
        for choice in self._choices() if booking.cluster_queue == self._queue.name else ():
            if (grant := self._contender.grant(choice)).pod_sets == bare:
                gang = self._contender.gang(grant)
                promise = Promise(self._entry, self._queue, booking, gang, choice)
                if present := self._present:
                    promise.awaited, promise.floors = present.awaited, present.floors
                return self._completed(promise)
        return None

    def holding(self, promise: Promise) -> Dialogue[Promise | None]:
        """The same booking, if it can be kept. Its pods may be spread anew over its nodes."""
        if promise.floors:
            # Owners may have let go of some since its plan.
            use = owners_use(self._registry, self._queue, promise.usage)
            floors = {
                queue: {pool: min(n, use[queue].get(pool, 0)) for pool, n in floor.items()}
                for queue, floor in promise.floors.items()
                if queue in use
            }
            promise = dataclasses.replace(promise, floors=floors)
        promise.count_holders(self._bookings.endings, self._now)
        if not has_quota(promise, others := self._others(promise.borrows)):
            return None
        if not promise.gang.pod_sets:
            return promise
        gang = _pinned(promise.gang, promise.earmark().nodes)
        answer = yield WhatIf(_clear_of(gang, others), reservations(promise.gone))
        if not isinstance(answer, Fits):
            return None
        before = promise.booking.pod_sets
        parts = tuple(replace(part, nodes=answer.assignment.get(part.name, ())) for part in before)
        if [sorted(part.nodes) for part in parts] == [sorted(part.nodes) for part in before]:
            return promise
        booking = replace(promise.booking, pod_sets=parts)
        return self._completed(dataclasses.replace(promise, booking=booking))

    def _choices(self) -> Iterator[Choice]:
        """At its smallest size."""
        demand, tree = self._contender.demand, self._registry.directory.shared
        for choice in () if demand.uncovered else reachable(self._contender):
            pods = zip(demand.pod_sets, choice.counts, strict=True)
            usage = capped(choice.usage, self._entry.record, pods, tree)
            yield Choice(choice.counts, choice.flavors, usage, complete=True)

    def _earliest(self, choice: Choice, until: int) -> Dialogue[Promise | None]:
        """Whether it borrows decides whom it gives way to, and shows only in a plan."""
        queue, usage, promise = self._queue, choice.usage, None
        if queue.shared or all(amount <= queue.total[pool] for pool, amount in usage.items()):
            promise = yield from self._beside(self._others(borrows=False), {}, choice, until)
            if not (promise and promise.borrows):
                return promise
        others, floors = self._others(borrows=True), owners_use(self._registry, queue, usage)
        yields = others != self._others(borrows=False)
        if promise and not (yields or floors):
            return promise
        if not leave_enough(floors, queue, usage):
            self.hopeless, self.excuse = False, _OWNED
            return None
        if promise := (yield from self._beside(others, floors, choice, until)):
            promise.floors = floors if promise.borrows else {}
            promise.borrows |= yields
        return promise

    def _beside(
        self, others: list[Promise], floors: Floors, choice: Choice, until: int
    ) -> Dialogue[Promise | None]:
        self.crowded |= bool(others)
        to_free_quota, to_free_room, again = tee(self._steps(until), 3)
        if (for_quota := self._quota_time(choice, others, floors, to_free_quota)) is None:
            self.hopeless = False
            return None
        grant = self._contender.grant(choice)
        gang = self._contender.gang(grant)
        if (room := (yield from self._room(_clear_of(gang, others), to_free_room))) is None:
            return None
        nodes, steps = room
        time = max([for_quota[0], *(end for end, _ in steps)])
        parts = tuple(replace(part, nodes=nodes.get(part.name, ())) for part in grant.pod_sets)
        booking = Booking(self._queue.name, parts, self._made_at, None if time == UNKNOWN else time)
        promise = Promise(self._entry, self._queue, booking, gang, choice)
        if time == UNKNOWN:
            # Those that must leave its nodes may free its quota as well.
            nodes_first = chain(steps, again)
            both = self._quota_time(choice, others, floors, nodes_first) or for_quota
            promise.awaited = set(reservations((*both[1], *(holder for _, holder in steps))))
        return self._completed(promise)

    def _completed(self, promise: Promise) -> Promise:
        promise.count_holders(self._bookings.endings, self._now)
        waited = self._present and self._present.time == UNKNOWN
        promise.progress_at = self._present.progress_at if self._present and waited else self._now
        promise.borrows = will_borrow(promise)
        return promise

    def _others(self, borrows: bool) -> list[Promise]:
        """The bookings that it must leave alone. It would replace that of its own queue."""
        rank = Rank.of(self._entry, self._queue, borrows)
        others = self._bookings.in_order() if self._heeds_others else []
        return [
            each
            for each in others
            if each.queue is not self._queue and not rank.displaces(each.rank)
        ]

    def _steps(self, until: int) -> Iterator[_Step]:
        """The holders that it can count on, in the order in which they go."""
        endings, now = self._bookings.endings, self._now
        seen = set()
        for guest in endings.guests:
            if hosts(self._entry, self._queue, self._made_at, guest):
                seen.add(guest)
                yield now, guest
        for end, holder in endings.known(now, min(until, UNKNOWN - 1)):
            if holder not in seen:
                yield end if end > now else now, holder
        if until != UNKNOWN:
            return
        booked, stubborn = self._entry.record.status.booking, self._bookings.stubborn
        own = {node for part in booked.pod_sets for node in part.nodes} if booked else set()
        for holder in endings.unknown(now, own):
            if holder not in seen and not (stubborn and holder.reservation in stubborn):
                seen.add(holder)
                yield UNKNOWN, holder

    def _quota_time(
        self, choice: Choice, others: list[Promise], floors: Floors, steps: Iterable[_Step]
    ) -> tuple[int, list[Entry]] | None:
        """From when it fits, beside each of the others once that has started; and who has left."""
        queue, usage = self._queue, choice.usage
        pending = [
            other
            for other in reversed(others)
            if other.shares_quota(queue, usage)
            or share_quota(queue, usage, other.queue, other.usage)
        ]
        with Future(floors) as future:

            def fitting(since: int | None, time: int) -> int | None:
                if not books.fits_as_charged(queue, usage):
                    return None
                return max(time, self._now) if since is None else since

            def start_others(since: int | None, before: int) -> int | None:
                while pending and (pending[-1].time < before or before == UNKNOWN):
                    other = pending.pop()
                    for holder in filterfalse(future.lifted.__contains__, other.gone):
                        future.lift(holder)
                    future.charge(other.queue, other.usage)
                    since = fitting(since, other.time)
                return since

            since = fitting(None, self._now)
            for end, holder in steps:
                if pending:
                    since = start_others(since, end)
                if since is not None and not pending:
                    break
                if share_quota(queue, usage, books.queue_of(holder), holder.usage):
                    future.lift(holder)
                    since = fitting(since, end)
            since = start_others(since, UNKNOWN)
            return None if since is None else (since, list(future.lifted))

    def _room(
        self, gang: Gang, steps: Iterator[_Step]
    ) -> Dialogue[tuple[Assignment, list[_Step]] | None]:
        """Its nodes, and the holders that must leave them."""
        if not gang.pod_sets:
            return {}, []
        size = _FIRST_OFFER * sum(p.count or 1 for p in gang.pod_sets)
        offered = {step[1].reservation: step for step in islice(steps, size)}
        while isinstance(answer := (yield WhatIf(gang, (), tuple(offered))), NoRoom):
            if answer.needed > answer.fitting_if_idle:
                return None
            more = list(islice(steps, _OFFER_GROWTH * len(offered)))
            if not more:
                self.hopeless = False
                return None
            offered |= {step[1].reservation: step for step in more}
        return answer.assignment, [offered[victim] for victim in answer.victims]


def has_quota(promise: Promise, others: Iterable[Promise]) -> bool:
    with Future() as future:
        future.advance_to(promise, others)
        return books.fits_as_charged(promise.queue, promise.usage)


def _clear_of(gang: Gang, others: list[Promise]) -> Gang:
    return replace(gang, keep_clear=earmarks_of(others)) if others else gang


def _pinned(gang: Gang, nodes: Assignment) -> Gang:
    pod_sets = []
    for pod_set in gang.pod_sets:
        among = Requirement(NODE_NAME_FIELD, "In", tuple(sorted(set(nodes.get(pod_set.name, ())))))
        terms = pod_set.node_affinity or (NodeTerm(),)
        terms = tuple(replace(term, fields=(*term.fields, among)) for term in terms)
        pod_sets.append(replace(pod_set, node_affinity=terms) if among.values else pod_set)
    return replace(gang, pod_sets=tuple(pod_sets))
