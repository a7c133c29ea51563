"""Finds jobs that run without a charge, and charges whose job has gone or ended."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.kube.containment import contained
from gangyard.kube.events import Events, Subject
from gangyard.kube.labels import ROUTE_BIND, ROUTE_LABEL, ROUTE_PIN
from gangyard.manifests import Json, pod_requests
from gangyard.manifests.paths import read, written
from gangyard.model.resources import counts_accelerators
from gangyard.model.workloads import Result
from gangyard.runtime.pacing import paced
from gangyard_admission.shell.audit.suspects import Drift, Suspect
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestor, Ancestry
from gangyard_admission.shell.kubernetes.audit.listing import listed
from gangyard_admission.shell.kubernetes.collection import Key, controller_of, key_of
from gangyard_admission.shell.kubernetes.jobs.controller import JobController
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_ROUTE = ("metadata", "labels", ROUTE_LABEL)


class JobCharges:
    """Where the controller has merely overlooked a job, the repair is to have it look again."""

    def __init__(
        self,
        kube: Kube,
        controllers: list[JobController],
        engine: Engine,
        tracker: Tracker,
        catalog: Catalog,
        ancestry: Ancestry,
        events: Events,
    ) -> None:
        self._controllers = {each.jobs.kind: each for each in controllers}
        self._kube, self._core, self._tracker = kube, engine.core, tracker
        self._catalog, self._ancestry, self._events = catalog, ancestry, events

    async def search(self) -> AsyncIterator[Suspect]:
        for controller in self._controllers.values():
            async for job in paced(list(controller.jobs)):
                with contained(job["kind"], "/".join(key_of(job))):
                    if suspect := await self._uncharged(controller, job):
                        yield suspect
        async for holder in paced(self._core.all_holders()):
            with contained("Workload", holder.key):
                if suspect := self._left_behind(holder.uid):
                    yield suspect

    async def _uncharged(self, controller: JobController, job: Json) -> Suspect | None:
        key, uid = key_of(job), job["metadata"]["uid"]
        if not controller.may_run(job):
            return None
        if any(holds_quota(each.durable.status) for each in self._tracker.owned_by(uid, key[0])):
            return None
        is_queued = controller.is_queued(job)
        is_stray = bool(controller_of(job["metadata"])) and self._lacks_route(controller, job)
        ancestor = await self._ancestry.of(job) if is_queued or is_stray else None
        title = f"{job['kind']} {'/'.join(key)} ran without a charge"
        if is_queued and ancestor is None:
            return Suspect(Drift.UNCHARGED_JOB, uid, title, partial(_look_again, controller, key))
        if not (is_stray and ancestor) or ancestor.leaves_pods_to_kube_scheduler:
            return None
        ended = self._has_ended(ancestor)
        repair = None if ended else partial(self._suspend, controller, job, ancestor)
        return Suspect(Drift.UNCHARGED_JOB, (uid, job["metadata"].get("generation")), title, repair)

    def _has_ended(self, ancestor: Ancestor) -> bool:
        """Then its children stay for as long as its owner has chosen, whoever started it."""
        controller = self._controllers.get(ancestor.kind)
        return bool(controller and controller.control.progress(ancestor.body).result)

    async def _knows(self, ancestor: Ancestor) -> bool:
        """Whether the API server has it and its Workloads as we do, or lacks those as we do."""
        key, uid = key_of(ancestor.body), ancestor.body["metadata"]["uid"]
        if (controller := self._controllers.get(ancestor.kind)) and (
            await controller.jobs.is_stale(key) or controller.jobs.get(*key) is not ancestor.body
        ):
            return False
        for tracked in ancestor.workloads:
            if await self._tracker.collection.is_stale(tracked.stored.key):
                return False
        if not ancestor.workloads:
            async for workload in listed(self._kube, WORKLOAD, key[0], {}):
                if any(each["uid"] == uid for each in workload.owner_references):
                    return False
        return True

    def _lacks_route(self, controller: JobController, job: Json) -> bool:
        """Whether it has pods with accelerators that get past placement, and its owner's slots."""
        with suppress(InvalidInputError):
            return any(
                each.in_place
                and read(each.template, _ROUTE) not in (ROUTE_BIND, ROUTE_PIN)
                and any(map(counts_accelerators, pod_requests(each.template["spec"])))
                for each in controller.control.pod_sets(job, self._catalog.defaults)
            )
        return False

    async def _suspend(self, controller: JobController, job: Json, ancestor: Ancestor) -> bool:
        key = key_of(job)
        if not await self._knows(ancestor):
            return False
        if await controller.jobs.is_stale(key) or controller.jobs.get(*key) is not job:
            return False
        owner = f"{ancestor.kind.kind} {ancestor.body['metadata']['name']}"
        message = f"It names {owner} as its owner, whose Workload holds no quota for its pods"
        if self._core.settings.stops_uncharged:
            await controller.jobs.replace(written(job, controller.control.suspend, True))
            message += ", so it was suspended"
        self._events.warn(Subject.of(job), "Uncharged", message)
        return True

    def _left_behind(self, uid: str) -> Suspect | None:
        tracked = self._tracker.get(uid)
        if not (tracked and tracked.job and tracked.job_kind):
            return None
        controller = self._controllers.get(tracked.job_kind)
        if not (controller and controller.jobs.served):
            return None
        key = tracked.job.namespace, tracked.job.name
        job = controller.jobs.get(*key)
        exists = job is not None and job["metadata"]["uid"] == tracked.job.uid
        if job and exists and not controller.control.progress(job).result:
            return None
        title = f"workload {tracked.durable.key} was charged for a job that is over"
        return Suspect(
            Drift.STALE_CHARGE, uid, title, partial(self._free, controller, tracked, key)
        )

    async def _free(self, controller: JobController, tracked: Tracked, key: Key) -> bool:
        await _look_again(controller, key)
        # The controller has deleted it already, and another's finalizer keeps it.
        if tracked.stored.metadata.deletion_timestamp and controller.jobs.get(*key) is None:
            self._tracker.tell_finished(tracked, Result.FAILED, "Its job is gone")
        return True


async def _look_again(controller: JobController, key: Key) -> bool:
    await controller.jobs.is_stale(key, correct=True)
    controller.look_again(key)
    return True
