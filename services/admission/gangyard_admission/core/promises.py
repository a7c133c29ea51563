"""A booking at run time, and the books as they will be at its time."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from gangyard.model.placement import Earmark, Gang, ReservationId
from gangyard.model.workloads import Booking
from gangyard_admission.core import books
from gangyard_admission.core.backfill_order import HOUR_MS
from gangyard_admission.core.endings import UNKNOWN, Endings, nodes_of
from gangyard_admission.core.entry import LEAVES, Entry
from gangyard_admission.core.queues import Family, Queue
from gangyard_admission.core.quota_tree import Capped, Pool, Usage
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.victims import rights_of

if TYPE_CHECKING:
    from gangyard_admission.core.nomination import Choice

# Room that is booked for an unknown time is open to what ends within this.
OPEN_WINDOW_MS = 12 * HOUR_MS

Floors = dict[Queue, Usage]  # What queues are taken to use at the least, whatever ends.

_reservation, _rules = attrgetter("reservation"), attrgetter("rules")


class Rank(NamedTuple):
    priority: int
    is_entitled: bool  # Within its nominal quota or its share.
    family: Family | None  # None in a SharedQueue.

    @classmethod
    def of(cls, entry: Entry, queue: Queue, borrows: bool) -> "Rank":
        return cls(entry.priority, not borrows, None if queue.shared else queue.family)

    def owes(self, other: "Rank") -> bool:
        """Whether it would borrow from the other. A share, unlike a quota, must yield once."""
        is_kin = self.family is not None and self.family is other.family
        return is_kin and other.is_entitled and not self.is_entitled

    def displaces(self, other: "Rank") -> bool:
        """Only by being no worse in both, or bookings could displace each other in a circle."""
        if self.priority == other.priority:
            return other.owes(self)
        return self.priority > other.priority and self.is_entitled >= other.is_entitled


@dataclass(slots=True, eq=False)
class Promise:
    """`gone` are the holders that will have left by its time, or that it may evict.

    If that time is unknown, they include the `awaited` ones, and `progress_at` is when the last
    of those left. `borrows` and `floors` are as of its plan.
    """

    entry: Entry
    queue: Queue
    booking: Booking
    gang: Gang
    choice: "Choice"
    awaited: set[ReservationId] = field(default_factory=set)
    progress_at: int = 0
    borrows: bool = False
    floors: Floors = field(default_factory=dict)
    gone: dict[Entry, None] = field(default_factory=dict)
    in_the_way: dict[Entry, None] = field(default_factory=dict)  # Of `gone`, those on its nodes.
    usage: Usage = field(init=False)
    nodes: set[str] = field(init=False)
    time: int = field(init=False)  # Its booking's, or UNKNOWN.
    # Something was freed since its plan; it is planned again from `replan_at` on.
    stale: bool = False
    replan_at: int = 0
    # Something may have taken its quota; or its room.
    unchecked: bool = False
    doubted: bool = False
    # At least this much quota is left beside it at its time. It saves working that out each time.
    slack: Usage | None = None
    _freed: dict[Queue, Usage] = field(default_factory=dict)
    _capped: dict[Entry, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.usage = self.choice.usage
        self.nodes = {node for part in self.booking.pod_sets for node in part.nodes if node}
        self.time = UNKNOWN if self.booking.start_by is None else self.booking.start_by

    @property
    def rank(self) -> Rank:
        return Rank.of(self.entry, self.queue, self.borrows)

    def horizon(self, now: int) -> int:
        """What ends by then may use its quota and room."""
        return now + OPEN_WINDOW_MS if self.booking.start_by is None else self.booking.start_by

    def earmark(self) -> Earmark:
        nodes = {part.name: part.nodes for part in self.booking.pod_sets if part.nodes}
        return Earmark(self.gang, nodes, tuple(map(_reservation, self.in_the_way)))

    def count_holders(self, endings: Endings, now: int) -> None:
        self.gone, self.in_the_way, self._freed, self._capped = {}, {}, {}, {}
        until = max(self.horizon(now), now + endings.stopping_ms)
        holders = [*endings.guests, *(holder for _, holder in endings.known(now, until))]
        for holder in holders + endings.named(self.awaited):
            if holder not in self.gone:
                self.note(holder, endings.end_of(holder, now), now)

    def note(self, holder: Entry, end: int, now: int) -> bool:
        """Says whether it will be gone."""
        if not (
            end <= self.horizon(now)
            or (holder.tenure is LEAVES and end != UNKNOWN)
            or (self.awaited and holder.reservation in self.awaited)
            or hosts(self.entry, self.queue, self.booking.made_at, holder)
        ):
            return False
        self.gone[holder] = None
        if self.shares_nodes(holder):
            self.in_the_way[holder] = None
        self._tally(holder, 1)
        return True

    def forget(self, holder: Entry) -> None:
        """Call before it is struck from the books."""
        if holder in self.gone:
            del self.gone[holder]
            self.in_the_way.pop(holder, None)
            self._tally(holder, -1)

    def shares_nodes(self, holder: Entry) -> bool:
        return not self.nodes.isdisjoint(nodes_of(holder))

    def may_clash(self, holder: Entry) -> bool:
        """Pod rules reach beyond a node."""
        pod_sets = (*self.gang.pod_sets, *holder.record.spec.pod_sets)
        return self.shares_nodes(holder) or any(map(_rules, pod_sets))

    def shares_quota(self, queue: Queue, usage: Usage) -> bool:
        return share_quota(self.queue, self.usage, queue, usage)

    def measure_slack(self, others: Iterable["Promise"]) -> None:
        """Call only while no trial is on the books. Shares and capabilities get no such bound."""
        if not (self.queue.shared or type(self.usage) is Capped):
            with Future(self.floors) as future:
                future.advance_to(self, others)
                self.slack = {p: self.queue.available(p) - n for p, n in self.usage.items()}

    def can_spare(self, usage: Usage) -> bool:
        """False if that is not known."""
        slack = self.slack
        return slack is not None and all(usage.get(pool, 0) <= n for pool, n in slack.items())

    def concede(self, usage: Usage) -> None:
        """To a holder that outlasts it."""
        if self.slack is not None and self.can_spare(usage):
            self.slack = {pool: n - usage.get(pool, 0) for pool, n in self.slack.items()}
        else:
            self.slack, self.unchecked = None, True

    def lift_gone(self, future: "Future", only: Queue | None = None) -> None:
        for queue in (only,) if only else self._freed:
            future.charge(queue, self._freed.get(queue, {}), -1)
        for holder in self._capped:
            future.lift(holder)

    def _tally(self, holder: Entry, sign: int) -> None:
        if holder.tenure is LEAVES:
            return
        if type(holder.usage) is not Capped:
            freed = self._freed.setdefault(books.queue_of(holder), {})
            for pool, amount in holder.usage.items():
                freed[pool] = freed.get(pool, 0) + sign * amount
        elif sign > 0:
            self._capped[holder] = None
        else:
            del self._capped[holder]


class Future:
    """Changes the quota tree for the length of a `with` block."""

    def __init__(self, floors: Floors | None = None) -> None:
        self.lifted: dict[Entry, None] = {}
        self._charges: list[tuple[Queue, Usage, int]] = []
        self._floors = floors or {}
        # What is charged only to keep a queue at its floor.
        self._padding: dict[tuple[Queue, Pool], int] = {}

    def __enter__(self) -> "Future":
        for queue, floor in self._floors.items():
            for pool, amount in floor.items():
                if amount > queue.used[pool]:
                    self.charge(queue, {pool: 0})
        return self

    def __exit__(self, *_: object) -> None:
        for queue, usage, sign in reversed(self._charges):
            _charge(queue, usage, -sign)

    def charge(self, queue: Queue, usage: Usage, sign: int = 1) -> None:
        if floor := self._floors.get(queue):
            if type(usage) is Capped:
                self._apply(queue, Capped({}, usage.tree, usage.branch, usage.requests), sign)
            changes = {}
            for pool, amount in usage.items():
                real = queue.used[pool] - self._padding.get((queue, pool), 0) + sign * amount
                padding = self._padding[queue, pool] = max(0, floor.get(pool, 0) - real)
                if change := real + padding - queue.used[pool]:
                    changes[pool] = change
            usage, sign = changes, 1
        if usage:
            self._apply(queue, usage, sign)

    def _apply(self, queue: Queue, usage: Usage, sign: int) -> None:
        _charge(queue, usage, sign)
        self._charges.append((queue, usage, sign))

    def lift(self, holder: Entry) -> None:
        if holder not in self.lifted:
            self.lifted[holder] = None
            if holder.tenure is not LEAVES:
                self.charge(books.queue_of(holder), holder.usage, -1)

    def advance_to(self, promise: Promise, others: Iterable[Promise] = ()) -> None:
        """To just before its gang starts. Those of `others` that start earlier still run."""
        promise.lift_gone(self)
        for other in others:
            if other is not promise and other.time <= promise.time:
                self.charge(other.queue, other.usage)


def _charge(queue: Queue, usage: Usage, sign: int) -> None:
    queue.charge(usage, sign)
    if (outside := queue.outside) is not None:
        for pool, amount in usage.items():
            outside[pool] = outside.get(pool, 0) + sign * amount


def earmarks_of(promises: Iterable[Promise]) -> tuple[Earmark, ...]:
    return tuple(promise.earmark() for promise in promises if promise.nodes)


def will_borrow(promise: Promise, usage: Usage | None = None) -> bool:
    """Whether its gang, or this usage, takes its queue beyond its nominal quota or its share."""
    queue = promise.queue
    if isinstance(queue, SharedLeaf):
        queue.tree.refresh()
    elif queue.parent is None:
        return False
    with Future() as future:
        # A ClusterQueue borrows by its own use alone.
        promise.lift_gone(future, None if queue.shared else queue)
        return queue.would_borrow(promise.usage if usage is None else usage)


def share_quota(queue: Queue, usage: Usage, other: Queue, others_usage: Usage) -> bool:
    """Whether the other's use can leave less for this one."""
    if queue.shared or type(usage) is Capped:
        return True
    return queue.family is other.family and not usage.keys().isdisjoint(others_usage)


def may_host(entry: Entry, queue: Queue) -> bool:
    return rights_of(entry.record, queue) is not None


def hosts(entry: Entry, queue: Queue, booked_at: int, holder: Entry) -> bool:
    """Whether a booked gang may evict this holder as a guest.

    One that is interruptible itself leaves earlier guests alone, or they would evict each other.
    """
    grant = holder.record.status.grant
    return bool(
        grant
        and grant.guest
        and holder.tenure is not LEAVES
        and holder.priority <= entry.priority
        and (grant.reserved_at >= booked_at or not entry.record.spec.interruptible)
        and may_host(entry, queue)
    )


def is_guest_of(claim: Entry, victim: Entry) -> bool:
    grant = victim.record.status.grant
    is_guest = grant and grant.guest and victim.priority <= claim.priority
    return bool(is_guest and claim.record.status.booking)
