"""When SharedQueues must leave free room alone, so that it adds up for a gang with a better right.

Without this, each freed GPU would go to whoever needs only one. The better right is a gang's within
its SharedQueue's share, over work beyond another's; and a gang's within its ClusterQueue's nominal
quota, over all that is beyond a guarantee. A Backfill queue's gangs have bookings instead.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import chain, count
from typing import NamedTuple

from msgspec.structs import replace
from sortedcontainers import SortedDict

from gangyard.model.placement import Fits, Gang, WhatIf
from gangyard.model.queues import SHARED_FLAVOR
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.resources import PODS, Resources, format_amount
from gangyard.model.workloads import PodSet
from gangyard_admission.core import books
from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.branches import Branch, devices_of
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.room_victims import reservations
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree
from gangyard_admission.core.shared_victims import sides_of
from gangyard_admission.core.shared_watch import ShareWatch

# No more than this many times a gang's size idles for it, or one that waits for a job without end
# would empty the cluster.
_MAX_KEPT = 4


@dataclass(slots=True)
class Waiter:
    """A line that lacked only what others could free. It stays one while it is being retried.

    `usage` is its quota, `requests` what it takes from nodes, and `short` what it has lacked.
    """

    line: Line
    head: Entry
    gang: Gang
    usage: Usage
    requests: Resources
    short: set[str]
    # Whether it would fit once other SharedQueues' work has ended; None until that matters.
    helped: bool | None = None


# Which waiters a booked gang must still leave room to. None for a workload without a booking.
Heeds = Callable[[Waiter], bool] | None


class Bid(NamedTuple):
    """What a SharedQueue's workload is about to take, and whom it evicts for that.

    `gang` is missing until there is a plan, and for spare pods.
    """

    leaf: SharedLeaf
    usage: Usage
    pod_sets: Sequence[PodSet]
    victims: Iterable[Entry] = ()
    gang: Gang | None = None
    heeds: Heeds = None


class _Objection(NamedTuple):
    waiter: Waiter
    resource: str
    branch: Branch
    used: int
    bound: int
    # It falls if the bidder has room for this much. Empty where the books rule that out.
    plenty: Resources


# By a waiter's line, its side of the tree and what a bidder takes: the resources that it may object
# over, and the `plenty` of such an objection. True until the books change.
Grounds = dict[tuple[object, ...], tuple[list[str], Resources]]


class Lending:
    def __init__(self, tree: SharedTree, agenda: Agenda) -> None:
        self.waiters: dict[Line, Waiter] = {}
        self._tree = tree
        self._agenda = agenda
        self._serials = count()
        # Each waiter's line, with its place among them.
        self._lines_of: dict[Queue, dict[Line, int]] = {}
        # By place, those that may object: ClusterQueues', and those within their own queue's share.
        self._nominal: SortedDict[int, Line] = SortedDict()
        self._entitled: SortedDict[int, Line] = SortedDict()
        self._watch = ShareWatch(tree)
        # The waiters of which it may be known whether they can be helped.
        self._judged: dict[Queue, set[Line]] = {}

    def note(self, waiter: Waiter) -> None:
        before = self.waiters.get(waiter.line)
        if before and before.head is waiter.head:
            waiter.short |= before.short
            waiter.helped = before.helped or None
        self.waiters[waiter.line] = waiter
        lines = self._lines_of.setdefault(waiter.line.queue, {})
        place = lines.setdefault(waiter.line, next(self._serials))
        self._sort_in(waiter.line, place)

    def drop(self, line: Line) -> bool:
        """Says whether it was a waiter."""
        if not self.waiters.pop(line, None):
            return False
        place = (lines := self._lines_of[line.queue]).pop(line)
        (self._entitled if line.queue.shared else self._nominal).pop(place, None)
        self._judged.get(line.queue, set()).discard(line)
        if not lines:
            del self._lines_of[line.queue]
            self._judged.pop(line.queue, None)
        return True

    def doubt(self) -> None:
        """The nodes or the policy have changed."""
        for waiter in self.waiters.values():
            waiter.helped = None

    def holdings_changed(self, queue: Queue, more: bool) -> None:
        """Work of ClusterQueues, and of a waiter's own queue, decides whether it can be helped."""
        for line in self._judged.get(queue, ()) if queue.shared else chain(*self._judged.values()):
            if (waiter := self.waiters.get(line)) and waiter.helped is more:
                waiter.helped = None

    def may_refuse(self, bid: Bid) -> bool:
        return any(self._objections(bid, {}))

    def still_refuses(self, bid: Bid, known: Grounds) -> bool:
        """Of a bid without victims."""
        waiters = (each.waiter for each in self._objections(bid, known) if not each.plenty)
        return any(waiter.helped and waiter.head is waiter.line.head for waiter in waiters)

    def refusal(self, bid: Bid, remember: bool = True) -> Dialogue[Blocked | None]:
        for objection in self._objections(bid, {}):
            waiter = objection.waiter
            helped = waiter.helped or (yield from self._would_be_helped(waiter))
            if remember:
                waiter.helped = helped
                self._judged.setdefault(waiter.line.queue, set()).add(waiter.line)
            if helped and not (yield from _has_room_for(bid, objection.plenty)):
                return _explained(objection, bid)
        return None

    def _would_be_helped(self, waiter: Waiter) -> Dialogue[bool]:
        others = (leaf for leaf in self._tree.leaves if leaf is not waiter.line.queue)
        gone = [holder for leaf in others for holder in leaf.holders]
        gone += self._tree.family.leaving
        return isinstance((yield WhatIf(waiter.gang, reservations(gone))), Fits)

    def _sort_in(self, line: Line, place: int) -> None:
        # A dry run may have hidden the waiter.
        leaf, waiter = line.queue, self.waiters.get(line)
        if not isinstance(leaf, SharedLeaf):
            self._nominal[place] = line
            return
        if waiter:
            self._watch.expect(leaf, waiter.usage)
        if waiter is None or self._tree.entitling([leaf.branch], waiter.usage):
            self._entitled[place] = line
        else:
            self._entitled.pop(place, None)

    def _rivals(self, bid: Bid) -> Iterator[Line]:
        """The waiters that may have a better right, in their order."""
        with books.Trial(bid.victims):
            if not bid.leaf.would_borrow(bid.usage):
                return iter(self._nominal.values())
            for leaf in self._watch.take():
                for line, place in self._lines_of.get(leaf, {}).items():
                    self._sort_in(line, place)
        if not self._nominal:
            return iter(self._entitled.values())
        return (line for _, line in merge(self._nominal.items(), self._entitled.items()))

    def _objections(self, bid: Bid, known: Grounds) -> Iterator[_Objection]:
        if not self.waiters:
            return
        self._tree.refresh()
        more = {resource: amount for (_, resource), amount in bid.usage.items()}
        for victim in bid.victims:
            for (_, resource), amount in victim.usage.items():
                more[resource] = more.get(resource, 0) - amount
        for line in self._rivals(bid):
            queue, waiter = line.queue, self.waiters.get(line)
            if waiter is None or queue is bid.leaf or waiter.helped is False:
                continue
            if not line.members or (queue.strict and self._agenda.first_line(queue) is not line):
                continue
            if _apart(bid.pod_sets, line.head.record.spec.pod_sets):
                continue
            if bid.heeds and not bid.heeds(waiter):
                continue
            with books.Trial(bid.victims):
                if isinstance(queue, SharedLeaf):
                    objection = self._for_share(waiter, queue, bid, more, known)
                else:
                    objection = self._for_nominal_quota(waiter, bid, more)
            if objection:
                yield objection

    def _for_nominal_quota(self, waiter: Waiter, bid: Bid, more: Resources) -> _Objection | None:
        queue, branch = waiter.line.queue, bid.leaf.branch
        if queue.would_borrow(waiter.usage) or not books.fits(queue, waiter.usage):
            return None
        # What a guarantee covers is judged as in reclaim: by its devices, if it has any.
        judged = [(r, n) for (_, r), n in (devices_of(bid.usage) or bid.usage).items() if r != PODS]
        for each in bid.leaf.branches:
            listed = [(r, n) for r, n in judged if each.guarantee.get(r)]
            if listed and all(each.use(r) + n <= each.guarantee[r] for r, n in listed):
                return None
        if not (contested := self._contested(waiter, more)):
            return None
        r, plenty = contested[0], self._plenty(waiter, more, contested)
        return _Objection(waiter, r, branch, branch.use(r), branch.guarantee.get(r, 0), plenty)

    def _for_share(
        self, waiter: Waiter, leaf: SharedLeaf, bid: Bid, more: Resources, known: Grounds
    ) -> _Objection | None:
        theirs, ours = sides_of(bid.leaf, leaf)
        if self._tree.is_within(theirs, bid.usage):
            return None
        if (key := (waiter.line, ours, *more.items())) not in known:
            known[key] = self._grounds(waiter, ours, more)
        resources, plenty = known[key]
        for r in resources:
            for branch in theirs:
                used, bound = branch.use(r), branch.allotment.get(r, 0)
                if used + bid.usage[SHARED_FLAVOR, r] > bound:
                    return _Objection(waiter, r, branch, used, bound, plenty)
        return None

    def _grounds(
        self, waiter: Waiter, ours: Sequence[Branch], more: Resources
    ) -> tuple[list[str], Resources]:
        if not (entitled := self._tree.entitling(ours, waiter.usage)):
            return [], {}
        limited = set()
        for (_, resource), amount in waiter.usage.items():
            for limit in self._tree.limits(ours[0], resource):
                if amount > limit.available:
                    # Nothing that is kept from the bidder makes space under this limit.
                    if limit.branch in ours or amount > limit.maximum:
                        return [], {}
                    limited.add(resource)
        contested = self._contested(waiter, more, limited)
        plenty = {} if limited else self._plenty(waiter, more, contested)
        return [r for r in contested if (SHARED_FLAVOR, r) in entitled], plenty

    def _plenty(self, waiter: Waiter, more: Resources, contested: list[str]) -> Resources:
        tree = self._tree
        plenty = {r: _MAX_KEPT * waiter.requests[r] + more[r] for r in contested}
        is_free = all(n <= tree.supply(r) - tree.root.use(r) for r, n in plenty.items())
        return plenty if is_free else {}

    def _contested(self, waiter: Waiter, more: Resources, limited: Iterable[str] = ()) -> list[str]:
        """Of what the bidder takes `more` of: what the waiter lacks, or then would."""
        tree, short = self._tree, waiter.short.union(limited)
        contested = [
            r
            for r, needed in waiter.requests.items()
            if more.get(r, 0) > 0 and r in tree.total
            if r in short or tree.supply(r) - tree.root.use(r) - more[r] < needed
        ]
        return sorted(contested, key=lambda resource: resource not in short)


def _has_room_for(bid: Bid, amounts: Resources) -> Dialogue[bool]:
    """The books can't tell: they count as free what foreign pods use, and nodes closed to it."""
    if not (amounts and bid.gang):
        return False
    pod_set = max(bid.gang.pod_sets, key=lambda one: [one.requests.get(r, 0) for r in amounts])
    each = {**pod_set.requests, PODS: 1}
    if not all(map(each.get, amounts)):
        return False
    count = max(-(-amount // each[resource]) for resource, amount in amounts.items())
    probe = replace(pod_set, count=count, min_count=None, spare=0, topology=None, ranking=None)
    return isinstance((yield WhatIf(replace(bid.gang, pod_sets=(probe,), affinity=None))), Fits)


def _apart(ours: Sequence[PodSet], theirs: Sequence[PodSet]) -> bool:
    """Whether their node selectors leave them no node in common."""
    return all(
        any(
            other.node_selector.get(key, value) != value for key, value in one.node_selector.items()
        )
        for one in ours
        for other in theirs
    )


def _explained(objection: _Objection, bid: Bid) -> Blocked:
    waiter, resource, branch, used, bound, _ = objection
    queue = waiter.line.queue
    title = bid.leaf.title_of(branch)
    asked = sum(amount for (_, name), amount in bid.usage.items() if name == resource)
    uses, has, asks, needs = (
        format_amount(resource, n) for n in (used, bound, asked, waiter.requests[resource])
    )
    own, right = ("share", "share") if queue.shared else ("guarantee", "nominal quota")
    return Blocked(
        Obstacle.BEHIND,
        f"{title} uses {uses} {resource} of a {own} of {has}, and this needs {asks} more. "
        f"What is free is kept for workload {waiter.line.head.name}, which needs {needs} within "
        f"the {right} of {queue.title}, and must start or leave first.",
    )
