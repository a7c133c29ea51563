"""A preemptor's time between its plan and its start.

It claims quota and room at once. Its victims are evicted when the plan is durable, so that a
successor can finish it, and it starts when they have gone.
"""

from gangyard.model.reasons import Blocked
from gangyard.model.workloads import Grant, PreemptionGround, State, Victim
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry, Tenure, gang_of
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room import Plan


class Claims:
    def __init__(self, registry: Registry, life: Lifecycle) -> None:
        self._registry = registry
        self._life = life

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
        registry.claims_affected = True

    def advance(self) -> None:
        """Takes each claim as far as it can go."""
        registry = self._registry
        registry.claims_affected = False
        for claim in sorted(registry.claims, key=lambda claim: claim.order):
            if claim.state is State.PREEMPTING:
                self._advance(claim)

    def _advance(self, claim: Entry) -> None:
        registry, life, status = self._registry, self._life, claim.record.status
        queue, victims = books.queue_of(claim), life.victims_of(claim)
        if isinstance(registry.route(claim.local_key), Blocked) or self._stranded(claim):
            life.drop_claim(claim)
        elif victims:
            if claim.state_is_durable:
                # After a restart, nobody is marked.
                life.preempt(
                    {v: g for v, g in victims.items() if v.doomed_by in (claim, None)}, claim
                )
        elif registry.blocked_by_pods:
            pass
        elif books.fits_now(queue, claim.usage):
            assert status.grant
            life.reserve(claim, status.grant, status.attempt)
            queue.family.progress += 1
            registry.resume_if_settled(queue)
        elif not queue.family.leaving:
            life.drop_claim(claim)

    def _stranded(self, claim: Entry) -> bool:
        """Whether it counted on another's victim that is overdue, and should plan without it."""
        queue, victims = books.queue_of(claim), self._life.victims_of(claim)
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
