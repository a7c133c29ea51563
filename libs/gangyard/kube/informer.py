"""A cache of one collection, kept current by list-then-watch."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

import msgspec
import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.containment import contained
from gangyard.kube.nesting import decode_at_any_depth
from gangyard.runtime.pacing import Pace, paced

log = structlog.get_logger()

Object = TypeVar("Object")
Decoded = TypeVar("Decoded")
Pause = Callable[[], Awaitable[None]]

_PAGE_SIZE = 2000
# A dead connection looks like a quiet collection, until the API server fails to end the watch.
_WATCH_SECONDS = 30, 45
_OVERDUE_SECONDS = 15
_RETRY_SECONDS = 1.0
_ABSENT_SECONDS = 60
_FORBIDDEN_SECONDS = 15
_SETTLE_SECONDS = 0.2
_TRIES_AFTER_A_CHANGE = 3
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = "0"
    next_page: str = msgspec.field(default="", name="continue")


class _Head(msgspec.Struct):
    metadata: _Metadata
    code: int = 0  # Of a Status, as is `message`.
    message: str = ""


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw]


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Cached(NamedTuple, Generic[Object]):
    uid: str
    version: int
    value: Object


class _Withheld(NamedTuple):
    metadata: _Metadata
    raw: bytes


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Informer(Generic[Object]):
    """Decodes objects as `kind`, a struct of the needed fields or a dict, and reports each change.

    `on_change(old, new)` has None for an object that did not or does not exist. One that was
    recreated under its name is a deletion and then a creation. Versions never go backwards.
    With `optional`, a collection whose CRD is not installed counts as empty until it is;
    `on_served` is called whenever `served` changes. `on_outage` gets the cause of each failure, and
    "" once the cache is current again. On a read-only client every collection is optional, and one
    that is forbidden stays as it was last seen.
    """

    def __init__(
        self,
        kube: Kube,
        path: str,
        kind: type[Object],
        on_change: Callable[[Object | None, Object | None], None],
        *,
        params: Mapping[str, str] | None = None,
        optional: bool = False,
        on_served: Callable[[], None] = lambda: None,
        on_outage: Callable[[str], None] | None = None,
    ) -> None:
        self.served: bool | None = None
        self.synced = asyncio.Event()
        self.answered = asyncio.Event()  # Like `synced`, but also set by a refusal.
        self._kube = kube
        self._path = path
        self._decode = msgspec.json.Decoder(kind).decode
        self._on_change = on_change
        self._params = dict(params or {})
        self._optional = optional or kube.is_read_only
        self._on_served = on_served
        self._on_outage = on_outage
        self._cache: dict[tuple[str, str], _Cached[Object]] = {}
        self._version = 0
        self._withheld: dict[tuple[str, str], _Withheld | None] = {}
        self._discarded: set[str] = set()
        self._definition = ""  # The version of the CRD that was last seen to lack our kind.
        self._tries_left = 0

    def get(self, namespace: str, name: str) -> Object | None:
        cached = self._cache.get((namespace, name))
        return cached.value if cached else None

    def __iter__(self) -> Iterator[Object]:
        return (cached.value for cached in self._cache.values())

    def observe(self, reply: bytes) -> None:
        """Takes in the reply to a write, so that the writer never acts on an older version."""
        metadata = self._read(_decode_head, reply).metadata
        # If the watch is past this version, it may already have reported a deletion.
        if int(metadata.resource_version) > self._version:
            self._store(metadata, reply)

    def version_of(self, key: tuple[str, str]) -> int | None:
        cached = self._cache.get(key)
        return cached.version if cached else None

    def version_in(self, reply: bytes | None) -> int | None:
        return int(self._read(_decode_head, reply).metadata.resource_version) if reply else None

    def correct(self, key: tuple[str, str], reply: bytes | None) -> None:
        """Takes in what the watch has missed. The cache must be as it was before the read."""
        if reply:
            self._store(self._read(_decode_head, reply).metadata, reply)
        elif cached := self._cache.get(key):
            self._discarded.add(cached.uid)
            self._forget([key])

    @contextmanager
    def withholding(self, key: tuple[str, str]) -> Iterator[None]:
        """A new object with this key is neither cached nor reported until the block ends."""
        assert key not in self._withheld
        self._withheld[key] = None
        try:
            yield
        finally:
            if withheld := self._withheld.pop(key):
                self._store(*withheld)

    def is_withheld(self, key: tuple[str, str]) -> bool:
        return self._withheld.get(key) is not None

    def discard(self, key: tuple[str, str], uid: str) -> None:
        """A withheld object was deleted: it is never reported, however far behind the watch is."""
        if (withheld := self._withheld.get(key)) and withheld.metadata.uid == uid:
            self._withheld[key] = None
            self._discarded.add(uid)

    async def run(self, after_event: Pause | None = None) -> None:
        """The watch reads no further until `after_event` has returned."""
        try:
            await self._follow(after_event)
        finally:
            self._kube.outdated.pop(self, None)

    async def _follow(self, after_event: Pause | None) -> None:
        listed = False
        while True:
            try:
                if not listed:
                    await self._list()
                    listed = True
                    self._kube.forbidden.discard(self._path)
                    self._set_synced(served=True)
                began, version = time.monotonic(), self._version
                await self._watch(after_event)
                # A proxy that ends each watch at once must not make this spin.
                if self._version != version or time.monotonic() > began + _RETRY_SECONDS:
                    continue
            except ApiError as error:
                listed = False
                if error.status == 404 and self._optional:
                    self._kube.forbidden.discard(self._path)
                    self._forget(list(self._cache))
                    self._set_synced(served=False)
                    await self._until_defined()
                    continue
                if error.status == 403 and self._kube.is_read_only:
                    self._kube.forbidden.add(self._path)
                    self._set_synced(served=bool(self.served))
                    await asyncio.sleep(_FORBIDDEN_SECONDS)
                    continue
                if error.status != 410:
                    self.answered.set()
                    self._failed(error)
            except (UnavailableError, msgspec.DecodeError) as error:
                self._failed(error)
                # A resumed watch would not say when it has caught up.
                listed = listed and not (self._on_outage or self._kube.is_read_only)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _until_defined(self) -> None:
        """Watches for the CRD, since polling dozens of absent kinds would use up the rate limit."""
        if self._tries_left:  # A kind is served a moment after its CRD has changed.
            self._tries_left -= 1
            await asyncio.sleep(_RETRY_SECONDS)
            return
        steps = self._path.split("/")
        params = {
            "watch": "true",
            # From the API server's cache. To be sure of the latest, it would have to ask etcd.
            "resourceVersion": "0",
            "fieldSelector": f"metadata.name={steps[-1]}.{steps[2]}",
            "timeoutSeconds": str(_ABSENT_SECONDS),
        }
        # A read-only account may well lack the right to watch CRDs.
        pause = _FORBIDDEN_SECONDS if self._kube.is_read_only else _RETRY_SECONDS
        with suppress(ApiError, UnavailableError, msgspec.DecodeError):
            lines = self._kube.stream(_CRDS, params, _ABSENT_SECONDS + _OVERDUE_SECONDS)
            async with aclosing(lines):
                # The first event repeats a CRD that is there, and lacks our version.
                async for line in lines:
                    version = _decode_head(_decode_event(line).object).metadata.resource_version
                    if version != self._definition:
                        self._definition, self._tries_left = version, _TRIES_AFTER_A_CHANGE
                        pause = _SETTLE_SECONDS
                        break
        await asyncio.sleep(pause)

    def _failed(self, error: Exception) -> None:
        log.warning("can't follow objects", path=self._path, error=str(error))
        if self._kube.is_read_only:
            self._kube.outdated[self] = self._path
        if self._on_outage:
            self._on_outage(str(error))

    def _set_synced(self, served: bool) -> None:
        self._kube.outdated.pop(self, None)
        if self._on_outage:
            self._on_outage("")
        self.synced.set()
        self.answered.set()
        if served != self.served:
            self.served = served
            self._on_served()

    async def _list(self) -> None:
        present = set()
        params = self._params | {"limit": str(_PAGE_SIZE)}
        while True:
            reply = await self._kube.call("GET", self._path, params=params)
            page = self._read(_decode_page, reply)
            async for item in paced(page.items):
                metadata = _decode_head(item).metadata
                present.add((metadata.namespace, metadata.name))
                self._store(metadata, item)
            if not page.metadata.next_page:
                break
            params["continue"] = page.metadata.next_page
        self._version = int(page.metadata.resource_version)
        for key in self._withheld.keys() - present:
            self._drop_withheld(key)
        absent = [key for key in self._cache if key not in present]
        self._forget([key for key in absent if self._cache[key].version <= self._version])

    async def _watch(self, after_event: Pause | None) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        params = self._params | {
            "watch": "true",
            "resourceVersion": str(self._version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        pace = Pace()
        async for line in self._kube.stream(self._path, params, seconds + _OVERDUE_SECONDS):
            try:
                event = self._read(_decode_event, line)
            except msgspec.DecodeError as error:
                raise UnavailableError("the watch was cut off in the middle of an event") from error
            head = _decode_head(event.object)
            if event.type == "ERROR":
                raise ApiError(head.code, head.message)
            self._version = int(head.metadata.resource_version)
            key = (head.metadata.namespace, head.metadata.name)
            if event.type == "DELETED":
                self._discarded.discard(head.metadata.uid)
                self._drop_withheld(key)
                if key in self._cache and self._cache[key].version <= self._version:
                    self._forget([key])
            elif event.type != "BOOKMARK":
                self._store(head.metadata, event.object)
            if after_event:
                await after_event()
            await pace.give_way()  # Lines that are buffered already come without a pause.

    def _store(self, metadata: _Metadata, raw: bytes | msgspec.Raw) -> None:
        key, version = (metadata.namespace, metadata.name), int(metadata.resource_version)
        old = self._cache.get(key)
        if (old and old.version >= version) or metadata.uid in self._discarded:
            return
        if key in self._withheld and not (old and old.uid == metadata.uid):
            earlier = self._withheld[key]
            if not earlier or int(earlier.metadata.resource_version) < version:
                self._withheld[key] = _Withheld(metadata, bytes(raw))
            return
        if old and old.uid != metadata.uid:
            self._forget([key])
            old = None
        try:
            value = self._read(self._decode, raw)
        except msgspec.ValidationError as error:
            log.warning("can't read an object", path=self._path, key=key, error=str(error))
            return
        self._cache[key] = _Cached(metadata.uid, version, value)
        self._report(key, old.value if old else None, value)

    def _read(self, decode: Callable[[bytes], Decoded], text: bytes | msgspec.Raw) -> Decoded:
        return decode_at_any_depth(decode, text, self._path)

    def _report(self, key: tuple[str, str], old: Object | None, new: Object | None) -> None:
        with contained(self._path.rpartition("/")[2], "/".join(filter(None, key))):
            self._on_change(old, new)

    def _drop_withheld(self, key: tuple[str, str]) -> None:
        withheld = self._withheld.get(key)
        if withheld and int(withheld.metadata.resource_version) <= self._version:
            self._withheld[key] = None

    def _forget(self, keys: list[tuple[str, str]]) -> None:
        for key in keys:
            self._report(key, self._cache.pop(key).value, None)
