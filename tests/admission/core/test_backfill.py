"""Backfill queues: their order, their bookings, and whom those bind."""

import random

import pytest
from msgspec.structs import replace

from gangyard.model.queues import (
    ClusterQueue,
    Flavor,
    LocalQueue,
    PreemptionPolicy,
    Queueing,
    Quota,
    SharedQueue,
    Timing,
    VictimRule,
)
from gangyard.model.reasons import Obstacle
from gangyard.model.resources import CPU, GPU
from gangyard.model.settings import HistoryPolicy, Sharing, UsageDecay
from gangyard.model.workloads import Check, CheckState, Owner, PodSet, State, Workload, WorkloadSpec
from gangyard_admission.core.backfill_order import HOUR_MS, MAX_HANDICAP_MS, handicap_ms
from tests.admission.core.test_tiled import GUARDED, duos, world_of
from tests.admission.core.timed_world import HOUR, TimedWorld
from tests.admission.core.world import FAIR, PLAIN, START, group, pods
from tests.placement.support import foreign_pod

DAY = 24 * HOUR
CALM = replace(PLAIN, readiness=None, watchdog_ms=1000 * DAY * 1000)
BACKFILL = {"queueing": Queueing.BACKFILL}


def cluster(nodes=1, quota=100, settings=CALM, **fields):
    world = TimedWorld(settings, nodes)
    world.queue("q", quota, **BACKFILL, **fields)
    return world


def submit(world, name, *pod_sets, queue="q", limit=None, **fields):
    world.add(name, queue, *pod_sets, attempt_seconds=limit, **fields)
    world.settle()


def start_by(world, name):
    """In seconds from the start."""
    time = world.status(name).booking.start_by
    return time and (time - START) / 1000


def booked(world):
    return {name for name in world.stored if world.status(name).booking}


def drain(quota=100, **fields):
    """Half a node is taken until 100 s, and a gang waits for all of it."""
    world = cluster(quota=quota, **fields)
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    return world


# Order


@pytest.mark.parametrize(
    ("pod_set", "hours", "minutes"),
    [
        (pods(1, 1), 2, 60),
        (pods(1, 8), 2, 480),
        (pods(2, 1), 2, 120),
        (pods(2, 8), 16, 30),
        (pods(16, 1, min_count=2), 2, 120),
        (PodSet("main", 4, {"google.com/tpu": 4}), 16, 30),
        (PodSet("main", 1, {CPU: 4000, "rdma/hca": 1000}), 2, 60),
        (PodSet("main", 9, {CPU: 4000}), 16, 30),
        (pods(1, 1), None, 720),
        (pods(1, 8), 720, MAX_HANDICAP_MS // 60_000),
    ],
)
def test_the_handicap_grows_with_size_and_limit_but_spares_gangs(pod_set, hours, minutes):
    record = Workload("u", "default", "w", WorkloadSpec("q", (pod_set,)))
    assert handicap_ms(record, hours and hours * HOUR_MS) == minutes * 60_000


def test_short_jobs_overtake_for_a_bounded_time_and_priority_comes_first():
    world = cluster()
    submit(world, "runs", pods(1, 8), limit=DAY)
    submit(world, "first", pods(1, 8), limit=HOUR)
    submit(world, "long", pods(1, 8), limit=2 * HOUR)
    submit(world, "short", pods(1, 8), limit=HOUR)
    world.wait(5 * HOUR)
    submit(world, "late", pods(1, 8), limit=HOUR)
    submit(world, "urgent", pods(1, 8), limit=DAY, priority=1)
    order = []
    for _ in range(5):
        world.finish(*world.running)
        order += world.running
    assert order == ["urgent", "first", "short", "long", "late"]


def test_age_not_place_decides_who_is_newer():
    world = cluster(preemption=PreemptionPolicy(VictimRule.LOWER_OR_NEWER))
    submit(world, "long", pods(1, 8), limit=DAY)
    world.wait(1)
    submit(world, "short", pods(1, 8), limit=60)
    assert world.running == {"long"}


# Bookings


@pytest.mark.parametrize("quota", [8, 100], ids=["quota", "room"])
def test_only_what_ends_in_time_may_use_what_is_booked(quota):
    world = drain(quota)
    world.wait(40)
    submit(world, "too long", pods(1, 2), limit=61)
    submit(world, "unlimited", pods(1, 2))
    submit(world, "just fits", pods(1, 2), limit=60)
    assert world.running == {"runs", "just fits"}
    assert world.obstacles("too long") == world.obstacles("unlimited") == [Obstacle.BOOKED]
    for words in (
        "default/gang",
        "by 1970-01-01T00:18:20Z",
        "limit of 1m1s",
        "ends by then or is",
    ):
        assert words in world.why("too long")


def test_what_fits_beside_the_gang_needs_no_limit():
    world = cluster(quota=9)
    world.node("small", 2)
    submit(world, "runs", pods(1, 7), limit=100)
    submit(world, "gang", pods(1, 8))
    submit(world, "beside", pods(1, 1))
    submit(world, "beyond the quota", pods(1, 1))
    assert world.running == {"runs", "beside"}
    assert world.grant("beside").nodes == ("small",)


def test_a_bound_workload_takes_another_flavor_or_fewer_pods():
    world = cluster(nodes=4, quota=(group(f=10, g=2),))
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    submit(world, "smaller", pods(4, 1, min_count=1))
    submit(world, "elsewhere", pods(1, 2))
    assert (world.grant("smaller").count, world.grant("elsewhere").flavors[GPU]) == (2, "g")


def test_a_booking_moves_earlier_and_lets_go_of_its_former_nodes():
    world = cluster(nodes=2)
    submit(world, "soon", pods(1, 6), limit=100)
    submit(world, "late", pods(1, 5), limit=900)
    submit(world, "stays", pods(1, 3), limit=50)
    submit(world, "gang", pods(1, 8))
    submit(world, "bound", pods(1, 2))
    assert (start_by(world, "gang"), world.obstacles("bound")) == (100, [Obstacle.BOOKED])
    world.finish("late")
    assert (start_by(world, "gang"), world.grant("bound").nodes) == (50, world.grant("soon").nodes)


def test_equals_cannot_take_a_booking_but_a_higher_priority_does():
    world = drain()
    submit(world, "ahead in the order", pods(1, 8), limit=1)
    assert booked(world) == {"gang"}
    submit(world, "urgent", pods(1, 8), priority=1)
    assert booked(world) == {"urgent"}


def test_the_bound_start_when_the_gang_leaves_or_its_queue_stops_backfilling():
    for end in ("delete", "policy"):
        world = drain()
        submit(world, "bound", pods(1, 2))
        if end == "delete":
            world.core.delete("gang")
            del world.stored["gang"]
        else:
            world.queue("q", 100)
        world.settle()
        assert (world.running, booked(world)) == ({"runs", "bound"}, set())


def test_a_booking_follows_lost_nodes_changed_limits_and_overruns():
    world = cluster(nodes=3)
    for name, limit in (("a", 100), ("b", 200), ("c", 300)):
        submit(world, name, pods(1, 5), limit=limit, owner=Owner.JOB)
    submit(world, "gang", pods(1, 8))
    world.core.update("a", replace(world.stored["a"].spec, attempt_seconds=150), {})
    world.settle()
    assert start_by(world, "gang") == 150
    world.wait(190)
    assert start_by(world, "gang") == 200
    [node] = world.grant("b").nodes
    world.topology(nodes=(replace(world.nodes[node], unschedulable=True),))
    world.settle()
    assert start_by(world, "gang") == 300


def test_a_booking_is_written_only_when_it_changes():
    world = drain()
    for index in range(5):
        submit(world, f"short{index}", pods(1, 2), limit=10)
        world.finish(f"short{index}")
    assert sum(record.uid == "gang" for record in world.history) == 2


@pytest.mark.parametrize("seed", range(4))
def test_a_restart_restores_the_booking_before_anyone_takes_its_room(seed):
    world = drain()
    submit(world, "ahead in the order", pods(1, 2), limit=101)
    before = world.status("gang").booking
    world.restart(random.Random(seed).shuffle)
    world.settle()
    assert (world.running, world.status("gang").booking) == ({"runs"}, before)


def test_a_deferred_flavor_books_quota_alone():
    world = TimedWorld(CALM)
    world.apply(Flavor("f", deferred=True))
    world.queue("q", 8, **BACKFILL)
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    submit(world, "bound", pods(1, 2))
    assert (start_by(world, "gang"), world.running) == (100, {"runs"})
    assert world.status("gang").booking.pod_sets[0].nodes == ()


def test_tiles_are_booked_whole_and_checks_get_a_quarter_of_an_hour():
    world = world_of()
    world.queue("q", 999, checks=GUARDED, **BACKFILL)
    submit(world, "reserved", pods(1, 8), limit=HOUR)
    submit(world, "gang", duos(3), owner=Owner.JOB)
    assert (world.state("reserved"), start_by(world, "gang")) == (State.RESERVED, HOUR + 900)
    assert len(set(world.status("gang").booking.pod_sets[0].nodes)) == 6
    world.core.set_check("reserved", Check("wiring", CheckState.READY))
    world.settle()
    assert start_by(world, "gang") == HOUR
    submit(world, "too long", pods(1, 8), limit=HOUR - 899)
    submit(world, "in time", pods(1, 8), limit=HOUR - 900)
    assert world.in_state(State.WAITING) == {"gang", "too long"}


@pytest.mark.parametrize("kind", ["kueue", "volcano"])
def test_clearly_less_past_use_takes_a_booking_over_but_not_from_a_higher_priority(kind):
    sharing = Sharing(preempt=False, history=HistoryPolicy())
    settings = replace(CALM, usage_decay=UsageDecay(HOUR_MS), sharing=sharing)
    world = cluster(settings=settings, order_by_usage=True)
    world.apply(LocalQueue("idle", "q", "q"), SharedQueue("team", **BACKFILL))
    way = {"queue": "", "shared_queue": "team"} if kind == "volcano" else {}
    submit(world, "runs", pods(1, 4), limit=DAY, **way)
    submit(world, "gang", pods(1, 8), **way)
    world.wait(HOUR)
    submit(world, "idle", pods(1, 8), namespace="idle", **way)
    assert booked(world) == {"idle"}
    submit(world, "urgent", pods(1, 8), priority=1, **way)
    submit(world, "idle too", pods(1, 6), namespace="idle", **way)
    assert booked(world) == {"urgent"}


def test_the_default_limit_counts():
    world = drain(timing=Timing(default_limit_seconds=50))
    submit(world, "by default", pods(1, 2))
    assert "by default" in world.running


def test_an_elastic_gang_does_not_grow_into_booked_room():
    world = cluster(nodes=2)
    submit(world, "stays", pods(1, 6), limit=900)
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8), priority=1)
    submit(world, "elastic", pods(1, 1, spare=7))
    assert world.grant("elastic").count == 2


def test_a_preemptor_must_allow_for_its_victims_to_stop():
    for limit, preempts in ((70, True), (71, False)):
        world = cluster(preemption=PreemptionPolicy(VictimRule.LOWER_PRIORITY))
        submit(world, "runs", pods(1, 4), limit=100, priority=1)
        submit(world, "low", pods(1, 4), limit=90)
        submit(world, "gang", pods(1, 8), priority=1)
        submit(world, "bound", pods(1, 4), limit=limit, priority=1)
        assert (world.evicted == ["low"]) is preempts


# Guests


def test_the_gang_evicts_only_the_guests_in_its_way_and_only_when_it_can_start():
    world = cluster(nodes=2, timing=Timing(min_run_ms=HOUR_MS))
    submit(world, "stays", pods(1, 6), limit=900)
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    submit(world, "beside", pods(1, 2), interruptible=True)
    submit(world, "guest", pods(1, 2), interruptible=True, owner=Owner.JOB)
    assert [world.status(name).grant.guest for name in ("beside", "guest")] == [False, True]
    world.wait(50)
    assert (world.evicted, start_by(world, "gang")) == ([], 100)
    world.finish("runs")
    assert (world.evicted, world.state("gang")) == (["guest"], State.ADMITTED)


def test_the_gang_starts_once_a_reclaim_frees_what_its_guests_do_not():
    world = cluster(3, 20, parent="all", preemption=PreemptionPolicy(reclaim=VictimRule.ANY))
    world.queue("other", 8, parent="all")
    submit(world, "large", pods(1, 8), queue="other", limit=100)
    submit(world, "stays", pods(1, 4), limit=900)
    submit(world, "gang", pods(2, 8))
    submit(world, "guest", pods(1, 5), interruptible=True)
    assert (world.status("guest").grant.guest, world.evicted) == (True, [])
    submit(world, "borrows", pods(1, 1), queue="other", limit=900)
    assert (sorted(world.evicted), world.state("gang")) == (["guest", "large"], State.ADMITTED)


# Work that may never end


def test_a_booking_without_a_time_goes_to_the_node_with_the_fewest_holders_at_present():
    def booked_node(name):
        return world.status(name).booking.pod_sets[0].nodes

    world = cluster(nodes=2)
    for name, gpus in {"a": 4, "b": 2, "c": 2, "d": 4, "e": 4}.items():
        submit(world, name, pods(1, gpus))
    submit(world, "gang", pods(1, 8))
    assert booked_node("gang") == world.grant("d").nodes
    world.finish("a")
    world.finish("b")
    assert booked_node("gang") == world.grant("c").nodes
    world.finish("gang")
    for name in "fg":
        submit(world, name, pods(1, 1))
    submit(world, "next", pods(1, 8))
    assert booked_node("next") == world.grant("d").nodes


def test_a_booking_without_a_time_is_open_to_twelve_hours():
    world = cluster()
    submit(world, "runs", pods(1, 2))
    submit(world, "gang", pods(1, 8))
    submit(world, "long", pods(1, 2), limit=12 * HOUR + 1)
    submit(world, "short", pods(1, 2), limit=12 * HOUR)
    assert (start_by(world, "gang"), world.running) == (None, {"runs", "short"})


def test_no_booking_counts_on_a_service():
    world = cluster()
    submit(world, "service", pods(1, 2), endless=True)
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    submit(world, "next", pods(1, 6))
    assert booked(world) == {"next"}


def test_no_booking_counts_on_a_foreign_pod():
    world = cluster(quota=8)
    world.placement.update_pod(foreign_pod("daemon", 1, "n0"))
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    assert booked(world) == set()
    world.placement.remove_pod("daemon")
    world.settle()
    assert start_by(world, "gang") == 100


def test_a_booking_lapses_after_a_day_and_returns_with_more_patience_if_its_holders_do_end():
    world = cluster()
    submit(world, "one", pods(1, 2))
    submit(world, "other", pods(1, 2))
    submit(world, "gang", pods(1, 8))
    submit(world, "twin", pods(1, 8))
    submit(world, "bound", pods(1, 2))
    world.wait(DAY - 1)
    assert (booked(world), world.state("bound")) == ({"gang"}, State.WAITING)
    world.wait(30 * DAY)
    assert (booked(world), world.state("bound")) == (set(), State.ADMITTED)
    world.finish("one")
    world.wait(2 * DAY - 1)
    assert booked(world) == {"gang"}
    world.wait(1)
    assert booked(world) == set()


# Other queues


def test_a_booking_binds_borrowers_but_a_borrowers_booking_does_not_bind_the_lender():
    world = cluster(nodes=4, quota=8, parent="all")
    world.queue("other", 4, parent="all")
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(2, 6))
    submit(world, "borrows", pods(1, 6), queue="other")
    submit(world, "owns", pods(1, 4), queue="other")
    assert (world.running, booked(world)) == ({"runs", "owns"}, set())


def test_a_lending_limit_keeps_a_queues_own_quota_out_of_it():
    world = cluster(nodes=4, quota=8, parent="all")
    world.queue("other", (group(f=Quota(4, lending_limit=0)),), parent="all")
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    submit(world, "own", pods(1, 4), queue="other")
    submit(world, "borrows", pods(1, 1), queue="other", priority=9)
    assert (world.running, world.obstacles("borrows")) == ({"runs", "own"}, [Obstacle.BOOKED])


def test_two_bookings_promise_nothing_twice():
    world = cluster(nodes=2)
    world.queue("other", 100, **BACKFILL)
    world.queue("third", 100, **BACKFILL)
    submit(world, "a", pods(1, 8), limit=100)
    submit(world, "b", pods(1, 8), limit=200)
    for queue in ("q", "other", "third"):
        submit(world, queue, pods(1, 8), queue=queue, limit=500)
    assert [start_by(world, name) for name in ("q", "other")] == [100, 200]
    assert booked(world) == {"q", "other"}
    world.finish("a")
    assert start_by(world, "third") == 500


@pytest.mark.parametrize("kind", ["volcano", "fair"])
def test_gangs_beyond_their_share_and_small_jobs_take_turns(kind):
    if kind == "volcano":
        world = TimedWorld(replace(CALM, sharing=Sharing(preempt=False, reclaim=False)), 2)
        world.apply(SharedQueue("q", **BACKFILL), SharedQueue("small"))
    else:
        world = cluster(2, 0, replace(CALM, share_rules=FAIR.share_rules), parent="all")
        world.queue("small", 0, parent="all")
        world.queue("pool", 16, parent="all")

    def run(name, queue, pod_set):
        way = {"queue": "", "shared_queue": queue} if kind == "volcano" else {"queue": queue}
        world.run(name, way.pop("queue"), pod_set, takes=100, attempt_seconds=110, **way)

    for step in range(30):
        run(f"small{step}", "small", pods(1, 2))
        for index in range(9 if step == 2 else 0):
            run(f"gang{index}", "q", pods(2, 8))
        world.wait(30)
    assert world.started["gang0"] == START + 160_000
    assert world.started["gang0"] < world.started["small3"] < world.started["gang1"]


def test_a_queue_that_turns_to_backfill_books_for_those_already_waiting():
    world = TimedWorld(CALM, 1)
    world.queue("q", 8)
    submit(world, "runs", pods(1, 4), limit=100)
    submit(world, "gang", pods(1, 8))
    world.apply(replace(world.policies[ClusterQueue, "q"], **BACKFILL))
    world.settle()
    assert start_by(world, "gang") == 100
