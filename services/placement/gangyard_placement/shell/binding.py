"""Carries out one bind, or hands it to kube-scheduler."""

import asyncio
import time
from functools import partial

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.labels import PIN_ANNOTATION, PLACED_ANNOTATION
from gangyard.manifests.devices import bind_annotations
from gangyard.manifests.kinds import Json
from gangyard.manifests.templates import REQUIRED
from gangyard.model.selectors import NODE_NAME_FIELD
from gangyard.runtime.telemetry import workload_span
from gangyard_placement.core.pods import Bind
from gangyard_placement.shell.offers import offered_annotations
from gangyard_placement.shell.pods import pinning_gate
from gangyard_placement.shell.writes import Wanted, fetch_pod, patch_pod, persist

# kube-scheduler may first fail a pod for devices that its predecessor has yet to give back.
PIN_CHECK_SECONDS = 15.0
_FAILED_CHECKS, _MOST_CHECKS = 2, 40


async def bind_pod(kube: Kube, bind: Bind, is_open: Wanted) -> str | None:
    """Tries for as long as the bind `is_open`. Returns the API server's reason if it refuses.

    Raises UnavailableError on giving up on a pod that may yet be bound.
    """
    pod, write = f"{bind.namespace}/{bind.name}", _pin if bind.pinned else _bind
    with workload_span(bind.trace, "placement.bind", pod=pod, node=bind.node):
        refusal = await persist("bind", pod, partial(write, kube, bind), is_open)
    if bind.pinned and refusal is None:
        await _await_scheduler(kube, bind, is_open)
    return refusal


def _annotations(bind: Bind) -> dict[str, str]:
    return {PLACED_ANNOTATION: bind.uid} | bind_annotations(bind.seat, bind.node, time.time())


async def _bind(kube: Kube, bind: Bind) -> None:
    metadata: Json = {"name": bind.name, "uid": bind.uid, "annotations": _annotations(bind)}
    if bind.offer:
        metadata["annotations"] |= offered_annotations(bind.offer)
        metadata["resourceVersion"] = str(bind.offer.resource_version)
    body = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata,
        "target": {"kind": "Node", "name": bind.node},
    }
    await kube.call("POST", api_path("v1", "pods", bind.namespace, bind.name, "binding"), body)


async def _pin(kube: Kube, bind: Bind) -> None:
    """While a pod is gated, the API server lets each term of its node affinity be narrowed."""
    pod = await fetch_pod(kube, bind.namespace, bind.name, bind.uid)
    gates = [each["name"] for each in pod["spec"].get("schedulingGates", ())]
    if not (gate := pinning_gate(gates, pod["metadata"].get("annotations", {}))):
        return
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    only_there = {"key": NODE_NAME_FIELD, "operator": "In", "values": [bind.node]}
    terms = [
        term | {"matchFields": [*term.get("matchFields", ()), only_there]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
    spec = {
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}},
        "schedulingGates": [{"name": gate, "$patch": "delete"}],
    }
    annotations = {PIN_ANNOTATION: bind.node} | _annotations(bind)
    await patch_pod(kube, pod, {"metadata": {"annotations": annotations}, "spec": spec})


async def _await_scheduler(kube: Kube, bind: Bind, is_open: Wanted) -> None:
    failures = 0
    for _ in range(_MOST_CHECKS):
        await asyncio.sleep(PIN_CHECK_SECONDS)
        if not await is_open():
            return
        try:
            pod = await fetch_pod(kube, bind.namespace, bind.name, bind.uid)
        except (ApiError, UnavailableError):
            continue
        for condition in pod["status"].get("conditions", ()):
            if (condition["type"], condition.get("reason")) == ("PodScheduled", "Unschedulable"):
                failures += 1
                if failures == _FAILED_CHECKS:
                    raise UnavailableError(f"kube-scheduler says: {condition.get('message')}")
    seconds = _MOST_CHECKS * PIN_CHECK_SECONDS
    raise UnavailableError(f"kube-scheduler has not bound it in {seconds:.0f} seconds")
