"""Waits until a check returns something true, and returns that."""

import asyncio
import inspect
import time

POLL_SECONDS = 0.02


def _passed(result, deadline):
    if not result and time.monotonic() > deadline:
        raise AssertionError(f"the condition did not come true; its last result was {result!r}")
    return bool(result)


def wait_until(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not _passed(result := check(), deadline):
        time.sleep(POLL_SECONDS)
    return result


async def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if _passed(result, deadline):
            return result
        await asyncio.sleep(POLL_SECONDS)
