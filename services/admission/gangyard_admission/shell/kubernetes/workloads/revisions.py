"""Rewrites the start estimates that have drifted, within a budget for the whole cluster.

The first estimate costs no write: it goes with the reason for waiting.
"""

import asyncio
from collections.abc import Iterator

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError
from gangyard.model.reasons import Obstacle
from gangyard.model.workloads import State
from gangyard.runtime.clock import now_ms
from gangyard.runtime.pacing import in_stretches
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.estimator import ESTIMATING
from gangyard_admission.shell.kubernetes.workloads.estimates import is_news, shown_time
from gangyard_admission.shell.kubernetes.workloads.recorder import Recorder
from gangyard_admission.shell.kubernetes.workloads.status import waiting_kind
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

log = structlog.get_logger()

_ROUND_SECONDS = 15.0
_WRITES_PER_ROUND = 30
_WAITING = (State.WAITING, State.PREEMPTING)


class EstimateRevisions:
    def __init__(self, engine: Engine, tracker: Tracker, recorder: Recorder) -> None:
        self._core, self._estimator = engine.core, engine.estimator
        self._tracker = tracker
        self._recorder = recorder
        self._stirred = asyncio.Event()
        # The workloads that show a time, which will pass whether or not anything happens.
        self._timed: set[str] = set()
        tracker.listeners.append(self._on_change)

    def changed(self) -> None:
        self._stirred.set()

    def _on_change(self, tracked: Tracked) -> None:
        if tracked.gone or tracked.durable.status.state not in _WAITING or not _shown_time(tracked):
            self._timed.discard(tracked.uid)
        else:
            self._timed.add(tracked.uid)
            self._stirred.set()

    async def run(self) -> None:
        due: list[tuple[int, str]] = []
        while True:
            if not (due or self._timed):
                await self._stirred.wait()
            if not due:
                await asyncio.sleep(_ROUND_SECONDS)
            self._stirred.clear()
            await self._estimator.refresh()
            due = []
            await in_stretches(self._find(due), ESTIMATING)
            for _, uid in sorted(due)[:_WRITES_PER_ROUND]:
                await self._recorder.traffic.give_way()
                await self._write(uid)
                await asyncio.sleep(_ROUND_SECONDS / _WRITES_PER_ROUND)

    def _find(self, due: list[tuple[int, str]]) -> Iterator[None]:
        """Ranks them by the sooner of the time shown and the time expected."""
        for uid in self._timed.union(self._estimator.forecast.estimates):
            if tracked := self._outdated(uid):
                estimate = self._estimator.of(uid)
                times = filter(None, (_shown_time(tracked), estimate.at if estimate else None))
                due.append((min(times, default=2**63), uid))
            yield

    def _outdated(self, uid: str) -> Tracked | None:
        tracked, current = self._tracker.get(uid), self._core.get(uid)
        if not (tracked and current) or tracked.gone or tracked.unwritten or tracked.unheard:
            return None
        estimate = self._estimator.of(uid)
        # Until its reason is written, the estimate can still go with that.
        if not (estimate and tracked.waiting_kind and current.status == tracked.durable.status):
            return None
        return tracked if is_news(tracked.stored.conditions(), estimate, now_ms()) else None

    async def _write(self, uid: str) -> None:
        reasons = self._core.reasons(uid)
        if (tracked := self._outdated(uid)) and waiting_kind(reasons) != Obstacle.NOT_EVALUATED:
            try:
                await self._recorder.write_reasons(tracked, reasons)
            except (ApiError, UnavailableError) as error:
                log.debug("can't write an estimate", workload=tracked.durable.key, error=str(error))


def _shown_time(tracked: Tracked) -> int | None:
    return shown_time(tracked.stored.conditions())
