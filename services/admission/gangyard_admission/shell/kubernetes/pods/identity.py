"""Which gang a Workload stands for. This is a stored format."""

from gangyard.kube.events import Subject
from gangyard.kube.labels import GANG_ANNOTATION
from gangyard.manifests.kueue_groups import IS_GROUP_ANNOTATION
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

POD, POD_GROUP = "Pod", "KueuePodGroup"

REPLICA_INDEX = "kueue.x-k8s.io/component-workload-index"


def gang_subject(stored: StoredWorkload) -> Subject | None:
    """A gang has no API version or UID."""
    kind, _, name = stored.metadata.annotations.get(GANG_ANNOTATION, "").partition("/")
    if not name:
        kind, name = _as_kueue_made_it(stored)
    return Subject("", kind, stored.metadata.namespace, name, "") if name else None


def _as_kueue_made_it(stored: StoredWorkload) -> tuple[str, str]:
    metadata = stored.metadata
    grouped = metadata.annotations.get(IS_GROUP_ANNOTATION) == "true"
    match metadata.owner_references:
        case [{"apiVersion": "v1", "kind": "Pod"}, *_] if grouped:
            return POD_GROUP, metadata.name
        case [{"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}] if (
            metadata.name.startswith("pod-")
        ):
            return POD, name
        case [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name}, *_] if grouped:
            return "StatefulSet", name
        case [{"kind": "LeaderWorkerSet", "name": name}, *_] if index := metadata.annotations.get(
            REPLICA_INDEX
        ):
            return "LeaderWorkerSet", f"{name}-{index}"
    return "", ""
