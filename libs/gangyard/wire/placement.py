"""The messages of gangyard.placement.v1."""

from collections.abc import Iterable, Mapping

from gangyard.errors import InvalidInputError
from gangyard.manifests.submissions import MAX_POD_SETS, MAX_PODS
from gangyard.model.placement import (
    Assignment,
    CapacityChange,
    Damage,
    Fence,
    Fits,
    Gang,
    Placed,
    Reservation,
    ReservationId,
    Shrink,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.model.workloads import PodSet
from gangyard.placement.v1 import placement_pb2 as pb
from gangyard.wire.common import decode_no_room, decode_pod_sets, encode_no_room, encode_pod_set


def encode_fence(fence: Fence) -> pb.Fence:
    return pb.Fence(
        admission_epoch=fence.admission_epoch,
        placement_epoch=fence.placement_epoch,
        sequence=fence.sequence,
    )


def decode_fence(message: pb.Fence) -> Fence:
    return Fence(message.admission_epoch, message.placement_epoch, message.sequence)


def _encode_id(reservation: ReservationId) -> pb.ReservationId:
    return pb.ReservationId(uid=reservation.uid, attempt=reservation.attempt)


def _decode_id(message: pb.ReservationId) -> ReservationId:
    return ReservationId(message.uid, message.attempt)


def encode_ids(ids: Iterable[ReservationId]) -> list[pb.ReservationId]:
    return list(map(_encode_id, ids))


def decode_ids(messages: Iterable[pb.ReservationId]) -> tuple[ReservationId, ...]:
    return tuple(map(_decode_id, messages))


def encode_gang(gang: Gang) -> pb.Gang:
    return pb.Gang(
        id=_encode_id(gang.id),
        namespace=gang.namespace,
        pod_sets=map(encode_pod_set, gang.pod_sets),
        traceparent=gang.trace,
    )


def decode_gang(message: pb.Gang, field: str) -> Gang:
    """Refuses only what can't be placed in principle. Admission has the rules for users' input."""
    try:
        if not message.id.uid:
            raise InvalidInputError("id.uid: is required")
        if message.id.attempt < 0:
            raise InvalidInputError(f"id.attempt: {message.id.attempt} is negative")
        if len(message.pod_sets) > MAX_POD_SETS:
            raise InvalidInputError(f"pod_sets: a gang may have at most {MAX_POD_SETS}")
        pod_sets = decode_pod_sets(message.pod_sets)
        _check_pod_sets(pod_sets)
    except InvalidInputError as error:
        raise InvalidInputError(f"{field}.{error}") from None
    return Gang(_decode_id(message.id), message.namespace, pod_sets, message.traceparent)


def _check_pod_sets(pod_sets: tuple[PodSet, ...]) -> None:
    names, pods = set(), 0
    for index, pod_set in enumerate(pod_sets):
        field = f"pod_sets[{index}]"
        if pod_set.name in names:
            raise InvalidInputError(f"{field}.name: another pod set is also named {pod_set.name!r}")
        names.add(pod_set.name)
        if pod_set.count < 0:
            raise InvalidInputError(f"{field}.count: {pod_set.count} is negative")
        pods += pod_set.count
        if pods > MAX_PODS:
            raise InvalidInputError(f"{field}.count: a gang may have at most {MAX_PODS:,} pods")
        if pod_set.topology and pod_set.topology.required and pod_set.topology.tier is None:
            raise InvalidInputError(f"{field}.topology: a required topology needs a tier")
        for term in pod_set.node_affinity:
            for requirement in (*term.labels, *term.fields):
                if requirement.operator in ("Gt", "Lt") and len(requirement.values) != 1:
                    raise InvalidInputError(
                        f"{field}.node_affinity: {requirement.operator} needs exactly one value"
                    )


def _encode_assignment(assignment: Assignment) -> pb.Assignment:
    return pb.Assignment(
        pod_sets=[pb.PodSetNodes(name=name, nodes=nodes) for name, nodes in assignment.items()]
    )


def _decode_assignment(message: pb.Assignment) -> Assignment:
    return {pod_set.name: tuple(pod_set.nodes) for pod_set in message.pod_sets}


def encode_reservation(reservation: Reservation) -> pb.Reservation:
    return pb.Reservation(
        gang=encode_gang(reservation.gang),
        assignment=_encode_assignment(reservation.assignment),
        committed=reservation.committed,
        counts=reservation.counts,
    )


def decode_reservation(message: pb.Reservation, field: str) -> Reservation:
    gang = decode_gang(message.gang, f"{field}.gang")
    assignment = _decode_assignment(message.assignment)
    if unknown := assignment.keys() - {pod_set.name for pod_set in gang.pod_sets}:
        raise InvalidInputError(f"{field}.assignment: the gang has no pod set {min(unknown)!r}")
    counts = _decode_counts(message.counts, f"{field}.counts")
    return Reservation(gang, assignment, message.committed, counts)


def encode_shrink(fence: Fence, call: Shrink) -> pb.ShrinkRequest:
    return pb.ShrinkRequest(fence=encode_fence(fence), id=_encode_id(call.id), counts=call.counts)


def decode_shrink(message: pb.ShrinkRequest) -> Shrink:
    return Shrink(_decode_id(message.id), _decode_counts(message.counts, "counts"))


def _decode_counts(counts: Mapping[str, int], field: str) -> dict[str, int]:
    for name, count in counts.items():
        if count < 0:
            raise InvalidInputError(f"{field}[{name!r}]: {count} is negative")
    return dict(counts)


def encode_verdict(verdict: Placed | NoRoom) -> pb.Verdict:
    if isinstance(verdict, NoRoom):
        return pb.Verdict(shortage=encode_no_room(verdict))
    return pb.Verdict(assignment=_encode_assignment(verdict.nodes))


def decode_verdict(message: pb.Verdict) -> Placed | NoRoom:
    if message.HasField("shortage"):
        return decode_no_room(message.shortage)
    return Placed(_decode_assignment(message.assignment))


def encode_what_if(call: WhatIf) -> pb.WhatIfRequest:
    return pb.WhatIfRequest(
        gang=encode_gang(call.gang),
        gone=encode_ids(call.gone),
        candidates=encode_ids(call.candidates),
    )


def decode_what_if(message: pb.WhatIfRequest) -> WhatIf:
    gang = decode_gang(message.gang, "gang")
    return WhatIf(gang, decode_ids(message.gone), decode_ids(message.candidates))


def encode_forecast(answer: Fits | NoRoom) -> pb.WhatIfResponse:
    if isinstance(answer, NoRoom):
        return pb.WhatIfResponse(verdict=encode_verdict(answer))
    return pb.WhatIfResponse(
        verdict=encode_verdict(Placed(answer.assignment)), victims=encode_ids(answer.victims)
    )


def decode_forecast(message: pb.WhatIfResponse) -> Fits | NoRoom:
    verdict = decode_verdict(message.verdict)
    return (
        verdict if isinstance(verdict, NoRoom) else Fits(verdict.nodes, decode_ids(message.victims))
    )


def encode_change(change: CapacityChange) -> pb.CapacityChange:
    largest_free = change.largest_free
    return pb.CapacityChange(
        revision=change.revision,
        freed=None if largest_free is None else pb.FreedRoom(largest_free=largest_free),
        reshaped=change.reshaped,
        trees=change.trees,
        damaged=[pb.Damage(id=_encode_id(d.id), message=d.message) for d in change.damaged],
    )


def decode_change(message: pb.CapacityChange) -> CapacityChange:
    return CapacityChange(
        revision=message.revision,
        largest_free=dict(message.freed.largest_free) if message.HasField("freed") else None,
        reshaped=message.reshaped,
        trees=tuple(message.trees),
        damaged=tuple(Damage(_decode_id(d.id), d.message) for d in message.damaged),
    )
