"""One queue's parked lines by what they need, so that the first that can have it is found at once.

A line needs an amount of one of several things: of a pool's quota, or of pods with room.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from gangyard_admission.core.entry import LocalKey
from gangyard_admission.core.quota_tree import Pool

if TYPE_CHECKING:
    from gangyard_admission.core.queues import Line

_SIGNIFICANT_BITS = 5

_listed_at = attrgetter("listed_at")


class Pods(NamedTuple):
    """Pods that are short of `resource` on nodes. None of their gang's takes less than `least`.

    Placement can be asked about their `kind`, unless that is empty. Those take `each`.
    """

    resource: str
    least: int
    kind: bytes = b""
    each: int = 0


Needs = Mapping[Pool | Pods, int]
NO_NEEDS: Needs = {}
# The most of something that a line of some priority could get.
Reach = Callable[[Pool | Pods, int], float]


def rounded_down(amount: int) -> int:
    """By less than 7%, so that there are few different results. Small amounts stay as they are."""
    excess = amount.bit_length() - _SIGNIFICANT_BITS
    return amount >> excess << excess if excess > 0 else amount


class NeedIndex:
    """Lines of one way that need about as much of something share a list, in queue order."""

    def __init__(self) -> None:
        self._lines: dict[tuple[LocalKey | None, Pool | Pods], dict[int, list[Line]]] = {}

    def add(self, line: Line) -> None:
        for key, amount in line.needs.items():
            by_size = self._lines.setdefault((line.way, key), {})
            insort(by_size.setdefault(rounded_down(amount), []), line, key=_listed_at)

    def remove(self, line: Line) -> None:
        for key, amount in line.needs.items():
            by_size = self._lines[line.way, key]
            lines = by_size[size := rounded_down(amount)]
            del lines[bisect_left(lines, line.listed_at, key=_listed_at)]
            if not lines:
                del by_size[size]
                if not by_size:
                    del self._lines[line.way, key]

    def extremes(self) -> dict[tuple[Pool | Pods, int], None]:
        """Of each thing, the least and the most that a line of each way needs, rounded down."""
        lists = self._lines.items()
        return {(key, n): None for (_, key), sizes in lists for n in (min(sizes), max(sizes))}

    def met(self, reach: Reach, top_priority: int) -> Iterator[Line]:
        """In no particular order, and once for each need that is met."""
        for key, size, lines in self._lists(reach, top_priority):
            yield from _met_among(lines, key, size, reach)

    def first_met(self, reach: Reach, top_priority: int) -> list[Line]:
        """Of each way."""
        firsts: dict[LocalKey | None, Line] = {}
        for key, size, lines in self._lists(reach, top_priority):
            first = firsts.get(lines[0].way)
            if first and first.listed_at <= lines[0].listed_at:
                continue
            line = next(_met_among(lines, key, size, reach), None)
            if line and not (first and first.listed_at < line.listed_at):
                firsts[line.way] = line
        return list(firsts.values())

    def _lists(self, reach: Reach, priority: int) -> Iterator[tuple[Pool | Pods, int, list[Line]]]:
        for (_, key), by_size in self._lines.items():
            most = reach(key, priority)
            for size, lines in by_size.items():
                if size <= most:
                    yield key, size, lines


def _met_among(lines: list[Line], key: Pool | Pods, size: int, reach: Reach) -> Iterator[Line]:
    """Priorities fall along a queue, and with them the reach."""
    priority, most = None, 0.0
    for line in lines:
        if line.listed_at[0] != priority:
            priority, most = line.listed_at[0], reach(key, line.head.priority)
        if most < size:
            return
        if line.needs[key] <= most:
            yield line
