"""Names the steps between two durable states of a workload. One write may hold several."""

from collections.abc import Iterator
from typing import TypeAlias

from gangyard.admission.v1 import workload_events_pb2 as pb
from gangyard.model.workloads import (
    ADMITTED,
    EVICTING,
    FINISHED,
    HOLDING,
    PREEMPTING,
    WAITING,
    Grant,
    PodSetGrant,
    Workload,
    WorkloadStatus,
)
from gangyard_admission.shell.published import Change

EventType: TypeAlias = pb.WorkloadEventType.ValueType

_CHARGED = (*HOLDING, EVICTING)
_NEW = WorkloadStatus()


def event_types(change: Change) -> list[EventType]:
    after, before = change.workload, change.before
    if change.deleted:
        return [pb.WORKLOAD_EVENT_TYPE_DELETED]
    # The name may have belonged to an earlier workload.
    if before is None or before.uid != after.uid:
        return [pb.WORKLOAD_EVENT_TYPE_SUBMITTED, *_steps(_NEW, True, after)]
    if steps := list(_steps(before.status, before.spec.active, after)):
        return steps
    return [pb.WORKLOAD_EVENT_TYPE_UPDATED] if _shown(before) != _shown(after) else []


def _steps(old: WorkloadStatus, was_active: bool, after: Workload) -> Iterator[EventType]:
    new, active = after.status, after.spec.active
    if active != was_active:
        yield pb.WORKLOAD_EVENT_TYPE_REACTIVATED if active else pb.WORKLOAD_EVENT_TYPE_DEACTIVATED
    if old.attempt != new.attempt or new.state is WAITING:
        if old.state in _CHARGED:
            yield pb.WORKLOAD_EVENT_TYPE_EVICTED
        if old.state in (*_CHARGED, PREEMPTING) and active and _went_back(old, new):
            yield pb.WORKLOAD_EVENT_TYPE_REQUEUED
        old = _NEW
    if new.state is PREEMPTING and old.state is not PREEMPTING:
        yield pb.WORKLOAD_EVENT_TYPE_PREEMPTING
    is_admitted, was_admitted = _was_admitted(new), _was_admitted(old)
    if (is_admitted or new.state in _CHARGED) and not (was_admitted or old.state in _CHARGED):
        yield pb.WORKLOAD_EVENT_TYPE_QUOTA_RESERVED
    if is_admitted and not was_admitted:
        yield pb.WORKLOAD_EVENT_TYPE_ADMITTED
    elif old.state is ADMITTED and old.grant and new.grant:
        yield from _slot_steps(after, old.grant, new.grant)
    if new.state is ADMITTED and (ready := _is_ready(new)) != _is_ready(old):
        yield pb.WORKLOAD_EVENT_TYPE_PODS_READY if ready else pb.WORKLOAD_EVENT_TYPE_PODS_NOT_READY
    if new.state is EVICTING and old.state is not EVICTING:
        yield pb.WORKLOAD_EVENT_TYPE_EVICTING
    if new.state is FINISHED and old.state is not FINISHED:
        yield pb.WORKLOAD_EVENT_TYPE_FINISHED


def _slot_steps(workload: Workload, old: Grant, new: Grant) -> Iterator[EventType]:
    if old.revision == new.revision:
        return
    least = {each.name: each.count for each in new.former_pod_sets or workload.spec.pod_sets}
    moved = resized = shedding = False
    earlier = {each.name: each for each in old.pod_sets}
    for now in new.pod_sets:
        then = earlier.get(now.name) or PodSetGrant(now.name, 0)
        # Ranks that a higher minimum has added are no repair.
        needed = min(least.get(now.name, 0), len(then.nodes))
        moved |= then.nodes[:needed] != now.nodes[:needed]
        resized |= then.nodes[needed:] != now.nodes[needed:]
        shedding |= not set(now.shedding) <= set(then.shedding)
    if moved:
        whole = new.damaged_at is None
        yield pb.WORKLOAD_EVENT_TYPE_REPAIRED if whole else pb.WORKLOAD_EVENT_TYPE_DAMAGED
    if resized:
        yield pb.WORKLOAD_EVENT_TYPE_RESIZED
    if shedding:
        yield pb.WORKLOAD_EVENT_TYPE_SHEDDING


def _went_back(old: WorkloadStatus, new: WorkloadStatus) -> bool:
    """A preemptor that goes straight on to another attempt has only changed its plan."""
    return old.state is not PREEMPTING or new.state is WAITING


def _was_admitted(status: WorkloadStatus) -> bool:
    return status.grant is not None and status.grant.admitted_at is not None


def _is_ready(status: WorkloadStatus) -> bool:
    return status.readiness is not None and status.readiness.ready


def _shown(workload: Workload) -> object:
    """What clients can see of it, apart from its state."""
    status = workload.status
    grant = None if status.state is PREEMPTING else status.grant
    checks = [(check.name, check.state, check.message) for check in status.checks]
    return workload.spec, workload.labels, status.attempt, grant, checks, status.eviction
