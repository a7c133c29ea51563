"""A grant as Kueue's `status.admission`."""

from msgspec.structs import replace

from gangyard.manifests import Json, decode_nodes, encode_nodes
from gangyard.model.placement import ReservationId
from gangyard.model.resources import format_resources, parse_amount
from gangyard.model.workloads import (
    Grant,
    PodSetGrant,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)

# A preemptor's quota is only promised, and Kueue's clients would take `admission` for a start.
_SHOWN = (State.RESERVED, State.ADMITTED, State.EVICTING)


def shows_grant(status: WorkloadStatus) -> bool:
    return status.state in _SHOWN


def holds_quota(status: WorkloadStatus) -> bool:
    return status.state not in (State.WAITING, State.FINISHED)


def reservation_of(workload: Workload) -> str:
    """Of its latest attempt, as pods and jobs name it."""
    return str(ReservationId(workload.uid, workload.status.attempt))


def admission_of(grant: Grant) -> Json:
    assignments = [
        {
            "name": each.name,
            "count": each.count,
            "flavors": each.flavors,
            "resourceUsage": format_resources(each.usage),
        }
        | _topology_assignment(each)
        for each in grant.pod_sets
    ]
    return {"clusterQueue": grant.cluster_queue, "podSetAssignments": assignments}


def _topology_assignment(part: PodSetGrant) -> Json:
    nodes = list(filter(None, part.nodes))
    return {"topologyAssignment": encode_nodes(nodes)} if nodes else {}


def without_nodes(grant: Grant) -> Grant:
    pod_sets = (replace(each, nodes=(), seats=()) for each in grant.pod_sets)
    return replace(grant, pod_sets=tuple(pod_sets))


def with_nodes(grant: Grant, admission: Json) -> Grant:
    """Raises InvalidInputError if `admission` does not name nodes."""
    nodes = {
        each["name"]: decode_nodes(each["topologyAssignment"])
        for each in admission.get("podSetAssignments", ())
        if "topologyAssignment" in each
    }
    pod_sets = (replace(each, nodes=nodes.get(each.name, ())) for each in grant.pod_sets)
    return replace(grant, pod_sets=tuple(pod_sets))


def read_admission(admission: Json, spec: WorkloadSpec) -> tuple[PodSetGrant, ...]:
    """Without nodes."""
    counts = {pod_set.name: pod_set.count for pod_set in spec.pod_sets}
    pod_sets = []
    for each in admission.get("podSetAssignments", ()):
        flavors = each.get("flavors", {})
        usage = {
            resource: parse_amount(resource, str(quantity))
            for resource, quantity in each.get("resourceUsage", {}).items()
            if resource in flavors
        }
        count = each.get("count", counts.get(each["name"], 0))
        pod_sets.append(PodSetGrant(each["name"], count, flavors, usage))
    return tuple(pod_sets)
