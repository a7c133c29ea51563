"""Kueue's Workload, read as a submission."""

from typing import Any, Literal

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.manifests.affinity import read_affinity
from gangyard.manifests.annotations import WORKLOAD_ITSELF, check_annotations
from gangyard.manifests.defaults import POD_CLASS, WORKLOAD_CLASS, Defaults, named_class
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import (
    AFFINITY_ANNOTATION,
    ATTEMPT_ANNOTATION,
    ELASTIC_ANNOTATION,
    ENDLESS_ANNOTATION,
    INTERRUPTIBLE_ANNOTATION,
    LEASE_ANNOTATION,
    PREEMPTABLE_ANNOTATION,
    UNSUPPORTED_ANNOTATION,
    VOLCANO_QUEUE_ANNOTATION,
    Object,
    positive_number,
    truth,
)
from gangyard.manifests.names import comma_separated
from gangyard.manifests.pod_sets import NODE_TERMS, PodSetShape, PodSetV1beta1, read_pod_set
from gangyard.manifests.shapes import Int32, Positive, Shape
from gangyard.manifests.submissions import check_spec
from gangyard.manifests.topology_requests import OFFSET_ANNOTATION, warn_of_template_keys
from gangyard.manifests.tpu.slices import without_elasticity
from gangyard.manifests.tpu.strays import refuse_stray_slices
from gangyard.manifests.unsupported import Gap, workload_gaps
from gangyard.manifests.versions import CLASS_GROUPS
from gangyard.manifests.volcano.queue_names import read_queue_key
from gangyard.model.workloads import PodSet, Submission, WorkloadSpec

_QUEUE_FIELD = f"metadata.annotations[{VOLCANO_QUEUE_ANNOTATION}]"
_POD_SET = r"(spec\.podSets\[\d+\])"
_TERM = r"(spec\.podSets\[\d+\]\.node_affinity\[\d+\])"
# From the model's paths to a Workload's, in order.
_SPELLINGS = (
    (r"spec\.queue$", "spec.queueName"),
    (r"spec\.priority_class$", "spec.priorityClassRef.name"),
    (r"spec\.pod_sets", "spec.podSets"),
    (rf"{_POD_SET}\.min_count", r"\1.minCount"),
    (rf"{_POD_SET}\.requests.*", r"\1.template.spec.containers"),
    (rf"{_POD_SET}\.node_selector", r"\1.template.spec.nodeSelector"),
    (rf"{_POD_SET}\.tolerations", r"\1.template.spec.tolerations"),
    (rf"{_TERM}\.labels", r"\1.matchExpressions"),
    (rf"{_TERM}\.fields", r"\1.matchFields"),
    (rf"{_POD_SET}\.node_affinity", rf"\1.template.spec.{NODE_TERMS}"),
    (rf"{_POD_SET}\.topology\..*", r"\1.topologyRequest"),
    (rf"{_POD_SET}\.rank_label", r"\1.topologyRequest.podIndexLabel"),
    (rf"{_POD_SET}\.max_count", r"\1.count"),
    (rf"{_POD_SET}\.labels", r"\1.template.metadata.labels"),
    (rf"{_POD_SET}\.ranking\.group_label", r"\1.topologyRequest.subGroupIndexLabel"),
    (rf"{_POD_SET}\.ranking\.offset", rf"\1.template.metadata.annotations[{OFFSET_ANNOTATION}]"),
    (r"spec\.affinity", f"metadata.annotations[{AFFINITY_ANNOTATION}]"),
)


class _ClassRef(Shape):
    group: str
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: str


class _CommonSpec(Shape):
    queue_name: str = ""
    priority: Int32 | None = None
    active: bool = True
    maximum_execution_time_seconds: Positive | None = None


class _Spec(_CommonSpec):
    pod_sets: list[PodSetShape] = []
    priority_class_ref: _ClassRef | None = None
    preemption_gates: list[Any] = []


class _SpecV1beta1(_CommonSpec):
    pod_sets: list[PodSetV1beta1] = []
    priority_class_name: str = ""
    priority_class_source: Literal[
        "", "kueue.x-k8s.io/workloadpriorityclass", "scheduling.k8s.io/priorityclass"
    ] = ""


class WorkloadShape(Object):
    spec: _Spec


class WorkloadV1beta1(Object):
    spec: _SpecV1beta1


def read_workload(shape: WorkloadShape, defaults: Defaults, findings: Findings) -> Submission:
    """The result has its priority both resolved and explicit, so that it can't change again."""
    metadata, given = shape.metadata, shape.spec
    namespace = metadata.namespace_or_default
    gaps = list(workload_gaps(metadata.annotations, given.preemption_gates))
    gaps += check_annotations(
        metadata.annotations, WORKLOAD_ITSELF, "metadata.annotations", findings
    )
    warn_of_template_keys(metadata.annotations, findings)
    if findings.strict and not findings.errors:  # A job has been told already, in its own fields.
        templates = {
            f"spec.podSets[{n}].template": p.template for n, p in enumerate(given.pod_sets)
        }
        refuse_stray_slices(metadata, templates, (), findings)
    pod_sets = []
    for index, listed in enumerate(given.pod_sets):
        pod_set, more = read_pod_set(
            listed, namespace, defaults, f"spec.podSets[{index}]", findings
        )
        pod_sets.append(pod_set)
        gaps += more
    for index, pod_set in enumerate(_made_elastic(pod_sets, metadata.annotations, findings)):
        pod_sets[index], more = without_elasticity(pod_set, f"spec.podSets[{index}]", findings)
        gaps += more
    priority, workload_class, pod_class = _read_priority(given, defaults, findings)
    spelling = metadata.annotations.get(VOLCANO_QUEUE_ANNOTATION, "")
    preemptable = truth(
        metadata.annotations, PREEMPTABLE_ANNOTATION, "metadata.annotations", findings
    )
    spec = WorkloadSpec(
        queue=given.queue_name,
        pod_sets=tuple(pod_sets),
        priority=priority,
        priority_class=workload_class,
        active=given.active,
        max_run_seconds=given.maximum_execution_time_seconds,
        lease_seconds=positive_number(
            metadata.annotations, LEASE_ANNOTATION, "metadata.annotations", findings
        ),
        unsupported=(*_recorded_gaps(metadata.annotations, findings), *_name_gaps(gaps, findings)),
        affinity=read_affinity(metadata.annotations, [each.name for each in pod_sets], findings),
        # A faulty name is reported once, and not as a missing `queueName` too.
        shared_queue=read_queue_key(spelling, namespace, _QUEUE_FIELD, findings) or spelling,
        preemptable=preemptable is not False,
        attempt_seconds=positive_number(
            metadata.annotations, ATTEMPT_ANNOTATION, "metadata.annotations", findings
        ),
        interruptible=_is_interruptible(shape, findings),
        endless=bool(
            truth(metadata.annotations, ENDLESS_ANNOTATION, "metadata.annotations", findings)
        ),
    )
    _check(spec, findings)
    return Submission(
        namespace, metadata.name_or_prefix, spec, metadata.labels, priority, pod_class
    )


def _is_interruptible(shape: WorkloadShape, findings: Findings) -> bool:
    """Its own word counts, or else that of all its templates: a gang is evicted whole."""
    key = INTERRUPTIBLE_ANNOTATION
    own = truth(shape.metadata.annotations, key, "metadata.annotations", findings)
    said = {}
    for index, pod_set in enumerate(shape.spec.pod_sets):
        field = f"spec.podSets[{index}].template.metadata.annotations"
        said[field] = truth(pod_set.template.metadata.annotations, key, field, findings)
    willing = [field for field, word in said.items() if word]
    if own is None and 0 < len(willing) < len(said):
        findings.warn(f"{willing[0]}[{key}]", "is ignored, because not all templates have it")
    return 0 < len(willing) == len(said) if own is None else own


def _made_elastic(
    pod_sets: list[PodSet], annotations: dict[str, str], findings: Findings
) -> tuple[PodSet, ...]:
    """A pod set that the annotation names starts with `minCount` pods, and may grow to `count`."""
    field = f"metadata.annotations[{ELASTIC_ANNOTATION}]"
    names = set(comma_separated(annotations.get(ELASTIC_ANNOTATION, "")))
    for name in sorted(names.difference(each.name for each in pod_sets)):
        findings.error(field, f"must list the names of pod sets, and there is no {quoted(name)}")
    for index, pod_set in enumerate(pod_sets):
        least = pod_set.min_count or 0  # Kueue's schema has no minCount of 0.
        # A minimum above the count is reported with the model's rules.
        if pod_set.name in names and least <= pod_set.count:
            pod_sets[index] = msgspec.structs.replace(
                pod_set, count=least, min_count=None, spare=pod_set.count - least
            )
    return tuple(pod_sets)


def _check(spec: WorkloadSpec, findings: Findings) -> None:
    in_model = Findings(findings.rigour)
    for pattern, replacement in reversed(_SPELLINGS):
        in_model.respell(pattern, replacement)
    check_spec(spec, in_model)
    causes = {error.cause for error in findings.errors}
    for field, cause in in_model.errors:
        # A resource's name was checked where the container gives it, which is the better place.
        if not (field.endswith(".containers") and cause in causes):
            findings.error(field, cause)
    if spec.pod_sets and not any(pod_set.count for pod_set in spec.pod_sets):
        findings.warn("spec.podSets[0].count", "the workload has no pods")


def _read_priority(spec: _Spec, defaults: Defaults, findings: Findings) -> tuple[int, str, str]:
    """The value, the WorkloadPriorityClass and the pods' PriorityClass."""
    workload_class = pod_class = ""
    field = "spec.priorityClassRef.name"
    ref = spec.priority_class_ref
    if ref and ref.group != CLASS_GROUPS[ref.kind]:
        findings.error(
            "spec.priorityClassRef.group", f"must be {CLASS_GROUPS[ref.kind]} for a {ref.kind}"
        )
    if ref and ref.kind == POD_CLASS:
        pod_class = ref.name
    else:
        workload_class = ref.name if ref else ""
        for index, pod_set in enumerate(spec.pod_sets):
            if pod_class := pod_set.template.spec.priority_class_name:
                field = field if ref else f"spec.podSets[{index}].template.spec.priorityClassName"
                break
    if spec.priority is not None and not (workload_class and findings.strict):
        return spec.priority, workload_class, pod_class
    findings.refer(field, named_class(workload_class, pod_class))
    try:
        value, kind, name = defaults.priority(workload_class, pod_class)
    except InvalidInputError as error:
        findings.error(field, str(error))
        return 0, "", ""
    return (
        value if spec.priority is None else spec.priority,
        name if kind == WORKLOAD_CLASS else "",
        pod_class,
    )


def _name_gaps(gaps: list[Gap], findings: Findings) -> list[str]:
    for gap in gaps:
        gap.report(findings)
    return [f"{gap.phrase} ({findings.spelt(gap.field)})" for gap in gaps if gap.hard]


def _recorded_gaps(annotations: dict[str, str], findings: Findings) -> list[str]:
    if UNSUPPORTED_ANNOTATION not in annotations:
        return []
    try:
        return msgspec.json.decode(annotations[UNSUPPORTED_ANNOTATION], type=list[str])
    except msgspec.DecodeError:
        findings.error(
            f"metadata.annotations[{UNSUPPORTED_ANNOTATION}]", "must be a JSON list of strings"
        )
        return []
