"""What a PodGroup asks for: Volcano's, the coscheduling plugin's, or one that is only implied."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json, ObjectRef
from gangyard.manifests.metadata import (
    AFFINITY_ANNOTATION,
    INTERRUPTIBLE_ANNOTATION,
    Object,
    positive_number,
)
from gangyard.manifests.names import KEY, NAME
from gangyard.manifests.quantities import Quantity, read_resources
from gangyard.manifests.relations import MAX_WEIGHT
from gangyard.manifests.selectors import SelectorShape, read_selector
from gangyard.manifests.shapes import Count, Positive, Shape
from gangyard.manifests.volcano.network import Bound, NetworkTopology, annotated_bound, read_bound
from gangyard.manifests.volcano.queue_names import DEFAULT, read_queue_key
from gangyard.model.resources import Resources
from gangyard.model.selectors import Selector
from gangyard.model.value import Value
from gangyard.model.workloads import Avoidance

VOLCANO_GROUP, COSCHEDULING_GROUP = "PodGroup", "CoschedulingPodGroup"
SCHEDULER_NAMES = ("volcano", "gangyard")

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
MIN_MEMBER_ANNOTATION = "scheduling.volcano.sh/group-min-member"
ALLOCATION_GATE = "scheduling.volcano.sh/queue-allocation-gate"
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
# Volcano reads only the first. Published guides use the others.
_GROUP_ANNOTATIONS = (
    GROUP_ANNOTATION,
    "scheduling.volcano.sh/pod-group-name",
    "scheduling.volcano.sh/group-name",
)
# Operators add these to `minResources` for ResourceQuotas.
_QUOTA_KEYS = ("requests.", "limits.", "count/")


class _Subgroup(Shape):
    name: str = ""
    label_selector: SelectorShape | None = None
    match_label_keys: list[str] = []
    sub_group_size: Positive = 1
    min_sub_groups: Count = 0
    network_topology: NetworkTopology | None = None


class _Term(Shape):
    pod_group_selector: SelectorShape
    namespace_selector: SelectorShape | None = None
    topology_tier: Count | None = None
    topology_tier_name: str = ""
    weight: Count = 0


class _AntiAffinity(Shape):
    required: list[_Term] = []
    preferred: list[_Term] = []


class _TopologyAffinity(Shape):
    pod_group_anti_affinity: _AntiAffinity = msgspec.field(default_factory=_AntiAffinity)
    sub_group_affinity: Any = None
    sub_group_anti_affinity: Any = None


class _CommonSpec(Shape):
    min_member: Count = 1
    min_resources: dict[str, Quantity] = {}


class _VolcanoSpec(_CommonSpec):
    min_task_member: dict[str, Count] = {}
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: list[_Subgroup] = []
    topology_affinity: _TopologyAffinity = msgspec.field(default_factory=_TopologyAffinity)


class _CoschedulingSpec(_CommonSpec):
    schedule_timeout_seconds: Count | None = None


class VolcanoGroupShape(Object):
    spec: _VolcanoSpec = msgspec.field(default_factory=_VolcanoSpec)


class CoschedulingGroupShape(Object):
    spec: _CoschedulingSpec = msgspec.field(default_factory=_CoschedulingSpec)


GroupShape = VolcanoGroupShape | CoschedulingGroupShape
GROUP_SHAPES: dict[str, type[GroupShape]] = {
    VOLCANO_GROUP: VolcanoGroupShape,
    COSCHEDULING_GROUP: CoschedulingGroupShape,
}


class SubgroupPolicy(NamedTuple):
    """Of the selected pods, those with equal values for `keys` are one subgroup."""

    selector: Selector
    keys: tuple[str, ...]
    size: int
    least: int
    bound: Bound | None
    field: str


@dataclass(frozen=True)
class Terms:
    """`queue` is spelt as the user did, and is empty if the group names none."""

    minimum: int = 1
    resources: Resources = field(default_factory=dict)
    queue: str = ""
    task_minimums: Mapping[str, int] = field(default_factory=dict)
    priority_class: str = ""
    bound: Bound | None = None
    subgroups: tuple[SubgroupPolicy, ...] = ()
    avoid: tuple[Avoidance, ...] = ()


class GroupDefinition(Value, frozen=True):
    """A PodGroup by itself, which costs nothing."""

    ref: ObjectRef
    terms: Terms
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


def read_group(shape: GroupShape, findings: Findings) -> GroupDefinition:
    kind = VOLCANO_GROUP if isinstance(shape, VolcanoGroupShape) else COSCHEDULING_GROUP
    metadata = shape.metadata
    ref = ObjectRef(kind, metadata.namespace_or_default, metadata.name)
    return GroupDefinition(ref, _read_terms(shape, findings), metadata.labels, metadata.annotations)


def group_named(labels: Mapping[str, str], annotations: Mapping[str, str]) -> tuple[str, str]:
    """The kind and the name of the PodGroup that a pod joins. Both are empty if there is none."""
    for key in _GROUP_ANNOTATIONS:
        if name := annotations.get(key):
            return VOLCANO_GROUP, name
    name = labels.get(COSCHEDULING_LABEL, "")
    return name and COSCHEDULING_GROUP, name


def automatic_name(uid: str) -> str:
    """Of the group of a controller's pods, or of a pod without one."""
    return f"podgroup-{uid}"


def _read_terms(shape: GroupShape, findings: Findings) -> Terms:
    spec, namespace = shape.spec, shape.metadata.namespace_or_default
    asked = {k: v for k, v in spec.min_resources.items() if not k.startswith(_QUOTA_KEYS)}
    resources = read_resources(asked, "spec.minResources", findings)
    minimum = max(1, spec.min_member)
    queue = shape.metadata.annotations.get(QUEUE_ANNOTATION, "")
    queue_field = f"metadata.annotations[{QUEUE_ANNOTATION}]"
    # Volcano's CRD fills in the default, so that says nothing.
    if isinstance(spec, _VolcanoSpec) and spec.queue not in ("", DEFAULT):
        queue, queue_field = spec.queue, "spec.queue"
    read_queue_key(queue, namespace, queue_field, findings)
    if isinstance(spec, _CoschedulingSpec):
        if spec.schedule_timeout_seconds is not None:
            cause = "has no effect: a waiting group holds no nodes that it would have to give back"
            findings.warn("spec.scheduleTimeoutSeconds", cause)
        return Terms(minimum, resources, queue)
    if spec.priority_class_name:
        NAME.check(spec.priority_class_name, "spec.priorityClassName", findings)
    task_minimums = spec.min_task_member
    if sum(task_minimums.values()) > minimum:
        findings.warn("spec.minTaskMember", "adds up to more than minMember, so it is ignored")
        task_minimums = {}
    return Terms(
        minimum,
        resources,
        queue,
        task_minimums,
        spec.priority_class_name,
        read_bound(spec.network_topology, "spec.networkTopology", findings),
        tuple(
            _read_policy(each, f"spec.subGroupPolicy[{index}]", findings)
            for index, each in enumerate(spec.sub_group_policy)
        ),
        _read_avoidances(spec.topology_affinity, findings),
    )


def implied_terms(owner: Mapping[str, str], pod: Json, pod_field: str, findings: Findings) -> Terms:
    """For pods without a PodGroup, from their `owner`'s annotations and from one's metadata."""
    own = pod.get("annotations") or {}
    here, there = f"{pod_field}.annotations", "metadata.annotations"
    minimum = None
    for annotations, path in ((own, here), (owner, there)):
        if annotations.get(MIN_MEMBER_ANNOTATION) != "0":
            minimum = positive_number(annotations, MIN_MEMBER_ANNOTATION, path, findings) or minimum
    queue = own.get(QUEUE_ANNOTATION) or owner.get(QUEUE_ANNOTATION, "")
    path = here if own.get(QUEUE_ANNOTATION) else there
    read_queue_key(queue, "", f"{path}[{QUEUE_ANNOTATION}]", findings)
    bound = annotated_bound(own, here, findings) or annotated_bound(owner, there, findings)
    return Terms(minimum or 1, queue=queue, bound=bound)


def inherited_annotations(owner: Mapping[str, str]) -> dict[str, str]:
    """Those of an implied group's owner that count as the group's."""
    prefixes = ("volcano.sh/", AFFINITY_ANNOTATION, INTERRUPTIBLE_ANNOTATION)
    return {key: text for key, text in owner.items() if key.startswith(prefixes)}


def _read_policy(shape: _Subgroup, path: str, findings: Findings) -> SubgroupPolicy:
    for index, key in enumerate(shape.match_label_keys):
        KEY.check(key, f"{path}.matchLabelKeys[{index}]", findings)
    return SubgroupPolicy(
        read_selector(shape.label_selector or SelectorShape(), f"{path}.labelSelector", findings),
        tuple(shape.match_label_keys),
        shape.sub_group_size,
        shape.min_sub_groups,
        read_bound(shape.network_topology, f"{path}.networkTopology", findings),
        path,
    )


def _read_avoidances(shape: _TopologyAffinity, findings: Findings) -> tuple[Avoidance, ...]:
    root = "spec.topologyAffinity"
    if shape.sub_group_affinity or shape.sub_group_anti_affinity:
        findings.error(root, "Gangyard can't honour affinity between subgroups")
    rules, given = [], shape.pod_group_anti_affinity
    for name, terms in (("required", given.required), ("preferred", given.preferred)):
        for index, term in enumerate(terms):
            path = f"{root}.podGroupAntiAffinity.{name}[{index}]"
            if (term.topology_tier is None) != bool(term.topology_tier_name):
                findings.error(path, "needs exactly one of topologyTier and topologyTierName")
            if name == "required" and term.weight:
                findings.error(f"{path}.weight", "is only for preferred terms")
            elif name == "preferred" and not 1 <= term.weight <= MAX_WEIGHT:
                cause = f"must be from 1 to {MAX_WEIGHT}, not {quoted(term.weight)}"
                findings.error(f"{path}.weight", cause)
            namespaces = None
            if term.namespace_selector is not None:
                where = f"{path}.namespaceSelector"
                namespaces = read_selector(term.namespace_selector, where, findings)
            groups = read_selector(term.pod_group_selector, f"{path}.podGroupSelector", findings)
            tier = term.topology_tier_name or term.topology_tier or 0
            rules.append(Avoidance(groups, tier, namespaces=namespaces, weight=term.weight))
    return tuple(rules)
