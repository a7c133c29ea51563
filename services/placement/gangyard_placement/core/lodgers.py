"""The pods that another scheduler has bound for a workload whose reservation has no slots."""

from collections.abc import Collection

from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.placement import Gang, ReservationId
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.occupancy import Occupant

# A Job waits up to 6 minutes before it replaces a pod.
VACANCY_TICKS = 28

# A namespace, and the name of a workload or the UID of a job.
_Tie = tuple[str, str]


class Lodgers:
    """What goes when such a reservation ends. Valid until the next pod event."""

    __slots__ = ("_occupants", "id", "load")

    def __init__(self, name: ReservationId, occupants: Collection[Occupant]) -> None:
        self.id = name
        self._occupants = occupants
        self.load = [(each.charged, {each.node: 1}) for each in occupants]

    def charge(self, ledger: Ledger, sign: int = 1) -> None:
        for occupant in self._occupants:
            occupant.left_out -= sign
            if occupant.left_out != (sign < 0):
                continue  # Two reservations may name one pod.
            pod, node = occupant.pod, occupant.node
            ledger.charge(occupant.charged, {node: 1}, sign)
            ledger.census.count_pod(pod.uid, sign > 0)
            if sign > 0:
                ledger.interiors.put_pod(pod.uid, node, pod.requests, pod.presence, None)
            else:
                ledger.interiors.remove_pod(pod.uid)


class Lodgings:
    """`vacancies` are pods that have gone, and stay charged for so many ticks.

    Their replacements can run on no other node, so the room must not go to another gang.
    """

    def __init__(self) -> None:
        self.vacancies: dict[Occupant, int] = {}
        self._pods: dict[_Tie, dict[Occupant, None]] = {}
        self._ties: dict[Occupant, tuple[_Tie, ...]] = {}
        self._hosts: dict[_Tie, set[ReservationId]] = {}

    def note(self, occupant: Occupant) -> None:
        """Call when its pod, node or slot has changed."""
        pod = occupant.pod
        if occupant.rank is not None or not pod.node:
            self.forget(occupant)
            return
        ties = tuple((pod.namespace, each) for each in {pod.uid, pod.group, *pod.owners} if each)
        if set(ties) != set(self._ties.get(occupant, ())):
            self.forget(occupant)
            self._ties[occupant] = ties
            for tie in ties:
                self._pods.setdefault(tie, {})[occupant] = None

    def forget(self, occupant: Occupant) -> None:
        self.vacancies.pop(occupant, None)
        for tie in self._ties.pop(occupant, ()):
            del self._pods[tie][occupant]
            if not self._pods[tie]:
                del self._pods[tie]

    def host(self, gang: Gang, exists: bool) -> None:
        """Call when a reservation has begun or ended."""
        for tie in () if gang.pod_sets and (exists or not self._hosts) else _ties_of(gang):
            if exists:
                self._hosts.setdefault(tie, set()).add(gang.id)
            elif hosts := self._hosts.get(tie):
                hosts.discard(gang.id)
                if not hosts:
                    del self._hosts[tie]

    def hosts_of(self, occupant: Occupant) -> set[ReservationId]:
        ties = self._ties.get(occupant, ())
        return {name for tie in ties for name in self._hosts.get(tie, ())}

    def of(self, gang: Gang) -> Lodgers:
        found = {each: None for tie in _ties_of(gang) for each in self._pods.get(tie, ())}
        return Lodgers(gang.id, found)

    def vacancy_for(self, successor: Occupant) -> Occupant | None:
        place = successor.pod.namespace, successor.pod.group, successor.node
        alike = (e for e in self.vacancies if (e.pod.namespace, e.pod.group, e.node) == place)
        return next(alike, None)


def _ties_of(gang: Gang) -> list[_Tie]:
    return [(gang.namespace, each) for each in (gang.name, gang.labels.get(JOB_UID_LABEL)) if each]
