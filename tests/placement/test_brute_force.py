"""The search against brute force and planted solutions, class by class."""

from collections import Counter

import pytest

from tests.placement.trials import COMPLETE, INCOMPLETE


def seeds(name, most):
    return range(most // 5 if name.startswith("large") else most)


@pytest.mark.parametrize("name", COMPLETE)
def test_the_search_misses_nothing(name):
    outcomes = {seed: COMPLETE[name](seed) for seed in seeds(name, 100)}
    assert [seed for seed, found in outcomes.items() if found is False] == []
    assert Counter(outcomes.values())[True] >= 12


@pytest.mark.parametrize("name", INCOMPLETE)
def test_where_the_search_may_miss_its_answers_are_still_valid(name):
    assert True in [INCOMPLETE[name](seed) for seed in seeds(name, 30)]
