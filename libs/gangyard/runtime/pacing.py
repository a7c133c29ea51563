"""Lets long work on the event loop give way to health checks, leases, the webhook and watches."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NamedTuple, TypeVar

STRETCH_SECONDS = 0.02
# A call takes many rounds of the loop, and after `sleep(0)` each would wait for another stretch.
_PAUSE_SECONDS = 0.001

Item = TypeVar("Item")


class Rhythm(NamedTuple):
    """Seconds of work, and of the pause that follows.

    A stretch grows to the length of the wait before it, up to `longest`, so that a busy loop can't
    starve the work.
    """

    stretch: float
    pause: float
    longest: float = 0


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
    """Others run between two items, so `items` must not be a live view."""
    pace = Pace()
    for item in items:
        yield item
        await pace.give_way()


async def in_stretches(
    steps: Iterable[None],
    rhythm: Rhythm | None = None,
    guard: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
) -> float:
    """Holds `guard` for each stretch, but not between them. Returns the seconds that it worked."""
    stretch, pause, longest = rhythm or Rhythm(STRETCH_SECONDS, _PAUSE_SECONDS)
    left, worked, paused_at = iter(steps), 0.0, time.monotonic()
    while True:
        async with guard():
            began = time.monotonic()
            until = began + max(stretch, min(began - paused_at, longest))
            is_cut_short = any(time.monotonic() >= until for _ in left)
            paused_at = time.monotonic()
        worked += paused_at - began
        if not is_cut_short:
            return worked
        await asyncio.sleep(pause)
