"""What the calls share: finding the workload that a request names, and showing it."""

from collections.abc import Sequence

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.admission.v1.admission_pb2_grpc import AdmissionServiceServicer
from gangyard.errors import InvalidInputError, NotFoundError
from gangyard.manifests.findings import quoted
from gangyard.model.reasons import Blocked, Obstacle, Reason
from gangyard.model.workloads import State, Workload
from gangyard.runtime.pacing import Pace
from gangyard.wire import admission as wire
from gangyard_admission.shell.backend import Backend
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.published import Published

_UNSTARTED = (State.WAITING, State.PREEMPTING, State.RESERVED)
# The core is ahead of what clients see, by the write that is under way.
_OVERTAKEN = (Blocked(Obstacle.NOT_EVALUATED, "A decision about it is being recorded."),)


class Calls(AdmissionServiceServicer):
    def __init__(self, engine: Engine, published: Published, backend: Backend) -> None:
        self._engine = engine
        self._large_batches = Pace()
        self._published = published
        self._backend = backend

    async def _all_named(self, namespace: str, name: str) -> list[Workload]:
        """The workload of this name, or else those of the job."""
        if not name:
            raise InvalidInputError("name: is required")
        if workload := self._published.get(namespace, name):
            return [workload]
        names = await self._backend.workloads_of_job(namespace, name)
        return list(filter(None, (self._published.get(namespace, each) for each in names)))

    async def _of_job(self, namespace: str, name: str) -> list[Workload]:
        """Empty if `_find` knows the name, which costs no call to an API server."""
        if self._look_up(namespace, name):
            return []
        return await self._all_named(namespace or wire.DEFAULT_NAME, name)

    def _look_up(self, namespace: str, name: str, uid: str = "") -> Workload | None:
        if not name:
            raise InvalidInputError("name: is required")
        namespace = namespace or wire.DEFAULT_NAME
        workload = self._published.get(namespace, name)
        if not workload and (of_job := self._backend.workload_of_job(namespace, name)):
            workload = self._published.get(namespace, of_job)
        return workload if workload and uid in ("", workload.uid) else None

    def _find(self, namespace: str, name: str, uid: str = "") -> Workload:
        if workload := self._look_up(namespace, name, uid):
            return workload
        raise NotFoundError(missing(namespace or wire.DEFAULT_NAME, name, uid))

    def _latest(self, workload: Workload) -> Workload:
        return self._find(workload.namespace, workload.name, workload.uid)

    def _encode(self, workload: Workload) -> pb.Workload:
        message = pb.Workload()
        self._fill(message, workload)
        return message

    def _fill(
        self, message: pb.Workload, workload: Workload, reasons: Sequence[Reason] | None = None
    ) -> None:
        """Without `reasons`, one that has not started gets those of its last try."""
        if workload.status.state not in _UNSTARTED:
            wire.set_workload(message, workload)
            return
        if reasons is None:
            reasons = self._engine.core.reasons(workload.uid)
        wire.set_workload(message, workload, reasons or _OVERTAKEN)


def missing(namespace: str, name: str, uid: str = "") -> str:
    with_uid = f" with UID {quoted(uid)}" if uid else ""
    return f"there is no workload {quoted(name)}{with_uid} in namespace {quoted(namespace)}"
