"""Placement's deterministic core: calls and events in, answers and binds out."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.fingerprints import fingerprint
from gangyard.model.placement import (
    CapacityChange,
    Commit,
    Confirm,
    Earmark,
    Fits,
    Gang,
    Grow,
    Placed,
    PlacementAnswer,
    PlacementCall,
    Release,
    Reservation,
    ReservationId,
    Reserve,
    Resize,
    Retire,
    SetFormations,
    Shed,
    Shrink,
    Sync,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.model.state import Survey
from gangyard.model.topology import Node, TopologyUpdate
from gangyard_placement.core.allocations import Allocation, Allocations
from gangyard_placement.core.binder import Binder
from gangyard_placement.core.capacity import measure
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.earmarks import Clearance
from gangyard_placement.core.gangs import GangSearch, Miss
from gangyard_placement.core.holds import Hold, LeavingOut, Portion, Slot, whole_id
from gangyard_placement.core.inspection import Inspector
from gangyard_placement.core.invariants import check_invariants
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.occupancy import Occupant
from gangyard_placement.core.pods import Bind, Pod, Removal
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.resizing import Resizer, next_ranks
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.rules import Census
from gangyard_placement.core.straying import slots_astray
from gangyard_placement.core.survey import unreserved_pods, unreserved_use
from gangyard_placement.core.victims import find_repair_victims, find_victims


class PlacementCore:
    """Without `binds_pods` a client starts the work, and relies on keeping its lowest ranks."""

    def __init__(self, binds_pods: bool = False) -> None:
        self._binds_pods = binds_pods
        self._cluster = cluster = Cluster()
        self._ledger = ledger = Ledger()
        self._holds: dict[ReservationId, Hold] = {}
        self._news = news = News(cluster, ledger)
        self._roster = roster = Roster(self._holds, ledger)
        self._allocations = Allocations(cluster.nodes, ledger, roster)
        inspector = Inspector(cluster.nodes, self._holds, ledger, roster, self._allocations)
        self._inspector = inspector
        self._repairs = repairs = Repairs(cluster, ledger, roster, news)
        self._resizer = Resizer(ledger, roster, inspector, repairs, news)
        self._binder = Binder(cluster, ledger, roster, inspector, repairs, news)

    def handle(self, call: PlacementCall) -> PlacementAnswer:
        match call:
            case Reserve():
                return self.reserve(call)
            case Release():
                return self.release(call)
            case Commit():
                self.commit(call)
            case WhatIf():
                return self.what_if(call)
            case Shrink():
                return self.shrink(call)
            case Resize():
                return self.resize(call)
            case Confirm():
                self.confirm(call)
            case Grow():
                return self.grow(call)
            case Shed():
                self.shed(call)
            case Retire():
                self.retire(call)
            case SetFormations():
                return self.set_formations(call)
            case Sync():
                return self.sync(call)
        return None

    def reserve(self, call: Reserve) -> list[Placed | NoRoom]:
        if call.replacing:
            only_room = all(self._search(gang).reads_only_room(self._ledger) for gang in call.gangs)
            with LeavingOut(self._ledger, self._portions(call.replacing), only_room):
                answers = self._reserve_each(call)
        else:
            answers = self._reserve_each(call)
        self._settle()
        return answers

    def _reserve_each(self, call: Reserve) -> list[Placed | NoRoom]:
        answers: list[Placed | NoRoom] = []
        for gang in call.gangs:
            if gang.id not in self._holds:
                search = self._search(gang)
                found = search.place(self._ledger)
                if isinstance(found, Miss):
                    answers.append(search.explain(found, self._news.revision))
                    break
                self._begin(self._hold(gang, found, call.replacing))
            answers.append(self._holds[gang.id].placed)
        return answers

    def commit(self, call: Commit) -> None:
        for hold in self._known(call.ids):
            hold.committed = True
            self._roster.stir(hold)
        self._settle()

    def confirm(self, call: Confirm) -> None:
        if hold := self._holds.get(call.id):
            self._repairs.confirm(hold, call.nodes)
            self._settle()

    def grow(self, call: Grow) -> Placed | None:
        if (hold := self._holds.get(call.id)) is None:
            return None
        self._resizer.grow(hold, call.more, self._clearance(hold.gang, call.keep_clear))
        self._settle()
        return hold.placed

    def shed(self, call: Shed) -> None:
        for hold, slot in self._spare_slots(call.slots):
            self._resizer.shed(hold, slot)
        self._settle()

    def retire(self, call: Retire) -> None:
        for hold in self._known(call.ids):
            hold.retired = True
        for hold in self._known(call.stopping):
            hold.stopping = True
        if self._roster.lodgings.vacancies:
            self._roster.end_vacancies()
            self._settle()

    def release(self, call: Release) -> CapacityChange:
        for hold in self._known(call.ids):
            nodes = hold.nodes() | hold.former.nodes()
            # A slot's pod may take over its whole charge, and then nothing is gained yet.
            before = self._ledger.snapshot(nodes) if self._roster.slots else None
            self._end(hold)
            self._gained(nodes if before is None else self._ledger.relieved_since(before))
        spare: dict[Hold, dict[Slot, None]] = {}
        for hold, slot in self._spare_slots(call.ids):
            spare.setdefault(hold, {})[slot] = None
        for hold, slots in spare.items():
            self._resizer.release(hold, slots)
        self._roster.end_vacancies()
        self._settle()
        return self._news.take()

    def shrink(self, call: Shrink) -> CapacityChange:
        if hold := self._holds.get(call.id):
            hold.shrink(call.counts)
            self._resizer.shrinking[hold] = None
            self._settle()
        return self._news.take()

    def resize(self, call: Resize) -> CapacityChange:
        if hold := self._holds.get(call.gang.id):
            self._resizer.resize(hold, call.gang.pod_sets)
            self._settle()
        return self._news.take()

    def set_formations(self, call: SetFormations) -> CapacityChange:
        if self._cluster.set_formations(call.formations):
            self._news.reshaped()
        return self._news.take()

    def what_if(self, call: WhatIf) -> Fits | NoRoom:
        if hold := self._holds.get(call.gang.id):
            empty = sorted(chain(hold.missing, *next_ranks(hold, call.more).values()))
            return self._what_if_filled(hold, empty, call) if empty else Fits(hold.assignment)
        gone = set(call.gone)
        candidates = self._portions([name for name in call.candidates if name not in gone])
        search = self._search(call.gang)
        only_room = bool(gone) and search.reads_only_room(self._ledger)
        with LeavingOut(self._ledger, self._portions(call.gone), only_room):
            return find_victims(search, self._ledger, candidates, self._news.revision)

    def _what_if_filled(self, hold: Hold, empty: list[Slot], call: WhatIf) -> Fits | NoRoom:
        ignored = {hold.id, *call.gone}
        gone = self._portions(name for name in call.gone if name != hold.id)
        candidates = self._portions(name for name in call.candidates if name not in ignored)
        # A repair heeds no earmark, so neither does the question about one.
        clearance = None if hold.missing else self._clearance(hold.gang, call.gang.keep_clear)
        search = GangSearch(self._cluster, hold.gang, hold.homes, clearance)
        hold.former.lift(self._ledger)
        try:
            return find_repair_victims(
                search, self._ledger, hold, empty, gone, candidates, self._news.revision
            )
        finally:
            hold.former.recharge(hold, self._ledger)

    def sync(self, call: Sync) -> CapacityChange:
        self._cluster.weigh(call.packing_weights)
        self._cluster.set_formations(call.formations)
        former, damaged = dict(self._holds), list(self._repairs.queue)
        for ended in former.values():
            self._end(ended)
        reservations = {reservation.gang.id: reservation for reservation in call.reservations}
        # A sync doesn't say who replaces whom, and any uncommitted gang may be a preemptor.
        everyone = frozenset(reservations)
        for name, reservation in reservations.items():
            self._restore(reservation, former.get(name), () if reservation.committed else everyone)
        for hold in self._known([*damaged, *reservations]):
            # A slot may have gone and come back since the record that the sync shows.
            if hold.missing or hold.unconfirmed:
                self._news.repairing(hold)
                self._repairs.enqueue(hold)
        self._roster.seat_bound()
        held = {node for hold in self._holds.values() for node in hold.nodes()}
        overbooked = filter(self._inspector.overbooking, held) if self._binds_pods else ()
        self._inspector.doubtful = set(overbooked)
        self._find_astray(self._holds.values())
        self._settle(held)
        # The caller may have lost any answer before this one, and the gains that it told of.
        self._news.reshaped()
        return self._news.take()

    def update_topology(self, update: TopologyUpdate) -> None:
        nodes = self._cluster.nodes
        former = {node.name: nodes[node.name] for node in update.nodes if node.name in nodes}
        changed, grown, trees_changed = self._cluster.apply(update)
        # Reports on zones come every few seconds, and help only where they show more room.
        if trees_changed or any(
            _when_idle(former.get(n)) != _when_idle(nodes.get(n)) or n not in nodes for n in changed
        ):
            self._news.reshaped()
            self._repairs.worth_trying = True
        reported = self._ledger.interiors.update(nodes, changed)
        for hold in self._inspector.holds_on(reported.new) if reported.new else ():
            hold.charge_seats(self._ledger)
        self._gained(grown | reported.loosened)
        self._allocations.nodes_changed(changed)
        self._roster.stirred_nodes |= changed
        relabelled = {n for n in changed if n in former and former[n].labels != nodes[n].labels}
        tiled = [hold for hold in self._inspector.holds_on(relabelled) if hold.is_tiled]
        for hold in tiled:
            hold.homes.learn(hold.gang.pod_sets, hold.assignment, nodes)
        self._settle(changed | self._find_astray(self._holds.values() if trees_changed else tiled))

    @property
    def census(self) -> Census:
        """For volumes and namespaces to be written into. Call `census_changed` afterwards."""
        return self._ledger.census

    def census_changed(self) -> None:
        self._settle()

    def update_pod(self, pod: Pod) -> None:
        place = self._roster.slot_of(pod.uid)
        self._roster.put(pod)
        self._settle(self._unfit_node(*place) if place else ())

    def update_allocation(self, allocation: Allocation) -> None:
        self._allocations.put(allocation)
        self._settle()

    def remove_pod(self, uid: str, succeeded: bool = False) -> None:
        """The pod has finished or is gone."""
        if not succeeded and self._roster.keep_vacant(uid):
            return
        place = self._roster.slot_of(uid)
        self._roster.remove(uid, succeeded)
        suspects: set[str] = set()
        if place:
            hold, slot = place
            # Of a gang that is split between domains, most pods may now be in another.
            if hold.astray and not (succeeded or hold.retired):
                suspects = self._find_astray([hold])
            suspects |= self._unfit_node(hold, slot)
        self._settle(suspects)

    def kubelet_refused(self, uid: str, message: str) -> None:
        """The pod has failed before it started."""
        place, occupant = self._roster.slot_of(uid), self._roster.occupants.get(uid)
        self._roster.remove(uid)
        if place and occupant and occupant.node:
            cause = f"the kubelet of {occupant.node} refused pod {occupant.pod.name}: {message}"
            self._repairs.refused(*place, cause)
        self._settle()

    def bind_refused(self, uid: str, message: str) -> None:
        if not self.is_binding(uid):
            return
        place, occupant = self._roster.slot_of(uid), self._roster.occupants[uid]
        self._roster.remove(uid)
        if place:
            self._repairs.refused(*place, _unbound(occupant, message))
        self._roster.put(occupant.pod)
        if occupant.dismissed:
            self._roster.dismiss(self._roster.occupants[uid], message)
        self._settle()

    def bind_abandoned(self, uid: str, message: str) -> None:
        """The pod may still get bound, so it stays charged until it has been deleted."""
        if self.is_binding(uid) and (place := self._roster.slot_of(uid)):
            self._repairs.refused(*place, _unbound(self._roster.occupants[uid], message))
            self._settle()

    def tick(self) -> None:
        """To be called at a steady pace. Bars on nodes and slots lapse after a number of ticks."""
        for hold in self._holds.values():
            if hold.refusals or hold.strikes:
                self._repairs.tick(hold)
        self._binder.tick()
        self._roster.end_vacancies(ticks=1)
        for claim, slots in self._roster.slots.items():
            if slots.free:
                slots.tick()
                self._roster.stirred_slots[claim] = slots
        self._settle()

    def take_binds(self) -> list[Bind]:
        binds, self._binder.binds = self._binder.binds, []
        return binds

    def take_removals(self) -> list[Removal]:
        removals, self._roster.removals = self._roster.removals, []
        return removals

    def is_binding(self, uid: str) -> bool:
        """Whether a bind was decided, and no pod event has shown its outcome yet."""
        return self._roster.is_binding(uid)

    def is_live(self, uid: str) -> bool:
        occupant = self._roster.occupants.get(uid)
        return bool(occupant and not occupant.pod.terminating)

    def node(self, name: str) -> Node | None:
        return self._cluster.nodes.get(name)

    def why_pending(self, uid: str) -> str:
        return self._binder.why_pending(uid)

    def take_capacity_change(self) -> CapacityChange | None:
        """What has happened since the last take, or the last call that was answered with it."""
        return self._news.take() if self._news.pending() else None

    def overview(self) -> CapacityChange:
        """A new watcher's first message. Drains nothing."""
        return self._news.overview()

    def measure(self, group: NodeGroup) -> GroupCapacity:
        return measure(self._cluster, self._ledger, group)

    def unreserved_use(self, resource: str) -> dict[str, int]:
        return unreserved_use(self._roster, self._allocations, resource)

    def fingerprints(self) -> dict[str, int]:
        return {str(h.id): fingerprint(h.assignment, h.committed) for h in self._holds.values()}

    def survey(self) -> Survey:
        pods = unreserved_pods(self._roster, self._allocations)
        return Survey(self._cluster.snapshot(), tuple(pods))

    def check_invariants(self) -> None:
        check_invariants(
            self._cluster,
            self._ledger,
            self._holds,
            self._roster,
            self._allocations,
            self._repairs,
            self._news,
        )

    def _search(self, gang: Gang) -> GangSearch:
        return GangSearch(self._cluster, gang, None, self._clearance(gang, gang.keep_clear))

    def _clearance(self, gang: Gang, earmarks: tuple[Earmark, ...]) -> Clearance | None:
        if not earmarks:
            return None
        return Clearance(self._cluster, self._ledger, self._holds, gang, earmarks)

    def _known(self, ids: Iterable[ReservationId]) -> list[Hold]:
        return list(dict.fromkeys(filter(None, map(self._holds.get, ids))))

    def _portions(self, ids: Iterable[ReservationId]) -> list[Portion]:
        get = self._holds.get
        return [
            portion
            for name in dict.fromkeys(ids)
            if (hold := get(name) or get(whole_id(name))) and (portion := self._portion(hold, name))
        ]

    def _portion(self, hold: Hold, name: ReservationId) -> Portion | None:
        if hold.pod_sets or name.pod_set:
            return hold.portion(name)
        return self._roster.lodgings.of(hold.gang)

    def _spare_slots(self, ids: Iterable[ReservationId]) -> Iterator[tuple[Hold, Slot]]:
        for name in ids:
            hold = self._holds.get(whole_id(name)) if name.pod_set else None
            slot = Slot(name.pod_set, name.rank)
            if hold and name.pod_set in hold.pod_sets and hold.is_spare(slot):
                yield hold, slot

    def _hold(self, gang: Gang, placed: Placed, replaces: Collection[ReservationId]) -> Hold:
        return Hold(gang, placed, replaces, has_pods=self._binds_pods and not gang.by_client)

    def _restore(
        self, reservation: Reservation, former: Hold | None, replaces: Collection[ReservationId]
    ) -> None:
        names = {pod_set.name for pod_set in reservation.gang.pod_sets}
        placed = Placed(
            {name: nodes for name, nodes in reservation.assignment.items() if name in names},
            {name: seats for name, seats in reservation.seats.items() if name in names},
        )
        hold = self._hold(reservation.gang, placed, replaces)
        # The pods of the slots that it gave up won't be back.
        if former and former.pod_sets == hold.pod_sets:
            hold.inherit(former)
        elif former:
            hold.inherit_doubts(former)
        hold.committed = reservation.committed
        hold.shrink(reservation.counts)
        self._begin(hold)
        if reservation.stored is not None:
            hold.doubt(reservation.stored, self._ledger)
        if hold.counts or hold.oversized:
            self._resizer.shrinking[hold] = None

    def _begin(self, hold: Hold) -> None:
        self._holds[hold.id] = hold
        self._ledger.tenancies.note(hold.id, hold.nodes())
        hold.homes.learn(hold.gang.pod_sets, hold.assignment, self._cluster.nodes)
        hold.charge(self._ledger)
        self._roster.reopen(hold)

    def _end(self, hold: Hold) -> None:
        del self._holds[hold.id]
        self._ledger.tenancies.forget(hold.id)
        hold.charge(self._ledger, -1)
        hold.former.lift(self._ledger)
        self._news.forget(hold.id)
        self._repairs.forget(hold)
        self._resizer.forget(hold)
        self._roster.reopen(hold)

    def _find_astray(self, holds: Iterable[Hold]) -> set[str]:
        """Returns their nodes. A client may be running in any slot, so its gang stays put."""
        nodes: set[str] = set()
        for hold in holds if self._binds_pods else ():
            if hold.has_pods:
                hold.astray = slots_astray(self._cluster, self._roster, hold)
                nodes.update(map(hold.node_of, hold.astray))
        return nodes

    def _gained(self, nodes: set[str]) -> None:
        self._news.gained(nodes)
        self._roster.stirred_nodes |= self._binder.awaited(nodes)
        self._repairs.worth_trying |= bool(nodes)

    def _unfit_node(self, hold: Hold, slot: Slot) -> set[str]:
        return {hold.node_of(slot)} if self._inspector.unfitness(hold, slot) else set()

    def _settle(self, suspects: Collection[str] = ()) -> None:
        """Draws all consequences, so that the next call sees only room that no repair can use."""
        roster, resizer = self._roster, self._resizer
        disturbed: set[str] = set()
        while suspects or roster.stirred_nodes or roster.stirred_slots or resizer.shrinking:
            roster.seat_bound()
            for slots in roster.stirred_slots.values():
                if slots.hold and (slots.hold.counts or slots.hold.oversized):
                    resizer.shrinking[slots.hold] = None
            self._gained(self._allocations.recount(roster.stirred_nodes))
            self._gained(resizer.drop_surplus())
            self._inspect({*suspects, *filter(self._inspector.is_troubled, roster.stirred_nodes)})
            nodes, claims = roster.stirred_nodes, list(roster.stirred_slots.values())
            roster.stirred_nodes, roster.stirred_slots, suspects = set(), {}, ()
            disturbed |= nodes
            self._binder.bind(nodes, claims)
        self._gained(roster.occupancy.take_relieved())
        resizer.report_vacated(disturbed)
        self._repairs.mend()
        if roster.stirred_slots or roster.stirred_nodes:
            self._settle()
        elif self._ledger.census.take_loosened():
            self._news.loosened()
            if self._repairs.queue:
                self._repairs.worth_trying = True
                self._settle()

    def _inspect(self, nodes: set[str]) -> None:
        if not nodes:
            return
        holds = self._inspector.holds_on(nodes)
        waiting = list(self._repairs.queue)
        for hold in holds:
            if causes := dict(self._inspector.losses(hold, nodes, holds)):
                self._repairs.lose(hold, causes)
        # Of gangs that are damaged together, the oldest is repaired first.
        queue = self._repairs.queue
        for hold in reversed(holds):
            if hold.id in queue and hold.id not in waiting:
                queue[hold.id] = queue.pop(hold.id)


def _when_idle(node: Node | None) -> Node | None:
    """Without what its zone report says of the pods there."""
    if node is None or node.numa is None:
        return node
    zones = tuple(replace(zone, available={}) for zone in node.numa.zones)
    return replace(node, numa=replace(node.numa, zones=zones, fingerprint=""))


def _unbound(occupant: Occupant, message: str) -> str:
    return f"pod {occupant.pod.name} can't be bound to {occupant.node}: {message}"
