"""Time limits: a workload's own, its queue's default, and what Volcano's queues inherit."""

import pytest
from msgspec.structs import replace

from gangyard.model.limits import ends_by
from gangyard.model.queues import Queueing, SharedQueue, Timing, grant_name
from gangyard.model.settings import ReadinessPolicy
from gangyard.model.workloads import DeactivationCause, Owner, State
from gangyard_admission.core.alarms import DEADLINE_SLACK_MS
from tests.admission.core.world import PLAIN, PREEMPTS, World, pods

MINUTE = Timing(default_limit_seconds=60)


@pytest.fixture
def world():
    world = World(nodes=1)
    world.queue("q", 8, timing=MINUTE, preemption=PREEMPTS)
    return world


def edit(world, name, **changes):
    world.core.update(name, replace(world.stored[name].spec, **changes), {})
    world.settle()


def test_the_default_ends_only_what_has_no_limit_and_no_reason_to_stay(world):
    world.submit("own", "q", pods(1, 1), max_run_seconds=100)
    world.submit("deadline", "q", pods(1, 1), attempt_seconds=100)
    world.submit("serves", "q", pods(1, 1), endless=True)
    world.submit("plain", "q", pods(1, 1))
    world.wait(59.999)
    assert len(world.running) == 4
    world.wait(0.001)
    assert world.running == {"own", "deadline", "serves"}
    eviction = world.status("plain").eviction
    assert eviction.deactivation is DeactivationCause.TIME_LIMIT
    assert (
        "60 s that gangyard.dev/default-time-limit gives it in ClusterQueue q" in eviction.message
    )
    assert not world.stored["plain"].spec.active


def test_the_default_is_fixed_at_the_grant_and_outlives_a_restart(world):
    world.submit("early", "q", pods(1, 1))
    world.queue("q", 8)
    world.submit("free", "q", pods(1, 1))
    world.queue("q", 8, timing=Timing(default_limit_seconds=5))
    world.submit("late", "q", pods(1, 1))
    world.restart()
    world.wait(30)
    assert world.running == {"early", "free"}
    world.wait(3600)
    assert world.running == {"free"}


def test_each_attempt_gets_the_whole_default(world):
    world.submit("low", "q", pods(1, 8))
    world.wait(50)
    world.submit("high", "q", pods(1, 8), priority=1)
    world.finish("high")
    world.wait(50)
    assert (world.state("low"), world.status("low").attempt) == (State.ADMITTED, 2)
    world.wait(20)
    assert not world.running


def test_editing_a_limit_evicts_nothing_and_moves_the_end(world):
    world.submit("job", "q", pods(1, 1))
    start = world.now
    edit(world, "job", attempt_seconds=500, interruptible=True)
    assert ends_by(world.stored["job"]) == start + 500_000
    world.wait(100)
    edit(world, "job", max_run_seconds=300)
    edit(world, "job", max_run_seconds=200)
    assert ends_by(world.stored["job"]) == start + 200_000
    world.wait(99)
    assert (world.evicted, world.status("job").attempt) == ([], 1)
    world.wait(1)
    assert world.evicted == ["job"]


@pytest.mark.parametrize("owner", Owner)
@pytest.mark.parametrize("total", [None, 10**6])
def test_a_deadline_is_enforced_but_a_job_controller_goes_first(owner, total):
    world = World(replace(PLAIN, readiness=None), nodes=1)
    world.queue("q", 8, timing=MINUTE)
    world.submit("job", "q", pods(1, 1), attempt_seconds=10, max_run_seconds=total, owner=owner)
    world.wait(9.999 + (DEADLINE_SLACK_MS / 1000 if owner is Owner.JOB else 0))
    assert world.running == {"job"}
    world.wait(0.001)
    assert not world.stored["job"].spec.active
    assert "deadline of 10 s" in world.status("job").eviction.message


def test_a_job_whose_pods_start_late_gets_its_whole_deadline():
    world = World(replace(PLAIN, readiness=None), nodes=1)
    world.queue("q", 8)
    world.submit("job", "q", pods(1, 1), attempt_seconds=3600, owner=Owner.JOB)
    world.wait(1200)
    world.core.set_pods_ready("job", True)
    world.wait(3599 + DEADLINE_SLACK_MS / 1000)
    assert world.running == {"job"}
    world.wait(1)
    assert not world.stored["job"].spec.active


@pytest.mark.parametrize("limit", ["attempt_seconds", "max_run_seconds"])
def test_the_default_takes_the_place_of_a_removed_limit(world, limit):
    world.submit("job", "q", pods(1, 1), **{limit: 30})
    edit(world, "job", **{limit: None})
    world.wait(59)
    assert world.running == {"job"}
    world.wait(1)
    assert "default-time-limit" in world.status("job").eviction.message


@pytest.mark.parametrize(("nodes", "later"), [(2, 0), (2, 5), (4, 5)])
@pytest.mark.parametrize(("limit", "guest"), [(900, False), (10**6, True), (None, True)])
def test_extending_a_limit_past_a_booking_makes_a_guest(nodes, later, limit, guest):
    world = World(replace(PLAIN, readiness=None), nodes=nodes)
    world.queue("q", 16, queueing=Queueing.BACKFILL)
    world.submit("first", "q", pods(1, 8), max_run_seconds=1000)
    world.submit("gang", "q", pods(2, 8), max_run_seconds=100)
    world.wait(later)
    world.submit("job", "q", pods(1, 8), attempt_seconds=60)
    edit(world, "job", attempt_seconds=limit)
    assert (world.running, world.status("job").grant.guest) == ({"first", "job"}, guest)
    world.restart()
    world.wait(1000 - later)
    assert world.running == {"gang"}
    assert ("shorter time limit" in world.status("job").eviction.message) == guest


HOST = Timing(100, False, 20_000, 10_000)
GREEDY = Timing(9000, True, 900_000, 900_000)


@pytest.mark.parametrize(
    ("namespace", "parent", "own", "effective"),
    [
        ("", "host", Timing(), HOST),
        ("", "host", GREEDY, GREEDY),
        ("a", "a/top", Timing(), HOST),
        ("a", "a/top", GREEDY, replace(HOST, spares_work=True)),
        ("a", "a/top", Timing(50, False, 1000, 2000), Timing(50, False, 1000, 2000)),
        ("a", "default", GREEDY, Timing(9000, True)),
        ("a", "a/missing", GREEDY, Timing(9000, True)),
    ],
)
def test_a_queue_inherits_its_times_and_a_tenant_only_shortens_them(
    namespace, parent, own, effective
):
    world, leaf = World(nodes=1), SharedQueue("leaf", namespace, "default")
    world.apply(SharedQueue("host", allowed_namespaces=("a",), timing=HOST), leaf)
    world.apply(SharedQueue("top", "a", "host", timing=replace(GREEDY, spares_work=False)))
    world.submit("job", "", pods(1, 1), shared_queue=leaf.key, namespace="a")
    world.apply(replace(leaf, parent=parent, timing=own))
    world.settle()
    assert world.core._registry.directory.queue(grant_name(leaf.key)).spec.timing == effective


def test_the_roots_default_reaches_a_tenant():
    world = World(nodes=1)
    world.apply(
        SharedQueue("root", timing=MINUTE), SharedQueue("own", "a", "default", timing=GREEDY)
    )
    world.submit("job", "", pods(1, 1), shared_queue="a/own", namespace="a")
    world.wait(60)
    assert "60 s" in world.status("job").eviction.message
    assert "NamespaceQueue a/own" in world.status("job").eviction.message


def test_the_alarm_for_unready_pods_gives_way_to_the_time_limit():
    world = World(replace(PLAIN, readiness=ReadinessPolicy(), watchdog_ms=10**12), nodes=1)
    world.queue("q", 8)
    world.submit("job", "q", pods(1, 1), owner=Owner.JOB, max_run_seconds=86_400)
    assert world.core.next_deadline() == world.now + ReadinessPolicy().timeout_ms
    world.core.set_pods_ready("job", True)
    assert world.core.next_deadline() == world.now + 86_400_000
