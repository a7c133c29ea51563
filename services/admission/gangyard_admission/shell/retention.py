"""When the workloads that have come to an end are dropped."""

from itertools import islice, takewhile

from sortedcontainers import SortedList

from gangyard.model.settings import Settings
from gangyard.model.workloads import WAITING, Workload

FINISHED_KEPT = 100_000


class _Line:
    """Keys, in the order of their times."""

    def __init__(self) -> None:
        self.order: SortedList[tuple[int, str]] = SortedList()
        self._times: dict[str, int] = {}

    def put(self, key: str, at: int | None) -> None:
        if (before := self._times.pop(key, None)) is not None:
            self.order.remove((before, key))
        if at is not None:
            self._times[key] = at
            self.order.add((at, key))


class Retention:
    """Knows workloads by any key that its user gives them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._finished, self._deactivated = _Line(), _Line()

    def note(self, key: str, workload: Workload) -> None:
        status, settings = workload.status, self._settings
        outcome, eviction = status.outcome, status.eviction
        self._finished.put(key, outcome.at + settings.finished_retention_ms if outcome else None)
        until = None
        # Not one that its user has deactivated, nor one whose pods may still run.
        at_rest = status.state is WAITING and not workload.spec.active
        if at_rest and eviction and eviction.deactivation:
            kept_ms = settings.deactivated_retention_ms
            until = None if kept_ms is None else eviction.at + kept_ms
        self._deactivated.put(key, until)

    def forget(self, key: str) -> None:
        self._finished.put(key, None)
        self._deactivated.put(key, None)

    def surplus(self) -> list[str]:
        """The oldest of the finished ones, if there are too many."""
        order = self._finished.order
        return [key for _, key in islice(order, max(0, len(order) - FINISHED_KEPT))]

    def expired(self, now: int, most: int) -> list[str]:
        return [
            key
            for line in (self._finished, self._deactivated)
            for _, key in islice(takewhile(lambda each: each[0] <= now, line.order), most)
        ]
