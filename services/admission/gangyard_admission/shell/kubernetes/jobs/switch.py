"""Starts and stops the jobs of one kind."""

from typing import Any

from msgspec.structs import replace

from gangyard.kube.client import Kube
from gangyard.kube.events import Events, Subject
from gangyard.kube.labels import OUR_SCHEDULERS
from gangyard.manifests import Json
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.paths import Path, read, written
from gangyard.model.queues import queue_title
from gangyard.model.workloads import Workload
from gangyard_admission.shell.kubernetes import injection
from gangyard_admission.shell.kubernetes.collection import JsonCollection, key_of
from gangyard_admission.shell.kubernetes.edits import Edit, edited, edits_for
from gangyard_admission.shell.kubernetes.from_kueue.templates import (
    SET_BY_KUEUE,
    STOPPING,
    gate_values,
    outline,
)
from gangyard_admission.shell.kubernetes.jobs.interface import JobControl
from gangyard_admission.shell.kubernetes.jobs.mark import Mark, original, read_mark, with_mark
from gangyard_admission.shell.kubernetes.jobs.pods import (
    unfinished_pods,
    waits_for_overdue,
)
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.grants import reservation_of
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked


def growing_sets(workload: Workload) -> set[str]:
    """Elastic sets on reserved nodes. They keep all their pods, and placement binds the granted."""
    grant = workload.status.grant
    placed = (
        {each.name for each in grant.pod_sets if each.nodes or not each.count} if grant else set()
    )
    return placed.intersection(each.name for each in workload.spec.pod_sets if each.spare)


class Switch:
    """Each write names the job's version, so it never undoes what a user has just changed."""

    def __init__(
        self,
        kube: Kube,
        control: JobControl,
        jobs: JsonCollection,
        catalog: Catalog,
        events: Events,
    ) -> None:
        self._kube = kube
        self._control = control
        self._jobs = jobs
        self._catalog = catalog
        self._events = events

    def pod_sets(self, job: Json) -> list[JobPodSet]:
        return self._control.pod_sets(job, self._catalog.defaults)

    def is_suspended(self, job: Json) -> bool:
        return bool(read(job, self._control.suspend))

    def is_at_rest(self, job: Json) -> bool:
        """Suspended, without pods, and as its user wrote it."""
        reset = self._control.status_reset(job)
        return self.is_suspended(job) and read_mark(job) is None and reset is None

    async def start(self, job: Json, tracked: Tracked) -> None:
        """For a job at rest. Raises InvalidInputError if its template contradicts the grant."""
        workload = tracked.durable
        assert workload.status.grant is not None
        grants = {each.name: each for each in workload.status.grant.pod_sets}
        reservation, checks = reservation_of(workload), tracked.stored.checks().values()
        pinned = {each.name for each in workload.spec.pod_sets if each.pinned}
        values: dict[Path, Any] = {}
        injections = []
        for pod_set in self.pod_sets(job):
            grant, template = grants[pod_set.name], pod_set.template
            updates = injection.flavor_updates(grant, self._catalog.flavor)
            updates += injection.check_updates(grant, checks)
            inside = injection.updated_values(template, updates)
            # Children that were made while it was held keep a label that is merely removed.
            ours = read(template, ("spec", "schedulerName")) in OUR_SCHEDULERS
            misled = ours or self._control.children != ()
            inside |= injection.routing_values(grant, reservation, pod_set.name in pinned, misled)
            injections.append((pod_set, inside | gate_values(pod_set, tracked)))
            needed = pod_set.count - workload.status.reclaimable.get(pod_set.name, 0)
            if grant.count < needed and pod_set.name not in growing_sets(workload):
                values |= self._control.resized(job, pod_set.name, grant.count)
        edits = edits_for(job, self._control.inject(job, injections) | values)
        started = with_mark(edited(job, edits), Mark(reservation, tuple(edits)))
        if self._control.before_resume:
            await self._jobs.replace(started)
        else:
            await self.resume(started, reservation)
        queue = workload.status.grant.cluster_queue
        self._events.note(Subject.of(job), "Started", f"Admitted by {queue_title(queue)}")

    async def resume(self, job: Json, reservation: str) -> None:
        if self._control.before_resume:
            await self._control.before_resume(self._kube, job, reservation)
        await self._jobs.replace(written(job, self._control.suspend, False))

    async def adopt(self, job: Json, tracked: Tracked) -> None:
        """For a job that Kueue started: its Workload still has the templates from before."""
        listed = tracked.stored.body()["spec"].get("podSets", ())
        before = {each["name"]: each for each in listed}
        edits = [Edit(STOPPING, None, text)] if (text := read(job, STOPPING)) else []
        for pod_set in self.pod_sets(job):
            if (earlier := before.get(pod_set.name)) is None or not pod_set.in_place:
                continue
            root = pod_set.template_path
            values = {(*root, *path): read(earlier["template"], path) for path in SET_BY_KUEUE}
            if "minCount" in earlier:
                values |= self._control.resized(job, pod_set.name, earlier["count"])
            edits += [Edit(e.path, e.after, e.before) for e in edits_for(job, values)]
        mark = Mark(reservation_of(tracked.durable), tuple(edits))
        shape = outline(self.pod_sets(original(with_mark(job, mark))))
        await self._jobs.replace(with_mark(job, replace(mark, shape=shape)))

    async def stop(self, job: Json, workload: str, why: str, overdue: bool) -> bool:
        """Takes the next step towards rest. False if that must wait for pods to go."""
        mark = read_mark(job)
        if mark is None or mark.reservation or not self.is_suspended(job):
            marked = with_mark(job, replace(mark or Mark(), reservation=""))
            await self._jobs.replace(written(marked, self._control.suspend, True))
            self._events.note(Subject.of(job), "Stopped", why)
        elif await self._waits_for_pods(job, workload, overdue):
            return False
        elif reset := self._control.status_reset(job):
            version = job["metadata"]["resourceVersion"]
            await self._jobs.patch(key_of(job), {"status": reset}, "status", version=version)
        else:
            await self._jobs.replace(original(job))
        return True

    async def _waits_for_pods(self, job: Json, workload: str, overdue: bool) -> bool:
        if self._control.progress(job).busy and not overdue:
            return True
        # The job's status may not count its newest pods yet.
        pods = await unfinished_pods(self._kube, self._control, job, workload)
        if not (pods and overdue):
            return bool(pods)
        return await waits_for_overdue(self._kube, self._events, Subject.of(job), pods)
