"""The Volcano Job: a pod set for each task, elastic above its part of the job's minimum."""

from graphlib import TopologicalSorter

from gangyard.errors import InvalidInputError
from gangyard.manifests.defaults import Defaults
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.interface import JobKind, JobPodSet, JobPolicy, Named
from gangyard.manifests.kinds import KINDS, Json
from gangyard.manifests.metadata import MIN_PARALLELISM_ANNOTATION, PREEMPTABLE_ANNOTATION, truth
from gangyard.manifests.volcano import minimums
from gangyard.manifests.volcano.job.rules import check_job
from gangyard.manifests.volcano.job.shapes import JobShape
from gangyard.manifests.volcano.job.spec import Job, Task, read_job
from gangyard.manifests.volcano.job.templates import task_template
from gangyard.manifests.volcano.network import Partition, bounded, read_bound
from gangyard.manifests.volcano.queue_names import DEFAULT
from gangyard.model.labels import TASK_INDEX


def _pod_sets(
    shape: JobShape, body: Json, defaults: Defaults, findings: Findings
) -> list[JobPodSet]:
    faults = len(findings.errors)
    job = read_job(shape, body, findings)
    if len(findings.errors) == faults:
        check_job(shape, job, findings)
    if len(findings.errors) > faults:
        return []
    truth(job.metadata.labels, PREEMPTABLE_ANNOTATION, "metadata.labels", findings)
    if MIN_PARALLELISM_ANNOTATION in job.metadata.annotations:
        field = f"metadata.annotations[{MIN_PARALLELISM_ANNOTATION}]"
        findings.broken_rule(field, "is for a batch/v1 Job; use spec.minAvailable")
    gang = read_bound(shape.spec.network_topology, "spec.networkTopology", findings)
    pod_sets = []
    tasks = zip(shape.spec.tasks, job.tasks.values(), _split(job, defaults), strict=True)
    for index, (given, task, least) in enumerate(tasks):
        field, partitions = f"spec.tasks[{index}]", given.partition_policy
        network = partitions.network_topology if partitions else None
        bound = read_bound(network, f"{field}.partitionPolicy.networkTopology", findings)
        partition = Partition(bound, task.partition_size) if bound else None
        elastic = least < task.replicas
        pod_sets.append(
            JobPodSet(
                task.name,
                bounded(task_template(job, task), gang, partition, len(job.tasks) > 1, findings),
                f"{field}.template",
                task.replicas,
                f"{field}.replicas",
                least if elastic else None,
                TASK_INDEX,
                elastic,
                in_place=False,
            )
        )
    return pod_sets


def _split(job: Job, defaults: Defaults) -> list[int]:
    """A task that others depend on goes ahead of them, since they could not use their slots."""
    depths: dict[str, int] = {}
    graph = TopologicalSorter({name: task.depends_on for name, task in job.tasks.items()})
    for name in graph.static_order():
        depths[name] = max((depths[each] + 1 for each in job.tasks[name].depends_on), default=0)
    keys = {name: (-depths[name], _priority(job, t, defaults)) for name, t in job.tasks.items()}
    ranks = sorted(set(keys.values()))
    tasks = [
        minimums.Task(t.replicas, t.min_available, ranks.index(keys[name]), t.partition_size or 1)
        for name, t in job.tasks.items()
    ]
    return minimums.split_minimum(job.min_available, tasks)


def _priority(job: Job, task: Task, defaults: Defaults) -> int:
    name = (task.template.get("spec") or {}).get("priorityClassName") or job.priority_class
    try:
        return defaults.priority("", name).value
    except InvalidInputError:  # The API server refuses such a pod, and says why.
        return 0


def _policy(shape: JobShape) -> JobPolicy:
    places = [shape.metadata, *(task.template.metadata for task in shape.spec.tasks)]
    marks = (truth(each.labels, PREEMPTABLE_ANNOTATION, "", Findings()) for each in places)
    return JobPolicy(
        Named(shape.spec.queue or DEFAULT, "spec.queue"),
        Named(shape.spec.priority_class_name, "spec.priorityClassName"),
        preemptable=False not in marks,
    )


VOLCANO_JOB = JobKind(KINDS["VolcanoJob"], JobShape, _pod_sets, _policy)
