"""A workload's changes of state, apart from the decision to start it."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangyard.model.limits import ends_by
from gangyard.model.placement import ReservationId
from gangyard.model.queues import VictimRule
from gangyard.model.workloads import (
    ADMITTED,
    EVICTING,
    FINISHED,
    HOLDING,
    PREEMPTING,
    RESERVED,
    WAITING,
    Check,
    CheckState,
    DeactivationCause,
    Eviction,
    EvictionCause,
    Grant,
    Outcome,
    Owner,
    PreemptionGround,
    Preemptor,
    Victim,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
    in_grace,
)
from gangyard_admission.core import books, resizing
from gangyard_admission.core.checks import all_passed, answered, checks_due, pending, verdict
from gangyard_admission.core.entry import HOLDS, Entry, Spare, gang_of
from gangyard_admission.core.extensions import overstays
from gangyard_admission.core.lost_work import lost_seconds
from gangyard_admission.core.promises import is_guest_of
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.slots import SlotChanges, revised
from gangyard_admission.core.tiled import is_tiled

# A run this long was worth the preemption that it began with.
_WORTHWHILE_RUN_MS = 3_600_000
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 1000, 600_000
# After these, the same preemption would come to nothing again.
_OWN_FAILURES = (EvictionCause.PODS_NOT_READY, EvictionCause.ADMISSION_CHECK)
_REMEMBERED_EVICTIONS, _REMEMBERED_CHARACTERS = 5, 400


class Lifecycle:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.slots = SlotChanges(registry)
        # Their checks have passed, and have narrowed down the nodes that they may use.
        self.to_place_again: dict[Entry, None] = {}
        # Holders that are yet to be held against the policy.
        self.unreviewed: dict[Entry, None] = {}

    # Starting

    def reserve(self, entry: Entry, grant: Grant, attempt: int) -> None:
        """Quota and nodes are the workload's. It is admitted unless it has checks to pass."""
        registry, now = self._registry, self._registry.now
        queue = registry.directory.queue(grant.cluster_queue)
        checks = pending(checks_due(registry, entry, grant), now) if queue.spec.checks else ()
        # Even with a limit of its own, which may be removed while it runs.
        if limit := queue.spec.timing.default_limit_seconds:
            grant = replace(grant, default_limit_seconds=limit)
        registry.renew_lease(entry)
        registry.may_grow = True
        entry.personal, entry.news_revision = False, 0
        registry.set_status(
            entry,
            state=RESERVED if checks else ADMITTED,
            attempt=attempt,
            grant=replace(grant, reserved_at=now, admitted_at=None if checks else now),
            checks=checks,
            victims=(),
            eviction=None,
            past_evictions=_remembered(entry.record.status),
            readiness=None,
            requeue_at=None,
        )
        registry.usage.charge_entry(entry, now)
        family = queue.family
        # A queue within its own quota may still make its cohort borrow, and so give others victims.
        if family.has_choices or (
            family.reclaims and any(node.borrows(queue.used) for node in queue.path())
        ):
            registry.wake_times.stir(queue, now)

    def set_checks(self, entry: Entry, answers: Sequence[Check]) -> None:
        """A rejection outweighs a retry, and the longest retry counts, even one that comes late."""
        registry, status, now = self._registry, entry.record.status, self._registry.now
        cause = status.eviction.cause if status.state is EVICTING and status.eviction else None
        if status.state not in HOLDING and cause is not EvictionCause.ADMISSION_CHECK:
            return
        checks = answered(status.checks, answers, now)
        rejected = [check for check in checks if check.state is CheckState.REJECTED]
        retries = [check for check in checks if check.state is CheckState.RETRY]
        if not cause:
            self.store_checks(entry, checks)
        if rejected:
            self.deactivate(
                entry, DeactivationCause.ADMISSION_CHECK, verdict(rejected[0], "rejected it")
            )
        elif retries:
            self.evict(
                entry, EvictionCause.ADMISSION_CHECK, verdict(retries[0], "asked for a retry")
            )
            back_at = max(check.changed_at + 1000 * check.retry_after_seconds for check in retries)
            if not cause:
                registry.set_status(entry, queued_at=now)
            if back_at > max(now, entry.record.status.requeue_at or 0):
                registry.set_status(entry, requeue_at=back_at)

    def store_checks(self, entry: Entry, checks: tuple[Check, ...]) -> None:
        if checks != entry.record.status.checks:
            self._registry.set_status(entry, checks=checks)
        grant = entry.record.status.grant
        if not (grant and entry.state is RESERVED and all_passed(checks)):
            return
        narrowed = any(
            part.nodes and c.node_selectors.get(part.name)
            for part in grant.pod_sets
            for c in checks
        )
        # Nothing of an adopted one runs yet, so it can still be given nodes.
        # A tiled gang stays, as its tiles have been wired together where they are.
        if not is_tiled(entry.record.spec) and (narrowed or grant.adoption):
            self.to_place_again[entry] = None
        else:
            self.admit(entry, grant)

    def admit(self, entry: Entry, grant: Grant) -> None:
        registry = self._registry
        registry.may_grow = True
        registry.set_status(entry, state=ADMITTED, grant=replace(grant, admitted_at=registry.now))

    # Stopping

    def evict(
        self,
        entry: Entry,
        cause: EvictionCause,
        message: str,
        ground: PreemptionGround | None = None,
        deactivation: DeactivationCause | None = None,
        by: Preemptor | None = None,
    ) -> None:
        """Tells a holder to stop. A preemptor that has not started just gives up its claim."""
        registry, record, now = self._registry, entry.record, self._registry.now
        status = record.status
        if status.state is PREEMPTING:
            self.drop_claim(entry)
        if status.state not in HOLDING or status.grant is None:
            return
        ran_ms = 0 if status.grant.admitted_at is None else now - status.grant.admitted_at
        # Nothing of a client's runs before admission, and Kueue frees a deactivated one at once.
        idle = status.state is RESERVED and record.owner is Owner.CLIENT
        unowned = record.owner is Owner.OTHER and cause is EvictionCause.DEACTIVATED
        deadline = now if idle or unowned else now + registry.settings.eviction_grace_ms
        # What a preemption counts for was settled when its grace period began.
        counted = in_grace(status) and cause is EvictionCause.PREEMPTED
        notice = Eviction(cause, message, now, deadline, ground, deactivation, by=by)
        registry.set_status(
            entry,
            state=EVICTING,
            eviction=_with_loss(notice, entry, now),
            checks=pending(status.checks, now),
            past_run_ms=status.past_run_ms + max(0, ran_ms),
            **({} if counted else _counts(entry, cause, ran_ms)),
        )
        registry.outbox.retirements.append(entry.reservation)
        registry.outbox.stops.append(entry.reservation)
        registry.parking.room_promised(now)

    def _give_grace(
        self, victim: Entry, message: str, ground: PreemptionGround, by: Preemptor
    ) -> bool:
        """Whether it may run on to checkpoint. A guest may not: its room is booked for now."""
        registry, now, grant = self._registry, self._registry.now, victim.record.status.grant
        until = now + books.queue_of(victim).spec.timing.checkpoint_grace_ms
        if (limit := ends_by(victim.record)) is not None:
            until = min(until, limit)
        if until <= now or grant is None or grant.admitted_at is None or grant.guest:
            return False
        cause, deadline = EvictionCause.PREEMPTED, until + registry.settings.eviction_grace_ms
        notice = Eviction(cause, message, now, deadline, ground, checkpoint_by=until, by=by)
        registry.set_status(
            victim,
            eviction=replace(notice, attempt=victim.record.status.attempt),
            **_counts(victim, cause, now - grant.admitted_at),
        )
        registry.outbox.retirements.append(victim.reservation)
        registry.parking.room_promised(now)
        return True

    def end_grace(self, entry: Entry) -> None:
        notice = entry.record.status.eviction
        assert notice
        self.evict(entry, notice.cause, notice.message, notice.ground, by=notice.by)

    def fail(self, entry: Entry, cause: EvictionCause, message: str) -> None:
        """Evicts for a fault that the next attempt would probably meet again, so it backs off."""
        status, now = entry.record.status, self._registry.now
        self.evict(entry, cause, message)
        if status.state in HOLDING:
            pause_ms = min(
                _LONGEST_PAUSE_MS, _FIRST_PAUSE_MS << min(max(status.attempt - 1, 0), 16)
            )
            self._registry.set_status(
                entry, requeue_at=now + pause_ms, futile_preemptions=status.futile_preemptions
            )

    def deactivate(self, entry: Entry, cause: DeactivationCause | None, message: str) -> None:
        self.evict(entry, EvictionCause.DEACTIVATED, message, deactivation=cause)
        record, eviction = entry.record, entry.record.status.eviction
        if cause and eviction:
            eviction = replace(
                eviction, cause=EvictionCause.DEACTIVATED, message=message, deactivation=cause
            )
        status = replace(
            record.status,
            eviction=eviction,
            requeue_at=None,
            readiness_timeouts=0,
            futile_preemptions=0,
            past_run_ms=0 if cause is DeactivationCause.TIME_LIMIT else record.status.past_run_ms,
        )
        spec = replace(record.spec, active=False)
        self._registry.put(entry, replace(record, spec=spec, status=status))

    def requeue(self, entry: Entry) -> None:
        """Nothing of its attempt runs any more."""
        registry, status = self._registry, entry.record.status
        if status.state not in (*HOLDING, EVICTING) or status.grant is None:
            return
        started = status.grant.admitted_at if status.state is ADMITTED else None
        queue, place, preemptor = books.queue_of(entry), entry.order, entry.doomed_by
        eviction = status.eviction
        if eviction and in_grace(status):
            eviction = _with_loss(eviction, entry, registry.now)
        registry.set_status(
            entry,
            eviction=eviction,
            state=WAITING,
            grant=None,
            readiness=None,
            checks=pending(status.checks, registry.now),
            past_run_ms=status.past_run_ms + (0 if started is None else registry.now - started),
        )

        # Those behind it that were merely waiting for what it held now take their turn after it.
        for claim in list(queue.family.claims) if entry.line else ():
            preempts = claim is preemptor or any(
                v.doomed_by is claim for v in self.victims_of(claim)
            )
            # A booked gang goes first among equals.
            is_booked = claim.record.status.booking and claim.priority >= entry.priority
            if claim.queue is queue and claim.order > place and not (preempts or is_booked):
                self.drop_claim(claim)

    def drop_claim(self, claim: Entry) -> None:
        registry = self._registry
        queue, victims = books.queue_of(claim), self.victims_of(claim)
        registry.may_grow = True
        registry.set_status(claim, state=WAITING, grant=None, victims=())
        self.pardon([v for v in victims if v.doomed_by is claim and not v.told_to_stop])
        registry.resume_if_settled(queue)

    def victims_of(self, claim: Entry) -> dict[Entry, PreemptionGround]:
        """Those in its plan that are still there."""
        victims: dict[Entry, PreemptionGround] = {}
        for victim in claim.record.status.victims:
            entry = self._registry.entries.get(victim.uid)
            if entry and entry.queue and entry.record.status.attempt == victim.attempt:
                holder = (
                    entry.spares.get((victim.pod_set, victim.rank)) if victim.pod_set else entry
                )
                if holder:
                    victims[holder] = victim.ground
        return victims

    def pardon(self, victims: list[Entry]) -> None:
        """Their preemptor went before the eviction. They stay, unless a later plan needs them."""
        registry = self._registry
        for victim in victims:
            victim.doomed_by = None
        for gang in dict.fromkeys(map(gang_of, victims)):
            registry.refile(gang)
            registry.resume_if_settled(books.queue_of(gang))
        for claim in list(registry.claims) if victims else ():
            queue, awaited = books.queue_of(claim), self.victims_of(claim)
            for victim in victims:
                if victim.tenure is HOLDS and (
                    victim in awaited
                    or (
                        queue.family is books.queue_of(victim).family
                        and any(queue.available(p) < 0 for p in claim.usage if p in victim.usage)
                    )
                ):
                    own = victim.queue is queue
                    ground = PreemptionGround.IN_QUEUE if own else PreemptionGround.RECLAIM
                    if claim.state_is_durable:
                        self.preempt({victim: ground}, claim)
                    else:
                        self._add_to_plan(victim, ground, claim)

    def _add_to_plan(self, victim: Entry, ground: PreemptionGround, claim: Entry) -> None:
        """It is evicted with the plan's other victims, once that is durable."""
        slot = victim.reservation
        others = (
            each
            for each in claim.record.status.victims
            if ReservationId(each.uid, each.attempt, each.pod_set, each.rank) != slot
        )
        added = Victim(slot.uid, slot.attempt, ground, slot.pod_set, slot.rank)
        self._registry.set_status(claim, victims=(*others, added))
        victim.doomed_by = claim
        self._registry.refile(gang_of(victim))

    def preempt(self, victims: dict[Entry, PreemptionGround], claim: Entry) -> None:
        record, queue = claim.record, books.queue_of(claim)
        by = Preemptor(record.namespace, record.name, record.uid, queue.name, claim.priority)
        for victim, ground in victims.items():
            if victim.told_to_stop:
                continue
            victim.doomed_by = claim
            if not isinstance(victim, Spare):
                message = (
                    f"Preempted ({ground}) for workload {claim.record.key} of "
                    f"{queue.title}, priority {claim.priority} against "
                    f"{victim.priority}."
                )
                if is_guest_of(claim, victim) and victim.record.spec.interruptible:
                    message += " As it is interruptible, it had been let into booked room."
                elif is_guest_of(claim, victim):
                    message += " It had been let into booked room with a shorter time limit."
                if not self._give_grace(victim, message, ground, by):
                    self.evict(victim, EvictionCause.PREEMPTED, message, ground, by=by)
        self.slots.shed([v for v in victims if isinstance(v, Spare) and not v.told_to_stop])

    def finish(self, entry: Entry, outcome: Outcome) -> None:
        if entry.state is PREEMPTING:
            self.drop_claim(entry)
        if entry.state is not FINISHED:
            self._registry.set_status(entry, state=FINISHED, outcome=outcome)

    # Reports from outside

    def add(self, record: Workload) -> None:
        if record.uid in self._registry.entries:
            return
        status = record.status
        is_unbacked = status.victims or status.state is not WAITING
        if is_unbacked and status.grant is None and status.state is not FINISHED:
            record = replace(record, status=replace(status, state=WAITING, victims=()))
        entry = self._registry.add(record)
        if entry.queue:
            self.unreviewed[entry] = None

    def update(self, entry: Entry, spec: WorkloadSpec, labels: dict[str, str]) -> None:
        before = entry.record.spec
        if (spec, labels) == (before, entry.record.labels):
            return
        resized = None
        if before.active and not spec.active and entry.state is not FINISHED:
            self.deactivate(entry, None, "It was deactivated.")
        elif resizing.changes_demand(before, spec):
            if not (resized := resizing.resized_grant(self._registry, entry, spec)):
                message = "Its queue, its pod sets or its affinity changed."
                self.evict(entry, EvictionCause.SPEC_CHANGED, message)
        elif entry.state is PREEMPTING and spec.priority < before.priority:
            self.drop_claim(entry)
        status = entry.record.status
        if resized:
            status = replace(status, grant=resized)
        elif entry.queue and status.grant and spec.pod_sets != before.pod_sets:
            former = status.grant.former_pod_sets or before.pod_sets
            status = replace(status, grant=replace(status.grant, former_pod_sets=former))
        if status.grant and overstays(self._registry, entry, replace(entry.record, spec=spec)):
            status = replace(status, grant=replace(status.grant, guest=True))
        self._registry.put(entry, replace(entry.record, spec=spec, labels=labels, status=status))
        if resized:
            resizing.tell_placement(self._registry, entry)
            self.slots.shed(resizing.surplus_of(entry))
            self._registry.may_grow = True
            # Pods that have become spare may be victims.
            self._registry.wake_times.freed(
                books.queue_of(entry), self._registry.now, by_eviction=False
            )
            self._registry.agenda.activate(books.queue_of(entry))
        if spec.lease_seconds != before.lease_seconds:
            self._registry.renew_lease(entry)
            self._registry.alarms.set(entry, self._registry.now)
        if entry.queue and spec.priority != before.priority:
            self._registry.wake_times.freed(entry.queue, self._registry.now, by_eviction=False)
            self._registry.agenda.activate(entry.queue)

    def delete(self, entry: Entry) -> None:
        if entry.state is PREEMPTING:
            self.drop_claim(entry)
        self.unreviewed.pop(entry, None)
        self.to_place_again.pop(entry, None)
        self._registry.remove(entry)

    def recorded(self, entry: Entry, record: Workload) -> None:
        registry, before = self._registry, entry.durable
        entry.durable = status = record.status
        if not entry.state_is_durable:
            return
        if status.state is ADMITTED and revised(status) and status.grant != before.grant:
            self.slots.recorded(entry)
        if (before.state, before.attempt) == (status.state, status.attempt):
            return
        if status.state is ADMITTED:
            registry.outbox.commits.append(entry.reservation)
            # Backfill starts workloads out of turn, so one that waits may have this as a victim.
            queue = books.queue_of(entry)
            if queue.backfills and queue.spec.preemption.within_queue is not VictimRule.NEVER:
                registry.wake_times.stir(queue, registry.now)
        elif status.state is PREEMPTING:
            registry.claims_affected = True
            registry.wake_times.stir(books.queue_of(entry), registry.now)
        elif status.state is EVICTING:
            registry.alarms.set(entry, registry.now)
        elif entry.lingers:
            entry.lingers = False
            registry.refile(entry)


def _with_loss(notice: Eviction, entry: Entry, now: int) -> Eviction:
    attempt = entry.record.status.attempt
    return replace(notice, attempt=attempt, lost_gpu_seconds=lost_seconds(entry, now))


def _remembered(status: WorkloadStatus) -> tuple[Eviction, ...]:
    """Kept short, as every later write of the record carries them."""
    if (latest := status.eviction) is None:
        return status.past_evictions
    latest = replace(latest, message=latest.message[:_REMEMBERED_CHARACTERS])
    return (*status.past_evictions, latest)[-_REMEMBERED_EVICTIONS:]


def _counts(entry: Entry, cause: EvictionCause, ran_ms: int) -> dict[str, int]:
    """The counters in its status, after this eviction."""
    status = entry.record.status
    preempted = cause is EvictionCause.PREEMPTED and status.state is ADMITTED
    return {
        "futile_preemptions": status.futile_preemptions if _in_vain(entry, cause, ran_ms) else 0,
        "preemptions": status.preemptions + preempted,
    }


def _in_vain(entry: Entry, cause: EvictionCause, ran_ms: int) -> bool:
    """Whether this eviction could be part of a loop, in which it preempts and is evicted in turn.

    New demand, new policy and lost nodes are no loop.
    """
    if ran_ms >= _WORTHWHILE_RUN_MS:
        return False
    if cause is EvictionCause.PREEMPTED and entry.doomed_by:
        preemptor = entry.doomed_by.record.status
        return preemptor.eviction is not None or preemptor.futile_preemptions > 1
    return cause in _OWN_FAILURES
