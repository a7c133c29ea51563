"""From the model to a Workload's status, in the terms that Kueue's clients read."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangyard.access.veil import NO_VEIL, Veil
from gangyard.kube.conditions import MAX_MESSAGE, Conditions, timestamp
from gangyard.manifests import Json
from gangyard.manifests.writing import without_empty
from gangyard.model.estimates import StartEstimate
from gangyard.model.queues import queue_title
from gangyard.model.reasons import Obstacle, QuotaShort, Reason
from gangyard.model.wording import moment, some
from gangyard.model.workloads import (
    Booking,
    Check,
    CheckState,
    Eviction,
    EvictionCause,
    Owner,
    State,
    Workload,
    WorkloadStatus,
)
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.kubernetes.workloads.estimates import START_ESTIMATE, show_estimate
from gangyard_admission.shell.kubernetes.workloads.grants import (
    admission_of,
    shows_grant,
    without_nodes,
)
from gangyard_admission.shell.kubernetes.workloads.record import (
    RECORD,
    Record,
    checksum,
    sizes_of,
    write_record,
)
from gangyard_admission.shell.kubernetes.workloads.slots import slots_of
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

MISCONFIGURED = "Misconfigured"
UNDECIDED = "PendingEvaluation"

_OURS = ("QuotaReserved", "Admitted", "Evicted", "Preempted", "Requeued", RECORD)
# Of several obstacles, the first in this order gives the reason.
_REASONS = {
    Obstacle.DEACTIVATED: "Inadmissible",
    Obstacle.UNSUPPORTED: MISCONFIGURED,
    Obstacle.QUEUE_MISSING: MISCONFIGURED,
    Obstacle.QUEUE_INACTIVE: MISCONFIGURED,
    Obstacle.NAMESPACE_NOT_ALLOWED: MISCONFIGURED,
    Obstacle.QUEUE_STOPPED: "Suspended",
    Obstacle.BACKOFF: "Pending",
    Obstacle.VICTIMS: "WaitingForPreemptedWorkloads",
    Obstacle.PODS_READY: "WaitingForPodsReady",
    Obstacle.ROOM: "TopologyPlacementFailed",
    Obstacle.QUOTA: "WaitingForQuota",
    Obstacle.BOOKED: "WaitingForQuota",
    Obstacle.RESOURCE_NOT_COVERED: "NoMatchingFlavor",
    Obstacle.FLAVOR_MISMATCH: "NoMatchingFlavor",
}
_OUT_OF_LINE = (Obstacle.DEACTIVATED, Obstacle.QUEUE_STOPPED, Obstacle.BACKOFF)
_RESUMED = {
    EvictionCause.PODS_NOT_READY: "BackoffFinished",
    EvictionCause.ADMISSION_CHECK: "BackoffFinished",
    EvictionCause.CLUSTER_QUEUE_STOPPED: "ClusterQueueRestarted",
    EvictionCause.LOCAL_QUEUE_STOPPED: "LocalQueueRestarted",
    EvictionCause.DEACTIVATED: "Reactivated",
}


def waiting_reason(reasons: Sequence[Reason]) -> str:
    kinds = {reason.kind for reason in reasons}
    obstacle = next((kind for kind in _REASONS if kind in kinds), None)
    shortages = [reason for reason in reasons if isinstance(reason, QuotaShort)]
    if obstacle is Obstacle.QUOTA:
        hopeless = {each.flavor for each in shortages if each.needed > each.maximum}
        if hopeless == {each.flavor for each in shortages}:
            return "ExceedsMaxQuota"
    return _REASONS[obstacle] if obstacle else UNDECIDED


def waiting_kind(reasons: Sequence[Reason]) -> str:
    return " ".join(sorted({reason.kind for reason in reasons}))


def waiting_message(reasons: Sequence[Reason], veil: Veil) -> str:
    return " ".join(map(veil.explain, reasons))[:MAX_MESSAGE]


def eviction_reason(eviction: Eviction) -> str:
    return f"DeactivatedDueTo{eviction.deactivation}" if eviction.deactivation else eviction.cause


def status_of(
    workload: Workload,
    stored: StoredWorkload,
    reasons: Sequence[Reason],
    epoch: int,
    serial: int,
    estimate: StartEstimate | None = None,
    veil: Veil = NO_VEIL,
) -> Json:
    """For server-side apply, which removes what we wrote before and now leave out."""
    status, conditions = veil.status(workload.status), stored.conditions()
    if status is not workload.status:
        workload = replace(workload, status=status)
    ours: tuple[str, ...] = _OURS
    admission = None
    if status.outcome:
        ours += ("Finished",)
        outcome = status.outcome
        conditions.set("Finished", True, outcome.result, outcome.message, outcome.at)
        admission = stored.status.get("admission")
    elif status.grant and shows_grant(status):
        _set_holding(conditions, status)
        # Kueue's topologyAssignment is in no record, and new pods still follow it.
        kept = stored.status.get("admission") if status.grant.adoption else None
        admission = kept or admission_of(status.grant)
    else:
        _set_waiting(conditions, status, reasons, veil)
        ours += (START_ESTIMATE,)
        if estimate:
            estimate = replace(estimate, message=veil.sentence(estimate.message, bare=True))
        show_estimate(conditions, estimate, now_ms())
    if not status.outcome:
        _set_eviction(conditions, status, reasons)
    reclaimable = []
    if workload.owner is Owner.JOB:  # Other owners write these themselves.
        ours += ("PodsReady",)
        _set_readiness(conditions, status)
        reclaimable = [{"name": name, "count": n} for name, n in status.reclaimable.items()]
    write_record(conditions, _record(workload, stored, reasons, epoch, serial))
    backoff = {
        "count": status.readiness_timeouts or None,
        "requeueAt": status.requeue_at and timestamp(status.requeue_at + 999),
    }
    return without_empty(
        {
            "conditions": [c for name, c in conditions.items() if name.partition("-")[0] in ours],
            "admission": admission,
            "admissionChecks": _checks(status, stored),
            "reclaimablePods": reclaimable,
            "requeueState": without_empty(backoff),
            "accumulatedPastExecutionTimeSeconds": status.past_run_ms // 1000 or None,
        }
    )


def leftovers(status: WorkloadStatus, stored: StoredWorkload) -> Json:
    """A merge patch for what must go, but outlives an apply because another manager owns it."""
    if status.state is State.FINISHED:
        return {}
    if not shows_grant(status):
        return {"admission": None} if "admission" in stored.status else {}
    names, entries = {check.name for check in status.checks}, stored.checks()
    if status.state is State.EVICTING or entries.keys() <= names:
        return {}
    return {"admissionChecks": [entry for name, entry in entries.items() if name in names]}


def _record(
    workload: Workload, stored: StoredWorkload, reasons: Sequence[Reason], epoch: int, serial: int
) -> Record:
    status, waiting = workload.status, waiting_kind(reasons)
    record = Record(epoch, serial, workload.sequence, status, waiting=waiting, trace=workload.trace)
    if status.grant is None:
        return record
    return replace(
        record,
        status=replace(status, grant=without_nodes(status.grant)),
        asked=checksum(workload.spec),
        slots=slots_of(status.grant) if shows_grant(status) else {},
        elastic=stored.elastic,
        sizes=sizes_of(workload.spec),
    )


def _set_holding(conditions: Conditions, status: WorkloadStatus) -> None:
    grant = status.grant
    assert grant is not None
    where = f"Quota reserved in {queue_title(grant.cluster_queue)}"
    conditions.set("QuotaReserved", True, "QuotaReserved", where, grant.reserved_at)
    if grant.admitted_at is None:
        conditions.set("Admitted", False, "UnsatisfiedAdmissionChecks", "Not all checks are ready")
    else:
        conditions.set("Admitted", True, "Admitted", "Its pods may start", grant.admitted_at)


def _set_waiting(
    conditions: Conditions, status: WorkloadStatus, reasons: Sequence[Reason], veil: Veil
) -> None:
    preempting = status.state is State.PREEMPTING
    reason = _REASONS[Obstacle.VICTIMS] if preempting else waiting_reason(reasons)
    message = f"{_booking_sentence(status.booking)} {waiting_message(reasons, veil)}".strip()
    conditions.set("QuotaReserved", False, reason, message[:MAX_MESSAGE])
    conditions.set("Admitted", False, "NoReservation", "It holds no quota")


def _booking_sentence(booking: Booking | None) -> str:
    if booking is None:
        return ""
    nodes = {node for part in booking.pod_sets for node in part.nodes if node}
    what = f"Quota and the nodes {some(nodes)} are" if nodes else "Quota is"
    if booking.start_by is None:
        return f"{what} booked for it, from when work without a time limit has ended."
    return f"{what} booked for it, from {moment(booking.start_by)} at the latest."


def _set_eviction(
    conditions: Conditions, status: WorkloadStatus, reasons: Sequence[Reason]
) -> None:
    eviction = status.eviction
    if eviction and status.state not in (State.RESERVED, State.ADMITTED):
        conditions.set("Evicted", True, eviction_reason(eviction), eviction.message, eviction.at)
        if eviction.ground:
            conditions.set("Preempted", True, eviction.ground, eviction.message, eviction.at)
        if status.state is State.EVICTING:
            return
        if any(reason.kind in _OUT_OF_LINE for reason in reasons):
            conditions.set("Requeued", False, eviction_reason(eviction), eviction.message)
        else:
            reason = _RESUMED.get(eviction.cause, eviction.cause)
            conditions.set("Requeued", True, reason, eviction.message)
    elif status.state is not State.WAITING:
        for name in ("Evicted", "Preempted"):
            if conditions.holds(name):
                message = f"Previously: {conditions[name]['message']}"
                conditions.set(name, False, "QuotaReserved", message)
        if "Requeued" in conditions and not conditions.holds("Requeued"):
            held_by = conditions["Requeued"]["reason"]
            resumed = (word for cause, word in _RESUMED.items() if held_by.startswith(cause))
            conditions.set("Requeued", True, next(resumed, held_by), "It has quota again")


def _set_readiness(conditions: Conditions, status: WorkloadStatus) -> None:
    if status.state in (State.EVICTING, State.FINISHED):
        return
    readiness, before = status.readiness, conditions.get("PodsReady", {}).get("reason")
    if readiness is None or status.state is not State.ADMITTED:
        conditions.set("PodsReady", False, "WaitForStart", "Not all pods have started")
    elif readiness.ready:
        reason = "Recovered" if before in ("WaitForRecovery", "Recovered") else "Started"
        conditions.set("PodsReady", True, reason, "All pods are ready or done", readiness.since)
    else:
        message = "A pod is no longer ready"
        conditions.set("PodsReady", False, "WaitForRecovery", message, readiness.since)


def _checks(status: WorkloadStatus, stored: StoredWorkload) -> list[Json]:
    """No entry is left out: its controller owns a part of it, which alone would be invalid."""
    entries = stored.checks()
    checks = {name: Check(name) for name in entries} | {c.name: c for c in status.checks}
    return [_check(check, entries.get(name, {})) for name, check in checks.items()]


def _check(check: Check, entry: Json) -> Json:
    unchanged = entry.get("state") == check.state
    fields: Json = {
        "name": check.name,
        "state": check.state,
        "message": check.message[:MAX_MESSAGE],
        "lastTransitionTime": entry["lastTransitionTime"]
        if unchanged
        else timestamp(check.changed_at or now_ms()),
    }
    for name, value in (
        ("requeueAfterSeconds", check.retry_after_seconds),
        ("retryCount", check.retries),
    ):
        if value or name in entry:
            fields[name] = value
    if entry.get("podSetUpdates") and check.state is CheckState.PENDING and not unchanged:
        fields["podSetUpdates"] = []
    return fields
