"""What queues refer to: ResourceFlavor, AdmissionCheck and Namespace."""

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import PLACEMENT_ANNOTATION, Condition, Object, holds
from gangyard.manifests.names import NAME, check_labels
from gangyard.manifests.selectors import (
    TaintShape,
    TolerationShape,
    check_tolerations,
    read_taints,
    read_tolerations,
)
from gangyard.manifests.shapes import Shape
from gangyard.model.queues import AdmissionCheck, Flavor, Namespace
from gangyard.model.selectors import NAMESPACE_NAME_LABEL

PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"


class _FlavorSpec(Shape):
    node_labels: dict[str, str] = {}
    node_taints: list[TaintShape] = []
    tolerations: list[TolerationShape] = []
    topology_name: str = ""


class FlavorShape(Object):
    spec: _FlavorSpec = msgspec.field(default_factory=_FlavorSpec)


class _CheckParameters(Shape):
    api_group: str
    kind: str
    name: str


class _CheckSpec(Shape):
    controller_name: str
    parameters: _CheckParameters | None = None


class _CheckSpecV1beta1(_CheckSpec):
    unread = "retryDelayMinutes"


class _CheckStatus(Shape):
    conditions: list[Condition] = []


class CheckShape(Object):
    spec: _CheckSpec
    status: _CheckStatus = msgspec.field(default_factory=_CheckStatus)


class CheckV1beta1(CheckShape):
    spec: _CheckSpecV1beta1


class NamespaceShape(Object):
    unread = "apiVersion kind spec status"


def read_flavor(shape: FlavorShape, findings: Findings) -> Flavor:
    spec = shape.spec
    findings.at_most(8, len(spec.node_labels), "spec.nodeLabels")
    findings.at_most(8, len(spec.node_taints), "spec.nodeTaints")
    findings.at_most(8, len(spec.tolerations), "spec.tolerations")
    check_labels(spec.node_labels, "spec.nodeLabels", findings)
    tolerations = read_tolerations(spec.tolerations)
    check_tolerations(tolerations, "spec.tolerations", findings)
    if spec.topology_name:
        NAME.check(spec.topology_name, "spec.topologyName", findings)
        if not spec.node_labels:
            findings.broken_rule("spec.topologyName", "needs at least one entry in nodeLabels")
    placement = shape.metadata.annotations.get(PLACEMENT_ANNOTATION)
    if placement not in (None, "deferred"):
        findings.broken_rule(
            f"metadata.annotations[{PLACEMENT_ANNOTATION}]",
            f"must be 'deferred' or absent, not {quoted(placement)}",
        )
    return Flavor(
        name=shape.metadata.name,
        node_labels=spec.node_labels,
        taints=read_taints(spec.node_taints, "spec.nodeTaints", findings),
        tolerations=tolerations,
        tree=spec.topology_name,
        deferred=placement == "deferred",
    )


def read_check(shape: CheckShape, findings: Findings) -> AdmissionCheck:
    controller = shape.spec.controller_name
    if not controller:
        findings.broken_rule("spec.controllerName", "is required")
    return AdmissionCheck(
        name=shape.metadata.name,
        controller=controller,
        active=holds(shape.status.conditions, "Active"),
        provisions=controller == PROVISIONING_CONTROLLER,
    )


def read_namespace(shape: NamespaceShape, findings: Findings) -> Namespace:
    name = shape.metadata.name
    return Namespace(name, shape.metadata.labels | {NAMESPACE_NAME_LABEL: name})
