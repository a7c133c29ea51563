"""What a grant changes in a pod that exists already, and how that is taken back."""

from collections.abc import Callable
from typing import Any

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import (
    ADMISSION_GATE,
    OUR_SCHEDULERS,
    PLACEMENT_GATE,
    POD_SET_ANNOTATION,
    RESERVATION_ANNOTATION,
    TOPOLOGY_GATE,
)
from gangyard.manifests import Json
from gangyard.manifests.paths import Path, written
from gangyard.manifests.roles import editable_shape
from gangyard.manifests.volcano.pod_groups import ALLOCATION_GATE
from gangyard.model.queues import Flavor
from gangyard.model.resources import describe_resources
from gangyard.model.workloads import PodSet
from gangyard_admission.shell.kubernetes import injection
from gangyard_admission.shell.kubernetes.edits import edited, edits_for
from gangyard_admission.shell.kubernetes.jobs.mark import Mark, original, read_mark, with_mark
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.workloads.grants import reservation_of
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

# The others are on pods that were waiting when Gangyard took over from Kueue or Volcano.
_HOLDING_GATES = (ADMISSION_GATE, TOPOLOGY_GATE, ALLOCATION_GATE)
_GATES: Path = ("spec", "schedulingGates")
_NODE_SELECTOR: Path = ("spec", "nodeSelector")


class WrongRouteError(InvalidInputError):
    """A pod's scheduler is fixed at creation. One that is created now would get the right one."""


def excess(pod: Pod, admitted: PodSet) -> str:
    """What it asks for beyond one pod of the set. Empty if it fits."""
    beyond = {name: n - admitted.requests.get(name, 0) for name, n in pod.requests.items()}
    beyond = {name: amount for name, amount in beyond.items() if amount > 0}
    return describe_resources(beyond) if beyond else ""


def start_patch(
    pod: Pod,
    tracked: Tracked,
    pod_set: str,
    flavor: Callable[[str], Flavor | None],
    place: dict[str, str] | None = None,
) -> Json:
    """A merge patch, for an admitted Workload. Raises InvalidInputError if the pod can't run."""
    workload, body = tracked.durable, pod.body()
    assert workload.status.grant is not None
    grant = next(each for each in workload.status.grant.pod_sets if each.name == pod_set)
    admitted = next(each for each in workload.spec.pod_sets if each.name == pod_set)
    values: dict[Path, Any] = {}
    if not pod.node:
        if beyond := excess(pod, admitted):
            raise InvalidInputError(f"it asks for {beyond} more than pod set {pod_set} was given")
        if pod.scheduler in OUR_SCHEDULERS and (admitted.pinned or not grant.nodes):
            raise WrongRouteError(
                "it was created for Gangyard to bind, but its DRA claims or its deferred flavor "
                "need kube-scheduler, so it must be created again"
            )
        updates = injection.flavor_updates(grant, flavor)
        updates += injection.check_updates(grant, tracked.stored.checks().values())
        values = injection.updated_values(body, [*updates, {"nodeSelector": place or {}}])
        if not pod.gates:  # Its selector is then fixed, and its reserved node matches the flavor.
            values = {path: each for path, each in values.items() if path[:2] != _NODE_SELECTOR}
    reservation = reservation_of(workload)
    if grant.nodes:
        values["metadata", "annotations", RESERVATION_ANNOTATION] = reservation
        values["metadata", "annotations", POD_SET_ANNOTATION] = pod_set
    edits = edits_for(body, values)
    started = with_mark(edited(body, edits), Mark(reservation, tuple(edits), editable_shape(body)))
    lifted = _HOLDING_GATES if grant.nodes else (*_HOLDING_GATES, PLACEMENT_GATE)
    # A pod that Kueue held can't get our gate any more, so placement pins it behind Kueue's.
    unrouted = pod.scheduler not in OUR_SCHEDULERS and PLACEMENT_GATE not in pod.gates
    kept = ADMISSION_GATE if grant.nodes and unrouted else ""
    gates = [{"name": name} for name in pod.gates if name not in lifted or name == kept]
    return _difference(body, written(started, _GATES, gates or None))


def recall_patch(pod: Pod) -> Json | None:
    """Makes a started pod wait again. None if it runs, or if Kubernetes can't undo the start."""
    body = pod.body()
    edits = (read_mark(body) or Mark()).edits
    if pod.node or pod.scheduler not in OUR_SCHEDULERS or any(e.path[0] == "spec" for e in edits):
        return None
    # The empty mark gives the pod away, should a bind that is under way still land.
    return _difference(body, with_mark(original(body), Mark()))


def _difference(old: Json, new: Json) -> Json:
    changes: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != (before := old.get(key)):
            nested = isinstance(value, dict) and isinstance(before, dict)
            changes[key] = _difference(old[key], value) if nested else value
    return changes
