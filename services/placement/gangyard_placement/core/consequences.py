"""What follows from a call or an event: lost slots, repairs, binds and news of free room."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from gangyard_placement.core.allocations import Allocations
from gangyard_placement.core.binder import Binder
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.holds import Hold, Slot
from gangyard_placement.core.inspection import Inspector
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.resizing import Resizer
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.straying import slots_astray


@dataclass
class Consequences:
    cluster: Cluster
    ledger: Ledger
    roster: Roster
    allocations: Allocations
    inspector: Inspector
    repairs: Repairs
    resizer: Resizer
    binder: Binder
    news: News
    binds_pods: bool
    postpones_repairs: bool = False
    owes_repairs: bool = False

    def settle(self, suspects: Collection[str] = ()) -> None:
        """Draws all consequences, so that the next call sees only room that no repair can use."""
        roster, resizer = self.roster, self.resizer
        disturbed: set[str] = set()
        while suspects or roster.stirred_nodes or roster.stirred_slots or resizer.shrinking:
            roster.seat_bound()
            for slots in roster.stirred_slots.values():
                if slots.hold and (slots.hold.counts or slots.hold.oversized):
                    resizer.shrinking[slots.hold] = None
            self.gained(self.allocations.recount(roster.stirred_nodes))
            self.gained(resizer.drop_surplus())
            self._inspect({*suspects, *filter(self.inspector.is_troubled, roster.stirred_nodes)})
            nodes, claims = roster.stirred_nodes, list(roster.stirred_slots.values())
            roster.stirred_nodes, roster.stirred_slots, suspects = set(), {}, ()
            disturbed |= nodes
            self.binder.bind(nodes, claims)
        if relieved := roster.occupancy.take_relieved():
            self.gained(relieved)
        if disturbed:
            resizer.report_vacated(disturbed)
        if self.repairs.queue:
            if self.postpones_repairs and self.repairs.worth_trying:
                self.owes_repairs = True
                return
            self.repairs.mend()
        if roster.stirred_slots or roster.stirred_nodes:
            self.settle()
        elif self.ledger.census.take_loosened():
            self.news.loosened()
            if self.repairs.queue:
                self.repairs.worth_trying = True
                self.settle()

    def gained(self, nodes: set[str]) -> None:
        self.news.gained(nodes)
        self.roster.stirred_nodes |= self.binder.awaited(nodes)
        self.repairs.worth_trying |= bool(nodes)

    def find_astray(self, holds: Iterable[Hold]) -> set[str]:
        """Returns their nodes. A client may be running in any slot, so its gang stays put."""
        nodes: set[str] = set()
        for hold in holds if self.binds_pods else ():
            if hold.has_pods:
                hold.astray = slots_astray(self.cluster, self.roster, hold)
                nodes.update(map(hold.node_of, hold.astray))
        return nodes

    def unfit_node(self, hold: Hold, slot: Slot) -> set[str]:
        return {hold.node_of(slot)} if self.inspector.unfitness(hold, slot) else set()

    def _inspect(self, nodes: set[str]) -> None:
        if not nodes:
            return
        holds = self.inspector.holds_on(nodes)
        waiting = list(self.repairs.queue)
        for hold in holds:
            if causes := dict(self.inspector.losses(hold, nodes, holds)):
                self.repairs.lose(hold, causes)
        # Of gangs that are damaged together, the oldest is repaired first.
        queue = self.repairs.queue
        for hold in reversed(holds):
            if hold.id in queue and hold.id not in waiting:
                queue[hold.id] = queue.pop(hold.id)
