"""Waits for a server that may still be starting."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gangyard.errors import UnavailableError
from gangyard_cli import terminal

if TYPE_CHECKING:
    from gangyard.runtime.credentials import Credentials

# So that a script may start `gangyard up &` and use it in its next line.
PATIENCE_SECONDS = 10.0
_PAUSE_SECONDS = 0.05
_SHORTEST_CHECK_SECONDS = 0.5
_HANDSHAKE_SECONDS = 2.0


class Probe(NamedTuple):
    """`listens` says that something answered there, ready or not."""

    address: str
    listens: bool


def await_start(
    candidates: Sequence[str],
    credentials: "Credentials",
    seconds: float,
    service: str = "",
    any_will_do: Callable[[], bool] = lambda: True,
    announce: bool = True,
) -> Probe:
    """The first address that serves. Unless TLS is at fault, it gives up without a word."""
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    from gangyard.runtime.rpc import open_blocking_channel

    deadline, first, listens = time.monotonic() + seconds, candidates[0], False
    silent = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
    tokenless = replace(credentials, token=None)
    with ExitStack() as stack:
        awaited: dict[str, Any] = {
            address: HealthStub(stack.enter_context(open_blocking_channel(address, tokenless)))
            for address in candidates
        }
        while True:
            timeout = max(deadline - time.monotonic(), _SHORTEST_CHECK_SECONDS)
            for address, health in list(awaited.items()):
                try:
                    reply = health.Check(HealthCheckRequest(service=service), timeout=timeout)
                except grpc.RpcError as error:
                    fault = _tls_fault(address, error.details() or "", credentials)
                    if fault and (address == first or any_will_do()):
                        raise UnavailableError(
                            f"can't reach Gangyard at {address}: {fault}"
                        ) from None
                    if fault or error.code() not in silent:
                        listens |= address == first
                        del awaited[address]
                    continue
                if reply.status != HealthCheckResponse.SERVING:
                    listens |= address == first
                    if service:  # Admission may wait for placement, while topology is ready.
                        continue
                    break  # It is starting, and comes before the others.
                if address == first or any_will_do():
                    return Probe(address, True)
                del awaited[address]
            if not awaited or time.monotonic() >= deadline:
                return Probe(next(iter(awaited), first), listens)
            if announce:
                terminal.note_waiting(f"Gangyard at {' or '.join(awaited)}")
                announce = False
            time.sleep(_PAUSE_SECONDS)


def _tls_fault(address: str, details: str, credentials: "Credentials") -> str | None:
    from gangyard.runtime.tls_failures import hung_up, tls_fault

    if credentials.ca is None and hung_up(details) and _speaks_tls(address):
        return "it uses TLS. Give its CA with --ca-file or $GANGYARD_CA_FILE, or use --context"
    return tls_fault(details, credentials)


def _speaks_tls(address: str) -> bool:
    """A standby without a leader hangs up too. Nothing is sent, so nothing needs verifying."""
    import socket
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    host, _, port = address.rpartition(":")
    try:
        with (
            socket.create_connection((host.strip("[]"), int(port)), _HANDSHAKE_SECONDS) as plain,
            context.wrap_socket(plain),
        ):
            return True
    except (OSError, ValueError):
        return False
