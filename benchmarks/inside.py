"""The CPU time of placing gangs on 12,500 nodes that have NUMA zones or shared GPUs."""

import random
import statistics
import time
from collections.abc import Callable

from gangyard.model.devices import (
    SINGLE_NUMA_NODE,
    VGPU_MEMORY,
    VGPU_NUMBER,
    Anatomy,
    Card,
    Container,
    Numa,
    Zone,
)
from gangyard.model.placement import Gang, Placed, Release, ReservationId, Reserve
from gangyard.model.resources import GPU, PODS, Resources
from gangyard.model.topology import Node, TopologyUpdate
from gangyard.model.workloads import PodSet
from gangyard_placement.core.placement import PlacementCore

NODES = 12_500
GIB = 2**30
ZONE = {GPU: 4, "cpu": 48_000, "memory": 512 * GIB}
TOTAL = {resource: 2 * amount for resource, amount in ZONE.items()} | {PODS: 110}
rng = random.Random(0)


def plain(name: str) -> Node:
    return Node(name, TOTAL)


def zoned(name: str) -> Node:
    """Each zone is 0 to 4 quarters full."""
    zones = tuple(
        Zone(f"node-{index}", ZONE, {r: n * quarters // 4 for r, n in ZONE.items()})
        for index, quarters in enumerate(rng.choices(range(5), k=2))
    )
    return Node(name, TOTAL, numa=Numa(SINGLE_NUMA_NODE, zones))


def unique(name: str) -> Node:
    """No two nodes have the same free memory."""
    zones = tuple(
        Zone(f"node-{index}", ZONE, ZONE | {"memory": rng.randrange(ZONE["memory"])})
        for index in range(2)
    )
    return Node(name, TOTAL, numa=Numa(SINGLE_NUMA_NODE, zones))


def carded(name: str) -> Node:
    cards = tuple(Card(f"GPU-{name}-{index}", 81920, 10) for index in range(8))
    return Node(name, {PODS: 110, VGPU_NUMBER: 80, VGPU_MEMORY: 8 * 81920}, cards=cards)


def milliseconds(
    core: PlacementCore, count: int, requests: Resources, halved: bool = False
) -> float:
    half = Container({resource: amount // 2 for resource, amount in requests.items()})
    anatomy = Anatomy((half, half) if halved else (), guaranteed="cpu" in requests)
    pod_set = PodSet("main", count, requests, anatomy=anatomy)
    gang = Gang(ReservationId(str(rng.random()), 1), "default", (pod_set,))
    start = time.process_time()
    answer = core.handle(Reserve((gang,)))
    spent = time.process_time() - start
    assert isinstance(answer, list)
    assert isinstance(answer[0], Placed), answer
    core.handle(Release((gang.id,)))
    return spent * 1000


def measure(make: Callable[[str], Node], requests: Resources) -> None:
    core = PlacementCore(False)
    core.update_topology(TopologyUpdate(1, 1, True, tuple(make(f"n{i}") for i in range(NODES))))
    milliseconds(core, 1, requests)
    size = "memory" if "memory" in requests else VGPU_MEMORY
    one, gang, novel = (
        statistics.median(times)
        for times in (
            [milliseconds(core, 1, requests) for _ in range(101)],
            [milliseconds(core, 1024, requests) for _ in range(11)],
            [milliseconds(core, 1, requests | {size: requests[size] + n}) for n in range(1, 12)],
        )
    )
    halves = milliseconds(core, 1, requests, halved=True)
    print(f"{make.__name__:8}{one:8.2f}{gang:12.1f}{novel:10.1f}{halves:24.1f}")


if __name__ == "__main__":
    print("ms         1 pod  1,024 pods  new size  new, of two containers")
    for make in (plain, zoned, unique):
        measure(make, {GPU: 4, "cpu": 32_000, "memory": 128 * GIB})
    measure(carded, {VGPU_NUMBER: 2, VGPU_MEMORY: 20480})
