"""The JobSet: a pod set for each replicated Job."""

from collections.abc import Mapping
from dataclasses import replace

from gangyard.manifests.defaults import Defaults
from gangyard.manifests.exclusive import JOB_INDEX_LABEL, JOB_KEY_LABEL, exclusive_annotation
from gangyard.manifests.findings import Findings
from gangyard.manifests.job_sets import JobSetSpec
from gangyard.manifests.jobs.interface import JobKind, JobPodSet, JobPolicy
from gangyard.manifests.kinds import KINDS, Json
from gangyard.manifests.metadata import Object
from gangyard.manifests.roles import annotated
from gangyard.manifests.tpu.strays import slice_mentions
from gangyard.manifests.unsupported import HARD, Gap
from gangyard.model.pod_rules import Exclusive

NAME_LABEL = "jobset.sigs.k8s.io/jobset-name"
POD_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class _JobSet(Object):
    spec: JobSetSpec


def replicated_pod_sets(
    spec: JobSetSpec, body: Json, field: str, annotations: Mapping[str, str]
) -> list[JobPodSet]:
    """`body` is the spec as JSON, at `field`. `annotations` are the JobSet's own."""
    pod_sets = []
    for index, replicated in enumerate(spec.replicated_jobs):
        path, child = f"{field}.replicatedJobs[{index}]", replicated.template
        size = "parallelism" if child.spec.pods == child.spec.parallelism else "completions"
        pod_set = JobPodSet(
            replicated.name,
            body["replicatedJobs"][index]["template"]["spec"]["template"],
            f"{path}.template.spec.template",
            replicated.replicas * child.spec.pods,
            f"{path}.replicas",
            rank_label=POD_INDEX_LABEL,
            group_label=JOB_INDEX_LABEL,
            groups=max(replicated.replicas, 1),
            group_size_field=f"{path}.template.spec.{size}",
            stray_slices=slice_mentions(
                {
                    f"{path}.template.metadata.annotations": child.metadata.annotations,
                    f"{path}.template.metadata.labels": child.metadata.labels,
                }
            ),
        )
        # On the pods, each overwrites those after it.
        places = {
            f"{path}.template.metadata": child.metadata.annotations,
            f"{field.removesuffix('spec')}metadata": annotations,
            f"{path}.template.spec.template.metadata": child.spec.template.metadata.annotations,
        }
        pod_sets.append(_exclusively(pod_set, child.spec.pods, places))
    return pod_sets


def _exclusively(
    pod_set: JobPodSet, size: int, places: Mapping[str, Mapping[str, str]]
) -> JobPodSet:
    """Says ahead what JobSet's webhook will ask for each Job's pods, if anything."""
    place = next((place for place, marks in places.items() if _EXCLUSIVE in marks), None)
    if place is None or not pod_set.count:
        return pod_set
    gaps = tuple(
        Gap(HARD, "nodes that are labelled for each Job", f"{at}.annotations[{_BY_NODE_SELECTOR}]")
        for at, marks in places.items()
        if _BY_NODE_SELECTOR in marks
    )
    rule = Exclusive(places[place][_EXCLUSIVE], size, JOB_KEY_LABEL, all_namespaces=True)
    template = annotated(pod_set.template, exclusive_annotation(rule))
    return replace(pod_set, template=template, gaps=gaps)


def _pod_sets(job: _JobSet, body: Json, defaults: Defaults, findings: Findings) -> list[JobPodSet]:
    if not job.spec.replicated_jobs:
        findings.error("spec.replicatedJobs", "needs at least one entry")
    return replicated_pod_sets(job.spec, body["spec"], "spec", job.metadata.annotations)


def _policy(job: _JobSet) -> JobPolicy:
    return JobPolicy(deadline_seconds=job.spec.deadline_seconds)


JOB_SET = JobKind(KINDS["JobSet"], _JobSet, _pod_sets, _policy)
