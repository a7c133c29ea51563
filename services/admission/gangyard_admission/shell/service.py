"""The admission service: the engine, one of the two backends, and the gRPC face."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import grpc

from gangyard.admission.v1 import (
    admission_pb2,
    admission_pb2_grpc,
    differences_pb2,
    differences_pb2_grpc,
    maintenance_pb2,
    maintenance_pb2_grpc,
    overview_pb2,
    overview_pb2_grpc,
    usage_pb2,
    usage_pb2_grpc,
)
from gangyard.kube.client import Kube
from gangyard.kube.lease import Election
from gangyard.manifests import ManifestFile
from gangyard.model.settings import Settings
from gangyard.model.workloads import Workload
from gangyard.ports import MirrorPort, PlacementPort, TopologyPort
from gangyard.runtime.series import Source
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.audit.rounds import Audit
from gangyard_admission.shell.backend import Backend
from gangyard_admission.shell.embedded.backend import EmbeddedBackend
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.maintenance.servicer import MaintenanceServicer
from gangyard_admission.shell.metrics.source import AdmissionMetrics
from gangyard_admission.shell.overview.servicer import OverviewServicer
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.servicer import AdmissionServicer
from gangyard_admission.shell.shadow.differences.servicer import DifferenceServicer
from gangyard_admission.shell.usage.keeper import Keeper
from gangyard_admission.shell.usage.servicer import UsageServicer

if TYPE_CHECKING:
    from gangyard_admission.shell.life_cycle.sender import EventSender
    from gangyard_admission.shell.shadow.differences.watcher import Watcher
    from gangyard_admission.shell.webhook import WebhookOptions, WebhookPort


class AdmissionService:
    """A `Service`. Nothing is read or opened before `run`."""

    names: Sequence[str] = (
        admission_pb2.DESCRIPTOR.services_by_name["AdmissionService"].full_name,
        maintenance_pb2.DESCRIPTOR.services_by_name["MaintenanceService"].full_name,
        usage_pb2.DESCRIPTOR.services_by_name["UsageService"].full_name,
        overview_pb2.DESCRIPTOR.services_by_name["OverviewService"].full_name,
        differences_pb2.DESCRIPTOR.services_by_name["DifferenceService"].full_name,
    )

    def __init__(
        self,
        engine: Engine,
        published: Published,
        backend: Backend,
        topology: TopologyPort,
        placement: PlacementPort,
    ) -> None:
        self.ready = asyncio.Event()
        self.engine = engine
        self.backend = backend
        self.keeper = Keeper(engine, published, backend.ledger_shelf)
        self.audit = Audit(engine, placement)
        self.metrics = AdmissionMetrics(engine, published, backend.loaded, self.keeper, self.audit)
        self.metric_sources: list[Source] = [self.metrics.read]
        self._differences: Watcher | None = None
        self._published = published
        self._maintenance = MaintenanceServicer(engine, backend, topology, placement)

    @classmethod
    def embedded(
        cls,
        settings: Settings,
        placement: PlacementPort,
        topology: TopologyPort,
        data_dir: Path,
        files: Sequence[ManifestFile] = (),
    ) -> Self:
        """Applies `files` at the start, and passes their Nodes and Topologies to `topology`."""
        engine = Engine(AdmissionCore(settings), placement, has_pods=False)
        published = Published(str(engine.epoch))
        backend = EmbeddedBackend(engine, published, topology, data_dir, files)
        return cls(engine, published, backend, topology, placement)

    @classmethod
    def kubernetes(
        cls,
        settings: Settings,
        placement: PlacementPort,
        topology: TopologyPort,
        kube: Kube,
        files: Sequence[ManifestFile],
        install: bool,
        webhook: "WebhookPort | WebhookOptions",
        election: Election | None = None,
    ) -> Self:
        # Imported late: the webhook's cryptography would slow the start of embedded mode.
        from gangyard_admission.shell.kubernetes_backend import KubernetesBackend

        engine = Engine(AdmissionCore(settings), placement, has_pods=True, election=election)
        published = Published(str(engine.epoch))
        backend = KubernetesBackend(
            engine, published, kube, files=files, install=install, webhook=webhook
        )
        service = cls(engine, published, backend, topology, placement)
        service.audit.searches += backend.audit_searches
        return service

    @classmethod
    def shadow(
        cls, settings: Settings, placement: MirrorPort, topology: TopologyPort, kube: Kube
    ) -> Self:
        """Follows what Kueue or Volcano decides, through a read-only client."""
        from gangyard_admission.core.mirror import MirrorCore
        from gangyard_admission.shell.shadow.backend import ShadowBackend
        from gangyard_admission.shell.shadow.differences.watcher import Watcher

        core = MirrorCore(settings)
        engine = Engine(core, placement, has_pods=True, decides=False)
        # A line such as "evicting" would read as our own doing.
        published = Published(str(engine.epoch), logs=False)
        backend = ShadowBackend(engine, core, published, placement, kube)
        service = cls(engine, published, backend, topology, placement)
        watcher = Watcher(engine, placement, backend.mirror, backend.blind_spots.lost)
        service._differences = watcher
        service.metric_sources += watcher.read_metrics, backend.blind_spots.read_metrics
        return service

    def register(self, server: grpc.aio.Server) -> None:
        servicer = AdmissionServicer(self.engine, self._published, self.backend)
        admission_pb2_grpc.add_AdmissionServiceServicer_to_server(servicer, server)
        maintenance_pb2_grpc.add_MaintenanceServiceServicer_to_server(self._maintenance, server)
        usage_pb2_grpc.add_UsageServiceServicer_to_server(UsageServicer(self.keeper), server)
        overviews = OverviewServicer(self.engine, self._published)
        overview_pb2_grpc.add_OverviewServiceServicer_to_server(overviews, server)
        differences = DifferenceServicer(self._differences)
        differences_pb2_grpc.add_DifferenceServiceServicer_to_server(differences, server)

    async def run(self) -> None:
        events = self._event_sender()
        async with asyncio.TaskGroup() as group:
            group.create_task(self.backend.run())
            # A pass before everything is loaded would hand out quota that is already held.
            await self.backend.loaded.wait()
            await self.keeper.open()
            group.create_task(self.keeper.run())
            group.create_task(self.engine.run(self._persist))
            if events:  # Only now is it certain that no other process has the job.
                group.create_task(events.run())
            await self.engine.synced.wait()
            group.create_task(self.audit.run())
            if self._differences:
                group.create_task(self._differences.run())
            self.ready.set()

    async def drain(self) -> None:
        await self.engine.decided()
        await self.backend.drain()

    def _persist(self, changes: list[Workload]) -> None:
        self.keeper.follow_quotas()
        self.backend.persist(changes)

    def _event_sender(self) -> "EventSender | None":
        kafka = self.engine.core.settings.kafka
        if not (kafka and kafka.workload_topic):
            return None
        # Imported late: aiokafka would slow every start.
        from gangyard_admission.shell.life_cycle.sender import EventSender

        sender = EventSender(kafka, self.engine.epoch)
        self._published.listeners.append(sender.hear)
        return sender
