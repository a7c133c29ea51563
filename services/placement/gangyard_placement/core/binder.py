"""Decides when a reservation's pods are bound, and says why the others are not."""

from dataclasses import dataclass

from msgspec import structs

from gangyard.model.resources import describe_resources
from gangyard.model.topology import Node
from gangyard_placement.core.checks import Unfit, Wait, check_pod
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.eligibility import Constraint, objection
from gangyard_placement.core.inspection import Inspector
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.occupancy import Occupant, beyond, dra_devices
from gangyard_placement.core.pods import Bind
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.shapes import demand_of
from gangyard_placement.core.slots import Slots

# The pod that it waits for may be one that its job creates only once this one runs.
PATIENCE_TICKS = 4


@dataclass(slots=True)
class _Waiter:
    """A pod that has a slot, and can't be bound yet."""

    slots: Slots
    wait: Wait
    ticks: int


class Binder:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        roster: Roster,
        inspector: Inspector,
        repairs: Repairs,
        news: News,
    ) -> None:
        self.binds: list[Bind] = []
        self._cluster, self._nodes, self._ledger = cluster, cluster.nodes, ledger
        self._roster, self._inspector = roster, inspector
        self._repairs, self._news = repairs, news
        self._waiters: dict[Occupant, _Waiter] = {}
        self._waiting_at: dict[str, dict[Occupant, None]] = {}

    def awaited(self, nodes: set[str]) -> set[str]:
        return self._waiting_at.keys() & nodes

    def tick(self) -> None:
        for waiter in self._waiters.values():
            waiter.ticks = 0 if waiter.wait.sure else waiter.ticks + 1
        self._roster.stirred_nodes.update(self._waiting_at)

    def bind(self, nodes: set[str], claims: list[Slots]) -> None:
        """Looks again at these nodes and claims."""
        for node in sorted(nodes & self._waiting_at.keys()):
            for occupant in self._waiting_at.pop(node, ()):
                if waiter := self._waiters.pop(occupant, None):
                    self._try_to_bind(occupant, waiter.slots, waiter.ticks)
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
                for occupant in () if slots.hold.retired else slots.unreserved():
                    message = f"It runs on {occupant.node}, where it has no slot."
                    self._roster.dismiss(occupant, message)

    def why_pending(self, uid: str) -> str:
        """For a pod that makes a claim. Empty if it is being bound, or not ours to bind."""
        occupant = self._roster.occupants.get(uid)
        if not occupant or occupant.node or occupant.dismissed or not occupant.pod.claim:
            return ""
        claim = occupant.pod.claim
        slots = self._roster.slots[claim]
        if not (slots.hold and slots.owns(occupant.pod)):
            return slots.exclusion(self._roster.hold_of(claim), occupant.pod)
        hold = slots.hold
        if hold.id in self._news.doomed:
            return f"Its gang is to be requeued: {self._news.doomed[hold.id]}."
        if hold.stopping:
            return "Its workload is being evicted."
        if not hold.committed:
            return "Its workload has not been admitted yet."
        if occupant.rank is not None and (waiter := self._waiters.get(occupant)):
            return f"It waits for node {slots.nodes[occupant.rank]}: {waiter.wait.cause}."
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
                    slots = self._roster.slots_for(hold, slot.pod_set)
                    if slots and slots.doubts(occupant.pod):
                        self._roster.dismiss(occupant, f"It {cause}.")
                    else:
                        self._repairs.doom(hold, f"pod {occupant.pod.name} {cause}")

    def _try_to_bind(self, occupant: Occupant, slots: Slots, ticks: int = 0) -> None:
        hold, pod = slots.hold, occupant.pod
        if hold is None or occupant.rank is None or occupant.node:
            return
        # The gang is about to be evicted, and more pods would only have to be stopped again.
        # One that its job creates late could also outlast the gang's release.
        if hold.stopping or hold.id in self._news.doomed:
            return
        slot, name = slots.slot(occupant.rank), slots.nodes[occupant.rank]
        unbindable, demand = f"pod {pod.name} can't be bound", demand_of(pod.requests)
        if pod.pinned:
            demand = dra_devices(slots.admitted) | demand
        if excess := beyond(demand, slots.admitted):
            cause = f"it asks for {describe_resources(excess)} more than was admitted"
            self._repairs.doom(hold, f"{unbindable}: {cause}")
            return
        if cause := self._inspector.unfitness(hold, slot):
            self._repairs.lose(hold, {slot: cause})
            return
        tiled, node = hold.pod_sets[slot.pod_set].tiling, self._nodes[name]
        # Wiring a unit together labels its nodes, and its pods may be seen before those labels.
        if tiled and ticks < PATIENCE_TICKS and (cause := _lacking_label(node, pod.constraint)):
            self._wait(occupant, slots, Wait(f"it {cause}", frozenset((name,)), sure=False), ticks)
            return
        if slots.doubts(pod) and (cause := objection(node, pod.constraint)):
            slots.turn_away(occupant, f"It differs from its pod set: node {name} {cause}.")
            self._roster.stirred_slots[slots.claim] = slots
            return
        match check_pod(self._cluster, self._ledger, self._roster, hold, slot, pod, demand):
            case Unfit(cause, plain=True):
                self._repairs.lose(hold, {slot: f"node {name} {cause}"})
            case Unfit(cause):
                self._repairs.refused(hold, slot, f"{unbindable}: node {name} {cause}")
            case Wait(cause, sure=False) if ticks >= PATIENCE_TICKS:
                self._repairs.refused(hold, slot, f"{unbindable} to {name}: {cause}")
            case Wait() as wait:
                self._wait(occupant, slots, wait, ticks)
            case seat:
                self._roster.occupy(occupant, name)
                where = pod.uid, hold.gang.namespace, pod.name, name
                self.binds.append(
                    Bind(*where, hold.gang.trace, pod.pinned, seat, pod.resident, pod.offer)
                )

    def _wait(self, occupant: Occupant, slots: Slots, wait: Wait, ticks: int) -> None:
        self._waiters[occupant] = _Waiter(slots, wait, ticks)
        for node in wait.nodes:
            self._waiting_at.setdefault(node, {})[occupant] = None


def _lacking_label(node: Node, constraint: Constraint) -> str:
    """The objection, if the labels of the node selector would end it."""
    labels = node.labels | dict(constraint.node_selector)
    others = objection(structs.replace(node, labels=labels), constraint)
    return "" if others else objection(node, constraint)
