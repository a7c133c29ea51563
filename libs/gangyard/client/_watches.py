"""The watches of both clients: where each stands, and how it goes on after a failure."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.client._connection import Backoff, Connection
from gangyard.errors import NotFoundError, PreconditionError, ResyncError, UnavailableError
from gangyard.topology.v1 import topology_pb2
from gangyard.wire.unknown import name_of

Item = TypeVar("Item")


class Watch(ABC, Generic[Item]):
    def __init__(self) -> None:
        self._backoff = Backoff()

    @abstractmethod
    def open(self) -> Any:
        """Starts a stream from where the last one stopped."""

    @abstractmethod
    def _items(self, response: Any) -> Iterator[Item]: ...

    @abstractmethod
    def _forget_position(self) -> None: ...

    def take(self, response: Any) -> Iterator[Item]:
        self._backoff = Backoff()
        return self._items(response)

    def pause_after(self, error: ResyncError | UnavailableError, reached: bool) -> float:
        """Seconds until the next stream. Raises if the server was never `reached`."""
        if isinstance(error, ResyncError):
            self._forget_position()
        elif not reached:
            raise error
        return self._backoff.next_pause()


class _Workloads(Watch[pb.WatchWorkloadsResponse]):
    """Remembers what it reported, to tell of the deletions that a fresh start would hide."""

    def __init__(self, method: Any, selection: pb.WorkloadFilter) -> None:
        super().__init__()
        self._method = method
        self._request = pb.WatchWorkloadsRequest(filter=selection)
        self._known: dict[tuple[str, str], pb.Workload] = {}
        self._unconfirmed: set[tuple[str, str]] = set()

    def open(self, timeout: float | None = None) -> Any:
        if not self._request.resume_token:
            self._unconfirmed = set(self._known)
        return self._method(self._request, timeout=timeout)

    def _forget_position(self) -> None:
        self._request.resume_token = ""

    def _items(self, response: pb.WatchWorkloadsResponse) -> Iterator[pb.WatchWorkloadsResponse]:
        workload = response.workload
        key = (workload.namespace, workload.name)
        if response.type == pb.EVENT_TYPE_SYNCED:
            yield from map(self._deleted, sorted(self._unconfirmed))
        elif response.type == pb.EVENT_TYPE_DELETED:
            self._known.pop(key, None)
        elif response.type == pb.EVENT_TYPE_UPDATED:
            if key in self._known and self._known[key].uid != workload.uid:
                yield self._deleted(key)
            self._known[key] = workload
        self._unconfirmed.discard(key)
        self._request.resume_token = response.resume_token
        yield response

    def _deleted(self, key: tuple[str, str]) -> pb.WatchWorkloadsResponse:
        self._unconfirmed.discard(key)
        return pb.WatchWorkloadsResponse(type=pb.EVENT_TYPE_DELETED, workload=self._known.pop(key))


class _Admission(Watch[pb.Workload]):
    """Yields a workload once it is admitted, and raises once it never will be."""

    def __init__(self, method: Any, namespace: str, name: str, timeout: float | None) -> None:
        super().__init__()
        self._events = _Workloads(method, pb.WorkloadFilter(namespace=namespace, name=name))
        self._subject = f"Workload {namespace}/{name}"
        self._timeout = timeout
        self._began = time.monotonic()
        self._exists = False

    def open(self) -> Any:
        return self._events.open(self._seconds_left())

    def pause_after(self, error: ResyncError | UnavailableError, reached: bool) -> float:
        self._seconds_left()
        return super().pause_after(error, reached)

    def _seconds_left(self) -> float | None:
        if self._timeout is None:
            return None
        left = self._timeout - (time.monotonic() - self._began)
        if left <= 0:
            raise TimeoutError(f"{self._subject} was not admitted within {self._timeout:g} s")
        return left

    def _forget_position(self) -> None:
        self._events._forget_position()

    def _items(self, response: pb.WatchWorkloadsResponse) -> Iterator[pb.Workload]:
        for event in self._events.take(response):
            self._exists |= event.type == pb.EVENT_TYPE_UPDATED
            if not self._exists:
                raise NotFoundError(f"{self._subject} does not exist")
            if event.type == pb.EVENT_TYPE_DELETED:
                raise NotFoundError(f"{self._subject} was deleted")
            if event.workload.state == pb.WORKLOAD_STATE_FINISHED:
                name = name_of(pb.Result.DESCRIPTOR, event.workload.outcome.result)
                result = name.removeprefix("RESULT_")
                raise PreconditionError(f"{self._subject} has ended ({result.lower()})")
            whole = not event.workload.admission.HasField("damage_time")
            if event.workload.state == pb.WORKLOAD_STATE_ADMITTED and whole:
                yield event.workload


class _Topology(Watch[topology_pb2.Update]):
    def __init__(self, method: Any) -> None:
        super().__init__()
        self._method = method
        self._request = topology_pb2.WatchRequest()
        self._parts = topology_pb2.Update()

    def open(self) -> Any:
        self._parts = topology_pb2.Update()
        return self._method(self._request)

    def _forget_position(self) -> None:
        self._request.ClearField("after")

    def _items(self, response: topology_pb2.WatchResponse) -> Iterator[topology_pb2.Update]:
        self._parts.MergeFrom(response.update)
        if not response.update.more:
            whole, self._parts = self._parts, topology_pb2.Update()
            whole.more = False
            self._request.after.CopyFrom(whole.revision)
            yield whole


def watch(
    self: Connection,
    *,
    namespace: str = "",
    name: str = "",
    queue: str = "",
    volcano_queue: str = "",
    labels: Mapping[str, str] | None = None,
) -> Watch[pb.WatchWorkloadsResponse]:
    """The matching workloads, then SYNCED, then every change. An empty namespace matches all.

    It resumes after a lost connection. Where the server can't, it sends the current workloads
    again, a DELETED for each that went in the meantime, and another SYNCED.
    """
    selection = pb.WorkloadFilter(
        namespace=namespace, name=name, queue=queue, volcano_queue=volcano_queue, labels=labels
    )
    return _Workloads(self._admission.WatchWorkloads, selection)


def wait_until_admitted(
    self: Connection, name: str, *, namespace: str = "", timeout: float | None = None
) -> Watch[pb.Workload]:
    """Returns the workload with its nodes, once no pod awaits repair.

    Raises TimeoutError after `timeout` seconds, PreconditionError if the workload has ended, and
    NotFoundError if it does not exist or is deleted.
    """
    if not name:
        raise NotFoundError("no workload has an empty name")
    return _Admission(self._admission.WatchWorkloads, namespace or "default", name, timeout)


def watch_topology(self: Connection) -> Watch[topology_pb2.Update]:
    """A snapshot, then deltas, each whole. Where it can't resume, a new snapshot follows."""
    return _Topology(self._topology.Watch)
