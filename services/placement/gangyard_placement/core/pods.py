"""What the core is told about a pod, and what it decides."""

from gangyard.model.placement import ReservationId
from gangyard.model.resources import Resources
from gangyard.model.value import Value
from gangyard_placement.core.eligibility import Constraint


class Claim(Value, frozen=True):
    """The pod set that a pod says it belongs to. `namespace` is the pod's own."""

    reservation: ReservationId
    namespace: str
    pod_set: str


class Pod(Value, frozen=True):
    """A pod that has not finished. It is `ours` if it names our scheduler."""

    uid: str
    name: str
    requests: Resources = {}
    node: str = ""
    claim: Claim | None = None
    ours: bool = False
    gated: bool = False
    terminating: bool = False
    labels: dict[str, str] = {}
    constraint: Constraint = Constraint()


class Bind(Value, frozen=True):
    """The pod is charged to the node from now on, until it goes or the bind is refused."""

    uid: str
    namespace: str
    name: str
    node: str
    trace: str = ""
