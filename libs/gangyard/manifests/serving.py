"""The kinds that keep pods running, and can't be suspended: their spelling, and their pod sets."""

from dataclasses import replace
from typing import Literal

from gangyard.manifests.exclusive import exclusive_annotation
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.kinds import Json
from gangyard.manifests.metadata import Object
from gangyard.manifests.paths import Path, parse_path, read, written
from gangyard.manifests.roles import annotated
from gangyard.manifests.shapes import Count, KubernetesShape, Positive
from gangyard.manifests.templates import REQUIRED, Template
from gangyard.manifests.topology_requests import TOPOLOGY_ANNOTATIONS
from gangyard.manifests.tpu import leaders as tpu_leaders
from gangyard.manifests.tpu.strays import slice_mentions
from gangyard.manifests.unsupported import HARD, Gap
from gangyard.model.pod_rules import Exclusive

# On pod templates, as Kueue writes it: the kind that their pods are queued as a part of.
PARENT_ANNOTATION = "kueue.x-k8s.io/pod-suspending-parent"
PARENTS = {
    "Deployment": "deployment",
    "StatefulSet": "statefulset",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/leaderworkerset",
}
LWS = "leaderworkerset.sigs.k8s.io"
WORKER_INDEX_LABEL = f"{LWS}/worker-index"
ORDINAL_LABEL = "apps.kubernetes.io/pod-index"
MAIN, LEADER, WORKER = "main", "leader", "worker"

_TEMPLATE = "spec.template"
_GROUP = "spec.leaderWorkerTemplate"
_LEADER, _WORKER = f"{_GROUP}.leaderTemplate", f"{_GROUP}.workerTemplate"
_EXCLUSIVE = f"{LWS}/exclusive-topology"
_SUBGROUP_EXCLUSIVE = f"{LWS}/subgroup-exclusive-topology"
_SUBGROUP_LABEL = f"{LWS}/subgroup-key"


class _Replicated(KubernetesShape):
    template: Template
    replicas: Count = 1


class _DeploymentSpec(_Replicated):
    unread = """selector strategy minReadySeconds revisionHistoryLimit paused
        progressDeadlineSeconds"""


class _StatefulSetSpec(_Replicated):
    unread = """selector volumeClaimTemplates serviceName podManagementPolicy updateStrategy
        revisionHistoryLimit minReadySeconds persistentVolumeClaimRetentionPolicy ordinals"""


class _SubGroupPolicy(KubernetesShape):
    sub_group_size: Positive | None = None
    sub_group_policy_type: Literal["LeaderWorker", "LeaderExcluded"] = "LeaderWorker"


class _Group(KubernetesShape):
    unread = "restartPolicy volumeClaimTemplates persistentVolumeClaimRetentionPolicy"

    worker_template: Template
    leader_template: Template | None = None
    size: Positive = 1
    sub_group_policy: _SubGroupPolicy | None = None


class _LeaderWorkerSetSpec(KubernetesShape):
    unread = "rolloutStrategy startupPolicy networkConfig"

    leader_worker_template: _Group
    replicas: Count = 1


class DeploymentShape(Object):
    spec: _DeploymentSpec


class StatefulSetShape(Object):
    spec: _StatefulSetSpec


class LeaderWorkerSetShape(Object):
    spec: _LeaderWorkerSetSpec


def replicas_of(body: Json) -> int:
    return int(body["spec"].get("replicas", 1))


def template_paths(body: Json) -> list[Path]:
    paths = map(parse_path, (_TEMPLATE, _LEADER, _WORKER))
    return [path for path in paths if read(body, path)]


def serving_pod_sets(body: Json) -> list[JobPodSet]:
    """Of one workload: a Deployment's pod, a whole StatefulSet, or a LeaderWorkerSet's group."""
    if body["kind"] == "LeaderWorkerSet":
        return replica_pod_sets(body, body["spec"]["leaderWorkerTemplate"].get("size", 1))
    one = JobPodSet(MAIN, body["spec"]["template"], _TEMPLATE, 1, "spec.replicas")
    if body["kind"] == "Deployment":
        return [one]
    first = read(body, ("spec", "ordinals", "start"))
    offset = first if isinstance(first, int) else 0
    return [replace(one, count=replicas_of(body), rank_label=ORDINAL_LABEL, rank_offset=offset)]


def replica_pod_sets(body: Json, size: int) -> list[JobPodSet]:
    """One group of a LeaderWorkerSet. Its leader has the worker index 0."""
    leader, worker = read(body, parse_path(_LEADER)), read(body, parse_path(_WORKER))
    workers = JobPodSet(MAIN, worker, _WORKER, size, f"{_GROUP}.size", None, WORKER_INDEX_LABEL)
    pod_sets = [workers]
    gaps = _subgroup_gaps(body, size)
    if leader_shares_slice(body):
        pod_sets = [replace(workers, template=tpu_leaders.shared_template(leader, worker))]
        if field := tpu_leaders.difference(leader, worker):
            phrase = f"a leader in its workers' TPU slice that differs from them in its {field}"
            gaps += (Gap(HARD, phrase, _LEADER),)
    elif leader:
        workers = replace(workers, name=WORKER, count=size - 1, rank_offset=1)
        marks = {f"{_LEADER}.metadata.annotations": read(leader, ("metadata", "annotations"))}
        alone = JobPodSet(LEADER, leader, _LEADER, 1, f"{_GROUP}.size")
        pod_sets = [replace(alone, stray_slices=slice_mentions(marks)), workers]
    return [
        replace(each, template=placed(body, each.template, each.name), gaps=gaps)
        for each in pod_sets
        if each.count
    ]


def leader_shares_slice(body: Json) -> bool:
    leader, worker = read(body, parse_path(_LEADER)), read(body, parse_path(_WORKER))
    return bool(tpu_leaders.shared_shape(leader, worker))


def placed(body: Json, template: Json, pod_set: str) -> Json:
    """A template of the spec or of a live pod, with what the operator asks of its whole set."""
    template = _in_one_domain(body, template)
    key, size = _subgroups(body)
    if pod_set == LEADER:
        return tpu_leaders.outside_the_slice(template)
    if not (key and size):
        return template
    # A live pod's own terms are about its subgroup alone.
    for kind in "podAffinity", "podAntiAffinity":
        path = ("spec", "affinity", kind, REQUIRED)
        if terms := read(template, path):
            template = written(template, path, [t for t in terms if not _is_of_subgroup(t)])
    return annotated(template, exclusive_annotation(Exclusive(key, size, _SUBGROUP_LABEL)))


def _subgroups(body: Json) -> tuple[str | None, int | None]:
    """The node label of which each is to have a domain to itself, and their size."""
    key = read(body, ("metadata", "annotations", _SUBGROUP_EXCLUSIVE))
    return key, read(body, parse_path(f"{_GROUP}.subGroupPolicy.subGroupSize"))


def _is_of_subgroup(term: Json) -> bool:
    return bool(read(term, ("labelSelector", "matchExpressions", 0, "key")) == _SUBGROUP_LABEL)


def _subgroup_gaps(body: Json, group_size: int) -> tuple[Gap, ...]:
    """Placement takes subgroups that are equal parts of one pod set."""
    key, size = _subgroups(body)
    kind = read(body, parse_path(f"{_GROUP}.subGroupPolicy.subGroupPolicyType"))
    excluded, own_template = kind == "LeaderExcluded", bool(read(body, parse_path(_LEADER)))
    if not key:
        return ()
    if not size:
        phrase = "exclusive subgroups without a subGroupSize"
    elif own_template and not excluded:
        phrase = "an exclusive subgroup that mixes the leaderTemplate with workers"
    elif excluded and not own_template:
        phrase = "exclusive subgroups with LeaderExcluded and no leaderTemplate"
    elif (group_size - excluded) % size:
        phrase = "exclusive subgroups of unequal sizes"
    else:
        return ()
    return (Gap(HARD, phrase, f"metadata.annotations[{_SUBGROUP_EXCLUSIVE}]"),)


def _in_one_domain(body: Json, template: Json) -> Json:
    """With exclusive placement, the operator ties the workers to the domain of the leader."""
    level = read(body, ("metadata", "annotations", _EXCLUSIVE))
    own = read(template, ("metadata", "annotations")) or {}
    if not level or not own.keys().isdisjoint(TOPOLOGY_ANNOTATIONS):
        return template
    request = {"podset-required-topology": level, "podset-group-name": "replica"}
    return annotated(template, {f"kueue.x-k8s.io/{key}": text for key, text in request.items()})
