"""Why a workload waits. The same values decide which events are worth a retry."""

from enum import StrEnum

from gangyard.model.queues import shared_title
from gangyard.model.resources import Resources, describe_resources, format_amount
from gangyard.model.value import Value

# Causes in `NoRoom.excluded` that someone has chosen, and will undo.
CLOSED, CORDONED = "closed for maintenance", "cordoned"


class Obstacle(StrEnum):
    NOT_EVALUATED = "NotEvaluated"
    QUEUE_MISSING = "QueueMissing"
    QUEUE_INACTIVE = "QueueInactive"
    QUEUE_STOPPED = "QueueStopped"
    NAMESPACE_NOT_ALLOWED = "NamespaceNotAllowed"
    UNSUPPORTED = "Unsupported"
    DEACTIVATED = "Deactivated"
    BACKOFF = "Backoff"
    BEHIND = "Behind"
    RESOURCE_NOT_COVERED = "ResourceNotCovered"
    FLAVOR_MISMATCH = "FlavorMismatch"
    QUOTA = "Quota"
    ROOM = "Room"
    VICTIMS = "Victims"
    ADMISSION_CHECKS = "AdmissionChecks"
    PODS_READY = "PodsReady"
    PREEMPTION_SUSPENDED = "PreemptionSuspended"
    BOOKED = "Booked"
    MIN_RUN_TIME = "MinRunTime"
    WOULD_START = "WouldStart"


class Blocked(Value, frozen=True):
    """An obstacle that is not a shortage. The message says what would remove it."""

    kind: Obstacle
    message: str

    def explain(self) -> str:
        return self.message


class Impasse(Blocked, frozen=True):
    """It is behind a workload that can never start, so its turn will not come by itself."""


class QuotaShort(Value, frozen=True):
    """`needed` includes what earlier pod sets take. `maximum` is the most in an idle cohort."""

    cluster_queue: str
    flavor: str
    resource: str
    needed: int
    available: int
    used: int
    nominal: int
    maximum: int

    @property
    def kind(self) -> Obstacle:
        return Obstacle.QUOTA

    def explain(self) -> str:
        def amount(value: int) -> str:
            return format_amount(self.resource, value)

        need = f"Needs {amount(self.needed)} {self.resource} of flavor {self.flavor}"
        borrowable = amount(max(0, self.maximum - self.nominal))
        reach = f"{amount(self.maximum)} ({amount(self.nominal)} nominal, {borrowable} to borrow)"
        if self.needed > self.maximum:
            return (
                f"{need}, but ClusterQueue {self.cluster_queue} can reach only {reach}. It can't "
                f"start until that quota grows by {amount(self.needed - self.maximum)}."
            )
        return (
            f"{need}; ClusterQueue {self.cluster_queue} has {amount(self.available)} available. "
            f"It uses {amount(self.used)} and can reach {reach}. "
            f"{amount(self.needed - self.available)} more must come free."
        )


class ShareShort(QuotaShort, frozen=True):
    """The capability of the SharedQueue `limiter` or, without one, the cluster's nodes.

    Of that `ceiling`, `taken` is in use and `withheld` is guaranteed to others.
    """

    limiter: str = ""
    ceiling: int = 0
    taken: int = 0
    withheld: int = 0
    guaranteed_to: str = ""
    standing: str = ""  # As in NoRoom.

    def explain(self) -> str:
        def amount(value: int) -> str:
            return format_amount(self.resource, value)

        need = f"Needs {amount(self.needed)} {self.resource}"
        owner = f"{shared_title(self.limiter)} has a capability of" if self.limiter else ""
        limit = f"{owner or 'the cluster has'} {amount(self.ceiling)}"
        kept = f"{amount(self.withheld)} guaranteed to {self.guaranteed_to}"
        if self.needed > self.maximum:
            limit += f", with {kept}" if self.withheld > 0 else ""
            change = f"that grows by {amount(self.needed - self.maximum)}"
            change += ", or the guarantees shrink" if self.withheld > 0 else ""
            return f"{need}, but {limit}. It can't start until {change}."
        idle = f" and an idle {kept}" if self.withheld else ""
        return (
            f"{need}; {limit}, with {amount(self.taken)} in use{idle}. "
            f"{amount(self.needed - self.available)} more must come free. {self.standing}"
        ).rstrip()


class NoRoom(Value, frozen=True):
    """Placement's account of the pod set that did not fit.

    `fitting` counts the pods that have room, in the best domain if `tier` is required, and
    `fitting_if_idle` those that would with nothing else running. `excluded` counts the other nodes
    by cause. `crowded` says that the set fits alone, but not beside the gang's other sets.
    `problem` names a constraint that can't be evaluated, such as an unknown tier.
    `by_rules` says that other pods or volumes ruled nodes out. The answer then holds only for
    workloads with the same namespace and labels.
    """

    pod_set: str
    requests: Resources
    needed: int
    fitting: int
    fitting_if_idle: int
    matching_nodes: int
    revision: int
    excluded: dict[str, int] = {}
    scarce_resource: str = ""
    tier: str = ""
    crowded: bool = False
    problem: str = ""
    flavors: tuple[str, ...] = ()  # Admission adds these.
    by_rules: bool = False
    slices: str = ""  # In words. Only whole slices count as fitting.
    advice: str = ""  # Sentences on what is in the way, where that is more than room.
    standing: str = ""  # Admission adds why a SharedQueue does not reclaim what is lacking.
    by_tiles: bool = False  # There is room enough, but not as whole tiles where they are needed.
    by_earmarks: bool = False  # The gang would fit, but for room that is booked for others.

    @property
    def kind(self) -> Obstacle:
        return Obstacle.ROOM

    @property
    def out_of_service(self) -> int:
        return self.excluded.get(CLOSED, 0) + self.excluded.get(CORDONED, 0)

    @property
    def awaits_nodes(self) -> bool:
        """Whether it needs the nodes that are out of service, and they would do if like the others.

        Where they lie is not known, so they are not counted on to fill a domain or a tile.
        """
        lacking = self.needed - self.fitting_if_idle
        if lacking <= 0 or self.problem or not self.out_of_service:
            return False
        if self.matching_nodes and (self.tier or self.slices or self.by_tiles or self.crowded):
            return False
        return self.fitting_if_idle * self.out_of_service >= lacking * self.matching_nodes

    def explain(self) -> str:
        flavors = f" on flavor {' + '.join(self.flavors)}" if self.flavors else ""
        if self.problem:
            return f"Pod set {self.pod_set} can't be placed{flavors}: {self.problem}."
        where = f" inside one {self.tier}" if self.tier else ""
        where += f", in slices of {self.slices}," if self.slices else ""
        where = (where + flavors).rstrip(",")
        best = "the best one has" if self.tier else "there is"
        beside = " beside the gang's other pods" if self.crowded else ""
        is_short = self.scarce_resource and self.matching_nodes and not self.by_tiles
        scarce = f" ({self.scarce_resource} is short)" if is_short else ""
        others = ", ".join(f"{count} {cause}" for cause, count in sorted(self.excluded.items()))
        numbers = (
            f"Pod set {self.pod_set} needs room for {self.needed} x "
            f"({describe_resources(self.requests)}){where}; {best} room for "
            f"{self.fitting}{beside}{scarce}. Matching nodes: {self.matching_nodes}"
            f"{f' (others: {others})' if others else ''}."
        )
        if self.advice and self.crowded:
            # The set that was squeezed out is seldom the one to blame.
            return f"{self.advice} {numbers} {self.standing}".rstrip()
        return f"{numbers} {self.advice or self._change()} {self.standing}".rstrip()

    def _change(self) -> str:
        if self.fitting_if_idle < self.needed:
            hold = "can't hold the whole gang" if self.crowded else f"hold {self.fitting_if_idle}"
            change = "add nodes"
            if self.awaits_nodes:
                change = "reopen or uncordon the others,"
            return f"Even idle, they {hold}: {change} or ask for less."
        if self.by_earmarks:
            return "It would fit, but for room that is booked for another workload."
        if self.by_rules and not self.scarce_resource:
            return "The pods or volumes that its rules name must change, or the rules."
        return f"Room for {self.needed - self.fitting} more must come free."


Reason = Blocked | QuotaShort | NoRoom
