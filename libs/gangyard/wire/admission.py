"""Submissions and workloads, as gangyard.admission.v1 has them."""

from collections.abc import Iterable

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec.structs import asdict

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.manifests.volcano.queue_names import queue_key, queue_spelling
from gangyard.model.estimates import Basis, StartEstimate
from gangyard.model.limits import ends_by
from gangyard.model.reasons import NoRoom, Obstacle, QuotaShort, Reason
from gangyard.model.resources import MAX_AMOUNT, Resources
from gangyard.model.workloads import (
    Booking,
    CheckState,
    Eviction,
    Grant,
    PodSetGrant,
    Result,
    State,
    Submission,
    Workload,
    WorkloadSpec,
    in_grace,
)
from gangyard.wire.common import (
    decode_affinity,
    decode_pod_sets,
    encode_affinity,
    encode_no_room,
    encode_pod_set,
)
from gangyard.wire.devices import encode_seat
from gangyard.wire.memo import Memo

DEFAULT_NAME = "default"  # Of a namespace, and of a LocalQueue.

STATES = {
    State.WAITING: pb.WORKLOAD_STATE_WAITING,
    # What is set aside for a preemptor is not its own yet.
    State.PREEMPTING: pb.WORKLOAD_STATE_WAITING,
    State.RESERVED: pb.WORKLOAD_STATE_RESERVED,
    State.ADMITTED: pb.WORKLOAD_STATE_ADMITTED,
    State.EVICTING: pb.WORKLOAD_STATE_EVICTING,
    State.FINISHED: pb.WORKLOAD_STATE_FINISHED,
}
_RESULTS = {each: pb.Result.Value(f"RESULT_{each.name}") for each in Result}
_CHECK_STATES = {each: pb.CheckState.Value(f"CHECK_STATE_{each.name}") for each in CheckState}
_OBSTACLES = {each: pb.Obstacle.Value(f"OBSTACLE_{each.name}") for each in Obstacle}
_BASES = {each: pb.EstimateBasis.Value(f"ESTIMATE_BASIS_{each.name}") for each in Basis}
_RESULT_OF = {number: each for each, number in _RESULTS.items()}
_CHECK_STATE_OF = {number: each for each, number in _CHECK_STATES.items()}

_spelt_out = msgspec.msgpack.Encoder().encode
_serialized_specs, _serialized_quotas = Memo[bytes](), Memo[bytes]()


def decode_submission(
    request: pb.SubmitWorkloadRequest, spec: WorkloadSpec | None = None
) -> Submission:
    """Fills in the defaults. The result has yet to be validated. `spec` may be known already."""
    namespace, message, labels = request.namespace or DEFAULT_NAME, request.spec, request.labels
    return Submission(
        namespace=namespace,
        name=request.name,
        spec=spec or _decode_spec(message, namespace),
        labels={key: labels[key] for key in labels},
        priority=message.priority if message.HasField("priority") else None,
    )


def _decode_spec(spec: pb.WorkloadSpec, namespace: str) -> WorkloadSpec:
    try:
        pod_sets = decode_pod_sets(spec.pod_sets)
        affinity = decode_affinity(spec.affinity) if spec.HasField("affinity") else None
    except InvalidInputError as error:
        raise InvalidInputError(f"spec.{error}") from None
    try:
        shared_queue = spec.volcano_queue and queue_key(spec.volcano_queue, namespace)
    except InvalidInputError as error:
        raise InvalidInputError(f"spec.volcano_queue: {error}") from None
    return WorkloadSpec(
        queue=spec.queue or ("" if shared_queue else DEFAULT_NAME),
        pod_sets=pod_sets,
        priority_class=spec.priority_class,
        max_run_seconds=spec.max_run_seconds if spec.HasField("max_run_seconds") else None,
        lease_seconds=spec.lease_seconds if spec.HasField("lease_seconds") else None,
        affinity=affinity,
        shared_queue=shared_queue,
        preemptable=spec.preemptable or not spec.HasField("preemptable"),
        interruptible=spec.interruptible,
    )


def decode_result(number: pb.Result.ValueType) -> Result:
    if result := _RESULT_OF.get(number or pb.RESULT_SUCCEEDED):
        return result
    raise InvalidInputError(f"result: {number} is not a Result")


def decode_check_state(number: pb.CheckState.ValueType) -> CheckState:
    if state := _CHECK_STATE_OF.get(number):
        return state
    raise InvalidInputError("state: must be PENDING, READY, RETRY or REJECTED")


def encode_workload(workload: Workload, reasons: Iterable[Reason] = ()) -> pb.Workload:
    message = pb.Workload()
    set_workload(message, workload, reasons)
    return message


def set_workload(message: pb.Workload, workload: Workload, reasons: Iterable[Reason] = ()) -> None:
    """Fills an empty message where it is. A constructor would copy each part, at every level."""
    status = workload.status
    message.namespace, message.name, message.uid = workload.namespace, workload.name, workload.uid
    message.state = state = STATES[status.state]
    message.attempt = status.attempt
    for key, value in workload.labels.items():  # A map's own `update` takes twice as long.
        message.labels[key] = value
    message.spec.MergeFromString(_serialized_spec(workload.spec))
    for reason in reasons:
        message.reasons.append(encode_reason(reason))
    set_time(message.create_time, workload.created_at)
    if status.grant and state != pb.WORKLOAD_STATE_WAITING:
        _set_admission(message.admission, status.grant, ends_by(workload))
    if status.booking:
        _set_booking(message.booking, status.booking)
    for check in status.checks:
        message.admission_checks.add(
            name=check.name, state=_CHECK_STATES[check.state], message=check.message
        )
    if eviction := status.eviction:
        message.eviction.CopyFrom(encode_eviction(eviction))
        if in_grace(status) and eviction.checkpoint_by is not None:
            set_time(message.eviction.checkpoint_deadline, eviction.checkpoint_by)
    for past in status.past_evictions:
        message.past_evictions.append(encode_eviction(past))
    if status.checkpointed_at is not None:
        set_time(message.checkpoint_time, status.checkpointed_at)
    if outcome := status.outcome:
        ending = message.outcome
        ending.result, ending.message = _RESULTS[outcome.result], outcome.message
        set_time(ending.finish_time, outcome.at)


def _serialized_spec(spec: WorkloadSpec) -> bytes:
    key = _spelt_out(spec)
    if (data := _serialized_specs.get(key)) is None:
        data = pb.WorkloadSpec(
            queue=spec.queue,
            pod_sets=map(encode_pod_set, spec.pod_sets),
            priority=spec.priority,
            priority_class=spec.priority_class,
            max_run_seconds=spec.max_run_seconds,
            lease_seconds=spec.lease_seconds,
            affinity=encode_affinity(spec.affinity),
            volcano_queue=queue_spelling(spec.shared_queue),
            preemptable=None if spec.preemptable else False,
            interruptible=spec.interruptible,
        ).SerializeToString()
        _serialized_specs.put(key, data)
    return data


def encode_eviction(eviction: Eviction) -> pb.Eviction:
    by = eviction.by
    message = pb.Eviction(
        cause=eviction.cause,
        message=eviction.message,
        ground=eviction.ground or "",
        attempt=eviction.attempt,
        lost_gpu_seconds=capped(eviction.lost_gpu_seconds),
        preemptor=pb.Preemptor(**asdict(by)) if by else None,
    )
    set_time(message.evict_time, eviction.at)
    set_time(message.deadline, eviction.deadline)
    return message


def _set_admission(message: pb.Admission, grant: Grant, limit_at: int | None) -> None:
    message.cluster_queue, message.revision = grant.cluster_queue, grant.revision
    for part in grant.pod_sets:
        _set_assignment(message.pod_sets.add(), part)
    set_time(message.reserve_time, grant.reserved_at)
    if grant.admitted_at is not None:
        set_time(message.admit_time, grant.admitted_at)
    if grant.damaged_at is not None:
        set_time(message.damage_time, grant.damaged_at)
    if grant.shed_by is not None:
        set_time(message.shed_deadline, grant.shed_by)
    if limit_at is not None:
        set_time(message.limit_time, limit_at)


def _set_booking(message: pb.Booking, booking: Booking) -> None:
    message.cluster_queue = booking.cluster_queue
    for part in booking.pod_sets:
        _set_assignment(message.pod_sets.add(), part)
    set_time(message.book_time, booking.made_at)
    if booking.start_by is not None:
        set_time(message.latest_time, booking.start_by)


def _set_assignment(message: pb.PodSetAssignment, granted: PodSetGrant) -> None:
    message.MergeFromString(_serialized_quota(granted))
    message.nodes.extend(granted.nodes)
    if granted.seats:
        message.seats.extend(map(encode_seat, granted.seats))
    if granted.shedding:
        message.shedding_ranks.extend(granted.shedding)


def _serialized_quota(granted: PodSetGrant) -> bytes:
    """The fields that like workloads have in common."""
    name, count, flavors, usage = granted.name, granted.count, granted.flavors, granted.usage
    key = _spelt_out((name, count, flavors, usage))
    if (data := _serialized_quotas.get(key)) is None:
        message = pb.PodSetAssignment(name=name, count=count, flavors=flavors, usage=usage)
        _serialized_quotas.put(key, data := message.SerializeToString())
    return data


def set_time(message: Timestamp, milliseconds: int) -> None:
    message.seconds = milliseconds // 1000
    message.nanos = milliseconds % 1000 * 1_000_000


def encode_estimate(estimate: StartEstimate) -> pb.StartEstimate:
    message = pb.StartEstimate(basis=_BASES[estimate.basis], message=estimate.message)
    for field, time in ((message.expected_time, estimate.at), (message.latest_time, estimate.by)):
        if time is not None:
            set_time(field, time)
    return message


def encode_reason(reason: Reason) -> pb.WaitReason:
    message = pb.WaitReason(obstacle=_OBSTACLES[reason.kind], message=reason.explain())
    if isinstance(reason, NoRoom):
        message.room.CopyFrom(encode_no_room(reason))
    elif isinstance(reason, QuotaShort):
        message.quota.CopyFrom(
            pb.QuotaShortage(
                cluster_queue=reason.cluster_queue,
                flavor=reason.flavor,
                resource=reason.resource,
                needed=capped(reason.needed),
                available=capped(reason.available),
                used=capped(reason.used),
                nominal=reason.nominal,
                maximum=capped(reason.maximum),
            )
        )
    return message


def capped(total: int) -> int:
    """Each amount fits 64 bits, but a sum of them may not."""
    return min(total, MAX_AMOUNT)


def all_capped(totals: Resources) -> Resources:
    return {resource: capped(total) for resource, total in totals.items()}
