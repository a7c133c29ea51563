"""What admission has yet to hear."""

from gangyard.model.placement import CapacityChange, Damage, ReservationId
from gangyard.model.resources import Resources
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.ledger import Ledger


class News:
    """`damage` lasts until the reservation's release or the next sync, and is told once."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self.revision = 0
        self.damage: dict[ReservationId, Damage] = {}
        self._cluster = cluster
        self._ledger = ledger
        self._untold: set[ReservationId] = set()
        self._gainers: set[str] = set()
        self._reshaped = False

    def gained(self, nodes: set[str]) -> None:
        if nodes:
            self._gainers |= nodes
            self.revision += 1

    def reshaped(self) -> None:
        self._reshaped = True
        self.revision += 1

    def damaged(self, reservation: ReservationId, message: str) -> None:
        if reservation not in self.damage:
            self.damage[reservation] = Damage(reservation, message)
            self._untold.add(reservation)

    def forget(self, reservation: ReservationId) -> None:
        self.damage.pop(reservation, None)
        self._untold.discard(reservation)

    def pending(self) -> bool:
        return bool(self._gainers or self._reshaped or self._untold)

    def take(self) -> CapacityChange:
        change = CapacityChange(
            self.revision,
            self._largest_free(),
            self._reshaped,
            self._cluster.tree_names,
            tuple(self.damage[reservation] for reservation in sorted(self._untold)),
        )
        self._gainers, self._untold, self._reshaped = set(), set(), False
        return change

    def overview(self) -> CapacityChange:
        """For a watcher that may have missed anything."""
        damaged = tuple(self.damage[reservation] for reservation in sorted(self.damage))
        return CapacityChange(self.revision, None, True, self._cluster.tree_names, damaged)

    def _largest_free(self) -> Resources | None:
        nodes = [node for name in self._gainers if (node := self._cluster.nodes.get(name))]
        largest: Resources = {}
        used = self._ledger.used
        for node in nodes:
            for resource, amount in node.allocatable.items():
                free = amount - used[resource].get(node.name, 0)
                largest[resource] = max(free, largest.get(resource, 0))
        return largest if nodes else None
