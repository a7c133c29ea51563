"""A bounded history that any number of watchers follow, each at its own pace."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from typing import Generic, TypeVar

from gangyard.errors import ResyncError
from gangyard.runtime.pacing import Pace

Item = TypeVar("Item")

# A watcher that skips items awaits nothing. So those that are more than NEAR items behind take
# turns, of STRIDE items each.
NEAR, STRIDE = 256, 2048


class Feed(Generic[Item]):
    """Watchers hold only a position, so a slow one costs no memory: it falls off the end."""

    def __init__(self, capacity: int, revision: int = 0) -> None:
        self.revision = revision
        self._room = capacity
        self._items: deque[Item] = deque()
        self._weights: deque[int] = deque()
        self._grown: asyncio.Event | None = None  # Only while a watcher waits.
        self._catching_up = Pace()

    @property
    def oldest(self) -> int:
        """The earliest revision that can still be followed."""
        return self.revision - len(self._items)

    def publish(self, item: Item, weight: int = 1) -> None:
        """Drops old items until the weights fit the capacity, but always keeps the newest."""
        self._room -= weight
        while self._room < 0 and self._items:
            self._items.popleft()
            self._room += self._weights.popleft()
        self._items.append(item)
        self._weights.append(weight)
        self.revision += 1
        if self._grown:
            self._grown.set()
            self._grown = None

    async def follow(self, after: int) -> AsyncGenerator[tuple[int, Item], None]:
        """Yields each item later than the revision `after`, with its own revision."""
        turn_ends = after
        while True:
            if after == self.revision:
                self._grown = self._grown or asyncio.Event()
                await self._grown.wait()
            elif after >= turn_ends and self.revision - after > NEAR:
                await self._catching_up.give_way()
                turn_ends = after + STRIDE
            else:
                yield after + 1, self.item_after(after)
                after += 1

    def item_after(self, revision: int) -> Item:
        if not self.oldest <= revision < self.revision:
            raise ResyncError(f"revision {revision} is not in the history; watch from the start")
        return self._items[revision - self.revision]
