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
        """A decision, or another's write. What only informs must not give way to itself."""
        self._changed_at.append(time.monotonic())

    @property
    def is_rushed(self) -> bool:
        return time.monotonic() < self._changed_at[0] + _RUSH_SECONDS

    @contextmanager
    def decision(self) -> Iterator[None]:
        self.note_change()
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
        while self.is_rushed and (left := deadline - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, _RUSH_WAIT_SECONDS))
