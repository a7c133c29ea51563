"""Blocking work that can't be cancelled, and that no exit of the process should wait for."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TypeVar

Result = TypeVar("Result")


async def detached(work: Callable[[], Result], turn: "threading.Lock | None" = None) -> Result:
    """Runs it in a daemon thread. Work that is cancelled before its `turn` never starts."""
    future: Future[Result] = Future()

    def run() -> None:
        with turn or nullcontext():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    threading.Thread(target=run, name="detached", daemon=True).start()
    return await asyncio.wrap_future(future)
