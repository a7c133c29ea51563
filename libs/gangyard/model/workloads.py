"""A workload: what was asked for, and what has been decided.

These structures are also the embedded store's format. Adding a field with a default is safe;
renaming or removing one, or changing a default, needs a migration.
"""

from enum import StrEnum

from msgspec.structs import replace

from gangyard.model.devices import Anatomy, Seat
from gangyard.model.pod_rules import PodRules
from gangyard.model.resources import Resources
from gangyard.model.selectors import NodeTerm, Selector, Toleration
from gangyard.model.tiling import Tiling
from gangyard.model.value import Value


class Slice(Value, frozen=True):
    """Keeps each run of `size` ranks inside one domain of a tier; unless `required`, if it can."""

    tier: str | int
    size: int
    required: bool = True


class TopologyRequest(Value, frozen=True):
    """Keeps a pod set inside one domain of a tier, given by name or by number.

    Unless `required`, wider tiers and then several domains will do. With no tier, any nodes will.
    An empty `tree` stands for the tree of the flavor. The pod sets of one `group` have the same
    tier, and share the domain. `slices` nest, widest first: each size divides the one before, and
    the first divides the set's largest size and its `min_count`.
    """

    tier: str | int | None = None
    required: bool = False
    tree: str = ""
    slices: tuple[Slice, ...] = ()
    group: str = ""


class Ranking(Value, frozen=True):
    """A pod's rank is its index, plus its group's index times a group's size, less `offset`."""

    group_label: str = ""
    groups: int = 1
    offset: int = 0


class PodSet(Value, frozen=True):
    """Identical pods. `requests` is what one of them takes, as the kubelet counts it.

    `min_count` lets it start smaller for good. An elastic set starts with `count` pods, and gets
    and loses up to `spare` more, whose ranks follow; `count` may be 0, and it has no `min_count`.
    `rank_label` holds a pod's index. `pinned` pods are bound by kube-scheduler, to the node that
    Gangyard names.
    """

    name: str
    count: int
    requests: Resources = {}
    min_count: int | None = None
    node_selector: dict[str, str] = {}
    node_affinity: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: TopologyRequest | None = None
    rank_label: str = ""
    ranking: Ranking | None = None
    spare: int = 0
    labels: dict[str, str] = {}
    rules: PodRules | None = None
    anatomy: Anatomy | None = None
    pinned: bool = False
    tiling: Tiling | None = None


def sizeless(pod_set: PodSet) -> PodSet:
    """Equal for pod sets that differ only in their counts."""
    ranking = pod_set.ranking and replace(pod_set.ranking, groups=1)
    return replace(pod_set, count=0, spare=0, ranking=ranking)


class Avoidance(Value, frozen=True):
    """Keeps a gang out of the domains of a tier that hold the workloads with these labels.

    Required with weight 0, and then it keeps those out of this gang's domains too. Without
    `namespaces`, only its own namespace counts. An empty `tree` is that of its pod sets' flavor.
    """

    workloads: Selector
    tier: str | int
    tree: str = ""
    namespaces: Selector | None = None
    weight: int = 0


class Affinity(Value, frozen=True):
    """`together` and `apart` list pod sets whose pods should, or should not, share nodes.

    Both are preferences. A list of one name is about that set's own pods.
    """

    avoid: tuple[Avoidance, ...] = ()
    together: tuple[tuple[str, ...], ...] = ()
    apart: tuple[tuple[str, ...], ...] = ()


class WorkloadSpec(Value, frozen=True):
    """`unsupported` names constraints that Gangyard can't honour; with any, it never starts.

    `queue` is a LocalQueue, and `shared_queue` the key of a SharedQueue. With both, the
    ClusterQueue governs it, and the SharedQueue's capability also caps it.
    `max_run_seconds` counts over all attempts. `attempt_seconds` is a limit on each.
    An `interruptible` one may use booked room, and is evicted when that is needed.
    """

    queue: str
    pod_sets: tuple[PodSet, ...]
    priority: int = 0
    priority_class: str = ""
    active: bool = True
    max_run_seconds: int | None = None
    lease_seconds: int | None = None
    unsupported: tuple[str, ...] = ()
    affinity: Affinity | None = None
    shared_queue: str = ""
    preemptable: bool = True
    attempt_seconds: int | None = None
    interruptible: bool = False
    endless: bool = False  # It serves until it is deleted, so no queue's default limit applies.


class Owner(StrEnum):
    """Who runs the pods, and so who confirms that an evicted workload has stopped."""

    CLIENT = "client"  # A gRPC client. Silence until the eviction's deadline counts as stopped.
    JOB = "job"  # Gangyard's own job controller.
    OTHER = "other"  # Another controller, through the Workload object.


class State(StrEnum):
    WAITING = "Waiting"
    PREEMPTING = "Preempting"  # Quota and room are set aside until its victims have gone.
    RESERVED = "Reserved"  # Holds quota and room while admission checks run.
    ADMITTED = "Admitted"
    EVICTING = "Evicting"  # Told to stop, and charged until it has.
    FINISHED = "Finished"


# For code that runs many times for each workload: Python 3.11 is slow to find an enum's member.
WAITING, PREEMPTING, RESERVED, ADMITTED, EVICTING, FINISHED = State
HOLDING = (RESERVED, ADMITTED)


class PodSetGrant(Value, frozen=True):
    """`usage` covers the whole set. `nodes` has a name for each rank; none if deferred.

    The name is empty for a spare pod that it doesn't have, and for a lost one that awaits repair.
    `count` and `usage` include the spare pods that it has, also those that it is `shedding`: told
    to stop, and charged until they have. `seats` is by rank too, or empty if no pod has one.
    While a minimum that was raised is not reached, the ranks from `least` on are still spare.
    """

    name: str
    count: int
    flavors: dict[str, str] = {}
    usage: Resources = {}
    nodes: tuple[str, ...] = ()
    seats: tuple[Seat, ...] = ()
    shedding: tuple[int, ...] = ()
    least: int | None = None


class Adoption(Value, frozen=True):
    """When we first saw a grant that another scheduler made. It has no nodes of ours.

    Unless it is `timed`, that scheduler had set no deadline for its pods to become ready.
    """

    at: int
    timed: bool = True


class Grant(Value, frozen=True):
    """`revision` counts the changes of its nodes: repairs, and spare pods that came or went.

    It has had lost pods since `damaged_at`. A client's shed pods count as stopped at `shed_by`.
    `default_limit_seconds` is its queue's when it was granted, and counts while it has no limit.
    A `guest` runs in booked room only because it is interruptible, or has extended its limit.
    """

    cluster_queue: str
    pod_sets: tuple[PodSetGrant, ...]
    reserved_at: int
    admitted_at: int | None = None
    revision: int = 0
    damaged_at: int | None = None
    shed_by: int | None = None
    former_pod_sets: tuple[PodSet, ...] = ()  # What still runs, if the spec has changed since.
    default_limit_seconds: int | None = None
    guest: bool = False
    adoption: Adoption | None = None


class Booking(Value, frozen=True):
    """The quota and nodes that a waiting gang is promised. It is not charged for them.

    It starts by `start_by` if others keep their limits. None: work without a limit must end first.
    """

    cluster_queue: str
    pod_sets: tuple[PodSetGrant, ...]
    made_at: int
    start_by: int | None = None


class EvictionCause(StrEnum):
    PREEMPTED = "Preempted"
    NODE_FAILURES = "NodeFailures"
    PODS_NOT_READY = "PodsReadyTimeout"
    ADMISSION_CHECK = "AdmissionCheck"
    CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped"
    LOCAL_QUEUE_STOPPED = "LocalQueueStopped"
    DEACTIVATED = "Deactivated"
    SPEC_CHANGED = "SpecChanged"
    MAINTENANCE = "NodeMaintenance"


class PreemptionGround(StrEnum):
    IN_QUEUE = "InClusterQueue"
    RECLAIM = "InCohortReclamation"
    RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
    FAIR_SHARING = "InCohortFairSharing"


class DeactivationCause(StrEnum):
    ADMISSION_CHECK = "AdmissionCheck"
    REQUEUE_LIMIT = "RequeuingLimitExceeded"
    TIME_LIMIT = "MaximumExecutionTimeExceeded"


class Preemptor(Value, frozen=True):
    """The workload that an eviction made room for, as it was then."""

    namespace: str
    name: str
    uid: str
    cluster_queue: str
    priority: int = 0


class Eviction(Value, frozen=True):
    """Until `checkpoint_by`, or its next checkpoint, a victim runs on to save its work.

    `lost_gpu_seconds` is the work since the attempt's start or last checkpoint; 0 until it is told
    to stop.
    """

    cause: EvictionCause
    message: str
    at: int
    deadline: int
    ground: PreemptionGround | None = None
    deactivation: DeactivationCause | None = None
    checkpoint_by: int | None = None
    by: Preemptor | None = None
    attempt: int = 0
    lost_gpu_seconds: int = 0


class Victim(Value, frozen=True):
    """With a `pod_set`, only the spare pod of that `rank`."""

    uid: str
    attempt: int
    ground: PreemptionGround
    pod_set: str = ""
    rank: int = 0


class CheckState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


class Check(Value, frozen=True):
    """`node_selectors`, by pod set, narrow down the nodes of a workload that has passed."""

    name: str
    state: CheckState = CheckState.PENDING
    message: str = ""
    changed_at: int = 0
    retry_after_seconds: int = 0
    retries: int = 0
    node_selectors: dict[str, dict[str, str]] = {}


class Result(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


class Outcome(Value, frozen=True):
    result: Result
    at: int
    message: str = ""


class Readiness(Value, frozen=True):
    """Whether all pods are ready, and since when. Absent until they have been ready once."""

    ready: bool
    since: int


class WorkloadStatus(Value, frozen=True):
    """`attempt` counts grants. `eviction` is the latest, and stays until the next reservation.

    It then joins `past_evictions`, which keeps the last few, oldest first.
    """

    state: State = State.WAITING
    attempt: int = 0
    grant: Grant | None = None
    victims: tuple[Victim, ...] = ()
    checks: tuple[Check, ...] = ()
    eviction: Eviction | None = None
    outcome: Outcome | None = None
    reclaimable: dict[str, int] = {}  # Per pod set, the pods that it no longer needs.
    readiness: Readiness | None = None
    queued_at: int | None = None  # Replaces the creation time in the queue's order.
    requeue_at: int | None = None
    readiness_timeouts: int = 0
    past_run_ms: int = 0
    futile_preemptions: int = 0  # Its preemptions since it last had something to show for one.
    booking: Booking | None = None
    checkpointed_at: int | None = None
    preemptions: int = 0  # How often it was preempted while it ran.
    past_evictions: tuple[Eviction, ...] = ()


def evictions_of(status: WorkloadStatus) -> tuple[Eviction, ...]:
    """Those that are remembered, oldest first."""
    return (*status.past_evictions, status.eviction) if status.eviction else status.past_evictions


def is_adopted(status: WorkloadStatus) -> bool:
    return status.grant is not None and status.grant.adoption is not None


def in_grace(status: WorkloadStatus) -> bool:
    """Whether it has been preempted, and stays admitted until it has saved its work."""
    return status.eviction is not None and status.state is ADMITTED


class Workload(Value, frozen=True):
    """`sequence` orders workloads created in the same instant.

    `trace` is a W3C traceparent, set only for a workload that was sampled.
    """

    uid: str
    namespace: str
    name: str
    spec: WorkloadSpec
    created_at: int = 0
    sequence: int = 0
    labels: dict[str, str] = {}
    owner: Owner = Owner.CLIENT
    trace: str = ""
    status: WorkloadStatus = WorkloadStatus()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Submission(Value, frozen=True):
    """A workload before it has an identity. Without `priority`, its classes decide."""

    namespace: str
    name: str
    spec: WorkloadSpec
    labels: dict[str, str] = {}
    priority: int | None = None
    pod_priority_class: str = ""
