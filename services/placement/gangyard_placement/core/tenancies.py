"""Which reservations may have slots on a node, so that a node's event needn't visit them all."""

from collections.abc import Iterable
from itertools import count

from gangyard.model.placement import ReservationId


class Tenancies:
    """A node that a reservation has left still lists it, until the reservation ends."""

    def __init__(self) -> None:
        self._serials = count()
        self._known: dict[ReservationId, tuple[int, set[str]]] = {}
        self._on: dict[str, dict[int, ReservationId]] = {}

    def note(self, reservation: ReservationId, nodes: Iterable[str]) -> None:
        serial, noted = self._known.setdefault(reservation, (next(self._serials), set()))
        for node in nodes:
            noted.add(node)
            self._on.setdefault(node, {})[serial] = reservation

    def forget(self, reservation: ReservationId) -> None:
        serial, nodes = self._known.pop(reservation)
        for node in nodes:
            del self._on[node][serial]
            if not self._on[node]:
                del self._on[node]

    def on(self, nodes: Iterable[str]) -> list[ReservationId]:
        """The youngest first."""
        found: dict[int, ReservationId] = {}
        for node in nodes:
            found.update(self._on.get(node, ()))
        return [found[serial] for serial in sorted(found, reverse=True)]
