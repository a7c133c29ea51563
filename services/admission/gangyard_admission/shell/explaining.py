"""Answers ExplainWorkload."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial

from msgspec.structs import replace

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import UnavailableError
from gangyard.model.diagnoses import Remedy
from gangyard.model.reports import Explanation
from gangyard.model.workloads import State, Workload
from gangyard.wire.admission import encode_reason, set_time
from gangyard.wire.diagnoses import SITUATIONS, encode_obstruction, encode_pods, encode_remedy
from gangyard_admission.core import alarms
from gangyard_admission.core.diagnosis import remedies, verdicts
from gangyard_admission.shell.backend import Backend
from gangyard_admission.shell.engine import Engine

# No further change is tried after this long.
PATIENCE_SECONDS = 2.0


async def diagnose(
    engine: Engine, backend: Backend, explanation: Explanation, advising: asyncio.Lock | None
) -> pb.ExplainWorkloadResponse:
    """All of the answer but the workload. Without `advising` it is brief.

    That lock lets only one caller's trials at a time compete with scheduling.
    """
    workload = explanation.workload
    has_pods = workload.status.state in (State.ADMITTED, State.EVICTING)
    pods = await backend.pods_of(workload) if has_pods else None
    reason = verdicts.binding(explanation)
    response = pb.ExplainWorkloadResponse(
        cluster_queue=explanation.cluster_queue,
        position=explanation.position,
        situation=SITUATIONS[verdicts.situation(explanation, pods)],
        binding_reason=encode_reason(reason) if reason else None,
        pods=map(encode_pods, pods or ()),
    )
    if (deadline := _ready_deadline(engine, workload)) is not None:
        set_time(response.ready_deadline, deadline)
    if workload.status.state is State.WAITING and advising:
        patience_ends = time.monotonic() + PATIENCE_SECONDS
        try:
            async with advising:
                await _add_advice(engine, explanation, response, patience_ends)
        except (UnavailableError, TimeoutError):
            response.incomplete = True
    return response


def progress(workload: Workload) -> tuple[bool, bool, bool]:
    """Of a job's workloads, the one that has got least far is explained."""
    status = workload.status
    is_ready = bool(status.readiness and status.readiness.ready)
    return status.state is State.FINISHED, status.state is State.ADMITTED, is_ready


def as_published(explanation: Explanation | None, workload: Workload) -> Explanation:
    """The core is ahead of what clients see, by the write that is under way."""
    state = workload.status.state
    # The write of a claim may be put off for long, and its reasons say why it still waits.
    alike = (state, State.PREEMPTING) if state is State.WAITING else (state,)
    if explanation and explanation.workload.status.state in alike:
        return replace(explanation, workload=workload)
    grant = workload.status.grant
    queue = explanation.cluster_queue if explanation else grant.cluster_queue if grant else ""
    return Explanation(workload, queue, 0, ())


def _ready_deadline(engine: Engine, workload: Workload) -> int | None:
    if workload.status.state is not State.ADMITTED or not engine.decides:
        return None
    settings = engine.core.settings
    deadlines = (
        alarms.readiness_limit_at(workload, settings.readiness),
        alarms.repair_limit_at(workload, settings),
    )
    return min((each for each in deadlines if each is not None), default=None)


async def _add_advice(
    engine: Engine,
    explanation: Explanation,
    response: pb.ExplainWorkloadResponse,
    patience_ends: float,
) -> None:
    uid = explanation.workload.uid
    _check(patience_ends)
    if found := await engine.ask(uid, partial(engine.core.obstruction, uid, explanation)):
        response.MergeFrom(encode_obstruction(found))
        response.remedies.extend(map(encode_remedy, filter(None, [found.ending])))
    async for remedy in _remedies(engine, explanation, patience_ends):
        response.remedies.append(encode_remedy(remedy))


def _check(patience_ends: float) -> None:
    if time.monotonic() > patience_ends:
        raise TimeoutError


async def _remedies(
    engine: Engine, explanation: Explanation, patience_ends: float
) -> AsyncIterator[Remedy]:
    """Each trial has the core only for itself, so that scheduling goes on between them."""
    uid = explanation.workload.uid
    async with engine.glance() as core:
        ladders = core.ladders(uid, explanation)
    for search in map(remedies.least, ladders):
        outcome = None
        while True:
            try:
                remedy = search.send(outcome)
            except StopIteration as end:
                if end.value:
                    yield end.value
                break
            await asyncio.sleep(0)
            _check(patience_ends)
            outcome = await engine.ask(uid, partial(core.try_remedy, uid, remedy))
