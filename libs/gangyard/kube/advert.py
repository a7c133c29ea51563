"""Where a leader listens, as its Lease tells standbys and whoever has a kubeconfig."""

import ipaddress
import os
import socket
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from gangyard.kube.lease import LEASES, Timing, host_of_holder
from gangyard.kube.objects import Json
from gangyard.runtime.sockets import Address, is_loopback

ADMISSION_LEASE = f"{LEASES}/gangyard-admission"
ADDRESS_ANNOTATION = "gangyard.dev/address"
POD_ANNOTATION = "gangyard.dev/pod"
WEBHOOK_ANNOTATION = "gangyard.dev/webhook-address"


class Advert(NamedTuple):
    """`address` is as in `--listen`, on `host`. `pod` is "namespace/name", or empty outside one."""

    address: str
    pod: str
    host: str
    renewed: datetime
    term_seconds: int


def advertise(address: str, in_pod: bool) -> dict[str, str]:
    """The Lease's annotations. An empty one overwrites what an earlier holder left."""
    return {ADDRESS_ANNOTATION: address, POD_ANNOTATION: _own_pod() if in_pod else ""}


def read_advert(lease: Json) -> Advert | None:
    """None if nobody holds the Lease."""
    spec, annotations = lease.get("spec", {}), lease["metadata"].get("annotations", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return None
    return Advert(
        annotations.get(ADDRESS_ANNOTATION, ""),
        annotations.get(POD_ANNOTATION, ""),
        host_of_holder(spec["holderIdentity"]),
        datetime.fromisoformat(spec["renewTime"]),
        spec.get("leaseDurationSeconds", Timing().term),
    )


def address_to_dial(lease: Json | None, annotation: str) -> Address | None:
    """The holder's host and port, unless this machine can't reach them."""
    if lease is None:
        return None
    host, _, port = lease["metadata"].get("annotations", {}).get(annotation, "").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        return None
    host, machine = host.strip("[]"), host_of_holder(lease["spec"].get("holderIdentity", ""))
    is_here = machine == socket.gethostname()
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            return "localhost" if is_here else machine, int(port)
    return None if is_loopback(host) and not is_here else (host, int(port))


def _own_pod() -> str:
    from kubernetes.aio.config import incluster_config

    # The host name is the pod's, unless the pod sets `hostname` or `hostNetwork`.
    name = os.environ.get("POD_NAME") or socket.gethostname()
    beside_the_token = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
    with suppress(FileNotFoundError):
        return f"{os.environ.get('POD_NAMESPACE') or beside_the_token.read_text().strip()}/{name}"
    return ""
