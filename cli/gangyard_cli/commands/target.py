"""The flags that say which Gangyard a command talks to."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gangyard_cli.addresses import ADMISSION
from gangyard_cli.commands.options import KubeContext
from gangyard_cli.reaching.login import Login
from gangyard_cli.reaching.route import Route

if TYPE_CHECKING:
    from gangyard.client import Client
    from gangyard.runtime.credentials import Credentials


@dataclass(frozen=True)
class Target:
    server: Annotated[
        str | None,
        Option(
            "--server",
            metavar="HOST:PORT",
            help=f"Where it runs.  [default: $GANGYARD_SERVER, {ADMISSION}, or the cluster's]",
        ),
    ] = None
    kubeconfig: Annotated[
        Path | None, Option("--kubeconfig", metavar="FILE", help="Use this cluster's Gangyard.")
    ] = None
    context: KubeContext = None
    ca_file: Annotated[
        Path | None,
        Option(
            "--ca-file",
            metavar="FILE",
            help="Use TLS, and trust this CA.  [default: the cluster's, or $GANGYARD_CA_FILE]",
        ),
    ] = None
    token_file: Annotated[
        Path | None,
        Option(
            "--token-file",
            metavar="FILE",
            help="Your token.  [default: $GANGYARD_TOKEN_FILE, $GANGYARD_TOKEN, or the context's]",
        ),
    ] = None

    def namespace(self, given: str | None) -> str:
        return given or self._route.namespace()

    def connect(
        self, *, changes: bool = False, kinds: Callable[[], Iterable[object]] | None = None
    ) -> "Client":
        """`kinds` are those that the command is about, if the topology service may hold them."""

        @cache
        def topology_will_do() -> bool:
            from gangyard.manifests.kinds import TOPOLOGY_KINDS

            return kinds is not None and all(kind in TOPOLOGY_KINDS for kind in kinds())

        return self._route.client(self._route.address(changes, "", topology_will_do))

    def connect_to_topology(self, *, changes: bool = False) -> "Client":
        from gangyard.topology.v1.topology_pb2 import DESCRIPTOR

        service = DESCRIPTOR.services_by_name["TopologyService"].full_name
        return self._route.client(self._route.address(changes, service, lambda: True))

    def address(self, *, changes: bool = False) -> str:
        """Admission's, for a command that opens its own channel."""
        return self._route.address(changes, "", lambda: False)

    def credentials(self) -> "Credentials":
        """Those for `address`, which must have been called."""
        return self._route.credentials()

    @cached_property
    def _route(self) -> Route:
        return Route(
            self.server, self.kubeconfig, self.context, Login(self.ca_file, self.token_file)
        )


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Offers a command's first parameter, its Target, as one flag for each field."""
    flags = [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in inspect.signature(Target).parameters.values()
    ]
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(Target(**{flag.name: arguments.pop(flag.name) for flag in flags}), **arguments)

    run.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
    return run
