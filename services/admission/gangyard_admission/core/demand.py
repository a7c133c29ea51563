"""What a workload asks of one queue: the quota per pod, and the flavors that could supply it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gangyard.model import devices
from gangyard.model.queues import ClusterQueue, Flavor
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.resources import PODS, Resources, units_per_whole
from gangyard.model.selectors import untolerated
from gangyard.model.settings import Settings
from gangyard.model.workloads import Affinity, PodSet, PodSetGrant, Workload
from gangyard_admission.core import tiled
from gangyard_admission.core.directory import Directory

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


@dataclass(slots=True)
class Slot:
    """One choice of flavor, in one resource group: for a pod set, or a leader and its workers.

    `per_pod` is by the pod set's index. Each of `options` is a flavor of the group, in order, with
    what rules it out, if anything.
    """

    per_pod: dict[int, Resources]
    options: tuple[tuple[Flavor, Blocked | None], ...]
    _last: tuple[Sequence[int], Resources] | None = field(default=None, init=False, compare=False)

    def amounts(self, counts: tuple[int, ...]) -> Resources:
        """Must not be changed."""
        if self._last is None or self._last[0] != counts:
            total: Resources = {}
            for index, per_pod in self.per_pod.items():
                for resource, amount in per_pod.items():
                    total[resource] = total.get(resource, 0) + amount * counts[index]
            self._last = counts, total
        return self._last[1]

    def overlaps(self, other: "Slot") -> bool:
        return not self.per_pod.keys().isdisjoint(other.per_pod)


class Layout(NamedTuple):
    """What placement is asked to find room for, whoever's it is."""

    pod_sets: tuple[PodSet, ...]
    affinity: Affinity | None


@dataclass(slots=True, eq=False)
class Demand:
    """Serves all workloads of one shape. They mostly get the same grant, so it keeps the last."""

    pod_sets: tuple[PodSet, ...]
    slots: tuple[Slot, ...]
    uncovered: Blocked | None
    counts: tuple[int, ...] = field(init=False)
    # Each of these two has all that it was worked out from.
    last_layout: tuple[object, Layout] | None = field(default=None, init=False)
    _last_parts: tuple[object, tuple[PodSetGrant, ...]] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.counts = tuple(pod_set.count for pod_set in self.pod_sets)

    def parts(self, counts: tuple[int, ...], flavors: list[Flavor]) -> tuple[PodSetGrant, ...]:
        """Of a grant without nodes, with a flavor for each slot."""
        if self._last_parts is None or self._last_parts[0] != (counts, flavors):
            parts = tuple(
                PodSetGrant(pod_set.name, count, {}, {})
                for pod_set, count in zip(self.pod_sets, counts, strict=True)
            )
            for slot, flavor in zip(self.slots, flavors, strict=True):
                for index, per_pod in slot.per_pod.items():
                    part = parts[index]
                    for resource, amount in per_pod.items():
                        part.flavors[resource] = flavor.name
                        part.usage[resource] = amount * part.count
            self._last_parts = (counts, flavors.copy()), parts
        return self._last_parts[1]

    @property
    def smaller_counts(self) -> Sequence[int]:
        """The sizes, ascending, that its one pod set with a minimum could start with instead."""
        partial = next((p for p in self.pod_sets if p.min_count is not None), None)
        if partial is None:
            return ()
        step = (
            partial.topology.slices[0].size if partial.topology and partial.topology.slices else 1
        )
        return range(partial.min_count or step, partial.count, step)

    @property
    def intricate(self) -> bool:
        """Whether one slot's flavor can decide whether another slot gets any."""
        return len(self.slots) > 1 and any(len(slot.options) > 1 for slot in self.slots)

    def partial_count(self, counts: tuple[int, ...]) -> int:
        return next(
            n for p, n in zip(self.pod_sets, counts, strict=True) if p.min_count is not None
        )

    def serves(self, slot: Slot, pod_set: str) -> bool:
        return any(self.pod_sets[index].name == pod_set for index in slot.per_pod)

    def resized(self, count: int) -> tuple[int, ...]:
        return tuple(p.count if p.min_count is None else count for p in self.pod_sets)


def remaining_pod_sets(workload: Workload) -> tuple[PodSet, ...]:
    """The pod sets without the pods that the workload no longer needs."""
    done = workload.status.reclaimable
    if not done:
        return workload.spec.pod_sets
    return tuple(
        without_pods(pod_set, done.get(pod_set.name, 0)) for pod_set in workload.spec.pod_sets
    )


def without_pods(pod_set: PodSet, done: int) -> PodSet:
    if not done:
        return pod_set
    count = min(pod_set.count, max(0, pod_set.count + pod_set.spare - done))
    if pod_set.topology and pod_set.topology.slices:
        count = min(pod_set.count, count + -count % pod_set.topology.slices[0].size)
    if pod_set.tiling:
        count += -count % pod_set.tiling.unit_pods
    return replace(pod_set, count=count, spare=0)


def shape_of(workload: Workload) -> bytes:
    """Equal for workloads with the same demand. Labels matter only once a rule has refused one."""
    pod_sets = [replace(p, labels={}) if p.labels else p for p in remaining_pod_sets(workload)]
    return _encode((pod_sets, workload.spec.affinity))


def identity_of(workload: Workload) -> bytes:
    """Equal for workloads that no pod's or volume's rule can tell apart."""
    labels = [pod_set.labels for pod_set in workload.spec.pod_sets]
    return _encode((workload.namespace, workload.labels, labels))


def quota_requests(requests: Resources, settings: Settings) -> Resources:
    """What quota is charged for one pod, after exclusions and transformations."""
    counted = {
        resource: amount
        for resource, amount in requests.items()
        if not resource.startswith(settings.excluded_prefixes)
    }
    rules = {rule.source: rule for rule in settings.transformations}
    charged: dict[str, Fraction | int] = defaultdict(int)
    for resource, amount in counted.items():
        rule = rules.get(resource)
        if rule is None or not rule.replace:
            charged[resource] += amount
        if rule is None:
            continue
        wholes = Fraction(amount, units_per_whole(resource))
        if rule.multiply_by in counted:
            wholes *= Fraction(counted[rule.multiply_by], units_per_whole(rule.multiply_by))
        for output, factor in rule.outputs.items():
            charged[output] += wholes * factor * units_per_whole(output)
    return {resource: math.ceil(amount) for resource, amount in charged.items() if amount}


def charged_for(pod_set: PodSet, settings: Settings) -> Resources:
    return quota_requests(devices.quota_requests(pod_set.requests, pod_set.anatomy), settings)


def build_demand(
    pod_sets: tuple[PodSet, ...], queue: ClusterQueue, directory: Directory, settings: Settings
) -> Demand:
    groups = [
        (group.resources, [directory.flavors[quotas.flavor] for quotas in group.flavors])
        for group in queue.groups
    ]
    covered = {resource for resources, _ in groups for resource in resources}
    only_trees = all(flavor.tree for _, flavors in groups for flavor in flavors)
    any_tree = any(flavor.tree for _, flavors in groups for flavor in flavors)
    slots: list[Slot] = []
    uncovered = set()
    unformed = None
    for index, pod_set in enumerate(pod_sets):
        charged = charged_for(pod_set, settings)
        if pod_set.count + pod_set.spare and not settings.ignore_uncovered_resources:
            uncovered |= charged.keys() - covered
        charged[PODS] = 1
        by_tree = not tiled.brings_levels(pod_set, pod_sets)
        offered = [flavors for resources, flavors in groups if charged.keys() & resources]
        unformed = unformed or tiled.missing_check(pod_set, queue, offered, directory)
        for resources, flavors in groups:
            per_pod = {name: charged[name] for name in resources if name in charged}
            if per_pod:
                # Where no flavor names a tree, placement finds the one that has the tier.
                needs_tree = (
                    by_tree and any_tree and not per_pod.keys().isdisjoint(pod_set.requests)
                )
                unfit = tiled.unfit_flavors(pod_set, queue, flavors, directory)
                options = [
                    (
                        f,
                        _mismatch(
                            pod_set, f, only_trees or not by_tree, needs_tree, unfit.get(f.name, "")
                        ),
                    )
                    for f in flavors
                ]
                _add_slot(slots, Slot({index: per_pod}, tuple(options)), pod_sets)
    message = (
        f"ClusterQueue {queue.name} has no quota for {', '.join(sorted(uncovered))}: "
        "add that to the coveredResources of a resource group."
    )
    blocked = Blocked(Obstacle.RESOURCE_NOT_COVERED, message) if uncovered else unformed
    return Demand(pod_sets, tuple(slots), blocked)


def _add_slot(slots: list[Slot], slot: Slot, pod_sets: Sequence[PodSet]) -> None:
    """As in Kueue, a leader and its workers share a flavor; unless none suits them both."""
    [index] = slot.per_pod
    group = (topology := pod_sets[index].topology) and topology.group
    members = [
        i for i, p in enumerate(pod_sets) if group and p.topology and p.topology.group == group
    ]
    if len(members) == 2 and any(pod_sets[member].count == 1 for member in members):
        for position, other in enumerate(slots):
            if members[0] in other.per_pod and other.options[0][0] is slot.options[0][0]:
                pairs = zip(other.options, slot.options, strict=True)
                options = tuple((flavor, one or two) for (flavor, one), (_, two) in pairs)
                if any(mismatch is None for _, mismatch in options):
                    slots[position] = Slot(other.per_pod | slot.per_pod, options)
                    return
    slots.append(slot)


def _mismatch(
    pod_set: PodSet, flavor: Flavor, only_trees: bool, needs_tree: bool, unfit: str
) -> Blocked | None:
    request, labels = pod_set.topology, flavor.node_labels
    clashes = [
        key for key, value in labels.items() if pod_set.node_selector.get(key, value) != value
    ]
    tiers = [request.tier, *(each.tier for each in request.slices)] if request else []
    tier = next((tier for tier in tiers if tier not in (None, 0)), None)
    if unfit:
        cause = unfit
    elif request and tier is not None and needs_tree and not (request.tree or flavor.tree):
        cause = f"has no topologyName, and the pods ask for the tier {tier}"
    elif not request and flavor.tree and not only_trees:
        cause = "has a topology, which in this queue is only for pods that ask for one"
    elif taint := untolerated(flavor.taints, pod_set.tolerations + flavor.tolerations):
        cause = f"has the taint {taint}, which the pods don't tolerate"
    elif clashes:
        cause = f"has the label {clashes[0]}={labels[clashes[0]]}, against the pods' node selector"
    elif pod_set.node_affinity and not any(
        all(rule.accepts(labels[rule.key]) for rule in term.labels if rule.key in labels)
        for term in pod_set.node_affinity
    ):
        cause = "has labels that the pods' node affinity rules out"
    else:
        return None
    message = f"Flavor {flavor.name} does not suit pod set {pod_set.name}: it {cause}."
    return Blocked(Obstacle.FLAVOR_MISMATCH, message)


def flavor_clash(pod_set: PodSet, flavors: Sequence[Flavor]) -> Blocked | None:
    """Why no node could belong to all of a pod set's flavors."""
    labels: dict[str, str] = {}
    for flavor in flavors:
        for key, value in flavor.node_labels.items():
            if labels.setdefault(key, value) != value:
                names = " and ".join(flavor.name for flavor in flavors)
                message = f"Pod set {pod_set.name} can't use {names}: they differ on {key}."
                return Blocked(Obstacle.FLAVOR_MISMATCH, message)
    return None


def on_flavors(pod_set: PodSet, count: int, flavors: Iterable[Flavor]) -> PodSet:
    """The pod set as placement sees it."""
    selector, tolerations, topology = pod_set.node_selector, pod_set.tolerations, pod_set.topology
    for flavor in flavors:
        selector = selector | flavor.node_labels
        tolerations += flavor.tolerations
        if topology and not topology.tree:
            topology = replace(topology, tree=flavor.tree)
    return replace(
        pod_set,
        count=count,
        min_count=None,
        node_selector=selector,
        tolerations=tolerations,
        topology=topology,
    )
