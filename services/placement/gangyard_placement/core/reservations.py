"""The reservations that there are: how each begins and ends."""

from collections.abc import Collection, Iterable, Iterator

from gangyard.model.placement import (
    Gang,
    Placed,
    Reservation,
    ReservationId,
)
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.holds import Hold, Slot, whole_id
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.resizing import Resizer
from gangyard_placement.core.roster import Roster


class Reservations:
    """Keeps `holds`, which the others only read."""

    def __init__(
        self,
        holds: dict[ReservationId, Hold],
        cluster: Cluster,
        ledger: Ledger,
        roster: Roster,
        repairs: Repairs,
        resizer: Resizer,
        news: News,
        binds_pods: bool,
    ) -> None:
        self._holds, self._cluster, self._ledger, self._roster = holds, cluster, ledger, roster
        self._repairs, self._resizer, self._news = repairs, resizer, news
        self._binds_pods = binds_pods

    def known(self, ids: Iterable[ReservationId]) -> list[Hold]:
        return list(dict.fromkeys(filter(None, map(self._holds.get, ids))))

    def spare_slots(self, ids: Iterable[ReservationId]) -> Iterator[tuple[Hold, Slot]]:
        for name in ids:
            if name.pod_set and (hold := self._holds.get(whole_id(name))):
                slot = Slot(name.pod_set, name.rank)
                if name.pod_set in hold.pod_sets and hold.is_spare(slot):
                    yield hold, slot

    def hold(self, gang: Gang, placed: Placed, replaces: Collection[ReservationId]) -> Hold:
        return Hold(gang, placed, replaces, has_pods=self._binds_pods and not gang.by_client)

    def restore(
        self, reservation: Reservation, former: Hold | None, replaces: Collection[ReservationId]
    ) -> None:
        names = {pod_set.name for pod_set in reservation.gang.pod_sets}
        placed = Placed(
            {name: nodes for name, nodes in reservation.assignment.items() if name in names},
            {name: seats for name, seats in reservation.seats.items() if name in names},
        )
        hold = self.hold(reservation.gang, placed, replaces)
        # The pods of the slots that it gave up won't be back.
        if former and former.pod_sets == hold.pod_sets:
            hold.inherit(former)
        elif former:
            hold.inherit_doubts(former)
        hold.committed = reservation.committed
        hold.shrink(reservation.counts)
        self.begin(hold)
        if reservation.stored is not None:
            hold.doubt(reservation.stored, self._ledger)
        if hold.counts or hold.oversized:
            self._resizer.shrinking[hold] = None

    def begin(self, hold: Hold) -> None:
        self._holds[hold.id] = hold
        self._ledger.tenancies.note(hold.id, hold.nodes())
        hold.homes.learn(hold.gang.pod_sets, hold.assignment, self._cluster.nodes)
        hold.charge(self._ledger)
        self._roster.reopen(hold)

    def end(self, hold: Hold) -> None:
        del self._holds[hold.id]
        self._ledger.tenancies.forget(hold.id)
        hold.charge(self._ledger, -1)
        hold.former.lift(self._ledger)
        self._news.forget(hold.id)
        self._repairs.forget(hold)
        self._resizer.forget(hold)
        self._roster.reopen(hold)
