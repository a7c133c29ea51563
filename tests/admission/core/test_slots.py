"""Repairs, spare pods, and what placement's constraints mean for flavors, sizes and lines."""

import pytest
from msgspec.structs import replace

from gangyard.model.pod_rules import PodRules, PodTerm
from gangyard.model.queues import Flavor
from gangyard.model.resources import GPU, PODS
from gangyard.model.selectors import HOSTNAME_LABEL, Requirement
from gangyard.model.topology import Node, Supernode, Tier, Tree
from gangyard.model.workloads import (
    Affinity,
    Avoidance,
    EvictionCause,
    PodSet,
    Slice,
    State,
    TopologyRequest,
)
from tests.admission.core.world import PREEMPTS, World, group, pods


def test_only_the_lost_pods_move():
    world = World(nodes=6)
    world.queue("q", 64)
    world.submit("gang", "q", pods(4, 8))
    for node in ("n1", "n3"):
        world.remove_node(node)
    world.settle()
    assert world.grant("gang").nodes == ("n0", "n4", "n2", "n5")
    assert (world.status("gang").attempt, world.evicted) == (1, [])


@pytest.fixture
def damaged():
    world = World(nodes=2)
    world.queue("q", 64)
    world.submit("gang", "q", pods(2, 8))
    world.remove_node("n1")
    world.submit("newcomer", "q", pods(1, 8))
    assert world.grant("gang").nodes == ("n0", "")
    return world


@pytest.mark.parametrize("restarts", [False, True])
def test_a_damaged_gang_has_first_claim_on_a_node_that_returns(damaged, restarts):
    damaged.wait(100)
    if restarts:
        damaged.restart()
    damaged.node("n1")
    damaged.wait(3600)
    assert (damaged.running, damaged.grant("gang").nodes) == ({"gang"}, ("n0", "n1"))
    assert damaged.evicted == []


def test_a_gang_that_is_not_repaired_in_time_is_requeued_in_its_place(damaged):
    damaged.wait(119)
    assert damaged.running == {"gang"}
    damaged.wait(1)
    assert damaged.status("gang").eviction.cause is EvictionCause.NODE_FAILURES
    assert damaged.running == {"newcomer"}
    damaged.submit("later", "q", pods(2, 8))
    assert damaged.explain("gang").position == 1


def test_a_gang_that_can_be_repaired_is_not_evicted_for_the_time_that_admission_was_down(damaged):
    damaged.now += 3_600_000
    damaged.node("n1")
    damaged.restart()
    damaged.tick(1)
    damaged.settle()
    assert (damaged.running, damaged.evicted) == ({"gang"}, [])


def test_a_requeued_gang_goes_before_one_that_waited_for_its_room(damaged):
    damaged.slow.add("gang")
    damaged.core.delete("newcomer")
    damaged.wait(125)
    damaged.submit("later", "q", pods(2, 8))
    damaged.node("n1")
    damaged.come_to_rest()
    assert damaged.state("later") is State.PREEMPTING
    damaged.release("gang")
    assert damaged.running == {"gang"}


@pytest.mark.parametrize("whose", ["own", "another's"])
def test_a_repair_takes_a_spare_pods_room(whose):
    world = World(nodes=4)
    world.queue("q", 64)
    world.submit("gang", "q", pods(2, 8, spare=2 if whose == "own" else 0), priority=9)
    if whose != "own":
        world.submit("elastic", "q", pods(1, 8, spare=1))
    world.remove_node("n0")
    world.wait(3600)
    assert (world.grant("gang").nodes[:2], world.evicted) == (("n3", "n1"), [])


def test_an_edited_gang_keeps_its_old_room_across_a_restart_until_it_has_stopped():
    world = World(nodes=1)
    world.queue("q", 64)
    world.slow.add("job")
    world.submit("job", "q", pods(1, 8))
    spec = replace(world.stored["job"].spec, pod_sets=(pods(1, 1, "renamed"),))
    world.core.update("job", spec, {})
    world.settle()
    world.restart()
    world.submit("other", "q", pods(1, 7))
    assert world.running == set()
    world.release("job")
    assert world.running == {"job", "other"}


@pytest.mark.parametrize(("quota", "nodes", "count"), [(64, 8, 6), (10, 8, 5), (64, 1, 4)])
def test_an_elastic_gang_grows_as_far_as_quota_and_room_allow(quota, nodes, count):
    world = World(nodes=nodes)
    world.queue("q", quota)
    world.submit("elastic", "q", pods(2, 2, spare=4))
    grant = world.grant("elastic")
    assert (grant.count, len(grant.nodes), grant.usage) == (count, count, {GPU: 2 * count})
    assert world.core.cluster_queue_report("q").counts.admitted == 1


def test_a_gang_grows_only_to_the_pods_that_it_still_needs():
    world = World(nodes=1)
    world.queue("q", 8)
    world.submit("other", "q", pods(1, 6))
    world.submit("elastic", "q", pods(2, 1, spare=6))
    world.core.set_reclaimable("elastic", {"main": 3})
    world.finish("other")
    assert world.grant("elastic").count == 5
    world.core.set_reclaimable("elastic", {"main": 7})
    world.submit("next", "q", pods(1, 7))
    assert world.running == {"elastic", "next"}


def test_a_waiting_gang_goes_before_spare_pods():
    world = World(nodes=1)
    world.queue("q", 8)
    world.submit("first", "q", pods(1, 6))
    world.submit("elastic", "q", pods(1, 2, spare=3), priority=9)
    world.submit("waits", "q", pods(1, 4))
    world.finish("first")
    assert (world.running, world.grant("elastic").count) == ({"elastic", "waits"}, 2)


@pytest.fixture
def shedding():
    """An elastic gang has been told to stop two of its pods, in a queue that never preempts."""
    world = World(nodes=1)
    world.queue("q", 8)
    world.slow.add("elastic")
    world.submit("elastic", "q", pods(1, 2, spare=3))
    world.submit("peer", "q", pods(1, 4))
    assert (world.grant("elastic").shedding, world.running) == ((2, 3), {"elastic"})
    return world


def test_spare_pods_stay_charged_until_they_stop_and_come_back_later(shedding):
    assert "spare pod 2 of default/elastic" in shedding.why("peer")
    assert shedding.core.cluster_queue_report("q").quotas[0].reserved == 8
    shedding.release("elastic")
    assert (shedding.running, shedding.grant("elastic").count) == ({"elastic", "peer"}, 2)
    shedding.finish("peer")
    assert (shedding.grant("elastic").count, shedding.evicted) == (4, [])


def test_a_silent_client_loses_its_spare_pods_at_the_deadline_even_across_a_restart(shedding):
    shedding.restart()
    shedding.wait(29)
    assert shedding.running == {"elastic"}
    shedding.wait(1)
    assert (shedding.running, shedding.grant("elastic").count) == ({"elastic", "peer"}, 2)


def test_spare_pods_go_before_any_whole_gang():
    world = World(nodes=1)
    world.queue("q", 8, preemption=PREEMPTS)
    world.submit("lowest", "q", pods(1, 2))
    world.submit("elastic", "q", pods(1, 2, spare=2), priority=1)
    world.submit("high", "q", pods(1, 4), priority=9)
    assert (world.evicted, world.grant("elastic").count) == ([], 1)


def test_a_gang_that_is_evicted_takes_its_spare_pods_along():
    world = World(nodes=1)
    world.queue("q", 8, preemption=PREEMPTS)
    world.submit("elastic", "q", pods(1, 2, spare=3))
    world.submit("high", "q", pods(1, 8), priority=9)
    assert (world.running, world.evicted) == ({"high"}, ["elastic"])
    assert not any(
        part.shedding for r in world.history if r.status.grant for part in r.status.grant.pod_sets
    )


def test_a_lender_takes_back_only_the_spare_pods_that_it_needs():
    world = World(nodes=2)
    for name in ("a", "b"):
        world.queue(name, 5, parent="all", preemption=PREEMPTS)
    world.submit("first", "a", pods(2, 2, spare=3))
    world.submit("second", "b", pods(2, 2, spare=3))
    world.wait(3600)
    assert [world.grant(name).count for name in ("first", "second")] == [3, 2]
    assert world.evicted == []


def test_pods_without_requests_fill_in_and_displace_nothing():
    world = World()
    world.topology(nodes=(Node("n", {GPU: 8, PODS: 2}),))
    world.queue("q", 8, preemption=PREEMPTS)
    world.submit("low", "q", pods(1, 8))
    for name in ("fills-in", "no-slot"):
        world.submit(name, "q", PodSet("main", 1), priority=9)
    assert (world.running, world.evicted) == ({"low", "fills-in"}, [])


def test_partial_admission_takes_whole_slices():
    world = World(nodes=8)
    world.queue("q", 23)
    in_fours = TopologyRequest(slices=(Slice(0, 4),))
    world.submit("job", "q", pods(16, 2, min_count=4, topology=in_fours))
    assert world.grant("job").count == 8


def test_a_refusal_names_the_slices():
    world = World(nodes=2)
    world.queue("q", 64)
    world.submit("job", "q", pods(4, 3, topology=TopologyRequest(slices=(Slice(0, 4),))))
    assert "in slices of 4 to a domain of tier 0, on flavor f; there is room for 0" in world.why(
        "job"
    )


def test_replicas_avoid_each_other_in_their_flavors_tree():
    world = World(nodes=4)
    rack = Tier(1, "rack")
    racks = tuple(Supernode("net", f"r{i}", rack, (f"n{2 * i}", f"n{2 * i + 1}")) for i in (0, 1))
    world.topology(trees=(Tree("net", (rack,)),), supernodes=racks)
    world.apply(Flavor("f", tree="net"))
    world.queue("q", 64)
    apart = Affinity(avoid=(Avoidance((Requirement("model", "Exists"),), "rack"),))
    for name in ("a", "b", "c"):
        world.submit(name, "q", pods(1, 1), affinity=apart, labels={"model": "x"})
    assert [world.grant(name).nodes for name in ("a", "b")] == [("n0",), ("n2",)]
    assert world.state("c") is State.WAITING
    world.finish("a")
    assert world.grant("c").nodes == ("n0",)

    world.finish("b")
    world.submit("plain", "q", pods(1, 1), labels={"model": "x"})
    world.submit("d", "q", pods(1, 1), affinity=apart)
    assert world.state("d") is State.WAITING
    world.core.update("plain", world.stored["plain"].spec, {})
    world.settle()
    assert "d" in world.running


def test_a_leader_and_its_workers_share_a_flavor():
    world = World(nodes=2)
    world.apply(Flavor("small"), Flavor("large"))
    world.queue("q", (group(small=4, large=8),))
    together = TopologyRequest(0, True, group="g")
    world.submit("job", "q", pods(1, 1, "leader", topology=together), pods(4, 1, topology=together))
    assert [part.flavors[GPU] for part in world.status("job").grant.pod_sets] == ["large"] * 2


def test_a_workload_that_a_rule_refuses_does_not_hold_up_its_likes():
    world = World()
    world.node("n", labels={HOSTNAME_LABEL: "n"})
    world.queue("q", 8)
    no_noise = PodTerm(HOSTNAME_LABEL, (Requirement("noisy", "Exists"),))
    world.submit("quiet", "q", pods(1, 1, rules=PodRules(anti_affinity=(no_noise,))))
    plain = pods(1, 1)
    world.add("noisy", "q", replace(plain, labels={"noisy": "yes"}))
    world.submit("plain", "q", plain)
    assert (world.running, world.state("noisy")) == ({"quiet", "plain"}, State.WAITING)
    world.finish("quiet")
    assert world.running == {"noisy", "plain"}
