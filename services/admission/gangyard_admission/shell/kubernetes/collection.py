"""An informer that also writes, and whose cache is never older than its own writes."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from gangyard.errors import PreconditionError
from gangyard.kube.client import APPLY_PATCH, MERGE_PATCH, ApiError, Kube, api_path, is_overtaken
from gangyard.kube.informer import Informer
from gangyard.kube.objects import find
from gangyard.manifests import Json, Kind

Object = TypeVar("Object")

Key = tuple[str, str]  # Namespace and name.

_DELETION_SECONDS = 5
_POLL_SECONDS = 0.01


class Metadata(msgspec.Struct, rename="camel", gc=False):
    """Of a namespaced object, for collections that decode only what they read."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    creation_timestamp: str
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Json] = []
    finalizers: list[str] = []
    deletion_timestamp: str | None = None


def key_of(body: Json) -> Key:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def path_of(kind: Kind, key: Key, subresource: str = "") -> str:
    return api_path(kind.api_version, kind.plural, *key, subresource)


def controller_of(metadata: Json) -> Json | None:
    return next((o for o in metadata.get("ownerReferences", ()) if o.get("controller")), None)


async def all_objects(kube: Kube, kind: Kind) -> list[Json]:
    """As the API server has them now, for `gangyard get`."""
    if kind.id == "ConfigMap":
        raise PreconditionError("ConfigMaps belong to the Kubernetes cluster: use kubectl")
    listing = await find(kube, path_of(kind, ("", "")))
    bodies = listing["items"] if listing else []
    for body in bodies:
        body["metadata"].pop("managedFields", None)
    return [{"apiVersion": kind.api_version, "kind": kind.kind} | body for body in bodies]


async def delete_object(
    kube: Kube, kind: Kind, key: Key, uid: str | None = None, version: str | None = None
) -> bool:
    """Whether there was such an object. One with another `uid` or `version` is left alone."""
    preconditions = {"uid": uid, "resourceVersion": version}
    options = {"propagationPolicy": "Background", "preconditions": preconditions}
    try:
        await kube.call("DELETE", path_of(kind, key), options)
    except ApiError as error:
        if not is_overtaken(error):
            raise
        return False
    return True


class Collection(Informer[Object]):
    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        shape: type[Object],
        on_change: Callable[[Object | None, Object | None], None],
        **options: Any,
    ) -> None:
        def changed(old: Object | None, new: Object | None) -> None:
            on_change(old, new)
            for observer in self.observers:
                observer(new)

        self.observers: list[Callable[[Object | None], None]] = []
        super().__init__(kube, path_of(kind, ("", "")), shape, changed, **options)
        self.kind = kind

    async def create(self, body: Json) -> None:
        namespace = body["metadata"].get("namespace", "")
        self.observe(await self._kube.call("POST", path_of(self.kind, (namespace, "")), body))

    async def replace(self, body: Json) -> None:
        self.observe(await self._kube.call("PUT", path_of(self.kind, key_of(body)), body))

    async def patch(
        self,
        key: Key,
        changes: Json,
        subresource: str = "",
        *,
        version: str = "",
        lazy: bool = False,
    ) -> None:
        """A merge patch. With a `version`, it fails if the object has changed since."""
        if version:
            metadata = changes.get("metadata", {}) | {"resourceVersion": version}
            changes = changes | {"metadata": metadata}
        path = path_of(self.kind, key, subresource)
        self.observe(
            await self._kube.call("PATCH", path, changes, content_type=MERGE_PATCH, lazy=lazy)
        )

    async def patch_any_status(self, key: Key, status: Json, *, lazy: bool = False) -> None:
        """Also under a CRD without the status subresource, as Volcano's for PodGroups is."""
        try:
            await self.patch(key, {"status": status}, "status", lazy=lazy)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            await self.patch(key, {"status": status}, lazy=lazy)

    async def apply_status(self, metadata: Json, status: Json, manager: str, lazy: bool) -> bytes:
        """Returns the reply, which the caller must `observe`."""
        head = {"apiVersion": self.kind.api_version, "kind": self.kind.kind, "metadata": metadata}
        return await self._kube.call(
            "PATCH",
            path_of(self.kind, key_of(head), "status"),
            head | {"status": status},
            # To warn of duplicate keys, the API server would parse the body as YAML once more.
            params={"fieldManager": manager, "force": "true", "fieldValidation": "Ignore"},
            content_type=APPLY_PATCH,
            lazy=lazy,
        )

    async def reread(self, key: Key) -> bool:
        """Whether the object exists. If not, the cache keeps it until the watch says so."""
        try:
            self.observe(await self._kube.call("GET", path_of(self.kind, key)))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    async def is_stale(self, key: Key, *, correct: bool = False) -> bool:
        """Whether the API server has other than the cache, which has not moved meanwhile."""
        cached, reply = self.version_of(key), None
        try:
            reply = await self._kube.call("GET", path_of(self.kind, key), lazy=True)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        if self.version_of(key) != cached or self.version_in(reply) == cached:
            return False
        if correct:
            self.correct(key, reply)
        return True

    async def delete(self, key: Key, uid: str | None = None) -> bool:
        return await delete_object(self._kube, self.kind, key, uid)

    async def until_gone(self, key: Key) -> None:
        """Gives up after a while: another's finalizer may keep a deleted object for ever."""
        deadline = time.monotonic() + _DELETION_SECONDS
        while self.get(*key) is not None and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)


class JsonCollection(Collection[Json]):
    """Whole objects, with `apiVersion` and `kind` (lists omit them) and without `managedFields`."""

    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        on_change: Callable[[Json | None, Json | None], None],
        **options: Any,
    ) -> None:
        def trimmed(old: Json | None, new: Json | None) -> None:
            if new:
                new.update(apiVersion=kind.api_version, kind=kind.kind)
                new["metadata"].pop("managedFields", None)
            on_change(old, new)

        super().__init__(kube, kind, Json, trimmed, **options)
