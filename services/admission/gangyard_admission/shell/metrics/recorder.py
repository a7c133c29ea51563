"""Counts what happens to workloads, once it is durable."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from gangyard.admission.v1 import workload_events_pb2 as pb
from gangyard.model.workloads import (
    ADMITTED,
    EVICTING,
    FINISHED,
    WAITING,
    Eviction,
    EvictionCause,
    Grant,
    Workload,
    WorkloadStatus,
    evictions_of,
)
from gangyard.runtime.clock import now_ms
from gangyard.runtime.series import Labels, Readings, Series
from gangyard_admission.core.census import waiting_since
from gangyard_admission.core.entry import LocalKey
from gangyard_admission.shell.life_cycle.transitions import event_types
from gangyard_admission.shell.metrics import kueue, own
from gangyard_admission.shell.published import Change

_NEW = WorkloadStatus()
_FEW_QUEUES = 256


class Recorder:
    """Keeps each queue's counts apart, so that they can go with it. `exists` tells when."""

    def __init__(self, exists: Callable[[str | LocalKey], bool]) -> None:
        self._exists = exists
        self._counts: dict[str | LocalKey, Readings] = defaultdict(Readings)
        self._kept = 0

    def current(self) -> list[Readings]:
        for queue in [queue for queue in self._counts if queue and not self._exists(queue)]:
            del self._counts[queue]
        self._kept = len(self._counts)
        return list(self._counts.values())

    def hear(self, change: Change) -> None:
        workload, before = change.workload, change.before
        new = workload.status
        if change.deleted or (new.state is WAITING and not new.attempt):
            return
        # Deleted queues must not pile up where nobody scrapes.
        if len(self._counts) > 2 * self._kept + _FEW_QUEUES:
            self.current()
        old = before.status if before and before.uid == workload.uid else _NEW
        for step in event_types(change):
            match step:
                case pb.WORKLOAD_EVENT_TYPE_QUOTA_RESERVED if new.grant:
                    self._reserved(workload, new.grant)
                case pb.WORKLOAD_EVENT_TYPE_ADMITTED if new.grant:
                    self._admitted(workload, new.grant)
                case pb.WORKLOAD_EVENT_TYPE_PODS_READY if new.grant:
                    self._ready(workload, new.grant, old)
                case pb.WORKLOAD_EVENT_TYPE_REPAIRED if new.grant:
                    queue = new.grant.cluster_queue
                    self._counts[queue].add(own.REPAIRS, (queue,))
                case pb.WORKLOAD_EVENT_TYPE_FINISHED:
                    self._finished(workload)
        if new.eviction or new.past_evictions:
            self._follow_evictions(workload, old)

    def _reserved(self, workload: Workload, grant: Grant) -> None:
        self._count(kueue.RESERVED, kueue.LOCAL_RESERVED, workload, grant.cluster_queue)
        since = waiting_since(workload, grant.reserved_at)
        self._time(kueue.RESERVED_WAIT, workload, grant, grant.reserved_at - since)

    def _admitted(self, workload: Workload, grant: Grant) -> None:
        self._count(kueue.ADMITTED, kueue.LOCAL_ADMITTED, workload, grant.cluster_queue)
        at, since = grant.admitted_at or 0, waiting_since(workload, grant.reserved_at)
        self._time(kueue.ADMISSION_WAIT, workload, grant, at - since)
        if workload.status.checks:
            self._time(kueue.CHECKS_WAIT, workload, grant, at - grant.reserved_at)

    def _ready(self, workload: Workload, grant: Grant, old: WorkloadStatus) -> None:
        readiness = workload.status.readiness
        has_recovered = old.readiness and old.attempt == workload.status.attempt
        if readiness and grant.admitted_at is not None and not has_recovered:
            since = waiting_since(workload, grant.reserved_at)
            self._time(kueue.READY_WAIT, workload, grant, readiness.since - since)
            self._time(kueue.START_WAIT, workload, grant, readiness.since - grant.admitted_at)

    def _finished(self, workload: Workload) -> None:
        status = workload.status
        grant = status.grant
        queue = grant.cluster_queue if grant else ""
        self._count(kueue.FINISHED, kueue.LOCAL_FINISHED, workload, queue)
        if grant and grant.admitted_at is not None and status.outcome:
            # An eviction has already added its attempt to the past runs.
            is_added = evictions_of(status) and status.attempt in _told_to_stop(status)
            last_run = 0 if is_added else status.outcome.at - grant.admitted_at
            self._time(kueue.EXECUTION, workload, grant, status.past_run_ms + last_run)

    def _follow_evictions(self, workload: Workload, old: WorkloadStatus) -> None:
        new = workload.status
        grant = old.grant or new.grant
        if grant is None:
            return
        queue, counted = grant.cluster_queue, _told_to_stop(old)
        for attempt, eviction in _told_to_stop(new).items():
            if attempt in counted or attempt < old.attempt:
                continue
            self._evicted(workload, queue, eviction, old)
        has_stopped = new.state is WAITING or new.attempt != old.attempt
        if old.state is EVICTING and old.eviction and has_stopped:
            labels, seconds = (queue, old.eviction.cause.value), (now_ms() - old.eviction.at) / 1000
            self._counts[queue].observe(kueue.STOP_WAIT, labels, max(0, seconds))

    def _evicted(
        self, workload: Workload, queue: str, eviction: Eviction, old: WorkloadStatus
    ) -> None:
        reason, cause = eviction.cause.value, str(eviction.deactivation or "")
        if eviction.cause is EvictionCause.PODS_NOT_READY:
            cause = "WaitForRecovery" if old.readiness else "WaitForStart"
        self._count(kueue.EVICTED, kueue.LOCAL_EVICTED, workload, queue, (reason, cause))
        self._counts[queue].add(own.EVICTIONS, (queue, reason))
        self._counts[queue].add(own.LOST, (queue, reason), eviction.lost_gpu_seconds)
        if eviction.ground and eviction.cause is EvictionCause.PREEMPTED:
            preempting = eviction.by.cluster_queue if eviction.by else ""
            self._counts[preempting].add(kueue.PREEMPTED, (preempting, eviction.ground.value))

    def _count(
        self, series: Series, local: Series, workload: Workload, queue: str, more: Labels = ()
    ) -> None:
        namespace, spec = workload.namespace, workload.spec
        self._counts[queue].add(series, (queue, *more, spec.priority_class))
        if spec.queue:
            labels = spec.queue, namespace, *more, spec.priority_class
            self._counts[namespace, spec.queue].add(local, labels)

    def _time(self, series: Series, workload: Workload, grant: Grant, ms: int) -> None:
        labels = grant.cluster_queue, workload.spec.priority_class
        self._counts[grant.cluster_queue].observe(series, labels, max(0, ms) / 1000)


def _told_to_stop(status: WorkloadStatus) -> dict[int, Eviction]:
    """By attempt. One that runs on to checkpoint is not evicted yet, and may finish instead."""
    evictions: Iterable[Eviction] = evictions_of(status)
    runs_on = status.state in (ADMITTED, FINISHED)
    if runs_on and status.eviction and status.eviction.checkpoint_by is not None:
        evictions = status.past_evictions
    return {each.attempt: each for each in evictions}
