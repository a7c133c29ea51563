import sys
import time
from typing import TYPE_CHECKING, Any

from gangyard_cli import addresses, terminal

if TYPE_CHECKING:
    from gangyard.client import Client

# So that a script may start `gangyard up &` and use it in its next line.
PATIENCE_SECONDS = 10.0
_PAUSE_SECONDS = 0.05


def connect(server: str) -> "Client":
    from gangyard.client import Client

    address = addresses.checked("--server", server)
    _await_start(address)
    return Client(address)


def _await_start(address: str) -> None:
    """Gives up without a word: the command's own call then says what is wrong."""
    import grpc
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    from gangyard.runtime.rpc import CHANNEL_OPTIONS

    deadline, to_announce = time.monotonic() + PATIENCE_SECONDS, sys.stderr.isatty()
    with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        health: Any = HealthStub(channel)
        while (left := deadline - time.monotonic()) > 0:
            try:
                reply = health.Check(HealthCheckRequest(), timeout=left)
                if reply.status == HealthCheckResponse.SERVING:
                    return
            except grpc.RpcError as error:
                if error.code() is not grpc.StatusCode.UNAVAILABLE:
                    return
            if to_announce:
                terminal.note(f"Waiting up to {left:.0f} s for Gangyard at {address} to start.")
                to_announce = False
            time.sleep(_PAUSE_SECONDS)
