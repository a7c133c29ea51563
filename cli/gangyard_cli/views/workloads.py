"""Workloads, as a table and one by one."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.model.resources import format_amount
from gangyard_cli import terminal

HEADER = ("NAME", "QUEUE", "STATE", "PRIORITY", "PODS", "AGE", "NODES", "REASON")

_NODES_IN_A_CELL = 4


def _word(enum_name: str, prefix: str) -> str:
    return enum_name.removeprefix(prefix).title().replace("_", "")


def state_of(workload: pb.Workload) -> str:
    if workload.state == pb.WORKLOAD_STATE_FINISHED:
        return _word(pb.Result.Name(workload.outcome.result), "RESULT_")
    return _word(pb.WorkloadState.Name(workload.state), "WORKLOAD_STATE_")


def _obstacle_of(reason: pb.WaitReason) -> str:
    # A newer server may know obstacles that this release doesn't.
    known = reason.obstacle in pb.Obstacle.values()
    return _word(pb.Obstacle.Name(reason.obstacle), "OBSTACLE_") if known else "Other"


def _count_nodes(nodes: Iterable[str]) -> list[str]:
    return [name if pods == 1 else f"{name}*{pods}" for name, pods in Counter(nodes).items()]


def row(workload: pb.Workload) -> Sequence[object]:
    granted = workload.admission.pod_sets
    nodes = _count_nodes(node for pod_set in granted for node in pod_set.nodes)
    if len(nodes) > _NODES_IN_A_CELL:
        nodes[_NODES_IN_A_CELL - 1 :] = [f"+{len(nodes) - _NODES_IN_A_CELL + 1}"]
    if workload.state == pb.WORKLOAD_STATE_EVICTING:
        reason = workload.eviction.cause
    else:
        reason = ",".join(dict.fromkeys(map(_obstacle_of, workload.reasons)))
    return (
        workload.name,
        workload.spec.queue,
        state_of(workload),
        workload.spec.priority,
        sum(pod_set.count for pod_set in granted or workload.spec.pod_sets),
        terminal.duration(time.time() - workload.create_time.seconds),
        ",".join(nodes),
        reason,
    )


def describe(workload: pb.Workload, cluster_queue: str = "", position: int = 0) -> Iterator[str]:
    """Where a workload stands, what it holds, and what it waits for."""
    cluster_queue = cluster_queue or workload.admission.cluster_queue
    place = f", number {position} in line" if position else ""
    where = f" in ClusterQueue {cluster_queue}{place}" if cluster_queue else ""
    yield f"Workload {workload.namespace}/{workload.name}: {state_of(workload)}{where}"
    if workload.outcome.message:
        yield f"  {workload.outcome.message}"
    for pod_set in workload.admission.pod_sets:
        flavors = " + ".join(sorted(set(pod_set.flavors.values())))
        nodes = " ".join(_count_nodes(pod_set.nodes)) or "nodes that are yet to be chosen"
        pods = f"{pod_set.count} pod{'s' * (pod_set.count != 1)}"
        yield f"  {pod_set.name}: {pods}{f' of flavor {flavors}' if flavors else ''} on {nodes}"
    if workload.HasField("eviction"):
        yield f"  Evicted ({workload.eviction.cause}): {workload.eviction.message}"
    for reason in workload.reasons:
        yield f"  {_obstacle_of(reason)}: {reason.message}"
        if numbers := _numbers(reason):
            yield "    " + "  ".join(f"{name}={value}" for name, value in numbers.items())


def _numbers(reason: pb.WaitReason) -> dict[str, object]:
    names: tuple[str, ...]
    if reason.HasField("quota"):
        names = ("needed", "available", "used", "nominal", "maximum")
        return {n: format_amount(reason.quota.resource, getattr(reason.quota, n)) for n in names}
    if reason.HasField("room") and not reason.room.problem:
        names = ("needed_pods", "fitting_pods", "fitting_pods_if_idle", "matching_nodes")
        return {name: getattr(reason.room, name) for name in names}
    return {}
