"""Leaves Volcano's Jobs, PodGroups and pods as its scheduler and its controller expect them.

Pods go before Workloads and jobs, whose records say what the pods are. So a run that was cut short
can be repeated, and a Gangyard that starts instead adopts everything again.
"""

from contextlib import suppress
from functools import partial
from http import HTTPStatus

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.labels import (
    GANG_ANNOTATION,
    HELD_LABEL,
    PLACED_ANNOTATION,
    POD_SET_ANNOTATION,
    RESERVATION_ANNOTATION,
    ROUTE_LABEL,
    SCHEDULER_NAME,
    STARTED_ANNOTATION,
)
from gangyard.kube.objects import find
from gangyard.manifests import KINDS, Json
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import read, written
from gangyard.manifests.volcano.job.spec import job_of
from gangyard.manifests.volcano.pod_groups import (
    GROUP_ANNOTATION,
    GROUP_SHAPES,
    VOLCANO_GROUP,
    group_named,
)
from gangyard.model.wording import some
from gangyard_admission.shell.kubernetes.collection import Key, controller_of, key_of
from gangyard_admission.shell.kubernetes.pod_groups.automatic import AutomaticGroups
from gangyard_admission.shell.kubernetes.pod_groups.owners import is_volcano_job
from gangyard_admission.shell.kubernetes.volcano_jobs.life_cycle import counts_for
from gangyard_admission.shell.kubernetes.volcano_jobs.orphans import job_behind
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import (
    OUT_OF_SYNC,
    TRACKING_FINALIZER,
    StoredPod,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.state import (
    RECORD_FIELD,
    RECORD_KEY,
    has_record,
    read_state,
)
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_cli.migration.bodies import annotations_of, labels_of, uid_of
from gangyard_cli.migration.steps import Step
from gangyard_cli.migration.sweep import Sweep, delete, listed, patch

_JOB, _GROUP, _POD = KINDS["VolcanoJob"], KINDS[VOLCANO_GROUP], KINDS["Pod"]
_VOLCANO = "volcano"
_GANG_KINDS = (*GROUP_SHAPES, AutomaticGroups.kind)
_MARKS = (
    *(RESERVATION_ANNOTATION, POD_SET_ANNOTATION, PLACED_ANNOTATION),
    *(STARTED_ANNOTATION, GANG_ANNOTATION),
)
# Volcano makes a plugin's objects unless the job's status lists the plugin.
_PLUGIN_OBJECTS = {"svc": "configmaps", "ssh": "secrets"}


async def plan(kube: Kube) -> list[Step]:
    """Only reads. The steps are for when neither scheduler runs, and no webhook is in the way."""
    pods = Sweep(kube, _POD, _is_ours_to_hand_back)
    workloads = Sweep(kube, KINDS["Workload"], is_of_volcanos_work, metadata_only=True)
    jobs = Sweep(kube, _JOB, lambda job: has_record(job.get("status", {})))
    steps = []
    if titles := await pods.titles():
        sentence = f"hand these pods back to Volcano, where they run: {some(titles)}"
        steps.append(Step(sentence, partial(_hand_back_pods, kube, pods)))
    if titles := await workloads.titles():
        sentence = f"delete the Workloads of Volcano's Jobs and PodGroups: {some(titles)}"
        steps.append(Step(sentence, workloads.delete))
    if titles := await jobs.titles():
        sentence = f"put these Volcano Jobs in the terms of Volcano's controller: {some(titles)}"
        steps.append(Step(sentence, partial(jobs.do, partial(_hand_back_job, kube))))
    if steps and (titles := await (await _waiting_groups(kube)).titles()):
        sentence = f"let Volcano enqueue these PodGroups itself: {some(titles)}"
        steps.insert(0, Step(sentence, partial(_dequeue, kube)))
    return steps


async def _waiting_groups(kube: Kube) -> Sweep:
    """We call every group Inqueue. To Volcano, that is a part of its queue set aside."""
    started: set[Key] = set()
    async for pod in listed(kube, _POD, metadata_only=True, fieldSelector="spec.nodeName!="):
        started.add((pod["metadata"]["namespace"], _group_of(pod)))

    def is_due(group: Json) -> bool:
        return read(group, ("status", "phase")) == "Inqueue" and key_of(group) not in started

    return Sweep(kube, _GROUP, is_due)


async def _dequeue(kube: Kube) -> None:
    async def one(group: Json) -> None:
        changes = {"status": {"phase": "Pending"}}
        try:
            await patch(kube, _GROUP, group, changes, "status")
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            await patch(kube, _GROUP, group, changes)  # Volcano's CRD has no status subresource.

    await (await _waiting_groups(kube)).do(one)


def _group_of(pod: Json) -> str:
    kind, name = group_named({}, annotations_of(pod))
    return name if kind == VOLCANO_GROUP else ""


def _is_ours_to_hand_back(pod: Json) -> bool:
    metadata, scheduler = pod["metadata"], pod["spec"].get("schedulerName")
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    if scheduler == _VOLCANO and _group_of(pod) and GROUP_ANNOTATION not in annotations:
        return True
    grouped = any(group_named(labels, annotations))
    # Other pods have our marks because they are in a LocalQueue, or their job is.
    automatic = STARTED_ANNOTATION in annotations and QUEUE_LABEL not in labels
    return (grouped or automatic) and not annotations.keys().isdisjoint(_MARKS)


async def _hand_back_pods(kube: Kube, pods: Sweep) -> None:
    jobs = {uid_of(job): job async for job in listed(kube, _JOB)}

    async def one(pod: Json) -> None:
        owner, labels = controller_of(pod["metadata"]), labels_of(pod)
        job = jobs.get(owner["uid"]) if owner and is_volcano_job(owner) else None
        # Volcano would never bind it, and its controller makes one that it will.
        is_stuck = job and pod["spec"].get("schedulerName") == SCHEDULER_NAME and _is_unbound(pod)
        annotations: Json = {} if is_stuck else dict.fromkeys(_MARKS)
        if job and (is_stuck or _is_on_its_way_out(pod, job)):
            annotations[OUT_OF_SYNC] = "true"
        if group := _group_of(pod):
            annotations[GROUP_ANNOTATION] = group  # Volcano reads no other spelling.
        ours = (ROUTE_LABEL,) if QUEUE_LABEL in labels else (ROUTE_LABEL, HELD_LABEL)
        marks = {"labels": dict.fromkeys(ours), "annotations": annotations}
        others = [e for e in pod["metadata"].get("finalizers", ()) if e != TRACKING_FINALIZER]
        pod = await patch(kube, _POD, pod, {"metadata": marks | {"finalizers": others}})
        if is_stuck:
            await delete(kube, _POD, pod)

    await pods.do(one)


def _is_unbound(pod: Json) -> bool:
    return not pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]


def _is_on_its_way_out(pod: Json, body: Json) -> bool:
    """Volcano deletes a pod that is out of sync, and its end sets off no policy."""
    with suppress(InvalidInputError):
        job, seen = job_of(body), msgspec.convert(pod, StoredPod).read()
        return seen.deleted or not counts_for(job, read_state(job, body.get("status", {})), seen)
    return False


def is_of_volcanos_work(workload: Json) -> bool:
    """A Kueue would keep these for ever, since nothing that it knows owns them."""
    stored = msgspec.convert({"metadata": workload["metadata"]}, StoredWorkload)
    kind = stored.metadata.annotations.get(GANG_ANNOTATION, "").partition("/")[0]
    return kind in _GANG_KINDS or job_behind(stored) is not None


async def _hand_back_job(kube: Kube, job: Json) -> None:
    spec = await _with_claim_names(kube, job, _for_volcano(job["spec"]))
    if spec != job["spec"]:
        job = await patch(kube, _JOB, job, {"spec": spec})
    resources: Json = {RECORD_KEY: None}
    for plugin, plural in _PLUGIN_OBJECTS.items():
        key, name = f"plugin-{plugin}", f"{job['metadata']['name']}-{plugin}"
        if key in job["status"][RECORD_FIELD] and not await _exists(kube, job, plural, name):
            resources[key] = None
    await patch(kube, _JOB, job, {"status": {RECORD_FIELD: resources}}, "status")


def _for_volcano(spec: Json) -> Json:
    templates = (("tasks", index, "template", "spec") for index in range(len(spec["tasks"])))
    for holder in ((), *templates):
        if read(spec, (*holder, "schedulerName")) == SCHEDULER_NAME:
            spec = written(spec, (*holder, "schedulerName"), _VOLCANO)
    return spec


async def _with_claim_names(kube: Kube, job: Json, spec: Json) -> Json:
    """Without its name, Volcano would make a new and empty claim."""
    with suppress(InvalidInputError):
        for index, volume in enumerate(job_of(job).volumes):
            path = "volumes", index, "volumeClaimName"
            if not read(spec, path) and await _exists(
                kube, job, "persistentvolumeclaims", volume.claim_name
            ):
                spec = written(spec, path, volume.claim_name)
    return spec


async def _exists(kube: Kube, job: Json, plural: str, name: str) -> bool:
    return await find(kube, api_path("v1", plural, job["metadata"]["namespace"], name)) is not None
