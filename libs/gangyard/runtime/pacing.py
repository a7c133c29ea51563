"""Lets long work on the event loop give way to health checks, leases, the webhook and watches."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

STRETCH_SECONDS = 0.02
# A call takes many rounds of the loop, and after `sleep(0)` each would wait for another stretch.
_PAUSE_SECONDS = 0.001

Item = TypeVar("Item")


class Pace:
    """For one piece of work. Work that is shorter than a stretch is never interrupted."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    async def give_way(self) -> None:
        if time.monotonic() - self._began >= STRETCH_SECONDS:
            await asyncio.sleep(_PAUSE_SECONDS)
            self._began = time.monotonic()


class Turnstile:
    """For pieces of work that are short alone, but many of which can start in one round."""

    def __init__(self) -> None:
        self._lock, self._pace = asyncio.Lock(), Pace()

    async def enter(self) -> None:
        async with self._lock:
            await self._pace.give_way()


async def paced(items: Iterable[Item]) -> AsyncIterator[Item]:
    pace = Pace()
    for item in items:
        yield item
        await pace.give_way()


async def in_stretches(steps: Iterable[None]) -> None:
    pace = Pace()
    for _ in steps:
        await pace.give_way()
