"""A job's status, as Volcano's tools read it."""

from collections import Counter

from gangyard.kube.conditions import timestamp
from gangyard.manifests import Json
from gangyard.manifests.writing import without_empty
from gangyard_admission.shell.kubernetes.volcano_jobs.life_cycle import Facts, counts_for
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import FAILED, SUCCEEDED
from gangyard_admission.shell.kubernetes.volcano_jobs.state import (
    RECORD_FIELD,
    RECORD_KEY,
    Phase,
    State,
    record_text,
)

# No decision reads them. The record, and so the life cycle, is in the other fields.
COUNTERS = ("pending", "running", "unknown", "terminating", "taskStatusCount")


def job_status(state: State, facts: Facts, before: Json, created_at: int) -> Json:
    """Pods that have ended count for as long as the job remembers them, also once they are gone."""
    job, terminating = facts.job, 0
    places = [(task, SUCCEEDED) for task, _ in state.succeeded]
    places += [(task, FAILED) for task, _ in state.failed]
    for pod in (pod for pod in facts.pods if pod.busy):
        if pod.deleted or not counts_for(job, state, pod):
            terminating += 1
        else:
            places.append((pod.task, pod.phase))
    by_task: Json = {}
    for (task, phase), count in Counter(places).items():
        by_task.setdefault(task, {"phase": {}})["phase"][phase] = count
    counters = Counter(phase.lower() for _, phase in places) + Counter(terminating=terminating)
    since = timestamp(state.since)
    shown = {"phase": state.phase, "reason": state.reason, "message": state.message}
    earlier = [each for each in before.get("conditions", ()) if each["status"] != state.phase]
    resources = {f"plugin-{name}": name for name in job.plugins}
    resources |= {f"volume-pvc-{each.claim_name}": each.claim_name for each in job.volumes}
    started = state.phase is not Phase.PENDING or earlier
    optional = {
        "minAvailable": job.min_available,
        "version": state.version,
        "retryCount": state.retries,
        "taskStatusCount": by_task,
        "runningDuration": started and _duration((state.since - created_at) // 1000),
    }
    return {
        "state": without_empty(shown) | {"lastTransitionTime": since},
        "conditions": [*earlier, {"status": state.phase, "lastTransitionTime": since}],
        RECORD_FIELD: resources | {RECORD_KEY: record_text(state)},
        **counters,
        **{key: value for key, value in optional.items() if value},
    }


def _duration(seconds: int) -> str:
    minutes, seconds = divmod(max(seconds, 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(hours or minutes) + f"{seconds}s"
