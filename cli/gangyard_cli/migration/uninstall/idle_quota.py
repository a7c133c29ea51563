"""Workloads that would hold quota under Kueue although nothing runs for them."""

from collections.abc import Collection
from functools import partial

from gangyard.kube.conditions import Conditions
from gangyard.kube.labels import HELD_FINALIZER, HELD_LABEL, OWNER_ANNOTATION
from gangyard.kube.objects import Json
from gangyard.manifests.kinds import KINDS
from gangyard.manifests.kueue_groups import group_name
from gangyard.model.wording import counted, some
from gangyard_admission.shell.kubernetes.pods.identity import POD, POD_GROUP
from gangyard_cli.migration import sweep
from gangyard_cli.migration.back_to_kueue.workloads import gang_of, is_due
from gangyard_cli.migration.back_to_volcano import is_of_volcanos_work
from gangyard_cli.migration.bodies import annotations_of
from gangyard_cli.migration.uninstall import copies
from gangyard_cli.migration.uninstall.plan import MOST_LISTED, Plan

_WORKLOAD = KINDS["Workload"]

# A namespace, a kind and a name.
Gang = tuple[str, str, str]


def gang_of_pod(pod: Json) -> Gang:
    metadata = pod["metadata"]
    group = group_name(metadata.get("labels", {}), metadata.get("annotations", {}))
    return metadata["namespace"], POD_GROUP if group else POD, group or metadata["name"]


def _gang(workload: Json) -> Gang:
    return workload["metadata"]["namespace"], *gang_of(workload)


async def plan_deactivation(plan: Plan, stranded: Collection[Gang]) -> None:
    """Only of those that wait: Kueue would delete the pods of the others."""

    def waits(body: Json) -> bool:
        is_active = body["spec"].get("active", True)
        is_waiting = is_active and "admission" not in body.get("status", {})
        return is_waiting and _gang(body) in stranded

    workloads = sweep.Sweep(plan.kube, _WORKLOAD, waits)
    deactivate = partial(workloads.patch, lambda _: {"spec": {"active": False}})
    order = "deactivate {} of pods that nothing will bind"
    plan.add(await workloads.titles(), "Workload", order, deactivate)


async def plan_empty_groups(plan: Plan) -> None:
    """Kueue comes to a group's Workload by way of its pods, and we let evicted ones go at once."""

    async def delete_one(body: Json) -> None:
        if body["metadata"].get("finalizers"):
            body = await sweep.patch(plan.kube, _WORKLOAD, body, {"metadata": {"finalizers": None}})
        await sweep.delete(plan.kube, _WORKLOAD, body)

    async def delete() -> None:
        await (await _empty_groups(plan)).do(delete_one)

    names = await (await _empty_groups(plan)).titles()
    plan.add(names, "pod group", "delete the Workloads of {} whose pods have been stopped", delete)


async def _empty_groups(plan: Plan) -> sweep.Sweep:
    alive = {gang_of_pod(copies.pod_in(each)) async for each in copies.saved(plan.kube).due()}
    held = f"{HELD_LABEL}=true"
    async for pod in sweep.listed(plan.kube, KINDS["Pod"], metadata_only=True, labelSelector=held):
        metadata = pod["metadata"]
        if "deletionTimestamp" not in metadata or HELD_FINALIZER in metadata.get("finalizers", ()):
            alive.add(gang_of_pod(pod))

    def is_empty(body: Json) -> bool:
        is_ours = gang_of(body)[0] == POD_GROUP and is_due(body)
        return is_ours and _gang(body) not in alive and not Conditions.of(body).holds("Finished")

    return sweep.Sweep(plan.kube, _WORKLOAD, is_empty)


async def note_endless(plan: Plan) -> None:
    """They are not ours to delete: a client's work may still be running."""

    def is_endless(body: Json) -> bool:
        if Conditions.of(body).holds("Finished") or not body["spec"].get("queueName"):
            return False
        is_clients = OWNER_ANNOTATION in annotations_of(body)
        return is_clients or (not plan.volcano_returns and is_of_volcanos_work(body))

    if names := await sweep.Sweep(plan.kube, _WORKLOAD, is_endless).titles():
        plan.notes.append(
            f"Kueue gives quota to {counted(len(names), 'Workload')} of gRPC clients or Volcano's "
            f"kinds, and never takes it back: {some(names, MOST_LISTED)}. To free it: "
            "kubectl -n NAMESPACE delete workloads.kueue.x-k8s.io NAME"
        )
