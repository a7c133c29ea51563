"""Builds a process's services, and connects them directly or through gRPC proxies."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

from gangyard.access.guard import Guard
from gangyard.access.reviews import KubernetesReviews
from gangyard.access.rights import Authority
from gangyard.access.token_file import TokenFile
from gangyard.kube.client import Kube, connect
from gangyard.kube.crds import install_hypernode_crd
from gangyard.kube.kubeconfig import InCluster
from gangyard.manifests import ManifestFile
from gangyard.ports import PlacementPort, TopologyPort
from gangyard.remote.placement import RemotePlacement
from gangyard.remote.topology import RemoteTopology
from gangyard.remote.topology_relay import TopologyRelay
from gangyard.runtime.credentials import ANONYMOUS, Credentials
from gangyard.runtime.series import Source
from gangyard.runtime.server import Service
from gangyard.runtime.tls import Identity, TlsFolder
from gangyard_cli import terminal
from gangyard_cli.inputs import Given
from gangyard_cli.launch.plan import DEFAULT_DATA_DIR, DEFAULT_KUBE_QPS, Plan, Role
from gangyard_cli.launch.replica import Replica
from gangyard_cli.migration.at_start import settings_at_start


class Assembly:
    """Each service is imported only by the process that runs it. `stack` closes what is opened."""

    def __init__(
        self,
        plan: Plan,
        given: Given,
        files: Sequence[ManifestFile],
        stack: AsyncExitStack,
        advert: dict[str, str],
        tls: TlsFolder | None,
    ) -> None:
        """`advert` annotates the Leases. `service_metrics` mean nothing on a standby."""
        self._advert = advert
        self._tls = tls
        self._plan = plan
        self._given, self._settings = given, given.settings
        self._files = files
        self._stack = stack
        self._data_dir = plan.data_dir or DEFAULT_DATA_DIR
        self._kube: Kube | None = None
        self._services: list[Service] = []
        self.replica: Replica | None = None
        self.service_metrics: list[Source] = []
        self.metric_sources: list[Source] = [tls.read_metrics] if tls else []

    async def build(self) -> list[Service]:
        plan = self._plan
        if plan.has_cluster:
            has_sources = plan.role is not Role.ADMISSION and self._settings.topology.sources
            if plan.data_dir and not has_sources:
                terminal.warn(["--data-dir has no effect with a cluster and no topology.sources"])
            qps = DEFAULT_KUBE_QPS if plan.kube_qps is None else plan.kube_qps
            client = connect(plan.kubeconfig or InCluster(), qps, read_only=plan.shadow)
            self._kube = await self._stack.enter_async_context(client)
            if plan.role in (Role.ALL, Role.ADMISSION) and not plan.shadow:
                self._settings = await settings_at_start(self._kube, plan, self._given)
            if plan.role is not Role.TOPOLOGY and not plan.shadow:
                self.replica = Replica(plan, self._settings, self._kube, self._advert)
                self.metric_sources.append(self.replica.read_metrics)
        match plan.role:
            case Role.ALL if plan.shadow:
                await self._shadow()
            case Role.ALL:
                # Admission applies the files, nodes included, so a fault in any changes nothing.
                topology = self._topology(files=())
                self._admission(self._placement(topology), topology)
            case Role.ADMISSION:
                self._admission(self._remote_placement(), self._remote_topology())
                self._services.append(TopologyRelay(plan.topology, self._for(Identity.TOPOLOGY)))
            case Role.PLACEMENT:
                self._placement(self._remote_topology())
            case Role.TOPOLOGY:
                if self._kube and plan.install:
                    await install_hypernode_crd(self._kube)
                self._topology(self._files)
        return self._services

    def guard(self) -> Guard | None:
        """Call after `build`."""
        authority: Authority | None = None
        if self._plan.token_file:
            authority = TokenFile(self._plan.token_file, self._settings)
        elif self._plan.auth:
            assert self._kube
            authority = KubernetesReviews(self._kube)
        if not (authority or self._tls):
            return None
        return Guard(authority, self._tls.calling_service if self._tls else None, self._settings)

    def _topology(self, files: Sequence[ManifestFile]) -> TopologyPort:
        from gangyard_topology.shell.metrics import read_metrics
        from gangyard_topology.shell.service import TopologyService

        if self._kube:
            service = TopologyService.kubernetes(self._kube, self._settings, self._data_dir)
        else:
            service = TopologyService.embedded(self._data_dir, files, self._settings)
        self._services.append(service)
        self.service_metrics.append(partial(read_metrics, service))
        return service

    def _placement(self, topology: TopologyPort) -> PlacementPort:
        from gangyard_placement.shell.service import PlacementService

        service = PlacementService(topology, self._kube)
        self._services.append(service)
        self.service_metrics.append(service.read_metrics)
        return service

    def _admission(self, placement: PlacementPort, topology: TopologyPort) -> None:
        from gangyard_admission.shell.service import AdmissionService

        plan, settings, files = self._plan, self._settings, self._files
        if self._kube:
            from gangyard_admission.shell.webhook import WebhookOptions

            assert self.replica
            webhook = self.replica.webhook(
                WebhookOptions(
                    plan.webhook_url, plan.webhook_listen, plan.webhook_service, self._tls
                )
            )
            service = AdmissionService.kubernetes(
                settings,
                placement,
                topology,
                self._kube,
                files,
                plan.install,
                webhook,
                self.replica.election,
            )
        else:
            service = AdmissionService.embedded(
                settings, placement, topology, self._data_dir, files
            )
        self._services.append(service)
        self.service_metrics += service.metric_sources

    async def _shadow(self) -> None:
        from gangyard_admission.shell.service import AdmissionService
        from gangyard_cli.launch.shadow import prepare
        from gangyard_placement.shell.shadow import ShadowPlacement

        assert self._kube
        self._settings = await prepare(self._kube, self._given)
        topology = self._topology(files=())
        placement = ShadowPlacement(topology, self._kube)
        admission = AdmissionService.shadow(self._settings, placement, topology, self._kube)
        self._services += placement, admission
        self.service_metrics += placement.read_metrics, *admission.metric_sources

    def _for(self, peer: Identity) -> Credentials:
        return self._tls.as_peer_of(peer) if self._tls else ANONYMOUS

    def _remote_placement(self) -> PlacementPort:
        proxy = RemotePlacement(self._plan.placement, self._for(Identity.PLACEMENT))
        self._stack.push_async_callback(proxy.close)
        return proxy

    def _remote_topology(self) -> TopologyPort:
        proxy = RemoteTopology(self._plan.topology, self._for(Identity.TOPOLOGY))
        self._stack.push_async_callback(proxy.close)
        return proxy
