"""The last resort for pod sets that best fit puts in each other's way, whatever their order."""

from collections.abc import Iterator, Sequence

import numpy as np

from gangyard_placement.core.nodes import Ints, Room
from gangyard_placement.core.packing import pack
from gangyard_placement.core.shapes import Part

# The problem is bin packing, so the search is complete only where it is small.
MAX_NODES = 16
MAX_TRIES = 500


def backtrack(parts: Sequence[Part], room: Room) -> dict[str, Ints] | None:
    """Tries the ways to spread all sets but the largest, which is packed into what they leave."""
    usable = np.logical_or.reduce([part.shape.fit(room) > 0 for part in parts])
    if np.count_nonzero(usable) > MAX_NODES:
        return None
    for resource, free in room.items():
        needed = sum(s.count * shape.demand.get(resource, 0) for s, shape in parts)
        if needed > sum(free[usable].tolist()):
            return None
    tries = iter(range(MAX_TRIES))

    def place(parts: Sequence[Part], room: Room) -> dict[str, Ints] | None:
        (pod_set, shape), *others = parts
        if not others:
            packed = pack(shape, pod_set.count, room)
            return None if packed is None else {pod_set.name: packed}
        if any(other.most(other.fit(room)) < s.count for s, other in others):
            return None
        for _, rows in zip(tries, _places(parts[0], room), strict=False):
            if found := place(others, shape.room_after(rows, room)):
                return found | {pod_set.name: rows}
        return None

    return place(sorted(parts, key=lambda part: part.pod_set.count), room)


def _places(part: Part, room: Room) -> Iterator[Ints]:
    pod_set, shape = part
    fit, layout = shape.fit(room), shape.layout
    rows = layout.rows[fit[layout.rows] > 0] if layout else fit.nonzero()[0]
    domain_of = shape.domain_of
    for domain in dict.fromkeys(domain_of[rows].tolist()):
        members = rows[domain_of[rows] == domain]
        for pods in _spreads(pod_set.count, fit[members].tolist()):
            yield members.repeat(pods)


def _spreads(count: int, limits: list[int]) -> Iterator[list[int]]:
    """Every list of numbers within `limits` that adds up to `count`."""
    if not limits:
        yield []
        return
    first, *rest = limits
    for pods in range(min(count, first), max(0, count - sum(rest)) - 1, -1):
        for spread in _spreads(count - pods, rest):
            yield [pods, *spread]
