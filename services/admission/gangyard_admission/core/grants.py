"""Between a choice of flavors, the grant in a record, and the gang that placement holds."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from gangyard.model.devices import NO_SEAT, Seat
from gangyard.model.placement import Assignment, Gang, Placed, ReservationId
from gangyard.model.queues import SHARED_FLAVOR, Flavor
from gangyard.model.resources import PODS
from gangyard.model.selectors import NodeTerm, Requirement
from gangyard.model.settings import Settings
from gangyard.model.workloads import CheckState, Grant, Owner, PodSet, PodSetGrant, Workload
from gangyard_admission.core.demand import Layout, charged_for, on_flavors, without_pods
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Usage


def pods_wanted(record: Workload, pod_set: PodSet) -> int:
    """The most that it can still use."""
    if pod_set.tiling:
        return without_pods(pod_set, record.status.reclaimable.get(pod_set.name, 0)).count
    return max(0, pod_set.count + pod_set.spare - record.status.reclaimable.get(pod_set.name, 0))


def shrunk_counts(record: Workload) -> dict[str, int]:
    """Not of a tiled set, whose units stay wired for as long as it holds its grant."""
    done = record.status.reclaimable
    return {
        p.name: pods_wanted(record, p)
        for p in record.spec.pod_sets
        if done.get(p.name) and not p.tiling
    }


def spare_ranks(pod_set: PodSet, part: PodSetGrant) -> list[int]:
    return [rank for rank in range(pod_set.count, len(part.nodes)) if part.nodes[rank]]


def is_elastic(record: Workload) -> bool:
    """Whether a holder has spare pods, or may get some."""
    grant = record.status.grant
    assert grant
    return any(s.spare or len(part.nodes) > s.count for s, part in parts_of(record, grant))


def priced(pod_set: PodSet, part: PodSetGrant, settings: Settings) -> PodSetGrant:
    """The part or, if it has no pod to show what one costs, a part of one pod."""
    if part.count:
        return part
    # Exclusions and transformations are for ClusterQueues.
    settings = Settings() if SHARED_FLAVOR in part.flavors.values() else settings
    charged = charged_for(pod_set, settings) | {PODS: 1}
    return replace(part, count=1, usage={r: charged.get(r, 0) for r in part.flavors})


def counted(part: PodSetGrant, count: int, price: PodSetGrant | None = None) -> PodSetGrant:
    price = price or part
    if count == part.count:
        return part
    usage = {resource: amount * count // price.count for resource, amount in price.usage.items()}
    return replace(part, count=count, usage=usage)


def usage_of(record: Workload, grant: Grant, less: Collection[tuple[str, int]] = ()) -> Usage:
    """`less` are spare pods, by pod set and rank, that are charged on their own."""
    shrunk = shrunk_counts(record) if record.status.reclaimable else {}
    usage: Usage = {}
    for part in grant.pod_sets:
        count = min(part.count, shrunk[part.name]) if part.name in shrunk else part.count
        if less:
            count = max(0, count - sum(name == part.name for name, _ in less))
        if not usage:
            usage = pods_usage(part, count)
            continue
        for pool, amount in pods_usage(part, count).items():
            usage[pool] = usage.get(pool, 0) + amount
    return usage


def pods_usage(part: PodSetGrant, count: int) -> Usage:
    flavors, whole = part.flavors, part.count
    if not (count and whole):
        return {}
    return {
        (flavors[resource], resource): amount if count == whole else amount * count // whole
        for resource, amount in part.usage.items()
        if amount and resource in flavors
    }


def with_slots(
    pod_set: PodSet,
    part: PodSetGrant,
    slots: dict[int, tuple[str, Seat]],
    price: PodSetGrant | None = None,
) -> PodSetGrant:
    """Moves, adds or, for an empty node name, empties the slots of these ranks."""
    size = max(len(part.nodes), max(slots, default=0) + 1)
    nodes = [*part.nodes, *[""] * (size - len(part.nodes))]
    seats = [*part.seats, *[NO_SEAT] * (size - len(part.seats))]
    for rank, (node, seat) in slots.items():
        nodes[rank], seats[rank] = node, seat
    while len(nodes) > pod_set.count and not nodes[-1]:
        del nodes[-1], seats[-1]
    changed = replace(
        part,
        nodes=tuple(nodes),
        seats=tuple(seats) if any(seat != NO_SEAT for seat in seats) else (),
        shedding=tuple(rank for rank in part.shedding if rank < len(nodes) and nodes[rank]),
    )
    count = part.count + len(spare_ranks(pod_set, changed)) - len(spare_ranks(pod_set, part))
    return counted(changed, count, price)


def slot_in(where: Placed, pod_set: str, rank: int) -> tuple[str, Seat]:
    nodes, seats = where.nodes.get(pod_set, ()), where.seats.get(pod_set, ())
    return nodes[rank] if rank < len(nodes) else "", seats[rank] if rank < len(seats) else NO_SEAT


def parts_of(record: Workload, grant: Grant) -> list[tuple[PodSet, PodSetGrant]]:
    """Each pod set's `count` is the minimum that the grant has reached."""
    pairs = []
    for part in grant.pod_sets:
        for pod_set in grant.former_pod_sets or record.spec.pod_sets:
            if pod_set.name == part.name:
                if part.least is not None:
                    spare = max(0, pod_set.count + pod_set.spare - part.least)
                    pod_set = replace(pod_set, count=part.least, spare=spare)
                pairs.append((pod_set, part))
    return pairs


def flavor_names(grant: Grant) -> set[str]:
    return {flavor for part in grant.pod_sets for flavor in part.flavors.values()}


def assignment_of(grant: Grant) -> Assignment:
    return {part.name: part.nodes for part in grant.pod_sets if part.nodes}


def placed(grant: Grant, where: Placed) -> Grant:
    parts = [
        replace(part, nodes=where.nodes.get(part.name, ()), seats=where.seats.get(part.name, ()))
        for part in grant.pod_sets
    ]
    return replace(grant, pod_sets=tuple(parts))


def gang_to_place(
    record: Workload, reservation: ReservationId, grant: Grant, queue: Queue, directory: Directory
) -> Gang:
    return gang_with(record, reservation, layout_of(record, grant, queue, directory), directory)


def layout_of(record: Workload, grant: Grant, queue: Queue, directory: Directory) -> Layout:
    """Without the pod sets whose nodes an autoscaler is to bring."""
    parts = []
    for pod_set, part in parts_of(record, grant):
        flavors = _flavors(part, directory)
        if not directory.defers(queue, flavors) if part.count else pod_set.spare:
            parts.append((pod_set, part.count, flavors))
    return _layout(record, parts)


def gang_with(
    record: Workload, reservation: ReservationId, layout: Layout, directory: Directory
) -> Gang:
    return Gang(
        reservation,
        record.namespace,
        layout.pod_sets,
        record.trace,
        record.labels,
        directory.namespace_labels(record.namespace),
        layout.affinity,
        by_client=record.owner is Owner.CLIENT,
        name=record.name,
    )


def gang_in_place(record: Workload, grant: Grant, directory: Directory) -> Gang:
    parts = [
        (
            pod_set,
            min(len(part.nodes), part.count - len(spare_ranks(pod_set, part))),
            _flavors(part, directory),
        )
        for pod_set, part in parts_of(record, grant)
        if part.nodes or (pod_set.spare and not part.count)
    ]
    reservation = ReservationId(record.uid, record.status.attempt)
    return gang_with(record, reservation, _layout(record, parts), directory)


def _flavors(part: PodSetGrant, directory: Directory) -> list[Flavor]:
    names = sorted(set(part.flavors.values()))
    return [directory.flavors[name] for name in names if name in directory.flavors]


def _narrowed(pod_set: PodSet, record: Workload) -> PodSet:
    """As affinity, so that a check which contradicts the pod's own selector matches no node."""
    if not record.status.checks:
        return pod_set
    required = tuple(
        Requirement(key, "In", (value,))
        for check in record.status.checks
        if check.state is CheckState.READY
        for key, value in sorted(check.node_selectors.get(pod_set.name, {}).items())
    )
    if not required or pod_set.tiling:  # Its nodes may get those labels only by being wired.
        return pod_set
    terms = tuple(
        replace(t, labels=t.labels + required) for t in pod_set.node_affinity or (NodeTerm(),)
    )
    return replace(pod_set, node_affinity=terms)


def _layout(record: Workload, parts: Sequence[tuple[PodSet, int, Sequence[Flavor]]]) -> Layout:
    affinity = record.spec.affinity
    if affinity and affinity.avoid:
        trees = [pod_set.topology.tree for pod_set, *_ in parts if pod_set.topology]
        trees += (flavor.tree for *_, flavors in parts for flavor in flavors)
        tree = next(filter(None, trees), "")
        avoid = tuple(replace(each, tree=each.tree or tree) for each in affinity.avoid)
        affinity = replace(affinity, avoid=avoid)
    return Layout(tuple(_narrowed(on_flavors(*part), record) for part in parts), affinity)
