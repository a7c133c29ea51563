"""Why a workload has not started."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangyard.model.placement import ReservationId
from gangyard.model.queues import SHARED_FLAVOR, grant_name
from gangyard.model.reasons import (
    Blocked,
    Impasse,
    NoRoom,
    Obstacle,
    QuotaShort,
    Reason,
    ShareShort,
)
from gangyard.model.reports import Explanation
from gangyard.model.resources import format_amount
from gangyard.model.wording import moment
from gangyard.model.workloads import CheckState, State, in_grace
from gangyard_admission.core import books, protection
from gangyard_admission.core.booked_room import why_unbooked
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, gang_of, shared_queue_of
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.parking import could_pass
from gangyard_admission.core.queues import Line
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room import RoomSearch
from gangyard_admission.core.shared_demand import least_usage
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.victims import MAX_FUTILE_PREEMPTIONS

_NOT_TRIED = Blocked(Obstacle.NOT_EVALUATED, "It has not been tried since the last change.")
_NAMES_SHOWN = 5


def known_reasons(registry: Registry, entry: Entry) -> tuple[Reason, ...]:
    if entry.state is State.PREEMPTING:
        return (_victims_left(registry, entry) or _pods_awaited(registry) or _NOT_TRIED,)
    if entry.state is State.RESERVED:
        checks = [c for c in entry.record.status.checks if c.state is not CheckState.READY]
        names = "; ".join(f"{c.name} ({c.message})" if c.message else c.name for c in checks)
        return (Blocked(Obstacle.ADMISSION_CHECKS, f"Admission checks have yet to pass: {names}."),)
    if entry.state is not State.WAITING:
        return ()
    if entry.blocked or entry.line is None:
        return (entry.blocked or _NOT_TRIED,)
    if held_back := _held_back(registry, entry, entry.line):
        return (held_back,)
    _, resting = registry.agenda.rests.get(entry.line.queue, (0, ()))
    shortages = _with_standing(registry, entry.line, entry.line.reasons or resting)
    return _with_lost_rights(entry, shortages) or (_NOT_TRIED,)


def explain(registry: Registry, entry: Entry) -> Dialogue[Explanation]:
    line, record = entry.line, entry.record
    if line is None:
        target = entry.queue.name if entry.queue else registry.directory.target_of(entry.local_key)
        if shared := shared_queue_of(entry.local_key):
            target = grant_name(shared)
        return Explanation(record, target, 0, known_reasons(registry, entry))
    contender = Contender(registry, line, entry)
    choice = contender.choose()
    shortages = choice.reasons
    if choice.victims is not None:
        search = RoomSearch(registry, contender)
        outcome = yield from search.run_unless_kept(choice, remember=False)
        shortages = [outcome] if isinstance(outcome, Blocked) else [] if outcome else search.reasons
    shortages = _with_standing(registry, line, shortages)
    if shortages and (too_early := (yield from protection.obstacle(registry, contender))):
        shortages.append(too_early)
    if shortages and (unbooked := why_unbooked(registry, line)):
        shortages.append(unbooked)
    held_back = _held_back(registry, entry, line)
    reasons = (*filter(None, [held_back]), *_with_lost_rights(entry, shortages))
    if not reasons:
        _, resting = registry.agenda.rests.get(line.queue, (0, ()))
        reasons = resting or (_NOT_TRIED,)
    return Explanation(record, line.queue.name, _position(registry, entry, line), reasons)


def _with_standing(registry: Registry, line: Line, reasons: Sequence[Reason]) -> list[Reason]:
    """Adds it to the last shortage that other queues' workloads could end."""
    reasons, leaf = list(reasons), line.queue
    for index, reason in reversed(list(enumerate(reasons))) if leaf.shared else ():
        assert isinstance(leaf, SharedLeaf)
        shared = isinstance(reason, ShareShort) and reason.limiter != leaf.key
        if (shared or isinstance(reason, NoRoom)) and could_pass(reason):
            standing = _standing(leaf, least_usage(registry.demand_of(line)))
            reasons[index] = replace(reason, standing=standing)
            break
    return reasons


def _standing(leaf: SharedLeaf, usage: Usage) -> str:
    """Why a SharedQueue's workload doesn't take what it lacks from other queues."""
    tree = leaf.tree
    tree.refresh()
    if not tree.sharing.reclaim:
        return "Reclaim between queues is off."
    usage = tree.entitling(leaf.branches, usage) or usage
    for branch in leaf.branches:
        title = leaf.title_of(branch)
        resources = branch.judged_on(usage, tree.by_weight)
        if not resources:
            return f"{title} deserves none of what it requests, so it can't reclaim."
        for resource in resources:
            used, share = branch.use(resource), branch.share[resource]
            if used + usage[SHARED_FLAVOR, resource] > share:
                return (
                    f"{title} uses {format_amount(resource, used)} {resource} of a share of "
                    f"{format_amount(resource, share)}, and may reclaim only within that."
                )
    return (
        f"{leaf.title} would stay within its share, but what may be reclaimed from other queues "
        "is not enough."
    )


def _position(registry: Registry, entry: Entry, line: Line) -> int:
    queue, usage = line.queue, registry.usage
    if not usage.orders(queue):
        return 1 + queue.count_ahead(entry)
    own = usage.rank(entry)
    members = (member for other in queue.lines.values() for member in other.members)
    return 1 + sum(usage.rank(member) < own for member in members)


def _held_back(registry: Registry, entry: Entry, line: Line) -> Blocked | None:
    queue = line.queue
    if awaited := _pods_awaited(registry):
        return awaited
    holds_up = queue.strict or (queue in registry.agenda.rests and not line.reasons)
    first = registry.agenda.first_line(queue) if holds_up else None
    if first is None or first.head is entry:
        return None
    ahead = f"Workload {first.head.name} is ahead of it in {queue.spec.queueing} {queue.title}"
    if queue.strict and (registry.never_starts.get(first) or _exceeds_quota(first)):
        return Impasse(Obstacle.BEHIND, f"{ahead}, and can never start: cancel or change that one.")
    return Blocked(Obstacle.BEHIND, f"{ahead}, and must start or leave first.")


def _exceeds_quota(line: Line) -> bool:
    reasons = line.reasons
    return bool(reasons) and all(type(r) is QuotaShort and not could_pass(r) for r in reasons)


def _pods_awaited(registry: Registry) -> Blocked | None:
    if not registry.blocked_by_pods:
        return None
    first = next(iter(registry.unready))
    message = f"Admission is paused until the pods of workload {first.record.key} are ready."
    return Blocked(Obstacle.PODS_READY, message)


def _with_lost_rights(entry: Entry, reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    if not reasons or entry.record.status.futile_preemptions < MAX_FUTILE_PREEMPTIONS:
        return tuple(reasons)
    message = (
        f"It may no longer preempt: {entry.record.status.futile_preemptions} of its preemptions "
        "in a row came to nothing. Deactivating and reactivating it restores the right."
    )
    return (*reasons, Blocked(Obstacle.PREEMPTION_SUSPENDED, message))


def _victims_left(registry: Registry, claim: Entry) -> Blocked | None:
    planned = {
        ReservationId(v.uid, v.attempt, v.pod_set, v.rank) for v in claim.record.status.victims
    }
    left = [victim for victim in registry.leaving if victim.reservation in planned]
    left = left or list(books.queue_of(claim).family.leaving)
    if not left:
        return None

    # Spare pods that go with their gang need no mention.
    left = [victim for victim in left if gang_of(victim) is victim or gang_of(victim) not in left]

    def describe(victim: Entry) -> str:
        eviction = victim.record.status.eviction
        if eviction and eviction.checkpoint_by and in_grace(victim.record.status):
            until = moment(eviction.checkpoint_by // 1000 * 1000)
            return f"{victim.name} (may checkpoint until {until})"
        if victim not in books.queue_of(victim).family.stuck:
            return victim.name
        ago = f" {(registry.now - eviction.at) // 1000} s ago" if eviction else ""
        return f"{victim.name} (stuck: evicted{ago}, and still not stopped)"

    left.sort(key=lambda victim: (victim not in books.queue_of(victim).family.stuck, victim.order))
    names = ", ".join(map(describe, left[:_NAMES_SHOWN]))
    more = f" and {len(left) - _NAMES_SHOWN} more" if len(left) > _NAMES_SHOWN else ""
    message = (
        f"Its quota and nodes are set aside; it starts when these have stopped: {names}{more}."
    )
    return Blocked(Obstacle.VICTIMS, message)
