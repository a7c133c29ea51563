"""A sync gives way to the event loop, but nothing may reach the core while it is half done."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import ParamSpec

from gangyard.kube.containment import contained
from gangyard.runtime.pacing import in_stretches

P = ParamSpec("P")


class SyncGate:
    def __init__(self) -> None:
        self._open = asyncio.Event()
        self._open.set()
        self._held: list[Callable[[], None]] = []

    async def passage(self) -> None:
        """The core may then be used until the next `await`."""
        while not self._open.is_set():
            await self._open.wait()

    def guarded(self, event: Callable[P, None]) -> Callable[P, None]:
        """During a sync the event is held back, as if its watch lagged."""

        def happen(*args: P.args, **kwargs: P.kwargs) -> None:
            if self._open.is_set():
                event(*args, **kwargs)
            else:
                self._held.append(partial(event, *args, **kwargs))

        return happen

    async def run(self, steps: Iterator[None]) -> None:
        """Call right after `passage`. If it is cancelled, it takes the other steps at once."""
        self._open.clear()
        try:
            await in_stretches(steps)
        finally:
            deque(steps, maxlen=0)
            self._open.set()
            held, self._held = self._held, []
            for event in held:
                with contained("event"):
                    event()
