"""The batch/v1 Job."""

from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.interface import JobKind, JobPodSet
from gangyard.manifests.kinds import KINDS, Json
from gangyard.manifests.metadata import Object, positive_number
from gangyard.manifests.shapes import Count, KubernetesShape
from gangyard.manifests.templates import Template

_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_RANK_LABEL = "batch.kubernetes.io/job-completion-index"


class _Spec(KubernetesShape):
    unread = """activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
        backoffLimitPerIndex maxFailedIndexes selector manualSelector ttlSecondsAfterFinished
        completionMode suspend podReplacementPolicy managedBy"""

    template: Template
    parallelism: Count = 1
    completions: Count | None = None


class _Job(Object):
    spec: _Spec


def _pod_sets(job: _Job, body: Json, findings: Findings) -> list[JobPodSet]:
    count, count_field = job.spec.parallelism, "spec.parallelism"
    if job.spec.completions is not None and job.spec.completions < count:
        count, count_field = job.spec.completions, "spec.completions"
    minimum = positive_number(
        job.metadata.annotations, _MIN_PARALLELISM, "metadata.annotations", findings
    )
    if minimum is not None and minimum > count:
        findings.broken_rule(
            f"metadata.annotations[{_MIN_PARALLELISM}]",
            f"{minimum} is more than the job's {count} pods",
        )
        minimum = None
    template = body["spec"]["template"]
    return [JobPodSet("main", template, "spec.template", count, count_field, minimum, _RANK_LABEL)]


JOB = JobKind(KINDS["Job"], _Job, _pod_sets)
