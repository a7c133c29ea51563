"""The ledger in shadow mode, which may store nothing."""

from gangyard_admission.core.ledger import Posting
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.usage.shelf import Listener, Shelved


class MemoryShelf:
    """A `Shelf` that ends with the process. The keeper has all pages in memory anyway."""

    keeps_postings = False
    saved_until = 0

    def __init__(self, published: Published) -> None:
        self._published = published

    async def read(self) -> Shelved:
        return Shelved({}, [])

    async def has_lost(self, name: str) -> bool:
        return False

    def follow(self, listener: Listener) -> None:
        self._published.listeners.append(lambda each: listener([(each.workload, each.deleted)]))

    def append(self, serial: int, postings: list[Posting]) -> None:
        pass

    async def write_head(self, data: bytes, serial: int) -> None:
        pass

    async def write(self, name: str, data: bytes | None) -> None:
        pass
