"""Metrics that a service counts in plain dicts, and hands out only when asked.

OpenTelemetry's instruments take microseconds a value, and can't drop a deleted queue's series.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

Labels = tuple[str, ...]
# A number; or a histogram's count in each bucket, the unbounded one too, and then its sum.
Cell = tuple[float, ...]


class Kind(StrEnum):
    GAUGE = "Gauge"
    COUNTER = "Counter"
    HISTOGRAM = "Histogram"


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    kind: Kind
    description: str
    labels: Labels = ()
    bounds: tuple[float, ...] = ()


class Readings:
    """`shared` gives the values of labels that come last in a series and are the same in all."""

    def __init__(self, **shared: str) -> None:
        self.cells: defaultdict[Series, dict[Labels, Cell]] = defaultdict(dict)
        self._shared = shared

    def add(self, series: Series, labels: Labels, amount: float = 1) -> None:
        cells = self.cells[series]
        cells[labels] = (cells[labels][0] + amount,) if labels in cells else (amount,)

    def observe(self, series: Series, labels: Labels, value: float) -> None:
        cells = self.cells[series]
        cell = list(cells.get(labels) or (0,) * (len(series.bounds) + 2))
        cell[bisect_left(series.bounds, value)] += 1
        cell[-1] += value
        cells[labels] = tuple(cell)

    def include(self, other: "Readings") -> None:
        """Cells never change, so what is counted in `other` later doesn't show here."""
        for series, cells in other.cells.items():
            self.cells[series].update(cells)

    def shared_values(self, series: Series) -> Labels:
        """They follow the labels of each of its cells."""
        return tuple(self._shared[name] for name in series.labels if name in self._shared)

    def points(self, series: Series) -> Iterator[tuple[dict[str, str], Cell]]:
        shared = self.shared_values(series)
        for labels, cell in self.cells[series].items():
            yield dict(zip(series.labels, labels + shared, strict=True)), cell


# Called on the event loop for each scrape. Another thread reads the result, so it must be a copy.
Source = Callable[[], Awaitable[Readings]]
