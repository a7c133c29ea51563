"""Creates unbound pods that have no controller again, for another scheduler.

Each is kept in a Secret from before its deletion until its copy exists, so a run that is killed
loses none. The Secrets are in kube-system, where no tenant can have us create a pod of their own.
"""

import asyncio
import base64
from contextlib import suppress
from http import HTTPStatus

import msgspec

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube import labels
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.conditions import Conditions
from gangyard.kube.objects import Json, find, title_of
from gangyard.manifests.kinds import KINDS, KUEUE_GROUP, Kind
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import read
from gangyard.manifests.volcano.pod_groups import VOLCANO_GROUP, group_named
from gangyard.model.labels import JOB_UID_LABEL
from gangyard_admission.shell.kubernetes.pods.identity import POD
from gangyard_admission.shell.kubernetes.pods.pod import as_created
from gangyard_cli.migration import sweep
from gangyard_cli.migration.back_to_kueue.workloads import gang_of
from gangyard_cli.migration.bodies import labels_of, uid_of
from gangyard_cli.migration.uninstall.plan import Plan

# It carries the version of the stored format.
SECRET_TYPE = "gangyard.dev/pod-v1"

_POD, _WORKLOAD = KINDS["Pod"], KINDS["Workload"]
_SECRET = Kind("Secret", "v1", "secrets", namespaced=True)
_NAMESPACE = "kube-system"
_MARKS = (labels.RESERVATION_ANNOTATION, labels.POD_SET_ANNOTATION, labels.PLACED_ANNOTATION)
# The API server works these out, and refuses a pod that brings other values.
_DERIVED = ("priority", "preemptionPolicy", "overhead", "ephemeralContainers")
# With these two, a copy passes our webhooks and the placeholder, and does not start yet.
_PASS, _GATE = {labels.ROUTE_LABEL: labels.ROUTE_DEFAULT}, {"name": labels.PLACEMENT_GATE}
_OVER_QUOTA = "exceeded quota"
_GONE_SECONDS = 120
_POLL_SECONDS = 0.1


class SavedPod(msgspec.Struct):
    """As JSON, in the Secret's key `pod`."""

    metadata: Json
    spec: Json


def can_be_copied(pod: Json) -> bool:
    """The claim of an ephemeral volume serves only the pod that it was made for."""
    return not any("ephemeral" in each for each in pod["spec"].get("volumes", ()))


def saved(kube: Kube) -> sweep.Sweep:
    fields = f"metadata.namespace={_NAMESPACE},type={SECRET_TYPE}"
    return sweep.Sweep(kube, _SECRET, fieldSelector=fields)


def pod_in(secret: Json) -> Json:
    try:
        text = base64.b64decode(secret.get("data", {}).get("pod", ""))
        return msgspec.structs.asdict(msgspec.json.decode(text, type=SavedPod))
    except msgspec.DecodeError as error:
        raise PreconditionError(
            f"the Secret {title_of(secret)} is damaged (pod: {error}): repair it, or delete it and "
            "submit its pod again"
        ) from error


async def put_away(plan: Plan, pod: Json) -> None:
    """Deletes nothing whose copy would be refused."""
    kube, metadata = plan.kube, pod["metadata"]
    try:
        await kube.call("POST", _pods(pod), _copy(plan, pod), params={"dryRun": "All"})
    except ApiError as error:  # The original still has the name, and its part of a ResourceQuota.
        if error.status != HTTPStatus.CONFLICT and _OVER_QUOTA not in str(error):
            raise
    text = msgspec.json.encode(SavedPod(metadata, pod["spec"])).decode()
    secret = {"metadata": {"name": f"gangyard-pod-{metadata['uid']}"}, "type": SECRET_TYPE}
    path = api_path("v1", "secrets", _NAMESPACE)
    if not await find(kube, f"{path}/gangyard-pod-{metadata['uid']}"):
        await kube.call("POST", path, secret | {"stringData": {"pod": text}})
    if metadata.get("finalizers"):
        pod = await sweep.patch(kube, _POD, pod, {"metadata": {"finalizers": None}})
    # What it owns must stay: its Workload, or the ConfigMap of a Spark driver.
    await sweep.delete(kube, _POD, pod, propagationPolicy="Orphan")


async def bring_back(plan: Plan) -> None:
    kube, workloads = plan.kube, {}
    async for body in sweep.listed(kube, _WORKLOAD, metadata_only=True):
        kind, name = gang_of(body)
        if kind == POD:
            workloads[body["metadata"]["namespace"], name] = sweep.path_of(_WORKLOAD, body)

    async def one(secret: Json) -> None:
        old = pod_in(secret)
        pod = await _once_deleted(kube, old) or await _create(plan, old)
        if pod and _is_unreleased_copy(pod, old):
            if path := workloads.get((old["metadata"]["namespace"], old["metadata"]["name"])):
                await _give_workload(kube, path, pod)
            gates = [each for each in pod["spec"]["schedulingGates"] if each != _GATE]
            release = {"metadata": {"labels": dict.fromkeys(_PASS)}}
            await sweep.patch(kube, _POD, pod, release | {"spec": {"schedulingGates": gates}})
        await sweep.delete(kube, _SECRET, secret)

    await saved(kube).do(one)


def _pods(pod: Json) -> str:
    return api_path("v1", "pods", pod["metadata"]["namespace"])


def _copy(plan: Plan, pod: Json) -> Json:
    pod = as_created(pod)
    old, spec = pod["metadata"], {k: v for k, v in pod["spec"].items() if k not in _DERIVED}
    marks = old.get("labels", {}) | _PASS
    annotations = {k: v for k, v in old.get("annotations", {}).items() if k not in _MARKS}
    finalizers = old.get("finalizers", [])
    gates = [
        each
        for each in spec.get("schedulingGates", ())
        if each != _GATE and not each["name"].startswith(f"{KUEUE_GROUP}/")
    ]
    if plan.kueue_returns and QUEUE_LABEL in marks:
        gates.append({"name": labels.ADMISSION_GATE})
    else:
        marks.pop(labels.HELD_LABEL, None)
        finalizers = [each for each in finalizers if each != labels.HELD_FINALIZER]
    for_volcano = plan.volcano_returns and group_named(marks, annotations)[0] == VOLCANO_GROUP
    scheduler = "volcano" if for_volcano else labels.DEFAULT_SCHEDULER
    metadata = {key: old[key] for key in ("name", "namespace", "ownerReferences") if key in old}
    metadata |= {"labels": marks, "annotations": annotations, "finalizers": finalizers}
    spec |= {"schedulerName": scheduler, "schedulingGates": [*gates, _GATE]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


async def _once_deleted(kube: Kube, old: Json) -> Json | None:
    """The pod that has its name then. That is the original, if its deletion never began."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_GONE_SECONDS):
            while True:
                pod = await find(kube, sweep.path_of(_POD, old))
                if pod is None or "deletionTimestamp" not in pod["metadata"]:
                    return pod
                await asyncio.sleep(_POLL_SECONDS)
    raise PreconditionError(
        f"the pod {title_of(old)} is still being deleted: once it has gone, run this again"
    )


async def _create(plan: Plan, old: Json) -> Json | None:
    """None if its namespace has gone."""
    try:
        reply = await plan.kube.call("POST", _pods(old), _copy(plan, old))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        if _OVER_QUOTA in str(error):  # A ResourceQuota takes a moment to see the deletion.
            raise UnavailableError(f"can't create {title_of(old)} again: {error}") from error
        raise
    return msgspec.json.decode(reply, type=Json)


def _is_unreleased_copy(pod: Json, old: Json) -> bool:
    is_new = uid_of(pod) != uid_of(old)
    has_pass = _PASS.items() <= labels_of(pod).items()
    return is_new and has_pass and _GATE in pod["spec"].get("schedulingGates", ())


async def _give_workload(kube: Kube, path: str, pod: Json) -> None:
    """With it, the copy has the original's place in line."""
    workload = await find(kube, path)
    if workload is None or Conditions.of(workload).holds("Finished"):
        return
    name, uid = pod["metadata"]["name"], uid_of(pod)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
    marks: Json = {"ownerReferences": [owner]}
    if read(workload, ("metadata", "labels", JOB_UID_LABEL)):
        marks["labels"] = {JOB_UID_LABEL: uid}
    await sweep.patch(kube, _WORKLOAD, workload, {"metadata": marks})
