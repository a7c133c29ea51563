"""Pods that wait for a scheduler that is leaving. A pod's scheduler can't be changed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from gangyard.kube.client import Kube
from gangyard.kube.labels import HELD_FINALIZER
from gangyard.kube.objects import UNFINISHED, Json, title_of
from gangyard.manifests.kinds import KINDS, Kind, group_of
from gangyard.model.wording import counted, some
from gangyard_admission.shell.kubernetes.collection import controller_of
from gangyard_admission.shell.kubernetes.jobs import JOB_CONTROLS
from gangyard_cli.migration import sweep
from gangyard_cli.migration.bodies import uid_of
from gangyard_cli.migration.steps import Step
from gangyard_cli.migration.uninstall import copies, idle_quota, reserved
from gangyard_cli.migration.uninstall.plan import MOST_LISTED, Plan

_POD = KINDS["Pod"]
# Their controllers replace a deleted pod that never ran, and hold it against nobody.
_REPLACING = {
    (group_of(kind.api_version), kind.kind): kind
    for kind in (
        Kind("ReplicaSet", "apps/v1", "replicasets"),
        Kind("DaemonSet", "apps/v1", "daemonsets"),
        KINDS["StatefulSet"],
        *(control.definition.kind for control in JOB_CONTROLS),
    )
}
# A Job counts a deleted pod as failed only if it has the first of these.
_DELAYING = ("batch.kubernetes.io/job-tracking", HELD_FINALIZER)


class _Fates(NamedTuple):
    """By UID. `stranded` has the names of the other pods, by what must be done about them."""

    slots: dict[str, reserved.Slot]
    replaceable: set[str]
    ownerless: set[str]
    stranded: dict[str, list[str]]
    stranded_gangs: set[idle_quota.Gang]


async def plan_unbound(plan: Plan) -> None:
    fates = await _decide(plan)

    async def settle() -> None:
        now = await _decide(plan)  # Nodes may have filled up while the plan was read.
        try:
            for pods in _sweeps(plan):
                await pods.do(partial(_settle, plan, now))
        except sweep.RefusedError:
            await copies.bring_back(plan)  # The others must not wait for those that were refused.
            raise
        await copies.bring_back(plan)

    quota = "" if plan.kueue_returns else ", without quota"
    orders = []
    if fates.slots:
        orders.append(f"bind {counted(len(fates.slots), 'pod')} to the nodes that were reserved")
    if fates.replaceable:
        pods = counted(len(fates.replaceable), "unbound pod")
        orders.append(f"delete {pods}, which controllers replace for another scheduler{quota}")
    put_away = {copies.pod_in(e)["metadata"]["uid"] async for e in copies.saved(plan.kube).due()}
    if ownerless := fates.ownerless | put_away:
        pods = counted(len(ownerless), "unbound pod")
        orders.append(f"recreate {pods} without a controller, for another scheduler{quota}")
    plan.deleted |= fates.replaceable | ownerless
    if orders:
        plan.steps.append(Step(", and ".join(orders), settle))
    if plan.kueue_returns and fates.stranded_gangs:
        await idle_quota.plan_deactivation(plan, fates.stranded_gangs)
    for why, names in fates.stranded.items():
        plan.notes.append(
            f"Nothing will bind {counted(len(names), 'pod')} {why}: {some(names, MOST_LISTED)}"
        )


def _sweeps(plan: Plan) -> Iterator[sweep.Sweep]:
    for name in plan.lost_schedulers:
        fields = f"spec.schedulerName={name},spec.nodeName=,{UNFINISHED}"
        yield sweep.Sweep(plan.kube, _POD, _waits, fieldSelector=fields)


def _waits(pod: Json) -> bool:
    return not (pod["spec"].get("nodeName") or "deletionTimestamp" in pod["metadata"])


async def _decide(plan: Plan) -> _Fates:
    pods, started, ownerless, gangs = [], [], set(), {}
    for each in _sweeps(plan):
        async for pod in each.due():  # 100,000 whole pods would take gigabytes.
            metadata = pod["metadata"]
            pods.append((metadata["uid"], title_of(pod), controller_of(metadata) or {}))
            gangs[metadata["uid"]] = idle_quota.gang_of_pod(pod)
            if not controller_of(metadata) and copies.can_be_copied(pod):
                ownerless.add(metadata["uid"])
            if reserved.may_have_slot(pod):
                started.append(pod)
    slots = await reserved.find_slots(plan.kube, started)
    fates = _Fates(slots, set(), ownerless - slots.keys(), defaultdict(list), set())
    others = [pod for pod in pods if pod[0] not in slots and pod[0] not in ownerless]
    schedulers = await _templates_schedulers(plan.kube, [owner for *_, owner in others if owner])
    for uid, title, owner in others:
        if plan.volcano_returns and owner.get("apiVersion") == KINDS["VolcanoJob"].api_version:
            continue  # `back_to_volcano` has those replaced.
        named = schedulers.get(owner.get("uid", ""))
        if named is None:
            why = "that no known controller would replace; delete each and submit it again"
            fates.stranded_gangs.add(gangs[uid])
        elif lost := named.intersection(plan.lost_schedulers):
            why = f"whose template names the scheduler {min(lost)}; change that template"
        else:
            fates.replaceable.add(uid)
            continue
        fates.stranded[why].append(title)
    return fates


async def _templates_schedulers(kube: Kube, owners: list[Json]) -> dict[str, set[str]]:
    """By UID, for the owners that exist and replace their pods."""
    uids = {owner["uid"] for owner in owners}
    kinds = {(group_of(owner["apiVersion"]), owner["kind"]) for owner in owners}
    return {
        uid_of(body): set(_schedulers_in(body["spec"]))
        for kind in kinds & _REPLACING.keys()
        async for body in sweep.listed(kube, _REPLACING[kind])
        if uid_of(body) in uids
    }


def _schedulers_in(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and isinstance(part.get("schedulerName"), str):
        yield part["schedulerName"]
    if isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _schedulers_in(each)


async def _settle(plan: Plan, fates: _Fates, pod: Json) -> None:
    kube = plan.kube
    if slot := fates.slots.get(uid_of(pod)):
        await reserved.bind(kube, pod, slot)
    elif uid_of(pod) in fates.ownerless:
        await copies.put_away(plan, pod)
    elif uid_of(pod) in fates.replaceable:
        finalizers = pod["metadata"].get("finalizers", [])
        if (others := [each for each in finalizers if each not in _DELAYING]) != finalizers:
            pod = await sweep.patch(kube, _POD, pod, {"metadata": {"finalizers": others}})
        await sweep.delete(kube, _POD, pod)
