"""Lets long work on the event loop give way to health checks, leases, the webhook and watches.

Work that somebody waits for keeps a `Pace`, and takes nearly all of the time. Work in the
background runs `in_stretches`, and takes the share that its `Rhythm` allows.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NamedTuple, TypeVar

STRETCH_SECONDS = 0.02
# A call takes many rounds of the loop, and after `sleep(0)` each would wait for another stretch.
_PAUSE_SECONDS = 0.001

Item = TypeVar("Item")


class Pace:
    """Work that is shorter than a stretch is never interrupted.

    Tasks that are short alone, but many of which can start in one round, share one, and take turns.
    """

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._pausing = asyncio.Lock()

    async def give_way(self) -> None:
        if self._is_due():
            async with self._pausing:
                if self._is_due():
                    await asyncio.sleep(_PAUSE_SECONDS)
                    self._began = time.monotonic()

    def _is_due(self) -> bool:
        return time.monotonic() - self._began >= STRETCH_SECONDS


async def paced(items: Iterable[Item]) -> AsyncIterator[Item]:
    """A loop with a Pace of its own. Others run meanwhile, so `items` must not be a live view."""
    pace = Pace()
    for item in items:
        yield item
        await pace.give_way()


class Rhythm(NamedTuple):
    """Seconds of work, and of the pause that follows.

    A stretch grows to the length of the wait before it, up to `longest`, so that a busy loop can't
    starve the work.
    """

    stretch: float
    pause: float
    longest: float = 0


async def in_stretches(
    steps: Iterable[None],
    rhythm: Rhythm,
    guard: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
) -> float:
    """Holds `guard` for each stretch, but not between them. Returns the seconds that it worked."""
    stretch, pause, longest = rhythm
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
