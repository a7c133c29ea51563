"""Raw JSON calls to the API server. The `kubernetes` package supplies credentials and TLS."""

import asyncio
import copy
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import quote

import msgspec

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.credentials import Credentials, Loader
from gangyard.kube.kubeconfig import InCluster, find_context, load_in_cluster, load_kubeconfig
from gangyard.kube.rate_limit import Pauses, RateLimit

if TYPE_CHECKING:  # Imported late: it would slow the start of embedded mode.
    import aiohttp

JSON = "application/json"
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
# The API server also records it as the manager of the fields that we create.
USER_AGENT = "gangyard"

_CALL_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 60
_MAX_CALLS_IN_FLIGHT = 64
_MAX_EVENT_BYTES = 8 * 2**20


class ApiError(Exception):
    """The API server's refusal. It is certain that the call changed nothing."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_overtaken(error: Exception) -> bool:
    """Whether another writer has changed or deleted the object first, which is routine."""
    statuses = HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT
    return isinstance(error, ApiError) and error.status in statuses


class _Status(msgspec.Struct):
    message: str


class _ThrottledError(UnavailableError):
    """A 429: the call was not carried out."""


def api_path(
    api_version: str, plural: str, namespace: str = "", name: str = "", subresource: str = ""
) -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    parts = (*(("namespaces", namespace) if namespace else ()), plural, name, subresource)
    return "/".join([root, *(quote(part, safe="") for part in parts if part)])


class Kube:
    """Calls raise ApiError, or UnavailableError when the outcome is unknown or worth a retry.

    One that `is_read_only` sends nothing but GET, whatever its credentials allow. Informers then do
    without a collection that they may not follow, and keep its path in `forbidden`. `outdated`
    has the path of each informer that has failed, until it has caught up.
    """

    def __init__(
        self,
        credentials: Credentials,
        session: "aiohttp.ClientSession",
        qps: float,
        read_only: bool = False,
    ) -> None:
        self.is_read_only: Final = read_only
        self.forbidden: set[str] = set()
        self.outdated: dict[object, str] = {}
        self._credentials = credentials
        self._pauses = Pauses()
        self._session = session
        self._rate_limit = RateLimit(qps)
        self._in_flight = asyncio.Semaphore(_MAX_CALLS_IN_FLIGHT)
        self._guards: list[Callable[[], Awaitable[None]]] = []

    @property
    def configuration(self) -> Any:
        return self._credentials.configuration

    @contextmanager
    def guarding_writes(self, guard: Callable[[], Awaitable[None]]) -> Iterator[None]:
        """`guard` is awaited just before each write, and may delay or refuse it."""
        self._guards.append(guard)
        try:
            yield
        finally:
            self._guards.remove(guard)

    def guarded(self, guard: Callable[[], Awaitable[None]]) -> "Kube":
        """A client on the same connections and limits, whose writes wait for `guard` alone."""
        twin = copy.copy(self)
        twin._guards = [guard]
        return twin

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        lazy: bool = False,
        urgent: bool = False,
    ) -> bytes:
        """Returns the reply's JSON.

        A `lazy` call yields to all others under the rate limit. An `urgent` one, which keeps a
        Lease, waits for no limit, pause or guard. Others are repeated after a 429.
        """
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        deadline = time.monotonic() + _CALL_SECONDS
        while True:
            if not urgent:
                await self._rate_limit.acquire(lazy)
                await self._sit_out_pause(method, path)
            guards = () if urgent or method == "GET" else self._guards
            try:
                async with (
                    nullcontext() if urgent else self._in_flight,
                    self._request(method, path, params, _CALL_SECONDS, headers, data, guards) as r,
                ):
                    return await r.read()
            except _ThrottledError:
                if urgent or time.monotonic() + self._pauses.left(method, path) > deadline:
                    raise

    async def stream(
        self, path: str, params: Mapping[str, str], seconds: float
    ) -> AsyncGenerator[bytes, None]:
        """The lines of a watch, which must end within `seconds`."""
        await self._sit_out_pause("GET", path)
        async with self._request("GET", path, params, seconds, {"Accept": JSON}) as reply:
            async for line in reply.content:
                yield line

    async def _sit_out_pause(self, method: str, path: str) -> None:
        while seconds := self._pauses.left(method, path):  # noqa: ASYNC110
            await asyncio.sleep(seconds)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        seconds: float,
        headers: dict[str, str],
        data: bytes | None = None,
        guards: Sequence[Callable[[], Awaitable[None]]] = (),
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        import aiohttp

        if self.is_read_only and method != "GET":
            raise PreconditionError(f"shadow mode only reads, so it did not send {method} {path}")
        credentials = self._credentials
        for may_renew in (True, False):
            configuration, tls = credentials.configuration, credentials.tls
            headers = headers | await credentials.headers()
            for guard in tuple(guards):
                await guard()
            try:
                async with self._session.request(
                    method,
                    configuration.host.rstrip("/") + path,
                    params=params,
                    data=data,
                    headers=headers,
                    timeout=aiohttp.ClientTimeout(seconds),
                    ssl=tls,
                    proxy=configuration.proxy,
                    server_hostname=configuration.tls_server_name,
                ) as reply:
                    if reply.status != HTTPStatus.UNAUTHORIZED:
                        credentials.were_accepted |= reply.status < 500
                    elif may_renew and await credentials.renew(configuration):
                        continue
                    if reply.status >= 400:
                        raise await self._failure(method, path, reply)
                    yield reply
                    return
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = f"the API server at {configuration.host}: {str(error) or 'timed out'}"
                raise UnavailableError(cause) from error

    async def _failure(self, method: str, path: str, reply: "aiohttp.ClientResponse") -> Exception:
        status, message = reply.status, await reply.text(errors="replace")
        with suppress(msgspec.DecodeError):  # A proxy on the way answers as it likes.
            message = msgspec.json.decode(message, type=_Status).message
        answer = f"the API server answered {status}: {message}"
        is_throttled = status == HTTPStatus.TOO_MANY_REQUESTS
        asked = reply.headers.get("Retry-After", "")
        if is_throttled or (status >= 500 and asked):
            seconds = max(1, float(asked)) if asked.isdecimal() else 1
            self._pauses.impose(method, path, min(seconds, _LONGEST_PAUSE_SECONDS))
        if is_throttled:
            return _ThrottledError(answer)
        # Credentials that worked are being rotated, which says nothing about the object.
        has_lapsed = status == HTTPStatus.UNAUTHORIZED and self._credentials.were_accepted
        if has_lapsed or status == HTTPStatus.REQUEST_TIMEOUT or status >= 500:
            return UnavailableError(answer)
        return ApiError(status, message)


@asynccontextmanager
async def connect(
    cluster: Path | InCluster, qps: float, context: str | None = None, *, read_only: bool = False
) -> AsyncIterator[Kube]:
    """A path is a kubeconfig's. A `qps` of 0 lifts the rate limit."""
    import aiohttp

    load: Loader
    if isinstance(cluster, InCluster):
        load = partial(asyncio.to_thread, load_in_cluster)
    else:  # It stays with this context, whichever becomes the current one.
        load = partial(load_kubeconfig, cluster, find_context(cluster, context).name)
    credentials = Credentials(*await load(), load)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=_MAX_EVENT_BYTES,
        headers={"User-Agent": USER_AGENT},
    ) as session:
        yield Kube(credentials, session, qps, read_only)
