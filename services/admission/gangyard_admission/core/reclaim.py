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


class _Candidate(NamedTuple):
    """`branch` leads from its queue to just below the ancestor that it shares with the preemptor.

    It may go only while all of that borrows.
    """

    entry: Entry
    ground: PreemptionGround
    branch: tuple[QuotaNode, ...] = ()
    entitled: bool = False  # The preemptor's side of that ancestor stays within its quota.

    @property
    def allows_borrowing(self) -> bool:
        return self.entitled or self.ground is not PreemptionGround.RECLAIM


@dataclass(slots=True)
class _ClassicalSweep:
    need: Need
    candidates: list[_Candidate]
    may_borrow: bool

    def run(
        self, trial: books.Trial, among: Container[Entry] | None = None
    ) -> Iterator[tuple[Entry, PreemptionGround]]:
        for candidate in self.candidates:
            if (among is None or candidate.entry in among) and self._may_go(candidate, trial):
                trial.lift(candidate.entry)
                yield candidate.entry, candidate.ground

    def eligible(self, trial: books.Trial) -> list[Entry]:
        return [c.entry for c in self.candidates if self._may_go(c, trial)]

    def permits_borrowing(self, victims: Container[Entry]) -> bool:
        return self.may_borrow or all(
            c.allows_borrowing for c in self.candidates if c.entry in victims
        )

    def _may_go(self, candidate: _Candidate, trial: books.Trial) -> bool:
        return (
            candidate.entry not in trial.lifted
            and (candidate.allows_borrowing or not self.may_borrow)
            and all(node.borrows(self.need.contested) for node in candidate.branch)
        )


def classical_sweeps(need: Need) -> list[Sweep]:
    queue, rights = need.queue, need.rights
    foreign = list(_foreign_candidates(need)) if rights.reclaim is not VictimRule.NEVER else []
    own = [_Candidate(entry, PreemptionGround.IN_QUEUE) for entry in need.candidates_in(queue)]
    if not (foreign or own):
        return []
    candidates = sorted(
        foreign + own,
        key=lambda c: (loss_of(c.entry), not c.entitled, need.preference(c.entry)),
    )
    at_nominal = any(queue.used[pool] >= queue.total[pool] for pool in need.contested)
    if not foreign or (at_nominal and not rights.while_borrowing):
        borrowing = [True]
    elif rights.while_borrowing or any(candidate.entitled for candidate in foreign):
        borrowing = [True, False]
    else:
        borrowing = [False, True]
    return [_ClassicalSweep(need, candidates, may_borrow) for may_borrow in borrowing]


def _foreign_candidates(need: Need) -> Iterator[_Candidate]:
    holder = need.queue.lowest_holder(need.usage)
    entitled = False
    for side in need.queue.path():
        entitled = entitled or side is holder
        for sibling in side.parent.children if side.parent else ():
            if sibling is not side:
                for queue, branch in _borrowers(sibling, (), need):
                    for entry in need.candidates_in(queue):
                        yield _Candidate(entry, _ground(need, entry, entitled), branch, entitled)


def _borrowers(
    node: QuotaNode, above: tuple[QuotaNode, ...], need: Need
) -> Iterator[tuple[Queue, tuple[QuotaNode, ...]]]:
    if node.borrows(need.contested):
        if isinstance(node, Queue):
            yield node, (node, *above)
        for child in node.children:
            yield from _borrowers(child, (node, *above), need)


def _ground(need: Need, victim: Entry, entitled: bool) -> PreemptionGround:
    ceiling = need.rights.while_borrowing_max_priority
    outranked = victim.priority < need.entry.priority and (
        ceiling is None or victim.priority <= ceiling
    )
    if need.rights.while_borrowing and outranked and not entitled:
        return PreemptionGround.RECLAIM_WHILE_BORROWING
    return PreemptionGround.RECLAIM
