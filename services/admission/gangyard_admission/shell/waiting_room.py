"""The limit on the workloads that wait in one namespace.

Only new work is refused. An evicted workload goes back to waiting whatever the count.
"""

from collections import Counter
from collections.abc import Iterable

from gangyard.errors import LimitError
from gangyard.model.workloads import WAITING, Workload


class WaitingRoom:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: dict[str, set[str]] = {}  # UIDs, by namespace.

    def note(self, workload: Workload, gone: bool = False) -> None:
        if workload.status.state is WAITING and not gone:
            self._waiting.setdefault(workload.namespace, set()).add(workload.uid)
        elif uids := self._waiting.get(workload.namespace):
            uids.discard(workload.uid)
            if not uids:
                del self._waiting[workload.namespace]

    def require_room(self, namespaces: Iterable[str]) -> None:
        """Takes the namespace of each workload that is about to be created."""
        for namespace, new in Counter(namespaces).items():
            waiting = len(self._waiting.get(namespace, ()))
            if waiting + new > self._limit:
                raise LimitError(
                    f"namespace {namespace} has {waiting:,} waiting workloads, and {new:,} more "
                    f"would pass the limit of {self._limit:,}; submit again once some have "
                    "started, cancel some, or have maxWaitingWorkloadsPerNamespace raised"
                )
