"""Start estimates, against the starts that the cores then really give."""

import random

import pytest

from gangyard.model.estimates import Basis
from gangyard.model.queues import (
    ClusterQueue,
    Flavor,
    Queueing,
    Quota,
    SharedQueue,
    StopPolicy,
    Timing,
)
from gangyard.model.resources import GPU
from gangyard.model.settings import Settings
from gangyard.model.workloads import EvictionCause, Owner, State
from gangyard_admission.core.dialogue import conduct
from gangyard_admission.core.estimates import snapshot, sweep
from gangyard_admission.core.estimates.forecast import Forecast, work_out
from gangyard_admission.core.estimates.ratios import MIN_RUNS
from tests.admission.core.world import PREEMPTS, World, group, pods

UNLIMITED = 10**9


def forecast_of(world):
    forecast = Forecast()
    for _ in work_out(world.core.snapshot(world.now), forecast):
        pass
    return forecast


def estimate(world, name):
    return world.core.start_estimate(name, forecast_of(world), world.now)


def told(world, *names):
    """Each one's basis, and the whole seconds until its start."""
    found = [estimate(world, name) for name in names]
    return [(each.basis, each.at and round((each.at - world.now) / 1000)) for each in found]


def one_queue(quota=UNLIMITED, nodes=2, settings=None, **fields):
    world = World(settings or Settings(), nodes=nodes)
    world.queue("q", quota, **fields)
    return world


def add(world, name, count, gpus, seconds=None, queue="q", **spec):
    world.submit(name, queue, pods(count, gpus), max_run_seconds=seconds, **spec)


def test_a_line_starts_as_quota_comes_free():
    world = one_queue(quota=8, nodes=4)
    for name, seconds in (("runs", 100), ("a", 50), ("b", None), ("c", 10)):
        add(world, name, 1, 8, seconds)
    assert told(world, "a", "b", "c") == [
        (Basis.LIMITS, 100),
        (Basis.LIMITS, 150),
        (Basis.NO_LIMIT, None),
    ]
    assert "default/runs" in estimate(world, "a").message
    assert "default/b" in estimate(world, "c").message
    assert estimate(world, "runs") is None


def test_the_blocker_that_is_named_holds_what_is_short():
    world = one_queue(nodes=1)
    world.node("small", gpus=2, labels={"pool": "small"})
    world.submit("elsewhere", "q", pods(1, 2, node_selector={"pool": "small"}))
    world.node("big", labels={"pool": "big"})
    for name in ("runs", "waits"):
        world.submit(name, "q", pods(1, 8, node_selector={"pool": "big"}))
    assert "such as default/runs," in estimate(world, "waits").message


def test_with_unlimited_quota_a_gang_waits_for_whole_nodes():
    world = one_queue(nodes=3)
    add(world, "early", 1, 5, 100)
    add(world, "late", 1, 5, 300)
    add(world, "gang", 2, 8, 1000)
    add(world, "next", 3, 8, 10)
    assert told(world, "gang", "next") == [(Basis.LIMITS, 100), (Basis.LIMITS, 1100)]


def test_a_small_flavor_does_not_count_on_the_rest_of_the_cluster():
    world = World(nodes=6)
    world.node("rare", labels={"kind": "rare"})
    world.apply(Flavor("rare", {"kind": "rare"}), Flavor("any"))
    world.queue("q", (group(rare=UNLIMITED),))
    world.queue("other", (group(any=UNLIMITED),))
    add(world, "runs", 1, 8, 500)
    add(world, "elsewhere", 1, 8, 20, queue="other")
    add(world, "a", 1, 8, 100)
    add(world, "b", 1, 8, 100)
    assert told(world, "a", "b") == [(Basis.LIMITS, 500), (Basis.LIMITS, 600)]


@pytest.mark.parametrize(("borrowing_limit", "seconds"), [(None, 100), (0, 900)])
def test_what_a_cohort_frees_counts_as_far_as_it_may_be_borrowed(borrowing_limit, seconds):
    world = one_queue(Quota(8, borrowing_limit), nodes=4, parent="all")
    world.queue("other", 8, parent="all")
    add(world, "own", 1, 8, 900)
    add(world, "theirs", 1, 8, 100, queue="other")
    add(world, "waits", 1, 8)
    assert told(world, "waits") == [(Basis.LIMITS, seconds)]


@pytest.mark.parametrize(
    ("queueing", "seconds"), [(Queueing.STRICT, 350), (Queueing.BEST_EFFORT, 100)]
)
def test_only_a_strict_head_holds_up_a_smaller_one(queueing, seconds):
    world = one_queue(queueing=queueing)
    add(world, "early", 1, 8, 100)
    add(world, "late", 1, 8, 300)
    add(world, "gang", 2, 8, 50)
    add(world, "small", 1, 1, 10)
    assert told(world, "gang", "small") == [(Basis.LIMITS, 300), (Basis.LIMITS, seconds)]


@pytest.mark.parametrize(
    ("own", "other", "seconds"),
    [({}, {}, 100), ({"capability": {GPU: 8}}, {}, 900), ({}, {"guarantee": {GPU: 8}}, 900)],
)
def test_volcano_queues_keep_to_capabilities_and_guarantees(own, other, seconds):
    world = World(nodes=2)
    world.apply(SharedQueue("a", **own), SharedQueue("b", **other))
    add(world, "own", 1, 8, 900, queue="", shared_queue="a")
    add(world, "theirs", 1, 8, 100, queue="", shared_queue="b")
    add(world, "waits", 1, 8, queue="", shared_queue="a")
    assert told(world, "waits") == [(Basis.LIMITS, seconds)]


def test_a_capability_also_holds_back_a_workload_with_both_queues():
    world = one_queue(nodes=4)
    world.apply(SharedQueue("a", capability={GPU: 8}))
    add(world, "soon", 1, 8, 10)
    add(world, "capped", 1, 8, 700, queue="", shared_queue="a")
    add(world, "waits", 1, 8, shared_queue="a")
    assert told(world, "waits") == [(Basis.LIMITS, 700)]


def test_the_queues_default_limit_counts():
    world = one_queue(nodes=1, timing=Timing(default_limit_seconds=200))
    for name in ("runs", "a", "b"):
        add(world, name, 1, 8)
    assert told(world, "a", "b") == [(Basis.LIMITS, 200), (Basis.LIMITS, 400)]


def test_past_runs_scale_the_limits_until_a_restart():
    world = one_queue(nodes=1)
    for index in range(MIN_RUNS):
        add(world, f"past{index}", 1, 8, 100)
        world.wait(25)
        world.finish(f"past{index}")
    for name in ("runs", "a", "b"):
        add(world, name, 1, 8, 1000)
    assert told(world, "a", "b") == [(Basis.PAST_RUNS, 250), (Basis.PAST_RUNS, 500)]
    assert "25% in ClusterQueue q" in estimate(world, "a").message
    world.wait(600)
    assert told(world, "a") == [(Basis.PAST_RUNS, 40)]
    world.restart()
    world.settle()
    assert told(world, "a") == [(Basis.LIMITS, 400)]


def test_a_preemptor_starts_when_its_victims_must_have_stopped():
    world = one_queue(nodes=1, settings=Settings(eviction_grace_ms=60_000), preemption=PREEMPTS)
    world.slow.add("victim")
    add(world, "victim", 1, 8, owner=Owner.JOB)
    add(world, "urgent", 1, 8, 100, priority=1)
    add(world, "after", 1, 8, priority=1)
    assert told(world, "urgent", "after") == [(Basis.VICTIMS, 60), (Basis.LIMITS, 160)]
    world.restart()
    world.settle()
    assert told(world, "urgent", "after") == [(Basis.VICTIMS, 60), (Basis.LIMITS, 160)]
    world.wait(61)
    assert told(world, "urgent") == [(Basis.UNTIMED_OBSTACLE, None)]


def test_a_preemptor_is_told_when_a_minimum_run_time_ends():
    world = one_queue(nodes=1, preemption=PREEMPTS, timing=Timing(min_run_ms=600_000))
    add(world, "protected", 1, 8)
    add(world, "urgent", 1, 8, priority=1)
    assert told(world, "urgent") == [(Basis.VICTIMS, 600)]


def test_a_booking_gives_a_latest_time_and_holds_up_what_would_outlast_it():
    world = one_queue(queueing=Queueing.BACKFILL)
    add(world, "early", 1, 8, 100)
    add(world, "late", 1, 8, 1000)
    add(world, "gang", 2, 8, 500)
    add(world, "long", 1, 1, 2000)
    add(world, "short", 1, 8, 800)
    assert told(world, "gang", "long", "short") == [
        (Basis.BOOKING, 1000),
        (Basis.LIMITS, 1500),
        (Basis.LIMITS, 100),
    ]
    assert estimate(world, "gang").by == world.status("gang").booking.start_by is not None
    assert estimate(world, "long").by is None


def test_one_that_backs_off_is_told_when_it_returns():
    world = one_queue()
    add(world, "a", 1, 8)
    world.core._life.fail(world.core._registry.entries["a"], EvictionCause.NODE_FAILURES, "")
    world.settle()
    found = estimate(world, "a")
    assert (found.basis, found.at) == (Basis.BACKOFF, world.status("a").requeue_at)
    assert found.at > world.now


def test_unknown_says_why():
    world = one_queue(quota=24, queueing=Queueing.STRICT)
    world.queue("loose", 24)
    world.queue("held", 8, stop=StopPolicy.HOLD)
    add(world, "over quota", 4, 8)
    add(world, "behind", 1, 1)
    add(world, "over nodes", 3, 8, queue="loose")
    add(world, "no queue", 1, 1, queue="missing")
    add(world, "stopped", 1, 1, queue="held")
    add(world, "inactive", 1, 1, active=False)
    assert not world.running
    assert [basis for basis, at in told(world, *world.stored) if at is None] == [
        Basis.CANNOT_START,
        Basis.UNTIMED_OBSTACLE,
        Basis.CANNOT_START,
        Basis.CANNOT_START,
        Basis.STOPPED,
        Basis.STOPPED,
    ]


def test_one_that_was_never_tried_is_not_told_now():
    world = one_queue()
    world.settle()
    world.add("a", "q", pods(1, 8))
    assert told(world, "a") == [(Basis.NOT_COMPUTED, None)]


def test_limits_that_add_up_to_centuries_give_no_time():
    world = one_queue(nodes=1)
    for name in ("runs", "a"):
        add(world, name, 1, 8, 2**31 - 1)
    assert told(world, "a") == [(Basis.BEYOND_HORIZON, None)]


def test_the_horizon_is_shared_between_queues(monkeypatch):
    monkeypatch.setattr(snapshot, "TOTAL_HORIZON", 14)
    world = one_queue(quota=8)
    world.queue("short", 8)
    for queue, length in (("q", 15), ("short", 3)):
        for index in range(length):
            add(world, f"{queue}{index}", 1, 8, 10, queue=queue)
    assert told(world, "q12", "q13", "short2") == [
        (Basis.LIMITS, 120),
        (Basis.BEYOND_HORIZON, None),
        (Basis.LIMITS, 20),
    ]
    assert "first 12 workloads of ClusterQueue q" in estimate(world, "q13").message
    old = forecast_of(world)
    add(world, "urgent", 1, 8, priority=1)
    assert world.core.start_estimate("urgent", old, world.now).basis is Basis.NOT_COMPUTED


def test_a_sweep_gives_up_in_time(monkeypatch):
    monkeypatch.setattr(sweep, "MAX_EFFORT", 6)
    world = one_queue(quota=8)
    for index in range(10):
        add(world, f"w{index}", 1, 8, 10)
    assert told(world, "w1", "w9") == [(Basis.LIMITS, 10), (Basis.BEYOND_HORIZON, None)]


def test_an_old_forecast_gives_no_time_in_the_past_and_none_for_a_newcomer():
    world = one_queue(nodes=1)
    add(world, "runs", 1, 8, 10)
    add(world, "a", 1, 8)
    old = forecast_of(world)
    add(world, "new", 1, 8)
    later = world.now + 60_000
    assert world.core.start_estimate("a", old, later).at == later
    assert world.core.start_estimate("new", old, later).basis is Basis.NOT_COMPUTED


def test_a_snapshot_outlives_what_it_was_taken_from():
    world = one_queue(quota=8)
    add(world, "runs", 1, 8, 100)
    add(world, "a", 1, 8)
    taken, forecast = world.core.snapshot(world.now), Forecast()
    world.finish("runs")
    world.remove(ClusterQueue, "q")
    world.remove(Flavor, "f")
    world.settle()
    for _ in work_out(taken, forecast):
        pass
    assert forecast.estimates["a"][1].at == world.stored["runs"].created_at + 100_000


@pytest.mark.parametrize("seed", range(30))
def test_estimates_come_true_when_all_run_to_their_limits(seed):
    """One queue waits, so no tie between queues matters, while others of its cohort lend."""
    rng = random.Random(seed)
    world = World(nodes=rng.randint(4, 7))
    for name in ("q", "r", "s"):
        quota = Quota(8 * rng.randint(2, 3), rng.choice([None, 8]), rng.choice([None, 8]))
        queueing = rng.choice([Queueing.STRICT, Queueing.BEST_EFFORT])
        world.queue(name, quota, parent="all", queueing=queueing)
    seconds = iter(rng.sample(range(100, 5000), 20))
    for name in ("r", "s"):
        add(world, name, 1, 8, next(seconds), queue=name)
    for index in range(12):
        add(world, f"w{index}", rng.randint(1, 2), 8, next(seconds), priority=rng.randint(0, 1))
    forecast = forecast_of(world)
    expected = {
        name: world.core.start_estimate(name, forecast, world.now).at
        for name in world.in_state(State.WAITING)
    }
    assert len(expected) > 5

    def end_of(name):
        grant = world.status(name).grant
        return grant.admitted_at + 1000 * world.stored[name].spec.max_run_seconds

    while world.running:
        name = min(world.running, key=end_of)
        world.wait(max(0, end_of(name) - world.now - 1) / 1000)
        world.finish(name)
    for name, at in expected.items():
        assert world.status(name).grant.admitted_at == pytest.approx(at, abs=1000), name


def test_placement_is_asked_once_whether_a_line_could_ever_start():
    def ask():
        questions = world.core.lasting_questions(10)
        for question in questions:
            conduct(question, world.answer)
        return len(questions)

    world = one_queue(quota=16, nodes=4)
    add(world, "runs", 2, 8, 100)
    add(world, "wide", 1, 16)
    add(world, "last", 2, 8)
    assert (ask(), ask()) == (2, 0)
    assert told(world, "wide", "last") == [(Basis.CANNOT_START, None), (Basis.LIMITS, 100)]
    world.node("big", gpus=16)
    world.settle()
    assert ask() == 2
    assert told(world, "wide", "last") == [(Basis.LIMITS, 100), (Basis.NO_LIMIT, None)]
    assert "default/wide (still waiting)" in estimate(world, "last").message
