"""What a server does about callers of other releases."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, cast

import grpc
from google.protobuf.message import Message

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.revision import REVISION
from gangyard.wire.unknown import unknown_field

HEADER = "gangyard-revision"

_OURS = ((HEADER, str(REVISION)),)
_PLACEMENT = "/gangyard.placement."
# These refuse the one gang, and go on with the others.
_CHECK_FOR_THEMSELVES = tuple(f"{_PLACEMENT}v1.PlacementService/{m}" for m in ("Reserve", "WhatIf"))
# Only admission calls placement, and a sync has all that runs. Anybody may call the others.
_MOST_PARTS = 20_000


def introducing(channel: grpc.aio.Channel) -> grpc.aio.Channel:
    """For stubs, whose calls then name our revision."""
    return cast(grpc.aio.Channel, _Introducing(channel))


class _Introducing:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel

    def unary_unary(self, *args: Any, **options: Any) -> Any:
        return partial(self._channel.unary_unary(*args, **options), metadata=_OURS)

    def unary_stream(self, *args: Any, **options: Any) -> Any:
        return partial(self._channel.unary_stream(*args, **options), metadata=_OURS)


class SkewCheck(grpc.aio.ServerInterceptor):
    """A caller that names its revision is told ours. Clients name none, and may be of any age."""

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if handler is None or not method.startswith("/gangyard."):
            return handler
        theirs = dict(handler_call_details.invocation_metadata).get(HEADER)

        def check(request: Message | bytes) -> None:
            if theirs is not None:
                _require_adjacent(theirs)
            # A relay has bytes, and leaves them to the service that reads them.
            if isinstance(request, Message) and method not in _CHECK_FOR_THEMSELVES:
                refuse_unknown(request, None if method.startswith(_PLACEMENT) else _MOST_PARTS)

        async def unary(request: Any, context: Any) -> Any:
            if theirs is not None:
                context.set_trailing_metadata(_OURS)
            check(request)
            return await handler.unary_unary(request, context)

        async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
            if theirs is not None:
                await context.send_initial_metadata(_OURS)
            check(request)
            async for response in handler.unary_stream(request, context):
                yield response

        if handler.response_streaming:
            return handler._replace(unary_stream=stream)
        return handler._replace(unary_unary=unary)


def refuse_unknown(request: Message, most_parts: int | None = None) -> None:
    if field := unknown_field(request, most_parts):
        raise PreconditionError(
            f"the request has {field}, which this release of Gangyard does not know and may not "
            "ignore: upgrade the server, or leave the field out"
        )


def require_known(reply: Message, address: str) -> None:
    """UNAVAILABLE, since the service is of no use until one of the two is replaced."""
    if field := unknown_field(reply):
        raise UnavailableError(
            f"Gangyard at {address} is a newer release: it sent {field}, which this one does not "
            "know and may not ignore. Upgrade this service too"
        )


def _require_adjacent(theirs: str) -> None:
    if theirs not in map(str, range(REVISION - 1, REVISION + 2)):
        raise UnavailableError(
            f"it has revision {REVISION} and its caller has revision {theirs[:20]!r}, and services "
            "work together only if they are at most one apart: upgrade one release at a time"
        )
