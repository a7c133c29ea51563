"""The work that a takeover would adopt, as the peers have left it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gangyard.kube.labels import ADMISSION_GATE, HELD_LABEL
from gangyard.manifests import Json, kueue_groups
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.paths import read
from gangyard.manifests.pod_owners import POD_OWNER_SHAPES
from gangyard.manifests.volcano.pod_groups import group_named
from gangyard.model.labels import JOB_UID_LABEL
from gangyard_admission.shell.kubernetes.collection import Key, key_of
from gangyard_cli.lint.waiting import holds_any, kind_id, owners_of
from gangyard_cli.migration.bodies import annotations_of, has_gate, labels_of, uid_of
from gangyard_cli.migration.preflight.snapshot import Snapshot

_OVER = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")


class Census(NamedTuple):
    """In jobs. The pods of a `gated` one exist, and wait behind Kueue's scheduling gate."""

    running: int
    waiting: int
    gated: int


@dataclass
class Work:
    """None of it has ended. `groups` has Volcano's pods that no job here stands for."""

    workloads: list[Json]
    volcano_jobs: list[Json]
    groups: dict[Key, list[Json]]
    pod_groups: dict[Key, Json]
    gated: set[Key]

    def census(self) -> Census:
        running = {key_of(each) for each in self.workloads if holds_quota(each)}
        states = [
            *(holds_quota(e) for e in self.workloads if holds_quota(e) or not _is_of_pods(e)),
            *map(has_started, self.volcano_jobs),
            *(any(map(is_bound, pods)) for pods in self.groups.values()),
        ]
        return Census(sum(states), states.count(False), len(self.gated - running))


def find_work(snapshot: Snapshot) -> Work:
    objects = snapshot.objects
    volcano_uids = {uid_of(each) for each in objects["VolcanoJob"]}
    workloads = [
        each
        for each in objects["Workload"]
        if not holds_any(each, ("Finished",))
        and labels_of(each).get(JOB_UID_LABEL) not in volcano_uids
    ]
    counted = {uid_of(each) for kind in JOB_KINDS for each in objects[kind]}
    counted |= {owner["uid"] for each in workloads for owner in owners_of(each)}

    def is_counted(body: Json) -> bool:
        return HELD_LABEL in labels_of(body) or any(e["uid"] in counted for e in owners_of(body))

    pod_groups = {key_of(each): each for each in objects["PodGroup"]}
    # An operator creates no pods for a group that is still Pending.
    groups: dict[Key, list[Json]] = defaultdict(list)
    for key, group in pod_groups.items():
        if read(group, ("status", "phase")) == "Pending" and not is_counted(group):
            groups[key] = []
    for pod in snapshot.volcano_pods:
        key = _group_of(pod)
        if not (is_counted(pod) or is_counted(pod_groups.get(key, {}))):
            groups[key].append(pod)
    return Work(
        workloads,
        [each for each in objects["VolcanoJob"] if not has_ended(each)],
        dict(groups),
        pod_groups,
        {_gang_of(pod) for pod in snapshot.held_pods if has_gate(pod, ADMISSION_GATE)},
    )


def holds_quota(workload: Json) -> bool:
    return holds_any(workload, ("QuotaReserved",))


def has_started(volcano_job: Json) -> bool:
    return _phase(volcano_job) != "Pending"


def has_ended(volcano_job: Json) -> bool:
    return _phase(volcano_job) in _OVER


def is_bound(pod: Json) -> bool:
    return bool(pod["spec"].get("nodeName"))


def minimum_of(pod_group: Json) -> int:
    """Gangyard's own CRD lets any value in, and lint names a wrong one."""
    minimum = read(pod_group, ("spec", "minMember"))
    return minimum if isinstance(minimum, int) else 1


def controller_uid(pod: Json) -> str:
    """Without a controller, the pod's own."""
    return next((each["uid"] for each in owners_of(pod) if each.get("controller")), uid_of(pod))


def _phase(volcano_job: Json) -> str:
    return read(volcano_job, ("status", "state", "phase")) or "Pending"


def _is_of_pods(workload: Json) -> bool:
    return any(kind_id(each) in POD_OWNER_SHAPES for each in owners_of(workload))


def _group_of(pod: Json) -> Key:
    _, name = group_named(labels_of(pod), annotations_of(pod))
    return pod["metadata"]["namespace"], name or f"podgroup-{controller_uid(pod)}"


def _gang_of(pod: Json) -> Key:
    name = kueue_groups.group_name(labels_of(pod), annotations_of(pod))
    return pod["metadata"]["namespace"], name or uid_of(pod)
