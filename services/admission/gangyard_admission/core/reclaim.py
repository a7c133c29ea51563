"""Kueue's classical orders of eviction: back from borrowers, then by priority."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import filterfalse

from gangyard.model.queues import VictimRule
from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import QuotaNode
from gangyard_admission.core.victims import Need, Sweep, Victims, loss_of, only_among, stretches


@dataclass(frozen=True, slots=True, eq=False)
class _Footing:
    """Why a candidate may go. `branch` leads from its queue to just below the ancestor that it
    shares with the preemptor, and it may go only while all of that borrows."""

    ground: PreemptionGround
    branch: tuple[QuotaNode, ...] = ()
    entitled: bool = False  # The preemptor's side of that ancestor stays within its quota.

    @property
    def allows_borrowing(self) -> bool:
        return self.entitled or self.ground is not PreemptionGround.RECLAIM


_IN_QUEUE = _Footing(PreemptionGround.IN_QUEUE)


@dataclass(slots=True)
class _ClassicalSweep:
    """`foreign` has the footings of those in `order` that are in other queues."""

    need: Need
    order: list[Entry]
    foreign: dict[Entry, _Footing]
    may_borrow: bool

    def run(self, trial: books.Trial, among: Collection[Entry] | None = None) -> Iterator[Victims]:
        footing_of = self.foreign.get
        offered = only_among(self.order, among)
        for stretch in stretches(filterfalse(trial.lifted.__contains__, offered)):
            # No lost footing comes back, so one that holds after them all has held for each.
            if len(stretch) > 1 and (stretch := self._on_firm_footing(stretch)):
                trial.lift_all(stretch)
                if all(map(self._holds, self._footings(stretch))):
                    yield {entry: footing_of(entry, _IN_QUEUE).ground for entry in stretch}
                    continue
                trial.put_back_all(stretch)
            for entry in stretch:
                if self._holds(footing := footing_of(entry, _IN_QUEUE)):
                    trial.lift(entry)
                    yield {entry: footing.ground}

    def eligible(self, trial: books.Trial) -> list[Entry]:
        return self._on_firm_footing(list(filterfalse(trial.lifted.__contains__, self.order)))

    def permits_borrowing(self, victims: Collection[Entry]) -> bool:
        return self.may_borrow or all(each.allows_borrowing for each in self._footings(victims))

    def _footings(self, entries: Iterable[Entry]) -> set[_Footing]:
        """Of those in other queues."""
        return set(filter(None, map(self.foreign.get, entries))) if self.foreign else set()

    def _on_firm_footing(self, entries: list[Entry]) -> list[Entry]:
        lost = set(filterfalse(self._holds, self._footings(entries)))
        return [each for each in entries if self.foreign.get(each) not in lost] if lost else entries

    def _holds(self, footing: _Footing) -> bool:
        return footing is _IN_QUEUE or (
            (footing.allows_borrowing or not self.may_borrow)
            and all(node.borrows(self.need.contested) for node in footing.branch)
        )


def classical_sweeps(need: Need) -> list[Sweep]:
    queue, rights = need.queue, need.rights
    foreign = _foreign_candidates(need) if rights.reclaim is not VictimRule.NEVER else {}
    if not ((own := need.candidates_in(queue)) or foreign):
        return []
    ordered = need.in_order([*foreign, *own] if foreign else own)
    if is_entitled := any(footing.entitled for footing in set(foreign.values())):
        ordered.sort(key=lambda entry: (loss_of(entry), not foreign.get(entry, _IN_QUEUE).entitled))
    at_nominal = any(queue.used[pool] >= queue.total[pool] for pool in need.contested)
    if not foreign or (at_nominal and not rights.while_borrowing):
        borrowing = [True]
    elif rights.while_borrowing or is_entitled:
        borrowing = [True, False]
    else:
        borrowing = [False, True]
    return [_ClassicalSweep(need, ordered, foreign, may_borrow) for may_borrow in borrowing]


def _foreign_candidates(need: Need) -> dict[Entry, _Footing]:
    found: dict[Entry, _Footing] = {}
    holder = need.queue.lowest_holder(need.usage)
    entitled = False
    for side in need.queue.path():
        entitled = entitled or side is holder
        for sibling in side.parent.children if side.parent else ():
            if sibling is not side:
                for queue, branch in _borrowers(sibling, (), need):
                    entries = need.candidates_in(queue)
                    footing = _Footing(PreemptionGround.RECLAIM, branch, entitled)
                    found |= dict.fromkeys(entries, footing)
                    if need.rights.while_borrowing and not entitled:
                        footing = _Footing(PreemptionGround.RECLAIM_WHILE_BORROWING, branch)
                        found |= {e: footing for e in entries if _yields_to_borrower(need, e)}
    return found


def _borrowers(
    node: QuotaNode, above: tuple[QuotaNode, ...], need: Need
) -> Iterator[tuple[Queue, tuple[QuotaNode, ...]]]:
    if node.borrows(need.contested):
        if isinstance(node, Queue):
            yield node, (node, *above)
        for child in node.children:
            yield from _borrowers(child, (node, *above), need)


def _yields_to_borrower(need: Need, victim: Entry) -> bool:
    ceiling = need.rights.while_borrowing_max_priority
    return victim.priority < need.entry.priority and (ceiling is None or victim.priority <= ceiling)
