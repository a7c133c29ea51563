"""A preemptor's time between its plan and its start.

It claims quota and room at once. Its victims are evicted when the plan is durable, so that a
successor can finish it, and it starts when they have gone.
"""

from collections.abc import Collection, Iterable
from contextlib import ExitStack

from gangyard.model.limits import ends_by
from gangyard.model.placement import Fits, ReservationId, WhatIf
from gangyard.model.reasons import Blocked, NoRoom
from gangyard.model.workloads import Grant, PreemptionGround, State, Victim
from gangyard_admission.core import books, grants
from gangyard_admission.core.booked_room import Applicant, clear_of_bookings
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, Tenure, gang_of
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.link import Link
from gangyard_admission.core.promises import is_guest_of
from gangyard_admission.core.refusals import depends_only_on_room
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room import Plan
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.shared_victims import is_protected
from gangyard_admission.core.victims import outranks, protected_until


class Claims:
    def __init__(self, registry: Registry, life: Lifecycle, link: Link) -> None:
        self._registry = registry
        self._life = life
        self._link = link
        # Whose quota is free now. That holds until a claim starts or is dropped.
        self._fitting: dict[Entry, bool] = {}
        # Those without room elsewhere. That holds until the count of gains has moved on.
        self._roomless: set[ReservationId] = set()
        self._gains = 0

    def file(self, entry: Entry, plan: Plan, grant: Grant) -> None:
        registry, status = self._registry, entry.record.status
        running = {v: ground for v, ground in plan.victims.items() if v.tenure is Tenure.HOLDS}
        overtaken = [victim for victim in plan.victims if victim not in running]
        awaited = dict.fromkeys(plan.awaited, PreemptionGround.RECLAIM)
        registry.set_status(
            entry,
            state=State.PREEMPTING,
            attempt=status.attempt + 1,
            grant=grant,
            victims=tuple(
                Victim(slot.uid, slot.attempt, ground, slot.pod_set, slot.rank)
                for victim, ground in (running | awaited).items()
                for slot in [victim.reservation]
            ),
            futile_preemptions=status.futile_preemptions + bool(plan.victims),
        )
        for victim in running:
            victim.doomed_by = entry
        for victim in dict.fromkeys(map(gang_of, running)):
            registry.refile(victim)
            # It will return to its place in the order, perhaps as the head.
            if books.queue_of(victim).strict:
                registry.agenda.pause(books.queue_of(victim), registry.now)
        for claim in overtaken:
            self._life.drop_claim(claim)
        registry.agenda.pause(books.queue_of(entry), registry.now)
        if not entry.record.status.victims:  # It may be overtaken before it is durable.
            registry.wake_times.stir(books.queue_of(entry), registry.now)
        registry.claims_affected = True

    def advance(self) -> Dialogue[None]:
        """Takes each claim as far as it can go."""
        registry = self._registry
        registry.claims_affected = False
        self._fitting.clear()
        for claim in sorted(registry.claims, key=lambda claim: claim.order):
            if claim.state is not State.PREEMPTING:
                continue
            yield from self._advance(claim)
            if claim.state is not State.PREEMPTING:
                self._fitting.clear()
            elif claim not in self._fitting:  # Where one waits on, most do: one look serves all.
                self._fitting |= books.claims_fitting_now(books.queue_of(claim))

    def _advance(self, claim: Entry) -> Dialogue[None]:
        registry, life = self._registry, self._life
        queue, victims = books.queue_of(claim), life.victims_of(claim)
        untold = {v: g for v, g in victims.items() if v.doomed_by is claim and not v.told_to_stop}
        grant = claim.record.status.grant
        assert grant
        if isinstance(registry.route(claim.local_key), Blocked) or self._stranded(claim, victims):
            life.drop_claim(claim)
        elif registry.blocked_by_pods:
            pass
        elif victims and (yield from self._needs_no_victims(claim, victims)):
            moved = yield from self._link.move(claim)
            if isinstance(moved, NoRoom):
                life.drop_claim(claim)
            elif claim.state is State.PREEMPTING:
                self._start(claim, moved)
                life.pardon(list(untold))
        elif untold and claim.state_is_durable:
            if self._is_still_justified(claim, untold):
                life.preempt(untold, claim)
            else:
                life.drop_claim(claim)
        elif victims:
            pass
        elif self._fits_now(claim):
            if all(victim.uid in registry.entries for victim in claim.record.status.victims):
                self._start(claim, grant)
            else:
                yield from self._start_once_vacated(claim, grant)
        elif not queue.family.leaving:
            life.drop_claim(claim)

    def _fits_now(self, claim: Entry) -> bool:
        fits = self._fitting.get(claim)
        return books.fits_now(books.queue_of(claim), claim.usage) if fits is None else fits

    def _start(self, claim: Entry, grant: Grant) -> None:
        queue = books.queue_of(claim)
        self._life.reserve(claim, grant, claim.record.status.attempt)
        queue.family.progress += 1
        self._registry.resume_if_settled(queue)

    def _start_once_vacated(self, claim: Entry, grant: Grant) -> Dialogue[None]:
        """A victim was deleted, so no owner says when its pods have gone. Placement sees it."""
        queue, directory = books.queue_of(claim), self._registry.directory
        twin = grants.gang_to_place(claim.record, claim.next_reservation, grant, queue, directory)
        answer = yield WhatIf(twin, (claim.reservation,))
        if not isinstance(answer, Fits):
            return
        moved: Grant | NoRoom = grant
        if answer.assignment != grants.assignment_of(grant):
            moved = yield from self._link.move(claim)
        if isinstance(moved, NoRoom):
            self._life.drop_claim(claim)
        elif claim.state is State.PREEMPTING:
            self._start(claim, moved)

    def _needs_no_victims(self, claim: Entry, victims: Collection[Entry]) -> Dialogue[bool]:
        """Whether quota and room have come free elsewhere."""
        record, queue = claim.record, books.queue_of(claim)
        assert record.status.grant
        if self._gains != (gains := self._registry.parking.offers.vacancies.gains):
            self._gains, self._roomless = gains, set()
        if claim.reservation in self._roomless:
            return False
        if not self._fits_now(claim) or self._owes_victims(claim, victims):
            return False
        # What other preemptors' victims have freed is theirs.
        with books.Trial([claim]), ExitStack() as staying:
            for victim in victims:
                staying.enter_context(books.assuming(books.queue_of(victim), victim.usage))
            if not books.fits_as_charged(queue, claim.usage):
                return False
        directory = self._registry.directory
        twin = grants.gang_to_place(
            record, claim.next_reservation, record.status.grant, queue, directory
        )
        twin = clear_of_bookings(self._registry, claim, twin)
        answer = yield WhatIf(twin, (claim.reservation,))
        if isinstance(answer, NoRoom) and depends_only_on_room(twin) and not answer.by_rules:
            self._roomless.add(claim.reservation)
        return isinstance(answer, Fits)

    def _owes_victims(self, claim: Entry, victims: Collection[Entry]) -> bool:
        """Whether a booking that binds it counts on the going of one that it could still spare."""
        registry = self._registry
        terms = Applicant(registry, claim, books.queue_of(claim)).terms(claim.usage, [claim])
        return any(
            victim in promise.in_the_way
            or promise.shares_quota(books.queue_of(victim), victim.usage)
            for promise in terms.outlasted
            for victim in victims
            if victim.doomed_by is claim and not victim.told_to_stop
            if (end := ends_by(victim.record)) is None or end > promise.horizon(registry.now)
        )

    def _is_still_justified(self, claim: Entry, victims: Iterable[Entry]) -> bool:
        """Quotas, policies and priorities may have changed since the plan was made."""
        queue = books.queue_of(claim)
        with books.Trial([claim]):
            if not books.fits(queue, claim.usage):
                return False
        policy = queue.spec.preemption

        def may_go(victim: Entry) -> bool:
            if is_guest_of(claim, victim):
                return True
            if protected_until(victim, self._registry.now) > self._registry.now:
                return False
            if isinstance(queue, SharedLeaf) and is_protected(victim, queue):
                return False
            if victim.queue is queue:
                return outranks(claim, victim, policy.within_queue, same_queue=True)
            related = books.queue_of(victim).family is queue.family
            return related and outranks(claim, victim, policy.reclaim, same_queue=False)

        return all(map(may_go, victims))

    def _stranded(self, claim: Entry, victims: Iterable[Entry]) -> bool:
        """Whether it counted on another's victim that is overdue, and should plan without it."""
        queue = books.queue_of(claim)
        overdue = [victim for victim in victims if victim in books.queue_of(victim).family.stuck]
        if any(
            victim.doomed_by is claim or _preempted_before_restart(victim) for victim in overdue
        ):
            return False
        if overdue or not queue.family.stuck:
            return bool(overdue)
        with books.Trial([claim]):
            return not books.fits(queue, claim.usage)


def _preempted_before_restart(victim: Entry) -> bool:
    eviction = victim.record.status.eviction
    preempted = eviction.ground is not None if eviction else victim.told_to_stop
    return victim.doomed_by is None and preempted
