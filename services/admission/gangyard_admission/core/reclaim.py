"""Kueue's classical orders of eviction: back from borrowers, then by priority."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gangyard.model.queues import VictimRule
from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import QuotaNode
from gangyard_admission.core.victims import Need, Sweep, loss_of


class _Footing(NamedTuple):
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
    need: Need
    candidates: dict[Entry, _Footing]
    may_borrow: bool

    def run(
        self, trial: books.Trial, among: Container[Entry] | None = None
    ) -> Iterator[tuple[Entry, PreemptionGround]]:
        for entry, footing in self.candidates.items():
            is_offered = (among is None or entry in among) and entry not in trial.lifted
            if is_offered and self._holds(footing):
                trial.lift(entry)
                yield entry, footing.ground

    def eligible(self, trial: books.Trial) -> list[Entry]:
        firm = set(filter(self._holds, set(self.candidates.values())))
        return [e for e, each in self.candidates.items() if each in firm and e not in trial.lifted]

    def permits_borrowing(self, victims: Container[Entry]) -> bool:
        return self.may_borrow or all(
            each.allows_borrowing for entry, each in self.candidates.items() if entry in victims
        )

    def _holds(self, footing: _Footing) -> bool:
        return footing is _IN_QUEUE or (
            (footing.allows_borrowing or not self.may_borrow)
            and all(node.borrows(self.need.contested) for node in footing.branch)
        )


def classical_sweeps(need: Need) -> list[Sweep]:
    queue, rights = need.queue, need.rights
    foreign = _foreign_candidates(need) if rights.reclaim is not VictimRule.NEVER else {}
    if not (footings := foreign | dict.fromkeys(need.candidates_in(queue), _IN_QUEUE)):
        return []
    ordered = need.in_order(footings)
    if len(entitlements := {footing.entitled for footing in footings.values()}) > 1:
        ordered.sort(key=lambda entry: (loss_of(entry), not footings[entry].entitled))
    candidates = {entry: footings[entry] for entry in ordered}
    at_nominal = any(queue.used[pool] >= queue.total[pool] for pool in need.contested)
    if not foreign or (at_nominal and not rights.while_borrowing):
        borrowing = [True]
    elif rights.while_borrowing or any(entitlements):
        borrowing = [True, False]
    else:
        borrowing = [False, True]
    return [_ClassicalSweep(need, candidates, may_borrow) for may_borrow in borrowing]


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
