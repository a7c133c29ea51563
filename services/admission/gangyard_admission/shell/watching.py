"""The workloads that a new watcher is sent first, held within one budget for all watchers."""

from collections import deque
from collections.abc import Iterable, Iterator

from gangyard.errors import ResyncError
from gangyard.model.workloads import Workload
from gangyard_admission.shell.published import HISTORY, Change, Published

# Each is a reference of 8 bytes.
MAX_UNSENT = 8_000_000


class _Snapshot:
    def __init__(self, workloads: Iterable[Workload], revision: int) -> None:
        self.unsent = deque(workloads)
        self.revision = revision


class Snapshots:
    """A stalled watcher keeps old versions alive, so it is cut off once the history has left it."""

    def __init__(self, published: Published) -> None:
        self._published = published
        self._open: dict[_Snapshot, None] = {}  # Oldest first.
        published.listeners.append(self._cut_off_stale)

    def send(self, workloads: Iterable[Workload]) -> Iterator[Workload]:
        """Reads all of them at its first step. Raises ResyncError if it is read too slowly."""
        snapshot = _Snapshot(workloads, self._published.revision)
        unsent = len(snapshot.unsent) + sum(len(each.unsent) for each in self._open)
        while unsent > MAX_UNSENT and self._open:
            unsent -= self._cut_off(next(iter(self._open)))
        self._open[snapshot] = None
        try:
            while snapshot.unsent:
                yield snapshot.unsent.popleft()
            if snapshot not in self._open:
                raise ResyncError("the first workloads were read too slowly; watch from the start")
        finally:
            self._open.pop(snapshot, None)

    def _cut_off_stale(self, _: Change) -> None:
        while self._open:
            oldest = next(iter(self._open))
            if self._published.revision - oldest.revision <= HISTORY:
                return
            self._cut_off(oldest)

    def _cut_off(self, snapshot: _Snapshot) -> int:
        del self._open[snapshot]
        freed = len(snapshot.unsent)
        snapshot.unsent.clear()
        return freed
