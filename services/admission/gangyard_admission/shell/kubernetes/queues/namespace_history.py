"""Keeps namespaces' decayed usage of Volcano's queues in one ConfigMap. This is a stored format."""

import asyncio
import heapq
from collections.abc import Mapping
from functools import partial

import msgspec
import structlog

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import APPLY_PATCH, ApiError, Kube, api_path
from gangyard.kube.objects import find
from gangyard.model.reports import UsageHistory
from gangyard_admission.core.entry import LocalKey, shared_queue_of
from gangyard_admission.shell.engine import Engine

log = structlog.get_logger()

NAMESPACE, NAME, KEY = "kube-system", "gangyard-usage", "usage-v1.json"

_PAUSE_SECONDS = 2
_RETRY_SECONDS = 15
# With names of a usual length, these stay far below a ConfigMap's 1 MiB.
_MAX_ROWS = 4000


class _Row(msgspec.Struct, array_like=True):
    namespace: str
    queue: str
    consumed: dict[str, float]
    sampled_at: int


def _is_newer(key: str) -> bool:
    return key != KEY and key.startswith("usage-v")


class NamespaceHistories:
    def __init__(self, kube: Kube, engine: Engine) -> None:
        self._kube, self._engine = kube, engine
        self._path = api_path("v1", "configmaps", NAMESPACE, NAME)
        self._rows: dict[LocalKey, _Row] = {}
        self._changed = asyncio.Event()
        self._is_newer = False

    async def restore(self) -> None:
        """History only orders work, so Gangyard starts without one that it can't read."""
        try:
            stored = await find(self._kube, self._path) or {}
            rows = msgspec.json.decode(stored.get("data", {}).get(KEY, "[]"), type=list[_Row])
        except (PreconditionError, msgspec.DecodeError, RecursionError) as error:
            log.warning("namespaces start without their history of usage", error=str(error))
            return
        if newer := [key for key in stored.get("data", {}) if _is_newer(key)]:
            self._is_newer = True
            log.warning(
                "namespaces' history of usage is not being stored: a newer release wrote it",
                config_map=f"{NAMESPACE}/{NAME}",
                keys=newer,
            )
        for row in rows:
            key, history = (
                (row.namespace, f"/{row.queue}"),
                UsageHistory(row.consumed, row.sampled_at),
            )
            self._rows[key] = row
            self._engine.post(partial(self._engine.core.restore_history, key, history))

    def changed(self, histories: Mapping[LocalKey, UsageHistory]) -> None:
        for key, history in histories.items():
            if queue := shared_queue_of(key):
                self._rows[key] = _Row(key[0], queue, history.consumed, history.sampled_at)
                if not history.consumed:
                    del self._rows[key]
                self._changed.set()

    async def run(self) -> None:
        while not self._is_newer:  # Applying our key would remove the other.
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._write()
            except (ApiError, UnavailableError) as error:
                log.warning("can't store namespaces' history of usage", error=str(error))
                self._changed.set()
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _write(self) -> None:
        rows = heapq.nlargest(_MAX_ROWS, self._rows.values(), key=lambda row: row.sampled_at)
        body = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": NAMESPACE, "name": NAME},
            "data": {KEY: msgspec.json.encode(rows).decode()},
        }
        params = {"fieldManager": "gangyard", "force": "true"}
        await self._kube.call(
            "PATCH", self._path, body, params=params, content_type=APPLY_PATCH, lazy=True
        )
