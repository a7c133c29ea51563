"""SharedQueues' parked lines that wait for a change in other queues' shares."""

from collections.abc import Iterator

from gangyard_admission.core.lending import Bid, Lending
from gangyard_admission.core.prospects import Prospects
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.shared_tree import SharedLeaf


class SharedParking:
    def __init__(self, lending: Lending) -> None:
        self._lending = lending
        # Those that a change of shares may give victims, with the least that they take.
        self._by_share: dict[Queue, dict[Line, Usage]] = {}
        # Those that could start, but for the room that is kept for another gang.
        self._refused: dict[Queue, dict[Line, Bid]] = {}

    @property
    def any_queue(self) -> Queue | None:
        """Of those that have such lines. All SharedQueues are one family."""
        return next(iter(self._by_share), None)

    def file(self, line: Line, least: Usage, refused: Bid | None = None) -> None:
        self._by_share.setdefault(line.queue, {})[line] = least
        if refused:
            self._refused.setdefault(line.queue, {})[line] = refused

    def forget(self, line: Line) -> None:
        for table in (self._by_share, self._refused):
            if (lines := table.get(line.queue)) is not None:
                lines.pop(line, None)
                if not lines:
                    del table[line.queue]

    def helped(self, leaf: SharedLeaf, prospects: Prospects) -> Iterator[Line]:
        for line, usage in self._by_share.get(leaf, {}).items():
            if prospects.may_take_share(leaf, usage, line.head.priority):
                yield line
        for line, bid in self._refused.get(leaf, {}).items():
            may_preempt = prospects.may_preempt(leaf, line.head.priority)
            if may_preempt or not self._lending.still_refuses(bid):
                yield line
