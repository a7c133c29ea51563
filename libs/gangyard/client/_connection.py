"""What both clients know about their server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import grpc

from gangyard.admission.v1.admission_pb2_grpc import AdmissionServiceStub
from gangyard.admission.v1.differences_pb2_grpc import DifferenceServiceStub
from gangyard.admission.v1.maintenance_pb2_grpc import MaintenanceServiceStub
from gangyard.admission.v1.usage_pb2_grpc import UsageServiceStub
from gangyard.errors import PreconditionError, UnavailableError
from gangyard.runtime.credentials import Authority, Credentials, Token
from gangyard.runtime.rpc import DEFAULT_ADDRESS, translated_errors
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceStub

DEFAULT_TIMEOUT_SECONDS = 60.0

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


class NotOfferedError(PreconditionError):
    """The server runs other services than the one that was called."""


class Backoff:
    def __init__(self) -> None:
        self._pause = _FIRST_PAUSE_SECONDS

    def next_pause(self) -> float:
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        return pause


class Attempts:
    """The tries of one request, which share one deadline."""

    def __init__(self, connection: "Connection", repeatable: bool, extra_seconds: int = 0) -> None:
        self._repeatable = repeatable and connection._reached
        self._deadline = time.monotonic() + connection._timeout + extra_seconds
        self._backoff = Backoff()

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def pause_after(self, error: UnavailableError) -> float:
        """Seconds until the next try. Raises if there is to be none."""
        pause = self._backoff.next_pause()
        if not self._repeatable or pause >= self.seconds_left():
            raise error
        return pause


class Connection:
    _open_channel: ClassVar[Any]

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        ca: Authority | None = None,
        token: Token | None = None,
        server_name: str | None = None,
    ) -> None:
        self._credentials = Credentials(ca, token, server_name)
        self._address = address
        self._timeout = timeout
        self._channel = channel = self._open_channel(address, self._credentials)
        self._closed = False
        # Until the server has answered once, nothing is retried: the address may be wrong.
        self._reached = False
        self._admission = AdmissionServiceStub(channel)
        self._usage = UsageServiceStub(channel)
        self._differences = DifferenceServiceStub(channel)
        self._maintenance = MaintenanceServiceStub(channel)
        self._topology = TopologyServiceStub(channel)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        if self._closed:
            raise PreconditionError("the client is closed")
        with translated_errors(self._address, self._credentials):
            try:
                yield
            except ValueError:
                # This is how gRPC refuses a call when another thread has just closed the channel.
                if self._closed:
                    raise PreconditionError("the client is closed") from None
                raise
            except grpc.RpcError as error:
                if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                    raise
                raise NotOfferedError(
                    f"the server at {self._address} does not offer this call: it is not "
                    "admission, or an older release"
                ) from error
