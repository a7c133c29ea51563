"""Decides, once for each command, between an address, a cluster and this machine's default."""

import os
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gangyard.errors import GangyardError, PreconditionError, UnavailableError
from gangyard_cli import addresses, invocation, terminal
from gangyard_cli.reaching import connection
from gangyard_cli.reaching.connection import await_start
from gangyard_cli.reaching.login import Login

if TYPE_CHECKING:
    from gangyard.client import Client
    from gangyard.kube.advert import Advert
    from gangyard.runtime.credentials import Credentials
    from gangyard_cli.reaching.discovery import Cluster

# What `gangyard up &` has for opening its port, before the default kubeconfig is even read.
HEAD_START_SECONDS = 3.0
_GUESS_SECONDS = 3.0


class Route:
    """A `hasty` one waits for nothing, and never guesses at a cluster."""

    def __init__(
        self,
        server: str | None,
        kubeconfig: Path | None,
        context: str | None,
        login: Login,
        hasty: bool = False,
    ) -> None:
        self._login = login
        self._patience = 0 if hasty else connection.PATIENCE_SECONDS
        self._cluster: Cluster | None = None
        self._server = self._address = ""
        self._guess: Advert | None = None
        from_environment = os.environ.get("GANGYARD_SERVER")
        if server is not None:
            self._server = addresses.checked("--server", server)
        elif kubeconfig or context:
            self._cluster = _cluster(kubeconfig, context)
        elif from_environment:
            self._server = addresses.checked("$GANGYARD_SERVER", from_environment)
        elif invocation.is_plugin():
            self._cluster = _cluster(None, None)

    def namespace(self) -> str:
        if not (self._server or self._cluster or self._address):
            self._look_around("", lambda: False)
        return self._cluster.namespace if self._cluster else "default"

    def address(self, changes: bool, service: str, topology_will_do: Callable[[], bool]) -> str:
        if not (self._server or self._cluster or self._address):
            self._look_around(service, topology_will_do, changes)
        if self._cluster and self._guess and changes:
            raise PreconditionError(
                f"nothing listens at {addresses.ADMISSION}. The cluster of the current context has "
                "a Gangyard, but changing it takes a flag: "
                f"add --context {shlex.quote(self._cluster.context)}"
            )
        if not self._address and self._cluster:
            self._address = self._reach(self._cluster, service)
        elif not self._address:
            self._address = await_start(
                [self._server], self.credentials(), self._patience, service
            ).address
        return self._address

    def credentials(self) -> "Credentials":
        return self._login.credentials(self._cluster.credentials if self._cluster else None)

    def client(self, address: str, **options: float) -> "Client":
        from gangyard.client import Client

        own = self.credentials()
        return Client(address, ca=own.ca, token=own.token, server_name=own.server_name, **options)

    def _reach(self, cluster: "Cluster", service: str) -> str:
        if self._guess:
            terminal.note(
                f"Nothing listens at {addresses.ADMISSION}; reading from the cluster of context "
                f"{cluster.context!r}."
            )
        address = cluster.address(self._guess or cluster.advert(self._patience))
        listens = await_start([address], self.credentials(), self._patience, service).listens
        # A hasty check may end before a distant pod has answered.
        if cluster.tunnel and self._patience and not listens:
            cause = cluster.tunnel.failure or "nothing answers there"
            raise UnavailableError(f"the port-forward to Gangyard's pod failed: {cause}")
        return address

    def _look_around(
        self, service: str, topology_will_do: Callable[[], bool], changes: bool = False
    ) -> None:
        """This machine comes first, both before and after the look at the default kubeconfig."""
        deadline = time.monotonic() + self._patience

        def local(seconds: float, announce: bool) -> connection.Probe:
            candidates = addresses.ADMISSION, addresses.TOPOLOGY
            return await_start(
                candidates, self.credentials(), seconds, service, topology_will_do, announce
            )

        head_start = self._patience if changes else min(HEAD_START_SECONDS, self._patience)
        failed_login = None
        if self._patience and not local(head_start, announce=True).listens:
            from gangyard.kube.kubeconfig import LoginError

            try:
                cluster = _cluster(None, None)
                advert = cluster.advert(0, _GUESS_SECONDS)
            except LoginError as error:
                failed_login = error
            except GangyardError:
                pass  # Then that is no cluster with a Gangyard for this user.
            else:
                if not local(0, announce=False).listens:
                    self._cluster, self._guess = cluster, advert
                    return
        probe = local(deadline - time.monotonic(), announce=False)
        if failed_login and not probe.listens:
            raise UnavailableError(f"nothing listens at {addresses.ADMISSION}, and {failed_login}")
        self._address = probe.address if probe.listens else addresses.ADMISSION


def _cluster(kubeconfig: Path | None, context: str | None) -> "Cluster":
    from gangyard.kube.kubeconfig import default_kubeconfig
    from gangyard_cli.reaching.discovery import Cluster

    return Cluster(kubeconfig or default_kubeconfig(), context)
