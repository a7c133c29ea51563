"""Refuses every call that could change something. A new method is refused unless its name reads."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from gangyard.errors import PreconditionError

REFUSAL = (
    "this Gangyard runs in shadow mode and changes nothing: the cluster's own scheduler is in "
    "charge, so use kubectl. `gangyard submit --dry-run` shows what Gangyard would do with a job"
)

_READING = ("Get", "List", "Watch", "Explain", "Preview", "Export", "Find", "Measure", "WhatIf")


def changes_something(method: str) -> bool:
    return method.startswith("/gangyard.") and not method.rpartition("/")[2].startswith(_READING)


class ReadOnly(grpc.aio.ServerInterceptor):
    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or not changes_something(handler_call_details.method):
            return handler
        return grpc.unary_unary_rpc_method_handler(_refuse, handler.request_deserializer)


async def _refuse(request: Any, context: Any) -> None:
    raise PreconditionError(REFUSAL)
