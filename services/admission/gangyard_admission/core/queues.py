"""A queue at run time, with its waiting workloads in lines of identical ones.

A line is tried, parked and woken as one, so its length costs nothing.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from gangyard.model.queues import ClusterQueue, Queueing, SharedQueue, queue_title
from gangyard.model.reasons import QuotaShort, Reason
from gangyard.model.reports import Activity
from gangyard_admission.core.entry import Entry, LocalKey, Order
from gangyard_admission.core.needs import NO_NEEDS, NeedIndex, Needs
from gangyard_admission.core.quota_tree import Pool, QuotaNode, Usage

if TYPE_CHECKING:
    from gangyard_admission.core.demand import Demand

_place, _listed_at = attrgetter("place"), attrgetter("listed_at")

_STRICT, _BACKFILL = Queueing.STRICT, Queueing.BACKFILL

HEADS = ("", "")


Cursor = tuple[int, ...]  # Per slot of a demand, the flavor to start at. Empty: the first of each.


class Scan:
    """How far the head of a line has got through its flavors, over several cycles."""

    __slots__ = ("cursor", "entry", "failed", "passed_over", "passed_over_at")

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.cursor: Cursor = ()
        self.failed: set[Cursor] = set()
        self.passed_over: set[Cursor] = set()
        self.passed_over_at = -1


class Line:
    """Workloads that would get the same answer, in queue order. With `reasons`, it is parked."""

    __slots__ = (
        "hopeless",
        "key",
        "least",
        "listed_at",
        "members",
        "needs",
        "queue",
        "reasons",
        "scan",
        "shape",
        "way",
    )

    def __init__(self, queue: Queue, key: tuple[object, ...], shape: bytes) -> None:
        self.queue = queue
        self.key = key
        self.shape = shape
        self.members: list[Entry] = []
        self.reasons: tuple[Reason, ...] = ()
        self.needs = NO_NEEDS  # As its queue has them in its index.
        self.scan: Scan | None = None
        self.least: Usage | None = None  # In a SharedQueue, the least that a member starts with.
        self.hopeless = False  # In a SharedQueue: its members can never start, and are no demand.
        self.way: LocalKey | None = None  # Where it is listed in its queue's `ways`.
        self.listed_at: Order = (0, 0, 0, "")  # Its `place` while it is listed, for bisecting.

    @property
    def head(self) -> Entry:
        return self.members[0]

    @property
    def place(self) -> Order:
        return self.members[0].place


class Way(NamedTuple):
    """The lines that came by one way into a queue, and so share their past use. In queue order."""

    ready: list[Line]
    parked: list[Line]


class Family:
    """The queues under one root, which can affect each other's quota.

    Dicts stand in for sets throughout the core, because their order does not vary between runs.
    """

    def __init__(self, root: QuotaNode) -> None:
        self.root = root
        self.queues: list[Queue] = []
        self.claims: dict[Entry, None] = {}
        self.leaving: dict[Entry, None] = {}
        self.stuck: dict[Entry, None] = {}
        self.resting: dict[Queue, None] = {}
        # Grows with each change that could give a cycle another outcome.
        self.progress = 0
        self.revision = 0  # Grows whenever a holder is entered in the books, or struck.
        self.reclaims = False
        self.has_choices = False


class Queue(QuotaNode):
    """`holders` are the workloads that a preemptor could take quota from."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = ClusterQueue(name)
        self.shared: SharedQueue | None = None
        # Where a ClusterQueue adds up its grants, which SharedQueues can't count on.
        self.outside: Usage | None = None
        self.activity = Activity()
        self.family = Family(self)
        self.family.queues.append(self)
        self.holders: dict[Entry, None] = {}
        # What the holders of each priority take, and under HEADS how many they are.
        self.priorities: dict[int, Usage] = {}
        self.spares: dict[Entry, None] = {}
        self.demands: dict[bytes, Demand] = {}
        self.lines: dict[tuple[object, ...], Line] = {}
        self.ready: list[Line] = []
        # The ready lines that differ only in the last part of their keys: in time and priority.
        self.ready_kin: dict[tuple[object, ...], dict[Line, None]] = {}
        self.parked: list[Line] = []
        self.needs = NeedIndex()
        # The same lines again, wherever past use may decide between them.
        self.ways: dict[LocalKey, Way] = {}
        self.booked: Entry | None = None

    @property
    def strict(self) -> bool:
        return self.spec.queueing is _STRICT

    @property
    def backfills(self) -> bool:
        return self.spec.queueing is _BACKFILL

    @property
    def title(self) -> str:
        return queue_title(self.name)

    @property
    def takes_offers(self) -> bool:
        """In a strict queue few lines are parked, and bookings go by which lines are."""
        return not (self.strict or self.backfills)

    @property
    def top_priority(self) -> int:
        """Of the workloads that wait."""
        firsts = self.ready[:1] + self.parked[:1]
        return min(firsts, key=_listed_at).head.priority if firsts else 0

    def shortage(self, pool: Pool, amount: int, available: int) -> QuotaShort:
        used, nominal, maximum = self.used[pool], self.total[pool], self.potential(pool)
        return QuotaShort(self.name, *pool, amount, available, used, nominal, maximum)

    def would_borrow(self, usage: Usage) -> bool:
        return any(self.used[pool] + amount > self.total[pool] for pool, amount in usage.items())

    def join(self, entry: Entry, line: Line) -> None:
        self.lines[line.key] = entry.line = line
        if line.members and line.place < entry.place:
            insort(line.members, entry, key=_place)
            return
        if line.members:
            self.needs.remove(line)
            self._unlist(line)
        line.members.insert(0, entry)
        self._list(line)
        self.needs.add(line)

    def leave(self, entry: Entry, line: Line) -> None:
        entry.line = None
        if line.head is not entry:
            del line.members[bisect_left(line.members, entry.place, key=_place)]
            return
        self.needs.remove(line)
        self._unlist(line)
        del line.members[0]
        if line.members:
            self._list(line)
            self.needs.add(line)
        else:
            del self.lines[line.key]

    def set_reasons(self, line: Line, reasons: tuple[Reason, ...]) -> None:
        self._unlist(line)
        line.reasons = reasons
        self._list(line)

    def set_needs(self, line: Line, needs: Needs) -> None:
        if line.members:
            self.needs.remove(line)
        line.needs = needs
        if line.members:
            self.needs.add(line)

    def first_lines(self) -> Iterator[Line]:
        """The first ready line and the first parked one, where they exist."""
        return (lines[0] for lines in (self.ready, self.parked) if lines)

    def count_ahead(self, entry: Entry) -> int:
        return sum(
            bisect_left(line.members, entry.place, key=_place) for line in self.lines.values()
        )

    def _list(self, line: Line) -> None:
        line.listed_at = line.place
        insort(self.parked if line.reasons else self.ready, line, key=_listed_at)
        if self.shared or self.spec.order_by_usage:
            line.way = line.head.local_key
            way = self.ways.setdefault(line.way, Way([], []))
            insort(way.parked if line.reasons else way.ready, line, key=_listed_at)
        if line.key[-1] and not line.reasons:
            self.ready_kin.setdefault(line.key[:-1], {})[line] = None

    def _unlist(self, line: Line) -> None:
        if line.key[-1] and not line.reasons:
            del (kin := self.ready_kin[line.key[:-1]])[line]
            if not kin:
                del self.ready_kin[line.key[:-1]]
        _take_out(line, self)
        if line.way:
            _take_out(line, way := self.ways[line.way])
            if not any(way):
                del self.ways[line.way]
            line.way = None


def _take_out(line: Line, owner: Queue | Way) -> None:
    lines = owner.parked if line.reasons else owner.ready
    del lines[bisect_left(lines, line.listed_at, key=_listed_at)]
