"""What a sweep needs of the core. It only gathers references, as admission waits meanwhile."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from typing import NamedTuple

from gangyard.model.reasons import Reason
from gangyard.model.resources import Resources
from gangyard.model.settings import Settings
from gangyard.model.workloads import State, Workload
from gangyard_admission.core.backfill_order import place_in
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.entry import Entry, Order, Tenure
from gangyard_admission.core.estimates.quota import Account, Accounts
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry

# How many waiting workloads are looked at: in one queue, in all, and in each queue at the least.
HORIZON = 1000
TOTAL_HORIZON = 4000
LEAST_HORIZON = 10


class Held(NamedTuple):
    """`usages` are those of the gang and of its spare pods."""

    record: Workload
    account: Account
    usages: tuple[Usage, ...]


@dataclass(frozen=True, slots=True)
class Front:
    """The first workloads of a queue in order, after the booked one. Lines serve only as keys."""

    queue: Queue
    account: Account
    waiting: list[tuple[Workload, Line]]
    reasons: dict[Line, tuple[Reason, ...]]
    never_starts: set[Line]
    horizon: Order | None  # If some were left out, none of them has an earlier place than this.


@dataclass(frozen=True, slots=True)
class Snapshot:
    """`claims` has when each preemptor's victims must have stopped; None if one is stuck.

    `ceilings` are the accounts of the SharedQueues that also cap ClusterQueues' workloads.
    """

    now: int
    settings: Settings
    directory: Directory
    total: Resources
    ratios: dict[str, int]
    holders: list[Held]
    claims: dict[str, int | None]
    fronts: list[Front]
    ceilings: dict[str, Account]


class Draft(NamedTuple):
    """A workload that the core doesn't have, and why it would wait."""

    record: Workload
    reasons: tuple[Reason, ...]


def take_snapshot(
    registry: Registry, ratios: dict[str, int], now: int, draft: Draft | None = None
) -> Snapshot:
    directory = copy(registry.directory)
    directory.flavors, directory.checks = dict(directory.flavors), dict(directory.checks)
    accounts = Accounts(directory.shared)
    drafted = _drafted(registry, draft) if draft else {}
    queues = [queue for queue in directory.queues.values() if queue.lines or queue in drafted]
    depth = _depth([_length(queue) for queue in queues])
    # What a victim has is its preemptor's already.
    victims = {
        (victim.uid, victim.attempt)
        for claim in registry.claims
        for victim in claim.record.status.victims
        if not victim.pod_set
    }
    holders = [
        Held(entry.record, accounts[entry.queue], _usages(entry))
        for entry in (registry.holders if queues else ())
        if entry.queue
        and not (victims and (entry.record.uid, entry.record.status.attempt) in victims)
    ]
    branches = directory.shared.branches if registry.visitors or draft else {}
    return Snapshot(
        now,
        registry.settings,
        directory,
        dict(directory.shared.total),
        ratios,
        holders,
        {claim.record.uid: victims_gone_by(registry, claim, now) for claim in registry.claims},
        [_front(registry, queue, accounts[queue], depth, drafted.get(queue)) for queue in queues],
        {key: accounts[branch] for key, branch in branches.items()},
    )


def lines_in_sight(registry: Registry) -> Iterator[Line]:
    """Those that a snapshot may take workloads from."""
    queues = [queue for queue in registry.directory.queues.values() if queue.lines]
    depth = _depth([_length(queue) for queue in queues])
    for queue in queues:
        yield from queue.parked[:depth] + queue.ready[:depth]


def victims_gone_by(registry: Registry, claim: Entry, now: int) -> int | None:
    """One without victims of its own waits for those of others."""
    assert claim.queue
    own = [
        holder
        for victim in claim.record.status.victims
        if (holder := registry.entries.get(victim.uid)) and holder.queue
        if holder.record.status.attempt == victim.attempt
    ]
    stuck = claim.queue.family.stuck
    awaited = own or [each for each in claim.queue.family.leaving if each not in stuck]
    if any(each in stuck for each in awaited):
        return None
    grace = registry.settings.eviction_grace_ms
    return max((stops_by(each.record) or now + grace for each in awaited), default=now)


def stops_by(record: Workload) -> int | None:
    """The deadline of its eviction, or of the spare pods that it sheds."""
    status = record.status
    if status.eviction and status.state in (State.ADMITTED, State.EVICTING):
        return status.eviction.deadline
    return status.grant.shed_by if status.grant else None


def _usages(entry: Entry) -> tuple[Usage, ...]:
    if not entry.spares:
        return (entry.usage,)
    spares = (each for each in entry.spares.values() if each.tenure is not Tenure.LEAVES)
    return entry.usage, *(each.usage for each in spares)


def _length(queue: Queue) -> int:
    if len(queue.lines) >= HORIZON:
        return HORIZON
    return min(HORIZON, sum(len(line.members) for line in queue.lines.values()))


def _depth(lengths: list[int]) -> int:
    """Short queues leave the rest of their part of the total to the long ones."""
    left = TOTAL_HORIZON
    for index, length in enumerate(sorted(lengths)):
        if length > (part := left // (len(lengths) - index)):
            return max(LEAST_HORIZON, part)
        left -= length
    return HORIZON


def _drafted(registry: Registry, draft: Draft) -> dict[Queue, Line]:
    """A line of its own, which no queue lists."""
    entry = Entry(draft.record)
    queue = registry.directory.route(entry.local_key)
    if not isinstance(queue, Queue):
        return {}
    entry.place = place_in(entry, queue)
    line = entry.line = Line(queue, (), b"")
    line.members, line.reasons = [entry], draft.reasons
    return {queue: line}


def _front(
    registry: Registry, queue: Queue, account: Account, depth: int, drafted: Line | None
) -> Front:
    lines = queue.ready[: depth + 1] + queue.parked[: depth + 1] + ([drafted] if drafted else [])
    rank = registry.usage.order_in(queue)
    if sum(len(line.members) for line in lines) <= 2 * depth + 2:
        entries = sorted((entry for line in lines for entry in line.members), key=rank)
    else:
        entries = list(islice(merge(*(line.members for line in lines), key=rank), depth + 1))
    booked = drafted.head if drafted and drafted.head.record.status.booking else queue.booked
    first = dict.fromkeys(filter(None, (booked, *entries[:depth])))
    waiting = [(entry.record, entry.line) for entry in first if entry.line]
    in_sight = dict.fromkeys(line for _, line in waiting)
    reasons = {line: registry.parking.recounted(line) for line in in_sight}
    if queue in registry.agenda.rests and (head := registry.agenda.first_line(queue)):
        reasons[head] = head.reasons or registry.agenda.rests[queue][1]
    horizon = None
    if len(entries) > depth:
        by_place = not registry.usage.orders(queue)
        horizon = entries[depth].place if by_place else min(line.place for line in lines)
    never_starts = set(filter(registry.never_starts.get, reasons))
    return Front(copy(queue), account, waiting, reasons, never_starts, horizon)
