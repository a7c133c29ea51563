"""What reservations take from the nodes, as columns: for leaving out thousands at once."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gangyard.model.placement import ReservationId
from gangyard.model.resources import Resources
from gangyard_placement.core.nodes import Ints, NodeTable

# Up to so many reservations, one at a time is quicker than columns.
FEW = 128
# Sums of amounts up to this fit 64 bits.
NARROW = 2**62

# Of int64 or, where that could overflow, of Python's integers.
Amounts = NDArray[Any]
# For each of some pod sets, what one pod takes and the number of pods on each node.
Load = list[tuple[Resources, dict[str, int]]]


class Loaded(Protocol):
    """Slots of a reservation."""

    id: ReservationId
    load: Load


class Loads(NamedTuple):
    """A line for each pod set on each node. `owners` are places in a series of reservations."""

    owners: Ints
    rows: Ints
    amounts: dict[str, Amounts]

    def between(self, first: int, end: int) -> "Loads":
        """The lines of these owners."""
        lines = slice(*self.owners.searchsorted((first, end)).tolist())
        amounts = {resource: each[lines] for resource, each in self.amounts.items()}
        return Loads(self.owners[lines], self.rows[lines], amounts)

    def add_to(self, balances: Amounts, resource: str) -> None:
        if (amounts := self.amounts.get(resource)) is not None:
            np.add.at(balances, self.rows, amounts.astype(balances.dtype, copy=False))


class Footprints:
    """The lines of all that were asked for. Valid until a reservation changes.

    `named` has the reservations that a list of victims has named whole.
    """

    def __init__(self, table: NodeTable) -> None:
        self.table = table
        self.named: dict[ReservationId, Any] = {}
        self._numbers: dict[Loaded, int] = {}
        self._starts = np.zeros(1, np.int64)  # By number, and then the end of the last.
        self._rows = self._starts[:0]
        self._amounts: dict[str, Amounts] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, series: Sequence[Loaded]) -> Loads:
        try:
            numbers = np.fromiter(map(self._numbers.__getitem__, series), np.int64, len(series))
        except KeyError:
            self._add(list(filterfalse(self._numbers.__contains__, dict.fromkeys(series))))
            return self.of(series)
        ends = self._starts[numbers + 1]
        lengths = ends - self._starts[numbers]
        owners = np.arange(len(series)).repeat(lengths)
        lines = np.arange(len(owners)) + (ends - lengths.cumsum())[owners]
        return Loads(owners, self._rows[lines], {r: n[lines] for r, n in self._amounts.items()})

    def _add(self, series: list[Loaded]) -> None:
        row_of, known = self.table.row_of, len(self._rows)
        ends, rows, counts, demands = [], [], [], []
        for each in series:
            for demand, pods_on in each.load:
                for node, pods in pods_on.items():
                    if (row := row_of.get(node)) is not None:
                        rows.append(row)
                        counts.append(pods)
                        demands.append(demand)
            ends.append(known + len(rows))
            self._numbers[each] = len(self._numbers)
        self._starts = np.concatenate((self._starts, np.array(ends, np.int64)))
        self._rows = np.concatenate((self._rows, np.array(rows, np.int64)))
        most, pods_by_line = max(counts, default=0), np.array(counts, np.int64)
        for resource in set(self._amounts).union(*demands):
            per_pod = [demand.get(resource, 0) for demand in demands]
            is_narrow = max(per_pod, default=0) * most <= NARROW
            amounts = np.array(per_pod, np.int64 if is_narrow else object) * pods_by_line
            earlier = self._amounts.get(resource, np.zeros(known, np.int64))
            self._amounts[resource] = np.concatenate((earlier, amounts))
