"""Spare pods: given from the quota and room that no waiting gang can use, and taken for repairs."""

from bisect import bisect_left
from contextlib import ExitStack

from gangyard.model.placement import Grow
from gangyard.model.workloads import PodSetGrant
from gangyard_admission.core import books, grants
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, Spare, Tenure
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room_victims import pick
from gangyard_admission.core.slots import SlotChanges


def may_grow(registry: Registry) -> bool:
    return bool(registry.may_grow and registry.elastic) and not registry.blocked_by_pods


def grow(registry: Registry, slots: SlotChanges) -> Dialogue[None]:
    """By priority and age, each gang takes all that it can."""
    registry.may_grow = False
    for entry in sorted(registry.damaged, key=lambda entry: entry.order):
        yield from _shed_for_repair(registry, slots, entry)
    # A plan names its victims by rank, so their gangs must not get those ranks back meanwhile.
    planned_on = {victim.uid for claim in registry.claims for victim in claim.record.status.victims}
    for entry in sorted(registry.elastic, key=lambda entry: entry.order):
        queue = books.queue_of(entry)
        if entry.record.uid in planned_on or not _is_settled(registry, entry, queue):
            continue
        more = _affordable(entry, queue)
        if more and (where := (yield Grow(entry.reservation, more))):
            before = entry.record
            slots.grown(entry, where, more)
            if entry.record is not before and (queue.family.reclaims or queue.family.has_choices):
                registry.wake_times.stir(queue, registry.now)


def _shed_for_repair(registry: Registry, slots: SlotChanges, entry: Entry) -> Dialogue[None]:
    """Placement gives it the room first, so it needs no claim. Its own spare pods go first."""
    queue, grant = books.queue_of(entry), entry.record.status.grant
    assert grant
    spares = [s for s in queue.spares if isinstance(s, Spare) and s.priority <= entry.priority]
    if not spares or entry.tenure is not Tenure.HOLDS:
        return
    spares.sort(key=lambda s: (s.gang is not entry, s.priority, -s.reserved_at, s.order, -s.rank))
    gang = grants.gang_in_place(entry.record, grant, registry.directory)
    picked = yield from pick(gang, registry.leaving_in_time(), spares)
    slots.shed(spare for spare in picked or () if isinstance(spare, Spare))


def _is_settled(registry: Registry, entry: Entry, queue: Queue) -> bool:
    grant = entry.record.status.grant
    return (
        entry.tenure is Tenure.HOLDS
        and grant is not None
        and grant.damaged_at is None
        and grant.shed_by is None
        and registry.route(entry.local_key) is queue
        and not registry.wake_times.is_about_to_wake(queue.family)
        # Another queue's strict head keeps borrowers off its quota.
        and all(other is queue for other in queue.family.resting)
    )


def _affordable(entry: Entry, queue: Queue) -> dict[str, int]:
    record, grant = entry.record, entry.record.status.grant
    assert grant
    more = {}
    with ExitStack() as earlier_sets:
        for pod_set, part in grants.parts_of(record, grant):
            if not part.nodes or not pod_set.spare:
                continue
            wanted = grants.pods_wanted(record, pod_set) - part.count
            if count := _most(queue, part, wanted):
                more[part.name] = count
                earlier_sets.enter_context(books.assuming(queue, grants.pods_usage(part, count)))
    return more


def _most(queue: Queue, part: PodSetGrant, wanted: int) -> int:
    def too_many(count: int) -> bool:
        return not books.can_start(queue, grants.pods_usage(part, count))

    return bisect_left(range(1, wanted + 1), True, key=too_many)
