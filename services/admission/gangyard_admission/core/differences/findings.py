"""What the report says of one workload."""

from collections.abc import Generator
from enum import Enum, auto
from typing import Any

from gangyard.model.placement import WhatIf
from gangyard.model.reasons import NoRoom
from gangyard.model.value import Value
from gangyard.model.workloads import Preemptor
from gangyard_admission.core.dialogue import Conclusion

# A dialogue that also yields None, wherever its conductor may pause. It changes nothing.
Inquiry = Generator[WhatIf | None, Any, Conclusion]


class Kind(Enum):
    UNPLACEABLE = auto()
    NEEDLESS_EVICTION = auto()
    COULD_RUN = auto()


class Fault(Enum):
    FUTILE = auto()
    EXCESSIVE = auto()
    READMITTED = auto()


class Finding(Value, frozen=True):
    """`ended_at` is None while it lasts. `bound_gpus` are those of `gpus` that have a pod."""

    kind: Kind
    uid: str
    namespace: str
    name: str
    cluster_queue: str
    gpus: int
    message: str
    began_at: int
    ended_at: int | None = None
    gpu_ms: int = 0
    bound_gpus: int = 0
    bound_gpu_ms: int = 0
    room: NoRoom | None = None
    fault: Fault | None = None
    preemptor: Preemptor | None = None


class Total(Value, frozen=True):
    findings: int = 0
    gpu_ms: int = 0
    bound_gpu_ms: int = 0

    def __add__(self, other: "Total") -> "Total":
        return Total(
            self.findings + other.findings,
            self.gpu_ms + other.gpu_ms,
            self.bound_gpu_ms + other.bound_gpu_ms,
        )


def total_of(finding: Finding) -> Total:
    return Total(1, finding.gpu_ms, finding.bound_gpu_ms)
