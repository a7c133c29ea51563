"""Blocking work that can't be cancelled, and that no exit of the process should wait for."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")


async def detached(work: Callable[[], Result], turn: "threading.Lock | None" = None) -> Result:
    """Runs it in a daemon thread. Work that is cancelled before its `turn` never starts."""
    future: Future[Result] = Future()

    def run() -> None:
        with turn or nullcontext():
            _fulfil(future, work)

    threading.Thread(target=run, name="detached", daemon=True).start()
    return await asyncio.wrap_future(future)


class Worker:
    """One daemon thread, for work that is too frequent to start one each time."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=_serve, args=(self._jobs,), name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None)

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put(partial(_fulfil, future, work))
        return future


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # It may refer to the worker's owner, whose end is what ends this thread.


def _fulfil(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
