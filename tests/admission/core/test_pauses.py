"""Readers that take no turn may run whenever a pass pauses."""

from collections import defaultdict, deque

import pytest

from gangyard_admission.core.census import Tally
from gangyard_admission.core.dialogue import PAUSE, conduct
from gangyard_admission.core.estimates.forecast import Forecast
from tests.admission.core import random_world, shared_world, timed_world
from tests.admission.core.test_properties import SEEDS
from tests.admission.core.timed_world import TimedWorld

KINDS = ("kueue", "volcano", "backfill")


class ReadWorld(TimedWorld):
    pauses = 0

    def schedule(self):
        if change := self.placement.take_capacity_change():
            self.core.capacity_changed(change)
        conduct(self._read_in_pauses(self.core.schedule()), self.answer)

    def _read_in_pauses(self, dialogue):
        answer = None
        while True:
            try:
                call = dialogue.send(answer)
            except StopIteration:
                return
            if call is PAUSE:
                self._read()
            answer = yield call

    def _read(self):
        self.pauses += 1
        core, now = self.core, self.core._registry.now
        deque(core.census.count(defaultdict(Tally), defaultdict(Tally)), maxlen=0)
        for uid in self.stored:
            core.reasons(uid)
            core.start_estimate(uid, Forecast(now), now)


def played(kind, seed, world_type):
    script = kind.Script(seed, world := world_type(kind.settings_for(seed)))
    for _ in range(20):
        script.step()
    return world


@pytest.mark.parametrize("kind", [random_world, shared_world, timed_world], ids=KINDS)
def test_readers_get_answers_and_change_no_decision(kind):
    for seed in SEEDS[: len(SEEDS) // 60]:
        read = played(kind, seed, ReadWorld)
        assert read.pauses
        assert read.history == played(kind, seed, TimedWorld).history, seed
