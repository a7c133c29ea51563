"""Follows a kind that the cluster may not serve, now or later."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.manifests import Kind
from gangyard_topology.shell.outages import Outages
from gangyard_topology.shell.projections import Projection

log = structlog.get_logger()

VERSION_CHECK_SECONDS = 3.0

Object = TypeVar("Object", bound=Projection)


class OptionalKind(Generic[Object]):
    """Like an Informer of a cluster-scoped kind, across the versions that are served in turn."""

    def __init__(
        self,
        kube: Kube,
        kind: Kind,
        projection: type[Object],
        on_change: Callable[[Object | None, Object | None], None],
        outages: Outages | None = None,
    ) -> None:
        self.synced = asyncio.Event()
        self._kube = kube
        self._kind = kind
        self._projection = projection
        self._on_change = on_change
        self._outages = outages
        self._objects: dict[str, Object] = {}

    async def run(self) -> None:
        """Follows one version at a time: a second might need a conversion webhook that is down."""
        served = await self._served_path()
        while True:
            path = served
            async with asyncio.TaskGroup() as group:
                following = group.create_task(self._follow_version(path))
                while served == path:
                    await asyncio.sleep(VERSION_CHECK_SECONDS)
                    served = await self._served_path()
                following.cancel()

    async def _follow_version(self, path: str | None) -> None:
        if path is None:
            self._report("watch", "")
            self._drop_all_but(set())
            return
        # Not `optional`: if this version is withdrawn, the objects stay until the next has synced.
        on_outage = partial(self._report, "watch") if self._outages else None
        informer = Informer(self._kube, path, self._projection, self._change, on_outage=on_outage)
        async with asyncio.TaskGroup() as group:
            group.create_task(informer.run())
            await informer.synced.wait()
            self._drop_all_but({each.metadata.name for each in informer})

    def _change(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._objects[new.metadata.name] = new
        elif old:
            del self._objects[old.metadata.name]
        self._on_change(old, new)

    def _drop_all_but(self, present: set[str]) -> None:
        for name in self._objects.keys() - present:
            self._change(self._objects[name], None)
        self.synced.set()

    async def _served_path(self) -> str | None:
        """The collection in the newest version that is served; None without the CRD."""
        versions = self._kind.api_versions
        # A CRD that moves to a newer version between two probes would seem to serve none.
        for version in (*versions, *versions[:-1]):
            if await self._exists(path := api_path(version, self._kind.plural)):
                return path
        return None

    async def _exists(self, path: str) -> bool:
        while True:
            try:
                await self._kube.call("GET", path, params={"limit": "1"}, lazy=True)
                self._report("probe", "")
                return True
            except (ApiError, UnavailableError) as error:
                if isinstance(error, ApiError) and error.status == 404:
                    self._report("probe", "")
                    return False
                if isinstance(error, ApiError) and error.status == 403 and self._kube.is_read_only:
                    return True  # Its informer does without it.
                log.warning("can't list objects", path=path, error=str(error))
                # Only this notices a server that hangs: a watch would just be silent.
                self._report("probe", str(error))
            await asyncio.sleep(VERSION_CHECK_SECONDS)

    def _report(self, part: str, reason: str) -> None:
        if self._outages:
            self._outages.report(f"{self._kind.kind} {part}", reason)
