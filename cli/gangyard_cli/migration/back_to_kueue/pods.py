"""The marks by which Kueue finds a pod's Workload. It deletes a running pod that has none."""

from typing import NamedTuple

import msgspec

from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, STARTED_ANNOTATION
from gangyard.kube.objects import Json
from gangyard.manifests import kueue_groups, serving
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.kinds import KUEUE_GROUP
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.names import LABEL_VALUE
from gangyard.manifests.roles import ROLE_ANNOTATION
from gangyard_admission.shell.kubernetes.pods.identity import POD_GROUP
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.roles import role_among
from gangyard_cli.migration.back_to_kueue.workloads import GROUPS, gang_of

_OURS = (STARTED_ANNOTATION, RESERVATION_ANNOTATION, POD_SET_ANNOTATION)

_Marks = dict[str, str | None]


class _Group(NamedTuple):
    workload: str
    queue: str
    pod_sets: list[JobPodSet]


class Groups:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str], _Group] = {}

    def add(self, workload: Json) -> None:
        (kind, name), metadata, spec = gang_of(workload), workload["metadata"], workload["spec"]
        if kind in GROUPS:
            sets = [
                JobPodSet(e["name"], e["template"], "", e["count"], "") for e in spec["podSets"]
            ]
            group = _Group(metadata["name"], spec.get("queueName", ""), sets)
            self._groups[kind, metadata["namespace"], name] = group

    def changes(self, body: Json) -> Json:
        """A merge patch, empty if the pod needs none."""
        pod = msgspec.json.decode(msgspec.json.encode(body), type=Pod)
        kind, name = _gang_of(pod)
        labels: _Marks = {}
        annotations: _Marks = dict.fromkeys(_OURS)
        if group := self._groups.get((kind, pod.metadata.namespace, name)):
            annotations[ROLE_ANNOTATION] = _role(kind, group, pod)
        if group and kind != POD_GROUP:
            labels[QUEUE_LABEL] = group.queue
            annotations |= _terms(kind, group)
            # Kueue reads these as labels in every release, but a label is short.
            place = labels if LABEL_VALUE.pattern.fullmatch(group.workload) else annotations
            if not kueue_groups.group_name(pod.metadata.labels, pod.metadata.annotations):
                place[kueue_groups.GROUP_NAME] = group.workload
                place[f"{KUEUE_GROUP}/prebuilt-workload-name"] = group.workload
        changes = {
            "labels": _unlike(labels, pod.metadata.labels),
            "annotations": _unlike(annotations, pod.metadata.annotations),
        }
        return {"metadata": changes} if any(changes.values()) else {}


def _gang_of(pod: Pod) -> tuple[str, str]:
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    parent = annotations.get(serving.PARENT_ANNOTATION)
    if parent == serving.PARENTS["StatefulSet"]:
        return "StatefulSet", pod.metadata.name.rpartition("-")[0]
    if parent == serving.PARENTS["LeaderWorkerSet"]:
        name, index = (labels.get(f"{serving.LWS}/{key}") for key in ("name", "group-index"))
        return "LeaderWorkerSet", f"{name}-{index}"
    return POD_GROUP, kueue_groups.group_name(labels, annotations)


def _role(kind: str, group: _Group, pod: Pod) -> str:
    if kind == POD_GROUP:
        terms = pod.metadata.annotations.get(f"{KUEUE_GROUP}/pod-group-fast-admission")
        return group.pod_sets[0].name if terms == "true" else role_among(group.pod_sets, pod)
    leads = pod.metadata.labels.get(serving.WORKER_INDEX_LABEL) == "0"
    return group.pod_sets[0 if leads else -1].name


def _terms(kind: str, group: _Group) -> _Marks:
    terms = {"total-count": str(sum(each.count for each in group.pod_sets)), "serving": "true"}
    if kind == "StatefulSet":
        terms |= {"fast-admission": "true", "pod-index-label": serving.ORDINAL_LABEL}
    return {f"{KUEUE_GROUP}/pod-group-{name}": text for name, text in terms.items()}


def _unlike(wanted: _Marks, present: dict[str, str]) -> _Marks:
    return {key: text for key, text in wanted.items() if present.get(key) != text}
