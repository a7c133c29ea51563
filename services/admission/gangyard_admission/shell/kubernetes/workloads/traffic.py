"""Lets writes that only inform give way to those that record decisions."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Decisions flow while one is being written, and for so long after.
_LULL_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 0.25


class Traffic:
    def __init__(self) -> None:
        self._in_flight = 0
        self._lull_at = -math.inf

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
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while (now := time.monotonic()) < deadline:
            if not self._in_flight and now >= self._lull_at:
                return
            await asyncio.sleep(min(_LULL_SECONDS, deadline - now))
