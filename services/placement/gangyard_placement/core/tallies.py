"""Running counts of the pods that would fit, as reservations are left out and put back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gangyard_placement.core.conditions import Condition, conditions
from gangyard_placement.core.earmarks import Clearance, Future
from gangyard_placement.core.holds import Portion
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.nodes import Ints, NodeTable
from gangyard_placement.core.shapes import MOST_PODS, Part


@dataclass(slots=True)
class _Later:
    """What an earmarked node will have to spare of a resource, of which a pod takes `amount`."""

    future: Future
    resource: str
    amount: int
    balance: int

    @property
    def fitting(self) -> int:
        return max(0, self.balance // self.amount)


class _Tally:
    """One condition. A step costs the same however large the cluster is."""

    def __init__(
        self,
        condition: Condition,
        table: NodeTable,
        ledger: Ledger,
        fit: Ints,
        totals: tuple[list[Ints], int],
        later: dict[int, list[_Later]],
    ) -> None:
        self._later = later
        self._row_of = table.row_of
        if np.count_nonzero(condition.eligible) < len(fit):
            rows = np.flatnonzero(condition.eligible).tolist()
            self._row_of = {table.names[row]: row for row in rows}
        self._fit: list[int] = fit.tolist()
        by_stage, self.missing = totals
        self._stages: list[tuple[list[int], int, list[int]]] = [
            (stage.domain_of.tolist(), stage.size, each.tolist())
            for stage, each in zip(condition.stages, by_stage, strict=True)
        ]
        self._columns = [(r, n, ledger.balances(table, r)) for r, n in condition.demand.items()]

    def shift(self, hold: Portion, sign: int) -> None:
        row_of, fit = self._row_of, self._fit
        for demand, pods_on in hold.load:
            for node, pods in pods_on.items():
                if (row := row_of.get(node)) is None:
                    continue
                fitting = MOST_PODS
                for resource, amount, balances in self._columns:
                    balances[row] = balance = balances[row] + sign * pods * demand.get(resource, 0)
                    if balance < fitting * amount:
                        fitting = balance // amount if balance > 0 else 0
                for later in self._later.get(row, ()):
                    if not later.future.has_ended(hold.id):
                        later.balance += sign * pods * demand.get(later.resource, 0)
                    fitting = min(fitting, later.fitting)
                if gain := fitting - fit[row]:
                    fit[row] = fitting
                    for domain_of, size, totals in self._stages:
                        before = totals[domain_of[row]]
                        totals[domain_of[row]] = after = before + gain
                        gain = (after // size - before // size) * size
                    self.missing -= gain

    def forget_short_domains(self) -> None:
        self._row_of = {name: row for name, row in self._row_of.items() if self._fit[row]}
        for domain_of, size, totals in self._stages:
            self._row_of = {n: r for n, r in self._row_of.items() if totals[domain_of[r]] >= size}


class Tallies:
    """They know only resources, so rules and the insides of nodes may ask for more."""

    def __init__(
        self, parts: Sequence[Part], table: NodeTable, ledger: Ledger, clearance: Clearance | None
    ) -> None:
        self._tallies = []
        for condition in conditions(parts, table):
            fit = condition.fit(ledger.room(table), table)
            later = _later(condition, table, clearance) if clearance else {}
            for row, balances in later.items():
                fit[row] = min(int(fit[row]), *(each.fitting for each in balances))
            # What holds with nobody left out holds throughout.
            if (totals := condition.totals(fit))[1] > 0:
                self._tallies.append(_Tally(condition, table, ledger, fit, totals, later))

    def met(self) -> bool:
        return all(tally.missing <= 0 for tally in self._tallies)

    def leave_out(self, holds: Iterable[Portion]) -> None:
        for hold in holds:
            for tally in self._tallies:
                tally.shift(hold, 1)

    def put_back(self, holds: Iterable[Portion]) -> None:
        for hold in holds:
            for tally in self._tallies:
                tally.shift(hold, -1)

    def leave_out_until_met(self, candidates: Sequence[Portion]) -> int | None:
        """How many of them that takes; None if all are too few."""
        for length, candidate in enumerate(candidates):
            short = False
            for tally in self._tallies:
                short |= tally.missing > 0
            if not short:
                return length
            for tally in self._tallies:
                tally.shift(candidate, 1)
        return len(candidates) if self.met() else None

    def spare(self, hold: Portion) -> bool:
        """Puts it back, unless the counts would then fall short."""
        short = False
        for tally in self._tallies:
            tally.shift(hold, -1)
            short |= tally.missing > 0
        if short:
            self.leave_out((hold,))
        return not short

    def no_more_to_leave_out(self) -> None:
        """Nodes and domains that are too small now will stay so, and need no more counting."""
        for tally in self._tallies:
            tally.forget_short_domains()


def _later(condition: Condition, table: NodeTable, clearance: Clearance) -> dict[int, list[_Later]]:
    later: dict[int, list[_Later]] = {}
    for future in clearance.futures:
        rows = {node: table.row_of[node] for node in future.pods if node in table.row_of}
        for node, resource, balance in clearance.balances(future, rows, condition.demand):
            amount = condition.demand[resource]
            later.setdefault(rows[node], []).append(_Later(future, resource, amount, balance))
    return later
