"""A workload: what was asked for, and what has been decided.

These structures are also the embedded store's format. Adding a field with a default is safe;
renaming or removing one, or changing a default, needs a migration.
"""

from enum import StrEnum

from gangyard.model.resources import Resources
from gangyard.model.selectors import NodeTerm, Toleration
from gangyard.model.value import Value


class TopologyRequest(Value, frozen=True):
    """Keeps a pod set inside one domain of a tier, given by name or by number.

    Unless `required`, wider tiers and then several domains will do. With no tier, any nodes will.
    An empty `tree` stands for the tree of the flavor.
    """

    tier: str | int | None = None
    required: bool = False
    tree: str = ""


class PodSet(Value, frozen=True):
    """Identical pods. `requests` is what one of them takes, as the kubelet counts it."""

    name: str
    count: int
    requests: Resources = {}
    min_count: int | None = None
    node_selector: dict[str, str] = {}
    node_affinity: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: TopologyRequest | None = None
    rank_label: str = ""


class WorkloadSpec(Value, frozen=True):
    """`unsupported` names constraints that Gangyard can't honour; with any, it never starts."""

    queue: str
    pod_sets: tuple[PodSet, ...]
    priority: int = 0
    priority_class: str = ""
    active: bool = True
    max_run_seconds: int | None = None
    lease_seconds: int | None = None
    unsupported: tuple[str, ...] = ()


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


class PodSetGrant(Value, frozen=True):
    """`usage` covers the whole set. `nodes` has one name per pod, by rank; none if deferred."""

    name: str
    count: int
    flavors: dict[str, str] = {}
    usage: Resources = {}
    nodes: tuple[str, ...] = ()


class Grant(Value, frozen=True):
    cluster_queue: str
    pod_sets: tuple[PodSetGrant, ...]
    reserved_at: int
    admitted_at: int | None = None


class EvictionCause(StrEnum):
    PREEMPTED = "Preempted"
    NODE_FAILURES = "NodeFailures"
    PODS_NOT_READY = "PodsReadyTimeout"
    ADMISSION_CHECK = "AdmissionCheck"
    CLUSTER_QUEUE_STOPPED = "ClusterQueueStopped"
    LOCAL_QUEUE_STOPPED = "LocalQueueStopped"
    DEACTIVATED = "Deactivated"
    SPEC_CHANGED = "SpecChanged"


class PreemptionGround(StrEnum):
    IN_QUEUE = "InClusterQueue"
    RECLAIM = "InCohortReclamation"
    RECLAIM_WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
    FAIR_SHARING = "InCohortFairSharing"


class DeactivationCause(StrEnum):
    ADMISSION_CHECK = "AdmissionCheck"
    REQUEUE_LIMIT = "RequeuingLimitExceeded"
    TIME_LIMIT = "MaximumExecutionTimeExceeded"


class Eviction(Value, frozen=True):
    cause: EvictionCause
    message: str
    at: int
    deadline: int
    ground: PreemptionGround | None = None
    deactivation: DeactivationCause | None = None


class Victim(Value, frozen=True):
    uid: str
    attempt: int
    ground: PreemptionGround


class CheckState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


class Check(Value, frozen=True):
    name: str
    state: CheckState = CheckState.PENDING
    message: str = ""
    changed_at: int = 0
    retry_after_seconds: int = 0
    retries: int = 0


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
    """`attempt` counts grants. `eviction` is the latest, and stays until the next reservation."""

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
