"""A full cluster where pods of 3, 5 and 6 GPUs wait, which leave holes that little else fits."""

from collections.abc import Iterator
from itertools import count, product
from random import Random

from gangyard.model.queues import (
    ClusterQueue,
    Flavor,
    FlavorQuotas,
    LocalQueue,
    Policy,
    Quota,
    ResourceGroup,
)
from gangyard.model.resources import GPU
from gangyard.model.workloads import PodSet, TopologyRequest, Workload, WorkloadSpec
from support.cores import RIGHTS, Cores, Size
from support.large_cluster import FRAGMENTING, NODES_PER_QUEUE, QUEUES_PER_COHORT, QUOTA, RUNNING

_HEALTHY = 0.994  # As in `large_cluster`.


class _Teams(Size):
    def policy(self) -> Iterator[Policy]:
        yield Flavor("gpu", tree="network")
        groups = (ResourceGroup((GPU,), (FlavorQuotas("gpu", {GPU: Quota(QUOTA)}),)),)
        for n in range(self.queues):
            yield ClusterQueue(f"q{n}", groups, f"c{n // QUEUES_PER_COHORT}", (), preemption=RIGHTS)
            yield LocalQueue(f"q{n}", "default", f"q{n}")


def fragmented(queues: int) -> tuple[Cores, list[Workload]]:
    """With the queues and running gangs of `large_cluster`. Also gives a gang of every other."""
    nodes = int(queues * NODES_PER_QUEUE * _HEALTHY)
    cores, serials = Cores(_Teams(nodes, queues)), count(1)

    def add(queue: int, pods: int, gpus: int, priority: int = 0, in_rack: bool = False) -> None:
        rack = TopologyRequest(tier="rack", required=True) if in_rack else None
        pod_set = PodSet("main", pods, {GPU: gpus}, node_selector={"use": "teams"}, topology=rack)
        spec, n = WorkloadSpec("default", (pod_set,), priority), next(serials)
        cores.admission.add(Workload(f"u{n}", f"q{queue}", f"w{n}", spec, sequence=n, created_at=1))

    running = []
    for turn in range(len(RUNNING[0])):
        for queue in range(queues):
            add(queue, *RUNNING[queue % 2][turn])
        running = cores.decide()
    assert len(cores.admission.all_holders()) == queues * len(RUNNING[0])
    dice = Random(0)
    shapes = [dice.sample(FRAGMENTING, len(FRAGMENTING)) for _ in range(queues)]
    for turn, queue in product(range(len(FRAGMENTING)), range(queues)):
        pods, gpus = shapes[queue][turn]
        add(queue, pods, gpus, -dice.randrange(3), pods <= 8 and dice.random() < 0.3)
    assert not cores.decide()
    return cores, [each for each in running if int(each.namespace[1:]) % 4 < 2]
