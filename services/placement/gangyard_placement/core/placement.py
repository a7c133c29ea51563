"""Placement's deterministic core: calls and events in, answers and binds out."""

from collections.abc import Iterable

from gangyard.model.placement import (
    CapacityChange,
    Commit,
    Fits,
    Placed,
    PlacementAnswer,
    PlacementCall,
    Release,
    ReservationId,
    Reserve,
    Shrink,
    Sync,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard.model.topology import TopologyUpdate
from gangyard_placement.core.binder import Binder
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.gangs import GangSearch, Miss
from gangyard_placement.core.holds import Hold, LeavingOut
from gangyard_placement.core.invariants import check_invariants
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.pods import Bind, Pod
from gangyard_placement.core.victims import find_victims


class PlacementCore:
    """Without `binds_pods` a client starts the work, and relies on keeping its lowest ranks."""

    def __init__(self, binds_pods: bool = False) -> None:
        self._binds_pods = binds_pods
        self._cluster = Cluster()
        self._ledger = Ledger()
        self._holds: dict[ReservationId, Hold] = {}
        self._news = News(self._cluster, self._ledger)
        self._binder = Binder(self._cluster.nodes, self._holds, self._ledger, self._news)

    def handle(self, call: PlacementCall) -> PlacementAnswer:
        match call:
            case Reserve():
                return self.reserve(call)
            case Release():
                return self.release(call)
            case Commit():
                self.commit(call)
                return None
            case WhatIf():
                return self.what_if(call)
            case Shrink():
                return self.shrink(call)
            case Sync():
                return self.sync(call)

    def reserve(self, call: Reserve) -> list[Placed | NoRoom]:
        if not call.replacing:
            return self._reserve_each(call)
        with LeavingOut(self._ledger, self._known(call.replacing)):
            return self._reserve_each(call)

    def _reserve_each(self, call: Reserve) -> list[Placed | NoRoom]:
        answers: list[Placed | NoRoom] = []
        room = self._ledger.room(self._cluster.table)
        for gang in call.gangs:
            if gang.id not in self._holds:
                search = GangSearch(self._cluster, gang)
                found = search.place(room)
                if isinstance(found, Miss):
                    answers.append(search.explain(found, self._news.revision))
                    break
                self._begin(Hold(gang, found, call.replacing))
                self._settle()
            answers.append(Placed(self._holds[gang.id].assignment))
        return answers

    def commit(self, call: Commit) -> None:
        for hold in self._known(call.ids):
            hold.committed = True
            self._binder.committed(hold)
        self._settle()

    def release(self, call: Release) -> CapacityChange:
        for hold in self._known(call.ids):
            nodes = hold.nodes()
            # A slot's pod may take over its whole charge, and then nothing is gained yet.
            before = self._ledger.snapshot(nodes) if self._binder.slots else None
            self._end(hold)
            self._news.gained(nodes if before is None else self._ledger.relieved_since(before))
        self._settle()
        return self._news.take()

    def shrink(self, call: Shrink) -> CapacityChange:
        if hold := self._holds.get(call.id):
            hold.shrink(call.counts)
            self._binder.shrunk(hold)
            self._settle()
        return self._news.take()

    def what_if(self, call: WhatIf) -> Fits | NoRoom:
        if hold := self._holds.get(call.gang.id):
            return Fits(hold.assignment)
        gone = set(self._known(call.gone))
        candidates = [hold for hold in self._known(call.candidates) if hold not in gone]
        search = GangSearch(self._cluster, call.gang)
        with LeavingOut(self._ledger, gone):
            return find_victims(search, self._ledger, candidates, self._news.revision)

    def sync(self, call: Sync) -> CapacityChange:
        former = dict(self._holds)
        for ended in former.values():
            self._end(ended)
        reservations = {reservation.gang.id: reservation for reservation in call.reservations}
        everyone = frozenset(reservations)
        for reservation in reservations.values():
            gang, committed = reservation.gang, reservation.committed
            # A sync doesn't say who replaces whom, and any uncommitted gang may be a preemptor.
            unknown = () if committed else everyone
            hold = former.get(gang.id)
            # One that is known keeps its slots: the pods of those that it gave up won't be back.
            if not (hold and hold.is_for(gang, reservation.assignment)):
                hold = Hold(gang, reservation.assignment, unknown)
            hold.committed = committed
            hold.shrink(reservation.counts)
            self._begin(hold)
            self._binder.shrunk(hold)
        self._binder.synced(doubt_overbooked=self._binds_pods)
        self._report_lost_nodes()
        self._settle()
        # The caller may have lost any answer before this one, and the gains that it told of.
        self._news.reshaped()
        return self._news.take()

    def update_topology(self, update: TopologyUpdate) -> None:
        changed, grown, trees_changed = self._cluster.apply(update)
        if changed or trees_changed:
            self._news.reshaped()
        self._news.gained(grown)
        if any(name not in self._cluster.nodes for name in changed):
            self._report_lost_nodes()
        self._binder.nodes_changed(changed)
        self._settle()

    def update_pod(self, pod: Pod) -> None:
        self._binder.put(pod)
        self._settle()

    def remove_pod(self, uid: str) -> None:
        """The pod has finished or is gone."""
        self._binder.remove(uid)
        self._settle()

    def take_binds(self) -> list[Bind]:
        binds, self._binder.binds = self._binder.binds, []
        return binds

    def is_binding(self, uid: str) -> bool:
        """Whether a bind was decided, and no pod event has shown its outcome yet."""
        return self._binder.is_binding(uid)

    def bind_refused(self, uid: str, message: str) -> None:
        """The API server won't have this pod bound, so its gang can't be completed."""
        self._binder.refused(uid, message)
        self._settle()

    def take_capacity_change(self) -> CapacityChange | None:
        """What has happened since the last take, Sync or Release."""
        return self._news.take() if self._news.pending() else None

    def overview(self) -> CapacityChange:
        """A new watcher's first message. Drains nothing."""
        return self._news.overview()

    def check_invariants(self) -> None:
        check_invariants(self._cluster, self._ledger, self._holds, self._binder, self._news.damage)

    def _known(self, ids: Iterable[ReservationId]) -> list[Hold]:
        return list(dict.fromkeys(filter(None, map(self._holds.get, ids))))

    def _begin(self, hold: Hold) -> None:
        self._holds[hold.gang.id] = hold
        hold.charge(self._ledger)
        self._binder.reopen(hold)

    def _end(self, hold: Hold) -> None:
        del self._holds[hold.gang.id]
        hold.charge(self._ledger, -1)
        self._news.forget(hold.gang.id)
        self._binder.reopen(hold)

    def _settle(self) -> None:
        self._news.gained(self._binder.settle())

    def _report_lost_nodes(self) -> None:
        for reservation, hold in self._holds.items():
            if lost := sorted(node for node in hold.nodes() if node not in self._cluster.nodes):
                more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
                self._news.damaged(reservation, f"lost node {lost[0]}{more}")
