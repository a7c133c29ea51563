"""The topology service: a source of nodes and trees, published in process and over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, Self

import grpc

from gangyard.common.v1.common_pb2 import AppliedObject
from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube
from gangyard.manifests import Document, Json, ManifestFile
from gangyard.model.settings import Settings
from gangyard.model.topology import TopologyUpdate
from gangyard.runtime.clock import new_epoch
from gangyard.topology.v1 import topology_pb2, topology_pb2_grpc
from gangyard_topology.shell.applied import AppliedObjects
from gangyard_topology.shell.closing import ClosureKeeper, set_closure
from gangyard_topology.shell.cluster import ClusterObjects
from gangyard_topology.shell.outputs import Outputs
from gangyard_topology.shell.publisher import Publisher
from gangyard_topology.shell.servicer import TopologyServicer
from gangyard_topology.shell.sources.runner import Sources

_DEFAULTS = Settings()


class Source(ClosureKeeper, Protocol):
    async def run(self, on_loaded: Callable[[], None]) -> None:
        """Stages all that exists, calls `on_loaded`, then publishes changes until cancelled."""


class Follower(Protocol):
    async def run(self) -> None:
        """Follows the open publisher until cancelled, and never raises for an outage."""


class TopologyService:
    """A `Service` and a `TopologyPort`. Nothing is read or opened before `run`."""

    names: Sequence[str] = (topology_pb2.DESCRIPTOR.services_by_name["TopologyService"].full_name,)

    def __init__(
        self,
        publisher: Publisher,
        source: Source,
        settings: Settings = _DEFAULTS,
        kube: Kube | None = None,
        data_dir: Path | None = None,
    ) -> None:
        self.ready = asyncio.Event()
        self._publisher = publisher
        self._source = source
        self._settings = settings
        self._kube = kube
        self._data_dir = data_dir

    @classmethod
    def embedded(
        cls, data_dir: Path, files: Sequence[ManifestFile] = (), settings: Settings = _DEFAULTS
    ) -> Self:
        """Applies the objects of `TOPOLOGY_KINDS` in `files` at the start, and skips others."""
        publisher = Publisher(new_epoch())
        return cls(publisher, AppliedObjects(publisher, data_dir, files), settings, None, data_dir)

    @classmethod
    def kubernetes(
        cls, kube: Kube, settings: Settings = _DEFAULTS, data_dir: Path | None = None
    ) -> Self:
        """`data_dir` keeps only sources' last good answers."""
        publisher = Publisher(new_epoch())
        return cls(publisher, ClusterObjects(publisher, kube), settings, kube, data_dir)

    def register(self, server: grpc.aio.Server) -> None:
        servicer = TopologyServicer(self._publisher, self._applied, self._source)
        topology_pb2_grpc.add_TopologyServiceServicer_to_server(servicer, server)

    async def run(self) -> None:
        loaded = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._source.run(loaded.set))
            await loaded.wait()
            if configured := self._settings.topology.sources:
                sources = Sources(self._publisher, configured, self._kube, self._data_dir)
                group.create_task(sources.run(self._open))
                await self.ready.wait()
            else:
                self._open()
            for follower in self._followers():
                group.create_task(follower.run())

    async def watch(self) -> AsyncIterator[TopologyUpdate]:
        await self.ready.wait()
        async for update in self._publisher.watch():
            yield update

    async def apply(self, objects: Sequence[Json]) -> list[AppliedObject]:
        await self.ready.wait()
        applied, _ = await self._applied().apply([Document(body) for body in objects])
        return applied

    async def delete(self, kind: str, name: str) -> None:
        await self.ready.wait()
        await self._applied().delete(kind, name)

    async def objects(self, kind: str) -> list[Json]:
        await self.ready.wait()
        return [body async for body in self._applied().bodies(kind)]

    async def set_closure(
        self, request: topology_pb2.SetClosureRequest
    ) -> topology_pb2.SetClosureResponse:
        await self.ready.wait()
        return await set_closure(self._publisher, self._source, request)

    def _followers(self) -> Iterator[Follower]:
        if self._kube and not self._kube.is_read_only:
            yield Outputs(self._publisher, self._kube, self._settings.topology)
        if (kafka := self._settings.kafka) and kafka.topology_topic:
            from gangyard_topology.shell.kafka.feed import KafkaFeed  # It loads aiokafka.

            yield KafkaFeed(kafka, self._publisher.watch)

    def _open(self) -> None:
        self._publisher.open()
        self.ready.set()

    def _applied(self) -> AppliedObjects:
        if not isinstance(self._source, AppliedObjects):
            raise PreconditionError(
                "Nodes and Topologies come from the Kubernetes cluster here: use kubectl"
            )
        return self._source
