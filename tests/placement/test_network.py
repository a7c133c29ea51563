"""Slices, groups, spare pods and preferences: where they put a gang, and what a refusal says."""

from collections import Counter

import pytest
from msgspec.structs import replace

from gangyard.model.placement import Reserve
from gangyard.model.pod_rules import NodePreference, PodRules
from gangyard.model.resources import GPU
from gangyard.model.selectors import NodeTerm, Requirement
from gangyard.model.workloads import Affinity, Slice, TopologyRequest
from tests.placement.support import (
    TREE,
    Yard,
    gang,
    held,
    in_racks,
    node,
    pods,
    preferred,
    required,
    sliced,
)

ANYWHERE = TopologyRequest(tree=TREE.name)
SPREAD = PodRules(spread=True)


def places(answer):
    return {name: " ".join(nodes) for name, nodes in answer.items()}


def with_affinity(yard, *pod_sets, **affinity):
    (answer,) = yard.call(
        Reserve((replace(gang("job", *pod_sets), affinity=Affinity(**affinity)),))
    )
    return places(answer.nodes)


def in_group(request):
    return replace(request, group="all")


@pytest.mark.parametrize(
    ("count", "topology", "expected"),
    [
        (4, sliced(required("block"), ("rack", 2)), "a1 a2 b1 b2"),
        (4, sliced(ANYWHERE, (1, 2)), "a1 a2 b1 b2"),
        (8, sliced(preferred("rack"), ("rack", 2)), "a1 a2 b1 b2 c1 c2 d1 d2"),
        (9, sliced(ANYWHERE, ("rack", 3)), "a1 a2 a3 b1 b2 b3 c1 c2 c3"),
        (8, sliced(ANYWHERE, ("block", 4), ("rack", 2)), "a1 a2 b1 b2 c1 c2 d1 d2"),
        (2, sliced(required("rack"), ("block", 2)), "d1 d2"),
    ],
)
def test_each_slice_is_inside_one_domain(count, topology, expected):
    yard = Yard(*in_racks({"a": 3, "b": 3}, {"c": 3, "d": 2}))
    if count == 4:
        yard.sync(held("other", 8, "d1"))
    assert places(yard.reserve("job", pods(count, topology=topology))) == {"main": expected}


def test_room_in_pieces_smaller_than_a_slice_does_not_count():
    yard = Yard(*in_racks({"a": 3, "b": 3}))
    yard.sync(held("other", 8, "a1", "a2"))
    refusal = yard.reserve("job", pods(4, topology=sliced(ANYWHERE, ("rack", 2))))
    assert (refusal.fitting, refusal.fitting_if_idle, refusal.scarce_resource) == (2, 4, GPU)
    assert yard.reserve("job", pods(6, topology=sliced(ANYWHERE, ("rack", 2)))).fitting_if_idle == 4


def test_five_pods_in_slices_of_two_are_all_placed_or_all_refused():
    wanted = pods(5, topology=sliced(ANYWHERE, ("rack", 2)))
    placed = Yard(*in_racks({"a": 2, "b": 2, "c": 2})).reserve("job", wanted)
    assert places(placed) == {"main": "a1 a2 b1 b2 c1"}
    assert Yard(*in_racks({"a": 2, "b": 2})).reserve("job", wanted).fitting == 4


@pytest.mark.parametrize(
    ("racks", "count", "expected"),
    [
        (({"a": 3, "b": 1}, {"c": 2}), 4, "a1 a2 c1 c2"),
        (({"a": 1, "b": 2, "c": 1},), 4, "a1 c1 b1 b2"),
        (({"a": 1}, {"b": 1, "c": 1}), 2, "b1 c1"),
        (({"a": 1}, {"b": 1}), 2, "a1 b1"),
        (({"a": 1},), 2, "a1 outside"),
    ],
)
def test_soft_slices_are_kept_as_far_as_they_can_be(racks, count, expected):
    request = replace(ANYWHERE, slices=(Slice("rack", 2, required=False),))
    yard = Yard(*in_racks(*racks), node("outside"))
    assert places(yard.reserve("job", pods(count, topology=request))) == {"main": expected}


@pytest.mark.parametrize("hard", [True, False])
def test_a_slice_with_an_unknown_tier_is_an_error(hard):
    request = replace(ANYWHERE, slices=(Slice("row", 1, hard),))
    refusal = Yard(*in_racks({"a": 1})).reserve("job", pods(1, topology=request))
    assert "tree network has no tier 'row'" in refusal.problem


def leader_and_workers(request, workers):
    request = in_group(request)
    return pods(1, 1, "leader", topology=request), pods(workers, 8, "workers", topology=request)


def test_a_group_takes_the_tightest_domain_that_holds_all_of_it():
    yard = Yard(*in_racks({"a": 2, "b": 4, "c": 3}))
    placed = yard.reserve("job", *leader_and_workers(required("rack"), 2))
    assert sorted(placed["leader"] + placed["workers"]) == ["c1", "c2", "c3"]


def test_a_group_that_no_domain_holds_is_refused_or_widened():
    yard = Yard(*in_racks({"a": 2}, {"b": 2, "c": 1}))
    refusal = yard.reserve("job", *leader_and_workers(required("rack"), 2))
    assert (refusal.crowded, refusal.tier) == (True, "rack")
    assert refusal.fitting_if_idle < refusal.needed
    placed = yard.reserve("job", *leader_and_workers(preferred("rack"), 2))
    assert places(placed) == {"leader": "c1", "workers": "b1 b2"}


def test_a_group_that_only_lacks_room_may_wait():
    yard = Yard(*in_racks({"a": 2, "b": 3}))
    yard.sync(held("other", 8, "b1"))
    refusal = yard.reserve("job", *leader_and_workers(required("rack"), 2))
    assert refusal.fitting < refusal.needed <= refusal.fitting_if_idle


@pytest.mark.parametrize("topology", [None, in_group(required("rack"))])
def test_a_leader_finds_its_one_place_among_many_nodes(topology):
    """Best fit puts the workers on the leader's nodes, or the leader where it costs a worker."""
    members = [node(f"n{i:02}", 4, "b1/r1", resources={"memory": int(i < 2)}) for i in range(20)]
    members[1] = replace(members[1], allocatable=members[1].allocatable | {GPU: 5})
    leader = pods(1, 1, "leader", {"memory": 1}, topology=topology)
    placed = Yard(*members).reserve("job", leader, pods(20, 4, "workers", topology=topology))
    assert placed["leader"] == ("n01",)


def test_the_sets_of_a_group_must_agree_on_the_tier():
    first, second = (pods(1, 1, t, topology=in_group(required(t))) for t in ("rack", "block"))
    assert "another tree or tier" in Yard(*in_racks({"a": 1})).reserve("job", first, second).problem


@pytest.mark.parametrize(("spare", "rack"), [(0, "a"), (1, "b"), (2, "c"), (9, "c")])
def test_an_elastic_set_starts_where_it_can_grow(spare, rack):
    yard = Yard(*in_racks({"a": 2, "b": 3, "c": 4}))
    placed = yard.reserve("job", pods(2, topology=required("rack"), spare=spare))
    assert placed["main"] == (f"{rack}1", f"{rack}2")


def test_an_elastic_group_starts_where_it_can_grow():
    leader, workers = leader_and_workers(required("rack"), 1)
    placed = Yard(*in_racks({"a": 2, "b": 4})).reserve("job", leader, replace(workers, spare=2))
    assert {name[0] for names in placed.values() for name in names} == {"b"}


def test_whole_nodes_and_racks_stay_free():
    yard = Yard(*in_racks({"a": 4, "b": 4}, {"c": 4, "d": 4}))
    for index, (count, gpus) in enumerate([(1, 8), (1, 2), (2, 8), (3, 2), (2, 4), (2, 8), (1, 8)]):
        topology = [None, required("rack")][index % 2]
        yard.start(f"job{index}", pods(count, gpus, topology=topology))
    assert len(yard.reserve("large", pods(8, topology=required("block")))["main"]) == 8


@pytest.mark.parametrize("topology", [None, required("rack")])
def test_a_spread_set_takes_the_emptiest_nodes(topology):
    yard = Yard(*in_racks({"a": 3}))
    yard.sync(held("large", 6, "a1"), held("small", 1, "a2"))
    assert yard.reserve("one", pods(1, 1, rules=SPREAD, topology=topology))["main"] == ("a3",)
    placed = yard.reserve("four", pods(4, 1, rules=SPREAD, topology=topology))
    assert places(placed) == {"main": "a2 a2 a3 a3"}


def test_spreading_never_breaks_a_bound():
    yard = Yard(*in_racks({"a": 2, "b": 2}))
    assert (
        len(set(yard.reserve("node", pods(4, 1, rules=SPREAD, topology=required(0)))["main"])) == 1
    )
    placed = yard.reserve("rack", pods(4, 1, rules=SPREAD, topology=required("rack")))
    assert places(placed) == {"main": "b1 b1 b2 b2"}


@pytest.mark.parametrize("topology", [None, required("rack")])
@pytest.mark.parametrize(("count", "shares"), [(3, [1, 1, 1]), (4, [1, 1, 2])])
def test_pods_that_should_be_apart_share_few_nodes(topology, count, shares):
    wanted = pods(count, 1, topology=topology)
    placed = with_affinity(Yard(*in_racks({"a": 3})), wanted, apart=(("main",),))
    assert sorted(Counter(placed["main"].split()).values()) == shares


def test_pods_that_should_be_together_share_a_node():
    yard = Yard(node("a", 1), node("b", 2), node("c", 8))
    assert with_affinity(yard, pods(3, 1), together=(("main",),)) == {"main": "c c c"}


def test_sets_that_should_be_together_share_nodes():
    yard = Yard(node("a", 1), node("b", 2), node("c", 5), node("d", 5))
    placed = with_affinity(yard, pods(2, 1, "ps"), pods(4, 2, "work"), together=(("ps", "work"),))
    assert placed == {"ps": "c d", "work": "c c d d"}


@pytest.mark.parametrize("topology", [None, in_group(required("rack"))])
@pytest.mark.parametrize("size", [1, 2])
def test_sets_that_should_be_apart_are_if_they_can_be(topology, size):
    sets = (pods(2, 1, name, topology=topology) for name in ("ps", "work"))
    placed = with_affinity(Yard(*in_racks({"a": size})), *sets, apart=(("ps", "work"),))
    assert len({*placed["ps"].split(), *placed["work"].split()}) == size


@pytest.mark.parametrize(
    ("topology", "expected"),
    [(None, "b1 b2"), (required("rack"), "b1 b2"), (required(0), "a1 a1")],
)
def test_a_preferred_node_outranks_a_lower_tier_but_not_a_required_one(topology, expected):
    liked = NodeTerm((Requirement("rack", "In", ("b1/b",)),))
    yard = Yard(node("a1", 8, "b1/a"), node("b1", 4, "b1/b"), node("b2", 4, "b1/b"))
    wanted = pods(2, 4, topology=topology, rules=PodRules((NodePreference(1, liked),)))
    assert places(yard.reserve("job", wanted)) == {"main": expected}


@pytest.mark.parametrize("share", ["nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared"])
def test_shares_of_a_gpu_fill_one_node_and_keep_other_pods_off(share):
    mixed = node("mixed", 4, resources={share: 7, "nvidia.com/mig-3g.40gb": 2})
    yard = Yard(mixed, node("pure", 0, resources={share: 7}), node("whole", 4), node("z-cpu", 0))
    yard.sync(held("old", 0, "whole"))
    one_share = pods(1, 0, requests={share: 1})
    assert {yard.reserve(f"job{i}", one_share)["main"] for i in range(7)} == {("pure",)}
    assert yard.reserve("next", one_share)["main"] == ("mixed",)
    assert yard.reserve("gpus", pods(1, 4))["main"] == ("whole",)
    assert yard.reserve("cpus", pods(1, 0, requests={"cpu": 1}))["main"] == ("z-cpu",)
    assert yard.reserve("many", pods(7, 0, requests={share: 1})).scarce_resource == share
