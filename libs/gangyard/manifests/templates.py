"""The spelling of a pod template."""

from typing import Any

import msgspec

from gangyard.manifests.metadata import Metadata
from gangyard.manifests.pods import Container, PodSpec
from gangyard.manifests.selectors import (
    NodeTermShape,
    PodTolerationShape,
)
from gangyard.manifests.shapes import KubernetesShape, Seconds, Shape

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class _Port(KubernetesShape):
    unread = "name"

    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class _Container(Container):
    unread = """name image command args workingDir envFrom env resizePolicy restartPolicyRules
        volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle
        terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext stdin
        stdinOnce tty"""

    ports: list[_Port] = []


class _NodeTerms(Shape):
    node_selector_terms: list[NodeTermShape]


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


class PodClaim(KubernetesShape):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class TemplateSpec(PodSpec):
    unread = """ephemeralContainers restartPolicy terminationGracePeriodSeconds
        dnsPolicy serviceAccountName serviceAccount
        automountServiceAccountToken hostPID hostIPC shareProcessNamespace securityContext
        imagePullSecrets hostname subdomain hostAliases priority dnsConfig
        readinessGates enableServiceLinks preemptionPolicy setHostnameAsFQDN os hostUsers
        schedulingGates hostnameOverride"""

    containers: list[_Container] = []  # type: ignore[assignment]
    init_containers: list[_Container] = []  # type: ignore[assignment]
    node_selector: dict[str, str] = {}
    affinity: _Affinity = msgspec.field(default_factory=_Affinity)
    tolerations: list[PodTolerationShape] = []
    priority_class_name: str = ""
    runtime_class_name: str = ""
    node_name: str = ""
    scheduler_name: str = ""
    host_network: bool = False
    active_deadline_seconds: Seconds | None = None
    topology_spread_constraints: list[dict[str, Any]] = []
    resource_claims: list[PodClaim] = []
    volumes: list[dict[str, Any]] = []
    workload_ref: dict[str, Any] | None = None  # Kubernetes 1.35's name for the next.
    scheduling_group: dict[str, Any] | None = None


class Template(Shape):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)
