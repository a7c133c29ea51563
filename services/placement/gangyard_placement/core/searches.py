"""Sets up the search for a gang among the reservations, and answers questions with it."""

from collections.abc import Mapping, Sequence
from itertools import chain, filterfalse

from gangyard.model.placement import (
    Earmark,
    Fits,
    Gang,
    ReservationId,
    WhatIf,
)
from gangyard.model.reasons import NoRoom
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.earmarks import Clearance
from gangyard_placement.core.gangs import GangSearch
from gangyard_placement.core.holds import Hold, Portion, Slot, whole_id
from gangyard_placement.core.leaving_out import LeavingOut
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.loads import FEW
from gangyard_placement.core.news import News
from gangyard_placement.core.resizing import next_ranks
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.victims import find_repair_victims, find_victims


class Searches:
    """Changes nothing."""

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        holds: Mapping[ReservationId, Hold],
        roster: Roster,
        news: News,
    ) -> None:
        self._cluster, self._ledger, self._holds = cluster, ledger, holds
        self._roster, self._news = roster, news

    def search(self, gang: Gang) -> GangSearch:
        return GangSearch(self._cluster, gang, None, self.clearance(gang, gang.keep_clear))

    def clearance(self, gang: Gang, earmarks: tuple[Earmark, ...]) -> Clearance | None:
        if not earmarks:
            return None
        return Clearance(self._cluster, self._ledger, self._holds, gang, earmarks)

    def what_if(self, call: WhatIf) -> Fits | NoRoom:
        if hold := self._holds.get(call.gang.id):
            empty = sorted(chain(hold.missing, *next_ranks(hold, call.more).values()))
            return self._what_if_filled(hold, empty, call) if empty else Fits(hold.assignment)
        candidates = self.portions(call.candidates, but=call.gone)
        search = self.search(call.gang)
        with LeavingOut(self._ledger, self.portions(call.gone), [search]):
            return find_victims(search, self._ledger, candidates, self._news.revision)

    def _what_if_filled(self, hold: Hold, empty: list[Slot], call: WhatIf) -> Fits | NoRoom:
        gone = self.portions(call.gone, but=[hold.id])
        candidates = self.portions(call.candidates, but=[hold.id, *call.gone])
        # A repair heeds no earmark, so neither does the question about one.
        clearance = None if hold.missing else self.clearance(hold.gang, call.gang.keep_clear)
        search = GangSearch(self._cluster, hold.gang, hold.homes, clearance)
        hold.former.lift(self._ledger)
        try:
            return find_repair_victims(
                search, self._ledger, hold, empty, gone, candidates, self._news.revision
            )
        finally:
            hold.former.recharge(hold, self._ledger)

    def portions(
        self, ids: Sequence[ReservationId], but: Sequence[ReservationId] = ()
    ) -> Sequence[Portion]:
        if len(ids) > FEW:
            footprints = self._ledger.footprints(self._cluster.table)
            return footprints.series(ids, but, self._portion, self._holds)
        names = dict.fromkeys(filterfalse(set(but).__contains__, ids) if but else ids)
        return list(filter(None, map(self._portion, names)))

    def _portion(self, name: ReservationId) -> Portion | None:
        if (hold := self._holds.get(name) or self._holds.get(whole_id(name))) is None:
            return None
        if hold.pod_sets or name.pod_set:
            return hold.portion(name)
        return self._roster.lodgings.of(hold.gang)
