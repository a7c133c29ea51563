"""Between a choice of flavors, the grant in a record, and the gang that placement holds."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gangyard.model.placement import Assignment, Gang, Placed, ReservationId
from gangyard.model.queues import Flavor
from gangyard.model.workloads import Grant, PodSet, PodSetGrant, Workload
from gangyard_admission.core.demand import on_flavors
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Usage


def needed_counts(record: Workload, grant: Grant) -> dict[str, int]:
    """The granted pods of each set that it has not given back."""
    done = record.status.reclaimable
    asked = {pod_set.name: pod_set.count for pod_set in record.spec.pod_sets}
    return {
        part.name: max(0, min(part.count, asked.get(part.name, part.count) - done[part.name]))
        if part.name in done
        else part.count
        for part in grant.pod_sets
    }


def usage_of(record: Workload, grant: Grant) -> Usage:
    counts = needed_counts(record, grant) if record.status.reclaimable else {}
    usage: Usage = {}
    for part in grant.pod_sets:
        count = counts.get(part.name, part.count)
        for resource, amount in part.usage.items():
            if amount and count and resource in part.flavors:
                pool = part.flavors[resource], resource
                usage[pool] = usage.get(pool, 0) + amount * count // part.count
    return usage


def flavor_names(grant: Grant) -> set[str]:
    return {flavor for part in grant.pod_sets for flavor in part.flavors.values()}


def assignment_of(grant: Grant) -> Assignment:
    return {part.name: part.nodes for part in grant.pod_sets if part.nodes}


def placed(grant: Grant, where: Placed) -> Grant:
    parts = tuple(
        replace(part, nodes=where.nodes.get(part.name, ()), seats=where.seats.get(part.name, ()))
        for part in grant.pod_sets
    )
    return replace(grant, pod_sets=parts)


def gang_to_place(
    record: Workload, reservation: ReservationId, grant: Grant, queue: Queue, directory: Directory
) -> Gang:
    """Without the pod sets whose nodes an autoscaler is to bring."""
    pod_sets = tuple(
        on_flavors(pod_set, part.count, flavors)
        for pod_set, part, flavors in _parts(record, grant, directory)
        if part.count and not directory.defers(queue, flavors)
    )
    return Gang(reservation, record.namespace, pod_sets, record.trace)


def gang_in_place(record: Workload, grant: Grant, directory: Directory) -> Gang:
    pod_sets = tuple(
        on_flavors(pod_set, len(part.nodes), flavors)
        for pod_set, part, flavors in _parts(record, grant, directory)
        if part.nodes
    )
    reservation = ReservationId(record.uid, record.status.attempt)
    return Gang(reservation, record.namespace, pod_sets, record.trace)


def _parts(
    record: Workload, grant: Grant, directory: Directory
) -> Iterator[tuple[PodSet, PodSetGrant, Sequence[Flavor]]]:
    pod_sets = {pod_set.name: pod_set for pod_set in record.spec.pod_sets}
    for part in grant.pod_sets:
        if part.name in pod_sets:
            names = sorted(set(part.flavors.values()))
            flavors = [directory.flavors[name] for name in names if name in directory.flavors]
            yield pod_sets[part.name], part, flavors
