"""Quota and guarantees against what the nodes offer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangyard.model.devices import CARD_RESOURCES
from gangyard.model.queues import ClusterQueue, Cohort, Flavor, SharedQueue
from gangyard.model.resources import GPU, format_amount, is_accelerator
from gangyard.model.topology import Node
from gangyard.model.wording import some
from gangyard_cli.lint.problems import Problem, Rule
from gangyard_cli.lint.subjects import Scope, Subject, quotas_of

_UNLIMITED = re.compile(r"9{4,}[A-Za-z]{0,2}")  # As in GKE's TPU quota of 999999.
_MIG = "nvidia.com/mig"
_MIG_PROFILE = re.compile(r"nvidia\.com/mig-(\d+c\.)?\d+g\.\d+gb([.+-].+)?")
_GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"


class _Claim(NamedTuple):
    amount: int
    subject: Subject
    field: str


class _Promise(NamedTuple):
    """One flavor's quota of a resource, and its nodes that have some."""

    flavor: str
    nodes: frozenset[str]
    claims: list[_Claim]
    usable: int


class _Pool:
    """Some nodes, and their sums."""

    def __init__(self, title: str, nodes: Sequence[Node]) -> None:
        self.title, self.nodes = title, nodes
        self.total: Counter[str] = Counter()
        self.healthy: Counter[str] = Counter()
        for node in nodes:
            self.total.update(node.allocatable)
            if node.ready and not node.unschedulable:
                self.healthy.update(node.allocatable)


def check_capacity(scope: Scope) -> Iterator[Problem]:
    if not scope.knows_nodes:
        yield from _malformed_profiles(scope)
        if scope.has_no_nodes:
            for name in _flavor_claims(scope):
                yield from _without_nodes(scope, scope.value_of("ResourceFlavor", name))
        return
    by_label: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in scope.topology.nodes:
        for label in node.labels.items():
            by_label[label].append(node)
    cluster = _Pool("the cluster", scope.topology.nodes)
    promises: dict[str, list[_Promise]] = defaultdict(list)
    for name, claims in _flavor_claims(scope).items():
        flavor: Flavor = scope.value_of("ResourceFlavor", name)
        labels = flavor.node_labels.items()
        fewest = min((by_label[label] for label in labels), key=len, default=[])
        nodes = [node for node in fewest if labels <= node.labels.items()]
        if labels and not nodes:
            yield from _without_nodes(scope, flavor)
            continue
        pool = _Pool(f"flavor {name}", nodes) if labels else cluster
        for resource, parts in claims.items():
            if unoffered := list(_unoffered(scope, pool, resource, parts)):
                yield from unoffered
            elif resource in pool.total:
                what = f"the nominal quotas of flavor {name}"
                yield from _above(Rule.QUOTA_ABOVE_CAPACITY, what, pool, resource, parts)
                yield from _time_sliced(pool, resource, parts)
                promised = sum(each.amount for each in _counted(resource, parts))
                if usable := min(promised, pool.healthy[resource]):
                    names = frozenset(n.name for n in pool.nodes if n.allocatable.get(resource))
                    promises[resource].append(_Promise(name, names, parts, usable))
    for resource, made in promises.items():
        yield from _promised_twice(cluster, resource, made)
    yield from _of_volcano(scope, cluster)


def _promised_twice(cluster: _Pool, resource: str, promises: list[_Promise]) -> Iterator[Problem]:
    """Looks at each flavor's nodes, and at those of each group of flavors that overlap."""
    own = list(dict.fromkeys(each.nodes for each in promises))
    joined: list[frozenset[str]] = []
    for names in own:
        apart = [each for each in joined if each.isdisjoint(names)]
        joined = [*apart, names.union(*(each for each in joined if not each.isdisjoint(names)))]
    told: set[str] = set()
    for names in sorted(dict.fromkeys((*own, *joined)), key=len):
        inside = [each for each in promises if each.nodes <= names]
        flavors = {each.flavor for each in inside}
        if len(inside) < 2 or flavors & told:
            continue
        pool = _Pool("", [node for node in cluster.nodes if node.name in names])
        # What a flavor promises beyond its own nodes has been told already.
        if sum(each.usable for each in inside) > pool.healthy[resource]:
            told |= flavors
            what = f"the nominal quotas of flavors {some(flavors, 4)}, which share nodes,"
            claims = [claim for each in inside for claim in each.claims]
            yield from _above(Rule.QUOTA_ABOVE_CAPACITY, what, pool, resource, claims)


def _counted(resource: str, claims: list[_Claim]) -> list[_Claim]:
    return [
        each
        for each in claims
        if each.amount and not _UNLIMITED.fullmatch(format_amount(resource, each.amount))
    ]


def _flavor_claims(scope: Scope) -> dict[str, dict[str, list[_Claim]]]:
    """By flavor and resource. Quota that an autoscaler is to fill has no nodes to compare with."""
    claims: dict[str, dict[str, list[_Claim]]] = defaultdict(lambda: defaultdict(list))
    for subject, owner in scope.quota_owners():
        for name, resource, quota, field in quotas_of(owner) if subject.sound else ():
            flavor = scope.value_of("ResourceFlavor", name)
            if flavor and not (flavor.deferred or _is_provisioned(scope, owner, name)):
                claims[name][resource].append(
                    _Claim(quota.nominal, subject, f"{field}.nominalQuota")
                )
    return claims


def _is_provisioned(scope: Scope, owner: ClusterQueue | Cohort, flavor: str) -> bool:
    """A check that is not known may be one that provisions."""
    rules = owner.checks if isinstance(owner, ClusterQueue) else ()
    names = (rule.name for rule in rules if not rule.flavors or flavor in rule.flavors)
    checks = (scope.value_of("AdmissionCheck", name) for name in names)
    return any(check is None or check.provisions for check in checks)


def _without_nodes(scope: Scope, flavor: Flavor) -> Iterator[Problem]:
    subject = next(s for s in scope.by_kind["ResourceFlavor"] if s.value is flavor)
    fix = "correct the labels or, for an autoscaled pool, annotate gangyard.dev/placement: deferred"
    field = "spec.nodeLabels"
    for key, value in flavor.node_labels.items():
        values = {node.labels[key] for node in scope.topology.nodes if key in node.labels}
        if value not in values:
            field = f"spec.nodeLabels[{key}]"
            fix += f"; the nodes have {key}={some(values, 4)}" if values else ""
            break
    cause = "no node has all these labels, so the flavor's quota can't be used"
    yield subject.warning(Rule.FLAVOR_WITHOUT_NODES, field, cause, fix)


def _of_volcano(scope: Scope, cluster: _Pool) -> Iterator[Problem]:
    queues = list(scope.sound(SharedQueue))
    listed: dict[str, list[_Claim]] = defaultdict(list)
    for subject, queue in queues:
        for resource, claim in _listed(subject, queue).items():
            listed[resource].append(claim)
    unoffered = set()
    for resource, claims in listed.items():
        yield from _time_sliced(cluster, resource, claims)
        # A guarantee of GPUs on nodes without any is told as a guarantee.
        if resource != GPU or not any(resource in queue.guarantee for _, queue in queues):
            for problem in _unoffered(scope, cluster, resource, claims):
                unoffered.add(resource)
                yield problem
    # A parent's amounts include its children's.
    top = [(subject, queue) for subject, queue in queues if not queue.parent]
    for resource in sorted(listed.keys() - unoffered - CARD_RESOURCES):
        field = f"spec.guarantee.resource[{resource}]"
        claims = [_Claim(q.guarantee.get(resource, 0), s, field) for s, q in top]
        found = [
            *_above(Rule.GUARANTEE_ABOVE_CAPACITY, "the guarantees", cluster, resource, claims)
        ]
        field = f"spec.deserved[{resource}]"
        claims = [_Claim(q.deserved.get(resource, 0), s, field) for s, q in top]
        what = "the deserved shares"
        yield from found or _above(Rule.QUOTA_ABOVE_CAPACITY, what, cluster, resource, claims)


def _listed(subject: Subject, queue: SharedQueue) -> dict[str, _Claim]:
    fields = (
        ("guarantee.resource", queue.guarantee),
        ("deserved", queue.deserved),
        ("capability", queue.capability),
    )
    return {
        resource: _Claim(amount, subject, f"spec.{field}[{resource}]")
        for field, amounts in fields
        for resource, amount in amounts.items()
    }


def _above(
    rule: Rule, what: str, pool: _Pool, resource: str, claims: list[_Claim]
) -> Iterator[Problem]:
    """Once for the sum, at its largest part."""
    counted = _counted(resource, claims)
    promised, healthy = sum(each.amount for each in counted), pool.healthy[resource]
    if promised <= healthy:
        return
    parts = some((f"{c.subject.ref.name} {format_amount(resource, c.amount)}" for c in counted), 4)
    cause = (
        f"{what} come to {format_amount(resource, promised)} {resource} ({parts}), but the healthy "
        f"nodes offer {format_amount(resource, healthy)}"
    )
    fix = f"lower them by {format_amount(resource, promised - healthy)}, or add nodes"
    if down := pool.total[resource] - healthy:
        fix += f"; nodes that are not ready or are cordoned have {format_amount(resource, down)}"
    largest = max(counted, key=lambda each: each.amount)
    yield largest.subject.warning(rule, largest.field, cause, fix)


def _unoffered(scope: Scope, pool: _Pool, resource: str, claims: list[_Claim]) -> Iterator[Problem]:
    """Other names may be the configuration's, and stand for no resource of a node."""
    transformations = scope.settings.transformations if scope.settings else ()
    if pool.total[resource] or resource in CARD_RESOURCES:
        return
    if any(resource in each.outputs for each in transformations):
        return
    offered = [name for name, amount in pool.total.items() if amount]
    meant = scope.suggest(resource, offered, 0.85)
    if not (meant or (is_accelerator(resource) and "/" in resource)):
        return
    cause = f"no node of {pool.title} offers {resource}"
    fix = advice_on_unoffered(resource, offered, meant)
    for amount, subject, field in claims:
        if amount:  # Each flavor of a group must list all its resources, if only with 0.
            yield subject.warning(
                Rule.UNOFFERED_RESOURCE, field.replace(".nominalQuota", ".name"), cause, fix
            )


def advice_on_unoffered(resource: str, offered: Sequence[str], meant: str) -> str:
    profiles = [name for name in offered if name.startswith(_MIG)]
    if resource.startswith(_MIG) and profiles:
        return f"use one of the profiles that the nodes have: {some(profiles)}"
    if resource.startswith(_MIG):
        return f"nodes offer MIG profiles only with the mixed strategy; with single, ask for {GPU}"
    if meant:
        return f"did you mean {meant}?"
    devices = list(filter(is_accelerator, offered))
    return f"the nodes have {some(devices)}" if devices else "check the nodes' device plugin"


def _malformed_profiles(scope: Scope) -> Iterator[Problem]:
    named = [
        (subject, resource, f"{field}.name")
        for subject, owner in scope.quota_owners()
        for _, resource, _, field in quotas_of(owner)
    ]
    for subject, queue in scope.each(SharedQueue):
        named += ((subject, name, each.field) for name, each in _listed(subject, queue).items())
    for subject, resource, field in named:
        if resource.startswith(_MIG) and not _MIG_PROFILE.fullmatch(resource):
            fix = "write it as in nvidia.com/mig-3g.40gb"
            cause = f"{resource} is not the name of a MIG profile"
            yield subject.warning(Rule.UNOFFERED_RESOURCE, field, cause, fix)


def _replicas(node: Node, resource: str) -> int:
    """How often the node advertises each device, by the labels of NVIDIA's or GKE's plugin."""
    text = node.labels.get(f"{resource}.replicas", "")
    text = text or (node.labels.get(_GKE_CLIENTS, "") if resource == GPU else "")
    return max(1, int(text)) if text.isdecimal() else 1


def _time_sliced(pool: _Pool, resource: str, claims: list[_Claim]) -> Iterator[Problem]:
    if not (resource.startswith("nvidia.com/") and any(each.amount for each in claims)):
        return
    sliced = [n for n in pool.nodes if n.allocatable.get(resource) and _replicas(n, resource) > 1]
    if sliced:
        advertised = sum(node.allocatable[resource] for node in sliced)
        devices = sum(node.allocatable[resource] // _replicas(node, resource) for node in sliced)
        largest = max(claims, key=lambda each: each.amount)
        yield largest.subject.warning(
            Rule.TIME_SLICED_QUOTA,
            largest.field,
            f"counts time-sliced replicas, not GPUs: in {pool.title}, {devices} devices are "
            f"advertised as {advertised} {resource} (on {some((n.name for n in sliced), 3)})",
            f"set renameByDefault in the device plugin, and give quota for {resource}.shared",
        )
