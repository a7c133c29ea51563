"""One of Kueue's cycles: a head from each queue, all judged at the start, then taken in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any

from gangyard.model.queues import VictimRule
from gangyard_admission.core import books
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.queues import Cursor, Family, Queue
from gangyard_admission.core.quota_tree import NO_QUOTA, QuotaNode, Usage
from gangyard_admission.core.shared_order import SharedHeads
from gangyard_admission.core.shares import NO_SHARE, share_of

_Rank = tuple[Any, ...]


@dataclass(slots=True, eq=False)
class Turn:
    """`cursor` is where the scan of flavors began that led to `choice`."""

    contender: Contender
    cursor: Cursor
    choice: Choice


class Cycle:
    def __init__(self, turns: list[Turn], fair: bool, shared: SharedHeads | None = None) -> None:
        self.shared = shared
        self.preempted: set[Family] = set()
        self._withheld: list[tuple[Queue, Usage]] = []
        self._order = _Tournament(turns) if fair and len(turns) > 1 else _Ranking(turns)

    def next_turn(self) -> Turn | None:
        return self._order.take()

    def add(self, turn: Turn) -> None:
        """It stands in for the turn that was taken last."""
        self._order.put_back(turn)

    def put_back(self, turn: Turn) -> None:
        """Turns are put back in the reverse order of their taking."""
        self._order.put_back(turn)

    @property
    def withholds(self) -> bool:
        return bool(self._withheld)

    def withhold(self, turn: Turn) -> None:
        """A head with a right to quota, and no way to take it back, keeps later heads off it."""
        queue, choice = turn.contender.queue, turn.choice
        if not (choice.complete and may_withhold(queue)):
            return
        usage = {}
        for pool, amount in choice.usage.items():
            quota = queue.quotas.get(pool, NO_QUOTA)
            limit = quota.borrowing_limit if choice.height else 0
            ceiling = amount if limit is None else quota.nominal + limit - queue.used[pool]
            usage[pool] = max(0, min(amount, ceiling))
        queue.charge(usage)
        self._withheld.append((queue, usage))

    def end_withholding(self) -> None:
        while self._withheld:
            queue, usage = self._withheld.pop()
            queue.charge(usage, -1)

    @contextmanager
    def without_withheld(self) -> Iterator[None]:
        for queue, usage in self._withheld:
            queue.charge(usage, -1)
        try:
            yield
        finally:
            for queue, usage in self._withheld:
                queue.charge(usage)


def may_withhold(queue: Queue) -> bool:
    takes_back = queue.spec.preemption.reclaim is VictimRule.ANY
    return queue.parent is not None and not (takes_back or queue.shared)


class _Ranking:
    """Who borrows least goes first; then priority and age decide."""

    def __init__(self, turns: list[Turn]) -> None:
        self._turns = list(turns)
        if len(turns) > 1:
            self._turns.sort(key=lambda t: (t.choice.height, t.contender.entry.order), reverse=True)

    def take(self) -> Turn | None:
        return self._turns.pop() if self._turns else None

    def put_back(self, turn: Turn) -> None:
        self._turns.append(turn)


class _Tournament:
    """Fair sharing's order: each cohort sends up the head that would leave its side's share lowest.

    Between families, priority and age decide.
    """

    def __init__(self, turns: list[Turn]) -> None:
        self._leaves: dict[QuotaNode, list[tuple[_Rank, Turn]]] = {}
        self._branches: dict[QuotaNode, dict[QuotaNode, None]] = {}
        self._winners: list[tuple[_Rank, Turn]] = []
        # The families whose winner must be found again, after the last turn has had its effect.
        self._undecided: dict[QuotaNode, None] = {}
        # No turn changes another queue's own share, so those ranks hold for the whole cycle.
        self._ranks = {turn: _rank(turn, turn.contender.queue) for turn in turns}
        for turn in sorted(turns, key=self._ranks.__getitem__, reverse=True):
            self.put_back(turn)

    def take(self) -> Turn | None:
        for root in self._undecided:
            if winner := self._winner(root):
                heappush(self._winners, (winner.contender.entry.order, winner))
        self._undecided = {}
        if not self._winners:
            return None
        _, turn = heappop(self._winners)
        queue = turn.contender.queue
        self._leaves[queue.parent or queue].pop()
        self._undecided[queue.family.root] = None
        return turn

    def put_back(self, turn: Turn) -> None:
        queue = turn.contender.queue
        rank = self._ranks.get(turn) or _rank(turn, queue)
        self._leaves.setdefault(queue.parent or queue, []).append((rank, turn))
        for cohort in queue.path():
            if cohort is not queue and cohort.parent:
                self._branches.setdefault(cohort.parent, {})[cohort] = None
        if queue.family.root not in self._undecided:
            self._undecided[queue.family.root] = None
            family = queue.family
            if any(other.contender.queue.family is family for _, other in self._winners):
                self._winners = [
                    w for w in self._winners if w[1].contender.queue.family is not family
                ]
                heapify(self._winners)

    def _winner(self, node: QuotaNode) -> Turn | None:
        entrants = self._leaves.get(node, [])[-1:]
        for cohort in self._branches.get(node, ()):
            if turn := self._winner(cohort):
                entrants.append((_rank(turn, cohort), turn))
        return min(entrants)[1] if entrants else None


def _rank(turn: Turn, side: QuotaNode) -> _Rank:
    usage = turn.choice.usage
    if turn.contender.queue.shared:
        return False, NO_SHARE, turn.contender.entry.order
    with books.assuming(turn.contender.queue, usage):
        return side.borrows(usage), share_of(side), turn.contender.entry.order
