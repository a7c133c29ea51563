"""Hosts and ports: how they are spelt, and listening on the first that is free."""

import ipaddress
import socket
from collections.abc import Callable, Iterable
from typing import TypeVar

from gangyard.errors import PreconditionError

Address = tuple[str, int]
Listener = TypeVar("Listener")


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(choices: Iterable[Address], purpose: str) -> socket.socket:
    return on_first_free(choices, purpose, _listening_socket)


def on_first_free(
    choices: Iterable[Address], purpose: str, start: Callable[[str, int], Listener]
) -> Listener:
    """If none is free, the error reads "can't <purpose> on", and gives each with its cause."""
    failures = []
    for host, port in choices:
        try:
            return start(host, port)
        except OSError as error:
            failures.append(f"{joined(host, port)} ({error.strerror})")
    raise PreconditionError(f"can't {purpose} on {' or '.join(failures)}")


def _listening_socket(host: str, port: int) -> socket.socket:
    """As on gRPC's port, "::" includes IPv4, by which a standby may dial its leader."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()
    return socket.create_server((host, port), family=family, dualstack_ipv6=both)
