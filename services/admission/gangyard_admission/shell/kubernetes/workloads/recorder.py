"""Writes the core's decisions into Workload objects."""

import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from gangyard.access.veil import veil_in
from gangyard.errors import InvalidInputError
from gangyard.kube.client import ApiError
from gangyard.kube.events import Events
from gangyard.kube.labels import IN_USE_FINALIZER
from gangyard.model.reasons import Reason
from gangyard.model.workloads import EvictionCause, State, Workload, WorkloadStatus
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.refusals import UNFIT
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads import handover
from gangyard_admission.shell.kubernetes.workloads.estimates import START_ESTIMATE
from gangyard_admission.shell.kubernetes.workloads.grants import shows_grant
from gangyard_admission.shell.kubernetes.workloads.late_records import LateRecords
from gangyard_admission.shell.kubernetes.workloads.statistics import statistics_of
from gangyard_admission.shell.kubernetes.workloads.status import leftovers, status_of, waiting_kind
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked, all_written
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.kubernetes.workloads.traffic import Traffic

# Owners release a workload by applying as this manager, which removes `admission`.
FIELD_MANAGER = "kueue-admission"

_WRITERS = 16
# A claim that evicts nobody mostly starts as soon as anything ends, and then one write does.
_CLAIM_DELAY_SECONDS, _CLAIM_DELAY_IN_A_RUSH = 1.0, 30.0


class Recorder:
    """Each write names the version that it was made from, so repeating one is always safe.

    Objects can't be written together. So a grant is written only after the releases that were
    decided before it, or a restart could find the same quota in two records.
    """

    def __init__(self, engine: Engine, tracker: Tracker, events: Events) -> None:
        self.traffic = Traffic()
        self._engine, self._core = engine, engine.core
        self._tracker = tracker
        self._workloads = tracker.collection
        self._events = events
        self._work = WorkQueue(self._write, _WRITERS)
        self._passes = count()
        self._releasing: OrderedDict[Tracked, int] = OrderedDict()
        self._held: dict[Tracked, int] = {}
        self._held_in_order: deque[tuple[int, Tracked]] = deque()
        self._late = LateRecords(engine, tracker)
        tracker.listeners.append(self._on_change)

    async def run(self) -> None:
        await self._work.run()

    async def drain(self) -> None:
        """Waits until the decisions so far are durable."""
        await all_written(self._tracker)

    def persist(self, changes: list[Workload]) -> None:
        this_pass = next(self._passes)
        decided: list[Tracked] = []
        for workload in changes:
            tracked = self._tracker.get(workload.uid)
            if tracked is None or tracked.durable.status.outcome:
                self._tracker.tell_recorded(workload)
                continue
            self._decide(tracked, workload)
            decided.append(tracked)
            if handover.releases(tracked):
                self._releasing.setdefault(tracked, this_pass)
        for tracked in self._tracker.take_heard():
            self.traffic.note_change()
            if tracked.unwritten:
                self._work.add(tracked)
            # Such as that of a job that ended while no process led.
            if handover.releases(tracked):
                self._releasing.setdefault(tracked, this_pass)
        for tracked in decided if self._releasing else ():
            if handover.takes(tracked):
                self._held[tracked] = this_pass
                self._held_in_order.append((this_pass, tracked))

    async def write_reasons(self, tracked: Tracked, reasons: Sequence[Reason]) -> None:
        """For a workload with nothing unwritten. If a decision races it, one of them fails."""
        reply = await self._apply(tracked, tracked.durable, tracked.durable_serial, reasons, True)
        self._workloads.observe(reply)
        for listener in self._tracker.reason_listeners:
            listener(tracked)

    def _decide(self, tracked: Tracked, workload: Workload) -> None:
        if tracked.unwritten is None:
            tracked.unwritten_since = time.monotonic()
        tracked.unwritten = workload
        tracked.serial += 1
        self._work.add(tracked)

    def _on_change(self, tracked: Tracked) -> None:
        if tracked in self._releasing and not handover.releases(tracked):
            self._released(tracked)
        is_late = self._late.look_at(tracked)
        if tracked.gone:
            return
        if not tracked.unwritten and (is_late or _shows_false_grant(tracked)):
            self._decide(tracked, tracked.durable)
        elif _awaits_finalizer(tracked) or _shows_stale_estimate(tracked):
            self._work.add(tracked)

    def _released(self, tracked: Tracked) -> None:
        self._releasing.pop(tracked, None)
        oldest = next(iter(self._releasing.values()), None)
        while self._held_in_order and (oldest is None or self._held_in_order[0][0] < oldest):
            its_pass, held = self._held_in_order.popleft()
            if self._held.get(held) == its_pass:
                del self._held[held]
                self._work.add(held)

    async def _write(self, tracked: Tracked) -> None:
        stored = tracked.stored
        try:
            await self._write_next(tracked)
        except InvalidInputError as error:
            self._withdraw(tracked, str(error))
        except ApiError as error:
            if not await self._workloads.reread(stored.key) or tracked.gone:
                return
            if tracked.stored is not stored:
                self._work.add(tracked)
                return
            # Its object is refused for what it is, and that must hold up no other.
            self._released(tracked)
            if not (error.status in UNFIT and self._withdraw(tracked, str(error))):
                self._events.warn(stored.subject, "FailedRecord", str(error))
                raise

    async def _write_next(self, tracked: Tracked) -> None:
        stored, workload, serial = tracked.stored, tracked.unwritten, tracked.serial
        version = stored.metadata.resource_version
        if tracked.gone:
            return
        if workload is None:
            await self._tidy(tracked)
        elif tracked.unheard or (tracked in self._held and tracked not in self._releasing):
            return
        elif tracked.spec.active and not workload.spec.active and not workload.status.outcome:
            # This goes first: the other way round, a restart would see a reactivation.
            await self._workloads.patch(stored.key, {"spec": {"active": False}}, version=version)
            self._work.add(tracked)
        elif _is_written(tracked, workload) and tracked not in self._late:
            tracked.sent[serial] = workload
            self._tracker.landed(tracked, serial)
        elif (delay := self._delay(tracked)) > 0:
            self._work.add_later(tracked, delay)
        else:
            if self._must_release_first(tracked):
                workload = handover.between_attempts(tracked, workload)
                tracked.serial += 1  # The grant stays unwritten.
            reasons = () if shows_grant(workload.status) else self._core.reasons(workload.uid)
            tracked.sent[serial] = workload
            with self.traffic.decision():
                reply = await self._apply(tracked, workload, serial, reasons, False)
            self._tracker.landed(tracked, serial, reply)
            self._work.add(tracked)

    def _delay(self, tracked: Tracked) -> float:
        if tracked in self._late:
            return 0
        return claim_delay(tracked, time.monotonic(), self.traffic.is_rushed)

    def _must_release_first(self, tracked: Tracked) -> bool:
        """Its grant must wait for others' releases, and theirs may be waiting for its own."""
        waits = tracked in self._held and len(self._releasing) > 1
        return waits and handover.grants(tracked) and handover.ends_an_attempt(tracked)

    async def _apply(
        self,
        tracked: Tracked,
        workload: Workload,
        serial: int,
        reasons: Sequence[Reason],
        lazy: bool,
    ) -> bytes:
        stored = tracked.stored
        metadata = {
            "namespace": workload.namespace,
            "name": workload.name,
            "uid": workload.uid,
            "resourceVersion": stored.metadata.resource_version,
        }
        estimate = self._engine.estimator.of(workload.uid)
        veil = veil_in(self._core.settings, workload.namespace)
        status = status_of(
            _storable(tracked, workload),
            stored,
            reasons,
            self._engine.epoch,
            serial,
            estimate,
            veil,
        )
        status |= statistics_of(workload, tracked, self._core.settings)
        reply = await self._workloads.apply_status(metadata, status, FIELD_MANAGER, lazy)
        self._late.overwritten(tracked)
        tracked.waiting_kind = waiting_kind(reasons)
        return reply

    async def _tidy(self, tracked: Tracked) -> None:
        stored = tracked.stored
        version = stored.metadata.resource_version
        if _awaits_finalizer(tracked):
            others = [each for each in stored.metadata.finalizers if each != IN_USE_FINALIZER]
            changes = {"metadata": {"finalizers": others}}
            await self._workloads.patch(stored.key, changes, version=version)
        elif _shows_stale_estimate(tracked):
            kept = [each for name, each in stored.conditions().items() if name != START_ESTIMATE]
            status = {"conditions": kept}
            await self._workloads.patch(stored.key, {"status": status}, "status", version=version)
        elif status := leftovers(tracked.durable.status, stored):
            await self._workloads.patch(stored.key, {"status": status}, "status", version=version)

    def _withdraw(self, tracked: Tracked, cause: str) -> bool:
        """Takes back a grant that can't be stored, and says whether there was one."""
        workload = tracked.unwritten
        if not (workload and handover.grants(tracked)):
            return self._withdraw_revision(tracked, cause)
        problem = f"a grant that can't be recorded ({cause[:500]})"
        spec = replace(workload.spec, unsupported=(*workload.spec.unsupported, problem))

        def take_back() -> None:
            self._core.update(workload.uid, spec, workload.labels)
            if workload.status.state is State.PREEMPTING:
                self._core.evict(workload.uid, EvictionCause.SPEC_CHANGED, problem)
            self._core.released(workload.uid, workload.status.attempt)

        self._tracker.tell(tracked, take_back)
        return True

    def _withdraw_revision(self, tracked: Tracked, cause: str) -> bool:
        """Evicts a gang whose repair or growth can't be stored, and says whether it did."""
        workload, before = tracked.unwritten, tracked.durable.status
        grant = workload.status.grant if workload else None
        if not (workload and grant and before.grant and grant.pod_sets != before.grant.pod_sets):
            return False
        if tracked.unfit == (unfit := (before.attempt, before.grant)):
            return False
        tracked.unfit = unfit
        problem = f"a grant that can't be recorded ({cause[:500]})"
        spec = replace(workload.spec, unsupported=(*workload.spec.unsupported, problem))

        def evict() -> None:
            self._core.update(workload.uid, spec, workload.labels)
            self._core.evict(workload.uid, EvictionCause.SPEC_CHANGED, f"It has {problem}.")

        self._tracker.tell(tracked, evict)
        return True


def claim_delay(tracked: Tracked, now: float, in_a_rush: bool) -> float:
    """The seconds until its write is weighed again. Only a claim that sets off nothing waits."""
    written, status = tracked.durable.status, (tracked.unwritten or tracked.durable).status
    claims = status.state is State.PREEMPTING and not status.victims
    if tracked.waiters or not (claims or _lost_a_claim(written, status)):
        return 0
    if handover.releases(tracked) or _shows_false_grant(tracked):
        return 0
    longest = _CLAIM_DELAY_IN_A_RUSH if in_a_rush else _CLAIM_DELAY_SECONDS
    return min(tracked.unwritten_since + longest - now, _CLAIM_DELAY_SECONDS)


def _lost_a_claim(written: WorkloadStatus, status: WorkloadStatus) -> bool:
    """One that was never written, so only the count of its attempts has changed."""
    counted = status.state is State.WAITING and status.attempt != written.attempt
    return counted and replace(status, attempt=written.attempt) == written


def _storable(tracked: Tracked, workload: Workload) -> Workload:
    status = workload.status
    if tracked.unfit and tracked.unfit[0] == status.attempt and status.state is State.EVICTING:
        return replace(workload, status=replace(status, grant=tracked.unfit[1]))
    return workload


def _shows_false_grant(tracked: Tracked) -> bool:
    """Such as the last write of an earlier run, which landed after this one had started."""
    status = tracked.durable.status
    if shows_grant(status) or status.outcome:
        return False
    return tracked.stored.conditions().holds("QuotaReserved")


def _shows_stale_estimate(tracked: Tracked) -> bool:
    """Its owner has finished it while it waited, so no write of ours follows."""
    return bool(tracked.durable.status.outcome) and START_ESTIMATE in tracked.stored.conditions()


def _is_written(tracked: Tracked, workload: Workload) -> bool:
    same = workload.status == tracked.durable.status
    # A write in flight could still land, unless another takes the object's version first.
    return same and not tracked.sent and not _shows_false_grant(tracked)


def _awaits_finalizer(tracked: Tracked) -> bool:
    """Kueue puts one on the Workloads that it makes."""
    metadata = tracked.stored.metadata
    return metadata.deletion_timestamp is not None and IN_USE_FINALIZER in metadata.finalizers
