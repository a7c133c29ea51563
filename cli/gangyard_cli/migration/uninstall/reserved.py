"""Finds the nodes that were reserved for pods which Gangyard stopped before binding."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.conditions import Conditions
from gangyard.kube.labels import PLACED_ANNOTATION, POD_SET_ANNOTATION, RESERVATION_ANNOTATION
from gangyard.kube.objects import UNFINISHED, Json, find
from gangyard.manifests import KINDS, pod_requests
from gangyard.manifests.devices import bind_annotations
from gangyard.manifests.paths import read
from gangyard.model.devices import Seat
from gangyard.model.placement import ReservationId
from gangyard.model.resources import parse_amount
from gangyard.model.workloads import PodSetGrant, State
from gangyard_admission.shell.kubernetes.workloads.grants import with_nodes
from gangyard_admission.shell.kubernetes.workloads.record import read_record
from gangyard_admission.shell.kubernetes.workloads.slots import with_slots
from gangyard_cli.migration import sweep
from gangyard_cli.migration.bodies import annotations_of, labels_of, uid_of

_POD = KINDS["Pod"]

# A namespace, a reservation and a pod set.
_SetKey = tuple[str, str, str]


class Slot(NamedTuple):
    node: str
    seat: Seat


class _Set(NamedTuple):
    grant: PodSetGrant
    rank_label: str

    def ranks(self, pod: Json) -> Iterator[int]:
        """Its own first."""
        own = labels_of(pod).get(self.rank_label, "")
        if own.isdecimal() and int(own) < len(self.grant.nodes):
            yield int(own)
        yield from range(len(self.grant.nodes))


class _Node:
    """Another scheduler may have taken the room since, and the kubelet would then fail the pod."""

    def __init__(self, body: Json | None, pods: Sequence[Json]) -> None:
        self.members = Counter(map(_set_of, pods))
        self._free: Counter[str] = Counter()
        if body and Conditions.of(body).holds("Ready") and not body["spec"].get("unschedulable"):
            offered = body["status"].get("allocatable", {})
            self._free.update({name: parse_amount(name, text) for name, text in offered.items()})
        for pod in pods:
            self._free.subtract(_needs(pod))

    def takes(self, pod: Json) -> bool:
        needs = _needs(pod)
        if any(amount > self._free[name] for name, amount in needs.items() if amount):
            return False
        self._free.subtract(needs)
        self.members[_set_of(pod)] += 1
        return True


def may_have_slot(pod: Json) -> bool:
    """Not if a scheduler must first make its claims ready."""
    spec = pod["spec"]
    claims = any({"persistentVolumeClaim", "ephemeral"} & v.keys() for v in spec.get("volumes", ()))
    is_held = claims or spec.get("schedulingGates") or spec.get("resourceClaims")
    return bool(_set_of(pod)[1]) and not is_held


async def find_slots(kube: Kube, pods: Sequence[Json]) -> dict[str, Slot]:
    """By UID, for pods that `may_have_slot`. A shared card needs placement to hand it out."""
    sets = await _granted_sets(kube, set(map(_set_of, pods))) if pods else {}
    sizes = {key: Counter(each.grant.nodes) for key, each in sets.items()}
    names = list({name for each in sizes.values() for name in each if name})
    found = await asyncio.gather(*(_read_node(kube, name) for name in names))
    nodes = dict(zip(names, found, strict=True))
    slots = {}
    for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
        if (granted := sets.get(key := _set_of(pod))) is None:
            continue
        for rank in granted.ranks(pod):
            name, seats = granted.grant.nodes[rank], granted.grant.seats
            slot = Slot(name, seats[rank] if seats else Seat())
            if not name or slot.seat.shares:
                continue
            if nodes[name].members[key] < sizes[key][name] and nodes[name].takes(pod):
                slots[uid_of(pod)] = slot
                break
    return slots


async def bind(kube: Kube, pod: Json, slot: Slot) -> None:
    name, uid = pod["metadata"]["name"], uid_of(pod)
    annotations = {PLACED_ANNOTATION: uid} | bind_annotations(slot.seat, slot.node, time.time())
    binding = {
        "metadata": {"name": name, "uid": uid, "annotations": annotations},
        "target": {"name": slot.node},
    }
    await kube.call("POST", sweep.path_of(_POD, pod, "binding"), binding)


async def _granted_sets(kube: Kube, wanted: set[_SetKey]) -> dict[_SetKey, _Set]:
    uids = {reservation.partition("/")[0] for _, reservation, _ in wanted}
    sets: dict[_SetKey, _Set] = {}
    async for body in sweep.listed(kube, KINDS["Workload"]):
        if uid_of(body) in uids:
            with suppress(InvalidInputError):  # Its pods are then dealt with as others are.
                sets.update(_sets_of(body))
    return {key: each for key, each in sets.items() if key in wanted}


def _sets_of(workload: Json) -> Iterator[tuple[_SetKey, _Set]]:
    record, metadata = read_record(Conditions.of(workload)), workload["metadata"]
    if not (record and record.status.grant and record.status.state is State.ADMITTED):
        return
    grant = with_nodes(record.status.grant, workload["status"].get("admission", {}))
    reservation = str(ReservationId(metadata["uid"], record.status.attempt))
    labels = {
        each["name"]: read(each, ("topologyRequest", "podIndexLabel"))
        for each in workload["spec"]["podSets"]
    }
    for part in with_slots(grant, record.slots).pod_sets:
        yield (
            (metadata["namespace"], reservation, part.name),
            _Set(part, labels.get(part.name) or ""),
        )


async def _read_node(kube: Kube, name: str) -> _Node:
    there = sweep.listed(kube, _POD, fieldSelector=f"spec.nodeName={name},{UNFINISHED}")
    return _Node(await find(kube, api_path("v1", "nodes", name=name)), [pod async for pod in there])


def _set_of(pod: Json) -> _SetKey:
    annotations = annotations_of(pod)
    return (
        pod["metadata"]["namespace"],
        annotations.get(RESERVATION_ANNOTATION, ""),
        annotations.get(POD_SET_ANNOTATION, ""),
    )


def _needs(pod: Json) -> dict[str, int]:
    return {**pod_requests(pod["spec"]), "pods": 1}
