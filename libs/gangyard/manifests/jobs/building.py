"""Builds the Workload for some pod sets, whatever they belong to."""

import hashlib
import re
from collections.abc import Sequence

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.manifests.affinity import AFFINITY_ANNOTATIONS, TASK_ANNOTATIONS
from gangyard.manifests.annotations import JOB_ITSELF, check_annotations
from gangyard.manifests.defaults import Defaults, Priority, named_class
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.jobs.interface import JobPodSet, JobPolicy, Named
from gangyard.manifests.kinds import V1BETA2, Json, Kind, group_of
from gangyard.manifests.metadata import (
    ATTEMPT_ANNOTATION,
    DEFAULT_QUEUE,
    ELASTIC_ANNOTATION,
    ENDLESS_ANNOTATION,
    INTERRUPTIBLE_ANNOTATION,
    MAX_RUN_LABEL,
    PREEMPTABLE_ANNOTATION,
    PRIORITY_CLASS_LABEL,
    QUEUE_LABEL,
    SYNTHETIC_ANNOTATION,
    UNSUPPORTED_ANNOTATION,
    VOLCANO_QUEUE_ANNOTATION,
    Metadata,
    positive_number,
    truth,
)
from gangyard.manifests.paths import read, written
from gangyard.manifests.shapes import INT32_MAX, shaped
from gangyard.manifests.templates import Template
from gangyard.manifests.topology_requests import (
    OFFSET_ANNOTATION,
    annotated_topology,
    warn_of_template_keys,
)
from gangyard.manifests.tpu.keys import ENFORCE_DELETION_LABEL
from gangyard.manifests.tpu.strays import refuse_stray_slices
from gangyard.manifests.unsupported import WORKLOAD_ANNOTATIONS
from gangyard.manifests.versions import class_ref
from gangyard.manifests.volcano import queue_names
from gangyard.manifests.volcano.pod_groups import QUEUE_ANNOTATION
from gangyard.manifests.workloads import WorkloadShape, read_workload
from gangyard.manifests.writing import without_empty
from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.workloads import Submission

_VOLCANO = "volcano"
_HASH_LENGTH = 5
_MAX_NAME_LENGTH = 253
_NO_POLICY = JobPolicy()


def build_workload(
    kind: Kind,
    job: Metadata,
    pod_sets: Sequence[JobPodSet],
    defaults: Defaults,
    findings: Findings,
    *,
    policy: JobPolicy = _NO_POLICY,
    copied_keys: Sequence[str] = (),
    name: str = "",
    owners: Sequence[Json] | None = None,
) -> Json:
    """A v1beta2 body. Unless told otherwise, it has Kueue's name, and the job as its controller."""
    warn_of_template_keys(job.annotations, findings)
    if findings.strict:
        _check_slice_requests(job, pod_sets, findings)
    volcano_queue = _volcano_queue(job, pod_sets, policy, findings)
    annotations = _annotations(kind, job, pod_sets, findings)
    if volcano_queue.name:
        annotations[VOLCANO_QUEUE_ANNOTATION] = volcano_queue.name
    if not (policy.preemptable and _is_preemptable(job, pod_sets, findings)):
        annotations[PREEMPTABLE_ANNOTATION] = "false"
    annotations |= _time_annotations(job, policy, findings)
    priority = _priority(job, pod_sets, policy, defaults, findings)
    spec = {
        "queueName": job.labels.get(QUEUE_LABEL) or ("" if volcano_queue.name else DEFAULT_QUEUE),
        "priority": priority.value,
        "priorityClassRef": priority.kind and class_ref(priority.kind, priority.name),
        "maximumExecutionTimeSeconds": positive_number(
            job.labels, MAX_RUN_LABEL, "metadata.labels", findings
        ),
        "podSets": [_pod_set(pod_set, findings) for pod_set in pod_sets],
    }
    _keep_spelling(pod_sets, volcano_queue, findings)
    labels = {key: job.labels[key] for key in copied_labels(copied_keys) if key in job.labels}
    if job.uid:
        labels[JOB_UID_LABEL] = job.uid
    if owners is None:
        owners = [owner_reference(kind, job.name, job.uid)] if job.uid else []
    metadata = {
        "name": name or workload_name(kind, job.name, job.uid),
        "namespace": job.namespace_or_default,
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": list(owners),
    }
    return {
        "apiVersion": V1BETA2,
        "kind": "Workload",
        "metadata": without_empty(metadata),
        "spec": without_empty(spec),
    }


def copied_labels(configured: Sequence[str]) -> tuple[str, ...]:
    """The keys of a job's labels that its Workload gets too."""
    return *configured, ENFORCE_DELETION_LABEL


def read_built(
    body: Json, job: Metadata, defaults: Defaults, findings: Findings
) -> Submission | None:
    """A Workload from `build_workload` as a submission, but under the job's own name and labels."""
    workload = shaped(body, WorkloadShape, findings)
    if workload is None:
        return None
    workload.metadata.name = job.name_or_prefix
    workload.metadata.labels = job.labels
    if findings.errors:  # They may include an unknown class, which must not be reported twice.
        workload.spec.priority_class_ref = None
    submission = read_workload(workload, defaults, findings)
    # A template's annotations are read for the Workload, and then from it.
    findings.errors[:] = dict.fromkeys(findings.errors)
    return submission


def workload_name(kind: Kind, name: str, uid: str) -> str:
    identity = "\n".join((kind.kind, group_of(kind.api_version), name, uid))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()[:_HASH_LENGTH]
    prefix = f"{kind.kind.lower()}-{name}"[: _MAX_NAME_LENGTH - 1 - _HASH_LENGTH]
    return f"{prefix}-{digest}"


def owner_reference(kind: Kind, name: str, uid: str, controller: bool = True) -> Json:
    reference: Json = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": uid}
    return reference | {"controller": True, "blockOwnerDeletion": True} if controller else reference


def _annotations(
    kind: Kind, job: Metadata, pod_sets: Sequence[JobPodSet], findings: Findings
) -> dict[str, str]:
    # Kueue takes the name of a prebuilt Workload from a label as well.
    marks = job.labels | job.annotations
    annotations = {key: marks[key] for key in WORKLOAD_ANNOTATIONS if key in marks}
    annotations |= {k: job.annotations[k] for k in AFFINITY_ANNOTATIONS if k in job.annotations}
    if elastic := [pod_set.name for pod_set in pod_sets if pod_set.elastic]:
        annotations[ELASTIC_ANNOTATION] = ",".join(elastic)
    gaps = check_annotations(job.annotations, JOB_ITSELF, "metadata.annotations", findings)
    for gap in dict.fromkeys(gap for pod_set in pod_sets for gap in pod_set.gaps):
        gap.report(findings)
        gaps += [gap] if gap.hard else []
    if gaps:
        annotations[UNSUPPORTED_ANNOTATION] = msgspec.json.encode(
            [f"{gap.phrase} (the {kind.kind}'s {gap.field})" for gap in gaps]
        ).decode()
    return annotations


def _time_annotations(job: Metadata, policy: JobPolicy, findings: Findings) -> dict[str, str]:
    annotations = {ENDLESS_ANNOTATION: "true"} if policy.endless else {}
    if policy.deadline_seconds is not None:  # Kubernetes takes 0, and 64 bits.
        annotations[ATTEMPT_ANNOTATION] = str(min(max(policy.deadline_seconds, 1), INT32_MAX))
    willing = truth(job.annotations, INTERRUPTIBLE_ANNOTATION, "metadata.annotations", findings)
    if willing is not None:
        annotations[INTERRUPTIBLE_ANNOTATION] = str(willing).lower()
    return annotations


def _check_slice_requests(job: Metadata, pod_sets: Sequence[JobPodSet], findings: Findings) -> None:
    templates = {
        each.template_field: template
        for each in pod_sets
        if (template := shaped(each.template, Template, Findings()))
    }
    others = (field for each in pod_sets for field in each.stray_slices)
    refuse_stray_slices(job, templates, others, findings)


def _all_annotations(job: Metadata, pod_sets: Sequence[JobPodSet]) -> dict[str, Json]:
    """The job's and its templates', by their fields."""
    places = {"metadata.annotations": job.annotations}
    for pod_set in pod_sets:
        own = read(pod_set.template, ("metadata", "annotations")) or {}
        field = f"{pod_set.template_field}.metadata.annotations".lstrip(".")
        places[field] = places.get(field, {}) | own
    return places


def _volcano_queue(
    job: Metadata, pod_sets: Sequence[JobPodSet], policy: JobPolicy, findings: Findings
) -> Named:
    if policy.volcano_queue.name:
        return policy.volcano_queue
    named = [
        Named(annotations[QUEUE_ANNOTATION], f"{field}[{QUEUE_ANNOTATION}]")
        for field, annotations in _all_annotations(job, pod_sets).items()
        if annotations.get(QUEUE_ANNOTATION)
    ]
    for other in named[1:]:
        if other.name != named[0].name:
            cause = f"a job has one Volcano queue, and {named[0].field} is {quoted(named[0].name)}"
            findings.broken_rule(other.field, cause)
    if named:
        return named[0]
    schedulers = (read(each.template, ("spec", "schedulerName")) for each in pod_sets)
    by_default = QUEUE_LABEL not in job.labels and _VOLCANO in schedulers
    return Named(queue_names.DEFAULT if by_default else "")


def _is_preemptable(job: Metadata, pod_sets: Sequence[JobPodSet], findings: Findings) -> bool:
    return all(
        truth(annotations, PREEMPTABLE_ANNOTATION, field, findings) is not False
        for field, annotations in _all_annotations(job, pod_sets).items()
    )


def _priority(
    job: Metadata,
    pod_sets: Sequence[JobPodSet],
    policy: JobPolicy,
    defaults: Defaults,
    findings: Findings,
) -> Priority:
    workload_class = job.labels.get(PRIORITY_CLASS_LABEL, "")
    of_templates = (
        Named(
            read(each.template, ("spec", "priorityClassName")) or "",
            f"{each.template_field}.spec.priorityClassName".lstrip("."),
        )
        for each in pod_sets
    )
    pod_class = next((e for e in (policy.priority_class, *of_templates) if e.name), Named())
    field = f"metadata.labels[{PRIORITY_CLASS_LABEL}]" if workload_class else pod_class.field
    findings.refer(field, named_class(workload_class, pod_class.name))
    try:
        return defaults.priority(workload_class, pod_class.name)
    except InvalidInputError as error:
        findings.error(field, str(error))
        return Priority(0)


def _pod_set(pod_set: JobPodSet, findings: Findings) -> Json:
    template = pod_set.template
    annotations = read(template, ("metadata", "annotations")) or {}
    field = f"{pod_set.template_field}.metadata.annotations".lstrip(".")
    if SYNTHETIC_ANNOTATION in annotations:  # It would exempt real pods from part of their cost.
        findings.error(f"{field}[{SYNTHETIC_ANNOTATION}]", "is not allowed on a job")
    for key in TASK_ANNOTATIONS:
        if key in annotations:
            findings.warn(f"{field}[{key}]", "counts only on the job itself")
    request = annotated_topology(annotations, field, findings)
    request.pod_index_label = pod_set.rank_label
    if pod_set.group_label or pod_set.group_size_field:
        request.sub_group_index_label, request.sub_group_count = pod_set.group_label, pod_set.groups
    if pod_set.rank_offset:
        offset = ("metadata", "annotations", OFFSET_ANNOTATION)
        template = written(template, offset, str(pod_set.rank_offset))
    optional = {
        "minCount": pod_set.min_count or None,
        "topologyRequest": msgspec.to_builtins(request),
    }
    return {
        "name": pod_set.name,
        "count": pod_set.count,
        "template": template,
        **without_empty(optional),
    }


def _keep_spelling(pod_sets: Sequence[JobPodSet], volcano_queue: Named, findings: Findings) -> None:
    findings.respell(r"spec\.queueName", f"metadata.labels[{QUEUE_LABEL}]")
    findings.respell(r"spec\.priorityClassRef\.name", f"metadata.labels[{PRIORITY_CLASS_LABEL}]")

    def respell(field: str, spelling: str) -> None:
        findings.respell(field, spelling.replace("\\", r"\\"))

    if volcano_queue.field:
        respell(re.escape(f"metadata.annotations[{VOLCANO_QUEUE_ANNOTATION}]"), volcano_queue.field)
    for index, pod_set in enumerate(pod_sets):
        field = re.escape(f"spec.podSets[{index}]")
        inside = f"{pod_set.template_field}." if pod_set.template_field else ""
        respell(rf"{field}\.template$", pod_set.template_field)
        respell(rf"{field}\.template\.", inside)
        respell(rf"{field}\.(count|minCount)", pod_set.count_field)
        respell(rf"{field}\.topologyRequest", f"{inside}metadata.annotations")
        size_field = pod_set.group_size_field or pod_set.count_field
        respell(rf"{field}\.topologyRequest\.subGroupCount", size_field)
