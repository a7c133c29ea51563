"""Tells the calls that are sure to be answered soon from those that may take long."""

from collections.abc import Collection, Mapping

from gangyard.model.placement import (
    Commit,
    Gang,
    PlacementCall,
    Release,
    ReservationId,
    Reserve,
    Retire,
    WhatIf,
)
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.holds import Hold
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.rules import GangRules

# Effort is counted in pods. A quick call takes some tens of milliseconds on the largest cluster.
QUICK = 4096
# One pass over all nodes.
_PASS = 16
# Pod sets that are in each other's way are tried in many orders and places.
_FURTHER_SET = QUICK // 2


class Effort:
    """It errs on the safe side. Repairs are left out, since they can be postponed."""

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        holds: Mapping[ReservationId, Hold],
        repairs: Repairs,
    ) -> None:
        self._cluster, self._ledger, self._holds, self._repairs = cluster, ledger, holds, repairs

    def is_quick(self, call: PlacementCall) -> bool:
        match call:
            case Reserve(gangs, replacing):
                return self._of_holds(replacing) + sum(map(self._of_search, gangs)) < QUICK
            case Release() if self._repairs.queue:
                return False  # Its answer is to show only the room that they leave.
            case Commit(ids) | Release(ids) | Retire(ids):
                return self._of_holds(ids) < QUICK
            case WhatIf(gang, gone, ()) if gang.id not in self._holds:
                return self._of_holds(gone) + self._of_search(gang) < QUICK
        return False

    def _of_holds(self, ids: Collection[ReservationId]) -> int:
        effort = len(ids)
        for hold in map(self._holds.get, ids):
            for nodes in hold.assignment.values() if hold else ():
                effort += len(nodes)
        return effort

    def _of_search(self, gang: Gang) -> int:
        ledger = self._ledger
        if gang.affinity or GangRules.of(ledger.census, self._cluster, gang):
            return QUICK
        effort = _FURTHER_SET * len(gang.pod_sets[1:])
        for pod_set in gang.pod_sets:
            tied = pod_set.topology and (pod_set.topology.slices or pod_set.topology.group)
            if tied or pod_set.tiling or ledger.interiors.need_of(pod_set):
                return QUICK
            effort += pod_set.count + _PASS * (1 + len(pod_set.node_affinity))
        for earmark in gang.keep_clear:
            effort += _PASS + sum(map(len, earmark.nodes.values())) + len(earmark.gone)
        return effort
