"""Keeps the core's long work off the event loop, and everybody else off the core meanwhile."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

from gangyard.kube.containment import contained
from gangyard.runtime import pacing
from gangyard.runtime.threads import Worker
from gangyard_placement.core.placement import PlacementCore

P = ParamSpec("P")
Result = TypeVar("Result")


class Gate:
    """Work that may be long runs in a thread. If it outlasts a stretch, the gate closes.

    Calls then wait for their `passage`, and events are held back as if their watches lagged. So
    the core gets one thing at a time, and nobody sees it in the middle of one.
    """

    def __init__(self, core: PlacementCore) -> None:
        self._core = core
        self._worker = Worker("placement")
        self._open = asyncio.Event()
        self._open.set()
        self._long_job: Future[Any] | None = None
        self._is_repairing = False  # Since the gate last closed.
        self._held: deque[Callable[[], None]] = deque()
        self._keeper: asyncio.Task[None] | None = None

    async def passage(self) -> None:
        """The core may then be read until the next `await`, and be given one piece of work."""
        while not self._open.is_set():
            await self._open.wait()

    async def after_repairs(self) -> None:
        """For watches. Events that each set off a long repair would keep it closed for good."""
        if self._is_repairing:
            await asyncio.sleep(0)  # Behind the calls that the last opening has woken.
            await self.passage()

    def guarded(self, event: Callable[P, None]) -> Callable[P, None]:
        """For an event that is quick. It happens at once, or else as soon as it may."""

        def happen(*args: P.args, **kwargs: P.kwargs) -> None:
            if self._open.is_set():
                self.at_once(partial(event, *args, **kwargs))
            else:
                self._held.append(partial(event, *args, **kwargs))

        return happen

    def at_once(self, work: Callable[[], Result]) -> Result:
        """Does quick work on the loop, and the repairs that it sets off in the thread."""
        core = self._core
        core.postpone_repairs()
        try:
            return work()
        finally:
            if core.resume_repairs():
                self._start(self._repair)
                self._is_repairing = not self._open.is_set()

    async def aside(self, work: Callable[[], Result]) -> Result:
        """`work` must leave the event loop alone. It goes on even if this is cancelled."""
        job = self._start(work)
        return job.result() if job.done() else await asyncio.shield(asyncio.wrap_future(job))

    def _repair(self) -> None:
        with contained("repair"):
            self._core.repair()

    def _start(self, work: Callable[[], Result]) -> Future[Result]:
        job = self._worker.start(work)
        if not _ends_within_a_stretch(job):
            self._long_job = job
            if self._open.is_set():
                self._open.clear()
                self._keeper = asyncio.create_task(self._reopen())
        return job

    async def _reopen(self) -> None:
        pace = pacing.Pace()
        while self._long_job or self._held:
            if self._long_job:
                await _take_turns(self._long_job)
                self._long_job = None
            else:
                with contained("event"):
                    self.at_once(self._held.popleft())
                await pace.give_way()
        self._is_repairing = False
        self._open.set()


async def _take_turns(job: Future[Any]) -> None:
    """NumPy keeps letting go of the GIL, so a loop that never stood still would starve the job."""
    ended = asyncio.gather(asyncio.wrap_future(job), return_exceptions=True)
    while not ended.done():
        await asyncio.wait([ended], timeout=pacing.STRETCH_SECONDS)
        _ends_within_a_stretch(job)


def _ends_within_a_stretch(job: Future[Any]) -> bool:
    """Blocks the loop."""
    with suppress(TimeoutError):
        job.exception(pacing.STRETCH_SECONDS)
    return job.done()
