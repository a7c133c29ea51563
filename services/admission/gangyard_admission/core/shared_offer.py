"""One offer for all SharedQueues, which becomes a queue's own once their order gets to it.

So what is freed costs nothing in the queues that come too late for it.
"""

from collections.abc import Iterator, KeysView
from math import inf
from typing import NamedTuple

from gangyard.model.settings import Settings
from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.branches import Branch
from gangyard_admission.core.dialogue import Dialogue, LongDialogue
from gangyard_admission.core.entry import Order
from gangyard_admission.core.needs import Pods
from gangyard_admission.core.offers import NO_GAIN, Gain, Offers
from gangyard_admission.core.prospects import Prospects
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Pool, QuotaNode, Usage
from gangyard_admission.core.shared_parking import SharedParking
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree
from gangyard_admission.core.shared_watch import ShareWatch

_Leaves = dict[SharedLeaf, None]


class _Peers(NamedTuple):
    """Queues that need something, and could all get as much of it: no limit or victim below
    `within` tells them apart."""

    need: Pool | Pods
    within: QuotaNode | None


class SharedOffer:
    def __init__(
        self,
        settings: Settings,
        agenda: Agenda,
        tree: SharedTree,
        offers: Offers,
        parked: SharedParking,
    ) -> None:
        self._settings = settings
        self._agenda = agenda
        self._tree = tree
        self._offers = offers
        self._parked = parked
        self._watch = ShareWatch(tree, skips_undone=False)
        self._filings: dict[SharedLeaf, list[tuple[_Peers, int]]] = {}
        self._by_need: dict[_Peers, dict[int, _Leaves]] = {}
        # Those with a line that may stay within their share, or may have a right to others' work.
        self._within: _Leaves = {}
        self._entitled: _Leaves = {}
        self._exempt: _Leaves = {}  # They take no offers.
        # The room that has come for the next offer, and for the open one.
        self.next_gain = self._gain = NO_GAIN
        # While it is open: whose needs may be met, who has had it, and who has yet to.
        self._met: list[_Peers] = []
        self._served: set[SharedLeaf] = set()
        self._due: _Leaves = {}

    def __bool__(self) -> bool:
        return bool(self._due)

    def members(self) -> KeysView[SharedLeaf]:
        """The queues that it stands for. Not those with an open offer of their own."""
        self._catch_up()
        return self._filings.keys()

    def outsiders(self) -> list[Queue]:
        """The queues whose lines may be helped by more than an offer."""
        self._catch_up()
        entitled = self._entitled if self._tree.standings.borrowers() else ()
        return [*self._exempt, *entitled, *self._parked.relenting(Prospects(self._settings))]

    def gained(self, gain: Gain, prospects: Prospects) -> Iterator[SharedLeaf]:
        """Keeps the room for the next offer, and returns the members that it may help."""
        self._catch_up()
        helped = [
            self._by_need[peers]
            for peers in self._by_need
            if isinstance(peers.need, Pods) and self._sizes_met(peers, gain, prospects)
        ]
        if helped:
            self.next_gain = self.next_gain.merged(gain)
        return (leaf for by_size in helped for leaves in by_size.values() for leaf in leaves)

    def make(self, looked_over: list[Queue]) -> None:
        """Once all have had the last. Those that were `looked_over` on their own get it at once."""
        self._gain, self.next_gain = self.next_gain, NO_GAIN
        self._served = set()
        self._serve_each(looked_over)
        self._catch_up()
        prospects = Prospects(self._settings)
        self._met, self._due = [], {}
        for peers in self._by_need:
            if sizes := self._sizes_met(peers, self._gain, prospects):
                self._include(peers, sizes)
        # The scheduler runs only while a queue is active.
        if leaf := next(iter(self._due), None):
            self._agenda.activate(leaf)

    def advance(self) -> LongDialogue[None]:
        """In place of `Offers.advance`. While it is open, some SharedQueue then has a head."""
        agenda = self._agenda
        if self:
            self._serve_each(list(agenda.active))
        yield from self._offers.advance()
        if self:
            yield from self._narrow()
        if self and not any(queue.shared and agenda.head_of(queue) for queue in agenda.active):
            any(map(self.serve, list(self._due)))

    def is_due(self, leaf: SharedLeaf) -> bool:
        """Whether it has yet to get the offer. An earlier turn of the cycle may have woken all."""
        return leaf in self._due and bool(leaf.parked)

    def due_within_share(self) -> _Leaves:
        """The others that are due would go beyond their own share with any of their lines."""
        return {leaf: None for leaf in self._within if self.is_due(leaf)}

    def best_cases(self, leaf: SharedLeaf) -> list[tuple[Usage, Order]]:
        """Whichever line leads, it takes as much as one of these or more, and is no older."""
        return [(usage, leaf.parked[0].place) for usage in self._parked.least_in(leaf)]

    def serve(self, leaf: SharedLeaf) -> Line | None:
        """Returns the head that the queue then has."""
        self._served.add(leaf)
        self._due.pop(leaf, None)
        self._parked.refiled[leaf] = None
        self._offers.make_late(leaf, self._gain)
        return self._agenda.head_of(leaf)

    def serve_all(self) -> None:
        self._serve_each(list(self._due))

    def drop_queue(self, queue: Queue) -> None:
        if isinstance(queue, SharedLeaf):
            self._unfile(queue)
            self._due.pop(queue, None)
            self._parked.refiled.pop(queue, None)

    def _serve_each(self, queues: list[Queue]) -> None:
        for queue in queues:
            if isinstance(queue, SharedLeaf) and queue not in self._served and queue.takes_offers:
                self.serve(queue)

    def _narrow(self) -> Dialogue[None]:
        """To those whose need is still met. What placement says of the largest needs also
        decides which line leads when a queue is served in the middle of a cycle."""
        self._catch_up()
        prospects, vacancies, met = Prospects(self._settings), self._offers.vacancies, {}
        for peers in filter(self._by_need.__contains__, self._met):
            met[peers] = sizes = self._sizes_met(peers, self._gain, prospects)
            if isinstance(need := peers.need, Pods):
                leaf = self._one_of(peers)
                by_victims = prospects.pods_in_place_of_own(leaf, need, leaf.top_priority)
                while sizes and (yield from vacancies.lack(need.kind, sizes[-1] - by_victims)):
                    sizes.pop()
        self._met, self._due = [], {}
        for peers, sizes in met.items():
            if sizes:
                self._include(peers, sizes)

    def _include(self, peers: _Peers, sizes: list[int]) -> None:
        self._met.append(peers)
        for leaves in map(self._by_need[peers].__getitem__, sizes):
            self._due |= leaves
            for leaf in self._served & leaves.keys():
                del self._due[leaf]

    def _sizes_met(self, peers: _Peers, gain: Gain, prospects: Prospects) -> list[int]:
        """As far as that shows without asking placement. Ascending."""
        (need, within), sizes = peers, self._by_need[peers]
        if isinstance(need, Pods):
            leaf = self._one_of(peers)
            most = inf if gain.may_hold_one(need, leaf, leaf.top_priority, prospects) else -1
        elif isinstance(within, Branch) and within.under_capability(need[1]) < min(sizes):
            return []
        else:
            leaf = self._one_of(peers)
            most = prospects.quota(leaf, need, leaf.top_priority)
        return sorted(size for size in sizes if size <= most)

    def _one_of(self, peers: _Peers) -> SharedLeaf:
        return next(leaf for leaves in self._by_need[peers].values() for leaf in leaves)

    # The index

    def _catch_up(self) -> None:
        changed = self._parked.refiled | dict.fromkeys(self._watch.take())
        # The lines that an open offer has tried are not among their queue's needs yet.
        self._parked.refiled = {leaf: None for leaf in changed if leaf in self._offers}
        prospects = Prospects(self._settings)
        for leaf in changed:
            self._unfile(leaf)
            if leaf.parked and not leaf.takes_offers:
                self._exempt[leaf] = None
            elif leaf.parked and leaf not in self._offers:
                self._file(leaf, prospects)

    def _file(self, leaf: SharedLeaf, prospects: Prospects) -> None:
        priority = leaf.top_priority
        for usage in self._parked.least_in(leaf):
            net = prospects.less_own_victims(leaf, usage, priority)
            self._watch.expect(leaf, usage)
            self._watch.expect(leaf, net)
            if self._tree.is_within([leaf.branch], usage):
                self._within[leaf] = None
            if self._tree.entitling([leaf.branch], net):
                self._entitled[leaf] = None
        has_victims = bool(leaf.spares) or prospects.may_preempt(leaf, priority)
        needs = self._filings[leaf] = [
            (_Peers(need, leaf if has_victims else _limiter(leaf, need)), size)
            for need, size in leaf.needs.extremes()
        ]
        for peers, size in needs:
            self._by_need.setdefault(peers, {}).setdefault(size, {})[leaf] = None

    def _unfile(self, leaf: SharedLeaf) -> None:
        for table in (self._within, self._entitled, self._exempt):
            table.pop(leaf, None)
        for peers, size in self._filings.pop(leaf, ()):
            by_size = self._by_need[peers]
            del by_size[size][leaf]
            if not by_size[size]:
                del by_size[size]
            if not by_size:
                del self._by_need[peers]


def _limiter(leaf: SharedLeaf, need: Pool | Pods) -> QuotaNode | None:
    """The lowest branch that limits it. The nodes are the same for all."""
    if isinstance(need, Pods):
        return None
    limiting = (b for b in leaf.branches if need[1] in b.capability or b.guarantee.get(need[1]))
    return next(limiting, None)
