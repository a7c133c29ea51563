"""What reservations take from the nodes, as columns: for leaving out thousands at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, filterfalse, repeat
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gangyard.model.placement import ReservationId
from gangyard.model.resources import Resources
from gangyard_placement.core.nodes import Ints, NodeTable

# Up to so many reservations, one at a time is quicker than columns.
FEW = 128
# Sums of amounts up to this fit 64 bits.
NARROW = 2**62
# So many entries, or lines, may be out of date, beyond as many as whole reservations have.
_CLUTTER, _CLUTTER_LINES = 8192, 65_536

Item = TypeVar("Item")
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


class Series(Sequence[Any]):
    """Reservations by their numbers in some footprints, so that thousands need not be touched."""

    def __init__(self, numbered: list[Loaded], numbers: Ints) -> None:
        self.numbered, self.numbers = numbered, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return Series(self.numbered, self.numbers[place])
        return self.numbered[self.numbers[place]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.numbered.__getitem__, self.numbers.tolist())


def at_places(series: Sequence[Item], places: list[int]) -> Sequence[Item]:
    if isinstance(series, Series):
        return Series(series.numbered, series.numbers[places])
    return [series[place] for place in places]


class Footprints:
    """The lines of all that were asked for, as questions name the same ones again and again."""

    def __init__(self, table: NodeTable) -> None:
        self.table = table
        self._numbered: list[Loaded] = []
        self._numbers: dict[Loaded, int] = {}
        self._named: dict[ReservationId, int] = {}  # Only reservations that are named whole.
        self._starts = np.zeros(1, np.int64)  # By number, and then the end of the last.
        self._rows = self._starts[:0]
        self._amounts: dict[str, Amounts] = {}

    @property
    def is_cluttered(self) -> bool:
        """With what was forgotten, and with parts of reservations, which serve one question."""
        if len(self._numbered) > 2 * len(self._named) + _CLUTTER:
            return True
        excess = len(self._rows) - _CLUTTER_LINES
        return excess > 0 and excess > 2 * np.diff(self._starts)[list(self._named.values())].sum()

    def forget(self, reservation: Loaded) -> None:
        if self._numbers.pop(reservation, None) is not None:
            self._named.pop(reservation.id, None)

    def series(
        self,
        ids: Sequence[ReservationId],
        but: Sequence[ReservationId],
        find: Callable[[ReservationId], Loaded | None],
        whole: Mapping[ReservationId, Loaded],
    ) -> Series:
        """What `find` gives for each of `ids` that is not in `but`, once."""
        length = len(but) + len(ids)
        numbers = np.fromiter(map(self._named.get, chain(but, ids), repeat(-1)), np.int64, length)
        if unknown := np.flatnonzero(numbers < 0).tolist():
            names = list(map([*but, *ids].__getitem__, unknown))
            found = {name: each for name in dict.fromkeys(names) if (each := find(name))}
            self._add(found.values())
            known = {name: self._numbers[each] for name, each in found.items()}
            self._named |= {name: n for name, n in known.items() if whole.get(name) is found[name]}
            numbers[unknown] = list(map(known.get, names, repeat(-1)))
        places, first = np.arange(length), np.full(len(self._numbered) + 1, length)
        np.minimum.at(first, numbers, places)
        is_wanted = (first[numbers] == places) & (numbers >= 0) & (places >= len(but))
        return Series(self._numbered, numbers[is_wanted])

    def of(self, series: Sequence[Loaded]) -> Loads:
        if isinstance(series, Series) and series.numbered is self._numbered:
            numbers = series.numbers
        else:
            self._add(series)
            numbers = np.fromiter(map(self._numbers.__getitem__, series), np.int64, len(series))
        ends = self._starts[numbers + 1]
        lengths = ends - self._starts[numbers]
        owners = np.arange(len(series)).repeat(lengths)
        lines = np.arange(len(owners)) + (ends - lengths.cumsum())[owners]
        return Loads(owners, self._rows[lines], {r: n[lines] for r, n in self._amounts.items()})

    def _add(self, reservations: Iterable[Loaded]) -> None:
        if not (new := dict.fromkeys(filterfalse(self._numbers.__contains__, reservations))):
            return
        row_of, known = self.table.row_of, len(self._rows)
        ends, rows, counts, demands = [], [], [], []
        for each in new:
            for demand, pods_on in each.load:
                for node, pods in pods_on.items():
                    if (row := row_of.get(node)) is not None:
                        rows.append(row)
                        counts.append(pods)
                        demands.append(demand)
            ends.append(known + len(rows))
        self._numbers.update(zip(new, count(len(self._numbered))))
        self._numbered += new
        self._starts = np.concatenate((self._starts, np.array(ends, np.int64)))
        self._rows = np.concatenate((self._rows, np.array(rows, np.int64)))
        most, pods_by_line = max(counts, default=0), np.array(counts, np.int64)
        for resource in set(self._amounts).union(*demands):
            per_pod = [demand.get(resource, 0) for demand in demands]
            is_narrow = max(per_pod, default=0) * most <= NARROW
            amounts = np.array(per_pod, np.int64 if is_narrow else object) * pods_by_line
            earlier = self._amounts.get(resource, np.zeros(known, np.int64))
            self._amounts[resource] = np.concatenate((earlier, amounts))
