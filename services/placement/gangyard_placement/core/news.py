"""What admission has yet to hear."""

from gangyard.model.placement import CapacityChange, Damage, ReservationId
from gangyard.model.resources import Resources
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.holds import Hold, whole_id
from gangyard_placement.core.ledger import Ledger


class News:
    """Each thing is told once, and is in the overview for as long as it stands.

    A `doomed` reservation stays so until its release or the next sync. `repairs` stand until the
    gang is whole and confirmed, and `vacant` slots until they are released.
    """

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self.revision = 0
        self.doomed: dict[ReservationId, str] = {}
        self.repairs: dict[ReservationId, tuple[Hold, str]] = {}
        self.vacant: set[ReservationId] = set()
        self._cluster = cluster
        self._ledger = ledger
        self._untold: set[ReservationId] = set()
        self._untold_vacant: set[ReservationId] = set()
        self._gainers: set[str] = set()
        self._reshaped = self._loosened = False

    def gained(self, nodes: set[str]) -> None:
        if nodes:
            self._gainers |= nodes
            self.revision += 1

    def reshaped(self) -> None:
        self._reshaped = True
        self.revision += 1

    def loosened(self) -> None:
        self._loosened = True
        self.revision += 1

    def doom(self, reservation: ReservationId, message: str) -> None:
        if reservation not in self.doomed:
            self.repairs.pop(reservation, None)
            self.doomed[reservation] = message
            self._untold.add(reservation)

    def repairing(self, hold: Hold, message: str = "") -> None:
        """Without a message, a further step of the same repair."""
        if hold.id not in self.doomed:
            _, earlier = self.repairs.get(hold.id, (hold, "it has lost pods"))
            self.repairs[hold.id] = hold, message or earlier
            self._untold.add(hold.id)
            self.revision += 1

    def repaired(self, reservation: ReservationId) -> None:
        if reservation not in self._untold:
            self.repairs.pop(reservation, None)

    def vacated(self, slot: ReservationId) -> None:
        self.vacant.add(slot)
        self._untold_vacant.add(slot)

    def forget(self, name: ReservationId) -> None:
        """A reservation or a spare slot has ended."""
        self.doomed.pop(name, None)
        self.repairs.pop(name, None)
        self._untold.discard(name)
        if self.vacant:
            ended = {name} if name.pod_set else {v for v in self.vacant if whole_id(v) == name}
            self.vacant -= ended
            self._untold_vacant -= ended

    def pending(self) -> bool:
        untold = self._untold or self._untold_vacant
        return bool(self._gainers or self._reshaped or self._loosened or untold)

    def take(self) -> CapacityChange:
        untold, vacant = self._untold, self._untold_vacant
        change = CapacityChange(
            self.revision,
            self._largest_free(),
            self._reshaped,
            self._cluster.tree_names,
            tuple(map(self._damage, sorted(untold))) if untold else (),
            self._loosened,
            tuple(sorted(vacant)) if vacant else (),
            self._cluster.total if self._reshaped else {},
        )
        self._gainers, self._untold, self._untold_vacant = set(), set(), set()
        self._reshaped = self._loosened = False
        return change

    def overview(self) -> CapacityChange:
        """For a watcher that may have missed anything."""
        return CapacityChange(
            self.revision,
            reshaped=True,
            trees=self._cluster.tree_names,
            damaged=tuple(map(self._damage, sorted([*self.doomed, *self.repairs]))),
            vacated=tuple(sorted(self.vacant)),
            total=self._cluster.total,
        )

    def _damage(self, reservation: ReservationId) -> Damage:
        if reservation in self.doomed:
            return Damage(reservation, self.doomed[reservation])
        hold, message = self.repairs[reservation]
        return Damage(reservation, message, hold.placed, len(hold.missing))

    def _largest_free(self) -> Resources | None:
        nodes = list(filter(None, map(self._cluster.nodes.get, self._gainers)))
        largest: Resources = {}
        used = self._ledger.used
        for node in nodes:
            for resource, amount in node.allocatable.items():
                free = amount - used[resource].get(node.name, 0)
                if free > largest.setdefault(resource, 0):
                    largest[resource] = free
        return largest if nodes else None
