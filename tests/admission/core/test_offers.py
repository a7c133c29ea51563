"""In deep queues, what is freed is offered in order until it is gone."""

from collections import Counter

import pytest

from gangyard.model.devices import SINGLE_NUMA_NODE, Anatomy, Container, Numa, Zone
from gangyard.model.estimates import Basis
from gangyard.model.placement import ReservationId, Reserve, WhatIf
from gangyard.model.queues import PreemptionPolicy, Queueing, SharedQueue, VictimRule
from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node
from gangyard.model.workloads import PodSet, State
from gangyard.wire.placement import decode_what_if, encode_what_if
from gangyard_admission.core import parking
from gangyard_admission.core.refusals import Refusals
from tests.admission.core import random_world, shared_world
from tests.admission.core.test_estimates import told
from tests.admission.core.test_properties import SEEDS, STEPS
from tests.admission.core.world import PREEMPTS, World, group, pods

DEEP = 70
SHORT_OF = pytest.mark.parametrize(("quota", "nodes"), [(8, 4), (64, 1)], ids=["quota", "room"])


@pytest.fixture
def always(monkeypatch):
    """Even the shortest queue counts as deep."""
    monkeypatch.setattr(parking, "_FEW_LINES", 0)


def add_different(world, queue, gpus, count=1, prefix="w", **spec):
    for index in range(DEEP):
        pod_set = pods(count, gpus, name=f"set{index}")
        world.add(f"{prefix}{index}", queue, pod_set, **spec)
    world.settle()


@SHORT_OF
def test_only_those_that_start_have_a_turn(tried, quota, nodes):
    world = World(nodes=nodes)
    world.queue("q", quota)
    world.submit("runs", "q", pods(1, 8))
    add_different(world, "q", 8, prefix="big")
    add_different(world, "q", 3)
    tried.clear()
    world.finish("runs")
    world.finish("big0")
    assert tried == ["big0", "big1"]
    assert world.obstacles("w0") == ["Quota" if quota == 8 else "Room"]


@SHORT_OF
def test_those_that_fit_start_in_order_behind_those_that_do_not(tried, quota, nodes):
    world = World(nodes=nodes)
    world.queue("q", quota)
    world.submit("stays", "q", pods(1, 1))
    world.submit("runs", "q", pods(1, 7))
    add_different(world, "q", 4, count=2, prefix="big")
    add_different(world, "q", 3)
    world.submit("smallest", "q", pods(1, 1))
    world.submit("urgent", "q", pods(1, 3, name="set50"), priority=1)
    tried.clear()
    world.finish("runs")
    assert world.running == {"stays", "urgent", "w0", "smallest"}
    # `w50` is next in the line of `urgent`, and only a lack of quota is sure to hold for it too.
    assert tried == ["urgent", "w0", *["w50"] * (nodes == 1), "smallest"]


def test_a_queue_that_loses_to_another_is_parked_as_it_was(tried):
    world = World(nodes=4)
    for queue in "ab":
        world.queue(queue, 4, parent="all")
    world.submit("runs", "a", pods(1, 8))
    for queue in "ab":
        add_different(world, queue, 8, prefix=queue)
    reasons = world.core.reasons("b0")
    tried.clear()
    world.finish("runs")
    assert (world.running, tried, world.core.reasons("b0")) == ({"a0"}, ["a0", "b0"], reasons)


def test_those_whose_quota_has_come_share_one_refusal_of_room():
    world = World(nodes=2)
    for queue in range(DEEP):
        world.queue(f"q{queue}", 0, parent="all", preemption=PREEMPTS)
    world.queue("owner", 20, parent="all")
    for name, gpus in [("a", 5), ("b", 5), ("c", 3), ("d", 3)]:
        world.submit(name, "owner", pods(1, gpus))
    for queue in range(DEEP):
        world.add(f"w{queue}", f"q{queue}", pods(1, 6))
    world.settle()
    assert world.obstacles("w9") == ["Quota"]
    world.calls.clear()
    world.finish("c")
    assert {world.obstacles(f"w{queue}")[0] for queue in range(DEEP)} == {"Room"}
    assert sum(isinstance(call, Reserve | WhatIf) for call in world.calls) == 2


def test_pods_that_numa_zones_hold_only_container_by_container_are_not_ruled_out(always):
    world = World()
    zones = tuple(Zone(name, {GPU: 4}, {GPU: 4}) for name in "01")
    world.topology(nodes=(Node("n", {GPU: 8, PODS: 9}, numa=Numa(SINGLE_NUMA_NODE, zones)),))
    world.queue("q", 64)
    halves = Anatomy((Container({GPU: 4}), Container({GPU: 4})))
    for name in ("runs", "waits"):
        world.submit(name, "q", PodSet("main", 1, {GPU: 8}, anatomy=halves))
    assert world.running == {"runs"}
    world.finish("runs")
    assert world.running == {"waits"}
    [question] = [call for call in world.calls if isinstance(call, WhatIf)]
    assert decode_what_if(encode_what_if(question)) == question


def test_a_preemptor_asks_for_room_elsewhere_only_once_some_has_come():
    world = World(nodes=3)
    world.queue("q", 64, preemption=PREEMPTS)
    world.slow = {"a", "b"}
    for name, priority in [("a", 0), ("b", 0), ("peer", 1)]:
        world.submit(name, "q", pods(1, 8), priority=priority)
    for name in ("first", "second"):
        world.submit(name, "q", pods(1, 8), priority=1)
        world.wait(2)
    own = (ReservationId("first", 1),)
    assert sum(isinstance(call, WhatIf) and call.gone == own for call in world.calls) == 1
    world.finish("peer")
    assert world.running == {"first"}


def test_room_that_a_victim_would_complete_is_offered(always):
    world = World(nodes=2)
    world.queue("q", 64, preemption=PreemptionPolicy(VictimRule.LOWER_PRIORITY))
    for name, gpus, priority in [("a", 7, 9), ("low", 1, 0), ("b", 8, 9)]:
        world.submit(name, "q", pods(1, gpus), priority=priority)
    world.submit("gang", "q", pods(2, 8), priority=5)
    world.finish("b")
    assert world.evicted == []
    world.finish("a")
    assert (world.running, world.evicted) == ({"gang"}, ["low"])


@pytest.mark.parametrize(("queue", "shared"), [("q", ""), ("", "s")], ids=["kueue", "volcano"])
def test_a_start_estimate_counts_the_room_that_came_without_a_turn(queue, shared):
    world = World(nodes=4)
    world.queue("q", 64)
    world.apply(SharedQueue("s"))
    for name in "abcd":
        world.add(name, queue, pods(1, 8), max_run_seconds=100, shared_queue=shared)
    world.settle()
    add_different(world, queue, 8, count=4, shared_queue=shared)
    for name in "abc":
        world.finish(name)
    assert told(world, "w0") == [(Basis.LIMITS, 100)]


def test_those_behind_a_head_that_rests_are_told_so(always):
    world = World(nodes=8)
    world.queue("owner", 8, parent="all", queueing=Queueing.STRICT)
    world.queue("q", 0, parent="all")
    for name in ("stays", "ends"):
        world.submit(name, "q", pods(1, 4))
    world.submit("kept for", "owner", pods(1, 8))
    for name in ("first", "second"):
        world.submit(name, "q", pods(1, 4, name=name))
    world.finish("ends")
    assert world.obstacles("first") == world.obstacles("second") == ["Behind"]


class Fragmenting(random_world.Script):
    """Room runs out before quota does, and several gangs arrive at a time."""

    def groups(self, limits=True):
        self.resources = (GPU,)
        return (group(**{name: self.random.choice([4, 12, 24]) for name in self.flavors}),)

    def submit(self):
        rng, world = self.random, self.world
        for _ in range(2):
            name, gang = f"w{len(world.history)}", pods(rng.randint(1, 3), rng.choice([1, 3, 5, 6]))
            world.add(name, rng.choice(self.queues), gang, priority=rng.randint(0, 2))
            if rng.random() < 0.5:
                world.slow.add(name)


def play(script, seed, **options):
    """Fails if only the watchdog starts a workload."""
    kind = shared_world if script is shared_world.Script else random_world
    world = World(kind.settings_for(seed), **options)
    events = script(seed, world)
    for step in range(STEPS):
        events.step()
        if step % 8 == 7:
            world.wait(world.settings.watchdog_ms / 1000)
    assert world.core.watchdog_rescues == 0, f"seed {seed}"
    return world


@pytest.mark.parametrize("kind", [random_world, shared_world], ids=["kueue", "volcano"])
def test_offers_lose_no_wake_up(always, kind):
    worlds = [play(kind.Script, seed) for seed in SEEDS[: len(SEEDS) // 20]]
    assert sum(len(world.in_state(State.WAITING)) for world in worlds) > 10


def test_neither_batches_nor_known_refusals_change_a_decision(always, monkeypatch):
    seeds, stands, used = SEEDS[: len(SEEDS) // 20], Refusals.stands, Counter()

    def counted(*arguments):
        answer = yield from stands(*arguments)
        used[answer] += 1
        return answer

    def searching_anyway(*arguments):
        yield from stands(*arguments)
        return False

    monkeypatch.setattr(Refusals, "stands", counted)
    histories = [play(Fragmenting, seed).history for seed in seeds]
    monkeypatch.setattr(Refusals, "stands", searching_anyway)
    monkeypatch.setattr(Refusals, "of", lambda *_: None)
    for seed, history in zip(seeds, histories, strict=True):
        assert play(Fragmenting, seed, max_batch=1).history == history, f"seed {seed}"
    assert used[True] > 3, used
