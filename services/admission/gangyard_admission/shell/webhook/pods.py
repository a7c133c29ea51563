"""Holds pods that are queued by themselves, and sends every pod of ours to the right scheduler."""

from collections.abc import Callable

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import (
    ADMISSION_GATE,
    DEFAULT_SCHEDULER,
    HELD_FINALIZER,
    HELD_LABEL,
    OUR_SCHEDULERS,
    PLACEMENT_GATE,
    POD_SET_ANNOTATION,
    RESERVATION_ANNOTATION,
    ROUTE_BIND,
    ROUTE_DEFAULT,
    ROUTE_LABEL,
    ROUTE_PIN,
    SCHEDULER_NAME,
    STARTED_ANNOTATION,
)
from gangyard.manifests import Json, pod_requests
from gangyard.manifests.kueue_groups import GROUP_NAME, RETRIABLE_ANNOTATION, group_name
from gangyard.manifests.metadata import DEFAULT_QUEUE, PINNED_ANNOTATION, QUEUE_LABEL
from gangyard.manifests.paths import Path, read, written
from gangyard.manifests.pod_owners import validate_pod_owner
from gangyard.manifests.serving import PARENT_ANNOTATION
from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.resources import describe_resources
from gangyard.model.workloads import is_adopted
from gangyard_admission.shell.kubernetes.ancestry import Ancestor, Ancestry
from gangyard_admission.shell.kubernetes.collection import controller_of
from gangyard_admission.shell.kubernetes.pods.pod import as_admitted, as_created
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.webhook.holding import json_changes, with_card_counts
from gangyard_admission.shell.webhook.reviews import Approval

QUEUE: Path = ("metadata", "labels", QUEUE_LABEL)
QUEUE_FIELD = f"metadata.labels[{QUEUE_LABEL}]"
# These say which gang a pod is in, and whether we see it at all.
FIXED_MARKS = (
    *(("labels", key) for key in (HELD_LABEL, GROUP_NAME, ROUTE_LABEL)),
    *(("annotations", key) for key in (GROUP_NAME, PARENT_ANNOTATION)),
)

_SCHEDULER: Path = ("spec", "schedulerName")
_GATES: Path = ("spec", "schedulingGates")
_ANNOTATIONS: Path = ("metadata", "annotations")


def review_pod(pod: Json, old: Json | None) -> Approval:
    """For the pods of a started job, whose template names their route."""
    route = pod["metadata"].get("labels", {}).get(ROUTE_LABEL)
    if read(pod, ("metadata", "labels", "ray.io/node-type")) == "redis-cleanup":
        # KubeRay makes it from the head's template after the cluster, and its grant, have gone.
        pod_alone = written(pod, ("metadata", "labels", ROUTE_LABEL), None)
        pod_alone = written(pod_alone, (*_ANNOTATIONS, RESERVATION_ANNOTATION), None)
        return Approval(json_changes(pod, written(pod_alone, _SCHEDULER, DEFAULT_SCHEDULER)))
    if route == ROUTE_DEFAULT and read(pod, _SCHEDULER) in OUR_SCHEDULERS:
        return Approval({"/spec/schedulerName": DEFAULT_SCHEDULER})
    if route == ROUTE_PIN:
        return Approval(json_changes(pod, _routed(pod, pinned=True)))
    return Approval({"/spec/schedulerName": SCHEDULER_NAME} if route == ROUTE_BIND else {})


def review_unless_adopted(tracker: Tracker, pod: Json, old: Json | None) -> Approval:
    """A job that we started, and that Kueue has had since, still names its former reservation."""
    reservation = read(pod, (*_ANNOTATIONS, RESERVATION_ANNOTATION)) or ""
    tracked = tracker.get(reservation.partition("/")[0])
    own = tracked and tracked.durable.namespace == pod["metadata"]["namespace"]
    if tracked and own and is_adopted(tracked.durable.status):
        return Approval()
    return review_pod(pod, old)


class PodReviewer:
    def __init__(
        self,
        ancestry: Ancestry,
        is_opted_in: Callable[[str], bool],
        may_defer: Callable[[str, str], bool],
    ) -> None:
        self._ancestry, self._is_opted_in, self._may_defer = ancestry, is_opted_in, may_defer

    async def labelled(self, pod: Json, old: Json | None) -> Approval:
        if ancestor := await self._ancestor(pod):
            return _as_child(pod, ancestor)
        if not read(pod, QUEUE):
            raise InvalidInputError(
                f"{QUEUE_FIELD}: is empty; name a LocalQueue, or drop the label"
            )
        return self._queue(pod, pod)

    async def unlabelled(self, pod: Json, old: Json | None) -> Approval:
        """For a pod without the queue label, in a namespace that may have opted in."""
        if not self._is_opted_in(pod["metadata"]["namespace"]) or await self._ancestor(pod):
            return Approval()
        return self._queue(pod, written(pod, QUEUE, DEFAULT_QUEUE))

    async def special(self, pod: Json, old: Json | None) -> Approval:
        """For a pod without the queue label that is ours all the same, and needs a change."""
        if await self._ancestor(pod):
            return Approval()
        if read(pod, (*_ANNOTATIONS, PARENT_ANNOTATION)):
            # Kueue left the queue out of the template, and the parent's is the one that counts.
            return self._queue(pod, written(pod, QUEUE, DEFAULT_QUEUE), known=False)
        changed = hold(pod, pinned=True) if _has_claims(pod) else with_card_counts(pod, ())
        return Approval(json_changes(pod, changed))

    async def coscheduled(self, pod: Json, old: Json | None) -> Approval:
        """For a pod of a coscheduling PodGroup, which names the scheduler that had that plugin."""
        if await self._ancestor(pod):
            return Approval()
        return Approval(json_changes(pod, hold(pod, pinned=_has_claims(pod))))

    async def _ancestor(self, pod: Json) -> Ancestor | None:
        """Pods that a pod makes, as a Spark driver does, are in no job's pod sets."""
        owner = controller_of(pod["metadata"])
        return await self._ancestry.of(pod) if owner and owner["kind"] != "Pod" else None

    def _queue(self, given: Json, pod: Json, known: bool = True) -> Approval:
        metadata = pod["metadata"]
        if read(pod, ("spec", "nodeName")):
            raise InvalidInputError(
                f"spec.nodeName: a pod with a node can't wait in a queue; drop {QUEUE_LABEL}, "
                "or select the node by affinity"
            )
        deferred = self._may_defer(metadata["namespace"], read(pod, QUEUE) if known else "")
        pod = hold(pod, pinned=deferred or _has_claims(pod))
        warnings = validate_pod_owner(pod)
        finalizers = metadata.get("finalizers", [])
        grouped = group_name(metadata.get("labels", {}), metadata.get("annotations", {}))
        if grouped and HELD_FINALIZER not in finalizers:
            pod = written(pod, ("metadata", "finalizers"), [*finalizers, HELD_FINALIZER])
        return Approval(json_changes(given, pod), warnings, pod if known else None)


def hold(pod: Json, pinned: bool) -> Json:
    """With `pinned`, kube-scheduler binds it: to its reserved node, or to any if it has none."""
    pod = as_created(pod)  # A copy of a running pod would bring that pod's grant along.
    for key in (RESERVATION_ANNOTATION, POD_SET_ANNOTATION):
        if read(pod, (*_ANNOTATIONS, key)) is not None:
            pod = written(pod, (*_ANNOTATIONS, key), None)
    pod = written(with_card_counts(pod, ()), ("metadata", "labels", HELD_LABEL), "true")
    return _routed(_gated(pod, ADMISSION_GATE), pinned)


def review_update(pod: Json, old: Json | None) -> Approval:
    """For a pod that has the queue label, or had it before this update."""
    assert old is not None
    gated = {"name": ADMISSION_GATE} in (read(old, _GATES) or ())
    if read(pod, QUEUE) != read(old, QUEUE) and not (gated and read(pod, QUEUE)):
        raise InvalidInputError(
            f"{QUEUE_FIELD}: can't be added to a pod or removed, and changes only while it waits"
        )
    if read(old, ("metadata", "labels", HELD_LABEL)) is None:
        return Approval()
    for field, key in FIXED_MARKS:
        if read(pod, ("metadata", field, key)) != read(old, ("metadata", field, key)):
            raise InvalidInputError(f"metadata.{field}[{key}]: can't be changed in a queued pod")
    retriable = (*_ANNOTATIONS, RETRIABLE_ANNOTATION)
    if read(old, retriable) == "false" != read(pod, retriable):
        raise InvalidInputError(f"metadata.annotations[{RETRIABLE_ANNOTATION}]: must stay 'false'")
    lifted = gated and {"name": ADMISSION_GATE} not in (read(pod, _GATES) or ())
    if lifted and read(pod, (*_ANNOTATIONS, STARTED_ANNOTATION)) is None:
        raise InvalidInputError(
            f"spec.schedulingGates: Gangyard lifts {ADMISSION_GATE} once the pod is admitted"
        )
    return Approval()


def review_resize(pod: Json, old: Json | None) -> Approval:
    """For a started pod. It stays charged as it was admitted, and may use that much."""
    assert old is not None
    admitted = pod_requests(as_admitted(old)["spec"])
    asked = pod_requests(pod["spec"]).items()
    if beyond := {name: more for name, n in asked if (more := n - admitted.get(name, 0)) > 0}:
        raise InvalidInputError(
            f"spec: asks for {describe_resources(beyond)} more than the pod was admitted with; "
            "replace it with a larger pod, which is then queued"
        )
    return Approval()


def _as_child(pod: Json, ancestor: Ancestor) -> Approval:
    """Anyone can name an owner. So the pod comes to us, and gets only that owner's room."""
    if ancestor.leaves_pods_to_kube_scheduler:
        return Approval()
    if {"name": PLACEMENT_GATE} in (read(pod, _GATES) or ()):
        return Approval()
    return Approval(json_changes(pod, _routed(pod, pinned=False)))


def _routed(pod: Json, pinned: bool) -> Json:
    if pinned:
        pod = written(_gated(pod, PLACEMENT_GATE), _SCHEDULER, DEFAULT_SCHEDULER)
    elif read(pod, _SCHEDULER) not in OUR_SCHEDULERS:
        gates = [each for each in read(pod, _GATES) or () if each["name"] != PLACEMENT_GATE]
        pod = written(written(pod, _GATES, gates or None), _SCHEDULER, SCHEDULER_NAME)
    return pod


def _gated(pod: Json, name: str) -> Json:
    gates = read(pod, _GATES) or []
    return pod if {"name": name} in gates else written(pod, _GATES, [*gates, {"name": name}])


def _has_claims(pod: Json) -> bool:
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"].get("containers", ()))
    names = (name for each in containers for name in read(each, ("resources", "requests")) or ())
    return (
        bool(pod["spec"].get("resourceClaims"))
        or read(pod, (*_ANNOTATIONS, PINNED_ANNOTATION)) is not None
        or any(name.startswith(DEVICE_CLASS_PREFIX) for name in names)
    )
