"""Matches the pods that claim a pod set with the slots that its reservation has."""

from collections.abc import Callable, Container, Iterable, Iterator

from sortedcontainers import SortedSet

from gangyard.model.labels import ANY_OWNER, JOB_UID_LABEL, POD_OWNERS_LABEL, TASK_INDEX
from gangyard.model.resources import describe_resources
from gangyard.model.workloads import PodSet, Ranking
from gangyard_placement.core.holds import Hold, Slot
from gangyard_placement.core.occupancy import Occupant, beyond
from gangyard_placement.core.pods import Claim, Pod
from gangyard_placement.core.shapes import demand_of

_MAX_INDEX_DIGITS = 10
_PLAIN = Ranking()


class Slots:
    """Exists while any pod makes the claim. Without a `hold`, there are no slots to give.

    `free` are the slots without a pod. A pod whose own slot is yet to come takes another only if
    that is `idle`, as its own pod is not to be expected any more.
    """

    def __init__(self, claim: Claim, hold: Hold | None) -> None:
        self.claim = claim
        self.members: dict[str, Occupant] = {}
        self.open(hold)

    def open(self, hold: Hold | None) -> None:
        """Starts afresh, with every slot free."""
        known = hold and hold.gang.namespace == self.claim.namespace and not hold.gang.by_client
        self.pod_set = hold.pod_sets.get(self.claim.pod_set) if hold and known else None
        self.hold = hold if self.pod_set else None
        self.admitted = demand_of(self.pod_set.requests) if self.pod_set else {}
        self._run_size = _run_size(self.pod_set) if self.pod_set else 0
        self.seated: dict[int, Occupant] = {}
        # The hold keeps these, as a pod may come only after the last one has gone.
        self.idle = self.hold.idle.setdefault(self.claim.pod_set, set()) if self.hold else set()
        self._free_at_last_tick: set[int] = set()
        self._bound: dict[str, Occupant] = {}
        self._unbound: dict[str, Occupant] = {}
        self._pinned: dict[str, Occupant] = {}
        self._turned_away: dict[str, str] = {}
        # The unbound pods that have come since all were offered a slot. None if all are due again.
        self._newcomers: dict[str, Occupant] | None = None
        self.follow_hold()
        for occupant in self.members.values():
            occupant.rank = None
            self.join(occupant)

    def follow_hold(self) -> None:
        """Call when slots have come or gone. Those that went must have been vacated."""
        ranks = self.hold.ranks(self.claim.pod_set) if self.hold else []
        self.nodes = self.hold.assignment.get(self.claim.pod_set, ()) if self.hold else ()
        self.free = SortedSet(rank for rank in ranks if rank not in self.seated)
        self.idle.intersection_update(self.free)
        self._ranks_on: dict[str, list[int]] = {}
        for rank in ranks:
            self._ranks_on.setdefault(self.nodes[rank], []).append(rank)
        self.reconsider()

    def reconsider(self) -> None:
        """Call when a pod that got no slot might get one now."""
        self._newcomers = None

    def slot(self, rank: int) -> Slot:
        return Slot(self.claim.pod_set, rank)

    def owns(self, pod: Pod) -> bool:
        return self.hold is not None and not self._objection(self.hold, pod)

    def exclusion(self, hold: Hold | None, pod: Pod) -> str:
        """Why a pod that it doesn't own can have no slot in the reservation that it names."""
        name = self.claim.reservation
        if hold is None:
            return f"Its workload has no reservation {name}."
        if hold.gang.namespace != self.claim.namespace:
            return f"Reservation {name} is not of its namespace."
        if hold.gang.by_client:
            return f"Reservation {name} is for work that a gRPC client runs, and takes no pods."
        if self.pod_set is None:
            return f"Reservation {name} has no pod set {self.claim.pod_set!r}."
        return self._objection(hold, pod)

    def _objection(self, hold: Hold, pod: Pod) -> str:
        job = hold.gang.labels.get(JOB_UID_LABEL)
        # An orphaning delete takes the owner from a pod that was given its slot as the job's own.
        if _is_child(pod, job) or (pod.node and pod.placed):
            return ""
        if job and not (pod.owners and _takes_any(hold)):
            return f"Reservation {hold.id} is for the pods of job {job}, which is not its owner."
        # Nothing tells the gang's own pod from a stray, which must not end the gang.
        if not pod.node and (excess := beyond(demand_of(pod.requests), self.admitted)):
            return f"It asks for {describe_resources(excess)} more than was admitted."
        return "" if pod.node else self._turned_away.get(pod.uid, "")

    def doubts(self, pod: Pod) -> bool:
        """Whether the pod may be a stray, so that its faults are not to count against the gang."""
        hold = self.hold
        return bool(
            hold and _takes_any(hold) and not _is_child(pod, hold.gang.labels.get(JOB_UID_LABEL))
        )

    def turn_away(self, occupant: Occupant, cause: str) -> None:
        """It gives its slot back, and has no other until it changes or the next tick."""
        self.leave(occupant)
        self._turned_away[occupant.pod.uid] = cause
        self.join(occupant)

    def join(self, occupant: Occupant) -> None:
        self.members[occupant.pod.uid] = occupant
        if self.owns(occupant.pod) and not occupant.dismissed:
            uid = occupant.pod.uid
            (self._bound if occupant.node else self._unbound)[uid] = occupant
            if not occupant.node and occupant.pod.pin:
                self._pinned[uid] = occupant
            if not occupant.node and self._newcomers is not None:
                self._newcomers[uid] = occupant

    def leave(self, occupant: Occupant) -> None:
        for group in (
            self.members,
            self._bound,
            self._unbound,
            self._pinned,
            self._newcomers or {},
        ):
            group.pop(occupant.pod.uid, None)
        self._turned_away.pop(occupant.pod.uid, None)
        if occupant.rank is not None:
            del self.seated[occupant.rank]
            self.free.add(occupant.rank)
            occupant.rank = None
            self.reconsider()

    def tick(self) -> None:
        self.idle |= self._free_at_last_tick.intersection(self.free)
        self._free_at_last_tick = set(self.free)
        for occupant in [self.members[uid] for uid in self._turned_away]:
            self.leave(occupant)
            self.join(occupant)
        self.reconsider()

    def seat_bound(self) -> Iterator[Occupant]:
        """Gives pods that have a node a slot on it."""
        return self._seat(self._bound, lambda _: True)

    def seat_unbound(self, last_resorts: Container[str]) -> Iterator[Occupant]:
        hold = self.hold
        assert hold is not None
        standing = self._unbound if self._newcomers is None else self._newcomers
        self._newcomers = {}
        if last_resorts:
            yield from self._seat(
                standing,
                lambda rank: self.nodes[rank] not in last_resorts and hold.is_open(self.slot(rank)),
            )
        yield from self._seat(standing, lambda rank: hold.is_open(self.slot(rank)))

    def stranded(self) -> list[Occupant]:
        """Pods that are pinned to a node where they have no slot, and so could run nowhere else."""
        return list(self._pinned.values())

    def unreserved(self) -> list[Occupant]:
        """Pods that we have bound to a node where they have no slot, and none is about to be free.

        A deposed leader may have confirmed the slot, or a bind has outlived the run that sent it.
        """
        pods = [each for each in self._bound.values() if each.pod.placed and not each.leaving]
        freeing = {each.node for each in self.seated.values() if each.leaving} if pods else ()
        return [each for each in pods if each.node not in freeing]

    def rank_of(self, pod: Pod) -> int:
        """Negative if it has none."""
        if self.pod_set and self._run_size and self.pod_set.ranking:
            return self._rank_in_run(pod, self.pod_set, self.pod_set.ranking)
        return _rank_of(pod.labels, self.pod_set) if self.pod_set else -1

    def _rank_in_run(self, pod: Pod, pod_set: PodSet, ranking: Ranking) -> int:
        """Once groups have finished, the others' numbers no longer say which run is theirs."""
        label, size = ranking.group_label, self._run_size
        if not label or pod_set.count + pod_set.spare == ranking.groups * size:
            return _rank_of(pod.labels, pod_set)
        index = _index(pod.labels, pod_set.rank_label) - ranking.offset
        runs = {each.pod.labels.get(label): rank // size for rank, each in self.seated.items()}
        taken = set(runs.values())
        unused = (rank // size for rank in self.free if rank // size not in taken)
        run = runs.get(pod.labels.get(label), next(unused, -1))
        return run * size + index if run >= 0 and 0 <= index < size else -1

    def _seat(
        self, standing: dict[str, Occupant], usable: Callable[[int], bool]
    ) -> Iterator[Occupant]:
        # Pods that name a rank go first, so that no other pod takes it from them.
        for choose in (self._own_rank, self._lowest_rank):
            if not self.free:
                return
            for occupant in sorted(standing.values(), key=_precedence):
                if (rank := choose(occupant, usable)) is not None:
                    self.free.remove(rank)
                    self.idle.discard(rank)
                    self._free_at_last_tick.discard(rank)
                    self.seated[rank], occupant.rank = occupant, rank
                    for group in (standing, self._unbound, self._pinned):
                        group.pop(occupant.pod.uid, None)
                    yield occupant

    def _own_rank(self, occupant: Occupant, usable: Callable[[int], bool]) -> int | None:
        rank, node = self.rank_of(occupant.pod), occupant.node or occupant.pod.pin
        fits = rank in self.free and node in ("", self.nodes[rank]) and usable(rank)
        return rank if fits else None

    def _lowest_rank(self, occupant: Occupant, usable: Callable[[int], bool]) -> int | None:
        if node := occupant.node or occupant.pod.pin:
            ranks: Iterable[int] = self._ranks_on.get(node, [])
        elif self._run_size and (own := self.rank_of(occupant.pod)) >= 0:
            first = own - own % self._run_size  # Other runs' slots are in other domains.
            ranks = range(first, first + self._run_size)
        else:
            ranks = sorted(self.idle) if self._awaits_own_slot(occupant.pod) else self.free
        return next((rank for rank in ranks if rank in self.free and usable(rank)), None)

    def _awaits_own_slot(self, pod: Pod) -> bool:
        assert self.hold is not None
        assert self.pod_set is not None
        slot = self.slot(self.rank_of(pod))
        if not 0 <= slot.rank < self.pod_set.count + self.pod_set.spare:
            return False
        is_ungranted = slot.rank >= self.pod_set.count and not self.hold.has(slot)
        if is_ungranted and self.pod_set.rank_label == TASK_INDEX:
            return False  # It was made for the slot of a pod that has ended.
        ready = self.hold.has(slot) and self.hold.is_open(slot)
        return not ready and slot not in self.hold.dropped


def _run_size(pod_set: PodSet) -> int:
    """Of the runs of ranks whose pods must keep to their own run's slots; 0 if there are none."""
    if pod_set.rules and pod_set.rules.exclusive:
        return pod_set.rules.exclusive.size
    return pod_set.tiling.unit_pods if pod_set.tiling else 0


def _is_child(pod: Pod, job: str | None) -> bool:
    return job == pod.uid or job in pod.owners


def _takes_any(hold: Hold) -> bool:
    return hold.gang.labels.get(POD_OWNERS_LABEL) == ANY_OWNER


def _precedence(occupant: Occupant) -> tuple[bool, bool, bool, str]:
    """A pod that we have placed is deleted if it gets no slot, and another scheduler's is not."""
    pod = occupant.pod
    return not pod.pin, pod.terminating, not (pod.node and pod.placed), pod.name


def _rank_of(labels: dict[str, str], pod_set: PodSet) -> int:
    ranking = pod_set.ranking or _PLAIN
    index = _index(labels, pod_set.rank_label) - ranking.offset
    if ranking.group_label and index >= 0:
        group = _index(labels, ranking.group_label)
        size = (pod_set.count + pod_set.spare) // max(ranking.groups, 1)
        return group * size + index if group >= 0 and index < size else -1
    return index


def _index(labels: dict[str, str], key: str) -> int:
    text = labels.get(key, "")
    return int(text) if text.isdecimal() and len(text) <= _MAX_INDEX_DIGITS else -(2**40)
