"""The gRPC face of the report."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from gangyard.admission.v1 import differences_pb2 as pb
from gangyard.admission.v1.admission_pb2 import Preemptor
from gangyard.admission.v1.differences_pb2_grpc import DifferenceServiceServicer
from gangyard.errors import InvalidInputError, PreconditionError, UnavailableError
from gangyard.manifests.findings import quoted
from gangyard.manifests.names import SHORT_NAME
from gangyard.wire.admission import capped, set_time
from gangyard.wire.common import encode_no_room
from gangyard_admission.core.differences.findings import Fault, Finding, Kind

if TYPE_CHECKING:
    from gangyard_admission.shell.shadow.differences.watcher import Watcher

_HOUR_MS = 3_600_000
_KINDS = {kind: pb.DifferenceKind.Value(f"DIFFERENCE_KIND_{kind.name}") for kind in Kind}
_FAULTS = {fault: pb.EvictionFault.Value(f"EVICTION_FAULT_{fault.name}") for fault in Fault}


class DifferenceServicer(DifferenceServiceServicer):
    """Outside shadow mode there is no watcher."""

    def __init__(self, watcher: "Watcher | None") -> None:
        self._watcher = watcher

    async def GetDifferences(
        self, request: pb.GetDifferencesRequest, context: Any
    ) -> pb.GetDifferencesResponse:
        if self._watcher is None:
            raise PreconditionError(
                "this Gangyard is not in shadow mode, so it has no other scheduler to differ from. "
                "Run `gangyard up --kubeconfig FILE --shadow` beside Kueue or Volcano"
            )
        await self._watcher.has_tried.wait()
        critic, namespace = self._watcher.critic, request.namespace
        if namespace and not SHORT_NAME.pattern.fullmatch(namespace):
            raise InvalidInputError(f"{quoted(namespace)} can't be the name of a namespace")
        if critic.began_at is None or critic.looked_at is None:
            raise UnavailableError("the shadow has not been able to judge the cluster yet")
        response = pb.GetDifferencesResponse(
            peer=self._watcher.sightings.peer,
            current=map(_encode, critic.journal.current(namespace)),
            past=map(_encode, critic.journal.past(namespace)),
            incomplete=critic.incomplete,
            stale_reason=self._watcher.stale_reason,
        )
        for kind, total in critic.journal.totals(namespace).items():
            response.totals.add(
                kind=_KINDS[kind],
                findings=total.findings,
                gpu_hours=total.gpu_ms / _HOUR_MS,
                bound_gpu_hours=total.bound_gpu_ms / _HOUR_MS,
            )
        set_time(response.start_time, critic.began_at)
        set_time(response.view_time, critic.looked_at)
        return response


def _encode(finding: Finding) -> pb.Difference:
    message = pb.Difference(
        kind=_KINDS[finding.kind],
        namespace=finding.namespace,
        name=finding.name,
        cluster_queue=finding.cluster_queue,
        gpus=capped(finding.gpus),
        bound_gpus=capped(finding.bound_gpus),
        gpu_hours=finding.gpu_ms / _HOUR_MS,
        bound_gpu_hours=finding.bound_gpu_ms / _HOUR_MS,
        message=finding.message,
        room=encode_no_room(finding.room) if finding.room else None,
        eviction_fault=_FAULTS[finding.fault] if finding.fault else pb.EVICTION_FAULT_UNSPECIFIED,
        preemptor=Preemptor(**asdict(finding.preemptor)) if finding.preemptor else None,
    )
    set_time(message.start_time, finding.began_at)
    if finding.ended_at is not None:
        set_time(message.end_time, finding.ended_at)
    return message
