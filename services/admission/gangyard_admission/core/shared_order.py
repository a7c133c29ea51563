"""Which SharedQueue is next. Only one is at a time, because each grant changes the order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import pairwise
from math import inf
from typing import NamedTuple

from gangyard_admission.core.branches import Branch
from gangyard_admission.core.entry import Order
from gangyard_admission.core.queues import Line
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_demand import least_usage
from gangyard_admission.core.shared_offer import SharedOffer
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree

_Bid = tuple[Usage, Order]  # The least that a queue's head takes, and its priority and age.


class _Entrant(NamedTuple):
    """A queue that a branch sends up, with its rank there. `more` gives who then joins the contest.

    One without a `leaf` is only the best case of those.
    """

    is_beyond: bool
    priority: float
    fullness: float
    order: tuple[object, ...]
    leaf: SharedLeaf | None = None
    more: Callable[[], Iterable["_Entrant"]] = tuple


def queues_in_order(tree: SharedTree, bids: Mapping[SharedLeaf, _Bid]) -> Iterator[SharedLeaf]:
    return iter(bids) if len(bids) == 1 else _Contest(tree, bids).winners()


class _Contest:
    """At each level: who stays within its share, then priority, then who has least of it."""

    def __init__(self, tree: SharedTree, bids: Mapping[SharedLeaf, _Bid]) -> None:
        self._tree = tree
        self._bids = dict(bids)
        self._fullness = tree.standings.fullness()
        self._leaves: dict[Branch | None, list[_Entrant]] = defaultdict(list)  # By parent.
        beyond = tree.standings.overreaching({leaf: usage for leaf, (usage, _) in bids.items()})
        for (leaf, (_, order)), is_beyond in zip(bids.items(), beyond, strict=True):
            self._leaves[leaf.branch.above].append(self._entrant(leaf, is_beyond, order))
        self._sides: dict[Branch, dict[Branch, None]] = defaultdict(dict)
        for line in (parent.line for parent in self._leaves if parent):
            for child, parent in pairwise(line):
                self._sides[parent][child] = None

    def winners(self) -> Iterator[SharedLeaf]:
        return (leaf for _, leaf in self._winners_below(self._tree.root))

    def _winners_below(self, branch: Branch) -> Iterator[tuple[_Entrant, SharedLeaf]]:
        heapify(heap := [*self._leaves[branch], *self._others_below(branch)])
        while heap:
            if (entrant := heappop(heap)).leaf:
                yield entrant, entrant.leaf
            for each in entrant.more():
                heappush(heap, each)

    def _others_below(self, branch: Branch) -> Iterator[_Entrant]:
        for child in self._sides[branch]:
            yield from self._next_of(child, self._winners_below(child))

    def _entrant(self, leaf: SharedLeaf, is_beyond: bool, order: Order) -> _Entrant:
        branch = leaf.branch
        priority = -branch.spec.priority if branch.spec else 0
        return _Entrant(is_beyond, priority, self._fullness(branch), order, leaf)

    def _next_of(
        self, branch: Branch, winners: Iterator[tuple[_Entrant, SharedLeaf]]
    ) -> list[_Entrant]:
        if (winner := next(winners, None)) is None:
            return []
        (_, inherited, _, order, *_), leaf = winner
        # A tenant's priorities order only its own queues.
        spec = branch.spec
        priority = (-spec.priority or inherited) if spec else inherited * (not branch.tenant)
        is_beyond = not self._tree.is_within([branch], self._bids[leaf][0])
        more = partial(self._next_of, branch, winners)
        return [_Entrant(is_beyond, priority, self._fullness(branch), order, leaf, more)]


class _OpenContest(_Contest):
    """The queues that an offer has yet to reach take part too. Each look at them is closer and
    costlier than the last, and is taken only if the best case that it refines would be next."""

    def __init__(
        self,
        tree: SharedTree,
        bids: Mapping[SharedLeaf, _Bid],
        offer: SharedOffer,
        serve: Callable[[SharedLeaf], _Bid | None],
    ) -> None:
        super().__init__(tree, bids)
        self._offer = offer
        self._serve = serve
        self._hopeful = offer.due_within_share()
        for leaf in self._hopeful:
            self._leaves[leaf.branch.above].append(self._best_of_leaf(leaf, is_beyond=False))

    def _others_below(self, branch: Branch) -> Iterator[_Entrant]:
        yield _Entrant(True, -inf, 0, (), more=partial(self._leaves_beyond_share, branch))
        for place, child in enumerate(branch.parents_below):
            priority, more = -child.best_priority, partial(self._best_of_parent, child)
            yield _Entrant(False, priority, self._fullness(child), (-inf, place), more=more)

    def _leaves_beyond_share(self, branch: Branch) -> list[_Entrant]:
        leaves = (child.leaf for child in branch.below if child.leaf)
        due = [leaf for leaf in leaves if self._offer.is_due(leaf) and leaf not in self._hopeful]
        return [self._best_of_leaf(leaf, is_beyond=True) for leaf in due]

    def _best_of_parent(self, branch: Branch) -> list[_Entrant]:
        cases = []
        for leaf in (each.leaf for each in branch.subtree() if each.leaf):
            if leaf in self._bids:
                cases.append(self._bids[leaf])
            elif self._offer.is_due(leaf):
                cases += self._offer.best_cases(leaf)
        if not cases:
            return []
        is_beyond = not any(self._tree.is_within([branch], usage) for usage, _ in cases)
        oldest = min(order for _, order in cases)
        more = partial(self._next_of, branch, self._winners_below(branch))
        return [
            _Entrant(is_beyond, -branch.best_priority, self._fullness(branch), oldest, None, more)
        ]

    def _best_of_leaf(self, leaf: SharedLeaf, is_beyond: bool) -> _Entrant:
        rank = self._entrant(leaf, is_beyond, leaf.parked[0].place)[:4]
        return _Entrant(*rank, None, partial(self._served, leaf))

    def _served(self, leaf: SharedLeaf) -> list[_Entrant]:
        if (bid := self._serve(leaf)) is None:
            return []
        usage, order = self._bids[leaf] = bid
        return [self._entrant(leaf, not self._tree.is_within([leaf.branch], usage), order)]


class SharedHeads:
    """SharedQueues' part in one cycle. When a head is parked, the next stands in for it."""

    def __init__(self, registry: Registry, lines: list[Line]) -> None:
        self._registry = registry
        self._lines = {line.queue: line for line in lines}
        bids = {
            line.queue: (self._least(line), line.head.order)
            for line in lines
            if isinstance(line.queue, SharedLeaf)
        }
        tree, offer = registry.directory.shared, registry.parking.shared_offer
        if offer:
            self._order = _OpenContest(tree, bids, offer, self._served).winners()
        else:
            self._order = queues_in_order(tree, bids)

    def first(self) -> Line | None:
        """None if gangs that are within their share must grow before it."""
        leaf = next(self._order, None)
        return self._unless_growth_is_due(self._lines[leaf]) if leaf else None

    def after(self, tried: Line) -> Line | None:
        """None if the order must be worked out again."""
        if not tried.reasons:
            return None
        queue = tried.queue
        self._registry.parking.offers.go_on(queue)
        line = self._registry.agenda.first_line(queue)
        if line is None or line.reasons:
            return self.first()
        self._registry.directory.shared.refresh()
        same_rank = queue.would_borrow(self._least(line)) == queue.would_borrow(self._least(tried))
        return self._unless_growth_is_due(line) if same_rank else None

    def _served(self, leaf: SharedLeaf) -> _Bid | None:
        if (line := self._registry.parking.shared_offer.serve(leaf)) is None:
            return None
        self._lines[leaf] = line
        return self._least(line), line.head.order

    def _unless_growth_is_due(self, line: Line) -> Line | None:
        registry, queue = self._registry, line.queue
        rivals = (entry.wants and entry.queue is not queue for entry in registry.elastic)
        if registry.may_grow_to_share and any(rivals):
            registry.directory.shared.refresh()
            if queue.would_borrow(self._least(line)):
                return None
        return line

    def _least(self, line: Line) -> Usage:
        if line.least is None:
            line.least = least_usage(self._registry.demand_of(line))
        return line.least
