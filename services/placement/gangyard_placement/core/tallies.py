"""Running counts of the pods that would fit, as reservations are left out and put back."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gangyard.model.resources import Resources
from gangyard_placement.core.gangs import GangSearch
from gangyard_placement.core.holds import Hold
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.nodes import Ints, Mask, NodeTable, Room
from gangyard_placement.core.shapes import MOST_PODS, Part


class _Condition(NamedTuple):
    """There must be room for `groups` of `size` pods, each group inside one domain."""

    demand: Resources
    eligible: Mask
    domain_of: Ints
    size: int
    groups: int


class _Tally:
    """One condition. A step costs the same however large the cluster is."""

    def __init__(self, condition: _Condition, table: NodeTable, fit: Ints, totals: Ints) -> None:
        rows = np.flatnonzero(condition.eligible).tolist()
        self._row_of = {table.names[row]: row for row in rows}
        self._domain_of: list[int] = condition.domain_of.tolist()
        self._fit: list[int] = fit.tolist()
        self._totals: list[int] = totals.tolist()
        self._size = condition.size
        self._columns: list[tuple[str, int, list[int]]] = []
        self.missing = condition.groups - int((totals // condition.size).sum())

    def track(self, resource: str, amount: int, balances: list[int]) -> None:
        self._columns.append((resource, amount, balances))

    def shift(self, hold: Hold, sign: int) -> None:
        row_of, fit, totals, size = self._row_of, self._fit, self._totals, self._size
        for demand, pods_on in hold.load:
            for node, pods in pods_on.items():
                if (row := row_of.get(node)) is None:
                    continue
                fitting = MOST_PODS
                for resource, amount, balances in self._columns:
                    balances[row] = balance = balances[row] + sign * pods * demand.get(resource, 0)
                    if balance < fitting * amount:
                        fitting = balance // amount if balance > 0 else 0
                if fitting != fit[row]:
                    domain = self._domain_of[row]
                    before = totals[domain]
                    totals[domain] = after = before + fitting - fit[row]
                    fit[row] = fitting
                    self.missing -= after // size - before // size

    def forget_short_domains(self) -> None:
        self._row_of = {
            node: row
            for node, row in self._row_of.items()
            if self._totals[self._domain_of[row]] >= self._size
        }


class Tallies:
    """Conditions that the gang can't fit without. For one pod set they are also enough."""

    def __init__(self, search: GangSearch, ledger: Ledger) -> None:
        table = search.table
        self._tallies = []
        for condition in _conditions(search.parts, table):
            fit = _fit(condition, ledger.room(table), table)
            totals = np.zeros_like(fit)
            np.add.at(totals, condition.domain_of, fit)
            # What holds with nobody left out holds throughout.
            if (totals // condition.size).sum() < condition.groups:
                tally = _Tally(condition, table, fit, totals)
                for resource, amount in condition.demand.items():
                    tally.track(resource, amount, ledger.balances(table, resource))
                self._tallies.append(tally)

    def met(self) -> bool:
        return all(tally.missing <= 0 for tally in self._tallies)

    def leave_out(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            for tally in self._tallies:
                tally.shift(hold, 1)

    def put_back(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            for tally in self._tallies:
                tally.shift(hold, -1)

    def no_more_to_leave_out(self) -> None:
        """Domains that are too small now will stay so, and need no more counting."""
        for tally in self._tallies:
            tally.forget_short_domains()


def _fit(condition: _Condition, room: Room, table: NodeTable) -> Ints:
    fit: Ints = condition.eligible * MOST_PODS
    for resource, amount in condition.demand.items():
        np.minimum(fit, room.get(resource, table.nothing) // amount, out=fit)
    return fit


def _conditions(parts: list[Part], table: NodeTable) -> Iterator[_Condition]:
    for part in parts:
        yield _Condition(
            part.shape.demand, part.shape.eligible.mask, part.shape.domain_of, part.pod_set.count, 1
        )
    # Sets compete for each resource: measured in one set's pods, all together need so many.
    seen = set()
    for part in parts:
        for resource, amount in part.shape.demand.items():
            for domain_of, size in ((table.nothing, 1), (part.shape.domain_of, part.pod_set.count)):
                needs = [
                    (rival, rival.pod_set.count * (rival.shape.demand.get(resource, 0) // amount))
                    for rival in parts
                    if domain_of is table.nothing or rival.shape.domain_of is domain_of
                ]
                size = 1 if domain_of is table.nothing else size
                masks = [rival.shape.eligible.mask for rival, pods in needs if pods >= size]
                key = resource, amount, id(domain_of), size
                # Past MOST_PODS, nodes are no longer counted in full.
                if len(masks) > 1 and key not in seen and sum(n for _, n in needs) <= MOST_PODS:
                    seen.add(key)
                    groups = sum(pods // size for _, pods in needs)
                    eligible = np.logical_or.reduce(masks)
                    yield _Condition({resource: amount}, eligible, domain_of, size, groups)
