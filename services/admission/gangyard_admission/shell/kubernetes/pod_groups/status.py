"""A PodGroup's status, in the words of the scheduler that its operator was written for."""

from collections.abc import Sequence
from typing import NamedTuple

from gangyard.kube.conditions import timestamp
from gangyard.manifests import Json
from gangyard_admission.shell.kubernetes.pods.pod import Pod

NOT_ENOUGH_RESOURCES, EVICTED = "NotEnoughResources", "Evicted"

COUNTERS = ("running", "succeeded", "failed")


class Standing(NamedTuple):
    """Why it can't start, if it can't. Unless it is `enqueued`, operators should make no pods.

    `runs_elsewhere` says that its job has the Workload, and has been admitted.
    """

    reason: str = ""
    message: str = ""
    enqueued: bool = True
    runs_elsewhere: bool = False


def volcano_status(
    before: Json, minimum: int, pods: Sequence[Pod], standing: Standing, now: int
) -> Json:
    pods = _not_cut_short(pods)
    counts, idle = _counts(pods), not any(pod.active for pod in pods)
    scheduled = [pod for pod in pods if pod.node]
    if idle and standing.enqueued and not standing.runs_elsewhere:
        standing = _last_eviction(before) or standing
    if standing.reason == EVICTED:
        phase = "Inqueue"
    elif standing.runs_elsewhere or len(scheduled) >= minimum:
        phase = "Completed" if scheduled and idle else "Running"
    elif idle and before.get("phase") == "Completed":
        return before  # Its pods are being cleared away.
    elif counts["running"] and standing.reason:
        phase = "Unknown"
    else:
        phase = "Inqueue" if standing.enqueued else "Pending"
    conditions = []
    if phase in ("Running", "Completed"):
        conditions = [_condition(before, "Scheduled", "tasks in gang are ready", "", now)]
    elif standing.reason:
        conditions = [_condition(before, "Unschedulable", standing.reason, standing.message, now)]
    return before | counts | {"phase": phase, "conditions": conditions}


def coscheduling_status(
    before: Json, minimum: int, pods: Sequence[Pod], standing: Standing, now: int
) -> Json:
    pods = _not_cut_short(pods)
    counts = _counts(pods)
    if not pods and before.get("phase") in ("Finished", "Failed"):
        return before
    if counts["succeeded"] >= minimum and not any(pod.active for pod in pods):
        phase = "Finished"
    elif counts["failed"] and not any(pod.active for pod in pods):
        phase = "Failed"
    elif standing.runs_elsewhere or counts["running"] + counts["succeeded"] >= minimum:
        phase = "Running"
    else:
        phase = "Scheduling" if len(pods) >= minimum else "Pending"
    status = before | counts | {"phase": phase}
    return status if phase == "Pending" else {"scheduleStartTime": timestamp(now)} | status


def differs(before: Json, after: Json) -> bool:
    """Go's clients leave out zeros and empty lists when they write the object back."""
    return any((before.get(key) or None) != (value or None) for key, value in after.items())


def _not_cut_short(pods: Sequence[Pod]) -> list[Pod]:
    """A pod that is evicted or deleted passes through Failed, but has not come to its own end."""
    return [pod for pod in pods if pod.succeeded or not pod.terminating]


def _last_eviction(before: Json) -> Standing | None:
    """Its Workload goes with its pods, so only the status remembers why they went."""
    evictions = (each for each in before.get("conditions") or () if each.get("reason") == EVICTED)
    return next((Standing(EVICTED, each.get("message", "")) for each in evictions), None)


def _counts(pods: Sequence[Pod]) -> Json:
    return {name: sum(pod.status.phase == name.title() for pod in pods) for name in COUNTERS}


def _condition(before: Json, kind: str, reason: str, message: str, now: int) -> Json:
    earlier: Json = next((c for c in before.get("conditions") or () if c.get("type") == kind), {})
    since = earlier.get("lastTransitionTime") or timestamp(now)
    condition = {"type": kind, "status": "True", "reason": reason, "lastTransitionTime": since}
    return condition | {"message": message} if message else condition
