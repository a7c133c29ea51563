"""The batch/v1 Job."""

from gangyard.manifests.defaults import Defaults
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.interface import JobKind, JobPodSet, JobPolicy
from gangyard.manifests.jobs.job_set import POD_INDEX_LABEL
from gangyard.manifests.kinds import KINDS, Json
from gangyard.manifests.metadata import MIN_PARALLELISM_ANNOTATION, Object, positive_number
from gangyard.manifests.names import LABEL_VALUE
from gangyard.manifests.shapes import Count, KubernetesShape, Seconds
from gangyard.manifests.templates import Template

_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")


class _Spec(KubernetesShape):
    unread = """podFailurePolicy successPolicy backoffLimit
        backoffLimitPerIndex maxFailedIndexes selector ttlSecondsAfterFinished
        completionMode suspend podReplacementPolicy managedBy"""

    template: Template
    parallelism: Count = 1
    completions: Count | None = None
    manual_selector: bool = False
    active_deadline_seconds: Seconds | None = None


class _Job(Object):
    spec: _Spec


def _pod_sets(job: _Job, body: Json, defaults: Defaults, findings: Findings) -> list[JobPodSet]:
    count, count_field = job.spec.parallelism, "spec.parallelism"
    if job.spec.completions is not None and job.spec.completions < count:
        count, count_field = job.spec.completions, "spec.completions"
    annotations = job.metadata.annotations
    elastic = MIN_PARALLELISM_ANNOTATION in annotations
    key = MIN_PARALLELISM_ANNOTATION if elastic else _MIN_PARALLELISM
    field = f"metadata.annotations[{key}]"
    if elastic and _MIN_PARALLELISM in annotations:
        findings.error(field, f"can't be combined with {_MIN_PARALLELISM}")
    minimum = positive_number(annotations, key, "metadata.annotations", findings)
    if minimum is not None and minimum > count:
        findings.broken_rule(field, f"{minimum} is more than the job's {count} pods")
        minimum = None
    template = _with_name_labels(job, body["spec"]["template"])
    elastic = elastic and minimum is not None
    return [
        JobPodSet(
            "main", template, "spec.template", count, count_field, minimum, POD_INDEX_LABEL, elastic
        )
    ]


def _with_name_labels(job: _Job, template: Json) -> Json:
    """A Job from a file lacks the labels that the API server adds, and that pods' rules select."""
    name = job.metadata.name
    if job.metadata.uid or job.spec.manual_selector:
        return template
    if not (name and LABEL_VALUE.pattern.fullmatch(name)):
        return template
    labels = dict.fromkeys(_NAME_LABELS, name) | job.spec.template.metadata.labels
    return template | {"metadata": (template.get("metadata") or {}) | {"labels": labels}}


def _policy(job: _Job) -> JobPolicy:
    """The deadline counts from `startTime`, which each resumption sets anew."""
    return JobPolicy(deadline_seconds=job.spec.active_deadline_seconds)


JOB = JobKind(KINDS["Job"], _Job, _pod_sets, _policy)
