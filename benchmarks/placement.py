"""The placement core's speed, without gRPC: on a small cluster and on a very large one."""

import statistics
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from random import Random

from gangyard.model.placement import Commit, Fits, Gang, Release, ReservationId, Reserve, WhatIf
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node, Supernode, Tier, TopologyUpdate, Tree
from gangyard.model.workloads import PodSet, TopologyRequest
from gangyard_placement.core.placement import PlacementCore

RACK, BLOCK = Tier(1, "rack"), Tier(2, "block")
NODES_PER_RACK, RACKS_PER_BLOCK = 16, 40
IN_A_RACK, IN_A_BLOCK = (TopologyRequest(tier.name, True, "network") for tier in (RACK, BLOCK))
SECONDS = 1.0

serials = count()


def cluster(size: int) -> PlacementCore:
    names = [f"n{index:05}" for index in range(size)]
    nodes = tuple(Node(n, {GPU: 8, "cpu": 96_000, "memory": 2**40, PODS: 110}) for n in names)
    racks = [
        Supernode("network", f"r{start:05}", RACK, tuple(names[start : start + NODES_PER_RACK]))
        for start in range(0, size, NODES_PER_RACK)
    ]
    rack_names = tuple(rack.name for rack in racks)
    blocks = [
        Supernode("network", f"b{start:05}", BLOCK, (), rack_names[start : start + RACKS_PER_BLOCK])
        for start in range(0, len(racks), RACKS_PER_BLOCK)
    ]
    core = PlacementCore()
    tree = Tree("network", (RACK, BLOCK))
    core.update_topology(TopologyUpdate(1, 1, True, nodes, (tree,), (*racks, *blocks)))
    return core


def gang(pods: int, gpus: int, topology: TopologyRequest | None = None) -> Gang:
    requests = {GPU: gpus, "cpu": 8000 * gpus, "memory": 2**36 * gpus}
    pod_set = PodSet("main", pods, requests, topology=topology)
    return Gang(ReservationId(str(next(serials)), 1), "default", (pod_set,))


def reserve(core: PlacementCore, wanted: Gang) -> bool:
    return not isinstance(core.reserve(Reserve((wanted,)))[0], NoRoom)


def per_second(step: Callable[[], None]) -> float:
    step()
    start, steps = time.process_time(), 0
    while (elapsed := time.process_time() - start) < SECONDS:
        step()
        steps += 1
    return steps / elapsed


def churn(size: int, pods: int, gpus: list[int], topology: TopologyRequest | None = None) -> float:
    """Reserve, Commit and Release, oldest first, on a cluster that stays about half full."""
    core, dice = cluster(size), Random(1)
    running: deque[ReservationId] = deque()

    def start() -> None:
        wanted = gang(pods, dice.choice(gpus), topology)
        if not reserve(core, wanted):
            raise SystemExit("a gang was refused on a half-empty cluster")
        core.commit(Commit((wanted.id,)))
        running.append(wanted.id)

    def step() -> None:
        start()
        core.release(Release((running.popleft(),)))

    for _ in range(int(size * 4 / (pods * statistics.mean(gpus)))):
        start()
    rate = per_second(step)
    core.check_invariants()
    return rate


def refusals(size: int) -> float:
    """Each refusal follows a change, so that none can repeat an earlier answer."""
    core = cluster(size)
    reserve(core, gang(size, 7))
    spent, steps = 0.0, 0
    while spent < SECONDS:
        small, wanted = gang(1, 1), gang(2, 8)
        reserve(core, small)
        start = time.process_time()
        if reserve(core, wanted):
            raise SystemExit("a gang was placed on a full cluster")
        spent, steps = spent + time.process_time() - start, steps + 1
        core.release(Release((small.id,)))
    return steps / spent


def preemption(size: int, reservations: int, pods: int) -> tuple[float, int]:
    """The median milliseconds and the victims, when all reservations are candidates."""
    core, held = cluster(size), []
    for _ in range(reservations):
        held.append(wanted := gang(size * 2 // reservations, 4))
        reserve(core, wanted)
    candidates = [each.id for each in held]
    Random(1).shuffle(candidates)
    call, times = WhatIf(gang(pods, 8, IN_A_BLOCK), (), tuple(candidates)), []
    for _ in range(9):
        start = time.process_time()
        answer = core.what_if(call)
        times.append(time.process_time() - start)
    if not isinstance(answer, Fits) or not answer.victims:
        raise SystemExit(f"expected victims, not {answer}")
    return statistics.median(times) * 1000, len(answer.victims)


def main() -> None:
    for size in (72, 12_500):
        rates = {
            "1 pod of 1 to 8 GPUs, placed and released": churn(size, 1, [1, 1, 2, 4, 8]),
            "4 pods of 8 GPUs, placed and released": churn(size, 4, [8]),
            "the same inside one rack": churn(size, 4, [8], IN_A_RACK),
            "refused": refusals(size),
        }
        for name, rate in rates.items():
            print(f"{size:>6,} nodes: {rate:>7,.0f} gangs/s  {name}")
    milliseconds, victims = preemption(12_500, 5000, 512)
    print(
        f"12,500 nodes: {milliseconds:>7.1f} ms       WhatIf for 512 pods inside one block, "
        f"{victims} victims of 5,000 reservations"
    )


if __name__ == "__main__":
    main()
