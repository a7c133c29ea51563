"""HOST:PORT, as the flags take it."""

import re

from gangyard.errors import InvalidInputError
from gangyard.runtime.sockets import Address, is_loopback

ADMISSION = "127.0.0.1:7470"
PLACEMENT = "127.0.0.1:7471"
TOPOLOGY = "127.0.0.1:7472"
DASHBOARD = "127.0.0.1:7480"
ADMISSION_METRICS = "127.0.0.1:9464"
PLACEMENT_METRICS = "127.0.0.1:9465"
TOPOLOGY_METRICS = "127.0.0.1:9466"

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


def host_of(flag: str, address: str) -> str:
    """Raises InvalidInputError unless the address is well formed."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[3]) > 65535:
        raise InvalidInputError(f"{flag}: {address!r} is not HOST:PORT, such as {ADMISSION}")
    return match[1] or match[2]


def checked(flag: str, address: str) -> str:
    host_of(flag, address)
    return address


def check_listen(address: str, allowed: bool) -> None:
    if not is_loopback(host_of("--listen", address)) and not allowed:
        raise InvalidInputError(
            f"--listen: {address} is not a loopback address, so it needs --tls-dir and, but for "
            "placement, --auth kubernetes or --token-file. --insecure-no-auth does without them: "
            "whoever reaches the port can then change everything"
        )


def split(flag: str, address: str) -> Address:
    return host_of(flag, address), int(address.rpartition(":")[2])


def choices(flag: str, given: str | None, default: str) -> list[Address]:
    """An address that was given is the only choice, since its users expect it."""
    host, port = split(flag, default if given is None else given)
    return [(host, port), (host, 0)] if given is None else [(host, port)]


def dashboard_choices(flag: str, given: str | None, allowed: bool) -> list[Address]:
    if given is not None and not is_loopback(host_of(flag, given)) and not allowed:
        raise InvalidInputError(
            f"{flag}: {given} is not a loopback address, so it needs --tls-dir and "
            "authentication. --insecure-no-auth does without them: whoever reaches the port then "
            "sees every workload"
        )
    return choices(flag, given, DASHBOARD)
