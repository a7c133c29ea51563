"""Keeps placement's reservations the same as admission's records, and takes in its news."""

from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from gangyard.model.placement import (
    Assignment,
    CapacityChange,
    Release,
    Reservation,
    ReservationId,
    Reserve,
    SetFormations,
    Sync,
)
from gangyard.model.reasons import NoRoom
from gangyard.model.tiling import Formation
from gangyard.model.workloads import EvictionCause, Grant, State, in_grace
from gangyard_admission.core import books, grants
from gangyard_admission.core.booked_room import clear_of_bookings
from gangyard_admission.core.checks import all_passed
from gangyard_admission.core.dialogue import PAUSE, Dialogue, LongDialogue, pausing
from gangyard_admission.core.entry import Entry, Spare, gang_of
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.policy_changes import PolicyChanges
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.review import review
from gangyard_admission.core.slots import revised
from gangyard_admission.core.timeline import Timeline


class Link:
    def __init__(self, registry: Registry, life: Lifecycle, policy: PolicyChanges) -> None:
        self.synced = False
        self.trusts_claims = False
        self.timeline = Timeline(registry)
        self._registry = registry
        self._life = life
        self._policy = policy
        self._revision = 0
        self._syncs = 0
        self._formations: tuple[Formation, ...] = ()

    @property
    def has_work(self) -> bool:
        return not self.synced or bool(
            self._registry.outbox
            or self._policy
            or self._life.unreviewed
            or self._life.to_place_again
        )

    def refresh(self) -> None:
        """As `follow_policy`, without a pause."""
        if self._policy:
            deque(self._settle_policy(), maxlen=0)

    def follow_policy(self) -> LongDialogue[None]:
        """Acts on the policy that has changed."""
        if self._policy:
            yield from pausing(self._settle_policy())

    def _settle_policy(self) -> Iterator[None]:
        shaken = yield from self._policy.settle()
        self._life.unreviewed |= dict.fromkeys(shaken)

    def set_formations(self, formations: tuple[Formation, ...]) -> None:
        if formations != self._formations:
            self._formations = formations
            self._registry.outbox.formations = SetFormations(formations)

    def catch_up(self) -> LongDialogue[None]:
        if self._policy:
            yield from self.follow_policy()
        if self._life.unreviewed:
            review(self._registry, self._life)
        if not self.synced:
            yield from self._sync()
        for call in self._registry.outbox.take():
            if change := (yield call):
                self.capacity_changed(change)
        while self._life.to_place_again:
            entry = next(iter(self._life.to_place_again))
            yield from self._admit_on_narrower_nodes(entry)
            del self._life.to_place_again[entry]

    def move(self, entry: Entry) -> Dialogue[Grant | NoRoom]:
        """Gives up its room, in which nothing runs yet, and takes the best that is free."""
        registry, grant = self._registry, entry.record.status.grant
        assert grant
        queue = books.queue_of(entry)
        gang = grants.gang_to_place(
            entry.record, entry.reservation, grant, queue, registry.directory
        )
        gang = clear_of_bookings(registry, entry, gang)
        change = yield Release((gang.id,))
        [answer] = yield Reserve((gang,))
        self.capacity_changed(change)
        return answer if isinstance(answer, NoRoom) else grants.placed(grant, answer)

    def _admit_on_narrower_nodes(self, entry: Entry) -> Dialogue[None]:
        if entry.state is not State.RESERVED or not all_passed(entry.record.status.checks):
            return
        moved = yield from self.move(entry)
        grant = entry.record.status.grant
        if isinstance(moved, NoRoom) and grant and grant.adoption:
            self._life.requeue(entry)
        elif isinstance(moved, NoRoom):
            message = f"Its admission checks select nodes that have no room. {moved.explain()}"
            self._life.fail(entry, EvictionCause.ADMISSION_CHECK, message)
        else:
            deferred = not grants.assignment_of(moved)
            self._life.admit(entry, moved if deferred else replace(moved, adoption=None))

    def capacity_changed(self, change: CapacityChange) -> None:
        registry = self._registry
        # The answer to a call can overtake an event.
        if change.revision >= self._revision:
            self._revision = change.revision
            self._policy.set_trees(change.trees)
            if change.reshaped:
                self._policy.set_total(change.total)
                registry.reconsider()
        registry.parking.room_changed(change, registry.now)
        registry.bookings.room_changed(change, registry.now)
        if change.reshaped or change.loosened or change.largest_free:
            registry.may_grow = registry.may_grow_to_share = True
        registry.claims_affected |= bool(
            registry.claims and (change.reshaped or change.largest_free)
        )
        for damage in change.damaged:
            entry = registry.entries.get(damage.id.uid)
            if entry is None or entry.reservation != damage.id:
                continue
            if damage.repair is None:
                message = f"Its gang can't be kept whole: {damage.message}."
                self._life.fail(entry, EvictionCause.NODE_FAILURES, message)
            elif change.revision >= entry.news_revision:
                entry.news_revision = change.revision
                self._life.slots.repair(entry, damage.repair, damage.missing)
        if change.vacated:
            self._life.slots.vacate(filter(None, map(self._spare, change.vacated)))

    def _spare(self, slot: ReservationId) -> Spare | None:
        entry = self._registry.entries.get(slot.uid)
        spare = entry.spares.get((slot.pod_set, slot.rank)) if entry else None
        return spare if spare and spare.reservation == slot else None

    def _sync(self) -> LongDialogue[None]:
        registry = self._registry
        registry.outbox.take()
        unproved = () if self.trusts_claims else registry.claims
        holders = [entry for entry in registry.holders if entry not in unproved]
        holders.sort(key=_damaged_at)
        reservations = []
        for entry in holders:
            reservations.append(self._reservation(entry))
            yield PAUSE
        self._syncs += 1
        change = yield Sync(
            tuple(reservations),
            packing_weights=registry.settings.packing_weights,
            formations=self._formations,
            number=self._syncs,
        )
        self._revision = change.revision
        for entry in holders:
            entry.news_revision = change.revision
            if entry.state is State.EVICTING or in_grace(entry.record.status):
                registry.outbox.retirements.append(entry.reservation)
            if entry.state is State.EVICTING:
                registry.outbox.stops.append(entry.reservation)
            if entry.state is State.ADMITTED and entry.state_is_durable and revised(entry.durable):
                self._life.slots.recorded(entry)
        self.capacity_changed(replace(change, reshaped=True))
        # Claims are placed anew, and must not be put on what is booked.
        if registry.claims and registry.bookings.unproven:
            self.refresh()
            self.timeline.restore()
        for claim in sorted(registry.claims, key=lambda claim: (claim.reserved_at, claim.order)):
            yield from self._place_again(claim)
            if self.trusts_claims and claim.queue:
                self._pause_again(claim)
        registry.claims_affected = True
        self.synced = True
        if not registry.alarms.in_service:
            registry.enter_service()

    def _pause_again(self, claim: Entry) -> None:
        """The queues that paused when it was filed, for what is left of that pause."""
        losers = map(books.queue_of, self._life.victims_of(claim))
        for queue in (*(each for each in losers if each.strict), books.queue_of(claim)):
            self._registry.agenda.pause(queue, claim.reserved_at)

    def _reservation(self, entry: Entry) -> Reservation:
        grant, durable = entry.record.status.grant, entry.durable
        assert grant
        started = durable.state in (State.ADMITTED, State.EVICTING)
        committed = started and durable.attempt == entry.record.status.attempt
        return Reservation(
            grants.gang_in_place(entry.record, grant, self._registry.directory),
            grants.assignment_of(grant),
            committed=committed,
            counts=grants.shrunk_counts(entry.record),
            seats={part.name: part.seats for part in grant.pod_sets if part.seats},
            stored=_stored_nodes(grant, durable.grant if committed else None),
        )

    def _place_again(self, claim: Entry) -> Dialogue[None]:
        """A stored claim may have been given up for a later grant, so its room is proved anew."""
        registry, grant = self._registry, claim.record.status.grant
        assert grant
        gang = grants.gang_to_place(
            claim.record, claim.reservation, grant, books.queue_of(claim), registry.directory
        )
        replacing = tuple(victim.reservation for victim in self._life.victims_of(claim))
        [answer] = yield Reserve((clear_of_bookings(registry, claim, gang),), replacing)
        if isinstance(answer, NoRoom):
            self._life.drop_claim(claim)
            return
        if grants.placed(grant, answer) != grant:
            registry.set_status(claim, grant=grants.placed(grant, answer))
        # After a restart, nobody is marked.
        unmarked = [v for v in self._life.victims_of(claim) if not (v.doomed_by or v.told_to_stop)]
        for victim in unmarked:
            victim.doomed_by = claim
        for holder in dict.fromkeys(map(gang_of, unmarked)):
            registry.refile(holder)


def _stored_nodes(grant: Grant, stored: Grant | None) -> Assignment | None:
    """None unless a repair or a change of size has yet to become durable."""
    if not grant.revision or (
        stored and grants.assignment_of(stored) == grants.assignment_of(grant)
    ):
        return None
    # A slot that was shed and has gone is the preemptor's, whatever the record says.
    return {
        part.name: tuple(
            "" if rank in part.shedding else node for rank, node in enumerate(part.nodes)
        )
        for part in (stored.pod_sets if stored else ())
    }


def _damaged_at(entry: Entry) -> int:
    """Placement repairs in the order of the sync."""
    grant = entry.record.status.grant
    return grant.damaged_at or 0 if grant else 0
