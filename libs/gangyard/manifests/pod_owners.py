"""The workloads of Pods, Kueue's pod groups, Deployments, StatefulSets and LeaderWorkerSets,
from the objects alone: for files, and to check them before their pods exist.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from gangyard.manifests import kueue_groups, serving
from gangyard.manifests.defaults import Defaults
from gangyard.manifests.findings import Findings, Rigour
from gangyard.manifests.jobs.building import build_workload, read_built
from gangyard.manifests.jobs.interface import JobPodSet, JobPolicy
from gangyard.manifests.kinds import KINDS, Json, Kind
from gangyard.manifests.metadata import (
    MAX_RUN_LABEL,
    PRIORITY_CLASS_LABEL,
    QUEUE_LABEL,
    Metadata,
    Object,
)
from gangyard.manifests.paths import read
from gangyard.manifests.roles import annotated, job_annotations, template_of
from gangyard.manifests.shapes import shaped
from gangyard.manifests.templates import TemplateSpec
from gangyard.manifests.tpu.keys import SLICE_TOPOLOGY_ANNOTATION
from gangyard.manifests.tpu.slices import NO_SLICE
from gangyard.manifests.work import Source, Work
from gangyard.model.settings import TpuSettings
from gangyard.model.workloads import Submission

# What a Deployment passes on to its pods, each of which is queued by itself.
PASSED_LABELS = (QUEUE_LABEL, PRIORITY_CLASS_LABEL, MAX_RUN_LABEL)

_MAX_WORKLOADS = 10_000
_MAX_WORKLOADS_IN_ALL = 200_000  # A few lines of YAML could otherwise stand for millions.
_SERVES = JobPolicy(endless=True)


class PodShape(Object):
    spec: TemplateSpec


POD_OWNER_SHAPES: dict[str, type[Object]] = {
    "Pod": PodShape,
    "Deployment": serving.DeploymentShape,
    "StatefulSet": serving.StatefulSetShape,
    "LeaderWorkerSet": serving.LeaderWorkerSetShape,
}


def validate_pod_owner(body: Json, tpu: TpuSettings | None = None) -> list[str]:
    """Applies every rule that needs no other object. Raises, or returns the warnings."""
    findings, kind = Findings(Rigour.WEBHOOK), KINDS[body["kind"]]
    defaults = Defaults(partial=True, tpu=tpu)
    if shaped(body, POD_OWNER_SHAPES[kind.id], findings):
        job = _job(body)
        if kind.id == "Pod":
            kueue_groups.read_terms(job.labels, job.annotations, findings)
            # One pod of several says nothing of whether they fill their slice.
            grouped = kueue_groups.group_name(job.labels, job.annotations)
            if grouped or serving.PARENT_ANNOTATION in job.annotations:
                body = annotated(body, {SLICE_TOPOLOGY_ANNOTATION: NO_SLICE})
        if any(each.count for each in _pod_sets(body)):
            _submission(kind, job, _pod_sets(body), defaults, findings, JobPolicy())
    findings.raise_errors()
    return findings.warning_lines()


def gather_pod_owners(sources: Sequence[Source], defaults: Defaults) -> None:
    groups: dict[tuple[str, str], list[tuple[Source, kueue_groups.GroupTerms]]] = defaultdict(list)
    replicas = 0
    for source in sources:
        if source.kind.id not in POD_OWNER_SHAPES:
            continue
        source.work, job = Work(), _job(source.body)
        if source.kind.id != "Pod":
            if replicas > _MAX_WORKLOADS_IN_ALL:
                continue
            source.work = _serving_work(source, job, defaults)
            replicas += len(source.work.submissions)
            if replicas > _MAX_WORKLOADS_IN_ALL:
                cause = f"the files' replicas come to more than {_MAX_WORKLOADS_IN_ALL:,} workloads"
                source.findings.error("spec.replicas", f"{cause}; give them in several parts")
        elif terms := kueue_groups.read_terms(job.labels, job.annotations, source.findings):
            name = kueue_groups.group_name(job.labels, job.annotations)
            groups[source.ref.namespace, name].append((source, terms))
        elif one := _submission(
            source.kind, job, _pod_sets(source.body), defaults, source.findings, _alone(source.body)
        ):
            source.work = Work((one,))
    for (_, name), members in groups.items():
        first = members[0][0]
        first.work = _group_work(name, members, defaults)
        for source, _ in members[1:]:
            source.work = Work(carrier=first.ref)


def _serving_work(source: Source, job: Metadata, defaults: Defaults) -> Work:
    replicas, findings = serving.replicas_of(source.body), source.findings
    if not replicas:
        findings.warn("spec.replicas", "is 0, so there is no workload")
        return Work(endless=True)
    whole = source.kind.id == "StatefulSet"
    if not whole and replicas > _MAX_WORKLOADS:
        findings.error("spec.replicas", f"each is a workload, and the limit is {_MAX_WORKLOADS}")
        return Work()
    one = _submission(source.kind, job, _pod_sets(source.body), defaults, findings, _SERVES)
    if one is None:
        return Work()
    copies = [one] if whole else [replace(one, name=f"{one.name}-{i}") for i in range(replicas)]
    return Work(tuple(copies), endless=True)


def _group_work(
    name: str, members: Sequence[tuple[Source, kueue_groups.GroupTerms]], defaults: Defaults
) -> Work:
    first, terms = members[0]
    for source, own in members[1:]:
        kueue_groups.check_agreement(own, terms, first.ref.name, source.findings)
    if len(members) < terms.total and not terms.fast:
        first.findings.error(
            f"metadata.annotations[{kueue_groups.TOTAL_ANNOTATION}]",
            f"is {terms.total}, but the files have only {len(members)} of group {name}; "
            "give all its pods together",
        )
        return Work()
    for source, _ in members[terms.total :]:
        source.findings.skip(f"group {name} has its {terms.total} pods already")
    templates = [template_of(source.body) for source, _ in members[: terms.total]]
    job, pod_sets = _job(first.body), kueue_groups.group_pod_sets(terms, templates)
    job.name = name
    policy = JobPolicy(endless=terms.serving)
    one = _submission(first.kind, job, pod_sets, defaults, first.findings, policy)
    return Work((one,) if one else (), endless=terms.serving)


def _alone(pod: Json) -> JobPolicy:
    return JobPolicy(deadline_seconds=pod_deadline(pod))


def pod_deadline(pod: Json) -> int | None:
    """It bounds only a pod that is queued by itself: in a gang, a new pod may take its place."""
    deadline: int | None = read(pod, ("spec", "activeDeadlineSeconds"))
    return deadline


def _job(body: Json) -> Metadata:
    job = msgspec.convert(body["metadata"], Metadata)
    if body["kind"] == "Pod":
        job.annotations = job_annotations(job.annotations)
    for path in serving.template_paths(body):
        labels = read(body, (*path, "metadata", "labels")) or {}
        job.labels = {key: labels[key] for key in PASSED_LABELS if key in labels} | job.labels
    return job


def _pod_sets(body: Json) -> list[JobPodSet]:
    if body["kind"] != "Pod":
        return serving.serving_pod_sets(body)
    template = template_of(body)
    if node := body["spec"].get("nodeName"):  # To be named as what can't be honoured.
        template["spec"]["nodeName"] = node
    return [JobPodSet(serving.MAIN, template, "", 1, "")]


def _submission(
    kind: Kind,
    job: Metadata,
    pod_sets: list[JobPodSet],
    defaults: Defaults,
    findings: Findings,
    policy: JobPolicy,
) -> Submission | None:
    body = build_workload(kind, job, pod_sets, defaults, findings, policy=policy)
    return read_built(body, job, defaults, findings)
