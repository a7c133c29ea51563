"""Keeps a forecast of starts. It works only when asked, in slices, with rests that grow with it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from gangyard.errors import UnavailableError
from gangyard.model.estimates import Basis, StartEstimate
from gangyard.runtime.clock import now_ms
from gangyard.runtime.pacing import Rhythm, in_stretches
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.estimates.answers import estimate_of_draft
from gangyard_admission.core.estimates.forecast import Forecast, work_out
from gangyard_admission.core.estimates.snapshot import Draft

log = structlog.get_logger()

# Estimates are the least urgent work, and take a third of the loop at most.
ESTIMATING = Rhythm(stretch=0.001, pause=0.002)
# After a forecast, it rests for so many times the time that it worked.
_REST_FACTOR = 20
# Even if nothing happens, workloads outlast what was expected of them.
_KEEP_MS = 60_000
# How old a forecast may be for a plain read, and how long that waits for a new one.
_RECENT_MS = 1000
_READ_PATIENCE_SECONDS = 0.25
# One that nobody has asked for in so long is of no use, and its successor is worth a longer wait.
_DISCARD_MS = 120_000
LONG_PATIENCE_SECONDS = 5.0
_DRAFT_PATIENCE_SECONDS = 1.0
# Before a forecast, placement is asked about so many demands at most. The next forecast goes on.
_MAX_QUESTIONS = 32


class Estimator:
    """`lock` keeps others from changing the core. Taking it causes no scheduling pass.

    `conduct` has placement answer a dialogue.
    """

    def __init__(
        self,
        core: AdmissionCore,
        lock: asyncio.Lock,
        conduct: Callable[[Dialogue[None]], Awaitable[None]],
    ) -> None:
        self._conduct = conduct
        self.forecast = Forecast()
        self._core = core
        self._lock = lock
        self._working = asyncio.Lock()
        self._changes = 1
        self._covered = 0
        self._wanted = asyncio.Event()
        self._next = asyncio.Event()
        self._rests_until = 0.0
        self._took = 0.0

    def outdate(self) -> None:
        self._changes += 1

    def of(self, uid: str) -> StartEstimate | None:
        """By the last forecast. Cheap, and safe at any time."""
        if (now := now_ms()) > self.forecast.made_at + _DISCARD_MS:
            self.forecast = Forecast()
        return self._core.start_estimate(uid, self.forecast, now)

    async def refresh_for(self, uid: str = "", patience: float = _READ_PATIENCE_SECONDS) -> None:
        """For a read of one workload or, without `uid`, of many. `patience` is for a first one."""
        age = now_ms() - self.forecast.made_at
        if uid:
            if not (estimate := self.of(uid)):
                return
            if estimate.basis is not Basis.NOT_COMPUTED:
                if age < _RECENT_MS:
                    return
                patience = _READ_PATIENCE_SECONDS
        await self.refresh(LONG_PATIENCE_SECONDS if age > _DISCARD_MS else patience)

    async def refresh(self, patience: float | None = None) -> None:
        """Has all changes so far worked in. Waits for that only if it may be done in time."""
        changes = self._changes
        if changes == self._covered:
            if now_ms() < self.forecast.made_at + _KEEP_MS:
                return
            changes = self._changes = changes + 1
        self._wanted.set()
        needs = max(0, self._rests_until - time.monotonic()) + self._took
        if patience is not None and needs > patience:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._covered < changes:
                    await self._next.wait()

    async def of_draft(self, draft: Draft, cluster_queue: str) -> StartEstimate:
        """As if it had just been submitted. That takes a forecast of its own, at the same pace."""
        forecast = Forecast()
        if self._rests_until - time.monotonic() <= _DRAFT_PATIENCE_SECONDS:
            forecast, _ = await self._work_out(draft)
        return estimate_of_draft(draft.record, cluster_queue, forecast, now_ms())

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self.forecast, self._covered = await self._work_out()
            done, self._next = self._next, asyncio.Event()
            done.set()

    async def _work_out(self, draft: Draft | None = None) -> tuple[Forecast, int]:
        """Also returns how many changes it covers."""
        async with self._working:
            await asyncio.sleep(self._rests_until - time.monotonic())
            forecast, worked = Forecast(now_ms()), 0.0
            changes, began = self._changes, time.monotonic()
            if draft is None:
                self._wanted.clear()
            try:
                worked, is_partial = await self._ask_placement()
                async with self._lock:
                    changes, locked_at = self._changes, time.monotonic()
                    self._changes += is_partial
                    if draft is None:
                        self._wanted.clear()
                    steps = work_out(self._core.snapshot(now_ms(), draft), forecast)
                    worked += time.monotonic() - locked_at
                worked += await in_stretches(steps, ESTIMATING)
            except Exception:
                # Admission is worth more than its estimates.
                log.exception("start estimates can't be worked out")
            self._took = time.monotonic() - began
            self._rests_until = time.monotonic() + _REST_FACTOR * worked
            return forecast, changes

    async def _ask_placement(self) -> tuple[float, bool]:
        """Returns the seconds that it kept admission waiting, and whether questions may be left."""
        async with self._lock:
            began = time.monotonic()
            questions = self._core.lasting_questions(_MAX_QUESTIONS)
            worked = time.monotonic() - began
        with suppress(UnavailableError):
            for question in questions:
                async with self._lock:
                    began = time.monotonic()
                    await self._conduct(question)
                    worked += time.monotonic() - began
        return worked, len(questions) == _MAX_QUESTIONS
