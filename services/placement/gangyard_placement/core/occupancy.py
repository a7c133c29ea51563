"""The live pods, and what they cost their nodes beyond their slots."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.resources import Resources
from gangyard.model.topology import Node
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.pods import Pod
from gangyard_placement.core.shapes import demand_of


@dataclass(slots=True, eq=False)
class Occupant:
    """`node` is where the pod is bound or being bound, and `rank` its slot, if it has one.

    `charged` is what it costs that node beyond its slot. A `dismissed` pod is being deleted.
    `devices` are those that DRA has allocated for it. `left_out` counts the victims of a
    running search that it would go with.
    """

    pod: Pod
    node: str = ""
    rank: int | None = None
    charged: Resources = field(default_factory=dict)
    dismissed: bool = False
    devices: Resources = field(default_factory=dict)
    left_out: int = 0

    @property
    def demand(self) -> Resources:
        demand = demand_of(self.pod.requests)
        return dict(Counter(demand) | Counter(self.devices)) if self.devices else demand

    @property
    def leaving(self) -> bool:
        return self.dismissed or self.pod.terminating


class Occupancy:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._on_node: dict[str, set[Occupant]] = {}
        self._former_charges: dict[Occupant, Resources] = {}

    def on(self, node: str) -> Collection[Occupant]:
        return self._on_node.get(node, ())

    def enter(self, occupant: Occupant, node: str) -> None:
        occupant.node = node
        self._on_node.setdefault(node, set()).add(occupant)

    def leave(self, occupant: Occupant) -> None:
        self._set_charge(occupant, {})
        self._ledger.census.remove_pod(occupant.pod.uid)
        self._ledger.interiors.remove_pod(occupant.pod.uid)
        self._on_node[occupant.node].remove(occupant)
        if not self._on_node[occupant.node]:
            del self._on_node[occupant.node]

    def recharge(self, occupant: Occupant, covered: Resources) -> None:
        """`covered` is what its slot pays for."""
        pod, node, rank = occupant.pod, occupant.node, occupant.rank
        if not node:
            return
        self._set_charge(occupant, beyond(occupant.demand, covered))
        pod_set = slot = None
        if pod.claim and rank is not None:
            pod_set = pod.claim.reservation, pod.claim.pod_set
            slot = *pod_set, rank
        self._ledger.census.put_pod(pod.uid, pod.resident, node, pod_set)
        self._ledger.interiors.put_pod(pod.uid, node, pod.requests, pod.presence, slot)

    def take_relieved(self) -> set[str]:
        """The nodes where pods have come to cost less since the last time."""
        if not self._former_charges:
            return set()
        former, self._former_charges = self._former_charges, {}
        return {o.node for o, was in former.items() if beyond(was, o.charged)}

    def _set_charge(self, occupant: Occupant, charge: Resources) -> None:
        if charge != occupant.charged:
            self._former_charges.setdefault(occupant, occupant.charged)
            self._ledger.charge(occupant.charged, {occupant.node: 1}, -1)
            self._ledger.charge(charge, {occupant.node: 1})
            occupant.charged = charge


def beyond(amounts: Resources, limits: Resources) -> Resources:
    return {r: n - limits.get(r, 0) for r, n in amounts.items() if n > limits.get(r, 0)}


def shortage(node: Node, demand: Resources, others: Iterable[Occupant]) -> Resources:
    """What the kubelet would miss. It counts real pods, and knows nothing of reservations."""
    total = Counter(demand)
    for other in others:
        total.update(other.demand)
    return beyond({resource: total[resource] for resource in demand}, node.allocatable)


def dra_devices(amounts: Resources) -> Resources:
    return {r: n for r, n in amounts.items() if r.startswith(DEVICE_CLASS_PREFIX)}
