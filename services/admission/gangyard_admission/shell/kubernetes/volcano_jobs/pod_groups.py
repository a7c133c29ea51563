"""A job's PodGroup. It decides nothing: it is there for the tools that read it."""

from collections import Counter
from collections.abc import Callable
from http import HTTPStatus

from gangyard.kube.client import ApiError, Kube
from gangyard.kube.conditions import timestamp
from gangyard.manifests import KINDS, Json
from gangyard.manifests.volcano.job.spec import JOB_NAME, PARTITION_ID, TASK_NAME, Job
from gangyard.manifests.writing import without_empty
from gangyard.model.resources import format_resources
from gangyard_admission.shell.kubernetes.collection import JsonCollection, Key
from gangyard_admission.shell.kubernetes.volcano_jobs.life_cycle import Facts
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_bodies import group_name, owned_by
from gangyard_admission.shell.kubernetes.volcano_jobs.state import FINISHED, Phase, State
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

_POD_GROUP = KINDS["PodGroup"]
_CHANGING = ("minMember", "minTaskMember", "minResources", "priorityClassName")
_COUNTERS = ("running", "succeeded", "failed")
# It repeats the whole job, and so any key that the ssh plugin was given.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class PodGroups:
    def __init__(self, kube: Kube, touch: Callable[[Key], None]) -> None:
        def on_change(old: Json | None, new: Json | None) -> None:
            if old and not new:
                touch((old["metadata"]["namespace"], old["metadata"]["labels"][JOB_NAME]))

        self.collection = JsonCollection(
            kube, _POD_GROUP, on_change, params={"labelSelector": JOB_NAME}, optional=True
        )

    async def show(self, body: Json, state: State, facts: Facts, tracked: Tracked | None) -> None:
        groups, job = self.collection, facts.job
        key = job.metadata.namespace, group_name(job)
        present = groups.get(*key)
        if not groups.served or (state.phase in FINISHED and not present):
            return
        spec = _spec(job, body["spec"], tracked)
        if present is None:
            await self._create(job, key, spec)
        elif any(present["spec"].get(field) != spec.get(field) for field in _CHANGING if tracked):
            kept = {k: v for k, v in present["spec"].items() if k not in _CHANGING}
            await groups.replace(present | {"spec": kept | spec})
        before = (groups.get(*key) or {}).get("status", {})
        status = _status(state, facts, body["status"], tracked, before)
        if any((before.get(field) or None) != value for field, value in status.items()):
            await groups.patch_any_status(key, status)

    async def _create(self, job: Job, key: Key, spec: Json) -> None:
        labels = job.metadata.labels | {JOB_NAME: job.name}
        annotations = {k: v for k, v in job.metadata.annotations.items() if k != _LAST_APPLIED}
        metadata = owned_by(job, key[1]) | {"labels": labels, "annotations": annotations}
        head = {"apiVersion": _POD_GROUP.api_version, "kind": _POD_GROUP.kind}
        try:
            await self.collection.create(head | {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            # Volcano made it, without the label that we watch by.
            await self.collection.patch(key, {"metadata": {"labels": {JOB_NAME: job.name}}})


def _spec(job: Job, given: Json, tracked: Tracked | None) -> Json:
    resources: Counter[str] = Counter()
    for pod_set in tracked.spec.pod_sets if tracked else ():
        resources.update({name: each * pod_set.count for name, each in pod_set.requests.items()})
    sub_groups = [
        without_empty(
            {
                "name": name,
                "labelSelector": {"matchLabels": {TASK_NAME: name}},
                "matchLabelKeys": [PARTITION_ID],
                "subGroupSize": partitions["partitionSize"],
                "minSubGroups": partitions.get("minPartitions"),
                "networkTopology": partitions.get("networkTopology"),
            }
        )
        for name, task in zip(job.tasks, given["tasks"], strict=True)
        if (partitions := task.get("partitionPolicy"))
    ]
    return without_empty(
        {
            "queue": job.queue,
            "priorityClassName": job.priority_class,
            "minMember": job.min_available,
            "minTaskMember": {name: task.min_available for name, task in job.tasks.items()},
            "minResources": format_resources(+resources),
            "networkTopology": given.get("networkTopology"),
            "subGroupPolicy": sub_groups,
        }
    )


def _status(state: State, facts: Facts, jobs: Json, tracked: Tracked | None, before: Json) -> Json:
    """As a merge patch. `jobs` is the job's status."""
    condition, standing = {}, facts.standing
    if state.phase in FINISHED:
        phase = "Completed"
    elif standing.slots is None:
        phase = "Pending"
        reserved = tracked.stored.conditions().get("QuotaReserved", {}) if tracked else {}
        if reserved.get("status") == "False":
            why = {"reason": "NotEnoughResources", "message": reserved.get("message", "")}
            condition = {"type": "Unschedulable"} | why
    elif standing.damaged_at is not None and jobs.get("running"):
        phase = "Unknown"
    elif state.phase is Phase.RUNNING:
        phase, condition = "Running", {"type": "Scheduled", "reason": "GangStarted"}
    else:
        phase = "Inqueue"
    conditions = before.get("conditions") or None
    if not condition:
        conditions = None
    elif not (conditions and condition.items() <= conditions[0].items()):
        conditions = [condition | {"status": "True", "lastTransitionTime": timestamp(facts.now)}]
    counters = {field: jobs.get(field) or None for field in _COUNTERS}
    return {"phase": phase, "conditions": conditions, **counters}
