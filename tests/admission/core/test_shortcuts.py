"""What saves work on a large cluster changes no decision."""

from gangyard_admission.core import nomination
from gangyard_admission.core.prospects import is_out_of_reach
from tests.admission.core import random_world
from tests.admission.core.test_properties import SEEDS, play
from tests.admission.core.world import World


def test_a_search_that_is_skipped_would_have_found_no_victims(monkeypatch):
    search, skipped = nomination.Contender._victims, []

    def search_anyway(self, usage, contested):
        victims = search(self, usage, contested)
        if is_out_of_reach(self.queue, usage, self.entry.priority, self._registry.settings):
            skipped.append(victims)
        return victims

    monkeypatch.setattr(nomination, "is_out_of_reach", lambda *_: False)
    monkeypatch.setattr(nomination.Contender, "_victims", search_anyway)
    for seed in SEEDS[: len(SEEDS) // 6]:
        play(random_world, seed, World(random_world.settings_for(seed)))
    assert len(skipped) > 30
    assert not any(skipped)
