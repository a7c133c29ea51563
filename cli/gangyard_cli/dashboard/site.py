"""The dashboard's routes, and the guards around them."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from ssl import SSLContext

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from gangyard import errors
from gangyard.runtime.rpc import open_channel
from gangyard_cli.dashboard.bodies import Body
from gangyard_cli.dashboard.source import Source
from gangyard_cli.dashboard.viewers import Upstream, Viewer

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
    "Vary": "Accept-Encoding, Authorization",
}
_STATUSES = {
    errors.InvalidInputError: 400,
    errors.UnauthenticatedError: 401,
    errors.PermissionDeniedError: 403,
    errors.NotFoundError: 404,
    errors.LimitError: 429,
    errors.UnavailableError: 503,
}


async def serve(listener: socket.socket, upstream: Upstream, tls: SSLContext | None) -> None:
    """Until it is cancelled."""
    on_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    log = logging.getLogger(__name__)
    log.addFilter(_is_about_us)
    async with open_channel(upstream.address, upstream.trust) as channel:
        runner = web.AppRunner(
            _application(Source(channel, upstream), on_loopback and not tls),
            logger=log,
            access_log=None,
            shutdown_timeout=0.2,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener, ssl_context=tls).start()
            await asyncio.Future()
        finally:
            await runner.cleanup()


def _is_about_us(record: logging.LogRecord) -> bool:
    """The complaint about a malformed request quotes its headers, and so perhaps a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _application(source: Source, checks_host: bool) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in ("GET", "HEAD"):
            raise web.HTTPMethodNotAllowed(request.method, ("GET", "HEAD"))
        if checks_host and not _cannot_be_rebound(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text="Open the dashboard as localhost, or by its IP address.")
        try:
            return await handler(request)
        except errors.GangyardError as error:
            return web.Response(status=_STATUSES.get(type(error), 502), text=str(error))

    application = web.Application(middlewares=[guard])
    application.on_response_prepare.append(_add_headers)
    for name in ("overview", "occupancy", "topology", "workload", "differences"):
        application.router.add_get(f"/api/{name}", partial(_answer, getattr(source, name)))
    for file in _STATIC.iterdir():
        if file.suffix in _TYPES:
            route = "/" if file.name == "index.html" else f"/{file.name}"
            body = Body.of(file.read_bytes(), _TYPES[file.suffix])
            application.router.add_get(route, partial(_file, body))
    return application


def _cannot_be_rebound(host: str) -> bool:
    """A foreign page can point its own name at loopback, but not these. Tunnels change ports."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.lower() == "localhost"
    return True


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if response.status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"


async def _answer(
    ask: Callable[[Viewer, Mapping[str, str]], Awaitable[Body]], request: web.Request
) -> web.Response:
    viewer = Viewer.of(request.headers.get("Authorization", ""))
    return await _file(await ask(viewer, request.query), request)


async def _file(body: Body, request: web.Request) -> web.Response:
    headers = {"ETag": body.tag}
    if request.headers.get("If-None-Match") == body.tag:
        return web.Response(status=304, headers=headers)
    content = body.plain
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        content, headers["Content-Encoding"] = body.zipped, "gzip"
    return web.Response(body=content, headers=headers, content_type=body.type, charset="utf-8")
