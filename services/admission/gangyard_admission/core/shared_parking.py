"""SharedQueues' parked lines that wait for a change in other queues' shares."""

from collections.abc import Iterable, Iterator

from gangyard_admission.core.lending import Bid, Grounds, Lending
from gangyard_admission.core.prospects import Prospects
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Pool, Usage
from gangyard_admission.core.shared_tree import SharedLeaf


class _Least:
    """For each set of resources, no more than any of a queue's lines takes."""

    def __init__(self, usages: Iterable[Usage]) -> None:
        self.usages: dict[frozenset[Pool], Usage] = {}
        # So many lines have left, and may have made it lower than it need be.
        self.gone = 0
        for usage in usages:
            self.add(usage)

    def add(self, usage: Usage) -> None:
        least = self.usages.get(pools := frozenset(usage), usage)
        self.usages[pools] = {pool: min(amount, least[pool]) for pool, amount in usage.items()}


class SharedParking:
    def __init__(self, lending: Lending) -> None:
        self._lending = lending
        # Those that a change of shares may give victims, with the least that they take.
        self._by_share: dict[Queue, dict[Line, Usage]] = {}
        self._least: dict[Queue, _Least] = {}
        # Those that could start, but for the room that is kept for another gang.
        self._refused: dict[Queue, dict[Line, Bid]] = {}
        # The queues whose parked lines have changed, until `SharedOffer` has looked at them.
        self.refiled: dict[SharedLeaf, None] = {}

    @property
    def any_queue(self) -> Queue | None:
        """Of those that have such lines. All SharedQueues are one family."""
        return next(iter(self._by_share), None)

    def file(self, line: Line, least: Usage, refused: Bid | None = None) -> None:
        assert isinstance(line.queue, SharedLeaf)
        self.refiled[line.queue] = None
        self._by_share.setdefault(line.queue, {})[line] = least
        if least_of_queue := self._least.get(line.queue):
            least_of_queue.add(least)
        if refused:
            self._refused.setdefault(line.queue, {})[line] = refused

    def forget(self, line: Line) -> None:
        if not isinstance(leaf := line.queue, SharedLeaf):
            return
        self.refiled[leaf] = None
        for table in (self._by_share, self._refused):
            if (lines := table.get(leaf)) is not None:
                lines.pop(line, None)
                if not lines:
                    del table[leaf]
        if least := self._least.get(leaf):
            least.gone += 1
            if least.gone >= len(self._by_share.get(leaf, ())):
                del self._least[leaf]

    def least_in(self, leaf: SharedLeaf) -> Iterable[Usage]:
        """Each line takes at least one of these, and of the same resources."""
        if leaf not in self._by_share:
            return ()
        if leaf not in self._least:
            self._least[leaf] = _Least(self._by_share[leaf].values())
        return self._least[leaf].usages.values()

    def helped(self, leaf: SharedLeaf, prospects: Prospects) -> Iterator[Line]:
        if leaf in self._by_share and prospects.has_rivals(leaf):
            for line, usage in self._by_share[leaf].items():
                if prospects.is_entitled(leaf, usage, line.head.priority):
                    yield line
        yield from self._no_longer_refused(leaf, prospects, {})

    def relenting(self, prospects: Prospects) -> list[Queue]:
        """The queues with a line from which room may no longer be kept."""
        known: Grounds = {}
        return [q for q in self._refused if any(self._no_longer_refused(q, prospects, known))]

    def _no_longer_refused(
        self, queue: Queue, prospects: Prospects, known: Grounds
    ) -> Iterator[Line]:
        for line, bid in self._refused.get(queue, {}).items():
            may_preempt = prospects.may_preempt(queue, line.head.priority)
            if may_preempt or not self._lending.still_refuses(bid, known):
                yield line
