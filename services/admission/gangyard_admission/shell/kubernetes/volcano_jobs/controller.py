"""Carries out what is decided for each Volcano Job."""

import asyncio
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus

from gangyard.errors import InvalidInputError, PreconditionError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.conditions import milliseconds
from gangyard.kube.events import RENEWAL_SECONDS, Events, Subject
from gangyard.kube.labels import OUR_SCHEDULERS
from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.kinds import COMMAND
from gangyard.manifests.volcano.job.spec import Job, job_of
from gangyard.model.workloads import Outcome, Result
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.collection import JsonCollection, Key, key_of, path_of
from gangyard_admission.shell.kubernetes.counters import CounterRests
from gangyard_admission.shell.kubernetes.from_volcano.adopter import (
    Adopter,
    before_the_first_pass,
    until_settled,
)
from gangyard_admission.shell.kubernetes.queues.catalog import DEFAULTS_KINDS, Catalog
from gangyard_admission.shell.kubernetes.tending import WorkloadsByJob, faults_reported
from gangyard_admission.shell.kubernetes.volcano_jobs.adoption import JobAdoption, queued_at
from gangyard_admission.shell.kubernetes.volcano_jobs.companions import provide_plugin_objects
from gangyard_admission.shell.kubernetes.volcano_jobs.life_cycle import Facts, next_step
from gangyard_admission.shell.kubernetes.volcano_jobs.orphans import job_behind, wind_up
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_bodies import (
    VOLCANO_JOB,
    granted_template,
    pod_body,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_groups import PodGroups
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_watch import PodWatch, in_batches
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import Pod, StoredPod
from gangyard_admission.shell.kubernetes.volcano_jobs.roster import roster, standing_by
from gangyard_admission.shell.kubernetes.volcano_jobs.state import (
    ACTIVE,
    FINISHED,
    Phase,
    Place,
    State,
    has_record,
    read_state,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.status import COUNTERS, job_status
from gangyard_admission.shell.kubernetes.volcano_jobs.workloads import Workloads, standing_for
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_WORKERS = 8
_OVERDUE_POLL_MS = 5000

_Pods = dict[str, tuple[StoredPod, Pod]]


class VolcanoJobs:
    """The status is written first and all else follows from it, so a successor can take over."""

    def __init__(
        self,
        kube: Kube,
        engine: Engine,
        tracker: Tracker,
        catalog: Catalog,
        events: Events,
        ancestry: Ancestry,
    ) -> None:
        self._work: WorkQueue[Key] = WorkQueue(self._tend, _WORKERS)
        self.jobs = JsonCollection(kube, VOLCANO_JOB, self._on_job, optional=True)
        self._commands = JsonCollection(kube, COMMAND, self._on_command, optional=True)
        self._pods = PodWatch(kube, self._work.add)
        self._groups = PodGroups(kube, self._work.add)
        self._workloads = Workloads(kube, engine, tracker, catalog, events)
        adopter = Adopter(kube, engine, tracker, catalog)
        self._adoption = JobAdoption(adopter, self._workloads, self._pods)
        self._rests = CounterRests(COUNTERS, self._work.add)
        self._is_settling = False
        self._kube, self._tracker, self._catalog, self._events = kube, tracker, catalog, events
        self._settings = engine.core.settings
        self._tracked: WorkloadsByJob[Key] = WorkloadsByJob()
        self._refused: set[Key] = set()
        # The job, generation and grant for which the plugins' objects were last seen to be right.
        self._provided: dict[Key, object] = {}
        tracker.listeners.append(self._on_workload)
        tracker.owners.register(VOLCANO_JOB, self._news)
        tracker.owners.recognise(job_behind)
        tracker.owners.dates.append(self._queued_at)
        ancestry.register(VOLCANO_JOB, lambda _: True, cache=self.jobs)
        catalog.listen(DEFAULTS_KINDS, self._on_defaults)

    async def load(self, group: asyncio.TaskGroup) -> None:
        """Call before the Workloads are listed."""
        collections = (self.jobs, self._commands, self._pods.collection, self._groups.collection)
        for collection in collections:
            group.create_task(collection.run())
        for collection in collections:
            await collection.answered.wait()

    async def settle(self) -> None:
        """Call once the Workloads are listed. The first pass then knows what runs, what waits and
        what is over, whether Volcano left it so or it came about while nobody led.
        """
        if not (self.jobs.synced.is_set() and self._pods.collection.synced.is_set()):
            return
        ages = {key_of(body): body["metadata"]["creationTimestamp"] for body in self.jobs}
        keys = filter(self._is_unsettled, {*ages, *self._tracked})
        self._is_settling = True
        await before_the_first_pass(sorted(keys, key=lambda k: (ages.get(k, ""), k)), self._settle)
        self._is_settling = False

    def _is_unsettled(self, key: Key) -> bool:
        pods = [pod for _, pod in self._pods.of(key).values()]
        if any(pod.inherited and pod.node and pod.busy for pod in pods):
            return True
        body, workloads = self.jobs.get(*key), self._tracked.get(key, ())
        if body and not self._tracker.owned_by(body["metadata"]["uid"], key[0]):
            phase = body.get("status", {}).get("state", {}).get("phase")
            return bool(workloads) or not phase or phase in ACTIVE
        holds = any(holds_quota(each.durable.status) for each in workloads)
        return not body or (holds and not any(pod.busy for pod in pods))

    async def _settle(self, key: Key) -> None:
        earlier = list(self._tracked.get(key, ()))
        for _ in range(2 if earlier else 1):  # A step moves a job on by one phase.
            await self._tend(key)
            await until_settled(self._tracker, earlier)

    def _queued_at(self, job: Subject) -> int | None:
        body = self.jobs.get(job.namespace, job.name)
        return queued_at(body) if body and body["metadata"]["uid"] == job.uid else None

    async def run(self) -> None:
        # A job or a pod that is not listed must not be taken for one that has gone.
        await self.jobs.synced.wait()
        await self._pods.collection.synced.wait()
        await self._work.run()

    def _news(self, subject: Subject, stored: StoredWorkload) -> tuple[Outcome | None, bool]:
        """No outcome: a job that has ended keeps its quota until its pods are seen to be gone."""
        body = self.jobs.get(subject.namespace, subject.name) or {}
        return None, body.get("status", {}).get("state", {}).get("phase") == Phase.RUNNING

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        self._work.add(key := key_of(new or old or {}))
        if new is None:
            self._provided.pop(key, None)

    def _on_command(self, old: Json | None, new: Json | None) -> None:
        if new and (target := new.get("target", {})).get("kind") == VOLCANO_JOB.kind:
            self._work.add((new["metadata"]["namespace"], target.get("name", "")))

    def _on_workload(self, tracked: Tracked) -> None:
        job = tracked.job
        if job and (job.api_version, job.kind) == (VOLCANO_JOB.api_version, VOLCANO_JOB.kind):
            key = job.namespace, job.name
            self._tracked.follow(key, tracked)
            if tracked.gone:
                self._workloads.forget(tracked)
            self._work.add(key)

    def _on_defaults(self, ref: ObjectRef) -> None:
        for key in self._refused:
            self._work.add(key)

    async def _tend(self, key: Key) -> None:
        self._refused.discard(key)
        body = self.jobs.get(*key)
        alive = body is not None and "deletionTimestamp" not in body["metadata"]
        uid = body["metadata"]["uid"] if body and alive else None
        # These are of a job that is being deleted, or of an earlier one of this name.
        orphans = [
            (stored, pod)
            for stored, pod in self._pods.of(key).values()
            if stored.job_uid != uid and (pod.tracked or (pod.busy and stored.workload_uid))
        ]
        strays = [each for each in self._tracked.get(key, ()) if each.job and each.job.uid != uid]
        if orphans or strays:
            exists = await self.jobs.reread(key)
            if self.jobs.get(*key) is not body or (alive and not exists):
                return  # Our view of the job was older than they are. Its change brings us back.
        overdue_before = now_ms() - self._settings.eviction_grace_ms
        awaited = await wind_up(self._pods, self._tracker, orphans, strays, overdue_before)
        if any(pod.deleted for pod in awaited):
            self._work.add_later(key, _OVERDUE_POLL_MS / 1000)  # No event tells when a node fails.
        if not (body and uid):
            return
        with faults_reported(key, self._refused, partial(self._events.warn, Subject.of(body))):
            await self._tend_job(body, uid)
        if key in self._refused:
            self._work.add_later(key, RENEWAL_SECONDS)

    async def _tend_job(self, body: Json, uid: str) -> None:
        key, job = key_of(body), job_of(body)
        state = read_state(job, body.get("status", {}))
        facts, own, tracked = await self._look(body, job, state)
        # The record comes after the adoption, but outlasts a way back that was not gone to its end.
        schedulers = {stored.spec.scheduler_name for stored, pod in own.values() if pod.inherited}
        is_back = self._is_settling and not schedulers.isdisjoint(OUR_SCHEDULERS)
        if is_back or not has_record(body.get("status", {})):
            await self._adoption.adopt(body, state, facts, own, tracked)
            facts, own, tracked = await self._look(body, job, state)
        state, taken, wake_at = next_step(state, facts)
        body = await self._record(body, state, facts)
        for action in taken:
            self._events.note(Subject.of(body), "ExecuteAction", action)
        self._wake_later(key, job, state, facts.pods, wake_at)
        for command in self._commands_for(uid):
            if command["metadata"]["uid"] in facts.commands:
                await self._commands.delete(key_of(command), command["metadata"]["uid"])
        await self._act(body, state, facts, tracked, own)

    async def _look(
        self, body: Json, job: Job, state: State
    ) -> tuple[Facts, _Pods, Tracked | None]:
        key, uid, now = key_of(body), job.metadata.uid, now_ms()
        own = {id_: each for id_, each in self._pods.of(key).items() if each[0].job_uid == uid}
        overdue_before = now - self._settings.eviction_grace_ms
        pods = await self._pods.without_hope([pod for _, pod in own.values()], overdue_before)
        tracked = next(iter(self._tracker.owned_by(uid, key[0])), None)
        commands = self._commands_for(uid)
        actions = {each["metadata"]["uid"]: each.get("action", "") for each in commands}
        standing = standing_for(job, state, tracked)
        return (
            Facts(job, body["metadata"]["generation"], pods, standing, actions, now),
            own,
            tracked,
        )

    def _commands_for(self, uid: str) -> list[Json]:
        found = [each for each in self._commands if each.get("target", {}).get("uid") == uid]
        return sorted(found, key=lambda each: int(each["metadata"]["resourceVersion"]))

    async def _record(self, body: Json, state: State, facts: Facts) -> Json:
        before = body.get("status", {})
        # The pods of a job that ended under Volcano may be gone, and its counters are all there is.
        if before.get("state", {}).get("phase") in FINISHED and not has_record(before):
            return body
        created_at = milliseconds(body["metadata"]["creationTimestamp"])
        after = job_status(state, facts, before, created_at)
        if after == before or self._rests.put_off(key_of(body), before, after):
            return body
        body = body | {"status": after}
        path = path_of(VOLCANO_JOB, key_of(body), "status")
        self.jobs.observe(await self._kube.call("PUT", path, body))
        return body

    def _wake_later(
        self, key: Key, job: Job, state: State, pods: Sequence[Pod], wake_at: int | None
    ) -> None:
        now, grace = now_ms(), self._settings.eviction_grace_ms
        times = [wake_at] if wake_at is not None else []
        # A pod's watch tells when it goes, but not when its node fails.
        overdue_at = (pod.deleted_at + grace for pod in pods if pod.busy and pod.deleted_at)
        times += (at if at > now else now + _OVERDUE_POLL_MS for at in overdue_at)
        if (expiry := _expiry(job, state)) is not None and expiry > now:
            times.append(expiry)
        if times:
            self._work.add_later(key, (min(times) - now + 1) / 1000)

    async def _act(
        self, body: Json, state: State, facts: Facts, tracked: Tracked | None, own: _Pods
    ) -> None:
        job = facts.job
        facts = facts._replace(standing=standing_for(job, state, tracked))
        plan, waiting = roster(state, facts), standing_by(state, facts)
        quiet = not any(pod.busy and pod.uid not in waiting for pod in facts.pods)
        doomed = {pod.uid for pod in plan.delete}
        leaving = doomed.union(pod.uid for pod in plan.untrack)
        await in_batches(sorted(leaving), lambda uid: self._pods.let_go(own[uid][0], uid in doomed))
        if tracked and facts.standing.slots is not None and state.phase not in FINISHED:
            self._tracker.tell_readiness(tracked, plan.ready)
        await self._workloads.follow(body, job, state, tracked, quiet)
        if tracked and (plan.create or plan.enlist or not quiet) and state.phase not in FINISHED:
            await self._provide(body, job, tracked)
            await self._create_pods(job, state, tracked, plan.create)
            if standing_for(job, state, tracked).slots is not None:
                enlisted = {pod.uid: own[pod.uid] for pod in plan.enlist}
                await self._adoption.enlist(enlisted, job, state, tracked.durable)
        expiry = _expiry(job, state)
        if expiry is not None and expiry <= now_ms() and quiet:
            await self.jobs.delete(key_of(body), job.metadata.uid)
        elif not self._is_settling:
            await self._groups.show(body, state, facts, tracked)

    async def _provide(self, body: Json, job: Job, tracked: Tracked) -> None:
        occasion = tracked.uid, tracked.durable.status.attempt, body["metadata"]["generation"]
        if self._provided.get(key_of(body)) != occasion:
            if stand_ins := await provide_plugin_objects(self._kube, job):
                message = f"Not the job's own, and used as it is: {', '.join(stand_ins)}"
                self._events.warn(Subject.of(body), "PluginObjectExists", message)
            self._provided[key_of(body)] = occasion

    async def _create_pods(
        self, job: Job, state: State, tracked: Tracked, places: list[Place]
    ) -> None:
        if not places or standing_for(job, state, tracked).slots is None:
            return  # It may have been evicted during the writes before.
        try:
            templates = {
                name: granted_template(job, job.tasks[name], tracked, self._catalog.flavor)
                for name in {name for name, _ in places}
            }
            await self._pods.create(
                pod_body(job, job.tasks[name], index, templates[name], state)
                for name, index in places
            )
        except (ApiError, InvalidInputError) as error:
            if isinstance(error, ApiError) and error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise PreconditionError(f"can't create a pod: {error}") from error
            # Its templates can't be edited, so it would hold its quota for nothing.
            self._tracker.tell_finished(tracked, Result.FAILED, f"can't create a pod: {error}")


def _expiry(job: Job, state: State) -> int | None:
    if job.ttl_seconds is None or state.phase not in FINISHED:
        return None
    return state.since + 1000 * job.ttl_seconds
