"""A full cluster with deep queues in the three services' cores, without gRPC or a store."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from gangyard.model.queues import (
    ClusterQueue,
    Cohort,
    Flavor,
    FlavorQuotas,
    LocalQueue,
    Policy,
    PreemptionPolicy,
    Quota,
    ResourceGroup,
    SharedQueue,
    VictimRule,
)
from gangyard.model.resources import CPU, GPU, PODS
from gangyard.model.settings import Settings
from gangyard.model.topology import LabelTree, Node, TopologyUpdate, TreeRequest
from gangyard.model.workloads import PodSet, Workload, WorkloadSpec
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.dialogue import conduct
from gangyard_placement.core.placement import PlacementCore
from gangyard_topology.core.topology import TopologyCore

POD = {GPU: 2, CPU: 8000, "memory": 2**36}
PODS_PER_NODE, QUEUES_PER_PARENT = 4, 25
PROBE, PROBE_POD = "probe", POD | {GPU: 1}
RIGHTS = PreemptionPolicy(VictimRule.LOWER_PRIORITY, VictimRule.ANY)


class Size(NamedTuple):
    """Every node runs four pods. Each queue's waiting workloads have so many `shapes`.

    `joined` puts Kueue's queues in one cohort, where all borrow, and Volcano's below parents.
    """

    nodes: int = 2000
    queues: int = 20
    waiting: int = 6000
    shapes: int = 3
    volcano: bool = False
    joined: bool = False

    def topology(self) -> TopologyUpdate:
        """One more node has one GPU, which is for the queue `probe`."""
        room = {name: PODS_PER_NODE * amount for name, amount in POD.items()} | {PODS: 110}
        nodes = [
            Node(f"n{n}", room, {"block": f"b{n // 512}", "rack": f"r{n // 16}", "use": "teams"})
            for n in range(self.nodes)
        ]
        nodes.append(
            Node(PROBE, PROBE_POD | {PODS: 1}, {"block": PROBE, "rack": PROBE, "use": PROBE})
        )
        core, tree = TopologyCore(1), TreeRequest(LabelTree("network", ("block", "rack")), "labels")
        core.apply(nodes, {"labels": [tree]})
        return core.snapshot()

    def policy(self) -> Iterator[Policy]:
        yield from self._volcano() if self.volcano else self._kueue()

    def workload(self, serial: int, queue: str, shape: int = 0) -> Workload:
        """Shape 0 is like those that run. The others have up to three pods, and less memory."""
        pod = PROBE_POD if queue == PROBE else POD | {"memory": POD["memory"] - shape // 3}
        use = {"use": PROBE if queue == PROBE else "teams"}
        pod_sets = (PodSet("main", 1 + shape % 3, pod, node_selector=use),)
        way = {"queue": "", "shared_queue": queue} if self.volcano else {"queue": "default"}
        spec = WorkloadSpec(pod_sets=pod_sets, **way)
        return Workload(f"u{serial}", queue, f"w{serial}", spec, sequence=serial, created_at=1)

    def _kueue(self) -> Iterator[Policy]:
        def groups(pods: int) -> tuple[ResourceGroup, ...]:
            quotas = {name: Quota(pods * amount) for name, amount in POD.items()}
            return (ResourceGroup(tuple(POD), (FlavorQuotas("gpu", quotas),)),)

        yield Flavor("gpu", tree="network")
        own = groups(self.nodes * PODS_PER_NODE // self.queues - self.joined)
        if cohort := "all" * self.joined:
            yield Cohort(cohort, groups(self.queues))
        for n in range(self.queues):
            yield ClusterQueue(f"q{n}", own, cohort, (), preemption=RIGHTS)
            yield LocalQueue(f"q{n}", "default", f"q{n}")
        yield ClusterQueue(PROBE, groups(1), "", ())
        yield LocalQueue(PROBE, "default", PROBE)

    def _volcano(self) -> Iterator[Policy]:
        for n in range(self.queues):
            parent = f"org{n // QUEUES_PER_PARENT}" * self.joined
            if parent and not n % QUEUES_PER_PARENT:
                yield SharedQueue(parent)
            yield SharedQueue(f"q{n}", parent=parent)
        yield SharedQueue(PROBE)


class Cores:
    def __init__(self, size: Size, records: Iterable[Workload] = ()) -> None:
        """As after a restart with these records."""
        self.size = size
        self.admission, self.placement = AdmissionCore(Settings()), PlacementCore()
        self.placement.update_topology(size.topology())
        for policy in size.policy():
            self.admission.apply(policy)
        last = 0
        for record in records:
            self.admission.add(record)
            last = max(last, record.sequence)
        self._serials = count(last + 1)
        self.decide()

    def draft(self, queue: str, shape: int = 0) -> Workload:
        return self.size.workload(next(self._serials), queue, shape)

    def decide(self) -> list[Workload]:
        """Returns the records that changed, which it takes to be durable at once."""
        changes = []
        while self.admission.has_work:
            conduct(self.admission.schedule(), self.placement.handle)
            for record in self.admission.take_changes():
                self.admission.recorded(record)
                changes.append(record)
        return changes

    def run_in_every_queue(self) -> list[Workload]:
        size, running = self.size, []
        for n in range(size.nodes * PODS_PER_NODE):
            self.admission.add(self.draft(f"q{n % size.queues}"))
            running += self.decide()
        assert len(running) == size.nodes * PODS_PER_NODE
        return running

    def waiting(self) -> Iterator[Workload]:
        for n in range(self.size.waiting):
            turn, queue = divmod(n, self.size.queues)
            yield self.draft(f"q{queue}", turn % self.size.shapes)
