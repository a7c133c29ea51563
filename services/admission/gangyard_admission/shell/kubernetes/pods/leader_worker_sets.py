"""Each replica of a LeaderWorkerSet is a gang. Its workers may come only once its leader runs."""

from dataclasses import replace
from functools import reduce

from gangyard.kube.client import Kube
from gangyard.manifests import KINDS, Json, serving
from gangyard.manifests.jobs.building import workload_name
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import read
from gangyard.manifests.roles import ROLE_ANNOTATION, annotated, shape_hash
from gangyard.manifests.serving import LWS, WORKER_INDEX_LABEL
from gangyard.manifests.tpu.leaders import with_room_for
from gangyard_admission.shell.kubernetes.collection import JsonCollection, key_of
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Grouping, Plan
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.starting import excess
from gangyard_admission.shell.kubernetes.pods.stateful_sets import without_own_claims

_KIND = KINDS["LeaderWorkerSet"]
_NAME_LABEL, _GROUP_LABEL, _SIZE_ANNOTATION = f"{LWS}/name", f"{LWS}/group-index", f"{LWS}/size"


class LeaderWorkerSets(Grouping):
    kind = _KIND.id
    precedence = 30

    def __init__(self, kube: Kube, gangs: Gangs) -> None:
        def changed(old: Json | None, new: Json | None) -> None:
            namespace, name = key_of(new or old or {})
            for gang in gangs.names(self.kind, namespace):
                if gang.rpartition("-")[0] == name:
                    gangs.touch(self.kind, (namespace, gang))

        params = {"labelSelector": QUEUE_LABEL}
        self.objects = JsonCollection(kube, _KIND, changed, params=params, optional=True)
        self.collections = (self.objects,)

    def gang_of(self, pod: Pod) -> str | None:
        labels, parent = (
            pod.metadata.labels,
            pod.metadata.annotations.get(serving.PARENT_ANNOTATION),
        )
        if parent != serving.PARENTS[self.kind] or not labels.keys() >= {_NAME_LABEL, _GROUP_LABEL}:
            return None
        return f"{labels[_NAME_LABEL]}-{labels[_GROUP_LABEL]}"

    def plan(self, gang: Gang) -> Plan | None:
        return plan_replica(self.objects.get(gang.namespace, gang.name.rpartition("-")[0]), gang)


def plan_replica(body: Json | None, gang: Gang) -> Plan | None:
    """A surge replica, beyond `replicas`, exists for as long as its leader does."""
    if body is None or "deletionTimestamp" in body["metadata"]:
        return None
    active = [pod for pod in gang.pods if pod.active]
    leader = next(filter(_leads, active), None)
    index = gang.name.rpartition("-")[2]
    if leader is None and not (index.isdecimal() and int(index) < serving.replicas_of(body)):
        return None
    pod_sets = _pod_sets(body, gang, leader, active) if leader else None
    names = [each.name for each in pod_sets or gang.pod_sets] or [serving.MAIN]
    return Plan(
        body,
        pod_sets,
        lambda pod: names[0 if _leads(pod) else -1],
        workload_name=workload_name(_KIND, gang.name, body["metadata"]["uid"]),
    )


def _leads(pod: Pod) -> bool:
    return pod.metadata.labels.get(WORKER_INDEX_LABEL) == "0"


def _pod_sets(body: Json, gang: Gang, leader: Pod, active: list[Pod]) -> list[JobPodSet]:
    """A running replica is of its leader's revision, which the spec may have left behind."""
    size = leader.metadata.annotations.get(_SIZE_ANNOTATION, "")
    first, *rest = (
        serving.replica_pod_sets(body, int(size))
        if size.isdecimal() and int(size)
        else serving.serving_pod_sets(body)
    )
    if leader.started and gang.pod_sets and gang.pod_sets[0].name != first.name:
        return list(gang.pod_sets)
    if serving.leader_shares_slice(body):
        waiting = [pod for pod in active if not pod.started]
        return [replace(first, template=_workers(body, gang, leader, first, waiting))]
    pod_sets = [replace(first, template=_live(body, leader, first))]
    for each in rest:
        workers = [pod for pod in active if not (pod.started or _leads(pod))]
        pod_sets.append(replace(each, template=_workers(body, gang, leader, each, workers)))
    return pod_sets


def _workers(body: Json, gang: Gang, leader: Pod, asked: JobPodSet, waiting: list[Pod]) -> Json:
    """The template stays as it was admitted, unless a real worker turns out to be larger.

    It notes the spec that it came from, so that it outlives the restart that this then causes.
    """
    template = annotated(asked.template, {ROLE_ANNOTATION: shape_hash(asked.template)})
    source = ("metadata", "annotations", ROLE_ANNOTATION)
    stored = next((each.template for each in gang.pod_sets if each.name == asked.name), None)
    if stored and (leader.started or read(stored, source) == read(template, source)):
        template = stored
    if gang.workload and waiting and template is stored:
        sized = next((e for e in gang.workload.spec.pod_sets if e.name == asked.name), None)
        if sized and asked.name == serving.MAIN:  # The leader is one of them, and may differ.
            larger = (pod.requests for pod in waiting if excess(pod, sized))
            return reduce(with_room_for, larger, template)
        if sized and excess(waiting[0], sized):
            return annotated(
                _live(body, waiting[0], asked), {ROLE_ANNOTATION: read(stored, source) or ""}
            )
    return template


def _live(body: Json, pod: Pod, pod_set: JobPodSet) -> Json:
    template = without_own_claims(pod.template, body["spec"]["leaderWorkerTemplate"])
    template["metadata"]["labels"].pop(WORKER_INDEX_LABEL, None)
    return serving.placed(body, template, pod_set.name)
