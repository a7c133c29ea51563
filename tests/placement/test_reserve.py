"""Where gangs go, and what a refusal says."""

from random import Random

import pytest
from msgspec.structs import replace

from gangyard.model.placement import Fits, Reserve
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import GPU, MAX_AMOUNT, PODS
from gangyard.model.selectors import NodeTerm, Requirement, Taint, Toleration
from gangyard.model.topology import TopologyUpdate
from gangyard.model.workloads import PodSet, TopologyRequest
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.nodes import Column
from tests.placement import oracle
from tests.placement.support import (
    Yard,
    gang,
    held,
    ids,
    node,
    pods,
    preferred,
    required,
    snapshot,
)


def racks():
    """Block b1 has racks of three and two nodes, and b2 one rack of two."""
    places = {"a": "b1/r1", "b": "b1/r2", "c": "b2/r1"}
    names = ("a1", "a2", "a3", "b1", "b2", "c1", "c2")
    return Yard(*(node(name, rack=places[name[0]]) for name in names), node("outside"))


def test_a_small_pod_leaves_the_larger_gap_alone():
    yard = Yard(node("a", 4), node("b", 4))
    yard.sync(held("old", 2, "b"))
    assert yard.reserve("small", pods(1, 2)) == {"main": ("b",)}
    assert yard.reserve("large", pods(1, 4)) == {"main": ("a",)}


def test_a_pod_without_gpus_keeps_off_gpu_nodes():
    yard = Yard(node("a-gpu", resources={"cpu": 4}), node("b-cpu", 0))
    assert yard.reserve("job", pods(2, 0, requests={"cpu": 2})) == {"main": ("b-cpu", "b-cpu")}


def test_a_gang_gets_all_of_its_pod_sets_or_none():
    yard = Yard(node("a"), node("b"))
    refusal = yard.reserve("job", pods(1, 1, "leader"), pods(2, 8, "workers"))
    assert (refusal.crowded, refusal.fitting_if_idle < refusal.needed) == (True, True)
    assert yard.free_gpus() == {"a": 8, "b": 8}
    assert yard.news() is None


def test_a_launcher_does_not_take_the_only_place_of_a_worker():
    yard = Yard(node("a", 4, labels={"kind": "fast"}), node("b", 8))
    workers = pods(1, 4, "workers", node_selector={"kind": "fast"})
    assert yard.reserve("job", pods(1, 1, "launcher"), workers) == {
        "launcher": ("b",),
        "workers": ("a",),
    }


def test_pod_sets_that_must_share_every_node_are_placed():
    yard = Yard(node("a", 7), node("b", 7))
    assignment = yard.reserve("job", pods(2, 3, "large"), pods(4, 2, "small"))
    assert assignment == {"large": ("a", "b"), "small": ("a", "a", "b", "b")}


@pytest.mark.parametrize("nodes", [(), (node("a", 0),)])
def test_nothing_always_fits(nodes):
    yard = Yard(*nodes)
    assert yard.start("no sets") == {}
    assert yard.start("no pods", pods(0)) == {"main": ()}
    assert yard.what_if() == Fits({})
    assert yard.reserve("one", pods(1)).fitting_if_idle == 0
    assert yard.release("no sets", "no pods").largest_free is None


def test_a_pod_without_requests_still_takes_a_pod_slot():
    yard = Yard(node("a", resources={PODS: 2}))
    assert yard.reserve("two", PodSet("main", 2)) == {"main": ("a", "a")}
    assert yard.reserve("third", PodSet("main", 1)).scarce_resource == PODS


def test_the_largest_amounts_do_not_overflow():
    yard = Yard(*(node(name, MAX_AMOUNT, resources={PODS: MAX_AMOUNT}) for name in "abc"))
    assert yard.reserve("huge", pods(2, MAX_AMOUNT)) == {"main": ("a", "b")}
    assert yard.reserve("two", pods(1, MAX_AMOUNT, "x"), pods(1, MAX_AMOUNT, "y")).crowded
    assert yard.reserve("tiny", pods(3, 1)) == {"main": ("c", "c", "c")}


def affinity(*labels, fields=()):
    return {"node_affinity": (NodeTerm(labels, fields),)}


CONSTRAINTS = {
    "none": ({}, "plain soft"),
    "selector": ({"node_selector": {"memory": "80"}}, "soft"),
    "In": (affinity(Requirement("memory", "In", ("40", "96"))), "plain"),
    "NotIn": (affinity(Requirement("memory", "NotIn", ("40",))), "soft"),
    "Gt": (affinity(Requirement("memory", "Gt", ("40",))), "soft"),
    "DoesNotExist": (affinity(Requirement("memory", "DoesNotExist")), ""),
    "name": (affinity(fields=(Requirement("metadata.name", "In", ("plain",)),)), "plain"),
    "empty term": (affinity(), ""),
    "toleration": ({"tolerations": (Toleration("spot", value="yes"),)}, "plain soft spot"),
    "wrong value": ({"tolerations": (Toleration("spot", value="no"),)}, "plain soft"),
    "any taint": ({"tolerations": (Toleration(exists=True),)}, "cordoned plain soft spot"),
}


def mixed():
    return Yard(
        node("plain", labels={"memory": "40"}),
        node("soft", labels={"memory": "80"}, taints=(Taint("old", "PreferNoSchedule"),)),
        node("spot", taints=(Taint("spot", "NoSchedule", "yes"),)),
        node("down", ready=False),
        node("cordoned", unschedulable=True),
    )


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraints_choose_nodes(name):
    fields, allowed = CONSTRAINTS[name]
    yard, expected = mixed(), tuple(allowed.split())
    assert yard.what_if(pods(len(expected) + 1, **fields)).matching_nodes == len(expected)
    assert yard.reserve("job", pods(len(expected), **fields)) == {"main": expected}


def test_a_refusal_gives_its_numbers():
    yard = mixed()
    yard.start("cpus", pods(1, 0, requests={"cpu": 60}))
    refusal = yard.reserve("job", pods(2, requests={"cpu": 8}))
    excluded = {"not ready": 1, "cordoned": 1, "tainted spot=yes:NoSchedule": 1}
    assert refusal == NoRoom(
        "main", {GPU: 8, "cpu": 8}, 2, 1, 2, 2, refusal.revision, excluded, "cpu"
    )
    assert yard.reserve("tpu", pods(1, requests={"tpu": 1})).scarce_resource == "tpu"


@pytest.mark.parametrize(
    ("count", "topology", "expected"),
    [
        (2, required("rack"), "c1 c2"),
        (3, required("rack"), "a1 a2 a3"),
        (3, required(1), "a1 a2 a3"),
        (5, required("block"), "a1 a2 a3 b1 b2"),
        (5, preferred("rack"), "a1 a2 a3 b1 b2"),
        (7, preferred("rack"), "a1 a2 a3 b1 b2 c1 c2"),
        (8, preferred("rack"), "a1 a2 a3 b1 b2 c1 c2 outside"),
    ],
)
def test_a_tier_takes_the_tightest_domain_and_ranks_follow_the_tree(count, topology, expected):
    assert racks().reserve("job", pods(count, topology=topology)) == {"main": (*expected.split(),)}


@pytest.mark.parametrize(
    ("tier", "name", "most"), [(0, "host", 1), (1, "rack", 3), (2, "block", 5)]
)
def test_a_required_tier_is_never_exceeded(tier, name, most):
    for spelling in tier, name:
        refusal = racks().reserve("job", pods(most + 1, topology=required(spelling)))
        assert (refusal.tier, refusal.fitting, refusal.fitting_if_idle) == (name, most, most)
        assert refusal.excluded == {"outside tree network": 1}


@pytest.mark.parametrize(
    ("topology", "problem"),
    [
        (required("row"), "tree network has no tier 'row'; its tiers are 0 (host), 1 (rack), 2"),
        (preferred("7th"), "tree network has no tier '7th'"),
        (
            TopologyRequest("rack", True, "nvlink"),
            "there is no tree 'nvlink'; the trees are network",
        ),
        (TopologyRequest("row"), "no tree has tier 'row'; tree network has 0 (host), 1 (rack)"),
    ],
)
def test_an_unknown_tier_or_tree_is_named(topology, problem):
    yard = racks()
    yard.start("other", pods(1))
    assert problem in yard.reserve("job", pods(1, topology=topology)).problem
    assert problem in yard.what_if(pods(1, topology=topology), candidates=["other"]).problem


def test_a_batch_stops_at_its_first_miss():
    yard = Yard(node("a"))
    batch = gang("first", pods(1, 4)), gang("large", pods(1, 8)), gang("last", pods(1, 4))
    first, miss = yard.call(Reserve(batch))
    assert (first.nodes, miss.fitting) == ({"main": ("a",)}, 0)
    assert yard.free_gpus() == {"a": 4}


def test_repeated_calls_change_nothing():
    yard = Yard(node("a"), node("b"))
    assert yard.start("job", pods(1)) == yard.start("job", pods(1))
    assert yard.free_gpus() == {"b": 8}
    assert yard.release("job", "job", "unknown").largest_free[GPU] == 8
    assert yard.release("job").largest_free is None


def test_replaced_room_goes_to_the_preemptor_and_to_nobody_else():
    yard = Yard(node("a"))
    yard.start("victim", pods(1, 6))
    assert yard.reserve("too large", pods(2, 5), replacing=["victim"]).fitting == 1
    assert yard.free_gpus() == {"a": 2}
    assert yard.reserve("urgent", pods(1, 5), replacing=["victim", "unknown"]) == {"main": ("a",)}
    assert yard.free_gpus() == {}
    assert yard.release("victim").largest_free[GPU] == 3


def test_victims_are_the_most_expendable_that_help():
    yard = racks()
    yard.sync(*(held(name, 8, name) for name in ("a1", "a2", "a3", "b1", "b2", "c1", "c2")))
    wanted, order = pods(2, topology=required("rack")), ["a1", "b1", "c1", "b2", "a2", "c2"]
    assert yard.what_if(wanted, candidates=order) == Fits({"main": ("b1", "b2")}, ids("b1", "b2"))
    assert yard.what_if(wanted, gone=["c2"], candidates=order).victims == ids("c1")
    assert yard.what_if(wanted, candidates=order[:3]).fitting == 1


@pytest.mark.parametrize(
    "change",
    [
        {"labels": {"pool": "b"}},
        {"ready": False},
        {"unschedulable": True},
        {"taints": (Taint("spot", "NoSchedule"),)},
        {"allocatable": {"tpu": 1, PODS: 1}},
    ],
)
def test_a_changed_node_is_patched_into_the_indexes(change):
    first, second = (node(name, rack="b1/r1", labels={"pool": "a"}) for name in "ab")
    cluster, wanted = Cluster(), pods(1, node_selector={"pool": "a"}, topology=required("rack"))
    cluster.apply(snapshot([first, second]))
    before = cluster.parts_of([wanted])[0].shape, cluster.traits.label("rack")
    for each, fit in [(replace(first, **change), [0, 1]), (first, [1, 1])] * 3:
        cluster.apply(TopologyUpdate(1, 2, nodes=(each,)))
        ((_, shape),) = cluster.parts_of([wanted])
        assert shape.fit(cluster.table.idle).tolist() == fit
        assert shape.layout is before[0].layout
        assert "labels" in change or cluster.traits.label("rack") is before[1]


def test_label_values_that_no_node_has_do_not_pile_up():
    column = Column(["a", "b"])
    for value in range(20):
        column = column.updated({0: value})
        assert column.among([value, "a"]).tolist() == [True, False]
    assert len(column.code_of) <= 5


def test_a_repeated_snapshot_is_no_news():
    yard = Yard(node("a", rack="b1/r1"))
    yard.set_nodes(node("a", rack="b1/r1"))
    assert yard.news() is None
    yard.set_nodes(node("a", rack="b1/r2"))
    assert yard.news().reshaped


def test_a_sync_replaces_everything_whether_or_not_it_fits():
    yard = Yard(node("a"), node("b"))
    yard.start("forgotten", pods(2))
    change = yard.sync(held("one", 6, "a"), held("two", 6, "a"))
    assert (change.reshaped, change.trees) == (True, ("network",))
    assert yard.free_gpus() == {"b": 8}
    yard.release("one")
    assert yard.free_gpus() == {"a": 2, "b": 8}


@pytest.mark.parametrize("seed", range(40))
def test_a_lone_set_goes_where_it_would_in_a_gang(seed):
    dice = Random(seed)
    nodes = [oracle.random_node(dice, f"n{index}") for index in range(dice.randint(4, 9))]
    yard = Yard(*nodes)
    yard.sync(*(held(n.name, dice.randint(1, 4), n.name, committed=False) for n in nodes[::2]))
    sliced = oracle.random_sliced_set(dice, "main", dice.randint(1, 2), 0.3)
    for wanted in sliced, replace(sliced, topology=None):
        # A set without pods changes nothing, but makes it a gang of several.
        alone, in_a_gang = yard.what_if(wanted), yard.what_if(wanted, pods(0, name="empty"))
        if isinstance(alone, Fits):
            assert in_a_gang.assignment == alone.assignment | {"empty": ()}
        else:
            assert in_a_gang == alone
