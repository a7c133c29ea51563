"""What admission asks of placement, and the answers."""

from gangyard.model.devices import Seat
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import Resources
from gangyard.model.tiling import Formation
from gangyard.model.value import Value
from gangyard.model.workloads import Affinity, PodSet

# Per pod set, a node name for each rank. It is empty for a lost pod, or a spare one not given.
Assignment = dict[str, tuple[str, ...]]


class Placed(Value, frozen=True):
    """`seats` is by rank too, for the pod sets of which any pod has one."""

    nodes: Assignment
    seats: dict[str, tuple[Seat, ...]] = {}


class ReservationId(Value, frozen=True, order=True, cache_hash=True):
    """With a `pod_set` it names one spare slot, as a victim.

    In a list of victims, the plain id stands for the slots that are not spare.
    """

    uid: str
    attempt: int
    pod_set: str = ""
    rank: int = 0

    def __str__(self) -> str:
        return f"{self.uid}/{self.attempt}"


class Earmark(Value, frozen=True):
    """Room that must be free for another gang once the reservations in `gone` have ended.

    There, a plain id stands for the spare slots too. Earmarks are listed in the order of their
    starts: the gangs of the earlier ones still run then, unless `gone` names them.
    """

    gang: "Gang"
    nodes: Assignment
    gone: tuple[ReservationId, ...] = ()


class Gang(Value, frozen=True):
    """Pod sets with their flavors' labels, tolerations and trees filled in.

    `labels` are the workload's. A set is placed with `count` pods, if possible in a domain that
    has room for its spare ones too. `by_client` says that a gRPC client runs it, without pods.
    `keep_clear` binds only the search of the call that carries it; a reservation forgets it.
    """

    id: ReservationId
    namespace: str
    pod_sets: tuple[PodSet, ...]
    trace: str = ""
    labels: dict[str, str] = {}
    namespace_labels: dict[str, str] = {}
    affinity: Affinity | None = None
    by_client: bool = False
    keep_clear: tuple[Earmark, ...] = ()
    name: str = ""  # The workload's, for messages.


class Reservation(Value, frozen=True):
    """Only a committed reservation has its pods bound.

    `assignment` is the original, and `counts` what Shrink has said since. A restarted placement
    that learns them only later reports damage if a node that the gang gave up is gone.
    `stored` is the durable record's assignment, if that differs. The slots that do await Confirm.
    """

    gang: Gang
    assignment: Assignment
    committed: bool = False
    counts: dict[str, int] = {}
    seats: dict[str, tuple[Seat, ...]] = {}
    stored: Assignment | None = None


class Damage(Value, frozen=True):
    """What has happened to a reservation. Without `repair`, it can't be honoured any more.

    When slots are lost, placement at once moves what it can, and the rest as room appears, ahead
    of any other gang. It reports each step. `repair` is the whole assignment as it now stands, and
    `missing` counts the lost pods that still have no node; lost spare slots are just dropped.
    Nothing is bound to a moved slot before Confirm.
    """

    id: ReservationId
    message: str
    repair: Placed | None = None
    missing: int = 0


class CapacityChange(Value, frozen=True):
    """What has happened that a waiting gang may care about.

    `largest_free` is, per resource, the most that is now free on any node that gained room; None
    if none did. `reshaped` says that nodes or trees changed, which may help any gang.
    `loosened` says that pods or volumes did, which may help a gang that was refused `by_rules`.
    `trees` always lists every tree. `vacated` are shed slots whose pods have gone.
    `total` comes with `reshaped`: the allocatable resources of all ready, uncordoned nodes.
    """

    revision: int
    largest_free: Resources | None = None
    reshaped: bool = False
    trees: tuple[str, ...] = ()
    damaged: tuple[Damage, ...] = ()
    loosened: bool = False
    vacated: tuple[ReservationId, ...] = ()
    total: Resources = {}


class Sync(Value, frozen=True):
    """Replaces all reservations, whether or not they fit. Answered by a `reshaped` change."""

    reservations: tuple[Reservation, ...]
    has_pods: bool | None = None  # Whether admission runs on a cluster; placement must then too.
    packing_weights: dict[str, int] = {}
    formations: tuple[Formation, ...] = ()
    number: int = 0  # Counts this leader's syncs from 1, so that one which was overtaken shows.


class SetFormations(Value, frozen=True):
    """Replaces all formations. No reservation moves. Answered by a CapacityChange.

    That is `reshaped` if a tile is no longer taken.
    """

    formations: tuple[Formation, ...]


class Reserve(Value, frozen=True):
    """Places gangs in order. Answered by a list of Placed that ends at the first NoRoom.

    The room of the reservations in `replacing` counts as free, though they stay charged until
    released: so whatever they give up is already taken.
    """

    gangs: tuple[Gang, ...]
    replacing: tuple[ReservationId, ...] = ()


class Commit(Value, frozen=True):
    """These reservations are durable, so their pods may bind. Answered by None."""

    ids: tuple[ReservationId, ...]


class Confirm(Value, frozen=True):
    """This assignment is durable, so the moved and new slots that it shows may be bound.

    Answered by None.
    """

    id: ReservationId
    nodes: Assignment


class Grow(Value, frozen=True):
    """Adds as many of these spare slots as fit, per pod set, at the lowest ranks that are empty.

    Answered by the whole Placed, or None for an unknown id. New slots await Confirm.
    """

    id: ReservationId
    more: dict[str, int]
    keep_clear: tuple[Earmark, ...] = ()


class Shed(Value, frozen=True):
    """Has the pods in these spare slots deleted, and binds no others there. Answered by None.

    A slot stays charged until it is released by its own id. Once it has no pod it is reported as
    `vacated`, again if the call is repeated. Where a client runs the pods, nothing is reported.
    """

    slots: tuple[ReservationId, ...]


class Retire(Value, frozen=True):
    """These gangs are being evicted: still charged, but not repaired. Answered by None.

    Those that are also `stopping` are past any grace period, and get no more binds.
    """

    ids: tuple[ReservationId, ...]
    stopping: tuple[ReservationId, ...] = ()


class Release(Value, frozen=True):
    """Ends reservations, with their spare slots, or single spare slots.

    Unknown ids are ignored, and live pods stay charged. Answered by a CapacityChange.
    """

    ids: tuple[ReservationId, ...]


class Shrink(Value, frozen=True):
    """These pod sets now need only this many pods. Answered by a CapacityChange.

    Slots without a live pod are freed, from the highest rank down; the others as their pods go.
    Unknown ids and pod sets are ignored, and so is a count above an earlier one.
    """

    id: ReservationId
    counts: dict[str, int]


class Resize(Value, frozen=True):
    """The reserved gang has these pod sets now. A set that has slots changes only its counts.

    Slots beyond a set's maximum are freed as pods go, and pods that stay move down to the ranks
    that those leave; a client's have to be shed. Answered by a CapacityChange, with the whole
    assignment as a Damage. Later steps are reported in the same way. Unknown ids are ignored.
    """

    gang: Gang


class WhatIf(Value, frozen=True):
    """Would the gang fit without `gone`, and which `candidates` would have to go as well?

    Candidates come in order of preference. Changes nothing. Answered by Fits or NoRoom.
    For a gang that is reserved, the question is about all its lost pods, and the spare ones that
    Grow would try for with `more`.
    """

    gang: Gang
    gone: tuple[ReservationId, ...] = ()
    candidates: tuple[ReservationId, ...] = ()
    more: dict[str, int] = {}


class Fits(Value, frozen=True):
    """No single one of `victims`, which are among the candidates, could be spared."""

    assignment: Assignment
    victims: tuple[ReservationId, ...] = ()


class Fence(Value, frozen=True):
    """Sent with each call, so that a lost message or a new leader on either side shows."""

    admission_epoch: int
    placement_epoch: int
    sequence: int


FencedCall = (
    Reserve | Commit | Release | Shrink | Resize | Confirm | Grow | Shed | Retire | SetFormations
)
PlacementCall = Sync | FencedCall | WhatIf
PlacementAnswer = CapacityChange | list[Placed | NoRoom] | Placed | Fits | NoRoom | None
