"""Compares the core with the Workloads, and the caches behind each charge with the API server."""

import heapq
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

from gangyard.kube.labels import RESERVATION_ANNOTATION
from gangyard.runtime.pacing import paced
from gangyard_admission.shell.audit.suspects import Drift, Suspect
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.audit.pods import UnchargedPods
from gangyard_admission.shell.kubernetes.collection import Collection, Key
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.watch import PodWatch
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

# Of the holders without pods, and again of the others. Each costs up to three reads.
_READ_PER_ROUND = 50

_Object = tuple[Collection[Any], Key]


class Records:
    def __init__(
        self,
        engine: Engine,
        tracker: Tracker,
        jobs: Sequence[Collection[Any]],
        watched: PodWatch,
        pods: UnchargedPods,
    ) -> None:
        self._engine, self._core, self._tracker = engine, engine.core, tracker
        self._jobs = {(each.kind.api_version, each.kind.kind): each for each in jobs}
        self._watched, self._pods = watched, pods
        self._rounds = count(1)
        self._read_in: dict[str, int] = {}
        self._lagging: list[_Object] = []

    async def against_the_core(self) -> AsyncIterator[Suspect]:
        core = self._core
        async for holder in paced(core.all_holders()):
            if self._tracker.get(holder.uid) is None:
                title = f"workload {holder.key} was charged without a Workload"
                yield self._amiss(holder.uid, title, partial(core.delete, holder.uid))
        async for tracked in paced(list(self._tracker)):
            uid, durable = tracked.uid, tracked.durable.status
            if tracked.gone or tracked.unwritten or tracked.unheard or durable.outcome:
                continue
            if (decided := core.get(uid)) is None:
                title = f"{tracked} was not in the books"
                yield self._amiss((uid, tracked.serial), title, partial(self._add, tracked))
            elif (decided.status.state, decided.status.attempt) != (durable.state, durable.attempt):
                title = f"{tracked} said {durable.state}, and was {decided.status.state}"
                rewrite = partial(core.recount.record_again, uid)
                yield self._amiss((uid, tracked.serial), title, rewrite)

    async def against_the_server(self) -> AsyncIterator[Suspect]:
        due, self._lagging = dict.fromkeys((*self._lagging, *await self._due())), []
        for collection, key in due:
            if await collection.is_stale(key):
                self._lagging.append((collection, key))
                yield Suspect(
                    Drift.STALE_OBJECT,
                    (collection, key, collection.version_of(key)),
                    f"a watch missed a change of {collection.kind.kind} {'/'.join(key)}",
                    partial(collection.is_stale, key, correct=True),
                )

    def _amiss(
        self, evidence: tuple[str, int] | str, title: str, fix: Callable[[], None]
    ) -> Suspect:
        async def repair() -> bool:
            self._engine.post(fix)
            return True

        return Suspect(Drift.RECORD, evidence, title, repair)

    def _add(self, tracked: Tracked) -> None:
        if not tracked.gone:
            self._core.add(tracked.durable)
            self._core.placement_lost()

    async def _due(self) -> list[_Object]:
        """Of the holders that have gone unread for longest."""
        read_in = {each.uid: self._read_in.get(each.uid, 0) for each in self._core.all_holders()}
        chosen: list[str] = []
        for uids in (read_in.keys() - self._pods.busy, read_in.keys() & self._pods.busy):
            chosen += heapq.nsmallest(_READ_PER_ROUND, uids, key=read_in.__getitem__)
        self._read_in = read_in | dict.fromkeys(chosen, next(self._rounds))
        a_pod_of = {
            pod.metadata.annotations.get(RESERVATION_ANNOTATION, "").partition("/")[0]: pod
            async for pod in paced(list(self._watched))
            if not pod.finished
        }
        holders = filter(None, map(self._tracker.get, chosen))
        return [each for t in holders for each in self._objects_of(t, a_pod_of.get(t.uid))]

    def _objects_of(self, tracked: Tracked, pod: Pod | None) -> Iterator[_Object]:
        yield self._tracker.collection, tracked.stored.key
        if (job := tracked.job) and (jobs := self._jobs.get((job.api_version, job.kind))):
            yield jobs, (job.namespace, job.name)
        if pod:
            yield self._watched.collection_of(pod), pod.key
