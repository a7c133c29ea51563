"""Which SharedQueue is next. Only one is at a time, because each grant changes the order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from heapq import heapify, heappop, heappush, merge
from itertools import chain, pairwise
from typing import NamedTuple

from gangyard_admission.core.branches import Branch
from gangyard_admission.core.entry import Order
from gangyard_admission.core.queues import Line
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_demand import least_usage
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree

_Bid = tuple[Usage, Order]  # The least that a queue's head takes, and its priority and age.
# Whether it goes beyond the branch's share, a priority, the branch's fullness, and the head.
_Ranked = tuple[bool, int, float, Order, SharedLeaf]


class _Latecomers(NamedTuple):
    """Queues whose bid is worked out only if their best case would be next. They may have none."""

    best_cases: Mapping[SharedLeaf, tuple[bool, Order]] = {}
    bid_of: Callable[[SharedLeaf], _Bid | None] = lambda _: None


_NOBODY = _Latecomers()


def queues_in_order(
    tree: SharedTree, bids: Mapping[SharedLeaf, _Bid], late: _Latecomers = _NOBODY
) -> Iterator[SharedLeaf]:
    """At each level: who stays within its share, then priority, then who has least of it."""
    if len(bids) == 1 and not late.best_cases:
        return iter(bids)
    fullness, usages = tree.standings.fullness(), {leaf: bid[0] for leaf, bid in bids.items()}
    beyond = tree.standings.overreaching(usages)
    cases = {leaf: (is_beyond, bids[leaf][1]) for leaf, is_beyond in zip(bids, beyond, strict=True)}
    leaves: dict[Branch | None, list[_Ranked]] = defaultdict(list)  # By parent.
    for leaf, (is_beyond, order) in chain(cases.items(), late.best_cases.items()):
        branch = leaf.branch
        priority = -branch.spec.priority if branch.spec else 0
        leaves[branch.above].append((is_beyond, priority, fullness[branch], order, leaf))
    sides: dict[Branch, dict[Branch, None]] = defaultdict(dict)
    for line in (parent.line for parent in leaves if parent):
        for child, parent in pairwise(line):
            sides[parent][child] = None

    def ascending(entrants: list[_Ranked]) -> Iterator[_Ranked]:
        heapify(entrants)
        while entrants:
            _, priority, full, _, leaf = entrant = heappop(entrants)
            if leaf in usages:
                yield entrant
            elif bid := late.bid_of(leaf):
                usages[leaf], order = bid
                is_beyond = not tree.is_within([leaf.branch], usages[leaf])
                heappush(entrants, (is_beyond, priority, full, order, leaf))

    def below(branch: Branch) -> Iterator[_Ranked]:
        return merge(ascending(leaves[branch]), *map(ranked, sides[branch]))

    def ranked(branch: Branch) -> Iterator[_Ranked]:
        spec = branch.spec
        for _, inherited, _, order, leaf in below(branch):
            # A tenant's priorities order only its own queues.
            priority = (-spec.priority or inherited) if spec else inherited * (not branch.tenant)
            is_beyond = not tree.is_within([branch], usages[leaf])
            yield is_beyond, priority, fullness[branch], order, leaf

    return (entrant[-1] for entrant in below(tree.root))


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
        late = _Latecomers(registry.parking.shared_offer.best_cases(), self._served)
        self._order = queues_in_order(registry.directory.shared, bids, late)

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
