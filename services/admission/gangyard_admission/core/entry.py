from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING

from gangyard.model.placement import ReservationId
from gangyard.model.reasons import Blocked
from gangyard.model.workloads import State, Workload
from gangyard_admission.core.quota_tree import Usage

if TYPE_CHECKING:
    from gangyard_admission.core.queues import Line, Queue

LocalKey = tuple[str, str]  # A LocalQueue's namespace and name.
Order = tuple[int, int, int, str]


class Tenure(Enum):
    """How a workload holds quota. See books.py."""

    HOLDS = auto()
    CLAIMS = auto()
    LEAVES = auto()


class Entry:
    """A workload's record, and where the core has filed it."""

    __slots__ = (
        "alarm",
        "blocked",
        "doomed_by",
        "durable",
        "lease_ends",
        "line",
        "lingers",
        "order",
        "queue",
        "record",
        "reserved_at",
        "tenure",
        "usage",
    )

    def __init__(self, record: Workload) -> None:
        self.record = record
        self.durable = record.status
        self.order = order_of(record)
        # While it waits, it is in a line or is kept out of all lines.
        self.line: Line | None = None
        self.blocked: Blocked | None = None
        # While it has quota.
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

    @property
    def priority(self) -> int:
        return self.record.spec.priority

    @property
    def queued_at(self) -> int:
        return self.order[1]

    @property
    def local_key(self) -> LocalKey:
        return self.record.namespace, self.record.spec.queue

    @property
    def reservation(self) -> ReservationId:
        return ReservationId(self.record.uid, self.record.status.attempt)

    @property
    def next_reservation(self) -> ReservationId:
        return ReservationId(self.record.uid, self.record.status.attempt + 1)

    @property
    def state(self) -> State:
        return self.record.status.state

    @property
    def state_is_durable(self) -> bool:
        status = self.record.status
        return (self.durable.state, self.durable.attempt) == (status.state, status.attempt)


def order_of(record: Workload) -> Order:
    queued_at = record.status.queued_at or record.created_at
    return -record.spec.priority, queued_at, record.sequence, record.uid
