"""Gangs of one-GPU pods that wait for a scheduler, in each form that users give them."""

from collections.abc import Callable, Iterator
from itertools import cycle

from gangyard.kube.labels import ADMISSION_GATE, HELD_FINALIZER, HELD_LABEL, SCHEDULER_NAME
from gangyard.manifests import Json
from gangyard.manifests.kinds import VOLCANO_V1BETA1
from gangyard.manifests.kueue_groups import GROUP_NAME
from gangyard.manifests.metadata import QUEUE_LABEL
from tests.support.cluster_objects import job, kueue, pod

GPU = "nvidia.com/gpu"
GANG_LABEL = "gang"
SIZES = (8, 16, 32, 64)
REQUESTS = {GPU: 1, "cpu": 8, "memory": 64 * 2**30}
ALLOCATABLE = {GPU: 8, "cpu": 96, "memory": 1024 * 2**30, "pods": 110}

_QUEUED = {QUEUE_LABEL: "main"}
_CONTAINER = {"name": "main", "image": "trainer", "resources": {"limits": REQUESTS}}
_SPEC = {"restartPolicy": "Never", "containers": [_CONTAINER]}


def gang_sizes(pods: int) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for size in cycle(SIZES):
        if not (left := pods - sum(sizes.values())):
            break
        sizes[f"gang-{len(sizes):04}"] = min(size, left)
    return sizes


def node(name: str) -> Json:
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": ALLOCATABLE, "capacity": ALLOCATABLE, "conditions": ready},
    }


def queues(nodes: int) -> Iterator[Json]:
    """Kueue's, with quota for all nodes. Volcano's `default` needs no object."""
    quota = [{"name": name, "nominalQuota": nodes * ALLOCATABLE[name]} for name in REQUESTS]
    groups = [{"coveredResources": [*REQUESTS], "flavors": [{"name": "gpu", "resources": quota}]}]
    yield kueue("ResourceFlavor", "gpu")
    yield kueue("ClusterQueue", "main", namespaceSelector={}, resourceGroups=groups)
    yield kueue("LocalQueue", "main", clusterQueue="main")


def pod_group(name: str, size: int, scheduler: str = SCHEDULER_NAME) -> Iterator[Json]:
    yield {
        "apiVersion": VOLCANO_V1BETA1,
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": size},
    }
    for rank in range(size):
        member = pod(f"{name}-{rank}", {GANG_LABEL: name}, schedulerName=scheduler, **_SPEC)
        member["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": name}
        yield member


def gated_pods(name: str, size: int) -> Iterator[Json]:
    """Kueue's pod group, as our webhook leaves it."""
    labels = _QUEUED | {GANG_LABEL: name, GROUP_NAME: name, HELD_LABEL: "true"}
    spec = _SPEC | {"schedulerName": SCHEDULER_NAME, "schedulingGates": [{"name": ADMISSION_GATE}]}
    for rank in range(size):
        member = pod(f"{name}-{rank}", labels, **spec)
        member["metadata"]["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
        member["metadata"]["finalizers"] = [HELD_FINALIZER]
        yield member


def batch_job(name: str, size: int) -> Iterator[Json]:
    counts = {"parallelism": size, "completions": size, "completionMode": "Indexed"}
    yield job(name, _QUEUED, suspend=True, template=_template(name), **counts)


def volcano_job(name: str, size: int) -> Iterator[Json]:
    task = {"name": "worker", "replicas": size, "template": _template(name)}
    yield {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"minAvailable": size, "schedulerName": "volcano", "tasks": [task]},
    }


def _template(name: str) -> Json:
    return {"metadata": {"labels": {GANG_LABEL: name}}, "spec": _SPEC}


FORMS: dict[str, Callable[[str, int], Iterator[Json]]] = {
    "pod-groups": pod_group,
    "gated-pods": gated_pods,
    "jobs": batch_job,
    "volcano-jobs": volcano_job,
}
