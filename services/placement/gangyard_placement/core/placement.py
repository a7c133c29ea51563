"""Placement's deterministic core: calls and events in, answers and binds out."""

from msgspec.structs import replace

from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.fingerprints import fingerprint
from gangyard.model.placement import (
    CapacityChange,
    Commit,
    Confirm,
    Fits,
    Grow,
    Placed,
    PlacementAnswer,
    PlacementCall,
    Release,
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
from gangyard_placement.core.consequences import Consequences
from gangyard_placement.core.effort import Effort
from gangyard_placement.core.gangs import Miss
from gangyard_placement.core.holds import Hold, Slot
from gangyard_placement.core.inspection import Inspector
from gangyard_placement.core.invariants import check_invariants
from gangyard_placement.core.leaving_out import LeavingOut
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.occupancy import Occupant
from gangyard_placement.core.pods import Bind, Pod, Removal
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.reservations import Reservations
from gangyard_placement.core.resizing import Resizer
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.rules import Census
from gangyard_placement.core.searches import Searches
from gangyard_placement.core.survey import unreserved_pods, unreserved_use


class PlacementCore:
    """Without `binds_pods` a client starts the work, and relies on keeping its lowest ranks."""

    _binder_type = Binder
    _consequences_type = Consequences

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
        self._binder = self._binder_type(cluster, ledger, roster, inspector, repairs, news)
        self._searches = Searches(cluster, ledger, self._holds, roster, news)
        self._effort = Effort(cluster, ledger, self._holds, repairs)
        self._reservations = Reservations(
            self._holds, cluster, ledger, roster, repairs, self._resizer, news, binds_pods
        )
        self._consequences = self._consequences_type(
            cluster,
            ledger,
            roster,
            self._allocations,
            inspector,
            repairs,
            self._resizer,
            self._binder,
            news,
            binds_pods,
        )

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

    def is_quick(self, call: PlacementCall) -> bool:
        """Whether `handle` is sure to return soon, if repairs are postponed."""
        return self._effort.is_quick(call)

    def postpone_repairs(self) -> None:
        """Calls and events then end where they would search for a damaged gang's nodes."""
        self._consequences.postpones_repairs = True

    def resume_repairs(self) -> bool:
        """Whether one was postponed. If so, `repair` must come before anything else."""
        self._consequences.postpones_repairs = False
        return self._consequences.owes_repairs

    def repair(self) -> None:
        self._consequences.owes_repairs = False
        self._consequences.settle()

    def reserve(self, call: Reserve) -> list[Placed | NoRoom]:
        if call.replacing:
            searches = [self._searches.search(gang) for gang in call.gangs]
            with LeavingOut(self._ledger, self._searches.portions(call.replacing), searches):
                answers = self._reserve_each(call)
        else:
            answers = self._reserve_each(call)
        self._consequences.settle()
        return answers

    def _reserve_each(self, call: Reserve) -> list[Placed | NoRoom]:
        answers: list[Placed | NoRoom] = []
        for gang in call.gangs:
            if hold := self._holds.get(gang.id):
                answers.append(hold.placed)
            else:
                search = self._searches.search(gang)
                found = search.place(self._ledger)
                if isinstance(found, Miss):
                    answers.append(search.explain(found, self._news.revision))
                    break
                self._reservations.begin(self._reservations.hold(gang, found, call.replacing))
                answers.append(found)
        return answers

    def commit(self, call: Commit) -> None:
        for hold in self._reservations.known(call.ids):
            hold.committed = True
            self._roster.stir(hold)
        self._consequences.settle()

    def confirm(self, call: Confirm) -> None:
        if hold := self._holds.get(call.id):
            self._repairs.confirm(hold, call.nodes)
            self._consequences.settle()

    def grow(self, call: Grow) -> Placed | None:
        if (hold := self._holds.get(call.id)) is None:
            return None
        self._resizer.grow(hold, call.more, self._searches.clearance(hold.gang, call.keep_clear))
        self._consequences.settle()
        return hold.placed

    def shed(self, call: Shed) -> None:
        for hold, slot in self._reservations.spare_slots(call.slots):
            self._resizer.shed(hold, slot)
        self._consequences.settle()

    def retire(self, call: Retire) -> None:
        for hold in self._reservations.known(call.ids):
            hold.retired = True
        for hold in self._reservations.known(call.stopping):
            hold.stopping = True
        if self._roster.lodgings.vacancies:
            self._roster.end_vacancies()
            self._consequences.settle()

    def release(self, call: Release) -> CapacityChange:
        gained: set[str] = set()
        for hold in self._reservations.known(call.ids):
            nodes = hold.nodes() | hold.former.nodes() if hold.former.places else hold.nodes()
            # A slot's pod may take over its whole charge, and then nothing is gained yet.
            before = self._ledger.snapshot(nodes) if self._roster.slots else None
            self._reservations.end(hold)
            gained |= nodes if before is None else self._ledger.relieved_since(before)
        self._consequences.gained(gained)
        spare: dict[Hold, dict[Slot, None]] = {}
        for hold, slot in self._reservations.spare_slots(call.ids):
            spare.setdefault(hold, {})[slot] = None
        for hold, slots in spare.items():
            self._resizer.release(hold, slots)
        self._roster.end_vacancies()
        self._consequences.settle()
        return self._news.take()

    def shrink(self, call: Shrink) -> CapacityChange:
        if hold := self._holds.get(call.id):
            hold.shrink(call.counts)
            self._resizer.shrinking[hold] = None
            self._consequences.settle()
        return self._news.take()

    def resize(self, call: Resize) -> CapacityChange:
        if hold := self._holds.get(call.gang.id):
            self._resizer.resize(hold, call.gang.pod_sets)
            self._consequences.settle()
        return self._news.take()

    def set_formations(self, call: SetFormations) -> CapacityChange:
        if self._cluster.set_formations(call.formations):
            self._news.reshaped()
        return self._news.take()

    def what_if(self, call: WhatIf) -> Fits | NoRoom:
        return self._searches.what_if(call)

    def sync(self, call: Sync) -> CapacityChange:
        self._cluster.weigh(call.packing_weights)
        self._cluster.set_formations(call.formations)
        former, damaged = dict(self._holds), list(self._repairs.queue)
        for ended in former.values():
            self._reservations.end(ended)
        reservations = {reservation.gang.id: reservation for reservation in call.reservations}
        # A sync doesn't say who replaces whom, and any uncommitted gang may be a preemptor.
        everyone = frozenset(reservations)
        for name, reservation in reservations.items():
            replaces = () if reservation.committed else everyone
            self._reservations.restore(reservation, former.get(name), replaces)
        for hold in self._reservations.known([*damaged, *reservations]):
            # A slot may have gone and come back since the record that the sync shows.
            if hold.missing or hold.unconfirmed:
                self._news.repairing(hold)
                self._repairs.enqueue(hold)
        self._roster.seat_bound()
        held = {node for hold in self._holds.values() for node in hold.nodes()}
        overbooked = filter(self._inspector.overbooking, held) if self._binds_pods else ()
        self._inspector.doubtful = set(overbooked)
        self._consequences.find_astray(self._holds.values())
        self._consequences.settle(held)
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
        self._consequences.gained(grown | reported.loosened)
        self._allocations.nodes_changed(changed)
        self._roster.stirred_nodes |= changed
        relabelled = {n for n in changed if n in former and former[n].labels != nodes[n].labels}
        tiled = [hold for hold in self._inspector.holds_on(relabelled) if hold.is_tiled]
        for hold in tiled:
            hold.homes.learn(hold.gang.pod_sets, hold.assignment, nodes)
        self._consequences.settle(
            changed
            | self._consequences.find_astray(self._holds.values() if trees_changed else tiled)
        )

    @property
    def census(self) -> Census:
        """For volumes and namespaces to be written into. Call `census_changed` afterwards."""
        return self._ledger.census

    def census_changed(self) -> None:
        self._consequences.settle()

    def update_pod(self, pod: Pod) -> None:
        place = self._roster.slot_of(pod.uid)
        self._roster.put(pod)
        self._consequences.settle(self._consequences.unfit_node(*place) if place else ())

    def update_allocation(self, allocation: Allocation) -> None:
        self._allocations.put(allocation)
        self._consequences.settle()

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
                suspects = self._consequences.find_astray([hold])
            suspects |= self._consequences.unfit_node(hold, slot)
        self._consequences.settle(suspects)

    def kubelet_refused(self, uid: str, message: str) -> None:
        """The pod has failed before it started."""
        place, occupant = self._roster.slot_of(uid), self._roster.occupants.get(uid)
        self._roster.remove(uid)
        if place and occupant and occupant.node:
            cause = f"the kubelet of {occupant.node} refused pod {occupant.pod.name}: {message}"
            self._repairs.refused(*place, cause)
        self._consequences.settle()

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
        self._consequences.settle()

    def bind_abandoned(self, uid: str, message: str) -> None:
        """The pod may still get bound, so it stays charged until it has been deleted."""
        if self.is_binding(uid) and (place := self._roster.slot_of(uid)):
            self._repairs.refused(*place, _unbound(self._roster.occupants[uid], message))
            self._consequences.settle()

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
        self._consequences.settle()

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


def _when_idle(node: Node | None) -> Node | None:
    """Without what its zone report says of the pods there."""
    if node is None or node.numa is None:
        return node
    zones = tuple(replace(zone, available={}) for zone in node.numa.zones)
    return replace(node, numa=replace(node.numa, zones=zones, fingerprint=""))


def _unbound(occupant: Occupant, message: str) -> str:
    return f"pod {occupant.pod.name} can't be bound to {occupant.node}: {message}"
