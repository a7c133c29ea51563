"""The Kubernetes source: a cluster's Nodes and Kueue Topologies."""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec
import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.manifests import KINDS, Json
from gangyard_topology.shell.publisher import NODE, TOPOLOGY, Publisher

log = structlog.get_logger()

COALESCE_SECONDS = 0.02
VERSION_CHECK_SECONDS = 3.0


# These structs leave out all that a heartbeat changes, so a heartbeat compares equal.
class _Metadata(msgspec.Struct):
    name: str
    labels: dict[str, str] = {}


class _NodeSpec(msgspec.Struct):
    taints: list[Json] = []
    unschedulable: bool = False


class _Condition(msgspec.Struct):
    type: str
    status: str


class _NodeStatus(msgspec.Struct):
    allocatable: dict[str, str] = {}
    conditions: list[_Condition] | None = None


class _Node(msgspec.Struct):
    metadata: _Metadata
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class _Topology(msgspec.Struct):
    metadata: _Metadata
    spec: Json = {}


class ClusterObjects:
    def __init__(self, publisher: Publisher, kube: Kube) -> None:
        self._publisher = publisher
        self._kube = kube
        self._changed = asyncio.Event()
        self._topologies: dict[str, _Topology] = {}
        self._topologies_synced = asyncio.Event()

    async def run(self, on_loaded: Callable[[], None]) -> None:
        nodes = Informer(self._kube, api_path("v1", "nodes"), _Node, partial(self._stage, NODE))
        async with asyncio.TaskGroup() as group:
            group.create_task(nodes.run())
            group.create_task(self._follow_topologies())
            await nodes.synced.wait()
            await self._topologies_synced.wait()
            on_loaded()
            while True:
                await self._changed.wait()
                await asyncio.sleep(COALESCE_SECONDS)
                self._changed.clear()
                self._publisher.publish()

    def _stage(
        self, kind: str, old: _Node | _Topology | None, new: _Node | _Topology | None
    ) -> None:
        if new == old:
            return
        if new:
            head = {"apiVersion": KINDS[kind].api_version, "kind": kind}
            self._publisher.stage_accepted(head | msgspec.to_builtins(new))
        elif old:
            self._publisher.stage(kind, old.metadata.name, None)
        self._changed.set()

    def _stage_topology(self, old: _Topology | None, new: _Topology | None) -> None:
        if new:
            self._topologies[new.metadata.name] = new
        elif old:
            del self._topologies[old.metadata.name]
        self._stage(TOPOLOGY, old, new)

    async def _follow_topologies(self) -> None:
        """Follows one version at a time: a second might need a conversion webhook that is down."""
        served = await self._served_path()
        while True:
            path = served
            async with asyncio.TaskGroup() as group:
                following = group.create_task(self._follow_version(path))
                while served == path:
                    await asyncio.sleep(VERSION_CHECK_SECONDS)
                    served = await self._served_path()
                following.cancel()

    async def _follow_version(self, path: str | None) -> None:
        if path is None:
            self._drop_topologies_except(set())
            return
        # Not `optional`: if this version is withdrawn, the trees stay until the next has synced.
        informer = Informer(self._kube, path, _Topology, self._stage_topology)
        async with asyncio.TaskGroup() as group:
            group.create_task(informer.run())
            await informer.synced.wait()
            self._drop_topologies_except({topology.metadata.name for topology in informer})

    def _drop_topologies_except(self, present: set[str]) -> None:
        for name in self._topologies.keys() - present:
            self._stage_topology(self._topologies[name], None)
        self._topologies_synced.set()

    async def _served_path(self) -> str | None:
        """The collection in the newest version that is served; None without the CRD."""
        kind = KINDS[TOPOLOGY]
        # A CRD that moves to a newer version between two probes would seem to serve none.
        for version in (*kind.api_versions, *kind.api_versions[:-1]):
            if await self._exists(path := api_path(version, kind.plural)):
                return path
        return None

    async def _exists(self, path: str) -> bool:
        while True:
            try:
                await self._kube.call("GET", path, params={"limit": "1"}, lazy=True)
                return True
            except (ApiError, UnavailableError) as error:
                if isinstance(error, ApiError) and error.status == 404:
                    return False
                log.warning("can't list Topologies", path=path, error=str(error))
            await asyncio.sleep(VERSION_CHECK_SECONDS)
