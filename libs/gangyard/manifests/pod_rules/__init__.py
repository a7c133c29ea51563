"""Reads a pod's rules about other pods and volumes, from a template or a live pod."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from gangyard.manifests.exclusive import read_exclusive
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.names import KEY, NAME, SHORT_NAME
from gangyard.manifests.pod_rules.checks import (
    check_new_claim,
    check_node_term,
    check_port,
    check_sizes,
    check_spread,
    check_weight,
)
from gangyard.manifests.quantities import Quantity, read_amount
from gangyard.manifests.selectors import NodeTermShape, SelectorShape, read_node_term, read_selector
from gangyard.manifests.shapes import KubernetesShape, Positive, S, Shape, conform, shaped
from gangyard.manifests.templates import PREFERRED, REQUIRED, Template, TemplateSpec
from gangyard.model.pod_rules import (
    Exclusive,
    HostPort,
    NodePreference,
    PodRules,
    PodTerm,
    SpreadRule,
    Volume,
)
from gangyard.model.selectors import Operator, Requirement, Selector

PACKING_ANNOTATION = "gangyard.dev/packing"
CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_NO_RULES = PodRules()


class _NodePreference(Shape):
    weight: Positive
    preference: NodeTermShape


class _Term(Shape):
    topology_key: str
    label_selector: SelectorShape | None = None
    namespaces: list[str] = []
    namespace_selector: SelectorShape | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class _WeightedTerm(Shape):
    weight: Positive
    pod_affinity_term: _Term


class _Spread(Shape):
    max_skew: Positive
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: SelectorShape | None = None
    min_domains: Positive | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] | None = None
    node_taints_policy: Literal["Honor", "Ignore"] | None = None
    match_label_keys: list[str] = []


class _NamedClaim(Shape):
    unread = "readOnly"

    claim_name: str


class _ClaimResources(Shape):
    unread = "limits"

    requests: dict[str, Quantity] = {}


class ClaimSpec(KubernetesShape):
    unread = "dataSource dataSourceRef"

    access_modes: list[str] = []
    resources: _ClaimResources | None = None
    selector: SelectorShape | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str = ""


class _ClaimMetadata(KubernetesShape):
    unread = "labels creationTimestamp"

    annotations: dict[str, str] = {}


class _ClaimTemplate(Shape):
    spec: ClaimSpec
    metadata: _ClaimMetadata | None = None


class _Ephemeral(Shape):
    volume_claim_template: _ClaimTemplate


def read_pod_rules(template: Template, field: str, findings: Findings) -> PodRules | None:
    """`field` is the template's path. Its labels stand in for the pods' in matchLabelKeys."""
    metadata = template.metadata
    packing = metadata.annotations.get(PACKING_ANNOTATION, "pack")
    if packing not in ("pack", "spread"):
        findings.broken_rule(
            f"{field}.metadata.annotations[{PACKING_ANNOTATION}]",
            f"must be 'pack' or 'spread', not {quoted(packing)}",
        )
    reader = _Reader(metadata.labels, f"{field}.spec", findings)
    exclusive = read_exclusive(metadata.annotations, f"{field}.metadata.annotations", findings)
    return reader.rules(template.spec, packing == "spread", exclusive)


def live_pod_rules(pod_name: str, spec: TemplateSpec) -> PodRules | None:
    """The API server has checked the pod, and merged its matchLabelKeys into its selectors."""
    return _Reader({}, "spec", Findings(), pod_name).rules(spec)


def rule_gaps(spec: TemplateSpec) -> Iterator[tuple[str, str]]:
    """What can't be honoured: a phrase, and a path under the pod's spec."""
    for index, volume in enumerate(spec.volumes):
        ephemeral = shaped(volume.get("ephemeral"), _Ephemeral, Findings())
        if ephemeral and ephemeral.volume_claim_template.spec.volume_name:
            path = f"volumes[{index}].ephemeral.volumeClaimTemplate.spec.volumeName"
            yield "an ephemeral claim to a fixed volume", path


def read_claim_spec(
    spec: ClaimSpec, annotations: Mapping[str, str], field: str, findings: Findings
) -> Volume:
    size = spec.resources.requests.get("storage", 0) if spec.resources else 0
    return Volume(
        storage_class=annotations.get(CLASS_ANNOTATION, spec.storage_class_name),
        size=read_amount("storage", size, f"{field}.resources.requests[storage]", findings),
        access_modes=tuple(spec.access_modes),
        block=spec.volume_mode == "Block",
        selector=read_selector(spec.selector or SelectorShape(), f"{field}.selector", findings),
        attributes_class=spec.volume_attributes_class_name or "",
    )


class _Reader:
    def __init__(
        self, labels: Mapping[str, str], field: str, findings: Findings, pod_name: str = ""
    ) -> None:
        self._labels, self._field, self._findings = labels, field, findings
        self._pod_name = pod_name

    def rules(
        self, spec: TemplateSpec, spread: bool = False, exclusive: Exclusive | None = None
    ) -> PodRules | None:
        affinity = spec.affinity
        near, away = affinity.pod_affinity, affinity.pod_anti_affinity
        rules = PodRules(
            tuple(self._preferred_nodes(affinity.node_affinity.preferred)),
            spread,
            tuple(dict.fromkeys(self._host_ports(spec))),
            tuple(self._terms(near.required, near.preferred, "affinity.podAffinity")),
            tuple(self._terms(away.required, away.preferred, "affinity.podAntiAffinity")),
            tuple(self._spread_rules(spec.topology_spread_constraints)),
            tuple(self._volumes(spec.volumes)),
            exclusive,
        )
        if rules == _NO_RULES:
            return None
        check_sizes(rules, self._field, self._findings)
        return rules

    def _shaped(self, body: Any, shape: type[S], path: str) -> S | None:
        if self._findings.strict:
            body = conform(body, shape, self._findings, path)
        return shaped(body, shape, self._findings, path)

    def _each(self, bodies: list[Any], shape: type[S], name: str) -> Iterator[tuple[S, str]]:
        for index, body in enumerate(bodies):
            path = f"{self._field}.{name}[{index}]"
            if read := self._shaped(body, shape, path):
                yield read, path

    def _preferred_nodes(self, bodies: list[Any]) -> Iterator[NodePreference]:
        for each, path in self._each(bodies, _NodePreference, f"affinity.nodeAffinity.{PREFERRED}"):
            term = read_node_term(each.preference)
            check_weight(each.weight, 1, f"{path}.weight", self._findings)
            names = (f"{path}.preference.matchExpressions", f"{path}.preference.matchFields")
            check_node_term(term, *names, self._findings)
            yield NodePreference(each.weight, term)

    def _host_ports(self, spec: TemplateSpec) -> Iterator[HostPort]:
        for name, group in (
            ("initContainers", spec.init_containers),
            ("containers", spec.containers),
        ):
            for index, container in enumerate(group):
                if name == "initContainers" and container.restart_policy != "Always":
                    continue
                for position, port in enumerate(container.ports):
                    # On the host's network, every declared port is a host port.
                    if number := port.host_port or (spec.host_network and port.container_port):
                        ip = "" if port.host_ip == "0.0.0.0" else port.host_ip
                        taken = HostPort(number, port.protocol or "TCP", ip)
                        path = f"{self._field}.{name}[{index}].ports[{position}]"
                        check_port(taken, path, self._findings)
                        yield taken

    def _terms(self, required: list[Any], preferred: list[Any], name: str) -> Iterator[PodTerm]:
        for term, path in self._each(required, _Term, f"{name}.{REQUIRED}"):
            yield self._term(term, 0, path)
        for each, path in self._each(preferred, _WeightedTerm, f"{name}.{PREFERRED}"):
            check_weight(each.weight, 1, f"{path}.weight", self._findings)
            yield self._term(each.pod_affinity_term, each.weight, f"{path}.podAffinityTerm")

    def _term(self, term: _Term, weight: int, path: str) -> PodTerm:
        findings, namespaces = self._findings, term.namespace_selector
        KEY.check(term.topology_key, f"{path}.topologyKey", findings)
        for index, namespace in enumerate(term.namespaces):
            SHORT_NAME.check(namespace, f"{path}.namespaces[{index}]", findings)
        return PodTerm(
            term.topology_key,
            self._selector(term, path),
            tuple(term.namespaces),
            read_selector(namespaces, f"{path}.namespaceSelector", findings)
            if namespaces
            else None,
            weight,
        )

    def _selector(self, shape: _Term | _Spread, path: str) -> Selector | None:
        findings = self._findings
        merged: list[tuple[str, Operator, list[str]]] = [
            ("matchLabelKeys", "In", shape.match_label_keys)
        ]
        if isinstance(shape, _Term):
            merged.append(("mismatchLabelKeys", "NotIn", shape.mismatch_label_keys))
        more = []
        for name, operator, keys in merged:
            if keys and shape.label_selector is None:
                findings.broken_rule(f"{path}.{name}", "needs a labelSelector, even an empty one")
            for index, key in enumerate(keys):
                if key in self._labels:
                    more.append(Requirement(key, operator, (self._labels[key],)))
                else:
                    cause = f"the template has no label {quoted(key)}, so placement ignores the key"
                    findings.warn(f"{path}.{name}[{index}]", cause)
        if shape.label_selector is None:
            return None
        return (*read_selector(shape.label_selector, f"{path}.labelSelector", findings), *more)

    def _spread_rules(self, bodies: list[Any]) -> Iterator[SpreadRule]:
        seen: set[tuple[str, bool]] = set()
        for each, path in self._each(bodies, _Spread, "topologySpreadConstraints"):
            rule = SpreadRule(
                each.topology_key,
                self._selector(each, path),
                max_skew=each.max_skew,
                required=each.when_unsatisfiable == "DoNotSchedule",
                min_domains=each.min_domains or 1,
                ignores_node_affinity=each.node_affinity_policy == "Ignore",
                honours_taints=each.node_taints_policy == "Honor",
            )
            check_spread(rule, seen, f"{path}.topologyKey", f"{path}.minDomains", self._findings)
            yield rule

    def _volumes(self, bodies: list[Json]) -> Iterator[Volume]:
        findings = self._findings
        for index, body in enumerate(bodies):
            if (source := body.get("persistentVolumeClaim")) is not None:
                path = f"{self._field}.volumes[{index}].persistentVolumeClaim"
                if named := self._shaped(source, _NamedClaim, path):
                    NAME.check(named.claim_name, f"{path}.claimName", findings)
                    yield Volume(named.claim_name)
            elif body.get("ephemeral") is not None and self._pod_name:
                yield Volume(f"{self._pod_name}-{body['name']}", ephemeral=True)
            elif (source := body.get("ephemeral")) is not None:
                path = f"{self._field}.volumes[{index}].ephemeral"
                if ephemeral := self._shaped(source, _Ephemeral, path):
                    claim = ephemeral.volume_claim_template
                    path = f"{path}.volumeClaimTemplate.spec"
                    annotations = claim.metadata.annotations if claim.metadata else {}
                    volume = read_claim_spec(claim.spec, annotations, path, findings)
                    names = (f"{path}.accessModes", f"{path}.resources.requests[storage]")
                    check_new_claim(volume, *names, findings)
                    yield volume
