"""The order in which a booking counts on work without a limit, which is kept between plans."""

from collections import defaultdict
from random import Random

import pytest

from gangyard.model.queues import Queueing
from gangyard_admission.core.endings import nodes_of, size_of
from tests.admission.core.world import World, pods


def ranked_afresh(holders, preferred):
    on = defaultdict(list)
    for holder in sorted(holders, key=lambda holder: holder.record.uid):
        for node in set(nodes_of(holder)):
            on[node].append(holder)

    def rank(node):
        return len(on[node]), sum(map(size_of, on[node])), node not in preferred, node

    return list(dict.fromkeys(holder for node in sorted(on, key=rank) for holder in on[node]))


@pytest.mark.parametrize("seed", range(3))
def test_nodes_with_few_and_small_holders_come_first(seed):
    dice, world = Random(seed), World(nodes=6)
    world.queue("q", 48, queueing=Queueing.BACKFILL)
    registry = world.core._registry
    for number in range(40):
        if len(world.running) > dice.randint(4, 12):
            world.finish(dice.choice(sorted(world.running)))
        else:
            world.submit(f"j{number}", "q", pods(dice.choice([1, 1, 3]), dice.choice([1, 4, 5])))
        if dice.random() < 0.5:
            preferred = set(dice.sample(sorted(world.nodes), dice.randint(0, 3)))
            kept = dict.fromkeys(registry.bookings.endings.unknown(world.now, preferred))
            assert list(kept) == ranked_afresh(registry.holders, preferred)
