"""Charges pods to their nodes, and decides when a reservation's pods are bound."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from gangyard.model.placement import ReservationId
from gangyard.model.resources import Resources, describe_resources
from gangyard.model.topology import Node
from gangyard_placement.core.eligibility import objection
from gangyard_placement.core.holds import Hold
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.pods import Bind, Claim, Pod
from gangyard_placement.core.shapes import demand_of
from gangyard_placement.core.slots import Occupant, Slots


class Binder:
    """Events only note what they disturb; `settle` then hands out slots and decides binds."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        holds: Mapping[ReservationId, Hold],
        ledger: Ledger,
        news: News,
    ) -> None:
        self.occupants: dict[str, Occupant] = {}
        self.slots: dict[Claim, Slots] = {}
        self.binds: list[Bind] = []
        self._nodes, self._holds, self._ledger, self._news = nodes, holds, ledger, news
        self._on_node: dict[str, set[Occupant]] = {}
        # Pods that have a slot, and wait for other pods to leave its node.
        self._waiting_at: dict[str, dict[Occupant, Slots]] = {}
        self._unsettled_slots: dict[Claim, Slots] = {}
        self._unsettled_nodes: set[str] = set()
        self._relieved: set[str] = set()
        self._former_charges: dict[Occupant, Resources] = {}
        self._shrinking: dict[Hold, None] = {}
        # Nodes that a sync left overbooked. A slot there may be one that its gang gave up before
        # placement restarted, so it is the first to be freed and the last to be filled.
        self._doubtful: set[str] = set()

    def put(self, pod: Pod) -> None:
        old = self.occupants.get(pod.uid)
        # A bind may be in flight, but the API server never binds a pod that is terminating.
        node = pod.node or (old.node if old and not pod.terminating else "")
        if old and node and (old.node, old.pod.claim) == (node, pod.claim):
            old.pod = pod
            self._recharge(old)
            self._unsettled_nodes.add(node)
            return
        self.remove(pod.uid)
        if not node and not (pod.claim and pod.ours and not pod.gated and not pod.terminating):
            return
        occupant = self.occupants[pod.uid] = Occupant(pod)
        if node:
            self._occupy(occupant, node)
            self._unsettled_nodes.add(node)
        if pod.claim:
            if pod.claim not in self.slots:
                self.slots[pod.claim] = Slots(pod.claim)
                self.slots[pod.claim].open(self._holds.get(pod.claim.reservation))
            self.slots[pod.claim].join(occupant)
            self._unsettled_slots[pod.claim] = self.slots[pod.claim]

    def remove(self, uid: str) -> None:
        occupant = self.occupants.pop(uid, None)
        if occupant is None:
            return
        if claim := occupant.pod.claim:
            slots = self._unsettled_slots[claim] = self.slots[claim]
            self._stop_waiting(occupant, slots)
            slots.leave(occupant)
            if not slots.members:
                del self.slots[claim]
        if node := occupant.node:
            self._set_charge(occupant, {})
            self._on_node[node].remove(occupant)
            if not self._on_node[node]:
                del self._on_node[node]
            self._unsettled_nodes.add(node)

    def is_binding(self, uid: str) -> bool:
        occupant = self.occupants.get(uid)
        return bool(occupant and occupant.node and not occupant.pod.node)

    def refused(self, uid: str, message: str) -> None:
        if not self.is_binding(uid):
            return
        pod = self.occupants[uid].pod
        self.remove(uid)
        if pod.claim and pod.claim.reservation in self._holds:
            self._news.damaged(pod.claim.reservation, f"pod {pod.name} can't be bound: {message}")
        self.put(pod)

    def reopen(self, hold: Hold) -> None:
        """Call when the reservation has begun or ended."""
        for slots in self._slots_of(hold):
            for occupant in slots.members.values():
                self._stop_waiting(occupant, slots)
            slots.open(self._holds.get(hold.gang.id))
            for occupant in slots.members.values():
                self._recharge(occupant)
            self._unsettled_slots[slots.claim] = slots

    def committed(self, hold: Hold) -> None:
        self._unsettled_slots |= {slots.claim: slots for slots in self._slots_of(hold)}

    def nodes_changed(self, names: Iterable[str]) -> None:
        self._unsettled_nodes.update(names)

    def shrunk(self, hold: Hold) -> None:
        self._shrinking[hold] = None

    def synced(self, doubt_overbooked: bool) -> None:
        """Finds out which slots are kept, and binds nothing yet."""
        self._seat_bound()
        self._doubtful = set()
        if doubt_overbooked:
            held = {node for hold in self._holds.values() for node in hold.nodes()}
            self._doubtful = set(filter(self._is_overbooked, held))
        self._drop_surplus()

    def settle(self) -> set[str]:
        """Returns the nodes where pods and slots have come to cost less since the last time."""
        noted = self._unsettled_nodes or self._unsettled_slots or self._shrinking
        if not (noted or self._relieved or self._former_charges):
            return set()
        if self._unsettled_nodes:
            for node in sorted(self._unsettled_nodes):
                for occupant, slots in self._waiting_at.pop(node, {}).items():
                    self._try_to_bind(occupant, slots)
            self._unsettled_nodes.clear()
        self._seat_bound()
        self._drop_surplus()
        for slots in self._unsettled_slots.values():
            if slots.hold and slots.hold.committed:
                for occupant in slots.seat_unbound(self._doubtful):
                    self._try_to_bind(occupant, slots)
        self._unsettled_slots.clear()
        relieved, self._relieved = self._relieved, set()
        relieved.update(
            o.node for o, was in self._former_charges.items() if _beyond(was, o.charged)
        )
        self._former_charges.clear()
        return relieved

    def _seat_bound(self) -> None:
        for slots in self._unsettled_slots.values():
            for occupant in slots.seat_bound():
                self._recharge(occupant)
            if slots.hold and slots.hold.counts:
                self.shrunk(slots.hold)

    def _drop_surplus(self) -> None:
        """Frees slots that no pod has. Any further surplus goes when its pods do."""
        for hold in self._shrinking:
            for pod_set in filter(hold.surplus, hold.counts):
                slots = self.slots.get(Claim(hold.gang.id, hold.gang.namespace, pod_set))
                nodes = hold.assignment[pod_set]
                spare = list(slots.free if slots else hold.ranks(pod_set))[::-1]
                doubtful = (rank for rank in spare if nodes[rank] in self._doubtful)
                others = (rank for rank in spare if rank not in hold.dropped.get(pod_set, ()))
                for rank in islice(chain(doubtful, others), hold.surplus(pod_set)):
                    hold.drop(pod_set, rank, self._ledger)
                    if slots:
                        slots.free.remove(rank)
                    self._relieved.add(node := nodes[rank])
                    if node in self._doubtful and not self._is_overbooked(node):
                        self._doubtful.remove(node)
        self._shrinking.clear()

    def _is_overbooked(self, name: str) -> bool:
        held = self._nodes[name].allocatable if name in self._nodes else {}
        return any(used.get(name, 0) > held.get(r, 0) for r, used in self._ledger.used.items())

    def _slots_of(self, hold: Hold) -> list[Slots]:
        if not self.slots:
            return []
        gang = hold.gang
        claims = [Claim(gang.id, gang.namespace, pod_set.name) for pod_set in gang.pod_sets]
        return [self.slots[claim] for claim in claims if claim in self.slots]

    def _try_to_bind(self, occupant: Occupant, slots: Slots) -> None:
        assert slots.hold is not None
        assert occupant.rank is not None
        pod, gang, name = occupant.pod, slots.hold.gang, slots.nodes[occupant.rank]
        # The gang is about to be evicted, and more pods would only have to be stopped again.
        if gang.id in self._news.damage:
            return
        node, demand = self._nodes[name], demand_of(pod.requests)
        others = self._on_node.get(name, set())
        if excess := _beyond(demand, slots.admitted):
            cause = f"it asks for {describe_resources(excess)} more than was admitted"
        elif cause := objection(node, pod.constraint):
            cause = f"node {name} {cause}"
        elif not _shortage(node, demand, others):
            self._occupy(occupant, name)
            self.binds.append(Bind(pod.uid, gang.namespace, pod.name, name, gang.trace))
            return
        elif short := _shortage(node, demand, (o for o in others if self._stays(o, slots.hold))):
            cause = f"beside the pods there, node {name} is short of {describe_resources(short)}"
        else:
            self._waiting_at.setdefault(name, {})[occupant] = slots
            return
        self._news.damaged(gang.id, f"pod {pod.name} can't be bound: {cause}")

    def _stays(self, other: Occupant, hold: Hold) -> bool:
        """Whether there is no point in waiting for this pod to go."""
        pod = other.pod
        if pod.terminating or not pod.claim:
            return not pod.terminating
        owner = pod.claim.reservation
        revoked = pod.ours and owner not in self._holds
        return not revoked and (owner == hold.gang.id or owner not in hold.replaces)

    def _stop_waiting(self, occupant: Occupant, slots: Slots) -> None:
        if occupant.rank is not None:
            self._waiting_at.get(slots.nodes[occupant.rank], {}).pop(occupant, None)

    def _occupy(self, occupant: Occupant, node: str) -> None:
        occupant.node = node
        self._on_node.setdefault(node, set()).add(occupant)
        self._recharge(occupant)

    def _recharge(self, occupant: Occupant) -> None:
        if occupant.node:
            pod, seated = occupant.pod, occupant.rank is not None
            covered = self.slots[pod.claim].admitted if pod.claim and seated else {}
            self._set_charge(occupant, _beyond(demand_of(pod.requests), covered))

    def _set_charge(self, occupant: Occupant, charge: Resources) -> None:
        if charge != occupant.charged:
            self._former_charges.setdefault(occupant, occupant.charged)
            self._ledger.charge(occupant.charged, {occupant.node: 1}, -1)
            self._ledger.charge(charge, {occupant.node: 1})
            occupant.charged = charge


def _beyond(amounts: Resources, limits: Resources) -> Resources:
    return {r: n - limits.get(r, 0) for r, n in amounts.items() if n > limits.get(r, 0)}


def _shortage(node: Node, demand: Resources, others: Iterable[Occupant]) -> Resources:
    """What the kubelet would miss. It counts real pods, and knows nothing of reservations."""
    total = Counter(demand)
    for other in others:
        total.update(demand_of(other.pod.requests))
    return _beyond({resource: total[resource] for resource in demand}, node.allocatable)
