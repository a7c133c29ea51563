"""What becomes of a head that can't simply start: it preempts, tries again, rests or is parked."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangyard.model.placement import Gang, Reserve, WhatIf
from gangyard.model.reasons import Blocked, NoRoom, Obstacle, QuotaShort, Reason
from gangyard_admission.core import books, grants
from gangyard_admission.core.backfill_order import limit_in
from gangyard_admission.core.booked_room import Applicant, waiters_heeded
from gangyard_admission.core.bookings import kind_of
from gangyard_admission.core.claims import Claims
from gangyard_admission.core.cycle import Cycle, Turn
from gangyard_admission.core.demand import Demand
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.endings import UNKNOWN
from gangyard_admission.core.lending import Bid, Waiter
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.parking import could_pass, is_plain_shortage, refused_by_rules
from gangyard_admission.core.prospects import least_counts
from gangyard_admission.core.queues import Line
from gangyard_admission.core.refusals import Refusals
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room import Plan, RoomSearch
from gangyard_admission.core.scanning import Scanning
from gangyard_admission.core.shared_demand import requests_of
from gangyard_admission.core.shared_tree import SharedLeaf


class Turns:
    def __init__(self, registry: Registry, life: Lifecycle, claims: Claims) -> None:
        self.refusals = Refusals(registry)
        self._registry = registry
        self._life = life
        self._claims = claims
        self._scanning = Scanning(registry, self._rest, self._park)

    def may_be_refused(self, cycle: Cycle, turn: Turn) -> bool:
        """Whether the room that it would take may be kept for another gang."""
        leaf, lending = turn.contender.queue, self._registry.lending
        if not (lending.waiters and isinstance(leaf, SharedLeaf)):
            return False
        with cycle.without_withheld():
            pod_sets = turn.contender.demand.pod_sets
            heeds = waiters_heeded(self._registry, turn.contender.entry)
            return lending.may_refuse(Bid(leaf, turn.choice.usage, pod_sets, heeds=heeds))

    def take(self, cycle: Cycle, turn: Turn, miss: NoRoom | None = None) -> Dialogue[None]:
        """`miss` is placement's answer, if the head's quota was there and its room was not."""
        contender, choice = turn.contender, turn.choice
        if (yield from self._evicts_guests(cycle, turn, miss)):
            return
        if choice.victims is None and contender.queue.shared:
            yield from self._lacks_share(contender, choice)
            return
        if choice.victims is None:
            cycle.withhold(turn)
            self._scanning.lacks_quota(cycle, turn)
            return
        if not miss and not (choice := self._scanning.revalidated(cycle, turn)).complete:
            # Where another family may have taken what it needs, it is simply judged again.
            is_visitor = contender.entry.record.spec.shared_queue and not cycle.withholds
            if contender.queue.shared or is_visitor:
                self._registry.agenda.activate(contender.queue)
            else:
                self._scanning.pass_over(turn)
            return
        with cycle.without_withheld():
            search = RoomSearch(self._registry, contender, self.refusals)
            outcome = yield from search.run_unless_kept(choice, miss)
            if isinstance(outcome, Plan):
                yield from self._carry_out(cycle, contender, outcome)
            elif outcome and outcome.kind is Obstacle.BOOKED:
                self._park_bound(contender, outcome, search)
            elif outcome:
                self._registry.stop_keeping_room(contender.line)
                self._registry.set_hopeless(contender.line, False)
                heeds = waiters_heeded(self._registry, contender.entry)
                self._registry.parking.park_refused(
                    contender.line, outcome, contender.demand, heeds
                )
                self._registry.bookings.parked(contender.line)
            else:
                waiter = self._waiter_for_room(contender, search)
                refused = [plan.gang for plan, _ in search.missed]
                self._park(contender, search.reasons, waiter, refused=refused)

    def _evicts_guests(self, cycle: Cycle, turn: Turn, miss: NoRoom | None) -> Dialogue[bool]:
        contender = turn.contender
        if not self._registry.bookings.guests_of(contender.entry):
            return False
        with cycle.without_withheld():
            # Earlier turns of this cycle may have overtaken its choice.
            choice = turn.choice if miss else contender.choose()
            search = RoomSearch(self._registry, contender)
            if plan := (yield from search.run_evicting_guests(choice, miss)):
                yield from self._carry_out(cycle, contender, plan)
        return plan is not None

    def _park_bound(self, contender: Contender, refusal: Blocked, search: RoomSearch) -> None:
        registry, queue, terms = self._registry, contender.queue, search.bound_by
        self._park(contender, search.reasons, shown=refusal)
        foreign = any(promise.queue is not queue for promise in terms.outlasted)
        by_standing = foreign or registry.usage.orders(queue) or bool(registry.leaving)
        by_standing |= not is_plain_shortage(queue, ()) or bool(registry.elastic)
        assert contender.entry.line
        lines = [contender.entry.line]
        if not contender.protected and is_plain_shortage(queue, search.reasons):
            for line in self._bound_alike(contender.entry.line):
                shown = Applicant(registry, line.head, queue).refusal(terms)
                registry.parking.park(line, tuple(search.reasons), contender.demand, shown)
                registry.bookings.parked(line)
                lines.append(line)
        for line in lines:
            registry.parking.bind(line, by_standing, terms.objector is not None)

    def _bound_alike(self, line: Line) -> list[Line]:
        """The ready lines of its kind that would run as long, and have no better standing."""
        queue, head = line.queue, line.head
        if head is queue.booked:
            return []
        by_age = bool(self._registry.settings.share_rules)
        return [
            other
            for other in queue.ready_kin.get(line.key[:-1], ())
            if kind_of(other) == kind_of(line)
            and other.head is not queue.booked
            and _length(other) >= _length(line)
            and not (by_age and other.head.queued_at < head.queued_at)
        ]

    def _lacks_share(self, contender: Contender, choice: Choice) -> Dialogue[None]:
        """A limit is in its way, which must not hide that no nodes could ever hold it."""
        reasons, waiter = choice.reasons, None
        if (counts := least_counts(contender.demand)) != choice.counts:
            choice = contender.choose_at(counts)
        if choice.complete:
            plan = Plan(choice, contender.gang(contender.grant(choice)))
            answer = yield WhatIf(plan.gang)
            if isinstance(answer, NoRoom) and not could_pass(answer):
                reasons = [answer]
            else:
                short = {reason.resource for reason in reasons if isinstance(reason, QuotaShort)}
                waiter = _waiter(contender, plan, short)
        self._park(contender, reasons, waiter)

    def _waiter_for_room(self, contender: Contender, search: RoomSearch) -> Waiter | None:
        queue = contender.queue
        if not (queue.shared or any(self._registry.directory.shared.root.used.values())):
            return None
        for plan, miss in search.missed:
            short = {miss.scarce_resource} if miss.scarce_resource else set(miss.requests)
            lacks_room = miss.scarce_resource or (miss.crowded and not miss.by_rules)
            if lacks_room and (queue.shared or not queue.would_borrow(plan.choice.usage)):
                return _waiter(contender, plan, short)
        return None

    def _carry_out(self, cycle: Cycle, contender: Contender, plan: Plan) -> Dialogue[None]:
        registry, entry, queue = self._registry, contender.entry, contender.queue
        [answer] = yield Reserve((plan.gang,), plan.replacing)
        if isinstance(answer, NoRoom):
            # The room went between the question and the call; another plan may still work.
            self._park(contender, [answer])
            registry.parking.room_promised(registry.now)
            return
        registry.parking.offers.vacancies.may_have_shrunk()
        grant = grants.placed(contender.grant(plan.choice), answer)
        grant = replace(grant, guest=True) if plan.guest else grant
        registry.watchdog.started(contender.line)
        if not plan.replacing and books.can_start(queue, plan.choice.usage):
            self._life.reserve(entry, grant, plan.gang.id.attempt)
        else:
            self._claims.file(entry, plan, grant)
            cycle.preempted.add(queue.family)

    def _rest(self, contender: Contender, reasons: tuple[Reason, ...]) -> None:
        self._registry.stop_keeping_room(contender.line)
        self._registry.agenda.rest(contender.queue, reasons)
        self._registry.parking.changed.add(contender.queue.name)

    def _park(
        self,
        contender: Contender,
        reasons: list[Reason],
        waiter: Waiter | None = None,
        shown: Reason | None = None,
        refused: Sequence[Gang] = (),
    ) -> None:
        registry, entry = self._registry, contender.entry
        if refused_by_rules(reasons) and not entry.personal:
            entry.personal = True
            registry.refile(entry)
        assert entry.line
        registry.parking.park(entry.line, tuple(reasons), contender.demand, shown, refused)
        registry.bookings.parked(entry.line)
        # Only a line that has had its own turn is woken when a minimum run time ends.
        if not (shown or contender.protected) and is_plain_shortage(contender.queue, reasons):
            self._park_kin(entry.line, contender.demand, refused)
        if contender.queue.shared:
            registry.set_hopeless(entry.line, not (shown or all(map(could_pass, reasons))))
        if waiter and not contender.queue.backfills:
            waiter.line = entry.line
            registry.lending.note(waiter)
        else:
            registry.stop_keeping_room(entry.line)

    def _park_kin(self, line: Line, demand: Demand, refused: Sequence[Gang]) -> None:
        """Lines that only a booking tells apart share one answer, as if they were one."""
        registry, queue = self._registry, line.queue
        for other in list(queue.ready_kin.get(line.key[:-1], ())):
            # A booked gang may have guests to evict.
            if other.head is not queue.booked:
                registry.parking.park(other, line.reasons, demand, refused=refused)
                registry.bookings.parked(other)


def _length(line: Line) -> int:
    return limit_in(line.head.record, line.queue) or UNKNOWN


def _waiter(contender: Contender, plan: Plan, short: set[str]) -> Waiter:
    requests = requests_of(zip(contender.demand.pod_sets, plan.choice.counts, strict=True))
    return Waiter(contender.line, contender.entry, plan.gang, plan.choice.usage, requests, short)
