"""Which pods are a Workload's, by the marks that Kueue and the pods' owners leave. No I/O."""

from collections.abc import Sequence
from typing import TypeVar

from gangyard.kube.labels import (
    KUEUE_FIRST_SLICE_ANNOTATION,
    KUEUE_POD_SET_LABEL,
    KUEUE_WORKLOAD_ANNOTATION,
)
from gangyard.manifests.kueue_groups import GROUP_NAME
from gangyard.manifests.roles import ROLE_ANNOTATION
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.shadow.sightings import Member

# A namespace, and a Workload's name or an owner's UID.
_Tie = tuple[str, str]
Item = TypeVar("Item")


class PodIndex:
    def __init__(self) -> None:
        self._pods: dict[_Tie, dict[str, Pod]] = {}
        self._workloads: dict[_Tie, dict[str, None]] = {}

    def follow_pod(self, old: Pod | None, new: Pod | None) -> set[str]:
        """Returns the UIDs of the Workloads that it belongs to, or did."""
        before, after = (_ties_of_pod(pod) if pod else set() for pod in (old, new))
        if old:
            _untie(self._pods, before, old.metadata.uid)
        if new:
            for tie in after:
                self._pods.setdefault(tie, {})[new.metadata.uid] = new
        return {uid for tie in before | after for uid in self._workloads.get(tie, ())}

    def follow_workload(self, old: StoredWorkload | None, new: StoredWorkload | None) -> None:
        if old:
            _untie(self._workloads, _ties_of_workload(old), old.metadata.uid)
        if new:
            for tie in _ties_of_workload(new):
                self._workloads.setdefault(tie, {})[new.metadata.uid] = None

    def members(self, stored: StoredWorkload, pod_sets: Sequence[str]) -> list[Member]:
        pods: dict[str, Pod] = {}
        for tie in sorted(_ties_of_workload(stored)):
            pods |= self._pods.get(tie, {})
        return [Member(pod, _pod_set_of(pod, pod_sets)) for pod in pods.values()]


def _untie(index: dict[_Tie, dict[str, Item]], ties: set[_Tie], uid: str) -> None:
    for tie in ties:
        del index[tie][uid]
        if not index[tie]:
            del index[tie]


def _ties_of_pod(pod: Pod) -> set[_Tie]:
    metadata = pod.metadata
    # Kueue writes the first only with its TopologyAwareScheduling gate.
    keys = KUEUE_WORKLOAD_ANNOTATION, GROUP_NAME, KUEUE_FIRST_SLICE_ANNOTATION
    marks = [metadata.annotations.get(key) for key in keys]
    marks += metadata.labels.get(GROUP_NAME), metadata.uid, (pod.controller or {}).get("uid")
    return {(metadata.namespace, mark) for mark in marks if mark}


def _ties_of_workload(stored: StoredWorkload) -> set[_Tie]:
    metadata = stored.metadata
    marks = [metadata.name, metadata.annotations.get(KUEUE_FIRST_SLICE_ANNOTATION)]
    marks += (owner["uid"] for owner in metadata.owner_references)
    return {(metadata.namespace, mark) for mark in marks if mark}


def _pod_set_of(pod: Pod, pod_sets: Sequence[str]) -> str:
    if len(pod_sets) == 1:
        return pod_sets[0]
    return pod.metadata.labels.get(KUEUE_POD_SET_LABEL) or pod.metadata.annotations.get(
        ROLE_ANNOTATION, ""
    )
