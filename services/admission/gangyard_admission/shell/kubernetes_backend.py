"""Starts the parts of Kubernetes mode in order, and carries out the changing gRPC calls."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import structlog

from gangyard.access.veil import veil_in
from gangyard.common.v1.common_pb2 import AppliedObject
from gangyard.errors import NotFoundError, PreconditionError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.containment import contained, kept_running
from gangyard.kube.crds import refuse_live_peers
from gangyard.kube.events import Events
from gangyard.manifests import KINDS, Json, ManifestFile, ObjectRef
from gangyard.manifests.volcano.queues import SHARED_QUEUE_KINDS
from gangyard.model.diagnoses import PodsAtStage
from gangyard.model.queues import StopPolicy
from gangyard.model.workloads import Check, EvictionCause, Outcome, State, Submission, Workload
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.backend import is_still
from gangyard_admission.shell.drafts import Draft
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.applying import CLUSTERS_OWN_KINDS, Applier
from gangyard_admission.shell.kubernetes.audiences import Audiences
from gangyard_admission.shell.kubernetes.audit.searches import cluster_searches
from gangyard_admission.shell.kubernetes.checkpoints import Checkpoints
from gangyard_admission.shell.kubernetes.collection import (
    Collection,
    all_objects,
    delete_object,
    key_of,
)
from gangyard_admission.shell.kubernetes.controllers import Controllers
from gangyard_admission.shell.kubernetes.creation import Creator
from gangyard_admission.shell.kubernetes.expiry import Expiry
from gangyard_admission.shell.kubernetes.from_kueue.ungater import Ungater
from gangyard_admission.shell.kubernetes.job_lookup import JobLookup
from gangyard_admission.shell.kubernetes.job_names import workload_owned_by
from gangyard_admission.shell.kubernetes.notices import Notices
from gangyard_admission.shell.kubernetes.pod_survey import PodSurvey
from gangyard_admission.shell.kubernetes.provisioning.controller import Provisioner
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.queues.commands import QueueCommands
from gangyard_admission.shell.kubernetes.queues.finalizers import (
    GUARDED_KINDS,
    Finalizers,
    holders_of,
)
from gangyard_admission.shell.kubernetes.queues.history import read_history
from gangyard_admission.shell.kubernetes.queues.namespace_history import NamespaceHistories
from gangyard_admission.shell.kubernetes.queues.shared_status import SharedQueueStatus
from gangyard_admission.shell.kubernetes.queues.status import QueueStatus
from gangyard_admission.shell.kubernetes.refusals import refusal
from gangyard_admission.shell.kubernetes.submissions import Submitter
from gangyard_admission.shell.kubernetes.tpu.controller import SliceController
from gangyard_admission.shell.kubernetes.workloads.record import refuse_newer_records
from gangyard_admission.shell.kubernetes.workloads.recorder import Recorder
from gangyard_admission.shell.kubernetes.workloads.revisions import EstimateRevisions
from gangyard_admission.shell.kubernetes.workloads.tracked import all_written
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.kubernetes.workloads.waiting import WaitingReasons
from gangyard_admission.shell.maintenance.occupants import evict_attempts
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.usage.config_maps import ConfigMapShelf
from gangyard_admission.shell.webhook import WebhookOptions, WebhookPort, run_webhook
from gangyard_admission.shell.webhook.configurations import PODS, VOLCANO_JOBS
from gangyard_admission.shell.webhook.crowding import Crowding
from gangyard_admission.shell.webhook.pod_routes import pod_reviewers
from gangyard_admission.shell.webhook.pods import review_unless_adopted
from gangyard_admission.shell.webhook.prospects import foresee
from gangyard_admission.shell.webhook.reviews import Reviewer
from gangyard_admission.shell.webhook.shared_queues import SharedQueueReviewer
from gangyard_admission.shell.webhook.volcano_jobs import review_volcano_job

log = structlog.get_logger()


class KubernetesBackend:
    """A `Backend`."""

    def __init__(
        self,
        engine: Engine,
        published: Published,
        kube: Kube,
        *,
        files: Sequence[ManifestFile],
        install: bool,
        webhook: WebhookPort | WebhookOptions,
    ) -> None:
        self.loaded = asyncio.Event()
        self._engine, self._kube, self._published = engine, kube, published
        self._files, self._install, self._webhook = files, install, webhook
        self.ledger_shelf = ConfigMapShelf(kube, published)
        settings = engine.core.settings
        self._events = events = Events(
            kube, lambda namespace, text: veil_in(settings, namespace).sentence(text)
        )
        self._catalog = catalog = Catalog(kube, engine, events)
        self._tracker = tracker = Tracker(kube, engine, published, catalog, events)

        self._recorder = Recorder(engine, tracker, events)
        self._reasons = WaitingReasons(engine, tracker, self._recorder, events)
        self._revisions = EstimateRevisions(engine, tracker, self._recorder)

        self._queue_status = QueueStatus(engine, catalog, self._recorder.traffic)
        self._histories = NamespaceHistories(kube, engine)
        self._shared_status = SharedQueueStatus(engine, catalog)
        self._shared_reviewer = SharedQueueReviewer(kube, engine, catalog)
        self._queue_commands = QueueCommands(kube, catalog, events)
        self._finalizers = Finalizers(engine, catalog)

        self._provisioner = Provisioner(kube, tracker, catalog, events)
        self._ungater = Ungater(kube, tracker)
        self._slices = SliceController(kube, engine, tracker, catalog, events)
        self._ancestry = ancestry = Ancestry(kube, tracker)
        self._controllers = Controllers(kube, engine, tracker, catalog, events, ancestry)

        controllers, shelf = self._controllers, self.ledger_shelf
        gangs, jobs, owners = controllers.gangs, controllers.jobs, controllers.owners
        self._lookup = JobLookup(kube, tracker, gangs, ancestry, events, jobs)
        self._expiry = Expiry(kube, settings, tracker, events, jobs, lambda: shelf.saved_until)
        self._crowding = Crowding(tracker, settings.max_waiting_per_namespace)
        audiences = Audiences(kube, gangs, owners)
        self._notices = Notices(engine, tracker, self._recorder.traffic, audiences, events)
        self._survey = PodSurvey(kube, gangs, controllers.of_jobs, events)
        self._checkpoints = Checkpoints(kube, engine, tracker, catalog, ancestry, events, owners)
        self.audit_searches = cluster_searches(
            kube, engine, tracker, catalog, events, ancestry, controllers
        )

        self._collections: dict[str, Collection[Any]] = {
            **catalog.collections,
            **{each.kind.id: each for each in jobs},
            "Workload": tracker.collection,
        }
        self._creator = creator = Creator(kube)
        self._submitter = Submitter(tracker, catalog, creator)
        self._applier = Applier(kube, catalog, creator, self._collections, engine.foresight)

    async def run(self) -> None:
        kube, settings = self._kube, self._engine.core.settings
        await refuse_live_peers(kube)
        has_default_queue = self._catalog.has_default_queue
        reviewers: dict[str, Reviewer] = {
            PODS: partial(review_unless_adopted, self._tracker),
            VOLCANO_JOBS: partial(review_volcano_job, self._catalog),
            **self._shared_reviewer.routes,
            **pod_reviewers(self._controllers.gangs, self._catalog, self._ancestry, settings),
        }
        async with (
            run_webhook(
                kube,
                self._webhook,
                settings,
                self._install,
                has_default_queue,
                self._ancestry,
                reviewers,
                partial(self._crowding.review, partial(foresee, self._engine, self._catalog)),
            ),
            self._creator.running(),
            asyncio.TaskGroup() as group,
        ):
            await self._load(group)
            # Only now: a refusal of the files of a start would stop it.
            self._creator.require_room = self._crowding.room.require_room
            self.loaded.set()
            # Until the first pass, the core does not know what holds quota or which trees exist.
            await self._engine.synced.wait()
            for run in (
                self._recorder.run,
                self._reasons.run,
                self._revisions.run,
                self._notices.run,
                self._queue_status.run,
                self._histories.run,
                self._shared_status.run,
                self._queue_commands.run,
                self._finalizers.run,
                self._provisioner.run,
                self._ungater.run,
                self._slices.run,
                self._send_events,
                self._checkpoints.run,
                self._expiry.run,
                *self._controllers.loops,
            ):
                group.create_task(kept_running(run))

    async def _send_events(self) -> None:
        await self._events.run(self._recorder.traffic.sit_out_rush)

    async def _load(self, group: asyncio.TaskGroup) -> None:
        """Workloads come last: they are read in the light of classes, LimitRanges and jobs."""
        group.create_task(self._catalog.run())
        await self._catalog.synced()
        for queue in self._catalog.collections["LocalQueue"]:
            with contained("LocalQueue", "/".join(key_of(queue))):
                if history := read_history(queue):
                    restore = partial(self._engine.core.restore_history, key_of(queue), history)
                    self._engine.post(restore)
        await self._histories.restore()
        await self._controllers.load(group)
        await self._slices.load(group)
        group.create_task(self._tracker.collection.run())
        await self._tracker.collection.synced.wait()
        refuse_newer_records(self._tracker.collection)
        await self._controllers.take_over()
        files, self._files = self._files, ()
        for warning in (await self._applier.apply(files))[1]:
            log.warning(warning)
        await self._controllers.settle()

    async def drain(self) -> None:
        await self._recorder.drain()

    def persist(self, changes: list[Workload]) -> None:
        core = self._engine.core
        self._recorder.persist(changes)
        cluster_queues, local_queues = core.take_changed_queues()
        self._reasons.changed(local_queues)
        if local_queues:
            self._revisions.changed()
        if core.take_shared_queues_changed():
            self._shared_status.changed()
        histories = core.take_changed_histories()
        self._histories.changed(histories)
        self._queue_status.changed(cluster_queues, [*local_queues, *histories])

    async def submit(
        self, submissions: Sequence[Submission], traceparent: str
    ) -> list[tuple[Workload, bool]]:
        results = await self._creator.to_the_end(
            partial(self._submitter.submit, submissions, traceparent)
        )
        await self._settled([tracked.durable for tracked, _ in results])
        return [(tracked.durable, created) for tracked, created in results]

    async def draft(self, submissions: Sequence[Submission]) -> list[Draft]:
        return await self._submitter.draft(submissions)

    async def draft_files(self, files: Sequence[ManifestFile]) -> tuple[list[Draft], list[str]]:
        return await self._applier.draft(files)

    async def finish(self, endings: Sequence[tuple[Workload, Outcome]]) -> None:
        async with self._change([workload for workload, _ in endings]) as core:
            for workload, outcome in endings:
                core.finish(workload.uid, outcome)

    async def release(self, workload: Workload) -> None:
        self._refuse_jobs(workload)
        async with self._change([workload]) as core:
            if is_still(core, workload, State.ADMITTED, State.EVICTING):
                core.released(workload.uid, workload.status.attempt)

    async def confirm_shed(self, workload: Workload, revision: int) -> None:
        self._refuse_jobs(workload)
        async with self._change([workload]) as core:
            core.shed_stopped(workload.uid, workload.status.attempt, revision)

    async def report_checkpoint(self, workload: Workload, at: int) -> None:
        async with self._change([workload]) as core:
            core.checkpointed(workload.uid, workload.status.attempt, at)

    async def set_check(self, workload: Workload, check: Check) -> None:
        async with self._change([workload]) as core:
            if is_still(core, workload, State.RESERVED, State.ADMITTED):
                core.set_check(workload.uid, check)

    async def evict(
        self, workloads: Sequence[Workload], cause: EvictionCause, message: str
    ) -> None:
        async with self._change(workloads) as core:
            evict_attempts(core, workloads, cause, message)

    async def set_stop(self, ref: ObjectRef, stop: StopPolicy) -> bool:
        changed = await self._catalog.set_stop(ref, stop)
        await self._engine.decided()
        return changed

    async def apply(self, files: Sequence[ManifestFile]) -> tuple[list[AppliedObject], list[str]]:
        answer = await self._creator.to_the_end(partial(self._applier.apply, files))
        await self._engine.decided()
        return answer

    async def delete(self, ref: ObjectRef) -> None:
        key = ref.namespace, ref.name
        if ref.kind in (*CLUSTERS_OWN_KINDS, "Namespace"):
            raise PreconditionError(f"{ref} belongs to the Kubernetes cluster: use kubectl")
        if ref.kind in GUARDED_KINDS and (holders := await holders_of(self._engine, ref)):
            raise PreconditionError(f"{ref} is in use: workload {holders[0].key} holds quota in it")
        if ref.kind in SHARED_QUEUE_KINDS and (why := await self._shared_reviewer.why_kept(ref)):
            raise PreconditionError(why)
        if ref.kind == "Workload" and (tracked := self._tracker.named(key)) and tracked.job:
            job = f"{tracked.job.kind} {tracked.job.name}"
            raise PreconditionError(f"{ref} would be made anew: delete its {job} instead")
        try:
            if not await delete_object(self._kube, KINDS[ref.kind], key):
                raise NotFoundError(f"there is no {ref}")
        except ApiError as error:
            raise refusal(error, str(ref)) from error
        if collection := self._collections.get(ref.kind):
            await collection.until_gone(key)
        await self._engine.decided()

    async def objects(self, kind: str) -> list[Json]:
        return await all_objects(self._kube, KINDS[kind])

    def objects_in_force(self, kinds: Sequence[str]) -> list[Json]:
        return [body for kind in kinds for body in self._catalog.collections[kind]]

    def workload_of_job(self, namespace: str, name: str) -> str | None:
        found = [each.workload_of((namespace, name)) for each in self._controllers.of_jobs]
        found.append(self._controllers.gangs.workload_named((namespace, name)))
        of_job = next((tracked.durable.name for tracked in found if tracked), None)
        return of_job or workload_owned_by(self._published, self._tracker, namespace, name)

    async def workloads_of_job(self, namespace: str, name: str) -> list[str]:
        return await self._lookup.workloads(namespace, name)

    async def halt_job(self, namespace: str, name: str) -> str | None:
        return await self._lookup.halt(namespace, name)

    async def pods_of(self, workload: Workload) -> list[PodsAtStage] | None:
        return await self._survey.of(self._tracker.get(workload.uid))

    def _refuse_jobs(self, workload: Workload) -> None:
        if (tracked := self._tracker.get(workload.uid)) and tracked.job:
            raise PreconditionError(
                f"workload {workload.key} is released when the pods of its "
                f"{tracked.job.kind} have gone"
            )

    @asynccontextmanager
    async def _change(self, workloads: Sequence[Workload]) -> AsyncIterator[AdmissionCore]:
        async with self._engine.turn() as core:
            yield core
        await self._settled(workloads)

    async def _settled(self, workloads: Sequence[Workload]) -> None:
        """Waits for a scheduling pass, and until what it decided for these is durable."""
        await self._engine.decided()
        await all_written(filter(None, (self._tracker.get(each.uid) for each in workloads)))
