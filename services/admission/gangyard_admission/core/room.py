"""Finds room for a gang that quota alone can't settle: on other flavors, by evicting, or smaller.

It only asks placement what-if questions, so `explain` runs the same search as the scheduler.
"""

from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gangyard.model.placement import Fits, Gang, ReservationId, WhatIf
from gangyard.model.reasons import Blocked, NoRoom, Reason
from gangyard_admission.core import books
from gangyard_admission.core.booked_room import FREE, Applicant, Terms, waiters_heeded
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.guests import GuestSweep
from gangyard_admission.core.lending import Bid
from gangyard_admission.core.long_grace import not_counting_on, slow_among
from gangyard_admission.core.lost_work import RoomPlan
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.refusals import Refusals
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room_victims import RoomVictims, pick, reservations
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.victims import Need, Sweep, Victims

MAX_COMBINATIONS = 128


@dataclass(slots=True)
class Plan:
    """`awaited` are on their way out already; it needs their room."""

    choice: Choice
    gang: Gang
    victims: Victims = field(default_factory=dict)
    awaited: list[Entry] = field(default_factory=list)
    guest: bool = False

    @property
    def replacing(self) -> tuple[ReservationId, ...]:
        return reservations((*self.victims, *self.awaited))


class RoomSearch:
    """If it finds no plan, `reasons` says why not, for the smallest size."""

    def __init__(
        self, registry: Registry, contender: Contender, refusals: Refusals | None = None
    ) -> None:
        self.reasons: list[Reason] = []
        # The plans, at that size, that lacked only room which could come free.
        self.missed: list[tuple[Plan, NoRoom]] = []
        # The bookings that stood in the way of a plan, or may have.
        self.bound_by: Terms = FREE
        self._surely_bound = False
        self._ignores_bookings = False
        self._applicant = Applicant(registry, contender.entry, contender.queue)
        self._registry = registry
        self._contender = contender
        self._lending = registry.lending
        self._refusals = refusals

    @cached_property
    def _leaving(self) -> list[Entry]:
        return sorted(self._registry.leaving_in_time(), key=lambda entry: entry.order)

    def run_unless_kept(
        self, choice: Choice, miss: NoRoom | None = None, remember: bool = True
    ) -> Dialogue[Plan | Blocked | None]:
        """Blocked if all the room that it could have is booked, or kept for a better right."""
        plan = yield from self.run(choice, miss)
        if plan and (slow := slow_among(self._leaving, self._registry.now)):
            plan = (yield from self._without_awaiting(plan, slow)) or plan
        if plan is None and self.bound_by.outlasted:
            if isinstance(outcome := (yield from self._as_guest(choice, remember)), Blocked):
                return outcome
            plan = outcome
        leaf, demand = self._contender.queue, self._contender.demand
        if not (plan and self._lending.waiters and isinstance(leaf, SharedLeaf)):
            return plan

        heeds = waiters_heeded(self._registry, self._contender.entry)

        def refused(plan: Plan) -> Dialogue[Blocked | None]:
            bid = Bid(leaf, plan.choice.usage, demand.pod_sets, plan.victims, plan.gang, heeds)
            return self._lending.refusal(bid, remember)

        if not (refusal := (yield from refused(plan))):
            return plan
        most = demand.partial_count(plan.choice.counts) if demand.smaller_counts else 0
        sizes = [size for size in demand.smaller_counts if size < most]
        best, low, high = None, 0, len(sizes) - 1
        while low <= high:
            index = (low + high) // 2
            smaller = self._contender.choose_at(demand.resized(sizes[index]))
            found = yield from self._at_size(smaller, None)
            if found and not (yield from refused(found)):
                best, low = found, index + 1
            else:
                high = index - 1
        return best or refusal

    def _without_awaiting(self, plan: Plan, slow: list[Entry]) -> Dialogue[Plan | None]:
        """If the plan needs what these hold: one whose victims can all go now."""
        registry, usual = self._registry, self._contender
        with not_counting_on(slow):
            with books.Trial(plan.victims):
                has_quota = books.fits(usual.queue, plan.choice.usage)
            if has_quota and set(slow).isdisjoint(plan.awaited):
                return None
            contender = Contender(registry, usual.line, usual.entry)
            contender.hurried = True
            choice = contender.choose_at(plan.choice.counts)
            return (yield from RoomSearch(registry, contender)._at_size(choice, None))

    def _as_guest(self, choice: Choice, in_turn: bool) -> Dialogue[Plan | Blocked | None]:
        """Blocked if only bookings stand in its way, and it may not be their guest."""
        applicant, terms, reasons = self._applicant, self.bound_by, self.reasons
        # A turn needs only one obstacle; an explanation looks for those behind it too.
        settled = self._surely_bound or (
            in_turn and terms.objector and not self._contender.queue.shared
        )
        if settled and not self._contender.entry.record.spec.interruptible:
            return applicant.refusal(terms)
        self._ignores_bookings = True
        if (plan := (yield from self.run(choice))) is None:
            return None
        if applicant.may_be_guest(applicant.terms(plan.choice.usage, plan.victims, True)):
            plan.guest = True
            return plan
        self.reasons = reasons
        return applicant.refusal(terms)

    def run_evicting_guests(self, choice: Choice, miss: NoRoom | None) -> Dialogue[Plan | None]:
        """For a booked gang. It evicts nobody if it can, and else no more than guests if it can."""
        contender, bookings = self._contender, self._registry.bookings
        found = (yield from self.run_unless_kept(choice, miss)) if choice.victims == {} else None
        if isinstance(found, Plan) and not found.victims:
            return found
        promise = bookings.promises[contender.entry]
        choice, usage = promise.choice, promise.usage
        need = contender.need(usage, tuple(usage), for_room=True)
        gang = self._applicant.terms(usage, delayed=True).bind(promise.gang)
        for then in (None, *contender.sweeps(need)):
            sweep = GuestSweep(need, bookings.guests_of(contender.entry), then)
            needed = yield from RoomVictims(gang, need, sweep, self._leaving).run()
            if needed and needed[0] and not self._applicant.terms(usage, needed[0], True).objector:
                return Plan(choice, gang, *needed)
        return None

    def _terms(self, choice: Choice, delayed: bool) -> Terms:
        if self._ignores_bookings or not self._registry.bookings.promises:
            return FREE
        victims, queue = choice.victims or {}, self._contender.queue
        delayed = delayed or bool(victims) or not books.can_start(queue, choice.usage)
        terms = self._applicant.terms(choice.usage, victims, delayed)
        if terms.objector:
            self.bound_by = terms
        return terms

    def _suspect(self, terms: Terms) -> None:
        if terms.outlasted and not self.bound_by.objector:
            self.bound_by = terms

    def run(self, choice: Choice, miss: NoRoom | None = None) -> Dialogue[Plan | None]:
        """`choice` has its quota. `miss` is placement's answer to it, if that is known."""
        if plan := (yield from self._at_size(choice, miss)):
            return plan
        demand = self._contender.demand
        if not demand.smaller_counts:
            return None
        sizes = [
            size for size in demand.smaller_counts if size < demand.partial_count(choice.counts)
        ]
        # The smallest size goes first: if that fails, one search has settled it.
        index, low, high = 0, 0, len(sizes) - 1
        while low <= high:
            smaller = self._contender.choose_at(demand.resized(sizes[index]))
            if found := (yield from self._at_size(smaller, None)):
                plan, low = found, index + 1
            else:
                high = index - 1
            index = (low + high + 1) // 2
        return plan

    def _at_size(self, first: Choice, miss: NoRoom | None) -> Dialogue[Plan | None]:
        """Goes through the flavors, ruling out one for a pod set each time that it has no room."""
        contender = self._contender
        self.reasons, self.missed = [], []
        postponed: list[tuple[Plan, NoRoom]] = []
        misses: dict[tuple[str, ...], NoRoom | None] = {}  # None where its quota is booked.
        pending: list[frozenset[tuple[int, str]]] = [frozenset()]
        seen = set(pending)
        while pending and len(seen) <= MAX_COMBINATIONS:
            bans = pending.pop()
            choice = first if not misses else contender.choose_at(first.counts, (), bans)
            self.reasons += (reason for reason in choice.reasons if reason not in self.reasons)
            if choice.victims is None:
                continue
            names = tuple(flavor.name for flavor in choice.flavors)
            terms = FREE if names in misses else self._terms(choice, delayed=False)
            if terms.objector:
                misses[names] = None
            elif names not in misses:
                gang = terms.bind(contender.gang(contender.grant(choice)))
                plan = Plan(choice, gang, choice.victims)
                answer = yield from self._answer_to(plan, miss if choice is first else None)
                if isinstance(answer, Fits):
                    return plan
                misses[names] = answer
                if answer.by_earmarks:
                    self._suspect(terms)
                    self._surely_bound = True
                self.reasons.append(replace(answer, flavors=self._flavors_of(answer, choice)))
                if answer.needed <= answer.fitting_if_idle:
                    self.missed.append((plan, answer))
                    if contender.queue.spec.fungibility.next_before_preempting:
                        postponed.append((plan, answer))
                    elif found := (yield from self._make_room(plan, answer)):
                        return found
            for index in reversed(self._slots_to_vary(misses[names])):
                if (more := bans | {(index, names[index])}) not in seen:
                    seen.add(more)
                    pending.append(more)
        for plan, answer in postponed:
            if found := (yield from self._make_room(plan, answer)):
                return found
        return None

    def _answer_to(self, plan: Plan, known: NoRoom | None) -> Dialogue[Fits | NoRoom]:
        refusals = None if plan.victims else self._refusals
        known = known or (refusals.of(plan.gang) if refusals else None)
        answer: Fits | NoRoom = known or (yield WhatIf(plan.gang, reservations(plan.victims)))
        if refusals and isinstance(answer, NoRoom):
            refusals.note(plan.gang, answer)
        return answer

    def _flavors_of(self, miss: NoRoom, choice: Choice) -> tuple[str, ...]:
        demand = self._contender.demand
        return tuple(
            flavor.name
            for slot, flavor in zip(demand.slots, choice.flavors, strict=True)
            if demand.serves(slot, miss.pod_set) and not self._contender.queue.shared
        )

    def _slots_to_vary(self, miss: NoRoom | None) -> list[int]:
        demand = self._contender.demand
        return [
            index
            for index, slot in enumerate(demand.slots)
            if len(slot.options) > 1
            and (not miss or miss.crowded or demand.serves(slot, miss.pod_set))
        ]

    def _stands(self, plan: Plan, miss: NoRoom, victims: Victims | None) -> Dialogue[bool]:
        # Under bookings, a search also finds out which of them are in the way.
        if self._refusals is None or self._registry.bookings.promises:
            return False
        return (yield from self._refusals.stands(self._contender, plan.gang, miss, victims))

    def _make_room(self, plan: Plan, miss: NoRoom) -> Dialogue[Plan | None]:
        """The victims that quota needs, if any, don't leave room enough."""
        if (yield from self._stands(plan, miss, None)):
            return None
        usage = plan.choice.usage
        need = self._contender.need(usage, tuple(usage), for_room=True)
        if not ((sweeps := self._contender.sweeps(need)) or self._leaving):
            return None
        if (terms := self._terms(plan.choice, delayed=True)).objector:
            return None
        self._suspect(terms)
        plan = Plan(plan.choice, terms.bind(plan.gang), plan.victims)
        if self._leaving and not (yield from self._stands(plan, miss, plan.victims)):
            picked = yield from pick(plan.gang, plan.victims, self._leaving)
            if picked is not None:
                return Plan(plan.choice, plan.gang, plan.victims, picked)

        def search(need: Need, sweep: Sweep) -> Dialogue[RoomPlan | None]:
            return RoomVictims(plan.gang, need, sweep, self._leaving).run()

        for index, sweep in enumerate(sweeps):
            if needed := (yield from search(need, sweep)):
                if thrift := self._contender.thrift(need, index, sweep):
                    needed = yield from thrift.for_room(needed, search)
                return Plan(plan.choice, plan.gang, *needed)
        return None
