"""Workloads of one shape share what is worked out for them, but only while it holds for each."""

from gangyard.model.placement import Reserve
from gangyard.model.queues import Flavor
from tests.admission.core.world import World, pods


def last_gang(world):
    return next(call for call in reversed(world.calls) if isinstance(call, Reserve)).gangs[-1]


def test_each_is_placed_with_its_own_labels():
    world = World(nodes=1)
    world.queue("q", 8)
    for name in ("a", "b"):
        world.submit(name, "q", pods(1, 1, labels={"job": name}), labels={"team": name})
        gang = last_gang(world)
        assert (gang.pod_sets[0].labels, gang.labels) == ({"job": name}, {"team": name})


def test_the_next_follows_a_change_of_its_flavor():
    world = World()
    for pool in ("old", "new"):
        world.node(pool, labels={"pool": pool})
    world.queue("q", 16)
    for pool in ("old", "new"):
        world.apply(Flavor("f", {"pool": pool}))
        world.submit(pool, "q", pods(1, 1))
        assert world.grant(pool).nodes == (pool,)


def test_the_next_may_start_at_another_size():
    world = World(nodes=1)
    world.queue("q", 6)
    for name, count in (("whole", 4), ("partial", 2)):
        world.submit(name, "q", pods(4, 1, min_count=1))
        assert world.grant(name).count == last_gang(world).pod_sets[0].count == count
        assert sum(world.grant(name).usage.values()) == count
