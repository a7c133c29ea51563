"""The knapsack finds the cheapest cover, also where bounds settle most items first."""

from random import Random

import pytest

from gangyard_admission.core import covers
from gangyard_admission.core.covers import Item, cheapest_cover


def least_cost(short, items):
    least = {short: 0}
    for _, frees, its_cost in items:
        for rest, cost in list(least.items()):
            rest = tuple(max(0, left - n) for left, n in zip(rest, frees, strict=True))
            least[rest] = min(cost + its_cost, least.get(rest, cost + its_cost))
    return least.get((0,) * len(short))


@pytest.mark.parametrize("few", [0, 100])
def test_the_cover_is_the_cheapest_below_the_bound(monkeypatch, few):
    monkeypatch.setattr(covers, "_FEW_ITEMS", few)
    for seed in range(200):
        dice = Random(seed)
        short = dice.choice([(dice.randint(1, 60),), (dice.randint(1, 15), dice.randint(1, 12))])
        sizes = dice.choice([[1, 2, 4, 8], [2, 4, 16], [0, 3, 5, 7]])
        items = []
        for name in range(dice.randint(1, 18)):
            frees = tuple(dice.choices(sizes, k=len(short)))
            items.append(Item(name, frees, max(1, frees[0]) * dice.randint(5, 9)))
        least = least_cost(short, items)
        assert cheapest_cover(short, items, least or 10**6) == [], f"seed {seed}"
        for excess in (1, 40) if least else ():
            cover = [items[name] for name in cheapest_cover(short, items, least + excess)]
            assert sum(item.cost for item in cover) == least, f"seed {seed}"
            assert least_cost(short, cover) == least, f"seed {seed}"


def test_of_a_thousand_items_few_are_searched(monkeypatch):
    searched, search = [], covers._search
    monkeypatch.setattr(
        covers, "_search", lambda *call, **how: searched.extend(call[1]) or search(*call, **how)
    )
    dice = Random(0)
    sizes = dice.choices([1, 2, 4, 8, 32], [10, 4, 3, 2, 1], k=1000)
    items = [Item(name, (n,), n * dice.randint(300, 90_000)) for name, n in enumerate(sizes)]
    assert sum(sizes[name] for name in cheapest_cover((2001,), items, 10**12)) >= 2001
    assert len(searched) < 100


def test_where_too_many_stay_in_doubt_it_does_no_worse_than_the_plain_search(monkeypatch):
    monkeypatch.setattr(covers, "_MAX_EXACT_SETS", 4)
    monkeypatch.setattr(covers, "_MAX_PARTIAL_SETS", 8)
    for seed in range(20):
        dice = Random(seed)
        sizes = [(n, n * dice.choice([1, 2, 3])) for n in dice.choices([1, 2, 4, 8], k=30)]
        items = [Item(name, n, n[0] * dice.randint(5, 30)) for name, n in enumerate(sizes)]
        costs = []
        for few in (0, 100):
            monkeypatch.setattr(covers, "_FEW_ITEMS", few)
            cover = cheapest_cover((30, 70), items, 10**6)
            costs.append(sum(items[name].cost for name in cover) or 10**6)
        assert costs[0] <= costs[1], f"seed {seed}"
