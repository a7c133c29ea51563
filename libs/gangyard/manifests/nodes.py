"""Node and Topology."""

import msgspec

from gangyard.manifests.cards import with_cards
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.metadata import Condition, Object, holds
from gangyard.manifests.names import KEY
from gangyard.manifests.quantities import Quantity, read_resources
from gangyard.manifests.selectors import TaintShape, read_taints
from gangyard.manifests.shapes import KubernetesShape, Shape
from gangyard.manifests.shared_strings import with_shared_strings
from gangyard.model.resources import PODS
from gangyard.model.selectors import HOSTNAME_LABEL
from gangyard.model.topology import LabelTree, Node

_KUBELET_MAX_PODS = "110"


class _NodeSpec(KubernetesShape):
    unread = "podCIDR podCIDRs providerID configSource externalID"

    taints: list[TaintShape] = []
    unschedulable: bool = False


class _NodeStatus(KubernetesShape):
    unread = """phase addresses daemonEndpoints nodeInfo images volumesInUse volumesAttached config
        runtimeHandlers features declaredFeatures"""

    allocatable: dict[str, Quantity] = {}
    capacity: dict[str, Quantity] = {}
    conditions: list[Condition] = []


class NodeShape(Object):
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class _Level(Shape):
    node_label: str


class _TopologySpec(Shape):
    levels: list[_Level]


class TopologyShape(Object):
    spec: _TopologySpec


def read_node(shape: NodeShape, findings: Findings) -> Node:
    status = shape.status
    source = "allocatable" if status.allocatable else "capacity"
    node = Node(
        name=shape.metadata.name,
        allocatable=read_resources(
            status.allocatable or status.capacity, f"status.{source}", findings
        ),
        labels=with_shared_strings(shape.metadata.labels),
        taints=read_taints(shape.spec.taints, "spec.taints", findings),
        ready=holds(status.conditions, "Ready"),
        unschedulable=shape.spec.unschedulable,
    )
    return with_cards(node, shape.metadata.annotations, status.capacity, findings)


def complete_node(body: Json, node: Node, findings: Findings) -> tuple[Json, Node]:
    """Adds to a node from a file what its kubelet would have reported."""
    status = body.get("status", {})
    allocatable = status.get("allocatable", {})
    missing = {
        name: text for name, text in status.get("capacity", {}).items() if name not in allocatable
    }
    if not allocatable and not missing:
        findings.warn("status.allocatable", "is missing, so the node offers no resources")
    if PODS not in allocatable:
        missing.setdefault(PODS, _KUBELET_MAX_PODS)
    labels = {HOSTNAME_LABEL: node.name} | node.labels
    conditions = status.get("conditions")
    status = status | {
        "allocatable": allocatable | missing,
        "conditions": conditions or [{"type": "Ready", "status": "True"}],
    }
    return (
        body | {"metadata": body["metadata"] | {"labels": labels}, "status": status},
        msgspec.structs.replace(
            node,
            allocatable=node.allocatable | read_resources(missing, "status.capacity", findings),
            labels=labels,
            ready=node.ready or not conditions,
        ),
    )


def read_topology(shape: TopologyShape, findings: Findings) -> LabelTree:
    levels = tuple(level.node_label for level in shape.spec.levels)
    if not 1 <= len(levels) <= 16:
        findings.error("spec.levels", f"must have 1 to 16 levels, not {len(levels)}")
    else:
        for index, label in enumerate(levels):
            field = f"spec.levels[{index}].nodeLabel"
            KEY.check(label, field, findings)
            if label in levels[:index]:
                findings.error(field, f"{quoted(label)} is listed twice")
            elif label == HOSTNAME_LABEL and index < len(levels) - 1:
                findings.error(field, f"{label} must be the last level; list the widest first")
    return LabelTree(shape.metadata.name, levels)
