"""The pods that a job creates under a grant."""

from collections.abc import Callable

from gangyard.kube.labels import DEFAULT_SCHEDULER, OUR_SCHEDULERS, PLACEMENT_GATE, SCHEDULER_NAME
from gangyard.manifests import KINDS, Json
from gangyard.manifests.devices import missing_card_counts
from gangyard.manifests.jobs.building import owner_reference
from gangyard.manifests.paths import written
from gangyard.manifests.volcano.job.spec import PARTITION_ID, Job, Task
from gangyard.manifests.volcano.job.templates import task_template
from gangyard.model.devices import VGPU_NUMBER
from gangyard.model.labels import TASK_INDEX
from gangyard.model.queues import Flavor
from gangyard_admission.shell.kubernetes import injection
from gangyard_admission.shell.kubernetes.volcano_jobs.plugins import plugged, plugged_annotations
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import JOB_VERSION, TRACKING_FINALIZER
from gangyard_admission.shell.kubernetes.volcano_jobs.state import State
from gangyard_admission.shell.kubernetes.workloads.grants import reservation_of
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

VOLCANO_JOB = KINDS["VolcanoJob"]


def group_name(job: Job) -> str:
    return f"{job.name}-{job.metadata.uid}"


def owned_by(job: Job, name: str) -> Json:
    """The metadata of an object that goes with the job."""
    owners = [owner_reference(VOLCANO_JOB, job.name, job.metadata.uid)]
    return {"namespace": job.metadata.namespace, "name": name, "ownerReferences": owners}


def granted_template(
    job: Job, task: Task, tracked: Tracked, find_flavor: Callable[[str], Flavor | None]
) -> Json:
    """Raises InvalidInputError if the task's template contradicts the grant."""
    workload, template = tracked.durable, task_template(job, task)
    assert workload.status.grant is not None
    grant = next(each for each in workload.status.grant.pod_sets if each.name == task.name)
    pinned = any(each.pinned for each in workload.spec.pod_sets if each.name == task.name)
    updates = injection.flavor_updates(grant, find_flavor)
    updates += injection.check_updates(grant, tracked.stored.checks().values())
    values = injection.updated_values(template, updates)
    values |= injection.routing_values(grant, reservation_of(workload), pinned)
    spec = template["spec"]
    if grant.nodes and pinned:
        gates = [*(spec.get("schedulingGates") or ()), {"name": PLACEMENT_GATE}]
        values["spec", "schedulingGates"] = gates
    if grant.nodes and not pinned:
        values["spec", "schedulerName"] = SCHEDULER_NAME
    elif grant.nodes or spec["schedulerName"] in OUR_SCHEDULERS:
        values["spec", "schedulerName"] = DEFAULT_SCHEDULER
    for index in missing_card_counts(spec):
        values["spec", "containers", index, "resources", "limits", VGPU_NUMBER] = "1"
    for path, value in values.items():
        template = written(template, path, value)
    return template


def pod_body(job: Job, task: Task, index: int, template: Json, state: State) -> Json:
    spec = plugged(job, task, index, template["spec"])
    labels = template["metadata"]["labels"] | {TASK_INDEX: str(index)}
    if task.partition_size:
        labels[PARTITION_ID] = str(index // task.partition_size)
    annotations = {
        **plugged_annotations(job, task, index, spec),
        **template["metadata"]["annotations"],
        TASK_INDEX: str(index),
        JOB_VERSION: str(state.version),
        "volcano.sh/job-retry-count": str(state.retries),
        "volcano.sh/template-uid": f"{job.name}-{task.name}",
        "scheduling.k8s.io/group-name": group_name(job),
    }
    marks = {"labels": labels, "annotations": annotations, "finalizers": [TRACKING_FINALIZER]}
    metadata = owned_by(job, job.pod_name(task.name, index)) | marks
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
