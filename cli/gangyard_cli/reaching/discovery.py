"""Finds a cluster's Gangyard from a kubeconfig alone."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from gangyard.errors import InvalidInputError, PreconditionError, UnavailableError
from gangyard.kube.advert import ADDRESS_ANNOTATION, ADMISSION_LEASE, Advert, read_advert
from gangyard.kube.client import ApiError, Kube, connect
from gangyard.kube.kubeconfig import find_context
from gangyard.kube.port_forward import Tunnel, forward_port
from gangyard.runtime.credentials import Credentials, stays_on_this_machine
from gangyard.runtime.sockets import is_loopback
from gangyard.runtime.tls import CA_ANNOTATION, Identity
from gangyard_cli import addresses, terminal

_LEASE = "the Lease kube-system/gangyard-admission"
_READ_SECONDS = 10.0
_PAUSE_SECONDS = 0.25
# Less than the margin by which a plugin's token is renewed before it ends.
_TOKEN_SECONDS = 5.0


class _ContextToken:
    """The kubeconfig's bearer token, which a credential plugin may replace."""

    def __init__(self, configuration: Any) -> None:
        self._configuration = configuration
        self._token, self._until = "", 0.0

    def __call__(self) -> str:
        if time.monotonic() >= self._until:
            with ThreadPoolExecutor(1) as thread:  # The caller's may be running an event loop.
                thread.submit(asyncio.run, self.refresh()).result()
        return self._token

    async def refresh(self) -> str:
        headers = (each["value"] for each in (await self._configuration.auth_settings()).values())
        scheme, _, token = next(headers, "").partition(" ")
        self._token = token if scheme.lower() == "bearer" else ""
        self._until = time.monotonic() + _TOKEN_SECONDS
        return self._token


class Cluster:
    """One context of a kubeconfig."""

    def __init__(self, kubeconfig: Path, context: str | None) -> None:
        self._kubeconfig = kubeconfig
        self.context, self.namespace = find_context(kubeconfig, context)
        self.tunnel: Tunnel | None = None
        self.credentials: Credentials | None = None
        self._ca = b""
        self._token: _ContextToken | None = None
        self._forwards: list[Any] = []
        self._title = f"the cluster of context {self.context!r}"

    def advert(self, patience: float, read_seconds: float = _READ_SECONDS) -> Advert:
        """Waits up to `patience` seconds for a holder of the Lease that is alive."""

        async def read() -> Advert:
            async with connect(self._kubeconfig, 0, self.context) as kube:
                advert = await self._live_advert(kube, patience, read_seconds)
                token = _ContextToken(kube.configuration)
                self._token = token if await token.refresh() else None
                return advert

        return asyncio.run(read())

    def address(self, advert: Advert) -> str:
        """What gRPC can dial. From now on, `credentials` are those to dial it with."""
        address = self._reach(advert)
        is_private = self._ca or stays_on_this_machine(address)
        self.credentials = Credentials(
            (lambda: self._ca) if self._ca else None,
            self._token if is_private else None,
            Identity.ADMISSION.dns_name,
        )
        return address

    def _reach(self, advert: Advert) -> str:
        host, port = self._split(advert)
        if advert.pod:
            threading.excepthook = _ignore_cut_connections
            self._forwards.append(asyncio.run(self._forward()))  # A refusal should show at once.
            self.tunnel = Tunnel(self._dial)
            return self.tunnel.address
        is_here = advert.host == socket.gethostname()
        if host in ("0.0.0.0", "::"):
            return f"{'localhost' if is_here else advert.host}:{port}"
        if is_loopback(host) and not is_here:
            raise UnavailableError(
                f"the Gangyard of {self._title} runs on the machine {advert.host}, and listens "
                f"only on its loopback ({advert.address}). Run the command there, or tunnel with "
                f"`ssh -L {port}:{advert.address} {advert.host}` and give --server 127.0.0.1:{port}"
            )
        return advert.address

    def _split(self, advert: Advert) -> tuple[str, int]:
        if not advert.address:
            raise PreconditionError(f"{_LEASE} gives no address: give --server")
        return addresses.split(f"{ADDRESS_ANNOTATION} of {_LEASE}", advert.address)

    def _dial(self) -> Any:
        return self._forwards.pop() if self._forwards else asyncio.run(self._forward())

    async def _forward(self) -> Any:
        """Starts from the kubeconfig each time, since a watch outlives tokens and pods."""
        async with connect(self._kubeconfig, 0, self.context) as kube:
            advert = await self._read(kube, _READ_SECONDS)
            if not (advert and advert.pod):
                raise UnavailableError(f"no pod holds {_LEASE} any more")
            return await forward_port(kube, advert.pod, self._split(advert)[1])

    async def _live_advert(self, kube: Kube, patience: float, read_seconds: float) -> Advert:
        deadline = time.monotonic() + patience
        first = advert = await self._read(kube, read_seconds)
        announced = False
        # A renewal that we see for ourselves counts, however wrong either clock is.
        while not (advert and (advert != first or _age(advert) < advert.term_seconds)):
            if time.monotonic() >= deadline:
                raise UnavailableError(f"no Gangyard runs for {self._title}: {_sign(advert)}")
            if not announced:
                terminal.note_waiting(f"Gangyard in {self._title}")
                announced = True
            await asyncio.sleep(_PAUSE_SECONDS)
            advert = await self._read(kube, read_seconds)
        return advert

    async def _read(self, kube: Kube, seconds: float) -> Advert | None:
        try:
            async with asyncio.timeout(seconds):
                lease = msgspec.json.decode(await kube.call("GET", ADMISSION_LEASE))
            # A later reading may bring a rotated CA, but never takes TLS away.
            ca = lease["metadata"].get("annotations", {}).get(CA_ANNOTATION, "")
            self._ca = ca.encode() or (self._ca if self.credentials else b"")
            return read_advert(lease)
        except TimeoutError:
            raise UnavailableError(f"the API server of {self._title} does not answer") from None
        except (msgspec.DecodeError, KeyError):
            raise InvalidInputError(f"the server of {self._title} is no API server") from None
        except ApiError as error:
            if error.status == 404:
                return None
            raise PreconditionError(
                f"can't read {_LEASE} in {self._title}, which says where Gangyard is: {error}"
            ) from error


def _age(advert: Advert) -> float:
    return (datetime.now(UTC) - advert.renewed).total_seconds()


def _sign(advert: Advert | None) -> str:
    if advert is None:
        return f"nobody holds {_LEASE}. Start one with `gangyard up --kubeconfig FILE --install`"
    holder = f"the pod {advert.pod}" if advert.pod else f"a process on {advert.host}"
    return f"{holder} last renewed {_LEASE} {terminal.duration(_age(advert))} ago"


def _ignore_cut_connections(failure: threading.ExceptHookArgs) -> None:
    """PortForward's thread dies with its connection. gRPC notices, and dials again."""
    from websocket import WebSocketException

    if not issubclass(failure.exc_type, OSError | WebSocketException):
        threading.__excepthook__(failure)
