"""Holds Jobs until they are admitted, and sends their pods to our scheduler."""

from collections.abc import Callable

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import (
    PLACEMENT_GATE,
    RESERVATION_ANNOTATION,
    ROUTE_BIND,
    ROUTE_LABEL,
    ROUTE_PIN,
    SCHEDULER_NAME,
)
from gangyard.manifests import Json, validate_object
from gangyard.manifests.devices import missing_card_counts
from gangyard.manifests.metadata import DEFAULT_QUEUE, QUEUE_LABEL
from gangyard.model.devices import VGPU_NUMBER
from gangyard.model.settings import Settings
from gangyard_admission.shell.webhook.reviews import Approval

_DEFAULT_SCHEDULER = "default-scheduler"
_QUEUE_FIELD = f"metadata.labels[{QUEUE_LABEL}]"


def review_job(job: Json, old: Json | None) -> Approval:
    """For a Job that has the queue label, or had it before this update."""
    queue = _queue(job)
    if old is not None:
        if queue == _queue(old):
            return Approval()
        if not (old["spec"].get("suspend") and job["spec"].get("suspend")):
            raise InvalidInputError(
                f"{_QUEUE_FIELD}: can be added, changed or removed only while the Job is suspended"
            )
    if queue == "":
        raise InvalidInputError(f"{_QUEUE_FIELD}: is empty; name a LocalQueue, or drop the label")
    return _release(job, old) if queue is None else _hold(job, old, {})


def review_unlabelled_job(
    settings: Settings, has_default_queue: Callable[[str], bool], job: Json, old: Json | None
) -> Approval:
    """For a Job in a namespace that opted in, created without the queue label or losing it."""
    if _queue(job) is not None or (old is not None and _queue(old) is None):
        return Approval()
    metadata = job["metadata"]
    if has_default_queue(metadata["namespace"]):
        labels = metadata.get("labels", {}) | {QUEUE_LABEL: DEFAULT_QUEUE}
        return _hold(job, old, {"/metadata/labels": labels})
    return _hold(job, old, {}) if settings.manage_unlabelled_jobs else Approval()


def review_pod(pod: Json, old: Json | None) -> Approval:
    route = pod["metadata"].get("labels", {}).get(ROUTE_LABEL)
    if route == ROUTE_PIN:
        gate = {"name": PLACEMENT_GATE}
        gates = [each for each in pod["spec"].get("schedulingGates", ()) if each != gate]
        return Approval(
            {"/spec/schedulerName": _DEFAULT_SCHEDULER, "/spec/schedulingGates": [*gates, gate]}
        )
    return Approval({"/spec/schedulerName": SCHEDULER_NAME} if route == ROUTE_BIND else {})


def _hold(job: Json, old: Json | None, changes: Json) -> Approval:
    """Should someone unsuspend the Job, its pods come to us, and have no reservation to bind by."""
    warnings = validate_object(job)
    if not _template_is_frozen(old):
        metadata = _unrouted_pod_metadata(job)
        metadata["labels"][ROUTE_LABEL] = ROUTE_BIND
        changes = changes | {"/spec/template/metadata": metadata}
    if old is None:  # Its containers can't change later.
        changes = changes | _card_counts(job["spec"]["template"]["spec"])
    return Approval(changes | {"/spec/suspend": True}, warnings)


def _card_counts(pod_spec: Json) -> Json:
    """The kubelet calls the vGPU plugin only for a container that asks for a number of cards."""
    changes = {}
    for index in missing_card_counts(pod_spec):
        limits = pod_spec["containers"][index]["resources"].get("limits", {})
        path = f"/spec/template/spec/containers/{index}/resources/limits"
        changes[path] = limits | {VGPU_NUMBER: "1"}
    return changes


def _release(job: Json, old: Json | None) -> Approval:
    """Gives the pods back to kube-scheduler, since they will never get a reservation."""
    if ROUTE_LABEL not in job["spec"]["template"]["metadata"].get("labels", {}):
        return Approval()
    if _template_is_frozen(old):
        raise InvalidInputError(
            f"{_QUEUE_FIELD}: can't be removed until Gangyard has stopped the Job "
            "and cleared status.startTime"
        )
    return Approval({"/spec/template/metadata": _unrouted_pod_metadata(job)})


def _unrouted_pod_metadata(job: Json) -> Json:
    """A copy of a running Job would otherwise bring that Job's reservation along."""
    metadata: Json = job["spec"]["template"]["metadata"]
    return metadata | {
        field: {key: value for key, value in metadata.get(field, {}).items() if key != ours}
        for field, ours in (("labels", ROUTE_LABEL), ("annotations", RESERVATION_ANNOTATION))
    }


def _template_is_frozen(stored: Json | None) -> bool:
    """Kubernetes lets a template's labels change only before the Job has a start time."""
    return stored is not None and "startTime" in stored["status"]


def _queue(job: Json) -> str | None:
    labels: dict[str, str] = job["metadata"].get("labels", {})
    return labels.get(QUEUE_LABEL)
