"""Among many of Volcano's queues, a change costs nothing in those that it does not help."""

import random

import pytest
from msgspec.structs import replace

from gangyard.model.queues import Queueing, SharedQueue
from gangyard.model.resources import CPU, GPU, MAX_AMOUNT
from gangyard.model.workloads import Outcome, PodSet, Result, State
from gangyard_admission.core import parking
from gangyard_admission.core.offers import Offers
from gangyard_admission.core.shared_offer import SharedOffer
from tests.admission.core import shared_world
from tests.admission.core.diagnosing import diagnose
from tests.admission.core.test_properties import SEEDS
from tests.admission.core.test_shared_queues import Cluster, gpus
from tests.admission.core.world import World, pods

NAMES = [f"q{n}" for n in range(36)]


@pytest.fixture
def offered(monkeypatch):
    """The queues that got an offer of their own."""
    keys, make = set(), Offers.make

    def spy(self, queue, *arguments):
        keys.add(queue.key)
        make(self, queue, *arguments)

    monkeypatch.setattr(Offers, "make", spy)
    return keys


def full_cluster(fields, *others, **sharing):
    """In each queue one workload runs, and two different ones wait."""
    queues = [SharedQueue(name, **fields(n)) for n, name in enumerate(NAMES)]
    world = Cluster(*others, *queues, nodes=(12, 12, 12), **sharing)
    for role in ("runs", "next", "last"):
        for name in NAMES:
            world.add(f"{name}-{role}", "", pods(1, 1, role), shared_queue=name)
        world.come_to_rest()
    assert world.running == {f"{name}-runs" for name in NAMES}
    return world


@pytest.mark.parametrize(
    "fields",
    [
        lambda _: {},
        lambda n: {"parent": "ab"[n % 2]},
        lambda n: {"guarantee": gpus(int(n == 3))},
        lambda _: {"capability": gpus(1)},
    ],
    ids=["flat", "tree", "guarantee", "capabilities"],
)
def test_only_the_queue_that_is_next_hears_of_what_was_freed(tried, offered, fields):
    world = full_cluster(fields, SharedQueue("a"), SharedQueue("b"))
    tried.clear()
    offered.clear()
    world.finish("q20-runs")
    world.come_to_rest()
    assert tried == ["q20-next"]
    assert "q20-next" in world.running
    # Any one is served to have a head, before the order is known.
    assert len(offered) <= 3


def test_a_queue_without_a_backlog_leaves_its_room_to_the_oldest(tried):
    world = full_cluster(lambda _: {})
    for role in ("last", "next"):
        world.finish(f"q20-{role}")
    tried.clear()
    world.finish("q20-runs")
    assert tried == ["q0-next"]


def test_one_pass_starts_the_queue_that_is_next():
    world = full_cluster(lambda n: {"priority": int(n == 7)})
    for role in ("last", "next"):
        world.finish(f"q20-{role}")
    world.run("q7-more", "q7", pods(1, 1, "more"))
    world.core.finish("q20-runs", Outcome(Result.SUCCEEDED, world.now))
    world.add("late", "", pods(1, 1, "late"), shared_queue="q30")
    world.schedule()
    assert [record.uid for record in world.persist()] == ["q20-runs", "q7-next"]


def test_a_request_too_large_for_the_arrays_changes_nobody_elses_turn():
    world = full_cluster(lambda _: {})
    world.run("absurd", "q3", pods(4, MAX_AMOUNT))
    world.finish("q20-runs")
    assert "q20-next" in world.running
    assert world.report("q3").deserved[GPU] == 1


def test_a_request_too_large_for_the_arrays_is_diagnosed_under_a_capability():
    world = Cluster(SharedQueue("q", capability=gpus(4)), nodes=(8,))
    world.run("runs", "q", pods(1, 1))
    world.run("absurd", "q", pods(1, MAX_AMOUNT))
    _, _, [remedy] = diagnose(world, "absurd")
    assert [each.proposed for each in remedy.adjustments] == [4]


def test_borrowers_that_nobody_may_reclaim_from_wake_nobody(tried):
    queues = [SharedQueue(name) for name in NAMES]
    world = Cluster(SharedQueue("hog", reclaimable=False), *queues, nodes=(20, 20))
    world.flood("hog", jobs=1, size=20)
    world.run("more", "hog", pods(1, 20))
    for name in NAMES:
        for role in ("next", "last"):
            world.add(f"{name}-{role}", "", pods(1, 1, role), shared_queue=name)
    world.come_to_rest()
    tried.clear()
    world.run("late", "q0", pods(1, 2))
    assert tried == ["late"]
    world.apply(SharedQueue("hog"))
    world.come_to_rest()
    assert world.evicted


def test_room_that_was_kept_is_lent_again_once_the_gang_has_left(tried):
    world = full_cluster(lambda _: {}, SharedQueue("big", weight=100), reclaim=False)
    world.run("gang", "big", pods(1, 6))
    world.finish("q20-runs")
    world.come_to_rest()
    tried.clear()
    world.finish("q21-runs")
    world.come_to_rest()
    assert len(world.running) == len(NAMES) - 2
    assert set(tried) <= {"gang"}
    world.finish("gang")
    world.come_to_rest()
    assert {"q20-next", "q21-next"} <= world.running


def play(seed):
    """A full cluster of a dozen queues, with every kind of limit."""
    rng = random.Random(seed)
    world = World(shared_world.settings_for(seed))
    world.check = lambda: None
    for index in range(4):
        world.node(f"n{index}", 8, **{CPU: 16})

    def sometimes(*amounts):
        return {rng.choice([GPU, GPU, CPU]): rng.choice(amounts)} if rng.random() < 0.12 else {}

    def queue(name, parent=""):
        return SharedQueue(
            name,
            parent=parent,
            weight=rng.choice([1, 1, 3]),
            deserved=sometimes(2, 6),
            guarantee=sometimes(1, 3),
            capability=sometimes(4, 12),
            reclaimable=rng.random() < 0.8,
            priority=int(rng.random() < 0.1),
            queueing=rng.choices(
                list(Queueing), [1 + 20 * (q is Queueing.BEST_EFFORT) for q in Queueing]
            )[0],
        )

    leaves = [queue(name, rng.choice(["", "a", "b"])) for name in NAMES[:12]]
    world.apply(queue("a"), queue("b"), *leaves)
    for step in range(30):
        for _ in range(30 if not step else rng.randrange(3)):
            gang = PodSet(
                "main", rng.randint(1, 2), {GPU: rng.choice([1, 2]), CPU: rng.randint(1, 4)}
            )
            where = {"shared_queue": rng.choice(leaves).name, "namespace": rng.choice("xxy")}
            world.add(f"w{len(world.history)}", "", gang, priority=int(rng.random() < 0.1), **where)
        if running := sorted(world.running):
            world.finish(rng.choice(running))
        if rng.random() < 0.05:
            world.apply(replace(rng.choice(leaves), weight=rng.randint(1, 4)))
        world.wait(rng.choice([0.1, 2]))
    return world


def test_one_offer_for_all_decides_as_one_for_each(monkeypatch):
    monkeypatch.setattr(parking, "_FEW_LINES", 0)
    seeds, unserved, advance = SEEDS[: len(SEEDS) // 12], [], SharedOffer.advance

    def counted(self):
        yield from advance(self)
        unserved.append(len(self._due))

    monkeypatch.setattr(SharedOffer, "advance", counted)
    worlds = list(map(play, seeds))
    assert sum(unserved) > 100
    monkeypatch.setattr(parking.Parking, "_shares_one_offer", False)
    for seed, world in zip(seeds, worlds, strict=True):
        assert world.in_state(State.WAITING)
        assert play(seed).history == world.history, f"seed {seed}"
