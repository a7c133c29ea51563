"""Fair sharing's order of eviction: from whoever borrows most, while that evens the shares out."""

from collections import deque
from collections.abc import Container, Iterable, Iterator

from gangyard.model.settings import ShareRule
from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import QuotaNode
from gangyard_admission.core.shares import Share, share_of
from gangyard_admission.core.victims import Need, Sweep

_Piles = dict[Queue, deque[Entry]]


def fair_sweeps(need: Need, rules: tuple[ShareRule, ...]) -> list[Sweep]:
    candidates = [
        entry
        for queue in need.queue.family.queues
        if queue is need.queue or (queue.holders and queue.borrows(need.contested))
        for entry in need.candidates_in(queue)
    ]
    return [_FairSweep(need, sorted(candidates, key=need.preference), rules)] if candidates else []


class _FairSweep:
    """Every share is taken with the preemptor's usage added."""

    may_borrow = True

    def __init__(self, need: Need, candidates: list[Entry], rules: tuple[ShareRule, ...]) -> None:
        self._need = need
        self._candidates = candidates
        self._rules = rules
        queue = need.queue
        self._path = list(queue.path())
        self._within_nominal = all(
            queue.used[pool] + need.usage.get(pool, 0) <= queue.total[pool]
            for pool in need.contested
        )

    def run(
        self, trial: books.Trial, among: Container[Entry] | None = None
    ) -> Iterator[tuple[Entry, PreemptionGround]]:
        left = [
            e for e in self._candidates if e not in trial.lifted and (among is None or e in among)
        ]
        refused: list[Entry] = []
        piles = _piles(left)
        while queue := self._greediest(piles):
            while piles[queue]:
                entry = piles[queue].popleft()
                if ground := self._ground(entry, self._rules[0]):
                    trial.lift(entry)
                    yield entry, ground
                    break
                refused.append(entry)
        # The weaker rule takes at most one victim from each queue.
        piles = _piles(refused if len(self._rules) > 1 else ())
        while queue := self._greediest(piles):
            entry = piles.pop(queue)[0]
            if ground := self._ground(entry, self._rules[1]):
                trial.lift(entry)
                yield entry, ground

    def eligible(self, trial: books.Trial) -> list[Entry]:
        piles = _piles(entry for entry in self._candidates if entry not in trial.lifted)
        eligible: list[Entry] = []
        while queue := self._greediest(piles):
            eligible += (
                e for e in piles.pop(queue) if any(self._ground(e, r) for r in self._rules)
            )
        return eligible

    def permits_borrowing(self, victims: Container[Entry]) -> bool:
        return True

    def _ground(self, victim: Entry, rule: ShareRule) -> PreemptionGround | None:
        need, queue = self._need, books.queue_of(victim)
        if queue is need.queue:
            return PreemptionGround.IN_QUEUE
        if self._within_nominal:
            return PreemptionGround.RECLAIM
        theirs = next(node for node in queue.path() if node.parent in self._path)
        ours = next(node for node in self._path if node.parent is theirs.parent)
        with books.assuming(need.queue, need.usage):
            if rule is ShareRule.INITIAL:
                evens_out = share_of(ours) < share_of(theirs)
            else:
                with books.assuming(queue, victim.usage, -1):
                    evens_out = share_of(ours) <= share_of(theirs)
        return PreemptionGround.FAIR_SHARING if evens_out else None

    def _greediest(self, piles: _Piles) -> Queue | None:
        if not any(piles.values()):
            return None
        with books.assuming(self._need.queue, self._need.usage):
            return self._greediest_below(self._path[-1], piles)

    def _greediest_below(self, node: QuotaNode, piles: _Piles) -> Queue | None:
        """Follows the highest shares down. A cohort wins a tie with a queue."""
        if isinstance(node, Queue):
            return node if piles.get(node) else None
        best: tuple[tuple[Share, bool], Queue] | None = None
        for child in node.children:
            queue = self._greediest_below(child, piles)
            if queue is None or not (child in self._path or child.borrows(child.used)):
                continue
            rank = share_of(child), child is not queue
            if (
                best is None
                or rank > best[0]
                or (rank == best[0] and self._first(queue, best[1], piles))
            ):
                best = rank, queue
        return best[1] if best else None

    def _first(self, one: Queue, other: Queue, piles: _Piles) -> bool:
        return self._need.preference(piles[one][0]) < self._need.preference(piles[other][0])


def _piles(entries: Iterable[Entry]) -> _Piles:
    piles: _Piles = {}
    for entry in entries:
        piles.setdefault(books.queue_of(entry), deque()).append(entry)
    return piles
