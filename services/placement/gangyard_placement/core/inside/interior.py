"""One node that has zones or cards: who is inside it, and what that leaves."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from gangyard.model.devices import (
    BEST_EFFORT,
    MAX_ZONES,
    NUMA_POLICIES,
    Numa,
    Presence,
    Seat,
    Share,
)
from gangyard.model.resources import Resources
from gangyard.model.topology import Node
from gangyard_placement.core.inside import kubelet
from gangyard_placement.core.inside.cards import Cards, Pick, Use, rack_of
from gangyard_placement.core.inside.needs import Need, need_of
from gangyard_placement.core.inside.reports import Footprint, Reading
from gangyard_placement.core.inside.zones import Zones, machine_of

# A reservation, one of its pod sets, and a rank.
SlotKey = tuple[Hashable, str, int]


class Slot(NamedTuple):
    need: Need
    seat: Seat


class Resident(NamedTuple):
    """A pod on a node. `given` is the seat with which we bound it, if this process did."""

    requests: Resources
    presence: Presence
    slot: SlotKey | None
    given: Seat | None

    @property
    def need(self) -> Need:
        return need_of(self.requests, self.presence.anatomy)

    @property
    def seat(self) -> Seat:
        return self.given or self.presence.seat


class State(NamedTuple):
    """All that decides what fits. `opaque` zones are too many to predict a verdict for."""

    policy: str = ""
    zones: Zones | None = None
    cards: Cards | None = None
    opaque: bool = False


def has_interior(node: Node) -> bool:
    return bool(node.cards or (node.numa and node.numa.policy in NUMA_POLICIES))


class Interior:
    def __init__(self, node: Node, residents: Mapping[str, Resident]) -> None:
        self.slots: dict[SlotKey, Slot] = {}
        self.residents = dict(residents)
        self.footprints: dict[str, Footprint] = {}
        self.reading: Reading | None = None
        self.numa: Numa | None = None
        self.describe(node)

    def describe(self, node: Node) -> None:
        self._beneath_slots: tuple[list[str], Zones | None, Cards | None] | None = None
        self.cards = node.cards
        self._position_of = {card.id: position for position, card in enumerate(node.cards)}
        numa = node.numa if node.numa and node.numa.policy in NUMA_POLICIES else None
        known = numa and 0 < len(numa.zones) <= MAX_ZONES
        self.machine = machine_of(numa) if numa and known else None
        self.idle = State(
            numa.policy if numa else "",
            self.machine.zones({}) if self.machine else None,
            Cards(rack_of(node.cards), (Use(),) * len(node.cards)) if node.cards else None,
            bool(numa and len(numa.zones) > MAX_ZONES and numa.policy != BEST_EFFORT),
        )
        if numa != self.numa or (self.reading and self.reading.machine is not self.machine):
            self.numa, self.footprints = numa, {}
            for uid, resident in self.residents.items():
                self._trace(uid, resident)
            self._read_report()

    def put(self, uid: str, resident: Resident) -> None:
        self.residents[uid] = resident
        self._beneath_slots = None
        before = self.footprints.pop(uid, None)
        self._trace(uid, resident)
        if not (self.reading and self.reading.surplus) or self.footprints.get(uid) == before:
            return
        # It may be what the report showed before we knew of it, unless we bound it later.
        if resident.given is None or uid in self.reading.pods:
            self._read_report()

    def remove(self, uid: str) -> None:
        del self.residents[uid]
        self._beneath_slots = None
        self.footprints.pop(uid, None)

    def _trace(self, uid: str, resident: Resident) -> None:
        if self.machine and kubelet.is_concerned(self.machine, need := resident.need):
            load = self.machine.load_of(need, resident.seat)
            self.footprints[uid] = Footprint(need.total, load, resident.presence.admitted)

    def _read_report(self) -> None:
        machine, numa = self.machine, self.numa
        self.reading = Reading(machine, numa, self.footprints) if machine and numa else None

    def state(self) -> State:
        """With every slot in use. The pod of a slot that is left out is left out too."""
        residents = self.residents.items()
        staying = [uid for uid, r in residents if r.slot is None or r.slot in self.slots]
        if self._beneath_slots is None or self._beneath_slots[0] != staying:
            self._beneath_slots = staying, self.zones_with(staying), self.cards_with(staying)
        _, zones, cards = self._beneath_slots
        waiting = self.waiting(None) if self.slots else ()
        if zones and waiting:
            zones = _with_slots(zones, waiting)
        if cards and waiting:
            cards = cards.plus(self.picks(s for slot in waiting for s in slot.seat.shares))
        return State(self.idle.policy, zones, cards, self.idle.opaque)

    def waiting(self, without: SlotKey | None) -> list[Slot]:
        """The slots that have no pod, in an order that doesn't depend on when they were charged."""
        taken = {resident.slot for resident in self.residents.values()}
        slots = [slot for key, slot in self.slots.items() if key not in taken and key != without]
        return sorted(slots, key=lambda slot: (slot.seat.zones, slot.need.steps))

    def zones_with(self, uids: Collection[str]) -> Zones | None:
        if self.reading is None:
            return None
        return self.reading.zones({u: self.footprints[u] for u in uids if u in self.footprints})

    def cards_with(self, uids: Collection[str]) -> Cards | None:
        if self.idle.cards is None:
            return None
        shares = (share for uid in uids for share in self.residents[uid].seat.shares)
        return self.idle.cards.plus(self.picks(shares))

    def picks(self, shares: Iterable[Share]) -> list[Pick]:
        return [(self._position_of[s.card], s) for s in shares if s.card in self._position_of]

    def shares(self, picks: Iterable[Pick]) -> tuple[Share, ...]:
        return tuple(msgspec.structs.replace(share, card=self.cards[p].id) for p, share in picks)


class Directory(dict[str, Interior]):
    """The interiors by node. Call `cards_changed` when any node's cards have."""

    @cached_property
    def _by_card(self) -> dict[str, list[str]]:
        nodes: dict[str, list[str]] = {}
        for name, interior in self.items():
            for card in interior.cards:
                nodes.setdefault(card.id, []).append(name)
        return nodes

    def cards_changed(self) -> None:
        vars(self).pop("_by_card", None)

    def nodes_with(self, cards: Iterable[str]) -> set[str]:
        return {name for card in cards for name in self._by_card.get(card, ())}


def _with_slots(zones: Zones, slots: Iterable[Slot]) -> Zones:
    """A slot that has lost its seat, or never had one, is where the kubelet would put it."""
    machine, displaced = zones.machine, []
    for slot in slots:
        load = machine.load_of(slot.need, slot.seat)
        if slot.seat.zones and zones.holds(load):
            zones = zones.less(load)
        else:
            displaced.append((slot.need, load))
    for need, load in displaced:
        admitted = kubelet.admit(zones, need)
        zones = zones.less(admitted.load if admitted else load)
    return zones
