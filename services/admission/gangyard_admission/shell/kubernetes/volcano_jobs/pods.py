"""A Volcano Job's pod, cut down to what its life cycle depends on."""

from typing import Any

import msgspec

from gangyard.kube.conditions import milliseconds
from gangyard.kube.labels import RESERVATION_ANNOTATION
from gangyard.manifests.volcano.job.spec import JOB_NAME, TASK_NAME
from gangyard.model.labels import TASK_INDEX
from gangyard.model.value import Value
from gangyard_admission.shell.kubernetes.collection import Key, Metadata, controller_of

JOB_VERSION = "volcano.sh/job-version"
# Volcano marks a pod so before it deletes it for a restart, and raises no event for it.
OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
# A pod can't vanish before its job's record has its end, even while Gangyard is down.
TRACKING_FINALIZER = "gangyard.dev/job-tracking"

PENDING, RUNNING, SUCCEEDED, FAILED = "Pending", "Running", "Succeeded", "Failed"

_REJECTED = "Pod was rejected"  # How the kubelet begins each refusal.
_VOLCANO = "volcano"  # The pods that we make name another scheduler.
_MAX_DIGITS = 10


class Pod(Value, frozen=True):
    """`version` is the job's at its creation. `disruption` is the reason of `DisruptionTarget`.

    It is `cut_short` if it was deleted before it had ended. It is `abandoned` if it has been
    terminating for too long on a node that won't finish that. One that was made `by_volcano`
    is `inherited` until it has been given a slot.
    """

    uid: str
    task: str
    index: int
    version: int = 0
    phase: str = PENDING
    node: str = ""
    ready: bool = False
    created_at: int = 0
    deleted_at: int | None = None
    cut_short: bool = False
    tracked: bool = True
    disruption: str = ""
    rejected: bool = False
    restarts: int = 0
    exit_codes: tuple[int, ...] = ()
    abandoned: bool = False
    by_volcano: bool = False
    inherited: bool = False

    @property
    def ended(self) -> bool:
        return self.phase in (SUCCEEDED, FAILED)

    @property
    def deleted(self) -> bool:
        return self.deleted_at is not None

    @property
    def busy(self) -> bool:
        """Whether it may still use a node."""
        return not (self.ended or self.abandoned)

    @property
    def stands_by(self) -> bool:
        """Whether it waits for us to give it a slot, which nobody else would."""
        return self.by_volcano and self.inherited and not (self.node or self.deleted or self.ended)


class _Metadata(Metadata):
    deletion_grace_period_seconds: int = 0


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: list[dict[str, str]] = []


class _Condition(msgspec.Struct):
    type: str
    status: str
    reason: str = ""


class _Container(msgspec.Struct, rename="camel"):
    restart_count: int = 0
    state: dict[str, Any] = {}


class _Status(msgspec.Struct, rename="camel"):
    phase: str = PENDING
    message: str = ""
    conditions: list[_Condition] = []
    container_statuses: list[_Container] = []
    init_container_statuses: list[_Container] = []


class StoredPod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def job_key(self) -> Key:
        return self.metadata.namespace, self.metadata.labels.get(JOB_NAME, "")

    @property
    def job_uid(self) -> str:
        owner = controller_of({"ownerReferences": self.metadata.owner_references})
        return owner["uid"] if owner else ""

    @property
    def workload_uid(self) -> str:
        """Empty for a pod that has only borrowed a job's label."""
        annotations = self.metadata.annotations
        reservation = annotations.get(RESERVATION_ANNOTATION, "")
        return reservation.partition("/")[0] if JOB_VERSION in annotations else ""

    def read(self) -> Pod:
        metadata, status = self.metadata, self.status
        reasons = {each.type: each.reason for each in status.conditions if each.status == "True"}
        containers = (*status.container_statuses, *status.init_container_statuses)
        codes = (each.state.get("terminated", {}).get("exitCode") for each in containers)
        grace, deadline = metadata.deletion_grace_period_seconds, metadata.deletion_timestamp
        tracked, outdated = (
            TRACKING_FINALIZER in metadata.finalizers,
            OUT_OF_SYNC in metadata.annotations,
        )
        return Pod(
            metadata.uid,
            metadata.annotations.get(TASK_NAME, ""),
            _number(metadata.annotations.get(TASK_INDEX, "")),
            -1 if outdated else _number(metadata.annotations.get(JOB_VERSION, "")),
            status.phase,
            self.spec.node_name,
            ready="Ready" in reasons,
            created_at=milliseconds(metadata.creation_timestamp),
            deleted_at=milliseconds(deadline) - 1000 * grace if deadline else None,
            cut_short=grace > 0,  # The API server gives a pod that has ended no grace.
            tracked=tracked,
            disruption=reasons.get("DisruptionTarget", ""),
            rejected=status.phase == FAILED and status.message.startswith(_REJECTED),
            restarts=sum(each.restart_count for each in containers),
            exit_codes=tuple(filter(None, codes)),
            by_volcano=self.spec.scheduler_name == _VOLCANO,
            inherited=not (tracked or RESERVATION_ANNOTATION in metadata.annotations),
        )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else -1
