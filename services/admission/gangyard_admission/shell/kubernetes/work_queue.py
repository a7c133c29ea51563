"""Calls a handler for each key that needs attention, until it succeeds."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import structlog

from gangyard.errors import GangyardError
from gangyard.kube.client import ApiError, is_overtaken

log = structlog.get_logger()

Key = TypeVar("Key", bound=Hashable)

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 5.0
_RELIEF_SECONDS = 0.25


class WorkQueue(Generic[Key]):
    """One key is never handled twice at once, and its failures hold up no other."""

    def __init__(self, handle: Callable[[Key], Awaitable[None]], workers: int) -> None:
        self._handle = handle
        self._workers = workers
        self._line: asyncio.Queue[Key] = asyncio.Queue()
        self._due: set[Key] = set()
        self._busy: set[Key] = set()
        self._pauses: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._on_duty: dict[asyncio.Task[Any] | None, asyncio.TaskGroup] = {}

    def add(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._due:
            self._due.add(key)
            if key not in self._busy:
                self._line.put_nowait(key)

    def add_later(self, key: Key, seconds: float) -> None:
        if key not in self._timers:
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    async def run(self) -> None:
        self._on_duty.clear()
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work(group))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For a handler that waits on others. If that lasts, a new worker takes over the line."""
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_RELIEF_SECONDS, self._relieve, asyncio.current_task())
        try:
            yield
        finally:
            timer.cancel()

    def _relieve(self, worker: asyncio.Task[Any] | None) -> None:
        if worker and not worker.cancelling() and (group := self._on_duty.pop(worker, None)):
            group.create_task(self._work(group))

    async def _work(self, group: asyncio.TaskGroup) -> None:
        worker = asyncio.current_task()
        self._on_duty[worker] = group
        while worker in self._on_duty:
            key = await self._line.get()
            self._due.remove(key)
            self._busy.add(key)
            try:
                await self._handle(key)
                self._pauses.pop(key, None)
            except Exception as error:
                self._failed(key, error)
            except asyncio.CancelledError:
                self._due.add(key)  # For when its controller starts again.
                raise
            finally:
                self._busy.remove(key)
                if key in self._due:
                    self._line.put_nowait(key)
            # A long line of keys that need no call must not starve the rest of the process.
            await asyncio.sleep(0)

    def _failed(self, key: Key, error: Exception) -> None:
        if not isinstance(error, ApiError | GangyardError):
            log.exception("can't handle an object", key=str(key))
        elif not is_overtaken(error):
            log.warning("will try again", key=str(key), error=str(error))
        pause = self._pauses.get(key, _FIRST_PAUSE_SECONDS)
        self._pauses[key] = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        self.add_later(key, pause)
