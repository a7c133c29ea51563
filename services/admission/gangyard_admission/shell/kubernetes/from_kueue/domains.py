"""Sends new pods to the free places of the topologyAssignment that Kueue made."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gangyard.manifests import Json
from gangyard.manifests.assignments import unpack
from gangyard.manifests.topology_requests import OFFSET_ANNOTATION
from gangyard.model.selectors import HOSTNAME_LABEL
from gangyard_admission.shell.kubernetes.collection import Metadata
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

NodeSelector = dict[str, str]


def assignment_of(stored: StoredWorkload, pod_set: str) -> Json | None:
    parts = stored.status.get("admission", {}).get("podSetAssignments", ())
    return next((e.get("topologyAssignment") for e in parts if e["name"] == pod_set), None)


def whereabouts(node: str, selector: Mapping[str, str]) -> NodeSelector:
    return {HOSTNAME_LABEL: node, **selector}


def places_for(
    stored: StoredWorkload, pod_set: str, taken: Iterable[NodeSelector], pods: Sequence[Metadata]
) -> dict[str, NodeSelector]:
    """By UID, for the pods that there is a place for. Without an assignment, any node will do."""
    if (assignment := assignment_of(stored, pod_set)) is None:
        return {pod.uid: {} for pod in pods}
    levels = assignment["levels"]
    by_rank = [each.values for each in unpack(assignment) for _ in range(each.pods)]
    free = Counter(by_rank)
    free.subtract(tuple(each.get(level, "") for level in levels) for each in taken)
    listed = stored.body()["spec"]["podSets"]
    request: Json = next((e.get("topologyRequest", {}) for e in listed if e["name"] == pod_set), {})
    places = {}
    for pod in pods:
        rank = _rank(pod, request, len(by_rank))
        if 0 <= rank < len(by_rank) and free[by_rank[rank]] > 0:
            places[pod.uid] = by_rank[rank]
            free[by_rank[rank]] -= 1
    places |= zip((e.uid for e in pods if e.uid not in places), free.elements(), strict=False)
    return {uid: dict(zip(levels, values, strict=True)) for uid, values in places.items()}


def _rank(pod: Metadata, request: Json, count: int) -> int:
    """Negative if it has none."""
    index = pod.labels.get(request.get("podIndexLabel", ""), "")
    group = pod.labels.get(request.get("subGroupIndexLabel", ""), "0")
    offset = pod.annotations.get(OFFSET_ANNOTATION, "0")
    if not all(each.isdecimal() and len(each) < 10 for each in (index, group, offset)):
        return -1
    size: int = count // (request.get("subGroupCount") or 1)
    return int(group) * size + int(index) - int(offset)
