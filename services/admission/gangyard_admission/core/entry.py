from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from gangyard.model.placement import ReservationId
from gangyard.model.reasons import Blocked
from gangyard.model.workloads import EVICTING, FINISHED, Workload, in_grace
from gangyard_admission.core.quota_tree import Usage

if TYPE_CHECKING:
    from gangyard.model.resources import Resources
    from gangyard_admission.core.queues import Line, Queue
    from gangyard_admission.core.shared_tree import SharedLeaf

# A namespace's way into a queue: a LocalQueue's name, or a slash and the key of a SharedQueue.
LocalKey = tuple[str, str]
Order = tuple[int, int, int, str]


class Tenure(Enum):
    """How a workload holds quota. See books.py."""

    HOLDS = auto()
    CLAIMS = auto()
    LEAVES = auto()


HOLDS, CLAIMS, LEAVES = Tenure


class Shed(NamedTuple):
    """The spare pods that were last told to stop for a gang, which has not grown since."""

    pods: tuple[Entry, ...]
    spares_before: int  # Of all gangs.
    in_vain: int  # How many of those before it left no fewer spare pods.


class Entry:
    """A workload's record, and where the core has filed it."""

    __slots__ = (
        "alarm",
        "blocked",
        "doomed_by",
        "durable",
        "lapses",
        "last_shed",
        "lease_ends",
        "line",
        "lingers",
        "local_key",
        "news_revision",
        "order",
        "personal",
        "place",
        "priority",
        "queue",
        "record",
        "reported_at",
        "reservation",
        "reserved_at",
        "spares",
        "state",
        "tenure",
        "usage",
        "wants",
    )

    def __init__(self, record: Workload) -> None:
        self.set_record(record)
        self.durable = record.status
        self.place = self.order  # In its queue. It differs from its order under Backfill.
        self.lapses = 0  # Its bookings that waited in vain for work without a limit.
        # While it waits, it is in a line or is kept out of all lines.
        self.line: Line | None = None
        self.blocked: Blocked | None = None
        # A rule has refused it, so it shares a line only with those of the same labels.
        self.personal = False
        # While it has quota.
        self.spares: dict[tuple[str, int], Spare] = NO_SPARES
        self.news_revision = 0
        self.queue: Queue | None = None
        self.tenure: Tenure | None = None
        self.usage: Usage = {}
        self.reserved_at = 0
        # The preemptor that has evicted it, or will as soon as that plan is durable.
        self.doomed_by: Entry | None = None
        # The core has finished it, and keeps it charged until that is durable.
        self.lingers = False
        self.lease_ends: int | None = None
        self.alarm: int | None = None
        # Its latest checkpoint, which its record may not have yet.
        self.reported_at = 0
        # Its part in the demand of a SharedQueue.
        self.wants: tuple[SharedLeaf, Resources] | None = None
        self.last_shed: Shed | None = None

    def set_record(self, record: Workload) -> None:
        """The only way to change `record`, as it also copies out what is read most."""
        spec, status = record.spec, record.status
        self.record, self.state, self.priority = record, status.state, spec.priority
        queued_at = status.queued_at or record.created_at
        self.order: Order = -spec.priority, queued_at, record.sequence, record.uid
        way = f"/{spec.shared_queue}" if spec.shared_queue and not spec.queue else spec.queue
        self.local_key: LocalKey = record.namespace, way
        self.reservation = ReservationId(record.uid, status.attempt)

    @property
    def queued_at(self) -> int:
        return self.order[1]

    @property
    def next_reservation(self) -> ReservationId:
        return ReservationId(self.record.uid, self.record.status.attempt + 1)

    @property
    def name(self) -> str:
        return self.record.key

    @property
    def told_to_stop(self) -> bool:
        return self.state in (EVICTING, FINISHED) or in_grace(self.record.status)

    @property
    def checkpointed_at(self) -> int:
        return max(self.reported_at, self.record.status.checkpointed_at or 0)

    @property
    def nodes_are_durable(self) -> bool:
        grant, durable = self.record.status.grant, self.durable.grant
        return self.state_is_durable and bool(
            grant and durable and grant.revision == durable.revision
        )

    @property
    def may_be_overtaken(self) -> bool:
        """Of a claim. Dropping a plan that is not yet durable would bring its victims back."""
        return self.state_is_durable or not self.record.status.victims

    @property
    def state_is_durable(self) -> bool:
        durable = self.durable
        return durable.state is self.state and durable.attempt == self.record.status.attempt


class Spare(Entry):
    """One pod of an elastic gang beyond its minimum. It is charged, and can be a victim, alone."""

    __slots__ = ("gang", "pod_set", "rank")

    def __init__(self, gang: Entry, pod_set: str, rank: int) -> None:
        self.gang, self.pod_set, self.rank = gang, pod_set, rank
        super().__init__(gang.record)

    def set_record(self, record: Workload) -> None:
        super().set_record(record)
        self.reservation = ReservationId(record.uid, record.status.attempt, self.pod_set, self.rank)

    @property
    def name(self) -> str:
        return f"spare pod {self.rank} of {self.record.key}"

    @property
    def shedding(self) -> bool:
        grant = self.record.status.grant
        parts = grant.pod_sets if grant else ()
        return any(part.name == self.pod_set and self.rank in part.shedding for part in parts)

    @property
    def told_to_stop(self) -> bool:
        return self.gang.told_to_stop or self.shedding


# Shared by all that have none, and never changed.
NO_SPARES: dict[tuple[str, int], Spare] = {}


def shared_queue_of(key: LocalKey) -> str:
    """Empty for a LocalQueue."""
    return key[1][1:] if key[1].startswith("/") else ""


def gang_of(holder: Entry) -> Entry:
    return holder.gang if isinstance(holder, Spare) else holder
