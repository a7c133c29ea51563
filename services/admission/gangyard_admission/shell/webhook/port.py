"""The HTTPS port that the API server calls. A standby passes reviews on to the leader."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp import web

from gangyard.kube.client import JSON
from gangyard.kube.crds import WebhookAddress
from gangyard.kube.crds.definitions import CRDS
from gangyard.kube.nesting import decode_at_any_depth
from gangyard.manifests import Json
from gangyard.runtime.identity import Identity
from gangyard.runtime.sockets import Address, joined
from gangyard_admission.shell.webhook.certificate import make_tls
from gangyard_admission.shell.webhook.listener import WebhookOptions, open_listener
from gangyard_admission.shell.webhook.reviews import answer_conversion

Answer = Callable[[Json], Awaitable[Json]]

# The API server takes objects of up to 3 MiB, and a review may hold several.
_MAX_REVIEW_BYTES = 32 * 2**20
_SHUTDOWN_SECONDS = 1
# The API server gives up after 10.
_PATIENCE_SECONDS = 8
_RETRY_SECONDS = 0.1
_PASSED_ON = "Gangyard-Passed-On"
_decode = msgspec.json.Decoder(Json).decode
_CONVERSIONS = {crd.conversion_route: answer_conversion for crd in CRDS}


class WebhookPort:
    """The leader sets `reviewers`, by route. `called` has the routes that were answered here."""

    def __init__(
        self, options: WebhookOptions, leader: Callable[[], Address | None] = lambda: None
    ) -> None:
        self.options = options
        self.reviewers: Mapping[str, Answer] = {}
        self.called: set[str] = set()
        self._leader = leader

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Sets `address`, which is to be registered, and `listening`."""
        listener, url = open_listener(self.options)
        with listener:
            parts, folder = urlsplit(url), self.options.tls
            if folder:
                tls, ca = folder.ssl_context(), folder.current().ca
            else:
                tls, ca = make_tls(parts.hostname or "")
            self.address = WebhookAddress(url, ca, self.options.service_reference)
            self.listening: Address = listener.getsockname()[:2]
            application = web.Application(client_max_size=_MAX_REVIEW_BYTES)
            application.router.add_post(f"{parts.path}/{{route:.+}}", self._handle)
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
            await runner.setup()
            async with aiohttp.ClientSession() as self._session:
                try:
                    await web.SockSite(runner, listener, ssl_context=tls).start()
                    yield
                finally:
                    await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.Response:
        route, body = request.match_info["route"], await request.read()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS) as patience:
                # Waiting out a handover spares the user an error.
                while not (self.reviewers or route in _CONVERSIONS):
                    if _PASSED_ON in request.headers:
                        raise web.HTTPServiceUnavailable(text="this replica does not lead")
                    if (reply := await self._pass_on(request.path, body)) is not None:
                        return reply
                    await asyncio.sleep(_RETRY_SECONDS)
        if patience.expired():
            raise web.HTTPServiceUnavailable(text="no replica of admission leads at the moment")
        return await self._answer(route, body)

    async def _answer(self, route: str, body: bytes) -> web.Response:
        if not (answer := _CONVERSIONS.get(route) or self.reviewers.get(route)):
            raise web.HTTPNotFound(text="this release of Gangyard is older than this webhook")
        try:
            review = decode_at_any_depth(_decode, body, route)
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not a review: {error}") from error
        if not review.keys() >= {"apiVersion", "kind", "request"}:
            raise web.HTTPBadRequest(text="not a review: it needs apiVersion, kind and request")
        reply = await answer(review)
        self.called.add(route)
        return web.Response(body=msgspec.json.encode(reply), content_type=JSON)

    async def _pass_on(self, path: str, body: bytes) -> web.Response | None:
        """None if no leader answered. Reviews have no side effects, so one may be sent again."""
        if not (self.options.tls and (leader := self._leader())):
            return None
        with suppress(aiohttp.ClientError):
            async with self._session.post(
                f"https://{joined(*leader)}{path}",
                data=body,
                headers={"Content-Type": JSON, _PASSED_ON: "true"},
                ssl=_trusting(self.options.tls.current().ca),
                server_hostname=Identity.ADMISSION.dns_name,
            ) as reply:
                if (status := reply.status) != web.HTTPServiceUnavailable.status_code:
                    text = await reply.read()
                    return web.Response(body=text, status=status, content_type=reply.content_type)
        return None


@lru_cache(maxsize=1)
def _trusting(ca: bytes) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca.decode())
