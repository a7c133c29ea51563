"""Keeps a cluster's closed supernodes in a ConfigMap, which outlives their nodes and our pods."""

from collections.abc import Callable

import structlog

from gangyard.errors import NewerFormatError, PreconditionError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.kube.objects import Json, find, revise
from gangyard_topology.core.closures import Closures
from gangyard_topology.shell.closure_format import read_closures, write_closures

log = structlog.get_logger()

NAMESPACE, NAME, KEY = "kube-system", "gangyard-closures", "closures.json"

_PATH = api_path("v1", "configmaps", NAMESPACE, NAME)
_TITLE = f"ConfigMap {NAMESPACE}/{NAME}"


class ClosureMap:
    def __init__(self, kube: Kube, on_change: Callable[[Closures], None]) -> None:
        self._kube = kube
        self._on_change = on_change
        self.informer: Informer[Json] = Informer(
            kube,
            api_path("v1", "configmaps", NAMESPACE),
            Json,
            self._take,
            params={"fieldSelector": f"metadata.name={NAME}"},
        )

    def refuse_newer(self) -> None:
        """Call once synced. Without the closures, a start would offer their nodes as open."""
        try:
            _read(self.informer.get(NAMESPACE, NAME))
        except NewerFormatError:
            raise
        except PreconditionError:
            pass  # Damage has been reported, and no release could read more.

    async def stored(self) -> Closures:
        return _read(await find(self._kube, _PATH))

    async def change(self, change: Callable[[Closures], Closures]) -> None:
        """`on_change` has heard of it on return."""

        def changed(body: Json | None) -> Json | None:
            before = _read(body)
            if (after := change(before)) == before:
                return None
            return (body or {"metadata": {"name": NAME}}) | {"data": {KEY: write_closures(after)}}

        await revise(self._kube, _PATH, changed)
        try:
            self.informer.observe(await self._kube.call("GET", _PATH))
        except ApiError as error:
            if error.status != 404:
                raise PreconditionError(f"can't read {_TITLE}: {error}") from error

    def _take(self, old: Json | None, new: Json | None) -> None:
        try:
            self._on_change(_read(new))
        except PreconditionError as error:
            log.warning("the closures stay as they were", error=str(error))


def _read(body: Json | None) -> Closures:
    return read_closures((body or {}).get("data", {}).get(KEY, ""), _TITLE)
