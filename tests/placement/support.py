"""Small clusters and gangs, and a core that checks its invariants after every step."""

from msgspec.structs import replace

from gangyard.model.placement import (
    Commit,
    Gang,
    Placed,
    Release,
    Reservation,
    ReservationId,
    Reserve,
    Shrink,
    Sync,
    WhatIf,
)
from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node, Supernode, Tier, TopologyUpdate, Tree
from gangyard.model.workloads import PodSet, Slice, TopologyRequest
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.core.pods import Claim, Pod

RACK, BLOCK = Tier(1, "rack"), Tier(2, "block")
TREE = Tree("network", (Tier(0, "host"), RACK, BLOCK))
RANK = "rank"


def node(name, gpus=8, rack=None, labels=None, resources=None, **fields):
    """A `rack` such as "b1/r1" puts the node in the tree."""
    allocatable = {GPU: gpus, "cpu": 64, PODS: 110} | (resources or {})
    return Node(name, allocatable, (labels or {}) | ({"rack": rack} if rack else {}), **fields)


def snapshot(nodes):
    racks, blocks = {}, {}
    for member in nodes:
        if rack := member.labels.get("rack"):
            racks.setdefault(rack, []).append(member.name)
            blocks.setdefault(rack.partition("/")[0], set()).add(rack)
    supernodes = [Supernode(TREE.name, name, RACK, tuple(sorted(n))) for name, n in racks.items()]
    supernodes += [Supernode(TREE.name, b, BLOCK, (), tuple(sorted(r))) for b, r in blocks.items()]
    return TopologyUpdate(1, 1, True, tuple(nodes), (TREE,), tuple(supernodes))


def pods(count, gpus=8, name="main", requests=None, **fields):
    return PodSet(name, count, {GPU: gpus} | (requests or {}), rank_label=RANK, **fields)


def required(tier):
    return TopologyRequest(tier, True, TREE.name)


def preferred(tier):
    return TopologyRequest(tier, False, TREE.name)


def sliced(request, *slices):
    """Each slice is a tier and a size."""
    return replace(request, slices=tuple(Slice(*each) for each in slices))


def in_racks(*blocks):
    """Each block gives its racks' sizes. The nodes of rack "a" are "a1", "a2" and so on."""
    return [
        node(f"{rack}{index + 1}", rack=f"b{number + 1}/{rack}")
        for number, block in enumerate(blocks)
        for rack, size in block.items()
        for index in range(size)
    ]


def ids(*names):
    return tuple(ReservationId(name, 1) for name in names)


def gang(name, *pod_sets):
    return Gang(*ids(name), "default", pod_sets)


def held(name, gpus, *nodes, committed=True, **counts):
    return Reservation(gang(name, pods(len(nodes), gpus)), {"main": nodes}, committed, counts)


def pod(name, gpus=8, **fields):
    """The pod "train-2" claims rank 2 of the gang "train"."""
    owner, rank, *_ = name.split("-")
    claim = Claim(*ids(owner), "default", "main")
    defaults = {"claim": claim, "ours": True, "labels": {RANK: rank}}
    return Pod(name, name, {GPU: gpus}, **defaults | fields)


def foreign_pod(name, gpus, on, **fields):
    return Pod(name, name, {GPU: gpus}, on, **fields)


class Yard:
    def __init__(self, *nodes, binds_pods=False):
        self.core = PlacementCore(binds_pods)
        self.set_nodes(*nodes)
        self.news()

    def set_nodes(self, *nodes):
        self.core.update_topology(snapshot(nodes))
        self.core.check_invariants()

    def call(self, call):
        answer = self.core.handle(call)
        self.core.check_invariants()
        return answer

    def reserve(self, name, *pod_sets, replacing=()):
        (answer,) = self.call(Reserve((gang(name, *pod_sets),), ids(*replacing)))
        return answer.nodes if isinstance(answer, Placed) else answer

    def start(self, name, *pod_sets, replacing=()):
        assignment = self.reserve(name, *pod_sets, replacing=replacing)
        assert isinstance(assignment, dict), assignment
        self.commit(name)
        return assignment

    def commit(self, *names):
        self.call(Commit(ids(*names)))

    def release(self, *names):
        return self.call(Release(ids(*names)))

    def shrink(self, name, **counts):
        return self.call(Shrink(*ids(name), counts))

    def sync(self, *reservations):
        return self.call(Sync(reservations))

    def what_if(self, *pod_sets, gone=(), candidates=()):
        return self.call(WhatIf(gang("probe", *pod_sets), ids(*gone), ids(*candidates)))

    def free_gpus(self):
        """By node, found by asking for one GPU more than there is, and then for all there is."""
        count = self.what_if(pods(10**6, 1)).fitting
        nodes = self.what_if(pods(count, 1)).assignment["main"]
        return {name: nodes.count(name) for name in nodes}

    def see(self, *seen):
        for each in seen:
            self.core.update_pod(each)
            self.core.check_invariants()

    def lose(self, *uids):
        for uid in uids:
            self.core.remove_pod(uid)
            self.core.check_invariants()

    def binds(self):
        return {bind.name: bind.node for bind in self.core.take_binds()}

    def news(self):
        return self.core.take_capacity_change()

    def damage(self):
        return {damage.id.uid: damage.message for damage in self.core.overview().damaged}
