"""The Kubernetes source: a cluster's Nodes, Topologies, HyperNodes, and reports on nodes."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gangyard.kube.client import Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.manifests import KINDS
from gangyard.manifests.cards import DEVICE_CONFIG
from gangyard_topology.core.closures import Closures
from gangyard_topology.shell import projections
from gangyard_topology.shell.cluster_closures import ClosureMap
from gangyard_topology.shell.cordons import Cordons
from gangyard_topology.shell.optional_kind import OptionalKind
from gangyard_topology.shell.outages import Outages
from gangyard_topology.shell.projections import Projection
from gangyard_topology.shell.publisher import HYPERNODE, NODE, TOPOLOGY, Publisher

COALESCE_SECONDS = 0.02

_REPORT_KINDS: dict[str, type[Projection]] = {
    "NodeResourceTopology": projections.ResourceTopology,
    "Numatopology": projections.Spec,
    "DeviceClass": projections.Spec,
    "ResourceSlice": projections.Spec,
}
# Where the device plugin looks. A ConfigMap of that name anywhere else is just a tenant's.
_DEVICE_CONFIG_NAMESPACES = ("kube-system", "volcano-system")


class ClusterObjects:
    def __init__(self, publisher: Publisher, kube: Kube) -> None:
        self._publisher = publisher
        self._kube = kube
        self._changed = asyncio.Event()
        self._closures = ClosureMap(kube, self._stage_closures)
        self._cordons = Cordons(publisher, kube, self._closures.stored)
        publisher.on_delta(lambda _: self._cordons.aim())

    async def run(self, on_loaded: Callable[[], None]) -> None:
        followers = self._followers()
        async with asyncio.TaskGroup() as group:
            for follower in followers:
                group.create_task(follower.run())
            for follower in followers:
                await follower.synced.wait()
            self._closures.refuse_newer()
            self._publish()
            if not self._kube.is_read_only:
                group.create_task(self._cordons.run())
            on_loaded()
            while True:
                await self._changed.wait()
                await asyncio.sleep(COALESCE_SECONDS)
                self._changed.clear()
                self._publish()

    async def change_closures(self, change: Callable[[Closures], Closures]) -> None:
        await self._closures.change(change)
        self._publish()

    async def nodes_lagging(self, nodes: Sequence[str]) -> dict[str, str]:
        lagging = await self._cordons.lagging(nodes)
        self._publish()
        return lagging

    def _publish(self) -> None:
        self._publisher.publish()
        self._cordons.aim()  # The closure of a supernode that does not exist makes no delta.

    def _followers(self) -> list[Informer[Any] | OptionalKind[Any]]:
        kube, outages = self._kube, Outages(self._stage_outage)
        return [
            Informer(
                kube,
                api_path("v1", "nodes"),
                projections.Node,
                self._stage_node,
                on_outage=partial(outages.report, NODE),
            ),
            self._closures.informer,
            *(
                OptionalKind(
                    kube, KINDS[kind], projections.Spec, partial(self._stage, kind), outages
                )
                for kind in (TOPOLOGY, HYPERNODE)
            ),
            *(
                OptionalKind(kube, KINDS[kind], projection, partial(self._stage, kind))
                for kind, projection in _REPORT_KINDS.items()
            ),
            *(
                Informer(
                    kube,
                    api_path("v1", "configmaps", namespace),
                    projections.ConfigMap,
                    partial(self._stage, "ConfigMap"),
                    params={"fieldSelector": f"metadata.name={DEVICE_CONFIG}"},
                )
                for namespace in _DEVICE_CONFIG_NAMESPACES
            ),
        ]

    def _stage_outage(self, reason: str) -> None:
        self._publisher.stage_outage(reason)
        self._changed.set()

    def _stage_closures(self, closures: Closures) -> None:
        self._publisher.stage_closures(closures)
        self._changed.set()

    def _stage_node(self, old: projections.Node | None, new: projections.Node | None) -> None:
        if new != old and (node := new or old):
            self._cordons.note(node.metadata.name, new)
            self._stage(NODE, old, new)

    def _stage(self, kind: str, old: Projection | None, new: Projection | None) -> None:
        if new == old:
            return
        metadata = (new or old).metadata  # type: ignore[union-attr]
        key = f"{metadata.namespace}/{metadata.name}".removeprefix("/")
        if new:
            head = {"apiVersion": KINDS[kind].api_version, "kind": kind}
            self._publisher.stage_accepted(key, head | new.body())
        else:
            self._publisher.stage(kind, key, None)
        self._changed.set()
