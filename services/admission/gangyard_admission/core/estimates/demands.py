"""What holders have and waiting workloads need, in the terms of the sweep."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gangyard.model.queues import SHARED_FLAVOR, Flavor
from gangyard.model.reasons import NoRoom, QuotaShort, Reason
from gangyard.model.resources import PODS, Resources
from gangyard.model.workloads import Grant, PodSet, Workload
from gangyard_admission.core.branches import is_device
from gangyard_admission.core.combinations import combinations
from gangyard_admission.core.demand import Demand, build_demand, remaining_pod_sets
from gangyard_admission.core.estimates.quota import Account, Charges
from gangyard_admission.core.estimates.room import Labels, Pods, Takes
from gangyard_admission.core.estimates.snapshot import Front, Snapshot
from gangyard_admission.core.grants import parts_of, shrunk_counts
from gangyard_admission.core.parking import could_pass
from gangyard_admission.core.prospects import least_counts
from gangyard_admission.core.quota_tree import Capped, Usage
from gangyard_admission.core.shared_demand import requests_of, shared_demand

_MAX_OPTIONS = 16


@dataclass(frozen=True, slots=True)
class Option:
    """One choice of flavors."""

    charges: Charges
    pods: tuple[Pods, ...]


def options_of(
    snapshot: Snapshot, front: Front, record: Workload, reasons: Sequence[Reason]
) -> list[Option]:
    """In order of preference, at its smallest size, without those known to be hopeless."""
    pod_sets, queue = remaining_pod_sets(record), front.queue
    if queue.shared:
        demand = shared_demand(pod_sets)
    else:
        demand = build_demand(pod_sets, queue.spec, snapshot.directory, snapshot.settings)
    if demand.uncovered:
        return []
    counts = least_counts(demand)
    ceiling = _ceiling(snapshot, record, requests_of(zip(pod_sets, counts, strict=True)))
    options = []
    for choice in islice(combinations(demand, counts), _MAX_OPTIONS):
        flavors, usage = choice.flavors, choice.usage
        names = {flavor.name for flavor in flavors}
        own = [r for r in reasons if not isinstance(r, NoRoom) or names.issuperset(r.flavors)]
        if not any(_rules_out(reason, usage) for reason in own):
            pods = tuple(_pods(snapshot, front, demand, flavors, own))
            options.append(Option(((front.account, usage), *ceiling), pods))
    return options


def least_of(options: Sequence[Option]) -> Option:
    """What every one of a queue's options needs. Call it once their nodes are known."""
    account, first = options[0].charges[0]
    usage = {pool: min(o.charges[0][1].get(pool, 0) for o in options) for pool in first}
    pods = []
    for resource in sorted({each.resource for each in options[0].pods}):
        using = [[each for each in o.pods if each.resource == resource] for o in options]
        if all(using):
            nodes = frozenset[str]().union(*{each[0].nodes for each in using})
            smallest = min(each[0].each for each in using)
            pods.append(Pods(resource, smallest, 1, frozenset(), None, nodes))
    return Option(((account, {pool: n for pool, n in usage.items() if n}),), tuple(pods))


def charges_of(
    snapshot: Snapshot, record: Workload, account: Account, usages: Iterable[Usage]
) -> Charges:
    charges: list[tuple[Account, Usage]] = []
    for usage in usages:
        charges.append((account, usage))
        if isinstance(usage, Capped):
            charges += _ceiling(snapshot, record, usage.requests)
    return tuple(charges)


def takes_of(snapshot: Snapshot, record: Workload, grant: Grant) -> Iterator[tuple[Takes, Labels]]:
    """Per pod set, with the labels that its nodes must have."""
    flavors, shrunk = snapshot.directory.flavors, shrunk_counts(record)
    for pod_set, part in parts_of(record, grant):
        nodes = Counter(islice(filter(None, part.nodes), shrunk.get(part.name)))
        each = pod_set.requests | {PODS: 1}
        takes = [(r, node, amount * n) for r, amount in each.items() for node, n in nodes.items()]
        yield takes, _labels(pod_set, (flavors[f] for f in part.flavors.values() if f in flavors))


def _ceiling(snapshot: Snapshot, record: Workload, requests: Resources) -> Charges:
    account = snapshot.ceilings.get(record.spec.shared_queue) if record.spec.queue else None
    return ((account, {(SHARED_FLAVOR, r): n for r, n in requests.items()}),) if account else ()


def _rules_out(reason: Reason, usage: Usage) -> bool:
    if isinstance(reason, QuotaShort):
        return usage.get((reason.flavor, reason.resource), 0) > reason.maximum
    return isinstance(reason, NoRoom) and (not could_pass(reason) or waits_for_rules(reason))


def waits_for_rules(reason: Reason) -> bool:
    return isinstance(reason, NoRoom) and reason.by_rules and not reason.scarce_resource


def _pods(
    snapshot: Snapshot,
    front: Front,
    demand: Demand,
    flavors: Sequence[Flavor],
    reasons: Sequence[Reason],
) -> Iterator[Pods]:
    misses = {reason.pod_set: reason for reason in reasons if isinstance(reason, NoRoom)}
    for index, count in enumerate(least_counts(demand)):
        pod_set = demand.pod_sets[index]
        own = [f for slot, f in zip(demand.slots, flavors, strict=True) if index in slot.per_pod]
        if not count or snapshot.directory.defers(front.queue, own):
            continue
        miss, each = misses.get(pod_set.name), pod_set.requests | {PODS: 1}
        # Placement's word first, then a device. Anything else is left to quota until refused.
        wanted = [miss.scarce_resource] if miss else []
        wanted += [r for r in each if is_device(r)] + list(each if miss else ())
        if resource := next((r for r in wanted if each.get(r) and r in snapshot.total), None):
            yield Pods(resource, each[resource], count, _labels(pod_set, own), miss)


def _labels(pod_set: PodSet, flavors: Iterable[Flavor]) -> Labels:
    return frozenset(pod_set.node_selector.items()).union(*(f.node_labels.items() for f in flavors))
