"""Feeds the core with topology, pods and calls, and carries out what it decides."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import grpc
import structlog

from gangyard.errors import GangyardError, PreconditionError, UnavailableError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.containment import contained
from gangyard.kube.crds import refuse_live_peers
from gangyard.kube.informer import Informer
from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.offers import PodOffer
from gangyard.model.placement import (
    CapacityChange,
    Fence,
    FencedCall,
    Fits,
    Placed,
    PlacementAnswer,
    PlacementCall,
    Reserve,
    Sync,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.placement.v1 import placement_pb2 as pb
from gangyard.placement.v1.placement_pb2_grpc import add_PlacementServiceServicer_to_server
from gangyard.ports import TopologyPort
from gangyard.runtime.clock import new_epoch
from gangyard.runtime.feed import Feed
from gangyard.runtime.pacing import Pace
from gangyard.runtime.series import Readings
from gangyard.runtime.telemetry import workload_span
from gangyard.wire.state import chunks, survey_lines
from gangyard_placement.core.allocations import Allocation
from gangyard_placement.core.fence import FenceKeeper
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.core.pods import Bind, Pod, Removal
from gangyard_placement.shell import metrics
from gangyard_placement.shell.adopted_pods import catch_up
from gangyard_placement.shell.binding import bind_pod
from gangyard_placement.shell.claims import RESOURCE_CLAIMS, ResourceClaim, read_allocation
from gangyard_placement.shell.gate import Gate
from gangyard_placement.shell.offers import Offers, read_offered
from gangyard_placement.shell.pending import PendingPods
from gangyard_placement.shell.pods import FINISHED, SUCCEEDED, KubePod, kubelet_refusal, read_pod
from gangyard_placement.shell.removal import remove_pod
from gangyard_placement.shell.servicer import Servicer
from gangyard_placement.shell.volumes import Volumes

log = structlog.get_logger()

Call = TypeVar("Call", bound=PlacementCall)
Answer = TypeVar("Answer")

_CHANGES_KEPT = 4096
_RETRY_SECONDS = 0.5
_TICK_SECONDS = 15.0
_NO_CLUSTER = (
    "admission runs on Kubernetes, but placement doesn't, so no pod would be bound: "
    "start placement with the same --kubeconfig or --in-cluster"
)
_NO_PODS = (
    "placement runs on Kubernetes, but admission doesn't: "
    "start both with --kubeconfig or --in-cluster, or neither"
)


class PlacementService:
    """A Service and a PlacementPort. Without `kube` there are no pods, only reservations."""

    names: Sequence[str] = (pb.DESCRIPTOR.services_by_name["PlacementService"].full_name,)

    def __init__(
        self, topology: TopologyPort, kube: Kube | None = None, core: PlacementCore | None = None
    ) -> None:
        self.ready = asyncio.Event()
        self.core = core or PlacementCore(binds_pods=kube is not None)
        self._topology = topology
        self._kube = kube
        self._gate = gate = Gate(self.core)
        on_pod = gate.guarded(self._on_pod)
        self._pods = Informer(kube, api_path("v1", "pods"), KubePod, on_pod) if kube else None
        self._fences = FenceKeeper(new_epoch())
        self._changes: Feed[CapacityChange] = Feed(_CHANGES_KEPT)
        self._has_topology = asyncio.Event()
        self._follows_topology = False
        self._binds = dict.fromkeys(metrics.BIND_RESULTS, 0)
        self._in_sync = asyncio.Event()
        self._pending = PendingPods(kube, self.core.why_pending, self._binds) if kube else None
        self._volumes = Volumes(kube, self.core.census, gate, self._on_storage) if kube else None
        self._offers = Offers(self.core)
        # Set after each event. A burst of them is then published as one change.
        self._stirred = asyncio.Event()
        self._writes: set[asyncio.Task[None]] = set()

    def register(self, server: grpc.aio.Server) -> None:
        add_PlacementServiceServicer_to_server(Servicer(self), server)

    async def run(self) -> None:
        if self._kube and not self._kube.is_read_only:
            await refuse_live_peers(self._kube)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_topology())
            if self._kube:
                await self._follow_cluster(self._kube, group)
            await self._has_topology.wait()
            self.ready.set()
            while True:
                await self._stirred.wait()
                await self._gate.passage()
                self._stirred.clear()
                self._publish()
                binds, removals = self.core.take_binds(), self.core.take_removals()
                pace = Pace()
                for write in chain(map(self._bind, binds), map(self._remove, removals)):
                    self._writes.add(task := group.create_task(write))
                    task.add_done_callback(self._writes.discard)
                    await pace.give_way()

    async def drain(self) -> None:
        """Waits for the binds that are under way."""
        if self._writes:
            await asyncio.wait(self._writes)

    async def sync(self, admission_epoch: int, call: Sync) -> tuple[int, CapacityChange]:
        await self._available()
        if call.has_pods is not None and call.has_pods != (self._kube is not None):
            raise PreconditionError(_NO_CLUSTER if call.has_pods else _NO_PODS)
        if self._kube and self._pods and not self._kube.is_read_only:
            await catch_up(self._kube, self._pods, call)
            await self._gate.passage()
        epoch = self._fences.sync(admission_epoch, call.number)
        log.info("synced", admission_epoch=admission_epoch, reservations=len(call.reservations))
        self._in_sync.set()
        self._stirred.set()
        return epoch, await self._gate.aside(partial(self.core.sync, call))

    async def change(self, fence: Fence, call: FencedCall) -> PlacementAnswer:
        await self._available()
        self._fences.admit(fence)
        self._stirred.set()
        if isinstance(call, Reserve):
            return await self._answer(self._reserve, call)
        return await self._answer(self.core.handle, call)

    async def offer_pods(self, offers: Sequence[PodOffer]) -> list[str]:
        await self._available()
        if not (self._pods and self._volumes):
            return []
        for offer in offers:
            pod = read_offered(offer, self._pods, self._volumes)
            if pod and self._offers.accept(offer):
                self._gate.at_once(partial(self._update_pod, pod))
                self._stirred.set()
                await self._gate.passage()
        return [offer.uid for offer in offers if self._offers.is_taken(offer)]

    async def what_if(self, call: WhatIf) -> Fits | NoRoom:
        await self._available()
        return await self._answer(self.core.what_if, call)

    async def watch_capacity(self) -> AsyncIterator[CapacityChange]:
        await self._available()
        # What is pending goes out first, or this watcher would hear of its damage twice.
        self._publish()
        start = self._changes.revision
        yield self.core.overview()
        async for _, change in self._changes.follow(start):
            yield change

    async def unreserved_use(self, resource: str) -> dict[str, int]:
        await self._available()
        return self.core.unreserved_use(resource)

    async def list_reservations(self) -> dict[str, int]:
        await self._available()
        return self.core.fingerprints()

    async def export_state(self) -> AsyncIterator[bytes]:
        await self._available()
        for chunk in chunks(survey_lines(self.core.survey())):
            yield chunk
            await asyncio.sleep(0)

    async def measure(self, groups: Sequence[NodeGroup]) -> list[GroupCapacity]:
        await self._available()
        found = []
        for group in groups:
            await self._gate.passage()
            found.append(self.core.measure(group))
            await asyncio.sleep(0)
        return found

    async def read_metrics(self) -> Readings:
        readings = Readings()
        readings.add(metrics.TOPOLOGY_UP, (), self._follows_topology)
        for result, count in self._binds.items():
            readings.add(metrics.BINDS, (result,), count)
        return readings

    async def _available(self) -> None:
        await self.ready.wait()
        await self._gate.passage()

    async def _answer(self, answer: Callable[[Call], Answer], call: Call) -> Answer:
        if self.core.is_quick(call):
            return self._gate.at_once(partial(answer, call))
        return await self._gate.aside(partial(answer, call))

    def _reserve(self, call: Reserve) -> list[Placed | NoRoom]:
        with ExitStack() as stack:
            spans = {
                position: stack.enter_context(
                    workload_span(gang.trace, "placement.reserve", reservation=str(gang.id))
                )
                for position, gang in enumerate(call.gangs)
                if gang.trace
            }
            verdicts = self.core.reserve(call)
            for position, span in spans.items():
                placed = position < len(verdicts) and not isinstance(verdicts[position], NoRoom)
                span.set_attribute("gangyard.placed", placed)
        return verdicts

    def _publish(self) -> None:
        if change := self.core.take_capacity_change():
            self._changes.publish(change)

    async def _follow_topology(self) -> None:
        complaint = ""
        while True:
            try:
                async for update in self._topology.watch():
                    await self._gate.passage()
                    await self._gate.aside(partial(self.core.update_topology, update))
                    self._has_topology.set()
                    self._follows_topology = True
                    self._stirred.set()
                    complaint = ""
            except GangyardError as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("can't follow the topology", error=complaint)
            self._follows_topology = False
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow_cluster(self, kube: Kube, group: asyncio.TaskGroup) -> None:
        assert self._volumes is not None
        assert self._pods is not None
        on_claim = self._gate.guarded(self._on_claim)
        informers: list[Informer[Any]] = [
            # A watch that left out finished pods would not show why they finished.
            self._pods,
            Informer(kube, RESOURCE_CLAIMS, ResourceClaim, on_claim, optional=True),
            *self._volumes.informers,
        ]
        for informer in informers:
            group.create_task(informer.run(self._gate.after_repairs))
        for informer in informers:
            await informer.synced.wait()
        group.create_task(self._keep_time())
        if not kube.is_read_only:
            group.create_task(self._explain_pods())

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self._gate.passage()
            self._gate.at_once(self.core.tick)
            self._stirred.set()

    async def _explain_pods(self) -> None:
        assert self._pending is not None
        await self._in_sync.wait()
        await self._pending.run(self._gate)

    def _on_pod(self, old: KubePod | None, new: KubePod | None) -> None:
        assert self._pending is not None
        still_waits = new is not None and not new.spec.node_name
        was_offered = old is not None and self._offers.end(old.metadata.uid, still_waits)
        if new == old and not was_offered:
            return
        if new and new.status.phase not in FINISHED:
            self._update_pod(read_pod(new))
        elif ended := new or old:
            uid = ended.metadata.uid
            self._pending.remove(uid)
            if refusal := kubelet_refusal(ended):
                self.core.kubelet_refused(uid, refusal)
            else:
                self.core.remove_pod(uid, succeeded=ended.status.phase == SUCCEEDED)
        self._stirred.set()

    def _update_pod(self, pod: Pod) -> None:
        assert self._pending is not None
        self.core.update_pod(pod)
        self._pending.update(pod)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new:
            self.core.update_allocation(read_allocation(new))
        elif old:
            self.core.update_allocation(Allocation(old.metadata.uid, frozenset()))
        self._stirred.set()

    def _on_storage(self) -> None:
        self.core.census_changed()
        self._stirred.set()

    async def _bind(self, bind: Bind) -> None:
        assert self._kube is not None
        assert self._volumes is not None
        assert self._pods is not None
        core, gate, offers = self.core, self._gate, self._offers

        async def is_open() -> bool:
            await gate.passage()
            # After its offer has lapsed, the pod may be on its way to a node by another bind.
            return core.is_binding(bind.uid) and not offers.has_lapsed(bind)

        await gate.passage()
        node = core.node(bind.node)
        try:
            refusal = None
            if node and not bind.pinned:
                refusal = await self._volumes.prepare(bind.uid, bind.resident, node, is_open)
            refusal = refusal or await bind_pod(self._kube, bind, is_open)
            await gate.passage()
            seen = self._pods.get(bind.namespace, bind.name)
            if offers.has_lapsed(bind) and not (seen and seen.spec.node_name):
                return
            if refusal and await is_open():
                gate.at_once(partial(core.bind_refused, bind.uid, refusal))
            self._binds[metrics.REFUSED if refusal else metrics.BOUND] += 1
        except Exception as error:
            if not isinstance(error, UnavailableError | PreconditionError):
                log.exception("can't bind a pod", pod=f"{bind.namespace}/{bind.name}")
            if await is_open():
                gate.at_once(partial(core.bind_abandoned, bind.uid, str(error)))
            self._binds[metrics.ABANDONED] += 1
        self._stirred.set()

    async def _remove(self, removal: Removal) -> None:
        assert self._kube is not None

        async def is_live() -> bool:
            await self._gate.passage()
            return self.core.is_live(removal.uid)

        with contained("Pod", f"{removal.namespace}/{removal.name}"):
            await remove_pod(self._kube, removal, is_live)
