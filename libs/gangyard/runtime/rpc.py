"""Channels, and the mapping between our errors and gRPC status codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import grpc

from gangyard import errors
from gangyard.runtime.credentials import ANONYMOUS, Credentials, RenewingChannel
from gangyard.runtime.tls_failures import explained

DEFAULT_ADDRESS = "127.0.0.1:7470"
MAX_MESSAGE_BYTES = 256 * 2**20

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # $http_proxy is meant for the web, and gRPC would use it even for loopback.
    ("grpc.enable_http_proxy", 0),
    # gRPC's own backoff grows to two minutes, long after a restarted peer is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Channels to one address would otherwise share a connection, and a new one inherit the
    # failure and backoff of an older one.
    ("grpc.use_local_subchannel_pool", 1),
    # A watch on a peer that vanished would otherwise stay silent for ever.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)

STATUS_CODES: dict[type[errors.GangyardError], grpc.StatusCode] = {
    errors.InvalidInputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.AlreadyExistsError: grpc.StatusCode.ALREADY_EXISTS,
    errors.PreconditionError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.ResyncError: grpc.StatusCode.OUT_OF_RANGE,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    errors.PermissionDeniedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_ERRORS = {code: kind for kind, code in STATUS_CODES.items()} | {
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.UnavailableError,
    grpc.StatusCode.CANCELLED: errors.UnavailableError,
}
_GIVE_TOKEN = (
    "Give a token with --token-file, $GANGYARD_TOKEN_FILE or $GANGYARD_TOKEN (in Python, token=). "
    "A kubeconfig's client certificate can't be used: `kubectl create token SERVICEACCOUNT` "
    "prints a token"
)


def seconds_to_apply(size: int) -> int:
    """What a deadline must allow for reading so many bytes of manifests, on a busy server."""
    return 4 * (size // 2**20)


def open_channel(address: str, credentials: Credentials = ANONYMOUS) -> grpc.aio.Channel:
    return cast(grpc.aio.Channel, _open(grpc.aio, address, credentials))


def open_blocking_channel(address: str, credentials: Credentials = ANONYMOUS) -> grpc.Channel:
    return cast(grpc.Channel, _open(grpc, address, credentials))


def _open(api: Any, address: str, credentials: Credentials) -> Any:
    if credentials == ANONYMOUS:
        return api.insecure_channel(address, CHANNEL_OPTIONS)
    return RenewingChannel(api, address, CHANNEL_OPTIONS, credentials)


@contextmanager
def translated_errors(address: str, credentials: Credentials = ANONYMOUS) -> Iterator[None]:
    """Raises a failed call to `address` as the error that the server raised."""
    try:
        yield
    except grpc.RpcError as error:
        kind = _ERRORS.get(error.code(), errors.GangyardError)
        message = error.details() or ""
        if kind is errors.UnauthenticatedError and credentials.proof:
            # As when a handshake fails: the service tries again, and its own caller is not blamed.
            kind = errors.UnavailableError
        if kind is errors.UnavailableError:
            message = f"Gangyard at {address} is unavailable: {explained(message, credentials)}"
        elif error.code() is grpc.StatusCode.UNIMPLEMENTED:
            message = (
                f"the server at {address} does not have this call: it is an older release of "
                f"Gangyard, or another service ({message})"
            )
        elif kind is errors.UnauthenticatedError and not credentials.token:
            message = f"{message.rstrip('.')}. {_GIVE_TOKEN}"
        raise kind(message) from error
