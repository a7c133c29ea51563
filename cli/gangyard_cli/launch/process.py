"""The life of a serving process, from its first log line to SIGTERM."""

import asyncio
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

import structlog
from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.manifests import ManifestFile
from gangyard.model.topology_settings import DiscoverySource, TopologySettings
from gangyard.runtime.credentials import ANONYMOUS
from gangyard.runtime.garbage import collect_old_garbage, spare_old_objects
from gangyard.runtime.metrics import serving_metrics
from gangyard.runtime.server import serving
from gangyard.runtime.telemetry import configure_logs, configure_tracing
from gangyard.runtime.tls import CA_ANNOTATION, Identity, TlsFolder
from gangyard_cli.dashboard.listener import bind, serving_dashboard
from gangyard_cli.inputs import Given, load_given, load_manifests
from gangyard_cli.launch.assembly import Assembly
from gangyard_cli.launch.plan import Plan, Role
from gangyard_cli.migration.at_start import tell_what_is_installed

log = structlog.get_logger()

_IDENTITIES = {Role.PLACEMENT: Identity.PLACEMENT, Role.TOPOLOGY: Identity.TOPOLOGY}


def run(plan: Plan) -> None:
    given = load_given(plan.config, plan.fair_sharing, plan.role is not Role.TOPOLOGY)
    given = given._replace(settings=replace(given.settings, separates_tenants=plan.authenticates))
    if not plan.has_cluster and plan.role in (Role.ALL, Role.TOPOLOGY):
        _refuse_cluster_settings(given.settings.topology)
    configure_logs(plan.log_level)
    configure_tracing(plan.role)
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve(plan, given, load_manifests(plan.files)))
    log.info("stopped")


def _refuse_cluster_settings(settings: TopologySettings) -> None:
    if settings.hypernode_trees is not None or settings.labelled_trees is not None:
        raise InvalidInputError(
            "topology.outputs are written to a cluster: give --kubeconfig or --in-cluster"
        )
    if any(isinstance(each, DiscoverySource) and each.config_map for each in settings.sources):
        raise InvalidInputError(
            "topology.sources: Volcano's ConfigMap is in a cluster: "
            "give --kubeconfig, --in-cluster or a file"
        )


async def _advertise_ca(tls: TlsFolder, advert: dict[str, str]) -> None:
    async for ca in tls.ca_changes():
        advert[CA_ANNOTATION] = ca.decode()


def _from_here(address: str) -> str:
    """A port that is open on every interface, as this machine reaches it."""
    host, _, port = address.rpartition(":")
    return f"{ {'0.0.0.0': '127.0.0.1', '[::]': '[::1]'}.get(host, host) }:{port}"


class _Signals:
    """Takes over SIGINT and SIGTERM for the current task."""

    def __init__(self) -> None:
        self.ready, self.stopping = asyncio.Event(), asyncio.Event()
        self.is_serving = False
        self._task = asyncio.current_task()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)

    def _stop(self) -> None:
        # A process that still waits for its peers has no calls to finish. A second signal
        # hurries one that has.
        if self._task and (not self.is_serving or self.stopping.is_set()):
            self._task.cancel()
        self.ready.clear()
        self.stopping.set()


def _dashboard(
    port: socket.socket, address: str, tls: TlsFolder | None
) -> AbstractAsyncContextManager[str]:
    trust = tls.trusting(Identity.ADMISSION) if tls else ANONYMOUS
    return serving_dashboard(port, _from_here(address), trust, tls.ssl_context() if tls else None)


async def _serve(plan: Plan, given: Given, files: Sequence[ManifestFile]) -> None:
    signals = _Signals()
    identity = _IDENTITIES.get(plan.role, Identity.ADMISSION)
    tls = TlsFolder(plan.tls_dir, identity) if plan.tls_dir else None
    async with AsyncExitStack() as stack:
        port = stack.enter_context(bind(plan.dashboard_choices)) if plan.role is Role.ALL else None
        advert = {CA_ANNOTATION: tls.current().ca.decode() if tls else ""}
        if tls:
            stack.callback(asyncio.create_task(_advertise_ca(tls, advert)).cancel)
        assembly = Assembly(plan, given, files, stack, advert, tls)
        services = await assembly.build()
        guard = assembly.guard()
        replica = assembly.replica
        sources, later = assembly.metric_sources, assembly.service_metrics

        def is_ready() -> bool:
            return signals.ready.is_set() and not (replica and replica.election.is_in_doubt)

        metrics = serving_metrics(plan.metrics_choices, sources, is_ready)
        del files, assembly  # The services let go of them once they are applied.
        spare_old_objects()
        stack.callback(asyncio.create_task(collect_old_garbage()).cancel)
        log.info("starting", listen=plan.listen)
        log.info("serving metrics", address=await stack.enter_async_context(metrics))
        # A replica is ready before it leads: the first leader needs its Service to register.
        listen = plan.listen
        if replica:
            listen = await stack.enter_async_context(replica.leading(signals.ready.set))
        sources += later
        server = serving(listen, services, tls=tls, guard=guard, read_only=plan.shadow)
        address = await stack.enter_async_context(server)
        signals.is_serving = True
        signals.ready.set()
        if plan.install and plan.kubeconfig and plan.role in (Role.ALL, Role.ADMISSION):
            tell_what_is_installed(plan.kubeconfig)
        lines = [f"listening on {address}"]
        if port:
            url = await stack.enter_async_context(_dashboard(port, address, tls))
            lines.append(f"dashboard on {url}")
        # In one write, since a reader may close the pipe after the first line.
        sys.stdout.write("".join(f"{line}\n" for line in lines))
        sys.stdout.flush()
        await signals.stopping.wait()
