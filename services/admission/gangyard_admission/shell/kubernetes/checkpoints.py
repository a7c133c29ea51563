"""Reads checkpoint reports from annotations, and writes the notice of a grace period."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec

from gangyard.kube.client import Kube
from gangyard.kube.conditions import timestamp
from gangyard.kube.events import Events, Subject
from gangyard.kube.labels import (
    CHECKPOINT_BY_ANNOTATION,
    CHECKPOINT_SEEN_ANNOTATION,
    CHECKPOINT_TIME_ANNOTATION,
    RESERVATION_ANNOTATION,
)
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import KINDS, Json, ObjectRef
from gangyard.manifests.findings import quoted
from gangyard.manifests.volcano.queues import SHARED_QUEUE_KINDS
from gangyard.model.workloads import Eviction, in_grace
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.collection import Collection, Key, Metadata
from gangyard_admission.shell.kubernetes.jobs.mark import read_mark
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.announcements import (
    CHECKPOINT_REQUESTED,
    checkpoint_request,
)
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_WORKERS = 8
# A node's clock may be this far ahead.
_SKEW_MS = 60_000
_MARKS = (CHECKPOINT_TIME_ANNOTATION, CHECKPOINT_BY_ANNOTATION)


class _Pod(msgspec.Struct, gc=False):
    metadata: Metadata


class _Place(NamedTuple):
    collection: Collection[Any]
    key: Key

    def __repr__(self) -> str:
        return f"{self.collection.kind.kind} {'/'.join(self.key)}"


class Checkpoints:
    """Each object is held against its Workload's durable record, so a restart can come anywhere.

    Pods are watched only once a queue has a use for checkpoints.
    """

    def __init__(
        self,
        kube: Kube,
        engine: Engine,
        tracker: Tracker,
        catalog: Catalog,
        ancestry: Ancestry,
        events: Events,
        jobs: Sequence[Collection[Any]],
    ) -> None:
        self._engine, self._tracker, self._catalog = engine, tracker, catalog
        self._ancestry, self._events = ancestry, events
        self._jobs = {(each.kind.api_version, each.kind.kind): each for each in jobs}
        self._pods = Collection(
            kube, KINDS["Pod"], _Pod, lambda *_: None, params={"fieldSelector": UNFINISHED}
        )
        self._needs_pods = asyncio.Event()
        self._work = WorkQueue(self._tend, _WORKERS)
        self._in_grace: set[Tracked] = set()
        for collection in (*jobs, tracker.collection, self._pods):
            collection.observers.append(partial(self._on_object, collection))
        tracker.listeners.append(self._on_workload)
        catalog.listen(("ClusterQueue", *SHARED_QUEUE_KINDS), self._on_queue)

    async def run(self) -> None:
        """Call once the jobs and the Workloads are listed."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._work.run())
            await self._needs_pods.wait()
            await self._pods.run()

    def _on_queue(self, ref: ObjectRef) -> None:
        timing = self._catalog.timing(ref)
        if timing.spares_work or timing.checkpoint_grace_ms:
            self._needs_pods.set()

    def _on_object(self, collection: Collection[Any], new: Any) -> None:
        if new is None:
            return
        key, annotations = _key_and_annotations(new)
        is_marked = any(name in annotations for name in _MARKS)
        if is_marked or (collection is self._pods and self._in_grace and self._may_be_told(new)):
            self._work.add(_Place(collection, key))

    def _on_workload(self, tracked: Tracked) -> None:
        told = _notice_of(tracked) is not None
        if told == (tracked in self._in_grace):
            return
        self._in_grace ^= {tracked}
        self._needs_pods.set()
        self._work.add(_Place(self._tracker.collection, tracked.stored.key))
        references = tracked.stored.metadata.owner_references
        owners = [(each["apiVersion"], each["kind"], each["name"]) for each in references]
        if job := tracked.job:
            owners.append((job.api_version, job.kind, job.name))
        for api_version, kind, name in owners:
            if (jobs := self._jobs.get((api_version, kind))) is not None:
                self._work.add(_Place(jobs, (tracked.durable.namespace, name)))
        for pod in self._pods:
            if pod.metadata.namespace == tracked.durable.namespace:
                self._on_object(self._pods, pod)

    def _may_be_told(self, pod: _Pod) -> bool:
        uid = _reservation_of(pod.metadata).partition("/")[0]
        if uid:
            return self._tracker.get(uid) in self._in_grace
        return any(each.durable.namespace == pod.metadata.namespace for each in self._in_grace)

    async def _tend(self, place: _Place) -> None:
        collection, key = place
        if (found := collection.get(*key)) is None:
            return
        is_job = collection not in (self._pods, self._tracker.collection)
        is_plain = isinstance(found, dict)
        metadata = msgspec.convert(found["metadata"], Metadata) if is_plain else found.metadata
        subject = Subject(collection.kind.api_version, collection.kind.kind, *key, metadata.uid)
        if collection is self._pods:
            tracked = await self._workload_of_pod(metadata)
        elif is_job:
            # One with several Workloads, such as a LeaderWorkerSet, speaks for none of them.
            owned = self._tracker.owned_by(metadata.uid, key[0])
            tracked = owned[0] if len(owned) == 1 else None
        else:
            tracked = self._tracker.get(metadata.uid)
        if tracked and CHECKPOINT_TIME_ANNOTATION in metadata.annotations:
            await self._report(place, subject, tracked, metadata)
        notice = tracked and _notice_of(tracked)
        wanted = timestamp(notice.checkpoint_by) if notice and notice.checkpoint_by else None
        if wanted != metadata.annotations.get(CHECKPOINT_BY_ANNOTATION):
            marks = {"uid": metadata.uid, "annotations": {CHECKPOINT_BY_ANNOTATION: wanted}}
            await collection.patch(key, {"metadata": marks})
            if notice and is_job:
                self._events.note(subject, CHECKPOINT_REQUESTED, checkpoint_request(notice))

    async def _workload_of_pod(self, pod: Metadata) -> Tracked | None:
        """None for a pod of an earlier attempt. On a deferred flavor, a job's pods name none."""
        if reservation := _reservation_of(pod):
            uid, _, attempt = reservation.partition("/")
            tracked = self._tracker.get(uid)
            theirs = tracked and (tracked.durable.namespace, str(tracked.durable.status.attempt))
            return tracked if theirs == (pod.namespace, attempt) else None
        if owned := self._tracker.owned_by(pod.uid, pod.namespace):
            return owned[0]
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": msgspec.to_builtins(pod)}
        ancestor = await self._ancestry.of(body)
        return next(iter(ancestor.workloads), None) if ancestor else None

    async def _report(
        self, place: _Place, subject: Subject, tracked: Tracked, metadata: Metadata
    ) -> None:
        text = metadata.annotations[CHECKPOINT_TIME_ANNOTATION]
        if text == metadata.annotations.get(CHECKPOINT_SEEN_ANNOTATION):
            return
        at, now, status = _read_time(text), now_ms(), tracked.durable.status
        if at is not None and at > now:
            # Read again later, it would pass for a new checkpoint. A past time never does.
            marks = {"uid": metadata.uid, "annotations": {CHECKPOINT_SEEN_ANNOTATION: text}}
            await place.collection.patch(place.key, {"metadata": marks})
        if at is None or at > now + _SKEW_MS:
            fault = "not a time such as 2030-01-31T12:00:00Z" if at is None else "in the future"
            message = f"{CHECKPOINT_TIME_ANNOTATION} is ignored: {quoted(text)} is {fault}"
            self._events.warn(subject, "InvalidCheckpointTime", message)
        elif (at := min(at, now)) > (status.checkpointed_at or 0):
            report = partial(self._engine.core.checkpointed, tracked.uid, status.attempt, at)
            self._engine.post(report)


def _notice_of(tracked: Tracked) -> Eviction | None:
    status = tracked.durable.status
    return status.eviction if in_grace(status) and not tracked.gone else None


def _key_and_annotations(found: Any) -> tuple[Key, dict[str, str]]:
    if isinstance(found, dict):
        given: Json = found["metadata"]
        return (given["namespace"], given["name"]), given.get("annotations", {})
    return (found.metadata.namespace, found.metadata.name), found.metadata.annotations


def _reservation_of(pod: Metadata) -> str:
    mark = read_mark({"metadata": {"annotations": pod.annotations}})
    return pod.annotations.get(RESERVATION_ANNOTATION) or (mark.reservation if mark else "")


def _read_time(text: str) -> int | None:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text.strip().upper())).tzinfo:
            return round(1000 * time.timestamp())
    return None
