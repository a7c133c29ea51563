"""A reservation as placement keeps it."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gangyard.model.devices import NO_SEAT, Seat
from gangyard.model.placement import Assignment, Gang, Placed, ReservationId
from gangyard.model.workloads import PodSet
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.loads import Load
from gangyard_placement.core.lodgers import Lodgers
from gangyard_placement.core.shapes import demand_of
from gangyard_placement.core.tile_homes import TileHomes

Cell = TypeVar("Cell")


class Slot(NamedTuple):
    pod_set: str
    rank: int


class FormerRoom:
    """Where the lost slots of a client's gang were, as admission's record may still have them.

    If placement restarts before the loss is stored, the gang is there again, and no pod would show
    that the room is in use. So it stays charged, as `load`, apart from what the gang has retaken.
    """

    __slots__ = ("load", "places")

    def __init__(self) -> None:
        self.places: set[tuple[Slot, str]] = set()
        self.load: Load = []

    def lift(self, ledger: Ledger) -> None:
        for demand, pods_on in self.load:
            ledger.charge(demand, pods_on, -1)
        self.load = []

    def recharge(self, hold: "Hold", ledger: Ledger) -> None:
        self.lift(ledger)
        for name in {slot.pod_set for slot, _ in self.places}:
            pods_on = Counter(node for slot, node in self.places if slot.pod_set == name)
            pods_on -= Counter(hold.node_of(s) for s in hold.unconfirmed if s.pod_set == name)
            demand = demand_of(hold.pod_sets[name].requests)
            self.load.append((demand, pods_on))
            ledger.charge(demand, pods_on)

    def nodes(self) -> set[str]:
        return {node for _, node in self.places}


class Hold:
    """`load` has, for each pod set, what one pod takes and the number of pods on each node.

    `replaces` names the reservations whose pods it waits for, if they are in its way.
    `counts` has the pods that each shrunk pod set needs. The slots that it has `dropped` for that
    still show in the assignment, and cost nothing. `missing` are lost and await repair.
    `refusals` has the ticks for which a node stays barred, because it refused a slot's pod.
    `strikes` has the ticks for which each refusal of a tiled slot still counts against it.
    Slots that are `astray` lie outside their required domain, and are lost once they are empty.
    A `retired` gang is being evicted, and gets no more slots. An `oversized` one may have slots
    beyond a pod set's maximum.
    """

    __slots__ = (
        "assignment",
        "astray",
        "committed",
        "counts",
        "dropped",
        "elastic",
        "former",
        "gang",
        "has_pods",
        "homes",
        "id",
        "idle",
        "load",
        "missing",
        "oversized",
        "pod_sets",
        "refusals",
        "replaces",
        "retired",
        "seats",
        "shedding",
        "stopping",
        "strikes",
        "unconfirmed",
    )

    def __init__(
        self, gang: Gang, placed: Placed, replaces: Collection[ReservationId], has_pods: bool
    ) -> None:
        self.id = gang.id
        self.gang = replace(gang, keep_clear=()) if gang.keep_clear else gang
        self.assignment = placed.nodes
        self.seats = placed.seats
        self.replaces = replaces
        self.has_pods = has_pods
        self.committed = False
        self.retired = self.stopping = False
        self.former = FormerRoom()
        self.homes = TileHomes()
        self.counts: dict[str, int] = {}
        self.dropped: set[Slot] = set()
        self.idle: dict[str, set[int]] = {}  # By pod set: ranks whose own pod is not expected.
        self.missing: set[Slot] = set()
        self.astray: set[Slot] = set()
        self.unconfirmed: set[Slot] = set()
        self.shedding: set[Slot] = set()
        self.refusals: dict[tuple[str, Slot], int] = {}
        self.strikes: list[tuple[Slot, int]] = []
        self.pod_sets: dict[str, PodSet] = {}
        self.load: Load = []
        self.elastic = self.oversized = False
        for pod_set in gang.pod_sets:
            self.pod_sets[pod_set.name] = pod_set
            nodes = placed.nodes.get(pod_set.name, ())
            self.load.append((demand_of(pod_set.requests), pods_on := _pods_by_node(nodes)))
            self.elastic |= pod_set.spare > 0
            self.oversized |= len(nodes) > pod_set.count + pod_set.spare
            if pods_on.pop("", 0):
                needed = enumerate(nodes[: pod_set.count])
                self.missing.update(Slot(pod_set.name, rank) for rank, node in needed if not node)

    @property
    def placed(self) -> Placed:
        return Placed(self.assignment, self.seats)

    @property
    def is_tiled(self) -> bool:
        return any(pod_set.tiling for pod_set in self.gang.pod_sets)

    def node_of(self, slot: Slot) -> str:
        return _cell(self.assignment.get(slot.pod_set, ()), slot.rank, "")

    def seat_of(self, slot: Slot) -> Seat:
        return _cell(self.seats.get(slot.pod_set, ()), slot.rank, NO_SEAT)

    def nodes(self) -> set[str]:
        nodes: set[str] = set()
        for _, pods_on in self.load:
            nodes.update(pods_on)
        return nodes

    def has(self, slot: Slot) -> bool:
        return bool(self.node_of(slot)) and slot not in self.dropped

    def is_spare(self, slot: Slot) -> bool:
        return slot.rank >= self.pod_sets[slot.pod_set].count

    def overflow(self) -> list[Slot]:
        """Its slots beyond the maximums, apart from those that are being shed."""
        slots = (
            Slot(name, rank)
            for name, pod_set in self.pod_sets.items()
            for rank in range(pod_set.count + pod_set.spare, len(self.assignment.get(name, ())))
        )
        return [slot for slot in slots if self.has(slot) and slot not in self.shedding]

    def is_open(self, slot: Slot) -> bool:
        """Whether a pod may be bound to this slot, which it has."""
        return slot not in self.unconfirmed and slot not in self.shedding

    def ranks(self, pod_set: str) -> list[int]:
        """The slots that it has."""
        ranks = [rank for rank, node in enumerate(self.assignment.get(pod_set, ())) if node]
        return [r for r in ranks if (pod_set, r) not in self.dropped] if self.dropped else ranks

    def slots(self) -> Iterator[Slot]:
        return (Slot(name, rank) for name in self.pod_sets for rank in self.ranks(name))

    def slots_on(self, nodes: Container[str]) -> list[Slot]:
        return [
            Slot(name, rank)
            for name, assigned in self.assignment.items()
            for rank, node in enumerate(assigned)
            if node and node in nodes and (name, rank) not in self.dropped
        ]

    def standing(self, without: Container[Slot] = ()) -> Assignment:
        """The assignment, with holes for these slots and the dropped ones."""
        return {
            name: tuple(
                "" if (name, rank) in self.dropped or (name, rank) in without else node
                for rank, node in enumerate(nodes)
            )
            for name, nodes in self.assignment.items()
        }

    def barred(self) -> set[str]:
        return {node for node, _ in self.refusals}

    def shrink(self, counts: Mapping[str, int]) -> None:
        """A tiled set keeps all its slots, as its units stay wired together until the release."""
        for name, count in counts.items():
            if (pod_set := self.pod_sets.get(name)) and not pod_set.tiling:
                most = max(pod_set.count + pod_set.spare, len(self.assignment.get(name, ())))
                if count < self.counts.get(name, most):
                    self.counts[name] = count

    def resize(self, pod_sets: Sequence[PodSet], ledger: Ledger) -> None:
        """Sets that it loses must have no slots."""
        self.charge(ledger, -1)
        loads = {name: self._pods_on(name) for name in self.pod_sets}
        pod_sets = tuple(
            replace(self.pod_sets[new.name], count=new.count, spare=new.spare, ranking=new.ranking)
            if loads.get(new.name)
            else new
            for new in pod_sets
        )
        self.gang = replace(self.gang, pod_sets=pod_sets)
        self.elastic = any(pod_set.spare for pod_set in pod_sets)
        self.pod_sets = names = {pod_set.name: pod_set for pod_set in pod_sets}
        self.load = [(demand_of(s.requests), loads.get(s.name, {})) for s in pod_sets]
        self.assignment = {name: self.assignment.get(name, ()) for name in names}
        self.seats = {name: seats for name, seats in self.seats.items() if name in names}
        self.counts = {name: count for name, count in self.counts.items() if name in names}
        self.shedding = {slot for slot in self.shedding if slot.pod_set in names}
        self.former.places = {place for place in self.former.places if place[0].pod_set in names}
        needed = (Slot(s.name, rank) for s in pod_sets for rank in range(s.count))
        self.missing = {slot for slot in needed if not self.node_of(slot)} - self.dropped
        self._write(dict.fromkeys(self.missing, ("", NO_SEAT)))
        self.oversized = True
        self.charge(ledger)
        self.former.recharge(self, ledger)

    def surplus(self, pod_set: str) -> int:
        """How many slots, lost ones included, it has yet to give up."""
        if pod_set not in self.counts:
            return 0
        lost = sum(slot.pod_set == pod_set for slot in self.missing)
        return max(0, sum(self._pods_on(pod_set).values()) + lost - self.counts[pod_set])

    def inherit(self, former: "Hold") -> None:
        """Keeps what a sync doesn't tell. Call before it is charged."""
        self.counts = former.counts
        self.inherit_doubts(former)
        for slot in former.dropped:
            if self.node_of(slot) == former.node_of(slot):
                self.missing.discard(slot)
                if self.has(slot):
                    self._count(slot, -1)
                self.dropped.add(slot)

    def inherit_doubts(self, former: "Hold") -> None:
        """What holds even if its counts have changed since."""
        self.refusals, self.homes = former.refusals, former.homes
        self.unconfirmed = {s for s in former.unconfirmed if self.node_of(s) == former.node_of(s)}

    def doubt(self, stored: Assignment, ledger: Ledger) -> None:
        """Its durable record has these nodes, and a restart would put it back there."""
        places = {
            (Slot(name, rank), node)
            for name in self.pod_sets
            for rank, node in enumerate(stored.get(name, ()))
            if node
        }
        self.unconfirmed.update(s for s in self.slots() if (s, self.node_of(s)) not in places)
        if not self.has_pods:
            self.former.places = {(s, node) for s, node in places if node != self.node_of(s)}
            self.former.recharge(self, ledger)

    def drop(self, slot: Slot, ledger: Ledger) -> None:
        """The gang needs the slot no more."""
        if self.has(slot):
            self._take_off(slot, ledger)
        self.missing.discard(slot)
        self.dropped.add(slot)

    def clear(self, slots: Collection[Slot], ledger: Ledger) -> None:
        """Leaves holes."""
        for slot in filter(self.has, slots):
            self._take_off(slot, ledger)
            if not self.is_spare(slot):
                self.missing.add(slot)
        self.shedding.difference_update(slots)
        self._write(dict.fromkeys(slots, ("", NO_SEAT)))

    def fill(self, spots: Mapping[Slot, tuple[str, Seat]], ledger: Ledger) -> None:
        self._write(spots)
        self.missing.difference_update(spots)
        self.unconfirmed.update(spots)
        ledger.tenancies.note(self.id, (node for node, _ in spots.values()))
        for slot in spots:
            self._count(slot, 1)
            self.charge_ranks(ledger, slot.pod_set, (slot.rank,), 1)

    def charge(self, ledger: Ledger, sign: int = 1) -> None:
        ledger.outdate(self)
        for index, pod_set in enumerate(self.gang.pod_sets):
            demand, pods_on = self.load[index]
            ledger.charge(demand, pods_on, sign)
            ledger.census.charge_slots(self.gang, pod_set, pods_on, sign)
            ledger.interiors.charge(self.id, pod_set, self._spots(pod_set.name), sign)

    def charge_seats(self, ledger: Ledger) -> None:
        """Doing it twice does no harm."""
        for pod_set in self.gang.pod_sets:
            ledger.interiors.charge(self.id, pod_set, self._spots(pod_set.name))

    def charge_ranks(self, ledger: Ledger, name: str, ranks: Sequence[int], sign: int) -> None:
        ledger.outdate(self)
        pod_set, nodes = self.pod_sets[name], self.assignment[name]
        pods_on = _pods_by_node(nodes[rank] for rank in ranks)
        ledger.charge(demand_of(pod_set.requests), pods_on, sign)
        ledger.census.charge_slots(self.gang, pod_set, pods_on, sign)
        ledger.interiors.charge(self.id, pod_set, self._spots(name, ranks), sign)

    def portion(self, name: ReservationId) -> "Portion | None":
        """What an id stands for in a list of victims."""
        if name.pod_set:
            slot = Slot(name.pod_set, name.rank)
            known = self.has(slot) and self.is_spare(slot)
            return Selection(self, name, {name.pod_set: [name.rank]}) if known else None
        if not (self.oversized or self.elastic):
            return self
        ranks = {
            pod_set: [r for r in self.ranks(pod_set) if not self.is_spare(Slot(pod_set, r))]
            for pod_set in self.assignment
        }
        # What a job is about to give up is no victim on its own.
        for slot in () if self.gang.by_client else self.overflow():
            ranks[slot.pod_set].append(slot.rank)
        return Selection(self, name, ranks)

    def _spots(
        self, pod_set: str, ranks: Sequence[int] | None = None
    ) -> Iterator[tuple[int, str, Seat]]:
        nodes, seats = self.assignment.get(pod_set, ()), self.seats.get(pod_set, ())
        for rank in self.ranks(pod_set) if ranks is None else ranks:
            yield rank, nodes[rank], _cell(seats, rank, NO_SEAT)

    def _pods_on(self, pod_set: str) -> dict[str, int]:
        return self.load[list(self.pod_sets).index(pod_set)][1]

    def _count(self, slot: Slot, step: int) -> None:
        pods_on, node = self._pods_on(slot.pod_set), self.node_of(slot)
        pods_on[node] = pods_on.get(node, 0) + step
        if not pods_on[node]:
            del pods_on[node]

    def _take_off(self, slot: Slot, ledger: Ledger) -> None:
        self.charge_ranks(ledger, slot.pod_set, (slot.rank,), -1)
        self._count(slot, -1)
        self.unconfirmed.discard(slot)
        self.astray.discard(slot)

    def _write(self, spots: Mapping[Slot, tuple[str, Seat]]) -> None:
        """Answers share these dicts, so they are replaced and never changed."""
        self.assignment, self.seats = dict(self.assignment), dict(self.seats)
        for name in sorted({slot.pod_set for slot in spots}):
            changes = {slot.rank: spot for slot, spot in spots.items() if slot.pod_set == name}
            ranks = range(max(len(self.assignment.get(name, ())), max(changes) + 1))
            slots = [Slot(name, rank) for rank in ranks]
            cells = [changes.get(s.rank) or (self.node_of(s), self.seat_of(s)) for s in slots]
            self.assignment[name] = tuple(node for node, _ in cells)
            self.seats[name] = tuple(seat for _, seat in cells)
            if all(seat == NO_SEAT for seat in self.seats[name]):
                del self.seats[name]


class Selection:
    """Some slots of an elastic gang. Valid until the reservation changes."""

    __slots__ = ("_hold", "_ranks", "id", "load")

    def __init__(self, hold: Hold, name: ReservationId, ranks: dict[str, list[int]]) -> None:
        self.id = name
        self._hold, self._ranks = hold, ranks
        self.load: Load = [
            (
                demand_of(hold.pod_sets[pod_set].requests),
                _pods_by_node(hold.assignment[pod_set][rank] for rank in chosen),
            )
            for pod_set, chosen in ranks.items()
        ]

    def charge(self, ledger: Ledger, sign: int = 1) -> None:
        for pod_set, ranks in self._ranks.items():
            self._hold.charge_ranks(ledger, pod_set, ranks, sign)


Portion = Hold | Selection | Lodgers


def ranks_by_set(slots: Iterable[Slot]) -> dict[str, list[int]]:
    ranks: dict[str, list[int]] = {}
    for slot in slots:
        ranks.setdefault(slot.pod_set, []).append(slot.rank)
    return ranks


def whole_id(name: ReservationId) -> ReservationId:
    return ReservationId(name.uid, name.attempt) if name.pod_set else name


def slot_id(hold: Hold, slot: Slot) -> ReservationId:
    return ReservationId(hold.id.uid, hold.id.attempt, *slot)


def _pods_by_node(nodes: Iterable[str]) -> dict[str, int]:
    """A Counter takes several times as long to make."""
    pods_on: dict[str, int] = {}
    for node in nodes:
        pods_on[node] = pods_on.get(node, 0) + 1
    return pods_on


def _cell(cells: Sequence[Cell], rank: int, empty: Cell) -> Cell:
    return cells[rank] if 0 <= rank < len(cells) else empty
