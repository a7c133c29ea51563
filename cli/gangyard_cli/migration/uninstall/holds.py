"""Finalizers and scheduling gates. Those with Kueue's names stay if Kueue returns to lift them."""

from functools import partial

from gangyard.kube.crds.definitions import CRDS
from gangyard.kube.labels import (
    ADMISSION_GATE,
    HELD_FINALIZER,
    HELD_LABEL,
    IN_USE_FINALIZER,
    OUR_SCHEDULERS,
    PLACEMENT_GATE,
)
from gangyard.kube.objects import Json
from gangyard.manifests.kinds import KINDS, KUEUE_GROUP, Kind
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import TRACKING_FINALIZER
from gangyard_cli.migration.bodies import labels_of, uid_of
from gangyard_cli.migration.sweep import Sweep
from gangyard_cli.migration.uninstall.plan import Plan

_POD = KINDS["Pod"]


async def plan_gates(plan: Plan) -> None:
    lifted = partial(_orphaned_gates, plan.kueue_returns)

    def changes(pod: Json) -> Json:
        gone = lifted(pod)
        gates = [each for each in pod["spec"]["schedulingGates"] if each["name"] not in gone]
        # It runs outside the queues from now on, and a later Gangyard must not evict it for that.
        leaves = ADMISSION_GATE in gone and pod["spec"]["schedulerName"] not in OUR_SCHEDULERS
        metadata = {"labels": {HELD_LABEL: None}} if leaves else {}
        return {"metadata": metadata, "spec": {"schedulingGates": gates or None}}

    def is_due(is_stranded: bool, pod: Json) -> bool:
        is_lost = pod["spec"]["schedulerName"] in plan.lost_schedulers
        return bool(lifted(pod)) and is_lost == is_stranded

    start = "" if plan.kueue_returns else ", which may then start without quota"
    for is_stranded, outcome in ((False, start), (True, " that nothing will bind")):
        pods = Sweep(plan.kube, _POD, partial(is_due, is_stranded), fieldSelector="spec.nodeName=")
        order = f"lift the scheduling gates of {{}}{outcome}"
        plan.add(await _remaining(plan, pods), "waiting pod", order, partial(pods.patch, changes))


async def _remaining(plan: Plan, bodies: Sweep) -> set[str]:
    return {uid_of(each) async for each in bodies.due()} - plan.deleted


async def plan_finalizers(plan: Plan) -> None:
    if plan.kueue_returns:
        await _plan_removal(plan, _POD, TRACKING_FINALIZER)
        return
    await _plan_removal(plan, _POD, TRACKING_FINALIZER, HELD_FINALIZER)
    for crd in CRDS:  # Kueue puts it on more kinds than we do.
        await _plan_removal(plan, crd.kind, IN_USE_FINALIZER)


async def _plan_removal(plan: Plan, kind: Kind, *names: str) -> None:
    def has_any(body: Json) -> bool:
        return any(each in names for each in body["metadata"].get("finalizers", ()))

    def changes(body: Json) -> Json:
        others = [each for each in body["metadata"]["finalizers"] if each not in names]
        return {"metadata": {"finalizers": others or None}}

    bodies = Sweep(plan.kube, kind, has_any, metadata_only=True)
    order = f"remove the finalizers of {{}} of the kind {kind.kind}"
    plan.add(await _remaining(plan, bodies), "object", order, partial(bodies.patch, changes))


def _orphaned_gates(kueue_returns: bool, pod: Json) -> list[str]:
    gates = [each["name"] for each in pod["spec"].get("schedulingGates", ())]
    # We also gate pods of PodGroups with Kueue's gate, and Kueue knows nothing of those.
    routed = pod["spec"]["schedulerName"] in OUR_SCHEDULERS or PLACEMENT_GATE in gates
    is_queued = QUEUE_LABEL in labels_of(pod) or not routed
    for_kueue = kueue_returns and is_queued
    return [
        name
        for name in gates
        if name == PLACEMENT_GATE or (name.startswith(f"{KUEUE_GROUP}/") and not for_kueue)
    ]
