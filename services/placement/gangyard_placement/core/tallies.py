"""Running counts of the pods that would fit, as reservations are left out and put back."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangyard.model.resources import Resources
from gangyard_placement.core.conditions import Condition, conditions
from gangyard_placement.core.earmarks import Clearance, Future
from gangyard_placement.core.holds import Portion
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.loads import FEW, Amounts, Loads, at_places
from gangyard_placement.core.nodes import Ints, Mask, NodeTable
from gangyard_placement.core.shapes import MOST_PODS, Part


class _Later(NamedTuple):
    """What the earmarked nodes will have to spare.

    By row, `entries` has a future, a resource, what a pod takes of it, and a place in `balances`.
    """

    entries: dict[int, list[tuple[Future, str, int, int]]]
    balances: list[int]

    def shift(self, row: int, hold: Portion, demand: Resources, pods: int) -> None:
        for future, resource, _, place in self.entries[row]:
            if not future.has_ended(hold.id):
                self.balances[place] += pods * demand.get(resource, 0)

    def fitting(self, row: int) -> int:
        return max(0, min(self.balances[place] // n for _, _, n, place in self.entries[row]))


class _Tally:
    """One condition. A `shift` costs the same however large the cluster is."""

    def __init__(
        self,
        condition: Condition,
        table: NodeTable,
        balances: dict[str, Amounts],
        later: _Later,
        fit: Ints,
        totals: tuple[list[Ints], int],
    ) -> None:
        self._condition, self._table, self._balances = condition, table, balances
        self._later, self._fit, self._is_counted = later, fit, condition.eligible
        by_stage, self.missing = totals
        self._stages = [(*stage, n) for stage, n in zip(condition.stages, by_stage, strict=True)]
        self._balance_cells = [(r, n, _cells(balances[r])) for r, n in condition.demand.items()]
        self._stage_cells = [(_cells(rows), size, _cells(n)) for rows, size, n in self._stages]
        self._fit_cells = _cells(fit)

    def shift(self, hold: Portion, sign: int) -> None:
        row_of, fit, later = self._table.row_of, self._fit_cells, self._later
        for demand, pods_on in hold.load:
            for node, pods in pods_on.items():
                if (row := row_of.get(node)) is None or not self._is_counted[row]:
                    continue
                fitting = MOST_PODS
                for resource, amount, balances in self._balance_cells:
                    balances[row] = balance = balances[row] + sign * pods * demand.get(resource, 0)
                    if balance < fitting * amount:
                        fitting = balance // amount if balance > 0 else 0
                if row in later.entries:
                    later.shift(row, hold, demand, sign * pods)
                    fitting = fitting and min(fitting, later.fitting(row))
                if gain := fitting - fit[row]:
                    fit[row] = fitting
                    for domain_of, size, totals in self._stage_cells:
                        before = totals[domain_of[row]]
                        totals[domain_of[row]] = after = before + gain
                        gain = (after // size - before // size) * size
                    self.missing -= gain

    def without(self, holds: Sequence[Portion], loads: Loads) -> "_Tally":
        """A copy, in which the owners of `loads` are left out. They are places in `holds`."""
        condition, rows = self._condition, loads.rows
        balances = {resource: each.copy() for resource, each in self._balances.items()}
        for resource, each in balances.items():
            loads.add_to(each, resource)
        fit = self._fit.copy()
        fit[rows] = self._is_counted[rows] * self._fitting(
            {r: n[rows] for r, n in balances.items()}
        )
        later = _Later(self._later.entries, list(self._later.balances))
        if later.entries:
            for owner in set(loads.owners[np.isin(rows, list(later.entries))].tolist()):
                for demand, pods_on in holds[owner].load:
                    for node, pods in pods_on.items():
                        if (row := self._table.row_of.get(node, -1)) in later.entries:
                            later.shift(row, holds[owner], demand, pods)
            for row in later.entries:
                fit[row] = min(int(fit[row]), later.fitting(row))
        return _Tally(condition, self._table, balances, later, fit, condition.totals(fit))

    def if_put_back(self, loads: Loads) -> tuple[Ints, Ints]:
        """The owners that count at all, and those of which one line alone would leave it short."""
        lines = np.flatnonzero(self._is_counted[loads.rows])
        owners, rows = loads.owners[lines], loads.rows[lines]
        left = {
            r: n[rows] - loads.amounts[r][lines] if r in loads.amounts else n[rows]
            for r, n in self._balances.items()
        }
        gain = np.minimum(self._fitting(left) - self._fit[rows], 0)
        for domain_of, size, totals in self._stages:
            before = totals[domain_of[rows]]
            gain = ((before + gain) // size - before // size) * size
        return owners, owners[gain < self.missing]

    def forget_short_domains(self) -> None:
        self._is_counted = self._is_counted & (self._fit > 0)
        for domain_of, size, totals in self._stages:
            self._is_counted &= totals[domain_of] >= size

    def _fitting(self, balances: dict[str, Amounts]) -> Ints:
        fitting: Any = MOST_PODS
        for resource, amount in self._condition.demand.items():
            fitting = np.minimum(fitting, balances[resource] // amount)
        return np.asarray(np.maximum(fitting, 0), np.int64)


class Tallies:
    """They know only resources, so rules and the insides of nodes may ask for more."""

    def __init__(
        self, parts: Sequence[Part], table: NodeTable, ledger: Ledger, clearance: Clearance | None
    ) -> None:
        self._table, self._ledger = table, ledger
        self._tallies = []
        room = ledger.room(table)
        for condition in conditions(parts, table):
            fit, later = condition.fit(room, table), _later(condition, table, clearance)
            for row in later.entries:
                fit[row] = min(int(fit[row]), later.fitting(row))
            # What holds with nobody left out holds throughout.
            if (totals := condition.totals(fit))[1] > 0:
                balances = {r: ledger.balances(table, r) for r in condition.demand}
                self._tallies.append(_Tally(condition, table, balances, later, fit, totals))

    def met(self) -> bool:
        return _all_met(self._tallies)

    def leave_out(self, holds: Iterable[Portion]) -> None:
        for hold in holds:
            for tally in self._tallies:
                tally.shift(hold, 1)

    def put_back(self, holds: Iterable[Portion]) -> None:
        for hold in holds:
            for tally in self._tallies:
                tally.shift(hold, -1)

    def fewest_of(self, candidates: Sequence[Portion]) -> Sequence[Portion] | None:
        """Victims of which the counts prove each one necessary. They may not be enough.

        It leaves them out until the counts are met, and puts back what it can, from the last.
        """
        loads = self._loads_of(candidates)
        if (length := self._leave_out_until_met(candidates, loads)) is None:
            return None
        if length <= 1:
            return candidates[:length]
        self.no_more_to_leave_out()
        needed: list[int] = []
        undecided, steps = np.arange(length)[::-1], FEW // 16 or 1
        while len(undecided):
            # The first few use up what the counts have to spare, which makes most others plain.
            if loads and len(undecided) > FEW:
                counts, is_needed = self._if_put_back(loads.between(0, length), length)
                needed += undecided[is_needed[undecided]].tolist()
                undecided = undecided[(counts & ~is_needed)[undecided]]
            for place in undecided[:steps].tolist():
                if not self._is_met_after(candidates[place], -1):
                    self.leave_out((candidates[place],))
                    needed.append(place)
            undecided, steps = undecided[steps:], 2 * steps
        return at_places(candidates, sorted(needed))

    def leave_out_until_met(self, candidates: Sequence[Portion]) -> int | None:
        """How many of them that takes; None if all are too few."""
        return self._leave_out_until_met(candidates, self._loads_of(candidates))

    def no_more_to_leave_out(self) -> None:
        """Nodes and domains that are too small now will stay so, and need no more counting."""
        for tally in self._tallies:
            tally.forget_short_domains()

    def _loads_of(self, holds: Sequence[Portion]) -> Loads | None:
        is_worthwhile = len(holds) > FEW and not self.met()
        return self._ledger.footprints(self._table).of(holds) if is_worthwhile else None

    def _leave_out_until_met(self, holds: Sequence[Portion], loads: Loads | None) -> int | None:
        if self.met():
            return 0
        too_few, most = 0, len(holds)
        while loads and most - too_few > FEW:
            middle = (too_few + most) // 2
            more = loads.between(too_few, middle)
            if _all_met(tallies := [tally.without(holds, more) for tally in self._tallies]):
                most = middle
            else:
                too_few, self._tallies = middle, tallies
        for place in range(too_few, most):
            if self._is_met_after(holds[place], 1):
                return place + 1
        return None

    def _if_put_back(self, loads: Loads, owners: int) -> tuple[Mask, Mask]:
        """By owner: whether it counts at all, and whether it is plainly needed."""
        counts, is_needed = np.zeros((2, owners), np.bool_)
        for tally in self._tallies:
            counting, short = tally.if_put_back(loads)
            counts[counting] = is_needed[short] = True
        return counts, is_needed

    def _is_met_after(self, hold: Portion, sign: int) -> bool:
        is_met = True
        for tally in self._tallies:
            tally.shift(hold, sign)
            is_met &= tally.missing <= 0
        return is_met


def _all_met(tallies: Iterable[_Tally]) -> bool:
    return all(tally.missing <= 0 for tally in tallies)


def _cells(column: NDArray[Any]) -> Any:
    """The same memory, for reading and writing one Python integer at a time."""
    return column if column.dtype.hasobject else column.data


def _later(condition: Condition, table: NodeTable, clearance: Clearance | None) -> _Later:
    later = _Later({}, [])
    if not clearance:
        return later
    for future in clearance.futures:
        rows = {node: table.row_of[node] for node in future.pods if node in table.row_of}
        for node, resource, balance in clearance.balances(future, rows, condition.demand):
            entry = future, resource, condition.demand[resource], len(later.balances)
            later.entries.setdefault(rows[node], []).append(entry)
            later.balances.append(balance)
    return later
