"""Who gets quota, on which flavor, and what a waiting workload is told."""

from fractions import Fraction

import pytest

from gangyard.model.placement import Reserve
from gangyard.model.queues import (
    Cohort,
    Flavor,
    LocalQueue,
    Namespace,
    Queueing,
    Quota,
)
from gangyard.model.reasons import Obstacle, QuotaShort
from gangyard.model.resources import GPU
from gangyard.model.selectors import Requirement, Taint, Toleration
from gangyard.model.settings import Settings, Transformation, UsageDecay
from gangyard.model.workloads import PodSet, State
from tests.admission.core.world import FAIR, World, group, pods


def fill(world, queue):
    """How many GPUs the queue reaches, one at a time."""
    for index in range(40):
        world.submit(f"{queue}{index}", queue, pods(1, 1))
    return sum(name.startswith(queue) for name in world.running)


@pytest.mark.parametrize(
    ("own", "other", "reach"),
    [
        (Quota(8), Quota(16), 24),
        (Quota(8, borrowing_limit=4), Quota(16), 12),
        (Quota(8), Quota(16, lending_limit=2), 10),
    ],
)
def test_limits_bound_what_a_queue_borrows(own, other, reach):
    world = World(nodes=8)
    world.queue("a", (group(f=own),), parent="all")
    world.queue("b", (group(f=other),), parent="all")
    assert fill(world, "a") == reach


def test_a_cohorts_own_quota_and_limit_count():
    world = World(nodes=8)
    world.apply(Cohort("root", (group(f=30),)), Cohort("team", (group(f=Quota(3, 5)),), "root"))
    world.queue("a", 2, parent="team")
    assert fill(world, "a") == 10


def test_a_cycle_of_cohorts_halts_admission_until_it_is_broken():
    world = World(nodes=1)
    world.apply(Cohort("x", parent="y"), Cohort("y", parent="x"))
    world.queue("a", 8, parent="x")
    world.submit("job", "a", pods(1, 1))
    assert "cycle" in world.why("job")
    world.apply(Cohort("y"))
    world.settle()
    assert world.running == {"job"}


def test_a_shortage_is_told_in_numbers():
    world = World(nodes=8)
    world.queue("a", (group(f=Quota(8, borrowing_limit=4)),), parent="all")
    world.queue("b", 16, parent="all")
    world.submit("runs", "a", pods(1, 7))
    world.submit("first", "a", pods(2, 4))
    world.submit("second", "a", pods(2, 4))
    explanation = world.explain("second")
    assert explanation.reasons == (QuotaShort("a", "f", GPU, 8, 5, 7, 8, 12),)
    assert (explanation.cluster_queue, explanation.position) == ("a", 2)


@pytest.mark.parametrize(
    ("queueing", "running"),
    [(Queueing.STRICT, {"first"}), (Queueing.BEST_EFFORT, {"first", "small"})],
)
def test_only_a_strict_head_holds_up_its_queue(queueing, running):
    world = World(nodes=1)
    world.queue("q", 64, queueing=queueing)
    for name, gpus in [("first", 4), ("big", 8), ("small", 2)]:
        world.submit(name, "q", pods(1, gpus))
    assert world.running == running
    world.finish("big")
    assert world.running == {"first", "small"}


def test_a_strict_head_keeps_borrowers_off_its_quota():
    world = World(nodes=8)
    world.queue("owner", 8, parent="all", queueing=Queueing.STRICT)
    world.queue("borrower", 0, parent="all")
    world.submit("lent", "borrower", pods(1, 4))
    world.submit("head", "owner", pods(1, 8))
    world.submit("more", "borrower", pods(1, 4))
    assert world.running == {"lent"}
    assert "StrictFIFO ClusterQueue owner" in world.why("more")
    world.finish("lent")
    assert world.running == {"head"}


def two_pools(world):
    for name in ("a", "b"):
        world.apply(Flavor(name, {"pool": name}))
        world.node(name, labels={"pool": name}, cpu=8000)


def test_a_flavor_with_quota_and_no_room_is_passed_over():
    world = World()
    two_pools(world)
    world.queue("q", (group(a=64, b=64),))
    for name in ("first", "second", "third"):
        world.submit(name, "q", pods(1, 8))
    assert [world.grant(name).flavors[GPU] for name in ("first", "second")] == ["a", "b"]
    assert [reason.flavors for reason in world.explain("third").reasons] == [("a",), ("b",)]


def test_pod_sets_take_different_flavors_when_one_has_room_for_only_one():
    world = World()
    two_pools(world)
    world.queue("q", (group(a=64, b=64),))
    world.submit("job", "q", pods(1, 8, "x"), pods(1, 8, "y"))
    assert {part.nodes for part in world.status("job").grant.pod_sets} == {("a",), ("b",)}


def test_each_resource_group_has_its_own_flavor_and_they_must_agree_on_nodes():
    world = World()
    two_pools(world)
    world.apply(Flavor("cpu-a", {"pool": "a"}), Flavor("any-cpu"))
    world.queue("q", (group(b=8), group("cpu", **{"cpu-a": 8000, "any-cpu": 8000})))
    world.submit("job", "q", PodSet("main", 1, {GPU: 1, "cpu": 500}))
    assert world.grant("job").flavors == {GPU: "b", "cpu": "any-cpu"}


def test_a_flavors_taint_and_labels_rule_it_out():
    world = World()
    two_pools(world)
    world.apply(Flavor("a", {"pool": "a"}, taints=(Taint("spot", "NoSchedule"),)))
    world.queue("q", (group(a=8, b=8),))
    world.submit("plain", "q", pods(1, 1))
    world.submit("tolerant", "q", pods(1, 1, tolerations=(Toleration("spot", exists=True),)))
    world.submit("neither", "q", pods(1, 1, node_selector={"pool": "a"}))
    assert [world.grant(name).nodes for name in ("plain", "tolerant")] == [("b",), ("a",)]
    assert world.obstacles("neither") == [Obstacle.FLAVOR_MISMATCH] * 2


@pytest.mark.parametrize(("quota", "nodes", "count"), [(14, 8, 7), (64, 1, 4), (5, 1, None)])
def test_partial_admission_takes_the_most_that_quota_and_room_allow(quota, nodes, count):
    world = World(nodes=nodes)
    world.queue("q", quota)
    world.submit("job", "q", pods(10, 2, min_count=3))
    grant = world.status("job").grant
    assert (grant and len(grant.pod_sets[0].nodes)) == count


def test_a_namespace_is_admitted_once_its_labels_match():
    world = World(nodes=1)
    world.queue("q", 8, namespaces=(Requirement("team", "In", ("vision",)),))
    world.submit("job", "q", pods(1, 1))
    assert world.obstacles("job") == [Obstacle.NAMESPACE_NOT_ALLOWED]
    world.apply(Namespace("default", {"team": "vision"}))
    world.settle()
    assert world.running == {"job"}


def test_a_missing_flavor_disables_the_queue():
    world = World(nodes=1)
    world.queue("q", (group(f=8, g=8),))
    world.remove(Flavor, "g")
    world.submit("job", "q", pods(1, 1))
    assert world.core.cluster_queue_report("q").activity.cause == "FlavorNotFound"
    world.apply(Flavor("g"))
    world.settle()
    assert world.running == {"job"}


def test_an_uncovered_resource_is_named_unless_it_is_excluded():
    for prefixes, state in [((), State.WAITING), (("example.com/",), State.ADMITTED)]:
        world = World(Settings(excluded_prefixes=prefixes))
        world.node("n", **{"example.com/nic": 1})
        world.queue("q", 8)
        world.submit("job", "q", PodSet("main", 1, {GPU: 1, "example.com/nic": 1}))
        assert world.state("job") is state
        assert ("no quota for example.com/nic" in world.why("job")) == (state is State.WAITING)


def test_transformed_resources_are_charged_and_never_reach_placement():
    rule = Transformation(GPU, {"credits": Fraction(5, 2)}, replace=True)
    world = World(Settings(transformations=(rule,)), nodes=1)
    world.queue("q", (group("credits", f=12),))
    for name in ("first", "second", "third"):
        world.submit(name, "q", pods(1, 2))
    assert (world.running, world.grant("first").usage) == ({"first", "second"}, {"credits": 5})
    gangs = [gang for call in world.calls if isinstance(call, Reserve) for gang in call.gangs]
    assert [gang.pod_sets[0].requests for gang in gangs] == [{GPU: 2}] * 2


def test_a_borrower_of_weight_zero_has_the_highest_share():
    world = World(FAIR, nodes=1)
    for name, quota, weight in [("zero", 0, 0.0), ("idle", 0, 0.0), ("lender", 8, 1.0)]:
        world.queue(name, quota, parent="all", weight=weight)
    world.submit("job", "zero", pods(1, 1))
    shares = [world.core.cluster_queue_report(name).share for name in ("zero", "idle")]
    assert shares == [2**63 - 1, 0]


def by_usage():
    world = World(Settings(usage_decay=UsageDecay(600_000, 60_000)), nodes=1)
    world.queue("q", 8, order_by_usage=True)
    world.apply(LocalQueue("default", "other", "q"), LocalQueue("default", "zero", "q", weight=0))
    return world


def test_a_burst_is_shared_between_local_queues_and_weight_zero_goes_last():
    world = by_usage()
    for queue in ("zero", "q", "other"):
        for index in range(8):
            world.add(f"{queue}{index}", queue, pods(1, 1))
    world.settle()
    assert world.running == {f"{queue}{index}" for queue in ("q", "other") for index in range(4)}
    assert world.explain("zero0").position == 9


def test_a_new_weight_changes_a_strict_queues_head():
    world = by_usage()
    world.queue("q", 8, order_by_usage=True, queueing=Queueing.STRICT)
    world.submit("too-big", "q", pods(2, 8))
    world.submit("fits", "zero", pods(1, 1))
    assert world.running == set()
    world.apply(LocalQueue("default", "zero", "q"), LocalQueue("default", "q", "q", weight=0))
    world.settle()
    assert world.running == {"fits"}


def test_usage_halves_in_a_half_life():
    world = by_usage()
    world.submit("job", "q", pods(1, 8))
    world.wait(36_000)
    world.finish("job")
    world.wait(600)
    assert world.core.take_changed_histories()["default", "q"].consumed[GPU] == pytest.approx(4)
