"""The calls of both clients, written once and without I/O.

Each is a generator that yields a request and is sent the response. `self` is the client.
"""

import json
from collections.abc import Generator, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.admission.v1 import differences_pb2, maintenance_pb2, usage_pb2
from gangyard.client._connection import Connection
from gangyard.client._leases import renewal_request
from gangyard.common.v1.common_pb2 import ManifestFile, ObjectReference
from gangyard.common.v1.selectors_pb2 import Requirement
from gangyard.runtime.paging import MAX_PAGE_SIZE
from gangyard.runtime.rpc import seconds_to_apply
from gangyard.topology.v1 import topology_pb2

Answer = TypeVar("Answer")


class Step(NamedTuple):
    """With `streams`, the response is the list of all that the server sent.

    A request is `repeatable` if a second delivery can neither do more nor get another answer. One
    that names a workload without its UID could reach a later workload of that name.

    `otherwise` is sent instead to a server that does not offer the method.
    """

    method: Any
    request: Any
    repeatable: bool = True
    streams: bool = False
    extra_seconds: int = 0  # Beyond the client's timeout.
    otherwise: "Step | None" = None


Call = Generator[Step, Any, Answer]


def submit(self: Connection, request: pb.SubmitWorkloadRequest) -> Call[pb.SubmitWorkloadResponse]:
    """Queues a workload. The same request again returns the existing one."""
    return _answer(self._admission.SubmitWorkload, request)


def submit_batch(
    self: Connection, requests: Iterable[pb.SubmitWorkloadRequest]
) -> Call[list[pb.SubmitWorkloadResponse]]:
    """Queues up to 1,000 workloads in order: all of them or none."""
    batch = pb.BatchSubmitWorkloadsRequest(requests=requests)
    return list((yield Step(self._admission.BatchSubmitWorkloads, batch)).responses)


def preview(
    self: Connection, *requests: pb.SubmitWorkloadRequest, files: Iterable[ManifestFile] = ()
) -> Call[pb.PreviewWorkloadsResponse]:
    """What would become of each workload if it alone were submitted now. Changes nothing."""
    request = pb.PreviewWorkloadsRequest(requests=requests, files=files)
    return _answer(self._admission.PreviewWorkloads, request)


def get(self: Connection, name: str, *, namespace: str = "") -> Call[pb.Workload]:
    """Returns a workload, or raises NotFoundError."""
    request = pb.GetWorkloadRequest(namespace=namespace, name=name)
    return _workload(self._admission.GetWorkload, request)


def list_workloads(
    self: Connection,
    *,
    namespace: str = "",
    name: str = "",
    queue: str = "",
    volcano_queue: str = "",
    labels: Mapping[str, str] | None = None,
    states: Iterable[pb.WorkloadState.ValueType] = (),
) -> Call[list[pb.Workload]]:
    """The matching workloads, by namespace and name. An empty namespace matches all."""
    selection = pb.WorkloadFilter(
        namespace=namespace, name=name, queue=queue, volcano_queue=volcano_queue, labels=labels
    )
    request = pb.ListWorkloadsRequest(filter=selection, states=states)
    return _pages(self._admission.ListWorkloads, request, "workloads")


def finish(
    self: Connection,
    name: str,
    *,
    namespace: str = "",
    uid: str = "",
    result: pb.Result.ValueType = pb.RESULT_SUCCEEDED,
    message: str = "",
) -> Call[pb.Workload]:
    """Ends a workload and frees what it holds."""
    request = pb.FinishWorkloadRequest(
        namespace=namespace, name=name, uid=uid, result=result, message=message
    )
    return _workload(self._admission.FinishWorkload, request, repeatable=bool(uid))


def finish_batch(
    self: Connection, requests: Iterable[pb.FinishWorkloadRequest]
) -> Call[list[pb.Workload]]:
    """Ends up to 1,000 workloads: all of them or none."""
    batch = pb.BatchFinishWorkloadsRequest(requests=requests)
    repeatable = all(request.uid for request in batch.requests)
    reply = yield Step(self._admission.BatchFinishWorkloads, batch, repeatable)
    return [response.workload for response in reply.responses]


def cancel(
    self: Connection, name: str, *, namespace: str = "", uid: str = "", message: str = ""
) -> Call[pb.Workload]:
    """Ends a workload as cancelled, whether it waits or runs."""
    request = pb.CancelWorkloadRequest(namespace=namespace, name=name, uid=uid, message=message)
    return _workload(self._admission.CancelWorkload, request, repeatable=bool(uid))


def release(
    self: Connection,
    name: str,
    *,
    attempt: int,
    namespace: str = "",
    uid: str = "",
    shed_revision: int | None = None,
) -> Call[pb.Workload]:
    """Confirms that an attempt has stopped, which queues an evicted workload again.

    With `shed_revision`, confirms only that the pods which that revision sheds have stopped.
    """
    request = pb.ReleaseWorkloadRequest(
        namespace=namespace, name=name, uid=uid, attempt=attempt, shed_revision=shed_revision
    )
    return _workload(self._admission.ReleaseWorkload, request, repeatable=bool(uid))


def report_checkpoint(
    self: Connection,
    name: str,
    *,
    attempt: int,
    namespace: str = "",
    uid: str = "",
    time: datetime | None = None,
) -> Call[pb.Workload]:
    """Says that an attempt saved its work at `time`, or just now. That ends a grace period."""
    request = pb.ReportCheckpointRequest(namespace=namespace, name=name, uid=uid, attempt=attempt)
    # With a time of its own, a second delivery is not taken for a second checkpoint.
    request.checkpoint_time.FromDatetime((time or datetime.now(UTC)).astimezone(UTC))
    return _workload(self._admission.ReportCheckpoint, request, repeatable=bool(uid))


def renew_leases(
    self: Connection, workloads: Iterable[pb.Workload | pb.WorkloadReference]
) -> Call[pb.RenewLeasesResponse]:
    """Starts the leases of up to 1,000 workloads afresh, and returns their current state."""
    request = renewal_request(workloads)
    return _answer(self._admission.RenewLeases, request)


def set_admission_check(
    self: Connection,
    name: str,
    *,
    attempt: int,
    check: str,
    state: pb.CheckState.ValueType,
    namespace: str = "",
    uid: str = "",
    message: str = "",
    retry_after_seconds: int = 0,
) -> Call[pb.Workload]:
    """Gives a controller's answer to one admission check of an attempt."""
    request = pb.SetAdmissionCheckRequest(
        namespace=namespace,
        name=name,
        uid=uid,
        attempt=attempt,
        check=check,
        state=state,
        message=message,
        retry_after_seconds=retry_after_seconds,
    )
    return _workload(self._admission.SetAdmissionCheck, request, repeatable=bool(uid))


def explain(
    self: Connection, name: str, *, namespace: str = "", brief: bool = False
) -> Call[pb.ExplainWorkloadResponse]:
    """Why a workload is not running. `brief` leaves out who is in its way and what would help."""
    request = pb.ExplainWorkloadRequest(namespace=namespace, name=name, brief=brief)
    return _answer(self._admission.ExplainWorkload, request)


def apply(self: Connection, files: Iterable[ManifestFile]) -> Call[pb.ApplyResponse]:
    """Creates or updates the objects in manifests: all of them or none."""
    # Each delivery of an object with `generateName` creates another.
    request = pb.ApplyRequest(files=files)
    extra = seconds_to_apply(request.ByteSize())
    own = topology_pb2.ApplyRequest(files=request.files)
    alone = Step(self._topology.Apply, own, extra_seconds=extra)
    response = yield Step(
        self._admission.Apply, request, repeatable=False, otherwise=alone, extra_seconds=extra
    )
    return pb.ApplyResponse(objects=response.objects, warnings=response.warnings)


def delete(self: Connection, kind: str, name: str, *, namespace: str = "") -> Call[None]:
    """Deletes an object, or raises NotFoundError."""
    reference = ObjectReference(kind=kind, namespace=namespace, name=name)
    request = topology_pb2.DeleteObjectRequest(object=reference)
    alone = Step(self._topology.DeleteObject, request, repeatable=False)
    own_request = pb.DeleteObjectRequest(object=reference)
    yield Step(self._admission.DeleteObject, own_request, repeatable=False, otherwise=alone)


def objects(self: Connection, kind: str, *, namespace: str = "") -> Call[list[dict[str, Any]]]:
    """The manifests of one kind other than Workload and Job. An empty namespace matches all."""
    request = pb.ListObjectsRequest(kind=kind, namespace=namespace)
    alone = Step(self._topology.ListObjects, topology_pb2.ListObjectsRequest(kind=kind))
    texts = yield from _pages(self._admission.ListObjects, request, "objects", alone)
    return [json.loads(text) for text in texts]


def usage(
    self: Connection,
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    namespace: str = "",
    queue: str = "",
    selector: Iterable[Requirement] = (),
    group_by: Iterable[str] = (),
    time_zone: str = "",
) -> Call[usage_pb2.GetUsageResponse]:
    """The accelerator time that was held in a period. Empty arguments select everything."""
    request = usage_pb2.GetUsageRequest(
        namespace=namespace, queue=queue, selector=selector, group_by=group_by, time_zone=time_zone
    )
    for field, time in ((request.start_time, start), (request.end_time, end)):
        if time:
            field.FromDatetime(time.astimezone(UTC))
    return _answer(self._usage.GetUsage, request)


def differences(
    self: Connection, *, namespace: str = ""
) -> Call[differences_pb2.GetDifferencesResponse]:
    """Shadow mode's report. An empty namespace matches all. Other modes raise PreconditionError."""
    request = differences_pb2.GetDifferencesRequest(namespace=namespace)
    return _answer(self._differences.GetDifferences, request)


def cluster_queues(self: Connection) -> Call[list[pb.ClusterQueue]]:
    """The ClusterQueues, with their use of quota."""
    request = pb.ListClusterQueuesRequest()
    return _pages(self._admission.ListClusterQueues, request, "cluster_queues")


def local_queues(self: Connection, *, namespace: str = "") -> Call[list[pb.LocalQueue]]:
    """The LocalQueues, with their use of quota. An empty namespace matches all."""
    request = pb.ListLocalQueuesRequest(namespace=namespace)
    return _pages(self._admission.ListLocalQueues, request, "local_queues")


def volcano_queues(self: Connection, *, namespace: str = "") -> Call[list[pb.VolcanoQueue]]:
    """Volcano's queues of both kinds or, with a namespace, only its NamespaceQueues."""
    request = pb.ListVolcanoQueuesRequest(namespace=namespace)
    return _pages(self._admission.ListVolcanoQueues, request, "volcano_queues")


def topology(self: Connection) -> Call[topology_pb2.Update]:
    """All nodes, trees and supernodes."""
    whole = topology_pb2.Update()
    request = topology_pb2.GetSnapshotRequest()
    for part in (yield Step(self._topology.GetSnapshot, request, streams=True)):
        whole.MergeFrom(part.update)
    whole.more = False
    return whole


def common_supernodes(
    self: Connection, nodes: Iterable[str], *, tree: str = ""
) -> Call[topology_pb2.FindCommonSupernodeResponse]:
    """In each tree, or the one named, the supernode of the lowest tier that holds all the nodes."""
    request = topology_pb2.FindCommonSupernodeRequest(nodes=nodes, tree=tree)
    return _answer(self._topology.FindCommonSupernode, request)


def hold_queue(
    self: Connection, name: str, *, kind: str = "", namespace: str = ""
) -> Call[maintenance_pb2.HoldQueueResponse]:
    """Stops a queue from admitting. `kind` is needed only if several queues have the name."""
    queue = ObjectReference(kind=kind, namespace=namespace, name=name)
    request = maintenance_pb2.HoldQueueRequest(queue=queue)
    return _answer(self._maintenance.HoldQueue, request)


def resume_queue(
    self: Connection, name: str, *, kind: str = "", namespace: str = ""
) -> Call[maintenance_pb2.ResumeQueueResponse]:
    """Lets a queue that was held or drained admit again."""
    queue = ObjectReference(kind=kind, namespace=namespace, name=name)
    request = maintenance_pb2.ResumeQueueRequest(queue=queue)
    return _answer(self._maintenance.ResumeQueue, request)


def drain_queue(
    self: Connection, name: str, *, kind: str = "", namespace: str = "", dry_run: bool = False
) -> Call[maintenance_pb2.DrainQueueResponse]:
    """Holds a queue and evicts its workloads. Does not wait until they have stopped."""
    queue = ObjectReference(kind=kind, namespace=namespace, name=name)
    request = maintenance_pb2.DrainQueueRequest(queue=queue, dry_run=dry_run)
    return _answer(self._maintenance.DrainQueue, request)


def close_supernode(
    self: Connection,
    name: str,
    *,
    tree: str = "",
    reason: str = "",
    drain: bool = False,
    dry_run: bool = False,
) -> Call[maintenance_pb2.CloseSupernodeResponse]:
    """Keeps new pods off its nodes. With `drain`, also evicts the gangs that run there."""
    supernode = topology_pb2.SupernodeReference(tree=tree, name=name)
    request = maintenance_pb2.CloseSupernodeRequest(
        supernode=supernode, reason=reason, drain=drain, dry_run=dry_run
    )
    return _answer(self._maintenance.CloseSupernode, request)


def open_supernode(
    self: Connection, name: str, *, tree: str = ""
) -> Call[maintenance_pb2.OpenSupernodeResponse]:
    """Ends a closure. `tree` is needed only if several have a closed supernode of that name."""
    supernode = topology_pb2.SupernodeReference(tree=tree, name=name)
    request = maintenance_pb2.OpenSupernodeRequest(supernode=supernode)
    return _answer(self._maintenance.OpenSupernode, request)


def _answer(method: Any, request: Any) -> Call[Any]:
    return (yield Step(method, request))


def _workload(method: Any, request: Any, repeatable: bool = True) -> Call[pb.Workload]:
    workload: pb.Workload = (yield Step(method, request, repeatable)).workload
    return workload


def _pages(method: Any, request: Any, field: str, otherwise: Step | None = None) -> Call[list[Any]]:
    request.page_size = MAX_PAGE_SIZE
    items: list[Any] = []
    while True:
        if otherwise:
            otherwise.request.page_size = request.page_size
            otherwise.request.page_token = request.page_token
        page = yield Step(method, request, otherwise=otherwise)
        items += getattr(page, field)
        if not page.next_page_token:
            return items
        request.page_token = page.next_page_token
