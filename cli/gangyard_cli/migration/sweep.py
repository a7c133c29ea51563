"""Changes to every object of a kind: read in pages, written concurrently and conditionally."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from http import HTTPStatus

import msgspec

from gangyard.errors import PreconditionError, UnavailableError, first_failure
from gangyard.kube.client import JSON, MERGE_PATCH, METADATA_ONLY, ApiError, Kube, api_path
from gangyard.kube.nesting import decode_at_any_depth
from gangyard.kube.objects import Json, find, items_of, title_of
from gangyard.manifests.kinds import Kind
from gangyard.model.wording import some
from gangyard_cli.migration.bodies import uid_of

_READ_AHEAD = 500
_WRITERS = 32
_MOST_TRIES = 8

_decode = msgspec.json.Decoder(Json).decode

Action = Callable[[Json], Awaitable[object]]


class RefusedError(PreconditionError):
    """The API server refused some writes of a sweep. The others were made."""


def path_of(kind: Kind, body: Json, subresource: str = "") -> str:
    namespace, name = body["metadata"].get("namespace", ""), body["metadata"]["name"]
    return api_path(kind.api_version, kind.plural, namespace, name, subresource)


async def listed(
    kube: Kube, kind: Kind, *, metadata_only: bool = False, **selectors: str
) -> AsyncIterator[Json]:
    """In all namespaces. A kind that the cluster does not serve has no objects."""
    path, accept = api_path(kind.api_version, kind.plural), METADATA_ONLY if metadata_only else JSON
    try:
        async for body in items_of(kube, path, selectors, accept):
            yield body
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise PreconditionError(f"can't list {path}: {error}") from error


async def patch(kube: Kube, kind: Kind, body: Json, changes: Json, subresource: str = "") -> Json:
    """A merge patch that conflicts unless the object is still as it was read. Returns it."""
    version = {"resourceVersion": body["metadata"]["resourceVersion"]}
    changes = changes | {"metadata": changes.get("metadata", {}) | version}
    path = path_of(kind, body, subresource)
    reply = await kube.call("PATCH", path, changes, content_type=MERGE_PATCH)
    return decode_at_any_depth(_decode, reply, path)


async def delete(kube: Kube, kind: Kind, body: Json, **options: str) -> None:
    """Conflicts unless the object is still as it was read."""
    known = {field: body["metadata"][field] for field in ("uid", "resourceVersion")}
    await kube.call("DELETE", path_of(kind, body), {"preconditions": known, **options})


async def for_each(kube: Kube, kind: Kind, bodies: AsyncIterable[Json], act: Action) -> None:
    """After a conflict or a lost answer, `act` gets the object as it is then, and decides anew."""
    refusals: dict[str, list[str]] = {}
    waiting: asyncio.Queue[Json | None] = asyncio.Queue(_READ_AHEAD)

    async def write() -> None:
        while body := await waiting.get():
            try:
                await _persist(kube, kind, body, act)
            except ApiError as error:
                cause = str(error).replace(f'"{body["metadata"]["name"]}" ', "")
                refusals.setdefault(cause, []).append(title_of(body))

    try:
        async with asyncio.TaskGroup() as group:
            writers = [group.create_task(write()) for _ in range(_WRITERS)]
            async for body in bodies:
                await waiting.put(body)
            for _ in writers:
                await waiting.put(None)
    except ExceptionGroup as failures:
        raise first_failure(failures) from None
    if refusals:
        lines = (f"can't change {kind.kind} {some(who)}: {why}" for why, who in refusals.items())
        raise RefusedError("\n".join(lines))


async def _persist(kube: Kube, kind: Kind, body: Json, act: Action) -> None:
    for tries_left in reversed(range(_MOST_TRIES)):
        try:
            await act(body)
            return
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return
            if error.status != HTTPStatus.CONFLICT or not tries_left:
                raise
        except UnavailableError:
            if not tries_left:
                raise
            await asyncio.sleep(1)
        now = await find(kube, path_of(kind, body))
        if now is None or uid_of(now) != uid_of(body):
            return
        body = now


class Sweep:
    """The objects of a kind that `is_due`. They are listed afresh for the plan and for the work."""

    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        is_due: Callable[[Json], object] = lambda body: True,
        *,
        metadata_only: bool = False,
        **selectors: str,
    ) -> None:
        self._kube, self._kind, self._is_due = kube, kind, is_due
        self._metadata_only, self._selectors = metadata_only, selectors

    async def due(self) -> AsyncIterator[Json]:
        kube, kind = self._kube, self._kind
        async for body in listed(kube, kind, metadata_only=self._metadata_only, **self._selectors):
            if self._is_due(body):
                yield body

    async def titles(self) -> list[str]:
        return [title_of(body) async for body in self.due()]

    async def do(self, act: Action) -> None:
        async def if_due(body: Json) -> None:
            if self._is_due(body):
                await act(body)

        await for_each(self._kube, self._kind, self.due(), if_due)

    async def patch(self, changes: Callable[[Json], Json], subresource: str = "") -> None:
        await self.do(lambda body: patch(self._kube, self._kind, body, changes(body), subresource))

    async def delete(self) -> None:
        await self.do(lambda body: delete(self._kube, self._kind, body))
