"""Lifts the gates that Kueue has left in running jobs' templates, which can't change any more."""

import asyncio
from collections import defaultdict

import msgspec

from gangyard.kube.client import Kube
from gangyard.kube.labels import (
    ELASTIC_GATE,
    HELD_LABEL,
    KUEUE_FIRST_SLICE_ANNOTATION,
    KUEUE_POD_SET_LABEL,
    KUEUE_WORKLOAD_ANNOTATION,
    TOPOLOGY_GATE,
)
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import KINDS
from gangyard.model.workloads import State, is_adopted
from gangyard_admission.shell.kubernetes.collection import Collection, Metadata
from gangyard_admission.shell.kubernetes.from_kueue.domains import places_for, whereabouts
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_GATES = (TOPOLOGY_GATE, ELASTIC_GATE)
_WORKERS = 4

# A namespace, and the Workload that pods name: for an elastic job, its first slice.
_Name = tuple[str, str]


class _Spec(msgspec.Struct, rename="camel", gc=False):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    scheduling_gates: list[dict[str, str]] = []


class _Pod(msgspec.Struct, gc=False):
    metadata: Metadata
    spec: _Spec

    @property
    def gated(self) -> bool:
        return any(gate["name"] in _GATES for gate in self.spec.scheduling_gates)


class Ungater:
    """It watches no pod in a cluster that has no adopted job."""

    def __init__(self, kube: Kube, tracker: Tracker) -> None:
        selectors = {
            "labelSelector": f"{KUEUE_POD_SET_LABEL},!{HELD_LABEL}",
            "fieldSelector": UNFINISHED,
        }
        self._pods = Collection(kube, KINDS["Pod"], _Pod, self._on_pod, params=selectors)
        self._members: dict[_Name, dict[str, _Pod]] = defaultdict(dict)
        self._adopted: dict[_Name, Tracked] = {}
        self._needed = asyncio.Event()
        self._work = WorkQueue(self._tend, _WORKERS)
        tracker.listeners.append(self._on_workload)

    async def run(self) -> None:
        await self._needed.wait()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._pods.run())
            await self._pods.synced.wait()
            group.create_task(self._work.run())

    def _on_workload(self, tracked: Tracked) -> None:
        metadata, status = tracked.stored.metadata, tracked.durable.status
        name = _name(metadata, metadata.name)
        if status.state is State.ADMITTED and is_adopted(status) and not tracked.gone:
            self._adopted[name] = tracked
            self._needed.set()
            self._work.add(name)
        elif self._adopted.get(name) is tracked:
            del self._adopted[name]

    def _on_pod(self, old: _Pod | None, new: _Pod | None) -> None:
        for pod in filter(None, (old, new)):
            metadata = pod.metadata
            name = _name(metadata, metadata.annotations.get(KUEUE_WORKLOAD_ANNOTATION, ""))
            if pod is new:
                self._members[name][metadata.uid] = pod
            else:
                del self._members[name][metadata.uid]
                if not self._members[name]:
                    del self._members[name]
            if name in self._adopted:
                self._work.add(name)

    async def _tend(self, name: _Name) -> None:
        tracked, pods = self._adopted.get(name), list(self._members.get(name, {}).values())
        grant = tracked.durable.status.grant if tracked else None
        if not (tracked and grant and any(pod.gated for pod in pods)):
            return
        pods.sort(key=lambda pod: (pod.metadata.creation_timestamp, pod.metadata.name))
        for part in grant.pod_sets:
            members = [p for p in pods if p.metadata.labels[KUEUE_POD_SET_LABEL] == part.name]
            taken = [
                whereabouts(pod.spec.node_name, pod.spec.node_selector)
                for pod in members
                if not pod.gated
            ]
            waiting = [p for p in members if p.gated and not p.metadata.deletion_timestamp]
            waiting = waiting[: max(0, part.count - len(taken))]
            places = places_for(tracked.stored, part.name, taken, [p.metadata for p in waiting])
            for pod in waiting:
                if (place := places.get(pod.metadata.uid)) is not None:
                    await self._lift(pod, place)

    async def _lift(self, pod: _Pod, place: dict[str, str]) -> None:
        metadata = pod.metadata
        others = [gate for gate in pod.spec.scheduling_gates if gate["name"] not in _GATES]
        changes = {"spec": {"schedulingGates": others, "nodeSelector": place}}
        key = metadata.namespace, metadata.name
        await self._pods.patch(key, changes, version=metadata.resource_version)


def _name(metadata: Metadata, workload: str) -> _Name:
    return metadata.namespace, metadata.annotations.get(KUEUE_FIRST_SLICE_ANNOTATION, workload)
