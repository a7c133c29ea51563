from typing import TYPE_CHECKING

from gangyard_cli import addresses

if TYPE_CHECKING:
    from gangyard.client import Client


def connect(server: str) -> "Client":
    from gangyard.client import Client

    return Client(addresses.checked("--server", server))
