"""What saves work on a large cluster changes no decision."""

from gangyard_admission.core import books, nomination
from gangyard_admission.core.lending import Lending
from gangyard_admission.core.prospects import is_out_of_reach
from tests.admission.core import random_world, shared_world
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
    for seed in SEEDS[: len(SEEDS) // 12]:
        play(random_world, seed, World(random_world.settings_for(seed)))
    assert len(skipped) > 10
    assert not any(skipped)


def test_every_waiter_within_its_share_is_asked_in_its_order(monkeypatch):
    rivals, seen = Lending._rivals, set()

    def compared(self, bid):
        found = [line for line in rivals(self, bid) if line in self.waiters]
        with books.Trial(bid.victims):
            borrows = bid.leaf.would_borrow(bid.usage)
            due = [
                line
                for line, waiter in self.waiters.items()
                if not line.queue.shared
                or (borrows and self._tree.entitling([line.queue.branch], waiter.usage))
            ]
        assert found == due
        if borrows:
            seen.update(line in due for line in self.waiters if line.queue.shared)
        return iter(found)

    monkeypatch.setattr(Lending, "_rivals", compared)
    for seed in SEEDS[: len(SEEDS) // 12]:
        play(shared_world, seed, World(shared_world.settings_for(seed)))
    assert seen == {True, False}
