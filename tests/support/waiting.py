"""Waits until a check returns something true, and returns that."""

import asyncio
import inspect
import time

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.2


def _pause(started):
    """Grows with the wait, since a check takes CPU from the processes that it waits for."""
    tenth = (time.monotonic() - started) / 10
    return min(max(tenth, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)


def _passed(result, deadline):
    if not result and time.monotonic() > deadline:
        raise AssertionError(f"the condition did not come true; its last result was {result!r}")
    return bool(result)


def wait_until(check, seconds=30):
    started = time.monotonic()
    while not _passed(result := check(), started + seconds):
        time.sleep(_pause(started))
    return result


async def eventually(check, seconds=30):
    started = time.monotonic()
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if _passed(result, started + seconds):
            return result
        await asyncio.sleep(_pause(started))
