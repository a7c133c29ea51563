"""Deletes the Workloads whose retention is over, unless their jobs would then be queued again."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gangyard.kube.client import Kube
from gangyard.kube.events import Events
from gangyard.manifests import Json
from gangyard.model.settings import Settings
from gangyard.model.workloads import Result, Workload
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.kubernetes.collection import Collection, delete_object
from gangyard_admission.shell.kubernetes.volcano_jobs.state import FINISHED
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.retention import Retention

_SWEEP_SECONDS = 1.0
_MOST_IN_A_SWEEP = 1000
# Few, so that a backlog of deletions leaves the API server's rate limit to the scheduler.
_WORKERS = 2


class Expiry:
    """`ledger_saved_until` tells up to when a crash can't lose usage that only Workloads show."""

    def __init__(
        self,
        kube: Kube,
        settings: Settings,
        tracker: Tracker,
        events: Events,
        jobs: Sequence[Collection[Json]],
        ledger_saved_until: Callable[[], int],
    ) -> None:
        self._kube, self._tracker, self._events = kube, tracker, events
        self._jobs = {(each.kind.api_version, each.kind.kind): each for each in jobs}
        self._ledger_saved_until = ledger_saved_until
        self._retention = Retention(settings)
        self._started_at = now_ms()
        self._noted_at: dict[str, int] = {}  # For those that have had a grant, and have ended.
        self._work = WorkQueue(self._expire, _WORKERS)
        tracker.listeners.append(self._on_workload)
        for each in jobs:
            each.observers.append(self._on_job)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._work.run())
            while True:
                due = self._retention.surplus()[:_MOST_IN_A_SWEEP]
                for uid in due + self._retention.expired(now_ms(), _MOST_IN_A_SWEEP):
                    if self._noted_at.get(uid, -1) < self._ledger_saved_until():
                        self._retention.forget(uid)
                        self._work.add(uid)
                await asyncio.sleep(_SWEEP_SECONDS)

    def _on_workload(self, tracked: Tracked) -> None:
        workload = tracked.durable
        has_ended = workload.status.outcome or not (workload.spec.active or workload.status.grant)
        if has_ended and workload.status.attempt and not tracked.gone:
            self._noted_at.setdefault(tracked.uid, now_ms())
        else:
            self._noted_at.pop(tracked.uid, None)
        if has_ended and not (tracked.gone or tracked.stored.metadata.deletion_timestamp):
            self._retention.note(tracked.uid, self._as_retained(tracked))
        else:
            self._retention.forget(tracked.uid)

    def _as_retained(self, tracked: Tracked) -> Workload:
        """Kueue keeps what has finished, so the retention of those begins when we first run."""
        workload, outcome = tracked.durable, tracked.durable.status.outcome
        if not (outcome and tracked.inherited and outcome.at < self._started_at):
            return workload
        status = replace(workload.status, outcome=replace(outcome, at=self._started_at))
        return replace(workload, status=status)

    def _on_job(self, job: Json | None) -> None:
        """It may have ended later than its Workload."""
        for tracked in self._tracker.owned_by(job["metadata"]["uid"]) if job else ():
            self._on_workload(tracked)

    async def _expire(self, uid: str) -> None:
        if (tracked := self._tracker.get(uid)) is None:
            return
        stored, job = tracked.stored, tracked.job
        if tracked.durable.status.outcome:
            if not self._would_be_made_anew(tracked):
                await delete_object(self._kube, WORKLOAD, stored.key, uid)
        elif tracked.spec.active or tracked.durable.spec.active:
            return  # It was reactivated while it stood in line here.
        elif job and (jobs := self._jobs.get((job.api_version, job.kind))) is not None:
            if await jobs.delete((job.namespace, job.name), job.uid):
                self._events.note(job, "Deleted", "It stayed deactivated past its retention")
        elif not (job or stored.metadata.owner_references):
            version = stored.metadata.resource_version
            await delete_object(self._kube, WORKLOAD, stored.key, uid, version)

    def _would_be_made_anew(self, tracked: Tracked) -> bool:
        """Its Workload is all that keeps a job that was cancelled from running again."""
        job, outcome = tracked.job, tracked.durable.status.outcome
        if job is None:
            cancelled = outcome is not None and outcome.result is Result.CANCELLED
            return cancelled and bool(tracked.stored.metadata.owner_references)
        jobs = self._jobs.get((job.api_version, job.kind))
        body = jobs.get(job.namespace, job.name) if jobs is not None else None
        if jobs is None or body is None:
            return True  # It goes with its pods, or its job has gone and it is about to follow.
        if jobs.kind.id == "VolcanoJob":
            return body.get("status", {}).get("state", {}).get("phase") not in FINISHED
        return self._tracker.owners.news(job, tracked.stored)[0] is None
