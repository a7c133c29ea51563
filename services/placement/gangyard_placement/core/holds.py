"""A reservation as placement keeps it."""

from collections import Counter
from collections.abc import Collection, Iterable
from types import TracebackType

from gangyard.model.placement import Assignment, Gang, ReservationId
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.shapes import demand_of


class Hold:
    """`load` has, for each pod set, what one pod takes and the number of pods on each node.

    `replaces` names the reservations whose pods it waits for, if they are in its way.
    """

    __slots__ = ("assignment", "committed", "gang", "load", "replaces")

    def __init__(
        self,
        gang: Gang,
        assignment: Assignment,
        replaces: Collection[ReservationId],
        committed: bool = False,
    ) -> None:
        self.gang = gang
        self.assignment = assignment
        self.replaces = replaces
        self.committed = committed
        self.load = [
            (demand_of(pod_set.requests), Counter(assignment.get(pod_set.name, ())))
            for pod_set in gang.pod_sets
        ]

    def nodes(self) -> set[str]:
        return {node for _, pods_on in self.load for node in pods_on}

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
