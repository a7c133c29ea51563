"""What each call needs. A method that is not in `RULES` is refused to everybody."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gangyard.access.rights import Right, right
from gangyard.errors import InvalidInputError
from gangyard.manifests.kinds import DEFAULT_NAMESPACE, KINDS, Kind, find_kind
from gangyard.runtime.identity import Identity

Needs = Callable[[Any], Iterable[Right]]

_QUEUE_KINDS = ("ClusterQueue", "LocalQueue", "Queue", "NamespaceQueue")


class Rule(NamedTuple):
    """A user must have all that `needs` gives for the request. Without it, no user may call.

    `services` may call without a token. The objects in the request's `files` need rights too, if
    the call `applies` or `previews` them.
    """

    needs: Needs | None = None
    services: tuple[Identity, ...] = ()
    applies: bool = False
    previews: bool = False
    public: bool = False


def _one(verb: str, subresource: str = "") -> Needs:
    return lambda named: [
        right(verb, "Workload", named.namespace or DEFAULT_NAMESPACE, subresource)
    ]


def _each(field: str, verb: str, subresource: str = "") -> Needs:
    def needs(request: Any) -> Iterator[Right]:
        for namespace in dict.fromkeys(each.namespace for each in getattr(request, field)):
            yield right(verb, "Workload", namespace or DEFAULT_NAMESPACE, subresource)

    return needs


def _listing(kind: str) -> Needs:
    return lambda request: [right("list", kind, request.namespace)]


def _filtered(verb: str) -> Needs:
    return lambda request: [right(verb, "Workload", request.filter.namespace)]


def _fixed(verb: str, *kinds: str) -> Needs:
    return lambda _: [right(verb, kind) for kind in kinds]


def _kind(text: str, field: str) -> Kind:
    try:
        return find_kind(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"{field}: {error}") from None


def _delete_object(request: Any) -> Iterator[Right]:
    named = request.object
    yield right("delete", _kind(named.kind, "object.kind"), named.namespace or DEFAULT_NAMESPACE)


def _list_objects(request: Any) -> Iterator[Right]:
    yield right("list", _kind(request.kind, "kind"), getattr(request, "namespace", ""))


def _list_volcano_queues(request: Any) -> Iterator[Right]:
    """Without a namespace, the veil leaves out the NamespaceQueues."""
    yield right("list", "NamespaceQueue" if request.namespace else "Queue", request.namespace)


def _stop_queue(request: Any) -> Iterator[Right]:
    """Without a kind, the name may stand for a queue of any."""
    queue = request.queue
    kinds = [_kind(queue.kind, "queue.kind")] if queue.kind else map(KINDS.get, _QUEUE_KINDS)
    for kind in filter(None, kinds):
        yield right("patch", kind, queue.namespace or DEFAULT_NAMESPACE)


def _evicting(namespace: str) -> list[Right]:
    return [right(verb, "Workload", namespace) for verb in ("list", "delete")]


def _drain_queue(request: Any) -> Iterator[Right]:
    for each in _stop_queue(request):
        yield each
        yield from _evicting(each.namespace)


_ADMISSION = (Identity.ADMISSION,)
_FOLLOWERS = (Identity.ADMISSION, Identity.PLACEMENT)

_SERVICES: dict[str, dict[str, Rule]] = {
    "gangyard.admission.v1.AdmissionService": {
        "SubmitWorkload": Rule(_one("create")),
        "BatchSubmitWorkloads": Rule(_each("requests", "create")),
        "PreviewWorkloads": Rule(_each("requests", "create"), previews=True),
        "GetWorkload": Rule(_one("get")),
        "ExplainWorkload": Rule(_one("get")),
        "ListWorkloads": Rule(_filtered("list")),
        "WatchWorkloads": Rule(_filtered("watch")),
        "FinishWorkload": Rule(_one("delete")),
        "BatchFinishWorkloads": Rule(_each("requests", "delete")),
        "CancelWorkload": Rule(_one("delete")),
        # With kubectl these would take `workloads/status`, which lets its holder admit anything.
        "ReleaseWorkload": Rule(_one("update", "lease")),
        "RenewLeases": Rule(_each("workloads", "update", "lease")),
        "ReportCheckpoint": Rule(_one("update", "lease")),
        "SetAdmissionCheck": Rule(_one("patch", "status")),
        "Apply": Rule(lambda _: (), applies=True),
        "DeleteObject": Rule(_delete_object),
        "ListObjects": Rule(_list_objects),
        "ListClusterQueues": Rule(_fixed("list", "ClusterQueue")),
        "ListLocalQueues": Rule(_listing("LocalQueue")),
        "ListVolcanoQueues": Rule(_list_volcano_queues),
        "ExportState": Rule(_fixed("list", "Workload", "ClusterQueue", "Node", "Pod")),
    },
    "gangyard.admission.v1.MaintenanceService": {
        "HoldQueue": Rule(_stop_queue),
        "ResumeQueue": Rule(_stop_queue),
        "DrainQueue": Rule(_drain_queue),
        # Even without `drain`, it evicts what has yet to start.
        "CloseSupernode": Rule(lambda _: [right("patch", "Node"), *_evicting("")]),
        "OpenSupernode": Rule(_fixed("patch", "Node")),
    },
    "gangyard.admission.v1.OverviewService": {
        "GetOverview": Rule(_listing("Workload")),
        "GetOccupancy": Rule(_listing("Workload")),
    },
    "gangyard.admission.v1.DifferenceService": {"GetDifferences": Rule(_listing("Workload"))},
    "gangyard.admission.v1.UsageService": {"GetUsage": Rule(_listing("Workload"))},
    "gangyard.topology.v1.TopologyService": {
        "GetSnapshot": Rule(_fixed("list", "HyperNode"), _FOLLOWERS),
        "Watch": Rule(_fixed("watch", "HyperNode"), _FOLLOWERS),
        "FindCommonSupernode": Rule(_fixed("list", "HyperNode"), _FOLLOWERS),
        "ListObjects": Rule(_list_objects, _ADMISSION),
        "Apply": Rule(lambda _: (), _ADMISSION, applies=True),
        "DeleteObject": Rule(_delete_object, _ADMISSION),
        "SetClosure": Rule(_fixed("patch", "Node"), _ADMISSION),
    },
    # Its reading calls too: they name every namespace's pods.
    "gangyard.placement.v1.PlacementService": dict.fromkeys(
        (
            *("Sync", "Reserve", "Commit", "Confirm", "Grow", "Shed", "Retire", "Release"),
            *("Shrink", "Resize", "SetFormations", "OfferPods", "WhatIf", "WatchCapacity"),
            *("GetUnreservedUse", "ListReservations", "ExportState", "MeasureCapacity"),
        ),
        Rule(services=_ADMISSION),
    ),
    "grpc.health.v1.Health": dict.fromkeys(("Check", "Watch"), Rule(public=True)),
    "grpc.reflection.v1alpha.ServerReflection": {"ServerReflectionInfo": Rule(public=True)},
}
RULES = {
    f"/{service}/{method}": rule
    for service, rules in _SERVICES.items()
    for method, rule in rules.items()
}
