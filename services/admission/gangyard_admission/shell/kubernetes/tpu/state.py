"""What the slice check knows, and what it can do."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum

from gangyard.manifests.tpu.keys import partition_id_label, partition_shape
from gangyard.model.tiling import Formation
from gangyard.model.value import Value

Partition = tuple[str, str]  # A node label and its value.

_ACTIVE = ("ACTIVE", "ACTIVE_DEGRADED")
_FAILED = ("FAILED", "SliceCreationFailed")


class User(Value, frozen=True):
    """One attempt of one Workload object: `reservation` has its UID and the attempt's number."""

    reservation: str
    namespace: str
    workload: str


class Wiring(Value, frozen=True):
    """A Slice's spec. Two are the same if their `key` is: the order of `ids` does not count."""

    topology: str
    ids: tuple[str, ...]

    @property
    def label(self) -> str:
        return partition_id_label(partition_shape(self.topology))

    @property
    def partitions(self) -> list[Partition]:
        return [(self.label, each) for each in self.ids]

    @property
    def key(self) -> tuple[str, frozenset[str]]:
        return self.topology, frozenset(self.ids)


class Slice(Value, frozen=True):
    """`status` is the reason of its Ready condition, which last changed at `changed_at`.

    Another's Slice may name a workload too: its `user` then has no reservation.
    """

    name: str
    uid: str
    version: str
    wiring: Wiring
    ours: bool
    created_at: int
    changed_at: int
    status: str = "CREATED"
    message: str = ""
    terminating: bool = False
    reusable: bool = False
    user: User | None = None
    idle_since: int | None = None
    deleted_at: int = 0

    @property
    def active(self) -> bool:
        return self.status in _ACTIVE and not self.terminating

    @property
    def failed(self) -> bool:
        return self.status in _FAILED


class Unit(Value, frozen=True):
    """The pods that share a slice. `wiring` has the partitions that their nodes are known to be in.

    It takes `size` partitions. `unlabelled` are the nodes that are in none. It is `announced` once
    all its nodes have the label of its topology, which its pods will select.
    """

    pod_set: str
    index: int
    wiring: Wiring
    size: int
    unlabelled: tuple[str, ...] = ()
    announced: bool = True

    @property
    def whole(self) -> bool:
        return len(self.wiring.ids) == self.size and not self.unlabelled


class Request(Value, frozen=True):
    """A durable reservation whose check is Pending, or has `passed`. It was first seen at `since`.

    `lost` are its Slices that were seen to vanish, and `refusal` is why one couldn't be created.
    """

    user: User
    units: tuple[Unit, ...]
    since: int
    passed: bool = False
    admitted: bool = False
    reusable: bool = True
    lost: tuple[Slice, ...] = ()
    refusal: str = ""


class Create(Value, frozen=True):
    name: str
    wiring: Wiring
    user: User
    pod_set: str
    reusable: bool


class Claim(Value, frozen=True):
    """Also changes whether a Slice that the user has already is `reusable`."""

    slice: Slice
    user: User
    reusable: bool
    pod_set: str = ""


class Release(Value, frozen=True):
    slice: Slice


class Ground(StrEnum):
    SPENT = "its user has ended"
    CONFLICT = "another shape needs its partitions"
    GARBAGE = "it is idle, and no longer worth keeping"


class Remove(Value, frozen=True):
    slice: Slice
    ground: Ground


class AwaitPods(Value, frozen=True):
    """Finds out when no pod of a user that has ended can run any more."""

    user: User


class Failure(StrEnum):
    RUNTIME = "RuntimeFailure"
    TIMEOUT = "FormationTimeout"
    CONFIGURATION = "ConfigurationFailure"
    DELETION = "Deletion"


class Verdict(Value, frozen=True):
    """Pending, unless it is `ready` or has a `failure`."""

    message: str
    ready: bool = False
    failure: Failure | None = None


Action = Create | Claim | Release | Remove | AwaitPods


@dataclass(frozen=True)
class World:
    """`holding` are the reservations that have their nodes, also those being evicted.

    No pod of the `drained` ones can run. The `unconfirmed` creations may or may not have happened.
    `shunned` says until when. `occupied` names, by Slice, the pods that hold up a step on it.
    """

    slices: Sequence[Slice] = ()
    requests: Sequence[Request] = ()
    holding: Set[str] = frozenset()
    drained: Set[str] = frozenset()
    unconfirmed: Sequence[Create] = ()
    nodes: Mapping[Partition, Set[str]] = field(default_factory=dict)
    shunned: Mapping[Partition, int] = field(default_factory=dict)
    occupied: Mapping[str, str] = field(default_factory=dict)
    separates_tenants: bool = False


@dataclass
class Plan:
    """The actions are independent of each other. Unless the world changes, so until `wake_at`."""

    actions: list[Action] = field(default_factory=list)
    verdicts: dict[User, Verdict] = field(default_factory=dict)
    shunned: dict[Partition, int] = field(default_factory=dict)
    formations: tuple[Formation, ...] = ()
    wake_at: int | None = None
