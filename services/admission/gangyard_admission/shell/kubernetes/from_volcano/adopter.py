"""Creates Workloads that are admitted from the moment that anybody sees them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import msgspec
import structlog

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import MERGE_PATCH, ApiError, Kube, is_overtaken
from gangyard.kube.labels import POD_SET_ANNOTATION
from gangyard.manifests import KINDS, Json
from gangyard.model.workloads import Owner, Workload, WorkloadSpec, WorkloadStatus
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import Key, key_of, path_of
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.tending import at_the_start
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec
from gangyard_admission.shell.kubernetes.workloads.recorder import FIELD_MANAGER
from gangyard_admission.shell.kubernetes.workloads.status import status_of
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD, StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

log = structlog.get_logger()

Item = TypeVar("Item")

_PAUSES_SECONDS = (0.02, 0.1, 0.3, 1.0)


class Adopter:
    """The Workload comes first and the pods' marks last, so each step can be taken again."""

    def __init__(self, kube: Kube, engine: Engine, tracker: Tracker, catalog: Catalog) -> None:
        self._kube, self._engine = kube, engine
        self._tracker, self._catalog = tracker, catalog

    async def admit(
        self,
        body: Json,
        judge: Callable[[WorkloadSpec], WorkloadStatus],
        a_pod: Key,
        replacing: Tracked | None,
    ) -> Tracked:
        """`replacing` holds nothing: an earlier try got no further than creating it."""
        workloads, key = self._tracker.collection, key_of(body)
        judge(read_spec(body, self._catalog.defaults))
        # Slots whose pods can't be marked would be given up, and the gang with them.
        await self._rehearse_mark(a_pod)
        if replacing:
            await workloads.delete(replacing.stored.key, replacing.uid)
            await workloads.until_gone(replacing.stored.key)
        with workloads.withholding(key):
            reply = await self._kube.call("POST", path_of(WORKLOAD, (key[0], "")), body)
            workloads.observe(reply)
            await self._record(msgspec.json.decode(reply, type=StoredWorkload), judge)
        if (tracked := self._tracker.named(key)) is None:
            raise PreconditionError(f"Workload {key[1]} was deleted at the same moment")
        return tracked

    def tell_placement(self) -> None:
        """Only a sync brings it a reservation that it has not made."""
        self._engine.post(self._engine.core.placement_lost)

    async def _rehearse_mark(self, pod: Key) -> None:
        await self._kube.call(
            "PATCH",
            path_of(KINDS["Pod"], pod),
            {"metadata": {"annotations": {POD_SET_ANNOTATION: ""}}},
            params={"dryRun": "All"},
            content_type=MERGE_PATCH,
        )

    async def _record(
        self, stored: StoredWorkload, judge: Callable[[WorkloadSpec], WorkloadStatus]
    ) -> None:
        metadata, spec = stored.metadata, read_spec(stored.body(), self._catalog.defaults)
        workload = Workload(
            metadata.uid,
            *stored.key,
            spec,
            sequence=int(metadata.resource_version),
            owner=Owner.JOB,
            status=judge(spec),
        )
        # The recorder numbers its writes from 1, and must not take this for one of them.
        status = status_of(workload, stored, (), self._engine.epoch, serial=0)
        identity = {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid}
        workloads = self._tracker.collection
        workloads.observe(await workloads.apply_status(identity, status, FIELD_MANAGER, lazy=False))


async def before_the_first_pass(
    keys: Iterable[Item], settle: Callable[[Item], Awaitable[None]]
) -> None:
    """Waits out an API server that is away. One that keeps refusing holds up no other key."""
    await at_the_start(lambda key: _insist(key, settle), keys)


async def _insist(key: Item, settle: Callable[[Item], Awaitable[None]]) -> None:
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            await settle(key)
            return
        except UnavailableError as error:
            log.warning("will try again", key=str(key), error=str(error))
            await asyncio.sleep(_PAUSES_SECONDS[-1])
        except (ApiError, PreconditionError) as error:
            if not (is_overtaken(error) and (pause := next(pauses, 0))):
                log.warning("scheduling starts without this work", key=str(key), error=str(error))
                return
            await asyncio.sleep(pause)


async def until_settled(tracker: Tracker, workloads: Iterable[Tracked]) -> None:
    """Those that were deleted just now hold their quota until the watch says so."""
    for tracked in workloads:
        if not (tracked.gone or await tracker.collection.reread(tracked.stored.key)):
            await tracker.collection.until_gone(tracked.stored.key)
