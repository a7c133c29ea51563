"""The moments at which a workload's state changes by itself."""

from heapq import heappop, heappush

from gangyard.model.limits import ends_by
from gangyard.model.settings import ReadinessPolicy, Settings
from gangyard.model.workloads import (
    ADMITTED,
    EVICTING,
    FINISHED,
    HOLDING,
    WAITING,
    EvictionCause,
    Owner,
    Workload,
    in_grace,
)
from gangyard_admission.core.entry import Entry, Spare

# However often a workload reports checkpoints, they cost about one write in this time.
CHECKPOINT_WRITE_MS = 60_000
# A job's controller gets this long to fail it at its deadline: it starts counting later than we do.
DEADLINE_SLACK_MS = 300_000

_SLACK = 64


def earliest(*moments: int | None) -> int | None:
    first = None
    for moment in moments:
        if moment is not None and (first is None or moment < first):
            first = moment
    return first


def run_limit_at(record: Workload) -> int | None:
    """Every limit that plans count on is enforced."""
    end = ends_by(record)
    if end is None or record.spec.attempt_seconds is None or record.owner is not Owner.JOB:
        return end
    readiness, grant, total = record.status.readiness, record.status.grant, total_limit_at(record)
    if grant and grant.admitted_at:
        # A pod's deadline counts from its start, which may have had to wait for a node.
        adopted_at = grant.adoption.at if grant.adoption else 0
        end += max(0, max(readiness.since if readiness else 0, adopted_at) - grant.admitted_at)
    return end + DEADLINE_SLACK_MS if total is None else min(end + DEADLINE_SLACK_MS, total)


def total_limit_at(record: Workload) -> int | None:
    limit, grant = record.spec.max_run_seconds, record.status.grant
    if limit is None or grant is None or grant.admitted_at is None:
        return None
    return grant.admitted_at + limit * 1000 - record.status.past_run_ms


def awaits_pods(record: Workload) -> bool:
    """A gRPC client has no pods to report on; its lease does this job."""
    readiness, grant = record.status.readiness, record.status.grant
    if readiness is None and grant and grant.adoption and not grant.adoption.timed:
        return False
    return (
        record.status.state is ADMITTED
        and not (readiness and readiness.ready)
        and record.owner is not Owner.CLIENT
    )


def readiness_limit_at(record: Workload, policy: ReadinessPolicy | None) -> int | None:
    grant, readiness = record.status.grant, record.status.readiness
    if not (policy and grant and awaits_pods(record)) or grant.admitted_at is None:
        return None
    if readiness is None:
        adopted_at = grant.adoption.at if grant.adoption else 0
        return max(grant.admitted_at, adopted_at) + policy.timeout_ms
    return readiness.since + policy.recovery_timeout_ms if policy.recovery_timeout_ms else None


def ends_at_deadline(record: Workload) -> bool:
    """Whether its eviction is over at the deadline, even if its owner says nothing."""
    eviction = record.status.eviction
    deactivated = eviction is not None and eviction.cause is EvictionCause.DEACTIVATED
    return record.owner is Owner.CLIENT or (record.owner is Owner.OTHER and deactivated)


def is_overdue(victim: Entry, now: int) -> bool:
    """Whether it should have stopped by now, and only its owner can say that it has."""
    status = victim.record.status
    if status.state is EVICTING and status.eviction:
        return status.eviction.deadline <= now and not ends_at_deadline(victim.record)
    told = victim.shedding if isinstance(victim, Spare) else victim.state is FINISHED
    shed_by = status.grant.shed_by if status.grant and told else None
    return shed_by is not None and shed_by <= now and victim.record.owner is not Owner.CLIENT


def grace_limit_at(record: Workload) -> int | None:
    eviction = record.status.eviction
    return eviction.checkpoint_by if eviction and in_grace(record.status) else None


def checkpoint_write_at(entry: Entry) -> int | None:
    """When a report that its record lacks is to be written."""
    stored = entry.record.status.checkpointed_at
    if entry.reported_at <= (stored or 0):
        return None
    return entry.reported_at if stored is None else stored + CHECKPOINT_WRITE_MS


def repair_limit_at(record: Workload, settings: Settings) -> int | None:
    since = record.status.grant.damaged_at if record.status.grant else None
    return None if since is None else since + settings.repair_timeout_ms


def _shed_limit_at(entry: Entry, now: int) -> int | None:
    shed_by = entry.record.status.grant.shed_by if entry.record.status.grant else None
    if entry.record.owner is Owner.CLIENT:
        return shed_by if entry.nodes_are_durable else None
    return shed_by if shed_by and shed_by > now else None


class Alarms:
    """An alarm may ring for nothing: the listener checks what is due, and sets the next."""

    def __init__(self, entries: dict[str, Entry], settings: Settings) -> None:
        self.in_service = False
        self._entries = entries
        self._settings = settings
        self._heap: list[tuple[int, str]] = []

    def set(self, entry: Entry, now: int) -> None:
        moment = self._next_moment(entry, now)
        former, entry.alarm = entry.alarm, moment
        if moment is not None and moment != former:
            heappush(self._heap, (moment, entry.record.uid))
            # Behind one live alarm, those of finished workloads would stay until their own time.
            if len(self._heap) > 2 * len(self._entries) + _SLACK:
                self._heap = sorted({each for each in self._heap if self._is_live(*each)})

    def _is_live(self, moment: int, uid: str) -> bool:
        entry = self._entries.get(uid)
        return entry is not None and entry.alarm == moment

    def next_deadline(self) -> int | None:
        while self._heap:
            moment, uid = self._heap[0]
            if self._is_live(moment, uid):
                return moment
            heappop(self._heap)
        return None

    def pop_due(self, now: int) -> Entry | None:
        while self._heap and self._heap[0][0] <= now:
            moment, uid = heappop(self._heap)
            if self._is_live(moment, uid):
                entry = self._entries[uid]
                entry.alarm = None
                return entry
        return None

    def _next_moment(self, entry: Entry, now: int) -> int | None:
        record, status = entry.record, entry.record.status
        if status.state is WAITING:
            return status.requeue_at if status.requeue_at and status.requeue_at > now else None
        if status.state is EVICTING and status.eviction:
            if ends_at_deadline(record):
                return status.eviction.deadline if entry.state_is_durable else None
            return status.eviction.deadline if status.eviction.deadline > now else None
        if status.state not in HOLDING:
            return None
        grant, settings = status.grant, self._settings
        is_damaged = grant and grant.damaged_at is not None
        return earliest(
            entry.lease_ends,
            run_limit_at(record),
            readiness_limit_at(record, settings.readiness),
            repair_limit_at(record, settings) if is_damaged and self.in_service else None,
            _shed_limit_at(entry, now) if grant and grant.shed_by is not None else None,
            grace_limit_at(record) if status.eviction else None,
            checkpoint_write_at(entry) if entry.reported_at else None,
        )
