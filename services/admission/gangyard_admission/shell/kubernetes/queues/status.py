"""Keeps the status of ClusterQueues, LocalQueues and Cohorts current."""

import asyncio
from collections.abc import Iterable
from typing import Any

from gangyard.kube.conditions import Conditions
from gangyard.kube.containment import contained
from gangyard.manifests import Json, ObjectRef
from gangyard.model.reports import Activity, ClusterQueueReport, LocalQueueReport, QuotaUse
from gangyard.model.resources import format_amount
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import Key, key_of
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.queues.history import history_status
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.traffic import Traffic

# Each write costs the API server as much as an admission, so a large round earns a longer rest.
_WRITES_PER_SECOND = 10
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 1.0, 5.0
_RESTS_ADDED_IN_A_RUSH = 2
_WRITERS = 4
_MAX_SHARE = 2**63 - 1


class QueueStatus:
    """Works each changed status out in rounds, and writes it if the object differs."""

    def __init__(self, engine: Engine, catalog: Catalog, traffic: Traffic) -> None:
        self._engine = engine
        self._catalog = catalog
        self._traffic = traffic
        self._changed: set[ObjectRef] = set()
        self._stirred = asyncio.Event()
        self._unwritten: dict[ObjectRef, Json] = {}
        self._writes = WorkQueue(self._write, _WRITERS)
        catalog.listen(("ClusterQueue", "LocalQueue", "Cohort"), self._mark)

    def changed(self, cluster_queues: Iterable[str], local_queues: Iterable[Key]) -> None:
        for name in cluster_queues:
            self._mark(ObjectRef("ClusterQueue", "", name))
        for key in local_queues:
            self._mark(ObjectRef("LocalQueue", *key))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._writes.run())
            while True:
                await self._stirred.wait()
                async with self._engine.turn() as core:
                    self._stirred.clear()
                    self._work_out(core)
                rest = rest_after(sum(map(self._differs, self._unwritten)))
                await asyncio.sleep(rest)
                await self._traffic.sit_out_rush(_RESTS_ADDED_IN_A_RUSH * rest)

    def _mark(self, ref: ObjectRef) -> None:
        self._changed.add(ref)
        self._stirred.set()

    def _work_out(self, core: AdmissionCore) -> None:
        changed, self._changed = self._changed, set()
        for ref in changed:
            if ref.kind != "Cohort" and (body := self._catalog.body(ref)):
                with contained(ref.kind, ref):
                    self._want(ref, self._queue_status(core, ref, body))
        for name, share in core.cohort_shares().items():
            self._want(ObjectRef("Cohort", "", name), {"fairSharing": _share(share)})

    def _queue_status(self, core: AdmissionCore, ref: ObjectRef, body: Json) -> Json:
        report: ClusterQueueReport | LocalQueueReport | None
        status: Json = {}
        if ref.kind == "ClusterQueue":
            if report := core.cluster_queue_report(ref.name):
                status = _use(report, with_borrowed=True) | {"fairSharing": _share(report.share)}
        elif report := core.local_queue_report(key_of(body)):
            status = _use(report, with_borrowed=False)
            if report.history:
                status["fairSharing"] = history_status(report.history, body)
        conditions = Conditions.of(body)
        fault = self._catalog.faults.get(ref)
        activity = Activity(False, "Misconfigured", fault) if fault else report and report.activity
        if activity:
            conditions.set("Active", activity.active, activity.cause, activity.message)
        return status | {"conditions": list(conditions.values())}

    def _want(self, ref: ObjectRef, status: Json) -> None:
        self._unwritten[ref] = status
        self._writes.add(ref)

    def _differs(self, ref: ObjectRef) -> bool:
        status, body = self._unwritten.get(ref), self._catalog.body(ref)
        return bool(status and body and would_change(body.get("status"), status))

    async def _write(self, ref: ObjectRef) -> None:
        status = self._unwritten.get(ref)
        if self._differs(ref):
            collection, key = self._catalog.collections[ref.kind], (ref.namespace, ref.name)
            await collection.patch(key, {"status": status}, "status", lazy=True)
        if self._unwritten.get(ref) is status:
            self._unwritten.pop(ref, None)


def rest_after(writes: int) -> float:
    return min(max(writes / _WRITES_PER_SECOND, _SHORTEST_REST_SECONDS), _LONGEST_REST_SECONDS)


def _share(share: int | None) -> Json | None:
    return None if share is None else {"weightedShare": min(share, _MAX_SHARE)}


def _use(report: ClusterQueueReport | LocalQueueReport, with_borrowed: bool) -> Json:
    quotas = report.quotas
    return {
        "pendingWorkloads": report.counts.waiting,
        "reservingWorkloads": report.counts.reserving,
        "admittedWorkloads": report.counts.admitted,
        "flavorsReservation": _by_flavor([(q, q.reserved) for q in quotas], with_borrowed),
        "flavorsUsage": _by_flavor([(q, q.admitted) for q in quotas], with_borrowed),
    }


def _by_flavor(totals: list[tuple[QuotaUse, int]], with_borrowed: bool) -> list[Json]:
    flavors: dict[str, list[Json]] = {use.flavor: [] for use, _ in totals}
    for use, total in sorted(totals, key=lambda each: each[0].resource):
        entry = {"name": use.resource, "total": format_amount(use.resource, total)}
        if with_borrowed:
            entry["borrowed"] = format_amount(use.resource, max(0, total - use.quota.nominal))
        flavors[use.flavor].append(entry)
    return [{"name": name, "resources": resources} for name, resources in flavors.items()]


def would_change(current: Any, merge_patch: Any) -> bool:
    if isinstance(current, dict) and isinstance(merge_patch, dict):
        return any(would_change(current.get(key), value) for key, value in merge_patch.items())
    return bool(current != merge_patch)
