"""A reservation as placement keeps it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from types import TracebackType

from gangyard.model.placement import Assignment, Gang, ReservationId
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.shapes import demand_of


class Hold:
    """`load` has, for each pod set, what one pod takes and the number of pods on each node.

    `replaces` names the reservations whose pods it waits for, if they are in its way.
    `counts` has the pods that each shrunk pod set needs, and `dropped` the ranks that it gave up.
    """

    __slots__ = ("assignment", "committed", "counts", "dropped", "gang", "load", "replaces")

    def __init__(
        self,
        gang: Gang,
        assignment: Assignment,
        replaces: Collection[ReservationId],
    ) -> None:
        self.gang = gang
        self.assignment = assignment
        self.replaces = replaces
        self.committed = False
        self.counts: dict[str, int] = {}
        self.dropped: dict[str, set[int]] = {}
        self.load = [
            (demand_of(pod_set.requests), Counter(assignment.get(pod_set.name, ())))
            for pod_set in gang.pod_sets
        ]

    def is_for(self, gang: Gang, assignment: Assignment) -> bool:
        return (self.gang, self.assignment) == (gang, assignment)

    def nodes(self) -> set[str]:
        return {node for _, pods_on in self.load for node in pods_on}

    def ranks(self, pod_set: str) -> list[int]:
        """The slots that it still has."""
        dropped = self.dropped.get(pod_set, ())
        return [r for r in range(len(self.assignment.get(pod_set, ()))) if r not in dropped]

    def shrink(self, counts: Mapping[str, int]) -> None:
        for pod_set, count in counts.items():
            if count < self.counts.get(pod_set, len(self.assignment.get(pod_set, ()))):
                self.counts[pod_set] = count

    def surplus(self, pod_set: str) -> int:
        """How many slots it has yet to give up."""
        if pod_set not in self.counts:
            return 0
        slots = len(self.assignment[pod_set]) - len(self.dropped.get(pod_set, ()))
        return slots - self.counts[pod_set]

    def drop(self, pod_set: str, rank: int, ledger: Ledger) -> None:
        node = self.assignment[pod_set][rank]
        demand, pods_on = self.load[[s.name for s in self.gang.pod_sets].index(pod_set)]
        ledger.charge(demand, {node: 1}, -1)
        pods_on[node] -= 1
        if not pods_on[node]:
            del pods_on[node]
        self.dropped.setdefault(pod_set, set()).add(rank)

    def charge(self, ledger: Ledger, sign: int = 1) -> None:
        for demand, pods_on in self.load:
            ledger.charge(demand, pods_on, sign)


class LeavingOut:
    """Takes reservations off the ledger until the `with` block ends."""

    def __init__(self, ledger: Ledger, holds: Iterable[Hold] = ()) -> None:
        self._ledger = ledger
        self._out: set[Hold] = set()
        self.only(holds)

    def only(self, holds: Iterable[Hold]) -> None:
        wanted = set(holds)
        for hold in wanted ^ self._out:
            hold.charge(self._ledger, -1 if hold in wanted else 1)
        self._out = wanted

    def __enter__(self) -> "LeavingOut":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.only(())
