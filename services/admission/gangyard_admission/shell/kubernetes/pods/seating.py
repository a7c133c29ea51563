"""Which pods of an admitted gang start next, and whether enough of them are ready."""

from collections.abc import Iterator

from gangyard.model.workloads import Workload
from gangyard_admission.shell.kubernetes.from_kueue.domains import (
    NodeSelector,
    places_for,
    whereabouts,
)
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Plan
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.roles import by_set
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload


def granted(workload: Workload) -> dict[str, int]:
    grant = workload.status.grant
    return {each.name: each.count for each in grant.pod_sets} if grant else {}


def to_start(gang: Gang, plan: Plan) -> Iterator[tuple[Pod, str]]:
    """No more than were granted: with a deferred flavor, nothing else would stop the others."""
    assert gang.workload is not None
    counts, spare = granted(gang.workload), plan.reclaimable
    members = by_set((pod for pod in gang.pods if pod.active), plan.set_of)
    for pod_set in gang.workload.spec.pod_sets:
        name, pods = pod_set.name, members.get(pod_set.name, [])
        room = min(counts.get(name, 0), pod_set.count + pod_set.spare - spare.get(name, 0))
        room -= sum(bool(pod.reservation) for pod in pods)
        line = _line([pod for pod in pods if pod not in plan.surplus], pod_set.rank_label, plan)
        yield from ((pod, name) for pod in line[: max(0, room)] if pod)


def places(gang: Gang, plan: Plan, stored: StoredWorkload) -> dict[str, NodeSelector]:
    """Under a grant of Kueue's: where its gated pods are to go, by their UIDs."""
    found: dict[str, NodeSelector] = {}
    for name, pods in by_set((pod for pod in gang.pods if pod.active), plan.set_of).items():
        if gated := [pod.metadata for pod in pods if pod.gates and not pod.reservation]:
            taken = [whereabouts(p.node, p.node_selector) for p in pods if p.metadata not in gated]
            found |= places_for(stored, name, taken, gated)
    return found


def _line(pods: list[Pod], rank_label: str, plan: Plan) -> list[Pod | None]:
    """Those that have yet to start, by rank. None keeps the place of one that is on its way."""
    ranked = [(pod.metadata.labels.get(rank_label, ""), pod) for pod in pods]
    absent = set(map(str, plan.ranks)).difference(rank for rank, _ in ranked)
    line: list[tuple[str, Pod | None]] = [(rank, None) for rank in absent]
    line += [(rank, pod) for rank, pod in ranked if not pod.reservation]
    line.sort(key=lambda each: (not (each[1] and each[1].node), len(each[0]), each[0]))
    return [pod for _, pod in line]


def is_ready(gang: Gang, plan: Plan) -> bool:
    """Each set's minimum is ready or has succeeded. Pods that it may yet grow by don't count."""
    assert gang.workload is not None
    counts, members = granted(gang.workload), by_set(gang.pods, plan.set_of)
    for pod_set in gang.workload.spec.pod_sets:
        pods = members.get(pod_set.name, [])
        done = max(sum(pod.succeeded for pod in pods), plan.reclaimable.get(pod_set.name, 0))
        needed = min(pod_set.count - done, counts.get(pod_set.name, 0))
        if sum(pod.ready for pod in pods) < needed:
            return False
    return True
