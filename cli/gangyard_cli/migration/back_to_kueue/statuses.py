"""A Workload's status, without what would trip Kueue's scheduler or its validation."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gangyard.errors import InvalidInputError
from gangyard.kube.conditions import Conditions
from gangyard.kube.objects import Json
from gangyard.manifests import decode_nodes, pod_requests
from gangyard.manifests.annotations import PREFIX
from gangyard.manifests.assignments import Domain, pack
from gangyard.manifests.paths import written
from gangyard.model.resources import PODS, format_resources, parse_amount
from gangyard.model.selectors import HOSTNAME_LABEL
from gangyard.model.workloads import is_adopted
from gangyard_admission.shell.kubernetes.workloads.record import read_record
from gangyard_cli.migration.back_to_kueue.workloads import elastic_sets, in_kueues_order

# Kueue puts a Workload back in line only if it is held out for one of these.
_ENDING_HOLDS = (
    *("PodsReadyTimeout", "AdmissionCheck", "Deactivated"),
    *("ClusterQueueStopped", "LocalQueueStopped"),
)
# Pods that ask for none of these count on their nodes by themselves.
_REQUESTS = (
    *("required", "preferred", "unconstrained"),
    *("podSetSliceRequiredTopology", "podsetSliceRequiredTopologyConstraints"),
)


class Trees(NamedTuple):
    levels: dict[str, list[str]]  # By flavor.
    labels: dict[str, dict[str, str]]  # By node.


def shared_fields(body: Json) -> Iterator[tuple[str, Json]]:
    """By the manager that writes each in Kueue.

    We write as its admission manager, whose next apply would remove them, and be refused for it.
    """
    conditions = Conditions.of(body)
    if conditions.holds("Finished") or "admission" not in body.get("status", {}):
        return
    if "PodsReady" in conditions:
        yield "kueue-job-controller-PodsReady", {"conditions": [conditions["PodsReady"]]}
    if counts := body["status"].get("reclaimablePods"):
        yield "kueue-reclaimable-pods", {"reclaimablePods": counts}


def changes(body: Json, trees: Trees) -> Json:
    """A merge patch. It removes our record, and so is empty the second time."""
    conditions = Conditions.of(body)
    if not any(name.startswith(PREFIX) for name in conditions):
        return {}
    status: Json = {}
    if "Requeued" in conditions and not conditions.holds("Requeued"):
        reason, message = conditions["Requeued"]["reason"], conditions["Requeued"]["message"]
        if reason not in _ENDING_HOLDS:
            deactivated = not body["spec"].get("active", True)
            conditions.set(
                "Requeued", not deactivated, "Deactivated" if deactivated else reason, message
            )
            if "requeueState" in body["status"]:
                status["requeueState"] = {"requeueAt": None}
    if admission := body["status"].get("admission"):
        parts = admission["podSetAssignments"]
        if not (conditions.holds("Finished") or _is_kueues_own(conditions)):
            parts = [_assignment(body, each, trees) for each in parts]
        if not conditions.holds("Finished"):
            status["admission"] = {"podSetAssignments": in_kueues_order(body, parts)}
    kept = [each for name, each in conditions.items() if not name.startswith(PREFIX)]
    return status | {"conditions": kept}


def _is_kueues_own(conditions: Conditions) -> bool:
    try:
        record = read_record(conditions)
    except InvalidInputError:
        return False
    return record is None or is_adopted(record.status)


def _assignment(body: Json, part: Json, trees: Trees) -> Json:
    pod_set = next((e for e in body["spec"]["podSets"] if e["name"] == part["name"]), None)
    if pod_set is None:
        return part
    nodes = decode_nodes(part["topologyAssignment"]) if "topologyAssignment" in part else ()
    is_lowered = "minCount" in pod_set and part["name"] not in elastic_sets(body)
    # The pods that we held back will all be scheduled, so Kueue must charge for them.
    if (nodes or not part["count"]) and not is_lowered and part["count"] != pod_set["count"]:
        part = _with_count(part, pod_set)
    assignment: Json = written(part, ("topologyAssignment",), _domains(part, pod_set, nodes, trees))
    return assignment


def _with_count(part: Json, pod_set: Json) -> Json:
    each_pod = pod_requests(pod_set["template"]["spec"]) | {PODS: 1}
    if part["count"]:
        usage = part.get("resourceUsage", {}).items()
        each_pod = {name: parse_amount(name, str(n)) // part["count"] for name, n in usage}
    total = {name: each_pod.get(name, 0) * pod_set["count"] for name in part.get("flavors", {})}
    return part | {"count": pod_set["count"], "resourceUsage": format_resources(total)}


def _domains(part: Json, pod_set: Json, nodes: tuple[str, ...], trees: Trees) -> Json | None:
    """In the flavor's Topology, where Kueue would have made an assignment that it charges by."""
    levels = next(filter(None, map(trees.levels.get, part.get("flavors", {}).values())), None)
    if not (levels and any(map(pod_set.get("topologyRequest", {}).get, _REQUESTS))):
        return None
    levels = levels[-1:] if levels[-1] == HOSTNAME_LABEL else levels
    places = Counter(
        tuple(labels[level] for level in levels)
        for node in nodes
        if (labels := trees.labels.get(node, {})).keys() >= set(levels)
    )
    domains = [Domain(values, pods) for values, pods in places.items()]
    return {"levels": levels, "slices": pack(domains)} if domains else None
