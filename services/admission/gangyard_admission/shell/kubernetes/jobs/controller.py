"""Keeps each job of one kind in step with its Workload."""

import asyncio
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from gangyard.access.veil import veil_in
from gangyard.errors import InvalidInputError, PreconditionError, UnavailableError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.conditions import milliseconds
from gangyard.kube.containment import contained
from gangyard.kube.events import RENEWAL_SECONDS, Events, Subject
from gangyard.kube.labels import ROUTE_LABEL
from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.findings import Findings
from gangyard.manifests.metadata import JOB_LABELS_ANNOTATION, QUEUE_LABEL, truth
from gangyard.manifests.paths import read
from gangyard.model.selectors import matches
from gangyard.model.workloads import Outcome, Result, State, is_adopted
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.collection import JsonCollection, Key, key_of
from gangyard_admission.shell.kubernetes.edits import edited, edits_for
from gangyard_admission.shell.kubernetes.from_kueue.earlier_jobs import LEFT_ALONE
from gangyard_admission.shell.kubernetes.from_kueue.templates import is_gated, outline
from gangyard_admission.shell.kubernetes.jobs.endings import ended_at
from gangyard_admission.shell.kubernetes.jobs.interface import JobControl
from gangyard_admission.shell.kubernetes.jobs.mark import original, read_mark
from gangyard_admission.shell.kubernetes.jobs.runtimes import with_runtime
from gangyard_admission.shell.kubernetes.jobs.switch import Switch, growing_sets
from gangyard_admission.shell.kubernetes.jobs.unreadable import forgiving
from gangyard_admission.shell.kubernetes.jobs.wishes import Comparison, wanted_workload
from gangyard_admission.shell.kubernetes.namespaces import manageable_namespaces
from gangyard_admission.shell.kubernetes.queues.catalog import DEFAULTS_KINDS, Catalog
from gangyard_admission.shell.kubernetes.tending import (
    WorkloadsByJob,
    at_the_start,
    faults_reported,
)
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota, reservation_of
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_ELASTIC_JOB = "kueue.x-k8s.io/elastic-job"
_CANNOT_GROW = (
    "It runs on a grant of Kueue's, which can't grow, so its further pods stay gated. To queue it "
    "at its new size, set its Workload's spec.active to false and back to true"
)
_WORKERS = 8
_POD_POLL_SECONDS = 1.0
_UNREADY_POLL_SECONDS = 3.0
_OVERDUE_POLL_SECONDS = 5.0


class JobController:
    """`_tend` takes one step. Its write changes the job or the Workload, which brings the next."""

    def __init__(
        self,
        kube: Kube,
        control: JobControl,
        engine: Engine,
        tracker: Tracker,
        catalog: Catalog,
        events: Events,
        ancestry: Ancestry,
    ) -> None:
        kind, control = control.definition.kind, forgiving(control, events)
        self.jobs = JsonCollection(
            kube, kind, self._on_job, optional=True, on_served=self._on_served
        )
        self._kube = kube
        self._ancestry = ancestry
        self.control = control
        self._indirect = control.children != ()
        self._core, self._settings = engine.core, engine.core.settings
        self._tracker = tracker
        self._catalog = catalog
        self._events = events
        self._switch = Switch(kube, control, self.jobs, catalog, events)
        self._work = WorkQueue(self._tend, _WORKERS)
        self._workloads: WorkloadsByJob[Key] = WorkloadsByJob()
        self._refused: set[Key] = set()
        # By their UIDs: jobs that ran unqueued before we came, and those that Kueue was stopping.
        self._left_alone: set[str] = set()
        self._half_stopped: set[str] = set()
        # For the jobs that are being stopped: when their pods should have gone.
        self._deadlines: dict[Key, int] = {}
        # Workloads are created in the order of their jobs, since that is their order in line.
        self._creating = asyncio.Lock()
        tracker.listeners.append(self._on_workload)
        tracker.owners.register(kind, self._news)
        ancestry.register(kind, self.is_queued, control.children, self.jobs)
        catalog.listen(DEFAULTS_KINDS, self._on_defaults)
        if self._settings.manage_unlabelled_jobs:
            catalog.listen(("Namespace",), self._on_namespace)

    async def run(self) -> None:
        """Call once the jobs and the Workloads are listed."""
        await self._work.run()

    async def drop_orphans(self) -> None:
        """Call before the first pass, or it would evict others beside deleted jobs' quota."""
        owned = (each for key in self._workloads for each in self._workloads.get(key, ()))
        holders = [each for each in owned if holds_quota(each.durable.status)]
        if self.jobs.served:
            await asyncio.gather(*map(self._drop_if_orphaned, holders))

    async def take_over(self, installed_at: int) -> None:
        """Call before the first pass, which must not admit what Kueue's Workloads wrongly ask."""
        for job in list(self.jobs):
            with contained(job["kind"], "/".join(key_of(job))):
                if self._ran_unqueued(job, installed_at):
                    self._left_alone.add(job["metadata"]["uid"])
        due = []
        for key in self._workloads:
            tracked, *others = self._ranked(key)
            status = tracked.durable.status
            if tracked.job and status.state is State.EVICTING and is_adopted(status):
                self._half_stopped.add(tracked.job.uid)
            is_new = JOB_LABELS_ANNOTATION not in tracked.stored.metadata.annotations
            if tracked.stored.is_kueues and (others or (is_new and status.state is State.WAITING)):
                due.append(key)
        await at_the_start(self._align, due)

    def _ran_unqueued(self, job: Json, installed_at: int) -> bool:
        """Kueue leaves a kind alone unless that integration is on, whatever the job's labels."""
        metadata = job["metadata"]
        if self._tracker.owned_by(metadata["uid"]) or read_mark(job) or not self.is_queued(job):
            return False
        if milliseconds(metadata["creationTimestamp"]) > installed_at or not self.may_run(job):
            return False
        route = ("metadata", "labels", ROUTE_LABEL)
        with suppress(InvalidInputError):
            return not any(read(each.template, route) for each in self._switch.pod_sets(job))
        return True

    async def _align(self, key: Key) -> None:
        job, (tracked, *others) = self.jobs.get(*key), self._ranked(key)
        if not (job and tracked.job and tracked.job.uid == job["metadata"]["uid"]):
            return
        for each in others:  # The slice that an elastic job waits to grow into.
            if each.durable.status.state is State.WAITING:
                await self._tracker.delete(each)
                self._tracker.tell(each, partial(self._core.delete, each.uid))
        if tracked.durable.status.state is State.WAITING:
            job = with_runtime(job, self.control, tracked.stored, self._catalog.defaults)
            if (comparison := self._compare(job, tracked)).asks_for_other:
                await self._update(job, tracked, comparison)

    def _ranked(self, key: Key) -> list[Tracked]:
        """Kueue gives an elastic job a Workload for each size. The one that counts comes first."""

        def rank(tracked: Tracked) -> tuple[bool, bool, int]:
            status, is_slice = tracked.durable.status, tracked.stored.is_kueues
            newest = -tracked.durable.created_at if is_slice else 0
            return bool(status.outcome), not holds_quota(status), newest

        return sorted(self._workloads.get(key, ()), key=rank)

    async def _drop_if_orphaned(self, tracked: Tracked) -> None:
        assert tracked.job
        key, uid = (tracked.job.namespace, tracked.job.name), tracked.job.uid

        def has_its_job() -> bool:
            return (job := self.jobs.get(*key)) is not None and job["metadata"]["uid"] == uid

        with suppress(ApiError, UnavailableError):  # `_tend` tries again.
            if not (has_its_job() or (await self.jobs.reread(key) and has_its_job())):
                await self._tracker.delete(tracked)
                await self._tracker.collection.until_gone(tracked.stored.key)

    def workload_of(self, key: Key) -> Tracked | None:
        return next(iter(self._ranked(key)), None)

    def look_again(self, key: Key) -> None:
        self._work.add(key)

    def may_run(self, job: Json) -> bool:
        runs = not self._switch.is_suspended(job) and "deletionTimestamp" not in job["metadata"]
        return runs and not self.control.progress(job).result

    def _news(self, subject: Subject, stored: StoredWorkload) -> tuple[Outcome | None, bool]:
        job = self.jobs.get(subject.namespace, subject.name)
        if job is None or job["metadata"]["uid"] != subject.uid:
            return None, False
        job = with_runtime(job, self.control, stored, self._catalog.defaults)
        result, message, _, ready = self.control.progress(job)
        return Outcome(result, ended_at(job), message) if result else None, ready

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        body = new or old
        assert body is not None
        body.setdefault("status", {})
        self._work.add(key_of(body))
        if new is None or self._switch.is_suspended(new):
            self._left_alone.discard(body["metadata"]["uid"])
        if new is None or self._switch.is_at_rest(new) or not self._switch.is_suspended(new):
            self._deadlines.pop(key_of(body), None)

    def _on_served(self) -> None:
        for key in self._workloads:
            self._work.add(key)

    def _on_workload(self, tracked: Tracked) -> None:
        if tracked.job and tracked.job_kind == self.jobs.kind:
            key = tracked.job.namespace, tracked.job.name
            self._workloads.follow(key, tracked)
            self._work.add(key)

    def _on_defaults(self, ref: ObjectRef) -> None:
        for key in self._refused:
            self._work.add(key)

    def _on_namespace(self, ref: ObjectRef) -> None:
        for job in self.jobs:
            if job["metadata"]["namespace"] == ref.name:
                self._work.add(key_of(job))

    async def _is_managed(self, job: Json) -> bool:
        if "deletionTimestamp" in job["metadata"] or not self.is_queued(job):
            return False
        # An owner that it takes later does not release it.
        owned = self._workloads.get(key_of(job), ())
        if any(each.job and each.job.uid == job["metadata"]["uid"] for each in owned):
            return True
        return await self._ancestry.of(job) is None

    def is_queued(self, job: Json) -> bool:
        metadata = job["metadata"]
        if self.control.definition.exempt(job) or metadata.get("uid") in self._left_alone:
            return False
        if QUEUE_LABEL in metadata.get("labels", {}) or read_mark(job):
            return True
        if not self._settings.manage_unlabelled_jobs:
            return False
        labels = self._catalog.namespace_labels(metadata["namespace"])
        return labels is not None and matches(manageable_namespaces(self._settings), labels)

    async def _tend(self, key: Key) -> None:
        self._refused.discard(key)
        if not self.jobs.served:
            return  # Its job may exist, in a version or with rights that we lack.
        job = self.jobs.get(*key)
        uid = job["metadata"]["uid"] if job and await self._is_managed(job) else None
        tracked = None
        for each in self._ranked(key):
            if tracked is None and each.job and each.job.uid == uid:
                tracked = each
            elif each.durable.status.outcome and each.job and each.job.uid == uid:
                continue  # A slice that Kueue has replaced.
            elif await self.jobs.reread(key) and self.jobs.get(*key) is not job:
                return  # Our view of the job was older than the Workload.
            else:
                await self._tracker.delete(each)
        is_spared = job and job["metadata"]["uid"] in self._left_alone and self.may_run(job)
        if job and is_spared and await self._ancestry.of(job) is None:
            self._events.warn(Subject.of(job), "Uncharged", LEFT_ALONE)
        if not (job and uid):
            return
        with faults_reported(key, self._refused, partial(self._events.warn, Subject.of(job))):
            await self._tend_job(job, tracked)
        if key in self._refused:
            self._work.add_later(key, RENEWAL_SECONDS)

    async def _tend_job(self, job: Json, tracked: Tracked | None) -> None:
        stored = tracked.stored if tracked else None
        job = with_runtime(job, self.control, stored, self._catalog.defaults)
        progress = self.control.progress(job)
        if progress.result:
            if tracked and not tracked.durable.status.outcome:
                self._finish(job, tracked, progress.result, progress.message)
        elif tracked is None:
            await self._come_to_rest(job, "It has no Workload")
            await self._create(job)
        elif outcome := tracked.durable.status.outcome:
            await self._come_to_rest(job, f"Its Workload has finished: {outcome.result}")
        elif self._was_started_by_kueue(job, tracked):
            await self._switch.adopt(job, tracked)
            self._half_stopped.discard(job["metadata"]["uid"])
        else:
            await self._follow(job, tracked)

    def _was_started_by_kueue(self, job: Json, tracked: Tracked) -> bool:
        ran = not self._switch.is_suspended(job) or job["metadata"]["uid"] in self._half_stopped
        unmarked = ran and read_mark(job) is None
        return unmarked and tracked.inherited and holds_quota(tracked.durable.status)

    def _compare(self, job: Json, tracked: Tracked) -> Comparison:
        defaults = self._catalog.defaults
        return Comparison(original(job), tracked.stored, defaults, self._settings, self._indirect)

    def _is_as_adopted(self, job: Json, tracked: Tracked) -> bool:
        mark, grant = read_mark(job), tracked.durable.status.grant
        if not (mark and mark.shape and grant and grant.adoption):
            return False
        # It may have been scaled up while no scheduler ran.
        pods = sum(each.count for each in self._switch.pod_sets(job) if not is_gated(each))
        paid = sum(each.count for each in grant.pod_sets)
        done = sum(self.control.reclaimable(job).values())
        return pods - done <= paid and mark.shape == outline(self._switch.pod_sets(original(job)))

    async def _follow(self, job: Json, tracked: Tracked) -> None:
        status, plain = tracked.durable.status, original(job)
        try:
            comparison = self._compare(job, tracked)
        except InvalidInputError:
            await self._withdraw(job, tracked, "It can't be read any more")
            raise
        scales = comparison.is_elastic or self._scales(plain)
        if as_adopted := self._is_as_adopted(job, tracked):
            comparison.asks_for_other = False
        has_stopped = status.state is State.EVICTING and read_mark(job) is None
        if has_stopped and is_adopted(status) and comparison.asks_for_other:
            await self._update(job, tracked, comparison)  # In place, so that it keeps its turn.
            return
        # The core decides whether it can go on with other counts, and evicts it if not.
        resizes = scales and comparison.only_resizes and status.state is State.ADMITTED
        if holds_quota(status) and comparison.asks_for_other and not resizes:
            await self._withdraw(job, tracked, "It asks for other pods than were admitted")
            return
        counts = self._reclaimable(plain, tracked)
        regrown = any(counts.get(name, 0) < count for name, count in status.reclaimable.items())
        if holds_quota(status) and regrown and not (comparison.asks_for_other or as_adopted):
            await self._withdraw(job, tracked, "It runs pods again whose quota it gave back")
            return
        if counts != status.reclaimable and not comparison.asks_for_other:
            self._tracker.tell(tracked, partial(self._core.set_reclaimable, tracked.uid, counts))
        if status.state is State.ADMITTED and as_adopted and not self._switch.is_suspended(job):
            self._watch_adopted(job, tracked)
        elif status.state is State.ADMITTED:
            await self._keep_running(job, tracked, scales)
        else:
            if status.state is State.EVICTING and status.eviction and read_mark(job):
                self._deadlines[key_of(job)] = status.eviction.deadline
            why = status.eviction.message if status.eviction else "Its Workload is not admitted"
            why = veil_in(self._settings, tracked.durable.namespace).sentence(why)
            if await self._come_to_rest(job, why) and status.state is State.EVICTING:
                released = partial(self._core.released, tracked.uid, status.attempt)
                self._tracker.tell(tracked, released)
        await self._update(job, tracked, comparison)

    def _watch_adopted(self, job: Json, tracked: Tracked) -> None:
        seen = job
        if any(map(is_gated, self._switch.pod_sets(job))) and self._overruns(job, tracked, False):
            seen = self._as_granted(job, tracked)
            self._events.warn(Subject.of(job), "CannotGrow", _CANNOT_GROW)
        self._tracker.tell_readiness(tracked, self.control.progress(seen).ready)

    async def _update(self, job: Json, tracked: Tracked, comparison: Comparison) -> None:
        if patch := comparison.patch(self._catalog.defaults, holds_quota(tracked.durable.status)):
            stored = tracked.stored
            version = stored.metadata.resource_version
            await self._tracker.collection.patch(stored.key, patch, version=version)
            self._events.note(Subject.of(job), "UpdatedWorkload", f"Updated {stored.key[1]}")

    def _scales(self, job: Json) -> bool:
        annotations = job["metadata"].get("annotations", {})
        asked = truth(annotations, _ELASTIC_JOB, "", Findings())
        return asked or self.control.definition.scales(job)

    def _reclaimable(self, job: Json, tracked: Tracked) -> dict[str, int]:
        counts = self.control.reclaimable(job)
        if self._core.settings.tpu.managed:
            return counts
        # Google's controller forms a slice for every replica, even for one that has finished.
        sliced = {each.name for each in tracked.spec.pod_sets if each.tiling}
        return {name: count for name, count in counts.items() if name not in sliced}

    def _overruns(self, job: Json, tracked: Tracked, scales: bool) -> bool:
        """Whether it runs more pods than it was granted, whatever its mark says."""
        grant = tracked.durable.status.grant
        granted = {each.name: each.count for each in grant.pod_sets} if grant else {}
        spare, growing = self.control.reclaimable(job), growing_sets(tracked.durable)
        if scales and grant and all(each.nodes or not each.count for each in grant.pod_sets):
            # Placement binds no more than the granted pods, and the others wait for it to grow.
            growing |= granted.keys() - tracked.durable.status.reclaimable.keys()
        return any(
            each.count - spare.get(each.name, 0) > granted.get(each.name, 0)
            for each in self._switch.pod_sets(job)
            if each.name not in growing
        )

    def _as_granted(self, job: Json, tracked: Tracked) -> Json:
        """Without the pods that it was scaled up by and has no room for yet."""
        grant = tracked.durable.status.grant
        granted = {each.name: each.count for each in grant.pod_sets} if grant else {}
        for each in self._switch.pod_sets(job):
            if not each.elastic and (count := granted.get(each.name, 0)) < each.count:
                job = edited(job, edits_for(job, self.control.resized(job, each.name, count)))
        return job

    async def _keep_running(self, job: Json, tracked: Tracked, scales: bool) -> None:
        mark = read_mark(job)
        started = mark and mark.reservation == reservation_of(tracked.durable)
        if started and not self._overruns(job, tracked, scales):
            if self._switch.is_suspended(job):
                await self._switch.resume(job, reservation_of(tracked.durable))
            else:
                seen = self._as_granted(job, tracked) if scales else job
                ready = self.control.progress(seen).ready
                self._tracker.tell_readiness(tracked, ready)
                if self.control.while_unready and not ready:
                    await self.control.while_unready(self._kube, job)
                    self._work.add_later(key_of(job), _UNREADY_POLL_SECONDS)
        elif await self._come_to_rest(job, "Its pods are not those of its grant"):
            try:
                await self._switch.start(job, tracked)
            except InvalidInputError as error:
                self._finish(job, tracked, Result.FAILED, f"Can't be started: {error}")
                raise

    async def _come_to_rest(self, job: Json, why: str) -> bool:
        """Whether it is at rest already."""
        if self._switch.is_at_rest(job):
            return True
        key, now = key_of(job), now_ms()
        left_ms = self._deadlines.setdefault(key, now + self._settings.eviction_grace_ms) - now
        workload = tracked.uid if (tracked := self.workload_of(key)) else ""
        if await self._switch.stop(job, workload, why, overdue=left_ms <= 0):
            return False
        if not self.control.progress(job).busy:
            self._work.add_later(key, _POD_POLL_SECONDS)
        else:  # Its status tells when pods go, but not when their nodes fail.
            self._work.add_later(key, left_ms / 1000 if left_ms > 0 else _OVERDUE_POLL_SECONDS)
        return False

    async def _withdraw(self, job: Json, tracked: Tracked, why: str) -> None:
        """Its quota stays charged until its pods have gone."""
        if await self._come_to_rest(job, why):
            await self._tracker.delete(tracked)
            self._events.note(Subject.of(job), "DeletedWorkload", why)

    async def _create(self, job: Json) -> None:
        body = wanted_workload(
            original(job), self._catalog.defaults, self._settings, self._indirect
        )
        workloads, key = self._tracker.collection, key_of(body)
        try:
            async with self._creating:
                await workloads.create(body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await workloads.reread(key)
            if self.workload_of(key_of(job)) is None:
                raise PreconditionError(f"another Workload has the name {key[1]}") from error
        self._events.note(Subject.of(job), "CreatedWorkload", f"Created Workload {key[1]}")

    def _finish(self, job: Json, tracked: Tracked, result: Result, message: str) -> None:
        if tracked.unwritten and tracked.unwritten.status.outcome:
            return
        self._tracker.tell_finished(tracked, result, message)
        self._events.note(Subject.of(job), "FinishedWorkload", f"{result}: {message}")
