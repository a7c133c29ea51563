"""Workloads, as a table and one by one."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.common.v1.common_pb2 import PodSet
from gangyard.common.v1.devices_pb2 import Seat
from gangyard.model.queues import SHARED_FLAVOR, queue_title
from gangyard.model.resources import format_amount
from gangyard.model.wording import moment
from gangyard.wire.unknown import name_of
from gangyard_cli import terminal
from gangyard_cli.views import estimates

HEADER = ("NAME", "QUEUE", "STATE", "PRIORITY", "PODS", "AGE", "NODES", "REASON", "START")

_NODES_IN_A_CELL = 4
_SEATS_SHOWN = 16


def _word(enum_name: str, prefix: str) -> str:
    return enum_name.removeprefix(prefix).title().replace("_", "")


def state_of(workload: pb.Workload) -> str:
    if workload.state == pb.WORKLOAD_STATE_FINISHED:
        return _word(name_of(pb.Result.DESCRIPTOR, workload.outcome.result), "RESULT_")
    return _word(name_of(pb.WorkloadState.DESCRIPTOR, workload.state), "WORKLOAD_STATE_")


def obstacle_of(reason: pb.WaitReason) -> str:
    # A newer server may know obstacles that this release doesn't.
    known = reason.obstacle in pb.Obstacle.values()
    return _word(pb.Obstacle.Name(reason.obstacle), "OBSTACLE_") if known else "Other"


def _count_nodes(nodes: Iterable[str]) -> list[str]:
    counts = Counter(filter(None, nodes))
    return [name if pods == 1 else f"{name}*{pods}" for name, pods in counts.items()]


def _ranks(ranks: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    listed = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return f"rank {listed}" if listed.isdigit() else f"ranks {listed}"


def _changes(workload: pb.Workload) -> list[str]:
    """What is happening to the nodes of a running workload."""
    if workload.state != pb.WORKLOAD_STATE_ADMITTED:
        return []
    if workload.eviction.HasField("checkpoint_deadline"):
        return ["Checkpointing"]
    damaged = workload.admission.HasField("damage_time")
    return ["Repairing"] * damaged + ["Shedding"] * workload.admission.HasField("shed_deadline")


def _pods(workload: pb.Workload) -> str:
    """For an elastic workload, also the most that it may have."""
    asked = workload.spec.pod_sets
    count = sum(pod_set.count for pod_set in workload.admission.pod_sets or asked)
    if not any(pod_set.max_count for pod_set in asked):
        return str(count)
    return f"{count}/{sum(pod_set.max_count or pod_set.count for pod_set in asked)}"


def _queues(spec: pb.WorkloadSpec) -> str:
    return ",".join(
        filter(None, (spec.queue, spec.volcano_queue and f"volcano:{spec.volcano_queue}"))
    )


def row(workload: pb.Workload) -> Sequence[object]:
    granted = workload.admission.pod_sets
    nodes = _count_nodes(node for pod_set in granted for node in pod_set.nodes)
    if len(nodes) > _NODES_IN_A_CELL:
        nodes[_NODES_IN_A_CELL - 1 :] = [f"+{len(nodes) - _NODES_IN_A_CELL + 1}"]
    if workload.state == pb.WORKLOAD_STATE_EVICTING:
        reason = workload.eviction.cause
    else:
        reason = ",".join(_changes(workload) or dict.fromkeys(map(obstacle_of, workload.reasons)))
    return (
        workload.name,
        _queues(workload.spec),
        state_of(workload),
        workload.spec.priority,
        _pods(workload),
        terminal.duration(time.time() - workload.create_time.seconds),
        ",".join(nodes),
        reason,
        estimates.cell(workload),
    )


def describe(workload: pb.Workload) -> Iterator[str]:
    """Where a workload stands, what it holds, and what it waits for."""
    cluster_queue = workload.admission.cluster_queue
    where = f" in {queue_title(cluster_queue)}" if cluster_queue else ""
    never = workload.start_estimate.basis == pb.ESTIMATE_BASIS_CANNOT_START
    standing = "Can never start" if never else state_of(workload)
    yield f"Workload {workload.namespace}/{workload.name}: {standing}{where}"
    yield from describe_holdings(workload)
    if workload.eviction.HasField("checkpoint_deadline"):
        until = moment(1000 * workload.eviction.checkpoint_deadline.seconds)
        yield f"  Told to checkpoint by {until}: {workload.eviction.message}"
    elif workload.HasField("eviction"):
        yield f"  Evicted ({workload.eviction.cause}): {workload.eviction.message}"
    yield from describe_wait(workload)


def describe_holdings(workload: pb.Workload) -> Iterator[str]:
    if workload.outcome.message:
        yield f"  {workload.outcome.message}"
    for pod_set in workload.admission.pod_sets:
        yield from describe_pod_set(workload, pod_set)
    if workload.HasField("checkpoint_time"):
        yield f"  Last checkpoint: {moment(1000 * workload.checkpoint_time.seconds)}"
    if workload.HasField("booking"):
        yield f"  Its booking: {_booked(workload.booking)}"


def _booked(booking: pb.Booking) -> str:
    nodes = _count_nodes(node for pod_set in booking.pod_sets for node in pod_set.nodes)
    what = f"its quota and {' '.join(nodes)}" if nodes else "its quota"
    if booking.HasField("latest_time"):
        return f"{what}, by {estimates.clock(booking.latest_time)}"
    return f"{what}, for when work without a time limit has ended"


def describe_wait(workload: pb.Workload) -> Iterator[str]:
    for reason in workload.reasons:
        yield f"  {obstacle_of(reason)}: {reason.message}"
        if numbers := _numbers(reason):
            yield "    " + "  ".join(f"{name}={value}" for name, value in numbers.items())
    if workload.HasField("start_estimate"):
        yield f"  {estimates.sentence(workload.start_estimate)}"


def describe_pod_set(workload: pb.Workload, granted: pb.PodSetAssignment) -> Iterator[str]:
    asked = next((each for each in workload.spec.pod_sets if each.name == granted.name), PodSet())
    flavors = " + ".join(sorted(set(granted.flavors.values()) - {SHARED_FLAVOR}))
    nodes = " ".join(_count_nodes(granted.nodes)) or "nodes that are yet to be chosen"
    pods = f"{granted.count} pod{'s' * (granted.count != 1)}"
    elastic = f" (from {asked.count} to {asked.max_count})" if asked.max_count else ""
    flavor = f" of flavor {flavors}" if flavors else ""
    yield f"  {granted.name}: {pods}{elastic}{flavor} on {nodes}"
    admission, changes = workload.admission, _changes(workload)
    lost = [rank for rank, node in enumerate(granted.nodes[: asked.count]) if not node]
    if lost and "Repairing" in changes:
        age = terminal.duration(max(0, time.time() - admission.damage_time.seconds))
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(admission.damage_time.seconds))
        wait = "awaits a new node" if len(lost) == 1 else "await new nodes"
        yield f"    Repairing since {since} ({age} ago): {_ranks(lost)} {wait}"
    if granted.shedding_ranks and "Shedding" in changes:
        left = terminal.duration(max(0, admission.shed_deadline.seconds - time.time()))
        yield f"    Shedding: {_ranks(granted.shedding_ranks)} must stop within {left}"
    # On a deferred flavor it has no nodes, and doesn't grow.
    placed = workload.state == pb.WORKLOAD_STATE_ADMITTED and granted.nodes
    if placed and not changes and granted.count < asked.max_count:
        yield (
            f"    Elastic: it has {granted.count} of up to {asked.max_count} pods, and grows into "
            "quota and room that no waiting gang can use"
        )
    seated = [(rank, seat) for rank, seat in enumerate(granted.seats) if seat.ByteSize()]
    for rank, seat in seated[:_SEATS_SHOWN]:
        yield f"    rank {rank} on {granted.nodes[rank]}: {_seat(seat)}"
    if len(seated) > _SEATS_SHOWN:
        yield f"    and {len(seated) - _SEATS_SHOWN:,} more ranks; -o json lists all"


def _seat(seat: Seat) -> str:
    zones = [f"NUMA {'+'.join(seat.zones)}"] if seat.zones else []
    return ", ".join(zones + [f"card {s.card} (memory {s.memory})" for s in seat.shares])


def _numbers(reason: pb.WaitReason) -> dict[str, object]:
    names: tuple[str, ...]
    if reason.HasField("quota"):
        names = ("needed", "available", "used", "nominal", "maximum")
        return {n: format_amount(reason.quota.resource, getattr(reason.quota, n)) for n in names}
    if reason.HasField("room") and not reason.room.problem:
        names = ("needed_pods", "fitting_pods", "fitting_pods_if_idle", "matching_nodes")
        return {name: getattr(reason.room, name) for name in names}
    return {}
