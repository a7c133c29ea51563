"""Nodes with zones or cards, and pods that ask for them."""

from gangyard.model.devices import (
    GPU_SHARE,
    MIG,
    SHARE_MEMORY,
    SHARE_NUMBER,
    SINGLE_NUMA_NODE,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    Anatomy,
    Card,
    Container,
    Geometry,
    Numa,
    Presence,
    Zone,
    peak_requests,
    unadvertised,
)
from gangyard.model.placement import Placed, Reservation, Reserve
from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node
from gangyard.model.workloads import PodSet
from gangyard_placement.core.pods import Claim, Pod
from tests.placement.support import RANK, Yard, gang, ids

NIC = "example.com/nic"
A100 = (
    Geometry("small", (10240,) * 7),
    Geometry("mixed", (20480, 20480, 20480, 10240)),
    Geometry("halves", (40960, 40960)),
    Geometry("whole", (80896,)),
)


def zoned(name, zones=({GPU: 4}, {GPU: 4}), policy=SINGLE_NUMA_NODE, free=None, **numa):
    """`free` is what the node reports: for each zone, amounts or just a number of GPUs."""
    free = [{GPU: each} if isinstance(each, int) else each for each in free or zones]
    listed = tuple(
        Zone(f"node-{index}", whole, whole | left)
        for index, (whole, left) in enumerate(zip(zones, free, strict=True))
    )
    totals = {r: sum(zone.get(r, 0) for zone in zones) for each in zones for r in each}
    allocatable = {"cpu": 10**6, "memory": 10**6, PODS: 110} | totals
    return Node(name, allocatable, numa=Numa(policy, listed, **numa))


def carded(name, *memories, shares=10, **fields):
    fields |= {"geometries": A100} if fields.get("mode") == MIG else {}
    older = fields.get("mode") == GPU_SHARE
    cards = tuple(
        Card(str(index) if older else f"GPU-{name}-{index}", memory, shares, **fields)
        for index, memory in enumerate(memories)
    )
    count, memory = len(cards), sum(memories)
    advertised = {VGPU_NUMBER: count * shares, VGPU_MEMORY: memory, VGPU_CORES: 100 * count}
    if older:
        advertised = {SHARE_NUMBER: count, SHARE_MEMORY: memory}
    return Node(name, {PODS: 110} | advertised | unadvertised(cards), cards=cards)


def vgpu(memory=0, number=1, cores=0):
    asked = {VGPU_NUMBER: number, VGPU_MEMORY: memory, VGPU_CORES: cores}
    return {resource: amount for resource, amount in asked.items() if amount}


def init(requests):
    return Container(requests, ends_before_start=True)


def made_of(*containers, count=1, name="main", **anatomy):
    containers = tuple(c if isinstance(c, Container) else Container(c) for c in containers)
    inside = Anatomy(containers if len(containers) > 1 else (), **anatomy)
    return PodSet(name, count, peak_requests(containers), rank_label=RANK, anatomy=inside)


def gpus(number, **fields):
    return made_of({GPU: number}, **fields)


class Hall(Yard):
    """Remembers its gangs, so that it can make their pods and restart."""

    def __init__(self, *nodes):
        super().__init__(*nodes, binds_pods=True)
        self.reservations = {}

    def place(self, name, *pod_sets, replacing=()):
        """Reserves and commits. Gives Placed or NoRoom."""
        asked = gang(name, *pod_sets)
        (answer,) = self.call(Reserve((asked,), ids(*replacing)))
        if isinstance(answer, Placed):
            self.commit(name)
            self.reservations[name] = Reservation(asked, answer.nodes, True, seats=answer.seats)
        return answer

    def zones(self, name, *pod_sets, **options):
        """For each pod, its node and the numbers of its zones; None if the gang has no room."""
        placed = self.place(name, *pod_sets, **options)
        if not isinstance(placed, Placed):
            return None
        return [
            (node, *(int(zone.removeprefix("node-")) for zone in seat.zones))
            for each in pod_sets
            for node, seat in zip(placed.nodes[each.name], placed.seats[each.name], strict=True)
        ]

    def pod(self, name, rank=0, pod_set="main", node="", **presence):
        asked = next(s for s in self.reservations[name].gang.pod_sets if s.name == pod_set)
        uid = f"{name}-{rank}" if pod_set == "main" else f"{name}-{pod_set}-{rank}"
        return Pod(
            uid,
            uid,
            asked.requests,
            node,
            Claim(*ids(name), "default", pod_set),
            ours=True,
            labels={RANK: str(rank)},
            presence=Presence(asked.anatomy, **presence),
        )

    def seats(self):
        return {bind.name: bind.seat for bind in self.core.take_binds()}

    def run(self, name, rank=0):
        """Has the pod created, bound and started."""
        self.see(self.pod(name, rank))
        (bind,) = self.core.take_binds()
        running = self.pod(name, rank, node=bind.node, seat=bind.seat, admitted=True)
        self.see(running)
        return running

    def room_for(self, pod_set):
        many = PodSet("main", 10**6, pod_set.requests, anatomy=pod_set.anatomy)
        return self.what_if(many).fitting


def stranger(name, requests, on, **presence):
    return Pod(name, name, requests, on, presence=Presence(**{"admitted": True} | presence))
