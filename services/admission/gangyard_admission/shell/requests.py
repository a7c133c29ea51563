"""What gRPC requests must satisfy before anything is looked up or changed."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.common.v1.common_pb2 import ObjectReference
from gangyard.errors import GangyardError, InvalidInputError
from gangyard.manifests import Kind, ObjectRef, find_kind, validate_submission
from gangyard.manifests.volcano.queue_names import queue_spelling
from gangyard.model.workloads import Check, Outcome, Result, Submission, Workload, WorkloadSpec
from gangyard.runtime.clock import now_ms
from gangyard.wire import admission as wire
from gangyard.wire.memo import Memo

Request = TypeVar("Request")
Read = TypeVar("Read")

MAX_BATCH = 1000
# As in etcd. It keeps a page of objects within a client's 4 MiB.
MAX_OBJECT_BYTES = 3 * 2**19
# As in a Kubernetes condition.
MAX_MESSAGE_BYTES = 32_768

_valid_specs = Memo[WorkloadSpec]()


def read_batch(
    requests: Sequence[Request], read: Callable[[Request], Read], field: str = "requests"
) -> list[Read]:
    """An error says which request it is about."""
    if len(requests) > MAX_BATCH:
        raise InvalidInputError(
            f"{field}: has {len(requests):,} entries; the limit is {MAX_BATCH:,}"
        )
    results = []
    for index, request in enumerate(requests):
        try:
            results.append(read(request))
        except GangyardError as error:
            kind = InvalidInputError if isinstance(error, InvalidInputError) else type(error)
            lines = (f"{field}[{index}]: {line}" for line in str(error).splitlines())
            raise kind("\n".join(lines)) from None
    return results


def read_submission(request: pb.SubmitWorkloadRequest) -> Submission:
    if (size := request.ByteSize()) > MAX_OBJECT_BYTES:
        raise InvalidInputError(
            f"the workload is {size:,} bytes; the limit is {MAX_OBJECT_BYTES:,}"
        )
    # What the name of a Volcano queue stands for may depend on the namespace.
    scope = request.namespace if request.spec.volcano_queue else ""
    key = msgspec.msgpack.encode((scope, request.spec.SerializeToString(deterministic=True)))
    known = _valid_specs.get(key)
    submission = wire.decode_submission(request, known)
    validate_submission(submission, spec_is_valid=known is not None)
    if known is None:
        _valid_specs.put(key, submission.spec)
    return submission


def distinct(submissions: Iterable[Submission]) -> dict[tuple[str, str], Submission]:
    named: dict[tuple[str, str], Submission] = {}
    for index, each in enumerate(submissions):
        if named.setdefault((each.namespace, each.name), each) != each:
            raise InvalidInputError(
                f"requests[{index}]: name: an earlier request of this batch gives "
                f"{each.namespace}/{each.name} different content"
            )
    return named


def read_outcome(result: Result, message: str) -> Outcome:
    return Outcome(result, now_ms(), _read_message(message))


def read_checkpoint_time(request: pb.ReportCheckpointRequest) -> int:
    if not request.HasField("checkpoint_time"):
        return now_ms()
    try:
        return request.checkpoint_time.ToMilliseconds()
    except ValueError as error:
        raise InvalidInputError(f"checkpoint_time: {error}") from None


def read_attempt(attempt: int) -> int:
    if attempt < 1:
        raise InvalidInputError(f"attempt: is required, and must be at least 1, not {attempt}")
    return attempt


def read_check(request: pb.SetAdmissionCheckRequest) -> Check:
    if not request.check:
        raise InvalidInputError("check: is required")
    if request.retry_after_seconds < 0:
        raise InvalidInputError(f"retry_after_seconds: {request.retry_after_seconds} is negative")
    if request.retry_after_seconds and request.state != pb.CHECK_STATE_RETRY:
        raise InvalidInputError("retry_after_seconds: counts only with the state RETRY")
    return Check(
        name=request.check,
        state=wire.decode_check_state(request.state),
        message=_read_message(request.message),
        changed_at=now_ms(),
        retry_after_seconds=request.retry_after_seconds,
    )


def _read_message(message: str) -> str:
    if (size := len(message.encode())) > MAX_MESSAGE_BYTES:
        raise InvalidInputError(f"message: is {size:,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
    return message


def read_kind(text: str, field: str) -> Kind:
    try:
        return find_kind(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"{field}: {error}") from None


def read_reference(reference: ObjectReference) -> ObjectRef:
    kind = read_kind(reference.kind, "object.kind")
    if not reference.name:
        raise InvalidInputError("object.name: is required")
    namespace = (reference.namespace or wire.DEFAULT_NAME) if kind.namespaced else ""
    return ObjectRef(kind.id, namespace, reference.name)


def read_states(states: Iterable[pb.WorkloadState.ValueType]) -> set[pb.WorkloadState.ValueType]:
    known = set(wire.STATES.values())
    if unknown := set(states) - known:
        raise InvalidInputError(f"states: {min(unknown)} is not the state of any workload")
    return set(states) or known


def read_filter(message: pb.WorkloadFilter) -> Callable[[Workload], bool]:
    namespace, name, queue = message.namespace, message.name, message.queue
    labels, shared_queue = dict(message.labels).items(), message.volcano_queue
    return lambda workload: (
        (not name or workload.name == name)
        and (not namespace or workload.namespace == namespace)
        and (not queue or workload.spec.queue == queue)
        and (not shared_queue or queue_spelling(workload.spec.shared_queue) == shared_queue)
        and labels <= workload.labels.items()
    )
