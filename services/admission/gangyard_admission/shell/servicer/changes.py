"""The calls that submit workloads and end them."""

from collections.abc import Iterable, Sequence, Sized
from typing import Any

from msgspec.structs import replace

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import quoted
from gangyard.model.wording import some
from gangyard.model.workloads import FINISHED, Outcome, Result, Submission, Workload
from gangyard.wire import admission as wire
from gangyard_admission.core.estimates.forecast import CANNOT_START
from gangyard_admission.shell import requests
from gangyard_admission.shell.previews import preview_workloads
from gangyard_admission.shell.servicer.calls import Calls

# For smaller ones, a pause would cost more than they hold others up.
_LARGE_BATCH = 200


class ChangeCalls(Calls):
    async def SubmitWorkload(
        self, request: pb.SubmitWorkloadRequest, context: Any
    ) -> pb.SubmitWorkloadResponse:
        (response,) = (await self._submit([requests.read_submission(request)], context)).responses
        if response.workload.state == pb.WORKLOAD_STATE_WAITING and (
            workload := self._published.get(response.workload.namespace, response.workload.name)
        ):
            reasons = self._engine.core.reasons(workload.uid)
            if prospect := await self._engine.foresight.of_submitted(workload, reasons):
                response.warnings.append(prospect.warning(f"Workload {workload.key}"))
                if prospect.never_starts:
                    response.workload.start_estimate.CopyFrom(wire.encode_estimate(CANNOT_START))
        return response

    async def BatchSubmitWorkloads(
        self, request: pb.BatchSubmitWorkloadsRequest, context: Any
    ) -> pb.BatchSubmitWorkloadsResponse:
        await self._await_turn(request.requests)
        submissions = requests.read_batch(request.requests, requests.read_submission)
        return await self._submit(submissions, context)

    async def PreviewWorkloads(
        self, request: pb.PreviewWorkloadsRequest, context: Any
    ) -> pb.PreviewWorkloadsResponse:
        return await preview_workloads(self._engine, self._backend, request)

    async def FinishWorkload(
        self, request: pb.FinishWorkloadRequest, context: Any
    ) -> pb.FinishWorkloadResponse:
        if not request.uid and (named := await self._of_job(request.namespace, request.name)):
            if named[1:]:
                raise InvalidInputError(
                    f"{quoted(request.name)} has {len(named):,} workloads; cancel it, or finish "
                    f"them by name: {some((each.name for each in named), 3)}"
                )
            request.name = named[0].name
        return (await self._finish([self._ending(request)])).responses[0]

    async def BatchFinishWorkloads(
        self, request: pb.BatchFinishWorkloadsRequest, context: Any
    ) -> pb.BatchFinishWorkloadsResponse:
        await self._await_turn(request.requests)
        return await self._finish(requests.read_batch(request.requests, self._ending))

    async def CancelWorkload(
        self, request: pb.CancelWorkloadRequest, context: Any
    ) -> pb.CancelWorkloadResponse:
        outcome = requests.read_outcome(Result.CANCELLED, request.message)
        namespace = request.namespace or wire.DEFAULT_NAME
        found = [] if request.uid else await self._all_named(namespace, request.name)
        is_job = found and not self._published.get(namespace, request.name)
        if is_job and (halted := await self._backend.halt_job(namespace, request.name)):
            note = f"{halted}, which ended {some((each.name for each in found), 3)}."
            outcome = replace(outcome, message=f"{outcome.message} {note}".lstrip())
        found = found or [self._find(namespace, request.name, request.uid)]
        await self._finish_all((each, outcome) for each in found)
        # A halted job's workloads may have been deleted by now.
        ended = replace(found[0].status, state=FINISHED, outcome=outcome, grant=None)
        latest = self._look_up(namespace, found[0].name, found[0].uid)
        workload = self._encode(latest or replace(found[0], status=ended))
        return pb.CancelWorkloadResponse(workload=workload)

    async def _await_turn(self, batch: Sized) -> None:
        if len(batch) >= _LARGE_BATCH:
            await self._large_batches.give_way()

    async def _submit(
        self, submissions: Sequence[Submission], context: Any
    ) -> pb.BatchSubmitWorkloadsResponse:
        named = requests.distinct(submissions)
        traceparent = dict(context.invocation_metadata()).get("traceparent", "")
        answers = await self._backend.submit(list(named.values()), traceparent)
        await self._await_turn(submissions)
        results = dict(zip(named, answers, strict=True))
        batch = pb.BatchSubmitWorkloadsResponse()
        for submission in submissions:
            key = submission.namespace, submission.name
            workload, created = results[key]
            results[key] = workload, False
            self._fill(batch.responses.add(created=created).workload, workload)
        return batch

    def _ending(self, request: pb.FinishWorkloadRequest) -> tuple[Workload, Outcome]:
        outcome = requests.read_outcome(wire.decode_result(request.result), request.message)
        return self._find(request.namespace, request.name, request.uid), outcome

    async def _finish(
        self, endings: Sequence[tuple[Workload, Outcome]]
    ) -> pb.BatchFinishWorkloadsResponse:
        await self._finish_all(endings)
        batch = pb.BatchFinishWorkloadsResponse()
        for workload, _ in endings:
            self._fill(batch.responses.add().workload, self._latest(workload))
        return batch

    async def _finish_all(self, endings: Iterable[tuple[Workload, Outcome]]) -> None:
        unfinished: dict[str, tuple[Workload, Outcome]] = {}
        for workload, outcome in endings:
            if workload.status.state is not FINISHED:
                unfinished.setdefault(workload.uid, (workload, outcome))
        if unfinished:
            await self._backend.finish(list(unfinished.values()))
