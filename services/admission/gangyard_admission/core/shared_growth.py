"""How the elastic gangs of SharedQueues grow: in turns, and by taking others' spare pods."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from gangyard.model.placement import Grow
from gangyard.model.workloads import PodSet
from gangyard_admission.core import books, grants
from gangyard_admission.core.booked_room import Applicant, Terms
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, Shed, Spare
from gangyard_admission.core.growth import growable
from gangyard_admission.core.lending import Bid
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room_victims import RoomVictims
from gangyard_admission.core.shared_demand import shared_usage
from gangyard_admission.core.shared_order import queues_in_order
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.shared_victims import shared_sweeps
from gangyard_admission.core.slots import SlotChanges
from gangyard_admission.core.victims import MAX_FUTILE_PREEMPTIONS, Need, Victims, rights_of

# In one turn a set grows by at most this part of its size, so large gangs need few turns.
_STEP_DIVISOR = 8


@dataclass(slots=True, eq=False)
class _Grower:
    """One pod set of a gang. It grows by `unit` pods at a time: a slice, or one."""

    entry: Entry
    leaf: SharedLeaf
    pod_set: PodSet

    @property
    def count(self) -> int:
        grant = self.entry.record.status.grant
        assert grant
        return next(part.count for part in grant.pod_sets if part.name == self.pod_set.name)

    @property
    def lacking(self) -> int:
        return grants.pods_wanted(self.entry.record, self.pod_set) - self.count

    @property
    def unit(self) -> int:
        topology = self.pod_set.topology
        return topology.slices[0].size if topology and topology.slices else 1

    def sizes(self) -> range:
        """The numbers of pods that it could gain, ascending."""
        return range(self.unit - self.count % self.unit, self.lacking + 1, self.unit)

    def usage(self, pods: int) -> Usage:
        return shared_usage(self.pod_set, pods)

    def within_share(self, sizes: range) -> range:
        def too_many(pods: int) -> bool:
            return not self.leaf.tree.is_within([self.leaf.branch], self.usage(pods))

        return sizes[: bisect_left(sizes, True, key=too_many)]

    def affordable(self, sizes: range) -> range:
        def too_many(pods: int) -> bool:
            return not books.can_start(self.leaf, self.usage(pods))

        return sizes[: bisect_left(sizes, True, key=too_many)]


class SharedGrowth:
    def __init__(self, registry: Registry, slots: SlotChanges) -> None:
        self._registry = registry
        self._slots = slots
        self._tree = registry.directory.shared

    def up_to_shares(self) -> Dialogue[None]:
        """Comes before a gang that would start beyond its queue's share."""
        self._registry.may_grow_to_share = False
        yield from self._take_turns(beyond_shares=False)

    def in_full(self) -> Dialogue[None]:
        yield from self._take_turns(beyond_shares=True)
        sharing = self._tree.sharing
        # One step at a time: the pods that are going may be all that anyone lacks.
        if self._any_going(self._tree.family.leaving) or not (sharing.preempt or sharing.reclaim):
            return
        growers, spares = self._growers(), sum(len(e.spares) for e in self._registry.elastic)
        while growers:
            grower = self._next(growers)
            if (yield from self._take_spare_pods(grower, spares)):
                return
            _drop(growers, grower)

    def _any_going(self, holders: Iterable[Entry]) -> bool:
        family = self._tree.family
        return any(each in family.leaving and each not in family.stuck for each in holders)

    def _growers(self) -> dict[SharedLeaf, list[_Grower]]:
        growers: dict[SharedLeaf, list[_Grower]] = {}
        for entry in growable(self._registry, shared=True):
            leaf, grant = entry.queue, entry.record.status.grant
            assert isinstance(leaf, SharedLeaf)
            assert grant
            for pod_set, _ in grants.parts_of(entry.record, grant):
                if pod_set.spare and (grower := _Grower(entry, leaf, pod_set)).sizes():
                    growers.setdefault(leaf, []).append(grower)
        for line in growers.values():
            line.sort(key=self._rank)
        if growers:
            self._tree.refresh()
        return growers

    def _rank(self, grower: _Grower) -> tuple[object, ...]:
        return self._registry.usage.growth_rank(grower.entry, self._tree.total)

    def _next(self, growers: dict[SharedLeaf, list[_Grower]]) -> _Grower:
        bids = {
            leaf: (first.usage(first.sizes()[0]), first.entry.order)
            for leaf, (first, *_) in growers.items()
        }
        return growers[next(queues_in_order(self._tree, bids))][0]

    def _take_turns(self, beyond_shares: bool) -> Dialogue[None]:
        growers = self._growers()
        while growers:
            grower = self._next(growers)
            sizes = grower.affordable(grower.sizes())
            sizes = grower.within_share(sizes) or (sizes if beyond_shares else range(0))
            if len(growers) > 1 or len(growers[grower.leaf]) > 1:
                sizes = sizes[: max(1, grower.count // grower.unit // _STEP_DIVISOR)]
            while sizes and (yield from self._is_refused(grower, sizes[-1])):
                sizes = sizes[: len(sizes) // 2]
            if sizes and (yield from self._grow(grower, sizes[-1])) and grower.sizes():
                growers[grower.leaf].sort(key=self._rank)
            elif (shed := grower.entry.last_shed) and self._any_going(shed.pods):
                return  # Those behind it would take what is free so far.
            else:
                _drop(growers, grower)

    def _is_refused(self, grower: _Grower, pods: int) -> Dialogue[bool]:
        bid = Bid(grower.leaf, grower.usage(pods), [grower.pod_set])
        objector = self._terms(grower, pods).objector
        return bool(objector or (yield from self._registry.lending.refusal(bid)))

    def _terms(self, grower: _Grower, pods: int) -> Terms:
        return Applicant(self._registry, grower.entry, grower.leaf).terms(grower.usage(pods))

    def _grow(self, grower: _Grower, pods: int) -> Dialogue[bool]:
        entry, before, more = grower.entry, grower.count, {grower.pod_set.name: pods}
        if where := (yield Grow(entry.reservation, more, self._terms(grower, pods).earmarks())):
            self._slots.grown(entry, where, more)
        if grower.count > before:
            entry.last_shed = None
        return grower.count > before

    def _take_spare_pods(self, grower: _Grower, spares: int) -> Dialogue[bool]:
        """Has others shed for it. It needs no claim: it is ahead of them when they have."""
        entry, sizes = grower.entry, grower.sizes()
        if rights_of(entry.record, grower.leaf) is None:
            return False
        # Whoever gets the room in its place, its takings must not go on for ever.
        last = entry.last_shed
        in_vain = last.in_vain + (spares >= last.spares_before) if last else 0
        if in_vain >= MAX_FUTILE_PREEMPTIONS or (yield from self._is_refused(grower, sizes[0])):
            return False
        victims = yield from self._victims(grower, sizes[0])
        if victims:
            # As many at once as it can have, to within a half: each round waits for pods to stop.
            sizes = grower.within_share(sizes) if _is_foreign(victims, grower) else sizes
            while len(sizes) > 1 and not (more := (yield from self._victims(grower, sizes[-1]))):
                sizes = sizes[: len(sizes) // 2]
            victims = more if len(sizes) > 1 and more else victims
            entry.last_shed = Shed(tuple(victims), spares, in_vain)
            self._slots.shed(victim for victim in victims if isinstance(victim, Spare))
        return bool(victims)

    def _victims(self, grower: _Grower, pods: int) -> Dialogue[Victims | None]:
        entry, leaf, usage = grower.entry, grower.leaf, grower.usage(pods)
        need = Need(entry, leaf, leaf.spec.preemption, usage, tuple(usage), for_room=True)
        grant = entry.record.status.grant
        assert grant
        for sweep in shared_sweeps(need, leaf, to_grow=True):
            gang = grants.gang_in_place(entry.record, grant, self._registry.directory)
            gang = self._terms(grower, pods).bind(gang)
            search = RoomVictims(gang, need, sweep, [], {grower.pod_set.name: pods})
            if found := (yield from search.run()):
                return found[0]
        return None


def _is_foreign(victims: Victims, grower: _Grower) -> bool:
    return any(victim.queue is not grower.leaf for victim in victims)


def _drop(growers: dict[SharedLeaf, list[_Grower]], grower: _Grower) -> None:
    growers[grower.leaf].remove(grower)
    if not growers[grower.leaf]:
        del growers[grower.leaf]
