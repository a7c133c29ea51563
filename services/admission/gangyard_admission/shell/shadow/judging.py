"""Has the waiting workloads' reasons worked out again after changes, at a small share of a core."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from gangyard.errors import UnavailableError
from gangyard.kube.containment import contained
from gangyard_admission.core.mirror import MirrorCore
from gangyard_admission.shell.engine import Engine

# After a round, it rests for so many times the time that it worked.
_REST_FACTOR = 10
_LEAST_REST_SECONDS = 0.1
# Time alone changes reasons too, as when a victim has had its minimum run time.
_STALE_SECONDS = 300


class Judge:
    def __init__(self, engine: Engine, core: MirrorCore) -> None:
        self._engine, self._core = engine, core
        self._judged = -1
        self._due = asyncio.Event()

    def stir(self) -> None:
        if self._core.revision != self._judged:
            self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            worked = await self._round()
            await asyncio.sleep(max(_LEAST_REST_SECONDS, _REST_FACTOR * worked))
            with suppress(TimeoutError):
                async with asyncio.timeout(_STALE_SECONDS):
                    await self._due.wait()

    async def _round(self) -> float:
        """Returns the seconds that it worked."""
        async with self._engine.turn():
            self._judged, lines = self._core.revision, self._core.lines()
        worked = 0.0
        for line in lines:
            began = time.thread_time()
            with contained("line"), suppress(UnavailableError):
                await self._engine.consult(partial(self._core.judge, line))
            worked += time.thread_time() - began
            await asyncio.sleep(0)
        self._engine.estimator.outdate()
        return worked
