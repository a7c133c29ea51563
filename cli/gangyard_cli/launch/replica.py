"""One of a cluster's replicas of admission, placement or both: it stands by until it leads."""

import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from gangyard.errors import first_failure
from gangyard.kube.advert import ADDRESS_ANNOTATION, WEBHOOK_ANNOTATION, address_to_dial, advertise
from gangyard.kube.client import Kube
from gangyard.kube.crds import refuse_live_peers
from gangyard.kube.lease import Election, host_of_holder
from gangyard.model.settings import Settings
from gangyard.runtime.relay import relaying
from gangyard.runtime.series import Kind, Readings, Series
from gangyard.runtime.sockets import Address, joined, listen
from gangyard_cli import addresses
from gangyard_cli.launch.plan import Plan, Role
from gangyard_cli.launch.rehearsal import rehearse
from gangyard_cli.migration.at_start import park_leftovers, watching_for_peers

if TYPE_CHECKING:
    from gangyard_admission.shell.webhook import WebhookOptions, WebhookPort

LEADER = Series(
    "gangyard_leader", Kind.GAUGE, "Whether this replica leads the service", ("service",)
)
_SERVICES = {
    Role.ALL: ("admission", "placement"),
    Role.ADMISSION: ("admission",),
    Role.PLACEMENT: ("placement",),
}


class Replica:
    def __init__(self, plan: Plan, settings: Settings, kube: Kube, advert: dict[str, str]) -> None:
        """`advert` annotates the Leases. The addresses are filled in once the ports are known."""
        self.election = Election(kube, _SERVICES[plan.role])
        self._plan, self._settings, self._kube, self._advert = plan, settings, kube, advert
        self._webhook: WebhookPort | None = None

    def webhook(self, options: "WebhookOptions") -> "WebhookPort | WebhookOptions":
        """A port that all replicas share is open from the start; any other, only while it leads."""
        from gangyard_admission.shell.webhook import WebhookPort

        if options.is_shared:
            self._webhook = WebhookPort(options, partial(self._leader, WEBHOOK_ANNOTATION))
        return self._webhook or options

    @asynccontextmanager
    async def leading(self, on_standing: Callable[[], None]) -> AsyncIterator[str]:
        """Yields the address to listen on. While renewals fail, nothing is written."""
        await refuse_live_peers(self._kube, with_dry_run=self._plan.role is not Role.PLACEMENT)
        await rehearse(self._kube, _SERVICES[self._plan.role], self._settings, self._plan.install)
        try:
            async with self._elected(on_standing) as address:
                yield address
        except ExceptionGroup as failures:
            raise first_failure(failures) from None

    @asynccontextmanager
    async def _elected(self, on_standing: Callable[[], None]) -> AsyncIterator[str]:
        plan, advert = self._plan, self._advert
        async with AsyncExitStack() as stack:
            host, port = addresses.split("--listen", plan.listen)
            listener = stack.enter_context(listen([(host, port)], "listen"))
            port = listener.getsockname()[1]
            told_host, told_port = plan.advertised or (host, port)
            advert.update(advertise(joined(told_host, told_port), plan.in_cluster))
            advert[WEBHOOK_ANNOTATION] = ""
            if self._webhook:
                await stack.enter_async_context(self._webhook.opened())
                own_host, own_port = self._webhook.listening
                own_host = told_host if plan.advertised else own_host
                advert[WEBHOOK_ANNOTATION] = joined(own_host, own_port)
            if plan.role is not Role.PLACEMENT:
                await park_leftovers(self._kube, plan)
                stack.enter_context(watching_for_peers(self._kube))
            async with relaying(listener, partial(self._leader, ADDRESS_ANNOTATION)):
                on_standing()
                await stack.enter_async_context(self.election.won(advert))
            stack.enter_context(self._kube.guarding_writes(self.election.require))
            yield joined(host, port)

    async def read_metrics(self) -> Readings:
        readings, leads = Readings(), bool(self.election.epoch) and not self.election.is_in_doubt
        for service in _SERVICES[self._plan.role]:
            readings.add(LEADER, (service,), leads)
        return readings

    def _leader(self, annotation: str) -> Address | None:
        """After a crash and a restart, the Lease still gives this very address."""
        if not (lease := self.election.rival):
            return None
        address = address_to_dial(lease, annotation)
        is_here = host_of_holder(lease["spec"]["holderIdentity"]) == socket.gethostname()
        own_host, _, own_port = self._advert[annotation].rpartition(":")
        told = lease["metadata"].get("annotations", {}).get(annotation)
        if own_host in ("0.0.0.0", "[::]"):
            return None if is_here and address and address[1] == int(own_port) else address
        return None if told == self._advert[annotation] else address
