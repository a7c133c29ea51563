"""The gangs that Gangyard would start now, all together and without evicting anyone.

It plays the scheduler's cycles. Each start takes its quota and nodes from those that follow.
"""

from collections.abc import Container, Iterator, Sequence
from heapq import heappop, heappush, merge
from operator import attrgetter

from gangyard.model.placement import Fits, Gang
from gangyard.model.wording import counted
from gangyard_admission.core import books, grants
from gangyard_admission.core.cycle import Cycle, Turn, may_withhold
from gangyard_admission.core.differences.findings import Finding, Inquiry, Kind
from gangyard_admission.core.differences.supposition import (
    Supposition,
    gpus_of,
    peaceful,
    supposing,
)
from gangyard_admission.core.differences.unplaced import least_gang
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room import RoomSearch

# These bound one look, however many wait.
MAX_STARTS = 100
MAX_QUESTIONS = 500
MAX_HEADS = 5000

_place = attrgetter("place")


class _Waiters:
    """A queue's waiting workloads in their order. Only those that get a turn cost anything."""

    def __init__(self, registry: Registry, queue: Queue) -> None:
        self._rank = registry.usage.order_in(queue)
        self._unseen: Iterator[Line] = merge(queue.ready, queue.parked, key=_place)
        if registry.usage.orders(queue):
            self._unseen = iter(sorted(self._unseen, key=registry.agenda.rank))
        self._heap: list[tuple[object, int, Line]] = []
        self._add_line()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def first(self) -> tuple[Line, Entry]:
        _, index, line = self._heap[0]
        return line, line.members[index]

    def advance(self, started: bool) -> None:
        """If it did not start, neither would the others of its line."""
        _, index, line = heappop(self._heap)
        if started and index + 1 < len(line.members):
            heappush(self._heap, (self._rank(line.members[index + 1]), index + 1, line))
        if index == 0:
            self._add_line()

    def _add_line(self) -> None:
        if line := next(self._unseen, None):
            heappush(self._heap, (self._rank(line.head), 0, line))


class Startable:
    """`unplaceable` hold quota and nodes that Gangyard would not have given them."""

    def __init__(
        self, registry: Registry, unplaceable: Sequence[Entry], gated: Container[str], now: int
    ) -> None:
        self._gated = gated
        self.findings: list[Finding] = []
        self.incomplete = False
        self._registry, self._unplaceable, self._now = registry, unplaceable, now
        self._freed_families = {books.queue_of(each).family for each in unplaceable}
        held = (grant for each in unplaceable if (grant := each.record.status.grant))
        self._freed_nodes = {node for grant in held for p in grant.pod_sets for node in p.nodes}
        self._starts = self._heads = 0
        self._waiters: dict[Queue, _Waiters] = {}
        # The heads of strict queues that wait for quota, and keep later turns off it.
        self._resting: list[Turn] = []

    def search(self) -> Inquiry[None]:
        registry = self._registry
        if registry.blocked_by_pods and registry.unready.keys() - set(self._unplaceable):
            return
        with supposing(self._unplaceable) as supposition:
            yield from self._untangle(supposition)
            for queue in list(registry.directory.queues.values()):
                if queue.lines:
                    self._waiters[queue] = _Waiters(registry, queue)
                    yield None
            while self._waiters and not self._at_limit(supposition):
                yield from self._play_cycle(supposition)

    def _at_limit(self, supposition: Supposition) -> bool:
        self.incomplete |= (
            self._starts >= MAX_STARTS
            or supposition.questions >= MAX_QUESTIONS
            or self._heads >= MAX_HEADS
        )
        return self.incomplete

    def _untangle(self, supposition: Supposition) -> Inquiry[None]:
        """Of gangs that each hold a part of what the others need, the first could have it all."""
        holders = self._unplaceable if len(self._unplaceable) > 1 else ()
        for holder in sorted(holders, key=attrgetter("reserved_at", "order")):
            if self._at_limit(supposition):
                return
            gang = least_gang(self._registry, holder)
            if isinstance(fits := (yield from supposition.ask(gang)), Fits):
                supposition.charge_again(holder)
                supposition.occupy(gang, fits.assignment)
                self._starts += 1
                cause = "It would fit on the nodes that other unplaceable jobs hold"
                self._note(holder, books.queue_of(holder), gang, fits, cause)

    def _play_cycle(self, supposition: Supposition) -> Inquiry[None]:
        families = {queue.family for queue in self._waiters}
        resting = {turn for turn in self._resting if turn.contender.queue.family in families}
        turns = [turn for turn in self._resting if turn in resting]
        for waiters in self._waiters.values():
            contender = peaceful(self._registry, *waiters.first())
            turns.append(Turn(contender, (), contender.choose()))
            yield None
        cycle = Cycle(turns, bool(self._registry.settings.share_rules))
        try:
            while (turn := cycle.next_turn()) and not self._at_limit(supposition):
                self._heads += 1
                if turn in resting:
                    cycle.withhold(turn)
                else:
                    yield from self._take(supposition, cycle, turn)
                yield None
        finally:
            cycle.end_withholding()

    def _take(self, supposition: Supposition, cycle: Cycle, turn: Turn) -> Inquiry[None]:
        queue, waiters = turn.contender.queue, self._waiters[turn.contender.queue]
        if turn.choice.victims is not None and not books.fits(queue, turn.choice.usage):
            turn.choice = turn.contender.choose()  # An earlier turn has taken its quota.
        has_quota = turn.choice.victims is not None
        started = has_quota and (yield from self._start(supposition, turn))
        waiters.advance(started)
        if not waiters or (queue.strict and not started):
            del self._waiters[queue]
        if queue.strict and not has_quota and may_withhold(queue):
            cycle.withhold(turn)
            self._resting.append(turn)

    def _start(self, supposition: Supposition, turn: Turn) -> Inquiry[bool]:
        contender, queue = turn.contender, turn.contender.queue
        plan = yield from supposition.follow(RoomSearch(self._registry, contender).run(turn.choice))
        if plan is None or plan.replacing or not books.can_start(queue, plan.choice.usage):
            return False
        if not isinstance(fits := (yield from supposition.ask(plan.gang)), Fits):
            return False
        grant = contender.grant(plan.choice)
        checks = self._registry.directory.checks_for(queue, grants.flavor_names(grant))
        is_placed = len(plan.gang.pod_sets) >= sum(bool(part.count) for part in grant.pod_sets)
        # What waits for a check, a gate or an autoscaler takes its quota, but would not run.
        waits = checks or not is_placed or contender.entry.record.uid in self._gated
        if not waits and any(part.count for part in grant.pod_sets):
            self._note(contender.entry, queue, plan.gang, fits, self._cause(queue, fits))
        supposition.charge(queue, plan.choice.usage)
        supposition.occupy(plan.gang, fits.assignment)
        self._starts += 1
        return True

    def _cause(self, queue: Queue, fits: Fits) -> str:
        takes_freed_room = any(
            not self._freed_nodes.isdisjoint(n) for n in fits.assignment.values()
        )
        if takes_freed_room or queue.family in self._freed_families:
            return "It would start if unplaceable jobs held nothing"
        return "It has quota and room"

    def _note(self, entry: Entry, queue: Queue, gang: Gang, fits: Fits, cause: str) -> None:
        record = entry.record
        nodes = [node for part in fits.assignment.values() for node in part if node]
        message = f"{cause}: {counted(len(nodes), 'pod')} on {counted(len(set(nodes)), 'node')}."
        names = record.uid, record.namespace, record.name, queue.name
        self.findings.append(Finding(Kind.COULD_RUN, *names, gpus_of(gang), message, self._now))
