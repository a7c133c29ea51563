"""Finds the pods that may still run on a Slice: its last user's, and anyone's on its nodes."""

import asyncio
from collections.abc import Iterable

import msgspec

from gangyard.kube.client import Kube, api_path
from gangyard.kube.labels import PIN_ANNOTATION, RESERVATION_ANNOTATION
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import Json
from gangyard.manifests.tpu.keys import TPU
from gangyard_admission.shell.kubernetes.jobs.pods import named, worth_waiting_for
from gangyard_admission.shell.kubernetes.tpu.state import User

# Nothing binds the pods of an ended reservation, but a bind may have been under way.
_BIND_SECONDS = 30
_NODES_AT_ONCE = 16


class _Metadata(msgspec.Struct, gc=False):
    annotations: dict[str, str] = {}


class _Head(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Listing(msgspec.Struct):
    items: list[msgspec.Raw]


_decode_head = msgspec.json.Decoder(_Head).decode


async def has_stragglers(kube: Kube, user: User, ended_seconds_ago: float) -> bool:
    """Asks the API server, not a cache, and needs neither the job nor its Workload."""
    path = api_path("v1", "pods", user.namespace)
    reply = await kube.call("GET", path, params={"fieldSelector": UNFINISHED})
    pods = [
        msgspec.json.decode(item)
        for item in msgspec.json.decode(reply, type=_Listing).items
        if _decode_head(item).metadata.annotations.get(RESERVATION_ANNOTATION) == user.reservation
    ]
    if ended_seconds_ago >= _BIND_SECONDS:
        pods = list(filter(_has_node, pods))
    return bool(await worth_waiting_for(kube, pods))


async def occupants(kube: Kube, nodes: Iterable[str]) -> str:
    """Names some of the live pods that hold chips there, whoever started them."""
    ordered = sorted(nodes)
    for first in range(0, len(ordered), _NODES_AT_ONCE):
        batch = ordered[first : first + _NODES_AT_ONCE]
        listed = await asyncio.gather(*(_pods_on(kube, node) for node in batch))
        holders = [pod for pods in listed for pod in pods if _holds_chips(pod)]
        if live := await worth_waiting_for(kube, holders):
            return named(live)
    return ""


async def _pods_on(kube: Kube, node: str) -> list[Json]:
    params = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
    reply = await kube.call("GET", api_path("v1", "pods"), params=params)
    pods: list[Json] = msgspec.json.decode(reply)["items"]
    return pods


def _holds_chips(pod: Json) -> bool:
    """An extended resource always has a limit."""
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    limits = (each.get("resources", {}).get("limits", {}) for each in containers)
    return any(each.get(TPU, "0") != "0" for each in limits)


def _has_node(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName")) or PIN_ANNOTATION in pod["metadata"]["annotations"]
