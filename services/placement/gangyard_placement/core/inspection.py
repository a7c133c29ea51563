"""Finds the slots that their nodes can't honour any more."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from gangyard.model.placement import ReservationId
from gangyard.model.resources import Resources, describe_resources
from gangyard.model.topology import Node
from gangyard_placement.core.allocations import Allocations
from gangyard_placement.core.eligibility import constraint_of, objection
from gangyard_placement.core.holds import Hold, Slot, slot_id
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.occupancy import beyond
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.shapes import demand_of


class Inspector:
    """`doubtful` are the nodes that a sync left overbooked.

    A slot there may be one that its gang gave up before placement restarted, so it is the first to
    be freed and the last to be filled, and takes no room from another gang.
    """

    def __init__(
        self,
        nodes: Mapping[str, Node],
        holds: Mapping[ReservationId, Hold],
        ledger: Ledger,
        roster: Roster,
        allocations: Allocations,
    ) -> None:
        self._allocations = allocations
        self.doubtful: set[str] = set()
        self._nodes, self._holds, self._ledger, self._roster = nodes, holds, ledger, roster

    def overbooking(self, name: str) -> Resources:
        used = {resource: on.get(name, 0) for resource, on in self._ledger.used.items()}
        return beyond(used, self._nodes[name].allocatable if name in self._nodes else {})

    def is_troubled(self, name: str) -> bool:
        """Whether a slot could be lost there because pods have come or gone."""
        node = self._nodes.get(name)
        return not (node and node.ready) or bool(self.overbooking(name))

    def holds_on(self, names: Collection[str]) -> list[Hold]:
        """The youngest first, as it is they that give way on a node that has become too small."""
        return [
            hold
            for hold in map(self._holds.__getitem__, self._ledger.tenancies.on(names))
            if any(not pods_on.keys().isdisjoint(names) for _, pods_on in hold.load)
        ]

    def losses(
        self, hold: Hold, names: Collection[str], neighbours: list[Hold]
    ) -> Iterator[tuple[Slot, str]]:
        """Its lost slots on these nodes, each with the cause. `neighbours` are all holds there."""
        excess: dict[str, Counter[str]] = {}
        for slot in reversed(hold.slots_on(names)):
            name = hold.node_of(slot)
            if slot in hold.shedding:
                continue
            if cause := self.unfitness(hold, slot):
                yield slot, cause
            elif hold.has_pods and not self._roster.pod_in(hold, slot):
                if name not in excess:
                    excess[name] = self._lasting_excess(hold, name, neighbours)
                demand = demand_of(hold.pod_sets[slot.pod_set].requests)
                if short := {
                    r: min(excess[name][r], n) for r, n in demand.items() if excess[name][r]
                }:
                    excess[name] -= Counter(demand)
                    yield slot, f"node {name} is short of {describe_resources(short)}"

    def unfitness(self, hold: Hold, slot: Slot) -> str:
        """Why the slot is lost, whatever else is on its node."""
        name = hold.node_of(slot)
        if (node := self._nodes.get(name)) is None:
            return f"node {name} is gone"
        occupant = self._roster.pod_in(hold, slot)
        if occupant or not hold.has_pods:
            kept = node.ready or (occupant and not occupant.pod.terminating)
            return "" if kept else f"node {name} is not ready"
        if (name, slot) in hold.refusals:
            return f"node {name} has refused its pod"
        if slot in hold.astray:
            return f"node {name} is no longer in the required domain"
        cause = objection(node, constraint_of(hold.pod_sets[slot.pod_set]))
        return cause and f"node {name} {cause}"

    def _lasting_excess(self, hold: Hold, name: str, neighbours: list[Hold]) -> Counter[str]:
        """By how much the node is overbooked, apart from what this reservation may wait out."""
        excess = Counter(self.overbooking(name)) - Counter(self._allocations.unused.get(name))
        if not excess:
            return excess
        for occupant in self._roster.occupancy.on(name):
            if not self._roster.stays(occupant, hold):
                excess -= Counter(occupant.charged)
        here = [other for other in neighbours if any(name in pods_on for _, pods_on in other.load)]
        for other in here:
            for slot in other.slots_on((name,)):
                if slot in other.shedding or self._gives_way(other, slot, hold, here):
                    excess -= Counter(demand_of(other.pod_sets[slot.pod_set].requests))
        return excess

    def _gives_way(self, other: Hold, slot: Slot, hold: Hold, here: list[Hold]) -> bool:
        """A preemptor and its victim have the same room, which nobody need count twice."""
        if other is hold:
            return False
        names = other.id, slot_id(other, slot)
        if any(name in each.replaces for each in here if each is not other for name in names):
            return True
        preempts = any(name.uid == hold.id.uid for name in other.replaces)
        doubted = other.has_pods and other.node_of(slot) in self.doubtful
        return (preempts or doubted) and not self._roster.pod_in(other, slot)
