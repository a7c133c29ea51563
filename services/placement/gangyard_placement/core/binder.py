"""Decides when a reservation's pods are bound, and says why the others are not."""

from collections.abc import Mapping

from gangyard.model.resources import describe_resources
from gangyard.model.topology import Node
from gangyard_placement.core.eligibility import objection
from gangyard_placement.core.inspection import Inspector
from gangyard_placement.core.news import News
from gangyard_placement.core.occupancy import Occupant, beyond, dra_devices, shortage
from gangyard_placement.core.pods import Bind
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.shapes import demand_of
from gangyard_placement.core.slots import Slots


class Binder:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        roster: Roster,
        inspector: Inspector,
        repairs: Repairs,
        news: News,
    ) -> None:
        self.binds: list[Bind] = []
        self._nodes, self._roster, self._inspector = nodes, roster, inspector
        self._repairs, self._news = repairs, news
        # Pods that have a slot, and wait for other pods to leave its node.
        self._waiting_at: dict[str, dict[Occupant, Slots]] = {}

    def bind(self, nodes: set[str], claims: list[Slots]) -> None:
        """Looks again at these nodes and claims."""
        for node in sorted(nodes & self._waiting_at.keys()):
            for occupant, slots in self._waiting_at.pop(node).items():
                self._try_to_bind(occupant, slots)
        for node in nodes:
            if node in self._nodes and self._nodes[node].devices:
                self._check_devices(node)
        for slots in claims:
            if slots.hold and slots.hold.committed:
                for occupant in list(slots.seat_unbound(self._inspector.doubtful)):
                    self._try_to_bind(occupant, slots)
                for occupant in slots.stranded():
                    message = f"It is pinned to {occupant.pod.pin}, where it has no slot any more."
                    self._roster.dismiss(occupant, message)

    def why_pending(self, uid: str) -> str:
        """For a pod that makes a claim. Empty if it is being bound, or not ours to bind."""
        occupant = self._roster.occupants.get(uid)
        if not occupant or occupant.node or occupant.dismissed or not occupant.pod.claim:
            return ""
        claim = occupant.pod.claim
        slots = self._roster.slots[claim]
        if not (slots.hold and slots.owns(occupant.pod)):
            return (
                f"Its workload has no reservation {claim.reservation} "
                f"with a pod set {claim.pod_set!r}."
            )
        hold = slots.hold
        if hold.id in self._news.doomed:
            return f"Its gang is to be requeued: {self._news.doomed[hold.id]}."
        if not hold.committed:
            return "Its workload has not been admitted yet."
        if occupant.rank is not None:
            return f"It waits for other pods to leave node {slots.nodes[occupant.rank]}."
        if hold.missing or any(not hold.is_spare(slot) for slot in hold.unconfirmed):
            return "Its gang has lost a node, and waits to be repaired."
        count = len(slots.seated) + len(slots.free)
        return f"Its pod set has {count} slots at present, and none is free for it."

    def _check_devices(self, node: str) -> None:
        """Only an allocation shows what a pod's claims ask for. Classes may overlap."""
        for occupant in sorted(self._roster.occupancy.on(node), key=lambda each: each.pod.name):
            if place := self._roster.slot_of(occupant.pod.uid):
                hold, slot = place
                admitted = sum(dra_devices(hold.pod_sets[slot.pod_set].requests).values())
                if (taken := sum(occupant.devices.values())) > admitted:
                    cause = f"has claimed {taken} devices, and {admitted} were admitted"
                    self._repairs.doom(hold, f"pod {occupant.pod.name} {cause}")

    def _try_to_bind(self, occupant: Occupant, slots: Slots) -> None:
        hold, pod = slots.hold, occupant.pod
        if hold is None or occupant.rank is None or occupant.node:
            return
        # The gang is about to be evicted, and more pods would only have to be stopped again.
        if hold.id in self._news.doomed:
            return
        slot, name = slots.slot(occupant.rank), slots.nodes[occupant.rank]
        unbindable, demand = f"pod {pod.name} can't be bound", demand_of(pod.requests)
        if pod.pinned:
            demand = dra_devices(slots.admitted) | demand
        if excess := beyond(demand, slots.admitted):
            cause = f"it asks for {describe_resources(excess)} more than was admitted"
            self._repairs.doom(hold, f"{unbindable}: {cause}")
        elif cause := self._inspector.unfitness(hold, slot):
            self._repairs.lose(hold, {slot: cause})
        elif cause := objection(self._nodes[name], pod.constraint):
            self._repairs.refused(hold, slot, f"{unbindable}: node {name} {cause}")
        elif not shortage(self._nodes[name], demand, self._roster.occupancy.on(name)):
            self._roster.occupy(occupant, name)
            self.binds.append(
                Bind(pod.uid, hold.gang.namespace, pod.name, name, hold.gang.trace, pod.pinned)
            )
        elif short := shortage(
            self._nodes[name],
            demand,
            (other for other in self._roster.occupancy.on(name) if self._roster.stays(other, hold)),
        ):
            self._repairs.lose(hold, {slot: f"node {name} is short of {describe_resources(short)}"})
        else:
            self._waiting_at.setdefault(name, {})[occupant] = slots
