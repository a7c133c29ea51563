"""What admission asks of placement, and the answers."""

from gangyard.model.reasons import NoRoom
from gangyard.model.resources import Resources
from gangyard.model.value import Value
from gangyard.model.workloads import PodSet

# Per pod set, one node name for each pod, by rank.
Assignment = dict[str, tuple[str, ...]]


class ReservationId(Value, frozen=True, order=True):
    uid: str
    attempt: int

    def __str__(self) -> str:
        return f"{self.uid}/{self.attempt}"


class Gang(Value, frozen=True):
    """Pod sets with their flavors' labels, tolerations and trees filled in."""

    id: ReservationId
    namespace: str
    pod_sets: tuple[PodSet, ...]
    trace: str = ""


class Reservation(Value, frozen=True):
    """Only a committed reservation has its pods bound.

    `assignment` is the original, and `counts` what Shrink has said since. A restarted placement
    that learns them only later reports damage if a node that the gang gave up is gone.
    """

    gang: Gang
    assignment: Assignment
    committed: bool = False
    counts: dict[str, int] = {}


class Damage(Value, frozen=True):
    """A reservation that can't be honoured any more, and why."""

    id: ReservationId
    message: str


class CapacityChange(Value, frozen=True):
    """What has happened that a waiting gang may care about.

    `largest_free` is, per resource, the most that is now free on any node that gained room; None
    if none did. `reshaped` says that nodes or trees changed, which may help any gang.
    `trees` always lists every tree.
    """

    revision: int
    largest_free: Resources | None = None
    reshaped: bool = False
    trees: tuple[str, ...] = ()
    damaged: tuple[Damage, ...] = ()


class Sync(Value, frozen=True):
    """Replaces all reservations, whether or not they fit. Answered by a `reshaped` change."""

    reservations: tuple[Reservation, ...]


class Reserve(Value, frozen=True):
    """Places gangs in order. Answered by a list of assignments that ends at the first NoRoom.

    The room of the reservations in `replacing` counts as free, though they stay charged until
    released: so whatever they give up is already taken.
    """

    gangs: tuple[Gang, ...]
    replacing: tuple[ReservationId, ...] = ()


class Commit(Value, frozen=True):
    """These reservations are durable, so their pods may bind. Answered by None."""

    ids: tuple[ReservationId, ...]


class Release(Value, frozen=True):
    """Unknown ids are ignored, and live pods stay charged. Answered by a CapacityChange."""

    ids: tuple[ReservationId, ...]


class Shrink(Value, frozen=True):
    """These pod sets now need only this many pods. Answered by a CapacityChange.

    Slots without a live pod are freed, from the highest rank down; the others as their pods go.
    Unknown ids and pod sets are ignored, and so is a count above an earlier one.
    """

    id: ReservationId
    counts: dict[str, int]


class WhatIf(Value, frozen=True):
    """Would the gang fit without `gone`, and which `candidates` would have to go as well?

    Candidates come in order of preference. Changes nothing. Answered by Fits or NoRoom.
    """

    gang: Gang
    gone: tuple[ReservationId, ...] = ()
    candidates: tuple[ReservationId, ...] = ()


class Fits(Value, frozen=True):
    """No single one of `victims`, which are among the candidates, could be spared."""

    assignment: Assignment
    victims: tuple[ReservationId, ...] = ()


class Fence(Value, frozen=True):
    """Sent with each call, so that a lost message or a new leader on either side shows."""

    admission_epoch: int
    placement_epoch: int
    sequence: int


FencedCall = Reserve | Commit | Release | Shrink
PlacementCall = Sync | FencedCall | WhatIf
PlacementAnswer = CapacityChange | list[Assignment | NoRoom] | Fits | NoRoom | None
