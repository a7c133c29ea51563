"""Reads UFM's list of ports."""

from collections import defaultdict

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.model.fabric import Fabric


class _Port(msgspec.Struct, gc=False):
    description: str | None = None
    system_name: str | None = None
    system_id: str | None = msgspec.field(default=None, name="systemID")
    peer_node_name: str | None = None
    peer_node_guid: str | None = None


_NO_PEER = (None, "", "N/A")
_decode = msgspec.json.Decoder(list[_Port]).decode


def read_ports(content: bytes | bytearray) -> Fabric:
    """Raises InvalidInputError, also for an answer without hosts."""
    try:
        ports = _decode(content)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"the answer is not a list of ports: {error}") from None
    guids: dict[str, set[str]] = defaultdict(set)
    for port in ports:
        if "Switch" in (port.description or ""):
            guids[port.system_name or ""].add(port.system_id or "")

    def switch(name: str, guid: str | None) -> str:
        """Switches that nobody has named share their model's name."""
        return f"{name}-{guid}" if len(guids.get(name, ())) > 1 and guid else name

    hosts, links = defaultdict(set), defaultdict(set)
    for port in ports:
        if not (port.system_name and port.peer_node_name) or port.peer_node_name in _NO_PEER:
            continue
        peer = switch(port.peer_node_name, port.peer_node_guid)
        if "Computer" in (port.description or ""):
            # An adapter that is listed on its own is called "<host> mlx5_0".
            hosts[peer].add(port.system_name.partition(" ")[0])
        elif "Switch" in (port.description or "") and port.peer_node_name in guids:
            own = switch(port.system_name, port.system_id)
            links[own].add(peer)
            links[peer].add(own)
    if not hosts:
        raise InvalidInputError("the answer has no host that is linked to a switch")
    return Fabric(
        {name: tuple(sorted(hosts[name])) for name in sorted(hosts)},
        {name: tuple(sorted(links[name])) for name in sorted(links)},
    )
