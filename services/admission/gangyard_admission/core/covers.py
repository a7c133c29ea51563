"""The cheapest set of items that frees given amounts: a knapsack."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from math import gcd
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

# A search that must be exact gives up beyond the first number. Any other keeps the second.
_MAX_EXACT_SETS, _MAX_PARTIAL_SETS = 1024, 256
# Of more items than this, most are settled by bounds before the search.
_FEW_ITEMS = 64

Name = TypeVar("Name", bound=Hashable)
Amounts = tuple[int, ...]


class Item(NamedTuple, Generic[Name]):
    name: Name
    frees: Amounts
    cost: int


_Chain = tuple[Item[Name], "_Chain[Name]"] | None  # A set's last member, and the set before it.
_cost = attrgetter("cost")


def cheapest_cover(short: Amounts, items: Iterable[Item[Name]], bound: int) -> list[Name]:
    """Those that free `short` for less than `bound`, cheapest first; empty if none do."""
    useful = _useful(short, sorted(items, key=_cost))
    if len(useful) <= _FEW_ITEMS:
        return [item.name for item in _search(short, useful, bound) or ()]
    orders = [_by_unit_cost(useful, axis) for axis in range(len(short))]
    found = [_greedy(short, order, axis) for axis, order in enumerate(orders)]
    least = min([bound, *(_total(cover) for cover in found if cover)])
    if (cheaper := _cheaper(short, useful, orders, least)) is None:
        cheaper = _search(short, useful, bound) or []
    best = min(filter(None, [*found, cheaper]), key=_total, default=[])
    chosen = {item.name for item in best} if _total(best) < bound else set()
    return [item.name for item in useful if item.name in chosen]


def _total(items: Iterable[Item[Name]]) -> int:
    return sum(map(_cost, items))


def _less(short: Amounts, frees: Amounts) -> Amounts:
    return tuple(max(0, left - n) for left, n in zip(short, frees, strict=True))


def _left_by(items: Sequence[Item[Name]], short: Amounts) -> Amounts:
    return _less(short, tuple(sum(item.frees[at] for item in items) for at in range(len(short))))


def _useful(short: Amounts, by_cost: list[Item[Name]]) -> list[Item[Name]]:
    """Without each that cheaper ones of its size could stand in for entirely."""

    @cache
    def most_of(frees: Amounts) -> int:
        return max((-(-whole // n) for n, whole in zip(frees, short, strict=True) if n), default=0)

    useful = []
    taken: Counter[Amounts] = Counter()
    for item in by_cost:
        if taken[item.frees] < most_of(item.frees):
            taken[item.frees] += 1
            useful.append(item)
    return useful


def _by_unit_cost(items: list[Item[Name]], axis: int) -> list[Item[Name]]:
    """Of equals the largest first, which leaves the small ones to fill up with."""
    freeing = (item for item in reversed(items) if item.frees[axis])
    return sorted(freeing, key=lambda item: item.cost / item.frees[axis])


def _greedy(short: Amounts, order: list[Item[Name]], axis: int) -> list[Item[Name]]:
    """Fills up one amount without waste if it can. Empty if that leaves any short."""
    cover, too_large, left = [], [], short[axis]
    for item in order:
        if item.frees[axis] <= left:
            cover.append(item)
            left -= item.frees[axis]
        else:
            too_large.append(item)
    if left and too_large:
        cover.append(min(too_large, key=_cost))
    return [] if any(_left_by(cover, short)) else cover


def _cheaper(
    short: Amounts, items: list[Item[Name]], orders: list[list[Item[Name]]], bound: int
) -> list[Item[Name]] | None:
    """The cheapest cover under `bound`; None if too many items stay in doubt to tell.

    If items could be split, the cheapest cover of one amount would take those below some price per
    unit. A real one costs more, by at least what each item in which it differs loses at that price.
    """
    settled: dict[Name, bool] = {}
    for axis, order in enumerate(orders):
        grain = gcd(*(item.frees[axis] for item in order)) or 1
        whole = left = -(-short[axis] // grain) * grain
        marginal = next((item for item in order if (left := left - item.frees[axis]) <= 0), None)
        if marginal is None:
            return []
        # In units of one `size`th, so that these stay integers.
        price, size = marginal.cost, marginal.frees[axis]
        losses = [item.cost * size - price * item.frees[axis] for item in items]
        leeway = bound * size - price * whole - sum(loss for loss in losses if loss < 0)
        if leeway <= 0:
            return []
        for item, loss in zip(items, losses, strict=True):
            if abs(loss) >= leeway:
                settled[item.name] = loss < 0
    certain = [item for item in items if settled.get(item.name)]
    rest, bound = _left_by(certain, short), bound - _total(certain)
    if not any(rest):
        return certain if bound > 0 else []
    doubtful = _useful(rest, [item for item in items if item.name not in settled])
    found = _search(rest, doubtful, bound, exact=True)
    return found and certain + found


def _search(
    short: Amounts, by_cost: list[Item[Name]], bound: int, exact: bool = False
) -> list[Item[Name]] | None:
    """Keeps, for each remainder of `short`, the cheapest set so far that leaves it.

    Of too many it keeps the most promising or, if it must be `exact`, gives up with None.
    """
    sets: dict[Amounts, tuple[int, _Chain[Name]]] = {short: (0, None)}
    best: _Chain[Name] = None
    met = (0,) * len(short)
    less = cache(_less)  # Workloads come in few sizes, so the same remainders turn up often.

    @cache
    def covered(rest: Amounts) -> float:
        return sum(1 - left / whole for left, whole in zip(rest, short, strict=True) if whole)

    def unit_cost(known: tuple[Amounts, tuple[int, _Chain[Name]]]) -> float:
        return known[1][0] / part if (part := covered(known[0])) else 0.0

    for item in by_cost:
        _, frees, its_cost = item
        for rest, (cost, members) in list(sets.items()):
            if (cost := cost + its_cost) >= bound:
                continue
            if (rest := less(rest, frees)) == met:
                bound, best = cost, (item, members)
            elif (known := sets.get(rest)) is None or cost < known[0]:
                sets[rest] = cost, (item, members)
        if exact and len(sets) > _MAX_EXACT_SETS:
            return None
        if not exact and len(sets) > _MAX_PARTIAL_SETS:
            sets = dict(sorted(sets.items(), key=unit_cost)[:_MAX_PARTIAL_SETS])
    chosen = []
    while best:
        item, best = best
        chosen.append(item)
    return chosen[::-1]
