"""Fair sharing's order of eviction: from whoever borrows most, while that evens the shares out."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, count, filterfalse

from gangyard.model.settings import ShareRule
from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import QuotaNode
from gangyard_admission.core.shares import Share, share_of
from gangyard_admission.core.victims import Need, Sweep, Victims, only_among

# A node's share, whether it is a cohort, how early its queue's next candidate is, and that queue.
_Standing = tuple[Share, bool, int, Queue]


def fair_sweeps(need: Need, rules: tuple[ShareRule, ...]) -> list[Sweep]:
    candidates = [
        entry
        for queue in need.queue.family.queues
        if queue is need.queue or (queue.holders and queue.borrows(need.contested))
        for entry in need.candidates_in(queue)
    ]
    return [_FairSweep(need, need.in_order(candidates), rules)] if candidates else []


class _FairSweep:
    """Every share is taken with the preemptor's usage added."""

    may_borrow = True

    def __init__(self, need: Need, candidates: list[Entry], rules: tuple[ShareRule, ...]) -> None:
        self._need = need
        self._places = dict(zip(candidates, count()))
        self._candidates = _by_queue(candidates)
        self._rules = rules
        queue = need.queue
        self._path = list(queue.path())
        # By a victim's queue: the preemptor's side of their common ancestor, and the victim's.
        self._sides: dict[Queue, tuple[QuotaNode, QuotaNode]] = {}
        self._our_shares: dict[object, Share] = {}
        self._within_nominal = all(
            queue.used[pool] + need.usage.get(pool, 0) <= queue.total[pool]
            for pool in need.contested
        )

    def run(self, trial: books.Trial, among: Collection[Entry] | None = None) -> Iterator[Victims]:
        refused: list[Entry] = []
        piles = self._piles(trial, among)
        while pile := piles.greediest():
            while pile:
                entry = pile.popleft()
                if ground := self._ground(entry, self._rules[0]):
                    trial.lift(entry)
                    yield {entry: ground}
                    break
                refused.append(entry)
        # The weaker rule takes at most one victim from each queue.
        piles = _Piles(self._need, _by_queue(refused if len(self._rules) > 1 else ()), self._places)
        while pile := piles.greediest():
            entry = pile[0]
            pile.clear()
            if ground := self._ground(entry, self._rules[1]):
                trial.lift(entry)
                yield {entry: ground}

    def eligible(self, trial: books.Trial) -> list[Entry]:
        piles, alike = self._piles(trial), self._need.findings.alike
        eligible: list[Entry] = []
        while pile := piles.greediest():
            # In one queue, only the size decides.
            sizes = list(map(alike, pile))
            may_go = {e: any(self._ground(e, rule) for rule in self._rules) for e in set(sizes)}
            eligible += compress(pile, map(may_go.__getitem__, sizes))
            pile.clear()
        return eligible

    def permits_borrowing(self, victims: Collection[Entry]) -> bool:
        return True

    def _piles(self, trial: books.Trial, among: Collection[Entry] | None = None) -> "_Piles":
        piles = {}
        for queue, entries in self._candidates.items():
            offered = only_among(entries, among)
            if pile := deque(filterfalse(trial.lifted.__contains__, offered)):
                piles[queue] = pile
        return _Piles(self._need, piles, self._places)

    def _ground(self, victim: Entry, rule: ShareRule) -> PreemptionGround | None:
        need, queue = self._need, books.queue_of(victim)
        if queue is need.queue:
            return PreemptionGround.IN_QUEUE
        if self._within_nominal:
            return PreemptionGround.RECLAIM
        if queue not in self._sides:
            theirs = next(node for node in queue.path() if node.parent in self._path)
            self._sides[queue] = next(n for n in self._path if n.parent is theirs.parent), theirs
        ours, theirs = self._sides[queue]
        if rule is ShareRule.INITIAL:
            evens_out = self._our_share(ours) < share_of(theirs)
        else:
            evens_out = self._our_share(ours) <= share_of(
                theirs, queue.relief(victim.usage, theirs)
            )
        return PreemptionGround.FAIR_SHARING if evens_out else None

    def _our_share(self, side: QuotaNode) -> Share:
        """It changes only when a victim on the preemptor's own side goes."""
        below = self._path[: self._path.index(side) + 1]
        uses = tuple([tuple(node.used.values()) for node in below])
        if uses not in self._our_shares:
            with books.assuming(self._need.queue, self._need.usage):
                self._our_shares[uses] = share_of(side)
        return self._our_shares[uses]


def _by_queue(entries: Iterable[Entry]) -> dict[Queue, deque[Entry]]:
    piles: dict[Queue, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        piles[books.queue_of(entry)].append(entry)
    return piles


class _Piles:
    """The candidates of each queue. `places` gives their order.

    Between two calls of `greediest`, only the last one's pile and its queue's use may change. So
    only the shares above that queue are worked out again.
    """

    def __init__(
        self, need: Need, piles: Mapping[Queue, deque[Entry]], places: Mapping[Entry, int]
    ) -> None:
        self._need, self._piles, self._places = need, piles, places
        self._path = list(need.queue.path())
        self._standings: dict[QuotaNode, dict[QuotaNode, _Standing]] = defaultdict(dict)
        above = dict.fromkeys(node for queue in self._piles for node in queue.path())
        self._stale: Iterable[QuotaNode] = sorted(above, key=lambda node: -len(list(node.path())))

    def greediest(self) -> deque[Entry] | None:
        """Follows the highest shares down. A cohort wins a tie with a queue."""
        for node in self._stale:
            if node.parent and node in self._path:
                with books.assuming(self._need.queue, self._need.usage):
                    self._rank(node, self._standings[node.parent])
            elif node.parent:
                self._rank(node, self._standings[node.parent])
        if (queue := self._best_below(self._path[-1])) is None:
            return None
        self._stale = queue.path()
        return self._piles[queue]

    def _rank(self, node: QuotaNode, standings: dict[QuotaNode, _Standing]) -> None:
        queue = self._best_below(node)
        if queue and (node in self._path or node.borrows(node.used)):
            earliness = -self._places[self._piles[queue][0]]
            standings[node] = share_of(node), node is not queue, earliness, queue
        else:
            standings.pop(node, None)

    def _best_below(self, node: QuotaNode) -> Queue | None:
        if isinstance(node, Queue):
            return node if self._piles.get(node) else None
        return max(standings.values())[-1] if (standings := self._standings[node]) else None
