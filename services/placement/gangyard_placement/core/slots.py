"""Matches the pods that claim a pod set with the slots that its reservation has."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import partial

from sortedcontainers import SortedSet

from gangyard.model.resources import Resources
from gangyard_placement.core.holds import Hold
from gangyard_placement.core.pods import Claim, Pod
from gangyard_placement.core.shapes import demand_of


@dataclass(slots=True, eq=False)
class Occupant:
    """`node` is where the pod is bound or being bound, and `rank` its slot, if it has one.

    `charged` is what it costs that node beyond its slot.
    """

    pod: Pod
    node: str = ""
    rank: int | None = None
    charged: Resources = field(default_factory=dict)


class Slots:
    """Exists while any pod makes the claim. Without a `hold`, there are no slots to give."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.members: dict[str, Occupant] = {}
        self.open(None)

    def open(self, hold: Hold | None) -> None:
        """Starts afresh, with every slot free."""
        pod_sets = (
            hold.gang.pod_sets if hold and hold.gang.namespace == self.claim.namespace else ()
        )
        pod_set = next((s for s in pod_sets if s.name == self.claim.pod_set), None)
        self.hold = hold if pod_set else None
        self.admitted = demand_of(pod_set.requests) if pod_set else {}
        self.nodes = self.hold.assignment.get(self.claim.pod_set, ()) if self.hold else ()
        self.free = SortedSet(self.hold.ranks(self.claim.pod_set) if self.hold else ())
        self._rank_label = pod_set.rank_label if pod_set else ""
        self._ranks_on: dict[str, list[int]] = {}
        for rank, node in enumerate(self.nodes):
            self._ranks_on.setdefault(node, []).append(rank)
        self._bound: dict[str, Occupant] = {}
        self._unbound: dict[str, Occupant] = {}
        for occupant in self.members.values():
            occupant.rank = None
            self.join(occupant)

    def join(self, occupant: Occupant) -> None:
        self.members[occupant.pod.uid] = occupant
        (self._bound if occupant.node else self._unbound)[occupant.pod.uid] = occupant

    def leave(self, occupant: Occupant) -> None:
        for group in (self.members, self._bound, self._unbound):
            group.pop(occupant.pod.uid, None)
        if occupant.rank is not None:
            self.free.add(occupant.rank)
            occupant.rank = None

    def seat_bound(self) -> Iterator[Occupant]:
        """Gives pods that have a node a slot on it."""
        return self._seat(self._bound)

    def seat_unbound(self, last_resorts: Container[str]) -> Iterator[Occupant]:
        if last_resorts:
            yield from self._seat(self._unbound, last_resorts)
        yield from self._seat(self._unbound)

    def _seat(
        self, standing: dict[str, Occupant], avoid: Container[str] = ()
    ) -> Iterator[Occupant]:
        # Pods that name a rank go first, so that no other pod takes it from them.
        for choose in (self._own_rank, partial(self._lowest_rank, avoid=avoid)):
            if not self.free:
                return
            for occupant in sorted(standing.values(), key=lambda occupant: occupant.pod.name):
                if (rank := choose(occupant)) is not None and self.nodes[rank] not in avoid:
                    self.free.remove(rank)
                    occupant.rank = rank
                    yield standing.pop(occupant.pod.uid)

    def _own_rank(self, occupant: Occupant) -> int | None:
        text = occupant.pod.labels.get(self._rank_label, "")
        rank = int(text) if text.isdecimal() else -1
        return rank if rank in self.free and occupant.node in ("", self.nodes[rank]) else None

    def _lowest_rank(self, occupant: Occupant, avoid: Container[str]) -> int | None:
        ranks = self._ranks_on.get(occupant.node, ()) if occupant.node else self.free
        return next((r for r in ranks if r in self.free and self.nodes[r] not in avoid), None)
