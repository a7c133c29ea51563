"""The calls about a workload that holds quota."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import PreconditionError
from gangyard.manifests.findings import quoted
from gangyard.model.workloads import HOLDING, CheckState, State, Workload, in_grace
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell import requests
from gangyard_admission.shell.servicer.calls import Calls


class HolderCalls(Calls):
    async def ReleaseWorkload(
        self, request: pb.ReleaseWorkloadRequest, context: Any
    ) -> pb.ReleaseWorkloadResponse:
        attempt = requests.read_attempt(request.attempt)
        workload = self._find(request.namespace, request.name, request.uid)
        state = _state_of_attempt(workload, attempt)
        revision = workload.status.grant.revision if workload.status.grant else 0
        only_shed = request.HasField("shed_revision")
        subject = f"attempt {attempt} of workload {workload.key}"
        if state and in_grace(workload.status) and not only_shed:
            await self._backend.release(workload)
        elif state in HOLDING:
            if not revision:
                raise PreconditionError(
                    f"{subject} was not evicted, and has shed no pods; "
                    "finish or cancel the workload instead"
                )
            if only_shed and not 0 < request.shed_revision <= revision:
                raise PreconditionError(
                    f"{subject} has had no revision {request.shed_revision}; it is at {revision}"
                )
            # A client that has stopped all its pods, to start on the new nodes, has shed too.
            if not only_shed or request.shed_revision == revision:
                await self._backend.confirm_shed(workload, revision)
        elif state is State.EVICTING and not only_shed:
            await self._backend.release(workload)
        return pb.ReleaseWorkloadResponse(workload=self._encode(self._latest(workload)))

    async def ReportCheckpoint(
        self, request: pb.ReportCheckpointRequest, context: Any
    ) -> pb.ReportCheckpointResponse:
        attempt = requests.read_attempt(request.attempt)
        at = requests.read_checkpoint_time(request)
        workload = self._find(request.namespace, request.name, request.uid)
        if _state_of_attempt(workload, attempt) is None:
            raise PreconditionError(
                f"attempt {attempt} of workload {workload.key} is over; "
                f"it is at attempt {workload.status.attempt}"
            )
        await self._backend.report_checkpoint(workload, at)
        return pb.ReportCheckpointResponse(workload=self._encode(self._latest(workload)))

    async def RenewLeases(
        self, request: pb.RenewLeasesRequest, context: Any
    ) -> pb.RenewLeasesResponse:
        found = requests.read_batch(
            request.workloads,
            lambda each: self._look_up(each.namespace, each.name, each.uid),
            "workloads",
        )
        workloads = [each for each in found if each]
        # A posted event counts from now, however long it then waits for its turn.
        self._engine.post_unhurried(partial(_renew, self._engine.core, workloads))
        return pb.RenewLeasesResponse(
            workloads=map(self._encode, workloads),
            missing=[ref for ref, each in zip(request.workloads, found, strict=True) if not each],
        )

    async def SetAdmissionCheck(
        self, request: pb.SetAdmissionCheckRequest, context: Any
    ) -> pb.SetAdmissionCheckResponse:
        attempt, check = requests.read_attempt(request.attempt), requests.read_check(request)
        workload = self._find(request.namespace, request.name, request.uid)
        subject = f"attempt {attempt} of workload {workload.key}"
        if _state_of_attempt(workload, attempt) in HOLDING:
            names = [each.name for each in workload.status.checks]
            if check.name not in names:
                raise PreconditionError(
                    f"{subject} has no admission check {quoted(check.name)}; "
                    f"it has {', '.join(names) or 'none'}"
                )
            await self._backend.set_check(workload, check)
        elif check.state not in (CheckState.RETRY, CheckState.REJECTED):
            raise PreconditionError(f"{subject} no longer holds quota")
        return pb.SetAdmissionCheckResponse(workload=self._encode(self._latest(workload)))


def _state_of_attempt(workload: Workload, attempt: int) -> State | None:
    """None for an attempt before the latest."""
    if attempt > workload.status.attempt:
        raise PreconditionError(
            f"workload {workload.key} has had no attempt {attempt}; "
            f"it is at attempt {workload.status.attempt}"
        )
    return workload.status.state if attempt == workload.status.attempt else None


def _renew(core: AdmissionCore, workloads: Iterable[Workload]) -> None:
    for workload in workloads:
        core.renew_lease(workload.uid)
