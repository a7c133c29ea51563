"""What the core is told about a pod, and what it decides."""

from gangyard.model.devices import Presence, Seat
from gangyard.model.offers import PodOffer
from gangyard.model.placement import ReservationId
from gangyard.model.pod_rules import PodRules
from gangyard.model.resources import Resources
from gangyard.model.value import Value
from gangyard_placement.core.eligibility import Constraint
from gangyard_placement.core.rules import Resident


class Claim(Value, frozen=True):
    """The pod set that a pod says it belongs to. `namespace` is the pod's own."""

    reservation: ReservationId
    namespace: str
    pod_set: str


class Pod(Value, frozen=True):
    """A pod that has not finished. It is `ours` if we are to bind it, or to pin it to a node.

    A `pinned` pod is bound by kube-scheduler; `pin` is the node, once it has been given one.
    `gated` is about other controllers' gates. `owners` are the UIDs of its owner references.
    It is `placed` if we have bound or pinned it, in this run or an earlier one.
    `group` is the workload that another scheduler's marks name. That scheduler has `anchored` it
    if its replacement is to get the same node. With an `offer`, its claim is yet to be written.
    """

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
    namespace: str = "default"
    owners: tuple[str, ...] = ()
    pinned: bool = False
    pin: str = ""
    rules: PodRules | None = None
    presence: Presence = Presence()
    placed: bool = False
    group: str = ""
    anchored: bool = False
    offer: PodOffer | None = None

    @property
    def resident(self) -> Resident:
        return Resident(self.namespace, self.labels, self.rules, self.terminating)


class Bind(Value, frozen=True):
    """The pod is charged to the node from now on, until it goes or the bind is refused."""

    uid: str
    namespace: str
    name: str
    node: str
    trace: str = ""
    pinned: bool = False
    seat: Seat = Seat()
    resident: Resident = Resident()
    offer: PodOffer | None = None


class Removal(Value, frozen=True):
    """The pod is to be deleted, through no fault of its own."""

    uid: str
    namespace: str
    name: str
    message: str
