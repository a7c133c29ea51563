"""What Kueue has written into a job, and whether the job has changed since it was adopted."""

from collections.abc import Sequence
from typing import Any

from gangyard.kube.labels import (
    ELASTIC_GATE,
    KUEUE_POD_SET_LABEL,
    KUEUE_WORKLOAD_ANNOTATION,
    TOPOLOGY_GATE,
)
from gangyard.manifests import Json
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.paths import Path, read
from gangyard.manifests.roles import shape_hash
from gangyard.model.workloads import is_adopted
from gangyard_admission.shell.kubernetes.from_kueue.domains import assignment_of
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

# On a Job that Kueue has suspended, until it has put the template back.
STOPPING: Path = ("metadata", "annotations", "kueue.x-k8s.io/stopping")

_GATES: Path = ("spec", "schedulingGates")
_LABELS = ("podset", "cluster-queue-name", "local-queue-name")
SET_BY_KUEUE: tuple[Path, ...] = (
    *(("metadata", "labels", f"kueue.x-k8s.io/{name}") for name in _LABELS),
    *(("metadata", "annotations"), ("spec", "nodeSelector"), ("spec", "tolerations"), _GATES),
)


def outline(pod_sets: Sequence[JobPodSet]) -> Json:
    """Kueue may have built other pod sets than we would, so a job is compared with itself.

    The counts of its elastic jobs may change: the gate holds back the pods beyond the grant.
    """
    return {
        each.name: [None if is_gated(each) else each.count, shape_hash(each.template)]
        for each in pod_sets
    }


def is_gated(pod_set: JobPodSet) -> bool:
    return {"name": ELASTIC_GATE} in (read(pod_set.template, _GATES) or ())


def gate_values(pod_set: JobPodSet, tracked: Tracked) -> dict[Path, Any]:
    """For a start. Kueue's gates go, unless its pods are still to follow Kueue's assignment."""
    present = read(pod_set.template, _GATES) or []
    gates = [gate for gate in present if gate["name"] not in (TOPOLOGY_GATE, ELASTIC_GATE)]
    if is_adopted(tracked.durable.status) and assignment_of(tracked.stored, pod_set.name):
        return {
            _GATES: [*gates, {"name": TOPOLOGY_GATE}],
            ("metadata", "labels", KUEUE_POD_SET_LABEL): pod_set.name,
            ("metadata", "annotations", KUEUE_WORKLOAD_ANNOTATION): tracked.durable.name,
        }
    return {} if gates == present else {_GATES: gates or None}
