"""Lets writes that only inform give way to those that record decisions."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

# Decisions flow while one is being written, and for so long after.
_LULL_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 0.25
# In a rush, Workloads change so many times within so long.
_RUSH_CHANGES, _RUSH_SECONDS = 100, 2.0
_RUSH_WAIT_SECONDS = 0.75


class Traffic:
    def __init__(self) -> None:
        self._in_flight = 0
        self._lull_at = -math.inf
        self._changed_at = deque([-math.inf] * _RUSH_CHANGES, _RUSH_CHANGES)

    def note_change(self) -> None:
        """Whoever wrote it: the API server that is busy with it is the one that records grants."""
        self._changed_at.append(time.monotonic())

    @contextmanager
    def decision(self) -> Iterator[None]:
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._lull_at = time.monotonic() + _LULL_SECONDS

    async def give_way(self) -> None:
        """Waits for a lull, but not for ever: a busy cluster must still tell why work waits."""
        await self.sit_out_rush()
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while (now := time.monotonic()) < deadline:
            if not self._in_flight and now >= self._lull_at:
                return
            await asyncio.sleep(min(_LULL_SECONDS, deadline - now))

    async def sit_out_rush(self, longest: float = _RUSH_WAIT_SECONDS) -> None:
        deadline = time.monotonic() + longest
        while (left := min(deadline, self._changed_at[0] + _RUSH_SECONDS) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
