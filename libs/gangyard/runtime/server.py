"""Runs services behind one gRPC port, with health and reflection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Protocol

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gangyard.errors import GangyardError, PreconditionError, UnavailableError, first_failure
from gangyard.runtime.drain import Door
from gangyard.runtime.read_only import ReadOnly
from gangyard.runtime.request_sizes import RequestSizes
from gangyard.runtime.rpc import MAX_MESSAGE_BYTES, STATUS_CODES
from gangyard.runtime.skew import SkewCheck
from gangyard.runtime.streams import StreamLimits
from gangyard.runtime.tls import TlsFolder

if TYPE_CHECKING:
    from gangyard.access.guard import Guard

log = structlog.get_logger()

# Status details travel in a header, percent-encoded, and clients drop one over 8 KiB.
_MAX_DETAIL_BYTES = 2500
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # With gRPC's default, a second server would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # A peer that is frozen or gone would otherwise keep its streams and buffers for two hours.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.ping_timeout_ms", 60_000),
)


class Service(Protocol):
    """`names` are its full gRPC names. Until `ready` is set, its calls fail with UNAVAILABLE."""

    names: Sequence[str]
    ready: asyncio.Event

    def register(self, server: grpc.aio.Server) -> None: ...

    async def run(self) -> None:
        """Works until cancelled, then cleans up. An exception ends the process."""


class _StatusInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, services: Sequence[Service]) -> None:
        self._services = {name: service for service in services for name in service.names}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        service = self._services.get(handler_call_details.method[1:].partition("/")[0])
        if handler is None or service is None:
            return handler

        async def unary(request: Any, context: Any) -> Any:
            try:
                _require_ready(service)
                return await handler.unary_unary(request, context)
            except Exception as error:
                await _report(error, service, context)

        async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
            try:
                _require_ready(service)
                async for response in handler.unary_stream(request, context):
                    yield response
            except Exception as error:
                await _report(error, service, context)

        def serialize(response: Any) -> Any:
            """A stream may yield bytes, so that many callers can share one serialisation."""
            ready = isinstance(response, bytes)
            return response if ready else handler.response_serializer(response)

        if handler.response_streaming:
            return handler._replace(unary_stream=stream, response_serializer=serialize)
        return handler._replace(unary_unary=unary)


def _require_ready(service: Service) -> None:
    if not service.ready.is_set():
        raise UnavailableError(f"{service.names[0]} is starting")


async def _report(error: Exception, service: Service, context: Any) -> None:
    """Ends the call with the error's status."""
    if isinstance(error, GangyardError):
        codes = (code for kind, code in STATUS_CODES.items() if isinstance(error, kind))
        code = next(codes, grpc.StatusCode.INTERNAL)
        details = str(error).encode(errors="backslashreplace")
        more = " [...]" if len(details) > _MAX_DETAIL_BYTES else ""
        await context.abort(code, details[:_MAX_DETAIL_BYTES].decode(errors="ignore") + more)
    else:
        log.exception("call failed", service=service.names[0])
        await context.abort(grpc.StatusCode.INTERNAL, "internal error; see the server's log")


@asynccontextmanager
async def serving(
    listen: str,
    services: Sequence[Service],
    *,
    tls: TlsFolder | None = None,
    guard: "Guard | None" = None,
    read_only: bool = False,
) -> AsyncIterator[str]:
    """Yields the address once every service is ready; port 0 in `listen` takes a free one.

    On leaving it drains, and then cancels the services.
    """
    names = [name for service in services for name in service.names]
    door = Door(frozenset(names))
    inner: list[grpc.aio.ServerInterceptor]
    inner = [guard, StreamLimits(guard.caller_of)] if guard else [StreamLimits()]
    if read_only:
        inner.append(ReadOnly())
    server = grpc.aio.server(
        interceptors=[door, RequestSizes(), _StatusInterceptor(services), *inner, SkewCheck()],
        options=_SERVER_OPTIONS,
    )
    checks = health.aio.HealthServicer()
    for name in ("", *names):
        await checks.set(name, health_pb2.HealthCheckResponse.NOT_SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    # grpc.aio's accept loop walks every registered method for each call, so the others make do
    # with the generic handlers that stubs also add. Health checks keep a line of their own.
    server.add_registered_method_handlers = lambda *_: None  # type: ignore[method-assign]
    reflection.enable_server_reflection([*names, health.SERVICE_NAME], server)
    for service in services:
        service.register(server)
    try:
        if tls:
            port = server.add_secure_port(listen, tls.grpc_credentials())
        else:
            port = server.add_insecure_port(listen)
        address = f"{listen.rpartition(':')[0]}:{port}"
    except RuntimeError as error:
        raise PreconditionError(f"can't listen on {listen}: is the port in use?") from error
    await server.start()
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(service.run()) for service in services]
            for service in services:
                await service.ready.wait()
            for name in (*names, ""):
                await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
            log.info("serving", address=address, services=names)
            yield address
            await checks.enter_graceful_shutdown()
            await door.drain(reversed(services))
            await server.stop(grace=0.5)
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        raise first_failure(failures) from None
    finally:
        await server.stop(grace=None)
