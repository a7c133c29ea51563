"""What a workload asks of a SharedQueue: its pods' own requests, on any node.

One that a ClusterQueue admits may name a SharedQueue too, and then counts against its capabilities.
"""

from collections import Counter
from collections.abc import Iterable

from gangyard.model import devices
from gangyard.model.queues import SHARED_FLAVOR, Flavor
from gangyard.model.reasons import ShareShort
from gangyard.model.resources import PODS, Resources
from gangyard.model.workloads import PodSet, Workload
from gangyard_admission.core import books
from gangyard_admission.core.demand import Demand, Slot
from gangyard_admission.core.entry import Spare
from gangyard_admission.core.grants import parts_of, pods_wanted, shrunk_counts
from gangyard_admission.core.prospects import least_counts
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Capped, Usage
from gangyard_admission.core.shared_tree import SharedTree
from gangyard_admission.core.tiled import without_checks

_Spares = dict[tuple[str, int], tuple[Spare, Usage]]

_ANY_NODE = ((Flavor(SHARED_FLAVOR), None),)


def requests_of(pods: Iterable[tuple[PodSet, int]]) -> Resources:
    total: Resources = {}
    for pod_set, count in pods:
        each = devices.quota_requests(pod_set.requests, pod_set.anatomy) | {PODS: 1}
        for resource, amount in each.items():
            if amount and count:
                total[resource] = total.get(resource, 0) + amount * count
    return total


def shared_usage(pod_set: PodSet, count: int) -> Usage:
    return {(SHARED_FLAVOR, r): amount for r, amount in requests_of([(pod_set, count)]).items()}


def least_usage(demand: Demand) -> Usage:
    amounts = demand.slots[0].amounts(least_counts(demand))
    return {(SHARED_FLAVOR, resource): amount for resource, amount in amounts.items() if amount}


def full_size(record: Workload) -> Resources:
    """With all its spare pods."""
    return requests_of((p, pods_wanted(record, p)) for p in record.spec.pod_sets)


def shared_demand(pod_sets: tuple[PodSet, ...]) -> Demand:
    per_pod = {index: requests_of([(pod_set, 1)]) for index, pod_set in enumerate(pod_sets)}
    return Demand(pod_sets, (Slot(per_pod, _ANY_NODE),), without_checks(pod_sets))


def capped(
    usage: Usage, record: Workload, pods: Iterable[tuple[PodSet, int]], tree: SharedTree
) -> Usage:
    """The usage of these pods, which for a workload with both kinds of queue counts in both."""
    spec = record.spec
    branch = tree.branches.get(spec.shared_queue) if spec.queue else None
    if branch is None or spec.shared_queue.rpartition("/")[0] not in ("", record.namespace):
        return usage
    return Capped(usage, tree, branch, requests_of(pods))


def capped_grant(
    usage: Usage, spares: _Spares, record: Workload, tree: SharedTree
) -> tuple[Usage, _Spares]:
    """The same for a gang that holds quota, and for each of its spare pods."""
    assert record.status.grant
    parts = {part.name: (p, part.count) for p, part in parts_of(record, record.status.grant)}
    apart = Counter(name for name, _ in spares)
    shrunk = shrunk_counts(record)
    pods = [
        (p, max(0, min(n, shrunk.get(name, n)) - apart[name])) for name, (p, n) in parts.items()
    ]
    return capped(usage, record, pods, tree), {
        slot: (spare, capped(each, record, [(parts[slot[0]][0], 1)], tree))
        for slot, (spare, each) in spares.items()
    }


def cap_shortages(queue: Queue, usage: Usage) -> list[ShareShort]:
    """The capabilities that leave no space for it."""
    if not isinstance(usage, Capped):
        return []
    return [
        ShareShort(
            queue.name,
            SHARED_FLAVOR,
            resource,
            amount,
            max(0, ceiling - taken),
            taken,
            0,
            ceiling,
            limiter=branch.spec.key if branch.spec else "",
            ceiling=ceiling,
            taken=taken,
        )
        for branch, resource, amount, taken in books.cap_excesses(queue, usage)
        for ceiling in [branch.capability[resource]]
    ]
