"""Slots that come and go on request: spare ones, and those whose pods have succeeded."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice

from gangyard_placement.core.holds import Hold, Slot, slot_id
from gangyard_placement.core.inspection import Inspector
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.roster import Roster


class Resizer:
    def __init__(
        self, ledger: Ledger, roster: Roster, inspector: Inspector, repairs: Repairs, news: News
    ) -> None:
        self.shrinking: dict[Hold, None] = {}
        self._emptying: dict[str, set[tuple[Hold, Slot]]] = {}
        self._ledger, self._roster, self._inspector = ledger, roster, inspector
        self._repairs, self._news = repairs, news

    def grow(self, hold: Hold, more: Mapping[str, int]) -> None:
        if hold.missing or hold.id in self._news.doomed:
            return
        wanted: list[Slot] = []
        for name, pod_set in hold.pod_sets.items():
            most = pod_set.count + pod_set.spare
            needed = hold.counts.get(name, most) - len(hold.ranks(name))
            spare = (Slot(name, rank) for rank in range(pod_set.count, most))
            ended = hold.dropped | hold.shedding
            empty = [slot for slot in spare if not hold.node_of(slot) and slot not in ended]
            wanted += empty[: max(0, min(more.get(name, 0), needed))]
        if wanted:
            self._repairs.fill(hold, wanted)

    def shed(self, hold: Hold, slot: Slot) -> None:
        """A slot that it doesn't have, as it was lost meanwhile, counts as vacated."""
        self._news.forget(slot_id(hold, slot))
        hold.shedding.add(slot)
        if hold.has_pods:
            if occupant := self._roster.pod_in(hold, slot):
                self._roster.dismiss(occupant, "It is a spare pod, and its room is needed.")
            else:
                self._roster.unseat(hold, (slot,))
            self._report_or_await(hold, slot)

    def release(self, hold: Hold, slots: Collection[Slot]) -> None:
        for slot in slots:
            self._news.forget(slot_id(hold, slot))
        hold.shedding.difference_update(slots)
        if given := [slot for slot in slots if hold.node_of(slot)]:
            self._repairs.clear(hold, given)

    def forget(self, hold: Hold) -> None:
        self.shrinking.pop(hold, None)
        hold.shedding.clear()

    def report_vacated(self, nodes: Iterable[str]) -> None:
        """Call with the nodes that have changed, or whose pods have."""
        for node in nodes:
            for hold, slot in self._emptying.pop(node, ()):
                if slot in hold.shedding and slot_id(hold, slot) not in self._news.vacant:
                    self._report_or_await(hold, slot)

    def _report_or_await(self, hold: Hold, slot: Slot) -> None:
        # A pod on a dead node may terminate for ever. It stays charged by itself.
        if not self._roster.pod_in(hold, slot) or self._inspector.unfitness(hold, slot):
            self._news.vacated(slot_id(hold, slot))
        else:
            self._emptying.setdefault(hold.node_of(slot), set()).add((hold, slot))

    def drop_surplus(self) -> set[str]:
        """Frees slots that no pod has, and returns their nodes. More go when their pods do."""
        relieved = set()
        for hold in self.shrinking:
            missing = len(hold.missing)
            for pod_set in filter(hold.surplus, hold.counts):
                for slot in self._expendable(hold, pod_set):
                    node = hold.node_of(slot)
                    hold.drop(slot, self._ledger)
                    relieved.add(node)
                    if node in self._inspector.doubtful and not self._inspector.overbooking(node):
                        self._inspector.doubtful.remove(node)
                self._roster.follow(hold)
            if len(hold.missing) < missing:
                self._news.repairing(hold)
                self._repairs.worth_trying = True
        self.shrinking.clear()
        return relieved - {""}

    def _expendable(self, hold: Hold, pod_set: str) -> Iterator[Slot]:
        """Each is to be dropped before the next is asked for."""
        slots = self._roster.slots_for(hold, pod_set)
        empty = [Slot(pod_set, rank) for rank in (slots.free if slots else hold.ranks(pod_set))]
        empty = sorted([*empty, *(s for s in hold.missing if s.pod_set == pod_set)], reverse=True)
        lost = (s for s in empty if s in hold.missing or self._inspector.unfitness(hold, s))
        doubtful = (s for s in empty if hold.node_of(s) in self._inspector.doubtful)
        # A client relies on keeping its lowest ranks.
        ordered = chain(lost, doubtful, empty) if hold.has_pods else empty
        return islice((s for s in ordered if s not in hold.dropped), hold.surplus(pod_set))
