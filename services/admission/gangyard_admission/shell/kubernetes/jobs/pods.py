"""Looks up the pods of a job that is being stopped, and their nodes."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.events import Events, Subject
from gangyard.kube.labels import RESERVATION_ANNOTATION, ROUTE_LABEL
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import Json
from gangyard_admission.shell.kubernetes.collection import controller_of
from gangyard_admission.shell.kubernetes.jobs.interface import JobControl

_NAMED_PODS = 5


async def unfinished_pods(kube: Kube, control: JobControl, job: Json, workload: str) -> list[Json]:
    """`workload` is the UID of the job's Workload, if it has one."""
    given = control.pod_labels(job)
    pods = {}
    for labels in [given] if isinstance(given, dict) else given:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        reply = await kube.call(
            "GET",
            api_path("v1", "pods", job["metadata"]["namespace"]),
            params={"labelSelector": selector or ROUTE_LABEL, "fieldSelector": UNFINISHED},
        )
        # What lies between a job and its grandchildren may go before they do.
        by_labels_alone = bool(labels) and control.children != ()
        for pod in msgspec.json.decode(reply)["items"]:
            if by_labels_alone or _belongs(pod["metadata"], job, workload):
                pods[pod["metadata"]["uid"]] = pod
    return list(pods.values())


def _belongs(pod: Json, job: Json, workload: str) -> bool:
    reservation = pod.get("annotations", {}).get(RESERVATION_ANNOTATION, "")
    if workload and reservation.startswith(f"{workload}/"):
        return True
    return bool((owner := controller_of(pod)) and owner["uid"] == job["metadata"]["uid"])


async def worth_waiting_for(kube: Kube, pods: Sequence[Json]) -> list[Json]:
    """Enough to name of those that can still go. Only a live kubelet ends a termination."""
    ready: dict[str, bool] = {}
    awaited = []
    for pod in pods:
        node = pod["spec"].get("nodeName") if "deletionTimestamp" in pod["metadata"] else None
        if node and node not in ready:
            ready[node] = await _is_ready(kube, node)
        if not node or ready[node]:
            awaited.append(pod)
            if len(awaited) > _NAMED_PODS:
                break
    return awaited


async def waits_for_overdue(
    kube: Kube, events: Events, subject: Subject, pods: Sequence[Json]
) -> bool:
    """Whether any of these can still go. Either way, `subject` is warned."""
    if awaited := await worth_waiting_for(kube, pods):
        message = f"Past the grace period, it still waits for pods to go: {named(awaited)}"
        events.warn(subject, "WaitingForPods", message)
    else:
        message = f"No longer waits for pods whose nodes are not ready or gone: {named(pods)}"
        events.warn(subject, "AbandonedPods", message)
    return bool(awaited)


def named(pods: Sequence[Json]) -> str:
    names = ", ".join(
        f"{pod['metadata']['name']} on {pod['spec'].get('nodeName', 'no node')}"
        for pod in pods[:_NAMED_PODS]
    )
    return f"{names} and others" if len(pods) > _NAMED_PODS else names


async def _is_ready(kube: Kube, node: str) -> bool:
    try:
        body = msgspec.json.decode(await kube.call("GET", api_path("v1", "nodes", "", node)))
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    conditions = body["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
