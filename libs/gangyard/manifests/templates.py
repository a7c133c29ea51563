"""The spelling of a pod template, and of Kueue's topology request for it."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import (
    PREFERRED_TIER_ANNOTATION,
    REQUIRED_TIER_ANNOTATION,
    TREE_ANNOTATION,
    Metadata,
    positive_number,
)
from gangyard.manifests.pods import Container, PodSpec
from gangyard.manifests.selectors import RequirementShape, TolerationShape
from gangyard.manifests.shapes import Count, KubernetesShape, Positive, Shape
from gangyard.model.workloads import TopologyRequest

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
_PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
_UNCONSTRAINED_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"
_SLICE_TOPOLOGY = "kueue.x-k8s.io/podset-slice-required-topology"
_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
_GROUP_NAME = "kueue.x-k8s.io/podset-group-name"
TOPOLOGY_MODES = (
    _REQUIRED_TOPOLOGY,
    _PREFERRED_TOPOLOGY,
    _UNCONSTRAINED_TOPOLOGY,
    REQUIRED_TIER_ANNOTATION,
    PREFERRED_TIER_ANNOTATION,
)
# What Go's strconv.ParseBool takes.
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)


class _Port(KubernetesShape):
    unread = "name containerPort protocol hostIP"

    host_port: int = 0


class _Container(Container):
    unread = """name image command args workingDir envFrom env resizePolicy restartPolicyRules
        volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle
        terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext stdin
        stdinOnce tty"""

    ports: list[_Port] = []


class _NodeTerm(Shape):
    match_expressions: list[RequirementShape] = []
    match_fields: list[RequirementShape] = []


class _NodeTerms(Shape):
    node_selector_terms: list[_NodeTerm]


class _NodeAffinity(Shape):
    required: _NodeTerms | None = msgspec.field(default=None, name=REQUIRED)
    preferred: list[Any] = msgspec.field(default=[], name=PREFERRED)


class _PodAffinity(Shape):
    required: list[Any] = msgspec.field(default=[], name=REQUIRED)
    preferred: list[Any] = msgspec.field(default=[], name=PREFERRED)


class _Affinity(Shape):
    node_affinity: _NodeAffinity = msgspec.field(default_factory=_NodeAffinity)
    pod_affinity: _PodAffinity = msgspec.field(default_factory=_PodAffinity)
    pod_anti_affinity: _PodAffinity = msgspec.field(default_factory=_PodAffinity)


class TemplateSpec(PodSpec):
    unread = """ephemeralContainers restartPolicy terminationGracePeriodSeconds
        activeDeadlineSeconds dnsPolicy serviceAccountName serviceAccount
        automountServiceAccountToken hostPID hostIPC shareProcessNamespace securityContext
        imagePullSecrets hostname subdomain hostAliases priority dnsConfig
        readinessGates enableServiceLinks preemptionPolicy setHostnameAsFQDN os hostUsers
        schedulingGates hostnameOverride"""

    containers: list[_Container] = []  # type: ignore[assignment]
    init_containers: list[_Container] = []  # type: ignore[assignment]
    node_selector: dict[str, str] = {}
    affinity: _Affinity = msgspec.field(default_factory=_Affinity)
    tolerations: list[TolerationShape] = []
    priority_class_name: str = ""
    runtime_class_name: str = ""
    node_name: str = ""
    scheduler_name: str = ""
    host_network: bool = False
    topology_spread_constraints: list[dict[str, Any]] = []
    resource_claims: list[Any] = []
    volumes: list[dict[str, Any]] = []


class Template(Shape):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class CommonTopologyShape(Shape, omit_defaults=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_index_label: str = ""
    sub_group_index_label: str = ""
    sub_group_count: Count | None = None
    pod_set_group_name: str = ""
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: Positive | None = None


class TopologyShape(CommonTopologyShape):
    podset_slice_required_topology_constraints: list[Any] = []


def annotated_topology(
    annotations: Mapping[str, str], field: str, findings: Findings
) -> TopologyShape:
    """The request that Kueue makes from a job's template. `field` is the annotations' path."""
    if not annotations:
        return TopologyShape()
    modes = [key for key in TOPOLOGY_MODES if key in annotations]
    if len(modes) > 1:
        findings.error(f"{field}[{modes[1]}]", f"can't be combined with {modes[0]}")
    unconstrained = annotations.get(_UNCONSTRAINED_TOPOLOGY)
    if unconstrained is not None and unconstrained not in _BOOLEANS:
        findings.error(
            f"{field}[{_UNCONSTRAINED_TOPOLOGY}]",
            f"must be 'true' or 'false', not {quoted(unconstrained)}",
        )
    return TopologyShape(
        required=annotations.get(_REQUIRED_TOPOLOGY),
        preferred=annotations.get(_PREFERRED_TOPOLOGY),
        unconstrained=_BOOLEANS.get(unconstrained or ""),
        pod_set_group_name=annotations.get(_GROUP_NAME, ""),
        pod_set_slice_required_topology=annotations.get(_SLICE_TOPOLOGY, ""),
        pod_set_slice_size=positive_number(annotations, _SLICE_SIZE, field, findings),
    )


def read_topology_request(
    given: TopologyShape, template: Template, field: str, findings: Findings
) -> TopologyRequest | None:
    """The request of the pod set at `field`. Without one, its template's annotations count."""
    annotations = template.metadata.annotations
    if given.required is None and given.preferred is None and given.unconstrained is None:
        given = annotated_topology(annotations, f"{field}.template.metadata.annotations", findings)
    tree = annotations.get(TREE_ANNOTATION, "")
    requests = [TopologyRequest(tree=tree)] if given.unconstrained else []
    for required, level, key in (
        (True, given.required, REQUIRED_TIER_ANNOTATION),
        (False, given.preferred, PREFERRED_TIER_ANNOTATION),
    ):
        if level is not None:
            requests.append(TopologyRequest(level, required, tree))
        if (tier := annotations.get(key)) is not None:
            number = re.fullmatch(r"-?[0-9]{1,10}", tier)
            requests.append(TopologyRequest(int(tier) if number else tier, required, tree))
    if len(requests) > 1 and not findings.errors:
        findings.error(
            f"{field}.topologyRequest", "can be only one of required, preferred and unconstrained"
        )
    return requests[0] if requests else TopologyRequest(tree=tree) if tree else None
