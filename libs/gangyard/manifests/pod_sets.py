"""A Workload's pod set, with its pods completed as the API server will complete them."""

from collections import Counter

import msgspec

from gangyard.manifests.annotations import POD_TEMPLATE, check_annotations
from gangyard.manifests.claims import CLAIM_TEMPLATE
from gangyard.manifests.defaults import Defaults
from gangyard.manifests.devices import check_anatomy, read_anatomy
from gangyard.manifests.exclusive import expected_labels
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import ObjectRef
from gangyard.manifests.limit_ranges import refusals, with_defaults
from gangyard.manifests.metadata import PINNED_ANNOTATION, SYNTHETIC_ANNOTATION, truth
from gangyard.manifests.pod_rules import read_pod_rules
from gangyard.manifests.pods import read_demand
from gangyard.manifests.recorded_anatomy import ANATOMY_ANNOTATION, read_recorded_anatomy
from gangyard.manifests.selectors import (
    read_node_term,
    read_tolerations,
)
from gangyard.manifests.shapes import Count, Positive, Shape
from gangyard.manifests.templates import REQUIRED, Template, TemplateSpec
from gangyard.manifests.topology_requests import (
    CommonTopologyShape,
    TopologyShape,
    read_ranking,
    read_topology_request,
)
from gangyard.manifests.tpu.slices import unread_slice, with_slices
from gangyard.manifests.unsupported import HARD, Gap, pod_set_gaps, warn_of_idle_marks
from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.resources import Resources, parse_quantity
from gangyard.model.selectors import NodeTerm
from gangyard.model.workloads import PodSet

NODE_TERMS = f"affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"


class _CommonPodSet(Shape):
    template: Template
    name: str = "main"
    count: Count = 1
    min_count: Positive | None = None


class PodSetShape(_CommonPodSet):
    topology_request: TopologyShape = msgspec.field(default_factory=TopologyShape)


class PodSetV1beta1(_CommonPodSet):
    topology_request: CommonTopologyShape | None = None


def read_pod_set(
    shape: PodSetShape, namespace: str, defaults: Defaults, field: str, findings: Findings
) -> tuple[PodSet, list[Gap]]:
    template, spec, path = shape.template, shape.template.spec, f"{field}.template.spec"
    annotations = template.metadata.annotations
    gaps = list(pod_set_gaps(template, field))
    if not defaults.reads_slices:
        gaps += unread_slice(template, field)
    if not spec.containers:
        findings.error(f"{path}.containers", "needs at least one container")
    demand = read_demand(spec, path, findings)
    if findings.strict and not findings.errors:
        _check_whole_devices(spec, path, findings)
    node_selector, tolerations = spec.node_selector, read_tolerations(spec.tolerations)

    findings.refer(
        f"{path}.runtimeClassName", ObjectRef("RuntimeClass", "", spec.runtime_class_name)
    )
    if runtime := defaults.runtime_class(spec.runtime_class_name):
        demand = demand._replace(overhead=demand.overhead or runtime.overhead)
        for key, value in runtime.node_selector.items():
            if node_selector.get(key, value) != value:
                gaps.append(
                    Gap(
                        HARD,
                        f"a selector that contradicts {runtime.ref}",
                        f"{path}.nodeSelector[{key}]",
                    )
                )
        node_selector = runtime.node_selector | node_selector
        tolerations += tuple(each for each in runtime.tolerations if each not in tolerations)
    elif spec.runtime_class_name and not defaults.partial:
        findings.warn(
            f"{path}.runtimeClassName",
            f"RuntimeClass {quoted(spec.runtime_class_name)} is unknown: no overhead is counted",
        )

    marks = f"{field}.template.metadata.annotations"
    gaps += check_annotations(annotations, POD_TEMPLATE, marks, findings)
    warn_of_idle_marks(template.metadata, f"{field}.template.metadata", findings)
    pinned = truth(annotations, PINNED_ANNOTATION, marks, findings)
    synthetic = SYNTHETIC_ANNOTATION in annotations and len(demand.containers) == 1
    if synthetic:
        requests = demand.containers[0].requests
    else:
        ranges = defaults.limit_ranges(namespace)
        demand = with_defaults(demand, ranges)
        gaps += (Gap(HARD, cause, where) for where, cause in refusals(demand, ranges, path))
        requests = demand.requests()
        pinned = pinned or any(name.startswith(DEVICE_CLASS_PREFIX) for name in requests)
    if recorded := synthetic and ANATOMY_ANNOTATION in annotations:
        anatomy = read_recorded_anatomy(annotations, marks, findings)
    else:
        anatomy, unmet = read_anatomy(demand, annotations, f"{field}.template", findings)
        gaps += (Gap(HARD, phrase, where) for phrase, where in unmet)
    if spec.resource_claims:
        devices, beyond = _read_claims(spec, namespace, defaults, path, findings)
        requests, pinned = dict(Counter(requests) + Counter(devices)), True
        gaps += beyond

    pod_set = PodSet(
        name=shape.name,
        count=shape.count,
        requests=requests,
        min_count=shape.min_count,
        node_selector=node_selector,
        node_affinity=_read_node_affinity(spec, path, findings),
        tolerations=tolerations,
        topology=read_topology_request(shape.topology_request, annotations, field, findings),
        rank_label=shape.topology_request.pod_index_label,
        ranking=read_ranking(shape.topology_request, annotations, field, findings),
        labels=expected_labels(
            template.metadata.labels, shape.topology_request.sub_group_index_label
        ),
        rules=read_pod_rules(template, f"{field}.template", findings),
        anatomy=anatomy,
        pinned=bool(pinned),
    )
    if defaults.reads_slices:
        replicas = shape.topology_request.sub_group_count
        pod_set, more = with_slices(pod_set, template, replicas, defaults.tpu, field, findings)
        gaps += more
    sliced = pod_set.topology and pod_set.topology.slices
    # A workload from gRPC must read back as it was submitted. Placement names the same cause.
    if sliced and pod_set.rules and pod_set.rules.exclusive and not synthetic:
        gaps.append(Gap(HARD, "exclusive domains together with slices", marks))
    if recorded:
        check_anatomy(pod_set, f"{marks}[{ANATOMY_ANNOTATION}]", findings)
    return pod_set, gaps


def _read_claims(
    spec: TemplateSpec, namespace: str, defaults: Defaults, field: str, findings: Findings
) -> tuple[Resources, list[Gap]]:
    devices: Counter[str] = Counter()
    gaps: list[Gap] = []
    for index, claim in enumerate(spec.resource_claims):
        name, phrases = claim.resource_claim_template_name, []
        template_field = f"{field}.resourceClaims[{index}].resourceClaimTemplateName"
        findings.refer(template_field, ObjectRef(CLAIM_TEMPLATE, namespace, name))
        if not name:
            phrases = ["a shared ResourceClaim"]
        elif template := defaults.claim_template(namespace, name):
            devices.update(template.devices)
            phrases = [f"{each} in ResourceClaimTemplate {name}" for each in template.beyond]
        elif not defaults.partial:
            phrases = [f"a claim on the missing ResourceClaimTemplate {quoted(name)}"]
        gaps += (Gap(HARD, phrase, f"{field}.resourceClaims[{index}]") for phrase in phrases)
    return devices, gaps


def _read_node_affinity(spec: TemplateSpec, field: str, findings: Findings) -> tuple[NodeTerm, ...]:
    required = spec.affinity.node_affinity.required
    if required is None:
        return ()
    if not required.node_selector_terms:
        findings.error(f"{field}.{NODE_TERMS}", "needs at least one term")
    return tuple(map(read_node_term, required.node_selector_terms))


def _check_whole_devices(spec: TemplateSpec, field: str, findings: Findings) -> None:
    """Kubernetes refuses half a GPU, which would otherwise be rounded up without a word."""
    for group, containers in (
        ("initContainers", spec.init_containers),
        ("containers", spec.containers),
    ):
        for index, container in enumerate(containers):
            resources = container.resources
            for side, quantities in (
                ("requests", resources.requests),
                ("limits", resources.limits),
            ):
                for name, quantity in quantities.items():
                    extended = "/" in name and "kubernetes.io/" not in name
                    if extended and parse_quantity(str(quantity)).denominator != 1:
                        findings.error(
                            f"{field}.{group}[{index}].resources.{side}[{name}]",
                            f"must be a whole number, not {quantity}",
                        )
