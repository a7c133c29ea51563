"""Keeps a job's Workload in step with it."""

import asyncio
from functools import partial
from http import HTTPStatus

from gangyard.errors import PreconditionError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.events import Events, Subject
from gangyard.manifests import Json
from gangyard.manifests.affinity import AFFINITY_ANNOTATIONS
from gangyard.manifests.metadata import (
    ELASTIC_ANNOTATION,
    PREEMPTABLE_ANNOTATION,
    TIME_ANNOTATIONS,
    UNSUPPORTED_ANNOTATION,
)
from gangyard.manifests.unsupported import WORKLOAD_ANNOTATIONS
from gangyard.manifests.volcano.job.spec import Job
from gangyard.manifests.writing import without_empty
from gangyard.model.workloads import HOLDING, Result
from gangyard.model.workloads import State as WorkloadState
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import key_of
from gangyard_admission.shell.kubernetes.jobs.wishes import wanted_workload
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.volcano_jobs.companions import (
    check_namesakes,
    provide_claims,
    remove_plugin_objects,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.roster import reclaimable
from gangyard_admission.shell.kubernetes.volcano_jobs.standing import Standing, standing_of
from gangyard_admission.shell.kubernetes.volcano_jobs.state import ACTIVE, FINISHED, Phase, State
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.stored import MAX_RUN_FIELD
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_RESULTS = {
    Phase.COMPLETED: Result.SUCCEEDED,
    Phase.FAILED: Result.FAILED,
    Phase.TERMINATED: Result.CANCELLED,
}
_REMOVABLE_ANNOTATIONS = (
    *WORKLOAD_ANNOTATIONS,
    *AFFINITY_ANNOTATIONS,
    *(ELASTIC_ANNOTATION, PREEMPTABLE_ANNOTATION, UNSUPPORTED_ANNOTATION),
    *TIME_ANNOTATIONS,
)
_SIZE = ("count", "minCount")


def standing_for(job: Job, state: State, tracked: Tracked | None) -> Standing:
    if tracked and _is_outgrown(job, state, tracked):
        return Standing()
    return standing_of(tracked.durable if tracked else None)


def _is_outgrown(job: Job, state: State, tracked: Tracked) -> bool:
    """Whether a restart reruns pods whose quota it has given back. It must then queue again."""
    status = tracked.durable.status
    if not (status.reclaimable and status.state in HOLDING and state.phase in ACTIVE):
        return False
    spare = reclaimable(job, state)
    return any(count > spare.get(name, 0) for name, count in status.reclaimable.items())


class Workloads:
    def __init__(
        self, kube: Kube, engine: Engine, tracker: Tracker, catalog: Catalog, events: Events
    ) -> None:
        self._kube, self._core = kube, engine.core
        self._tracker, self._catalog, self._events = tracker, catalog, events
        # By Workload: the versions that were last found to agree. Translating is slow.
        self._agreed: dict[str, object] = {}
        # They are created in the order of their jobs, since that is their order in line.
        self._creating = asyncio.Lock()

    def forget(self, tracked: Tracked) -> None:
        self._agreed.pop(tracked.uid, None)

    async def follow(
        self, body: Json, job: Job, state: State, tracked: Tracked | None, quiet: bool
    ) -> None:
        """`quiet` says that no pod may use a node. Until then, the quota stays charged."""
        if tracked is None:
            if state.phase in ACTIVE and quiet and job.replicas:
                await self._create(body, job)
            return
        status, subject = tracked.durable.status, Subject.of(body)
        if state.phase in FINISHED:
            if quiet and not (tracked.unwritten or tracked.durable).status.outcome:
                await remove_plugin_objects(self._kube, job)
                self._tracker.tell_finished(
                    tracked, _RESULTS[state.phase], state.message or state.phase
                )
                self._events.note(subject, "FinishedWorkload", f"The job is {state.phase}")
        elif state.phase is Phase.ABORTED or not job.replicas or _is_outgrown(job, state, tracked):
            if quiet:
                await self._tracker.delete(tracked)
                why = "It must queue again" if job.replicas else "It has no pods"
                why = "It is aborted" if state.phase is Phase.ABORTED else why
                self._events.note(subject, "DeletedWorkload", why)
        elif state.phase in ACTIVE and not status.outcome:
            if (spare := reclaimable(job, state)) != status.reclaimable and _fits(job, tracked):
                self._tracker.tell(tracked, partial(self._core.set_reclaimable, tracked.uid, spare))
            if status.state is WorkloadState.EVICTING and quiet:
                released = partial(self._core.released, tracked.uid, status.attempt)
                self._tracker.tell(tracked, released)
            await self._update(body, tracked)

    def wanted(self, body: Json) -> Json:
        """Raises InvalidInputError."""
        wanted = wanted_workload(body, self._catalog.defaults, self._core.settings)
        # The garbage collector would take it from under running pods, even in an orphaning delete
        # if its watch of Workloads is behind. `wind_up` deletes it instead.
        del wanted["metadata"]["ownerReferences"]
        return wanted

    async def _create(self, body: Json, job: Job) -> None:
        wanted = self.wanted(body)
        workloads, key = self._tracker.collection, key_of(wanted)
        try:
            async with self._creating:
                await check_namesakes(self._kube, job)
                await provide_claims(self._kube, job)
                await workloads.create(wanted)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await workloads.reread(key)
            if not self._tracker.owned_by(job.metadata.uid, job.metadata.namespace):
                raise PreconditionError(f"Workload {key[1]} exists, and is not its own") from error
        else:
            self._events.note(Subject.of(body), "CreatedWorkload", f"Created {key[1]}")

    async def _update(self, body: Json, tracked: Tracked) -> None:
        stored, holds = tracked.stored, holds_quota(tracked.durable.status)
        marks = [body["metadata"].get(field) for field in ("generation", "labels", "annotations")]
        versions = marks, stored.metadata.generation, stored.metadata.annotations, holds
        if self._agreed.get(tracked.uid) == versions:
            return
        wanted = wanted_workload(body, self._catalog.defaults, self._core.settings)
        if patch := _patch(stored.body(), wanted, holds):
            version = stored.metadata.resource_version
            await self._tracker.collection.patch(stored.key, patch, version=version)
            self._events.note(Subject.of(body), "UpdatedWorkload", f"Updated {stored.key[1]}")
        else:
            self._agreed[tracked.uid] = versions


def _fits(job: Job, tracked: Tracked) -> bool:
    sizes = {each.name: each.count + each.spare for each in tracked.spec.pod_sets}
    return sizes == {name: task.replicas for name, task in job.tasks.items()}


def _patch(present: Json, wanted: Json, holds: bool) -> Json:
    """A job's templates can't change, so of its pod sets only the sizes are compared."""
    old, new = present["spec"], wanted["spec"]
    fields = ["queueName", *(() if holds else (MAX_RUN_FIELD,))]
    if old.get("priorityClassRef") != new.get("priorityClassRef"):
        fields += ["priorityClassRef", "priority"]
    spec = {field: new.get(field) for field in fields if new.get(field) != (old.get(field) or None)}
    earlier = {each["name"]: each for each in old["podSets"]}
    pod_sets = [
        {
            field: value
            for field, value in earlier.get(each["name"], each).items()
            if field not in _SIZE
        }
        | {field: each[field] for field in _SIZE if field in each}
        for each in new["podSets"]
    ]
    if pod_sets != old["podSets"]:
        spec["podSets"] = pod_sets
    metadata = {}
    for field, removable in (("labels", ()), ("annotations", _REMOVABLE_ANNOTATIONS)):
        marks = dict.fromkeys(removable) | wanted["metadata"].get(field, {})
        metadata[field] = {k: v for k, v in marks.items() if present["metadata"][field].get(k) != v}
    return without_empty({"spec": spec, "metadata": without_empty(metadata)})
