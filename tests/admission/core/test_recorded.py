"""The decisions of a real Kueue, played against the cores."""

import pytest

from tests.admission.core.recorded import act, first_difference, scenarios_in, set_up
from tests.admission.core.world import World

pytestmark = pytest.mark.shared

# Kueue evicts w01 as well, only to admit it again at once. See docs/admission.md.
SPARED = {("hierarchy-1-26", 8): {"w01"}}


@pytest.mark.parametrize("name", ["one-queue", "cohort", "flavors", "hierarchy", "fair-sharing"])
def test_decisions_are_kueues(shared, name):
    scenarios = scenarios_in(shared / "quota-scenarios" / f"{name}.yaml")
    assert len(scenarios) > 30
    spared = {}
    for scenario in scenarios:
        if difference := first_difference(scenario, fair=name == "fair-sharing"):
            step, kueue, ours = difference
            assert ours["running"] == kueue["running"], (scenario["name"], step)
            assert set(ours["evicted"]) < set(kueue["evicted"]), (scenario["name"], step)
            spared[scenario["name"], step] = set(kueue["evicted"]) - set(ours["evicted"])
    assert spared == {key: names for key, names in SPARED.items() if key[0].startswith(name)}


def test_comes_to_rest_where_kueue_does_not(shared):
    scenarios = scenarios_in(shared / "quota-scenarios" / "restless.yaml")
    assert scenarios
    for scenario in scenarios:
        assert first_difference(scenario, fair=False) is None
        world = World()
        set_up(scenario, world)
        for step in scenario["steps"]:
            act(step, world)
        records = len(world.history)
        world.wait(3600)
        assert len(world.history) == records, scenario["name"]
