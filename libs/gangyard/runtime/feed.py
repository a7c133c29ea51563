"""A bounded history that any number of watchers follow, each at its own pace."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from gangyard.errors import ResyncError

Item = TypeVar("Item")


class Feed(Generic[Item]):
    """Watchers hold only a position, so a slow one costs no memory: it falls off the end."""

    def __init__(self, capacity: int, revision: int = 0) -> None:
        self.revision = revision
        self._room = capacity
        self._items: deque[Item] = deque()
        self._weights: deque[int] = deque()
        self._grown = asyncio.Event()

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
        self._grown.set()
        self._grown.clear()

    async def follow(self, after: int) -> AsyncIterator[tuple[int, Item]]:
        """Yields each item later than the revision `after`, with its own revision."""
        while True:
            if after == self.revision:
                await self._grown.wait()
            else:
                yield after + 1, self.item_after(after)
                after += 1

    def item_after(self, revision: int) -> Item:
        if not self.oldest <= revision < self.revision:
            raise ResyncError(f"revision {revision} is not in the history; watch from the start")
        return self._items[revision - self.revision]
