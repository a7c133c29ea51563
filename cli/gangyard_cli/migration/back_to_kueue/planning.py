"""The steps. A Workload loses our marks last, so that a second run finds what is left to do."""

from functools import partial

import msgspec

from gangyard.kube.client import APPLY_PATCH, Kube, api_path
from gangyard.kube.labels import HELD_LABEL, STARTED_ANNOTATION
from gangyard.kube.objects import Json, find
from gangyard.manifests import KINDS, Kind
from gangyard.manifests.paths import read
from gangyard.model.wording import counted
from gangyard_admission.shell.kubernetes.jobs import JOB_CONTROLS
from gangyard_admission.shell.kubernetes.pods.identity import POD
from gangyard_cli.migration import sweep
from gangyard_cli.migration.back_to_kueue import pods, statuses, workloads
from gangyard_cli.migration.bodies import labels_of
from gangyard_cli.migration.steps import Step

_WORKLOAD, _POD = KINDS["Workload"], KINDS["Pod"]
_STARTED = ("metadata", "annotations", STARTED_ANNOTATION)


async def plan(kube: Kube) -> list[Step]:
    """Reads only. The steps need both schedulers stopped, and no webhook in the way of updates."""
    steps = []
    members, _ = await _members(kube)
    if due := await members.titles():
        sentence = (
            f"give {counted(len(due), 'queued pod')} the labels and annotations that Kueue reads"
        )
        steps.append(Step(sentence, partial(_mark_pods, kube)))
    for kind in (control.definition.kind for control in JOB_CONTROLS):
        if due := await _started(kube, kind).titles():
            sentence = f"take {STARTED_ANNOTATION} off {counted(len(due), kind.kind)}"
            unmark = partial(_started(kube, kind).patch, _unmarked)
            steps.append(Step(sentence, unmark))
    if due := await _ours(kube).titles():
        sentence = f"rewrite {counted(len(due), 'Workload')} as Kueue makes them"
        steps.append(Step(sentence, partial(_rewrite_all, kube)))
    return steps


def _ours(kube: Kube) -> sweep.Sweep:
    return sweep.Sweep(kube, _WORKLOAD, workloads.is_due)


def _started(kube: Kube, kind: Kind) -> sweep.Sweep:
    return sweep.Sweep(kube, kind, lambda job: read(job, _STARTED), metadata_only=True)


def _unmarked(job: Json) -> Json:
    return {"metadata": {"annotations": {STARTED_ANNOTATION: None}}}


async def _members(kube: Kube) -> tuple[sweep.Sweep, pods.Groups]:
    groups = pods.Groups()
    async for workload in _ours(kube).due():
        groups.add(workload)
    return sweep.Sweep(kube, _POD, groups.changes, labelSelector=f"{HELD_LABEL}=true"), groups


async def _mark_pods(kube: Kube) -> None:
    members, groups = await _members(kube)
    await members.patch(groups.changes)


async def _rewrite_all(kube: Kube) -> None:
    trees = await _read_trees(kube)

    async def rewrite(body: Json) -> None:
        for manager, status in statuses.shared_fields(body):
            body = await _share(kube, body, manager, status)
        if changes := statuses.changes(body, trees):
            body = await sweep.patch(kube, _WORKLOAD, body, {"status": changes}, "status")
        kind, name = workloads.gang_of(body)
        path = api_path("v1", "pods", body["metadata"]["namespace"], name)
        pod = await find(kube, path) if kind == POD else None
        await sweep.patch(kube, _WORKLOAD, body, workloads.changes(body, pod))

    await _ours(kube).do(rewrite)


async def _share(kube: Kube, body: Json, manager: str, status: Json) -> Json:
    known = {key: body["metadata"][key] for key in ("namespace", "name", "resourceVersion")}
    head = {"apiVersion": _WORKLOAD.api_version, "kind": _WORKLOAD.kind, "metadata": known}
    reply = await kube.call(
        "PATCH",
        sweep.path_of(_WORKLOAD, body, "status"),
        head | {"status": status},
        params={"fieldManager": manager, "force": "true"},
        content_type=APPLY_PATCH,
    )
    shared: Json = msgspec.json.decode(reply)
    return shared


async def _read_trees(kube: Kube) -> statuses.Trees:
    levels = {
        each["metadata"]["name"]: [level["nodeLabel"] for level in each["spec"]["levels"]]
        async for each in sweep.listed(kube, KINDS["Topology"])
    }
    by_flavor = {
        each["metadata"]["name"]: levels[name]
        async for each in sweep.listed(kube, KINDS["ResourceFlavor"])
        if (name := read(each, ("spec", "topologyName"))) in levels
    }
    labels = {
        each["metadata"]["name"]: labels_of(each)
        async for each in sweep.listed(kube, KINDS["Node"], metadata_only=True)
    }
    return statuses.Trees(by_flavor, labels)
