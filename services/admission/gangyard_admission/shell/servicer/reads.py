"""The calls that read, follow and explain workloads."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import NotFoundError
from gangyard.model.workloads import Workload
from gangyard.runtime.pacing import Pace
from gangyard.runtime.paging import key_before, take_page
from gangyard.wire import admission as wire
from gangyard_admission.core.estimates.answers import NOT_COMPUTED
from gangyard_admission.shell import explaining, near_misses, requests
from gangyard_admission.shell.backend import Backend
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.estimator import LONG_PATIENCE_SECONDS
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.servicer.calls import Calls, missing
from gangyard_admission.shell.watching import Snapshots


class ReadCalls(Calls):
    def __init__(self, engine: Engine, published: Published, backend: Backend) -> None:
        super().__init__(engine, published, backend)
        self._advising = asyncio.Lock()
        self._snapshots = Snapshots(published)
        self._scans = Pace()

    async def GetWorkload(
        self, request: pb.GetWorkloadRequest, context: Any
    ) -> pb.GetWorkloadResponse:
        named = await self._of_job(request.namespace, request.name)
        name = min(named, key=explaining.progress).name if named else request.name
        await self._engine.estimator.refresh_for(self._find(request.namespace, name).uid)
        workload = self._find(request.namespace, name)
        return pb.GetWorkloadResponse(workload=self._estimated(self._encode(workload)))

    async def ListWorkloads(
        self, request: pb.ListWorkloadsRequest, context: Any
    ) -> pb.ListWorkloadsResponse:
        states = requests.read_states(request.states)
        if pb.WORKLOAD_STATE_WAITING in states and not request.page_token:
            await self._engine.estimator.refresh_for()
        items = (
            (workload.key, self._estimated(self._encode(workload)))
            for workload in self._select(request.filter, key_before(request.page_token))
            if wire.STATES[workload.status.state] in states
        )
        page, token = take_page(items, request.page_size, request.page_token, pb.Workload.ByteSize)
        return pb.ListWorkloadsResponse(workloads=page, next_page_token=token)

    async def WatchWorkloads(
        self, request: pb.WatchWorkloadsRequest, context: Any
    ) -> AsyncIterator[pb.WatchWorkloadsResponse]:
        published, event = self._published, pb.WatchWorkloadsResponse
        if request.resume_token:
            start = published.revision_of(request.resume_token)
        else:
            if not (request.filter.namespace and request.filter.name):
                await self._scans.give_way()  # After a restart, all watches begin again at once.
            start = published.revision
            for workload in self._snapshots.send(self._select(request.filter)):
                yield event(type=pb.EVENT_TYPE_UPDATED, workload=self._encode(workload))
            yield event(type=pb.EVENT_TYPE_SYNCED, resume_token=published.token(start))
        matches = requests.read_filter(request.filter)
        changes = published.follow(start, request.filter.name)
        async for revision, change in changes:
            workload, deleted, before = change.workload, change.deleted, change.before
            if matches(workload):
                kind = pb.EVENT_TYPE_DELETED if deleted else pb.EVENT_TYPE_UPDATED
            elif before and matches(before):
                kind = pb.EVENT_TYPE_DELETED
            else:
                continue
            response = event(type=kind, resume_token=published.token(revision))
            (wire.set_workload if deleted else self._fill)(response.workload, workload)
            yield response

    async def ExplainWorkload(
        self, request: pb.ExplainWorkloadRequest, context: Any
    ) -> pb.ExplainWorkloadResponse:
        namespace = request.namespace or wire.DEFAULT_NAME
        if not (named := await self._all_named(namespace, request.name)):
            hint = near_misses.hint(self._published, self._backend, namespace, request.name)
            raise NotFoundError(missing(namespace, request.name) + hint)
        found = min(named, key=explaining.progress)
        if self._engine.estimator.of(found.uid):
            await self._engine.estimator.refresh(LONG_PATIENCE_SECONDS)
        fresh = await self._engine.explain(found.uid)
        workload = self._find(found.namespace, found.name, found.uid)
        explanation = explaining.as_published(fresh, workload)
        message = pb.Workload()
        self._fill(message, workload, explanation.reasons)
        self._estimated(message)
        response = await explaining.diagnose(
            self._engine, self._backend, explanation, None if request.brief else self._advising
        )
        response.workload.CopyFrom(message)
        if message.reasons and not explanation.reasons:
            response.binding_reason.CopyFrom(message.reasons[0])
        response.sibling_workloads.extend(each.name for each in named if each is not found)
        return response

    def _select(self, selection: pb.WorkloadFilter, after: str = "") -> Iterator[Workload]:
        candidates: Iterable[Workload]
        if selection.namespace and selection.name:
            workload = self._published.get(selection.namespace, selection.name)
            candidates = [workload] if workload else []
        else:
            candidates = self._published.scan(selection.namespace, after)
        return filter(requests.read_filter(selection), candidates)

    def _estimated(self, message: pb.Workload) -> pb.Workload:
        if message.state == pb.WORKLOAD_STATE_WAITING:
            estimate = self._engine.estimator.of(message.uid) or NOT_COMPUTED
            message.start_estimate.CopyFrom(wire.encode_estimate(estimate))
        return message
