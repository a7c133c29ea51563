"""What the comparisons with kube-scheduler and brute force don't reach."""

from collections import Counter

import pytest
from msgspec.structs import replace

from gangyard.model.placement import Commit, Reserve
from gangyard.model.pod_rules import HostPort, NodePreference, PodRules, PodTerm, SpreadRule, Volume
from gangyard.model.reasons import NoRoom
from gangyard.model.selectors import NodeTerm, Requirement, Taint, Toleration
from gangyard.model.workloads import Affinity, Avoidance
from tests.placement.support import (
    RANK,
    TREE,
    Yard,
    foreign_pod,
    gang,
    ids,
    node,
    pod,
    pods,
    required,
)

PORT = PodRules(host_ports=(HostPort(80),))
WEB = {"app": "web"}


def having(**labels):
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items())


def zoned(*names):
    """The node "a1" is in zone "a", and in the rack of that name."""
    return [node(n, rack=f"b/{n[0]}", labels={"host": n, "zone": n[0]}) for n in names]


def away(key, weight=0, **labels):
    return PodRules(anti_affinity=(PodTerm(key, having(**labels), weight=weight),))


def replica(yard, name, *avoid, count=1, namespace="default", topology=None, **labels):
    its = replace(
        gang(name, pods(count, 1, topology=topology)),
        namespace=namespace,
        labels=labels or {"model": "m"},
        namespace_labels={"team": namespace},
        affinity=Affinity(avoid),
    )
    (answer,) = yard.call(Reserve((its,)))
    return answer if isinstance(answer, NoRoom) else answer.nodes["main"]


def avoiding(tier="rack", **fields):
    return Avoidance(having(model="m"), tier, TREE.name, **fields)


@pytest.mark.parametrize("topology", [None, required("rack")])
def test_replicas_that_must_avoid_each_other_get_a_rack_each(topology):
    yard = Yard(*zoned("a1", "a2", "b1", "b2"), node("outside"))
    assert replica(yard, "one", avoiding(), count=2, topology=topology) == ("a1", "a1")
    assert replica(yard, "two", avoiding(), count=2, topology=topology) == ("b1", "b1")
    refusal = replica(yard, "three", avoiding(), topology=topology)
    assert refusal.by_rules
    assert refusal.excluded == {"near a workload that it avoids": 4, "outside tree network": 1}
    assert yard.release("one").loosened
    assert replica(yard, "three", avoiding(), topology=topology) == ("a1",)


@pytest.mark.parametrize("topology", [None, required("rack")])
def test_replicas_that_prefer_to_avoid_each_other_share_racks_evenly(topology):
    yard = Yard(*zoned("a1", "a2", "b1", "b2", "c1"))
    racks = [replica(yard, f"r{n}", avoiding(weight=1), topology=topology)[0][0] for n in range(6)]
    assert sorted(racks[:3]) == sorted(racks[3:]) == ["a", "b", "c"]


def test_a_required_avoidance_also_keeps_the_others_out_but_only_in_its_namespaces():
    yard = Yard(*zoned("a1", "a2"))
    replica(yard, "shy", avoiding(), model="other")
    assert replica(yard, "same").excluded == {"near a workload that avoids it": 2}
    assert replica(yard, "elsewhere", namespace="far") == ("a1",)
    assert replica(yard, "wary", avoiding(namespaces=having(team="far")), model="x").by_rules
    assert replica(yard, "easy", avoiding(namespaces=having(team="no")), model="x") == ("a1",)


@pytest.mark.parametrize("weight", [0, 5])
def test_an_unknown_tier_to_avoid_is_an_error(weight):
    refusal = replica(Yard(*zoned("a1")), "one", avoiding("aisle", weight=weight))
    assert refusal.problem.startswith("to avoid other workloads, tree network has no tier 'aisle'")


def test_a_replica_under_repair_avoids_the_others_but_not_itself():
    nodes = zoned("a1", "b1", "b2", "b3")
    yard = Yard(*nodes)
    replica(yard, "one", avoiding())
    assert replica(yard, "two", avoiding(), count=9) == ("b1",) * 8 + ("b2",)
    yard.call(Commit(ids("two")))
    yard.set_nodes(*(each for each in nodes if each.name != "b2"))
    (damage,) = yard.news().damaged
    assert damage.repair.nodes["main"][8] == "b3"


def test_preferences_rank_nodes_but_never_refuse_one():
    tainted = node("a", taints=(Taint("old", "PreferNoSchedule"),))
    yard = Yard(tainted, node("b"), node("c", labels={"fast": "yes"}))
    assert yard.what_if(pods(2)).assignment["main"] == ("b", "c")
    assert yard.what_if(pods(1, tolerations=(Toleration("old", True),))).assignment["main"] == (
        "a",
    )
    fast = PodRules((NodePreference(1, NodeTerm(having(fast="yes"))),))
    assert yard.what_if(pods(1, rules=fast)).assignment["main"] == ("c",)
    assert yard.what_if(pods(3, rules=fast)).assignment["main"] == ("a", "b", "c")
    assert not yard.what_if(pods(4, rules=fast)).by_rules


def test_the_spread_option_deals_pods_over_the_emptiest_nodes():
    yard = Yard(node("a"), node("b"), node("c"))
    yard.reserve("first", pods(1, 2))
    assert yard.what_if(pods(2, 1)).assignment["main"] == ("a", "a")
    assert yard.what_if(pods(2, 1, rules=PodRules(spread=True))).assignment["main"] == ("b", "c")


@pytest.mark.parametrize(
    "rules",
    [
        away("zone", 1, **WEB),
        PodRules(spread_rules=(SpreadRule("zone", having(**WEB), required=False),)),
        PodRules(spread_rules=(SpreadRule("zone", having(**WEB)),)),
    ],
)
def test_a_large_set_spreads_its_own_pods_evenly(rules):
    yard = Yard(*zoned(*(f"{zone}{number}" for zone in "abc" for number in range(50))))
    for attempt in "one", "two":
        nodes = yard.reserve(attempt, pods(300, 2, labels=WEB, rules=rules))["main"]
        assert Counter(name[0] for name in nodes) == {"a": 100, "b": 100, "c": 100}


def test_counts_on_many_nodes_follow_pods_slots_and_new_nodes():
    names = [f"a{number:03}" for number in range(200)]
    yard, shy = Yard(*zoned(*names)), pods(1, 1, rules=away("host", **WEB))
    yard.reserve("web", pods(199, 1, labels=WEB, rules=PORT))
    assert yard.what_if(shy).assignment["main"] == ("a199",)
    yard.see(foreign_pod("last", 0, "a199", labels=WEB))
    assert yard.what_if(shy).excluded == {"ruled out by pod anti-affinity": 200}
    assert yard.what_if(shy, candidates=["web"]).victims == ids("web")
    yard.set_nodes(*zoned("a", *names))
    assert yard.what_if(shy).assignment["main"] == ("a",)


def test_more_selectors_than_are_kept_give_the_same_answers():
    yard = Yard(*zoned("a1", "b1"))
    for on, free in ("a1", "b1"), ("b1", "a1"):
        labels = {f"key{number}": "x" for number in range(70)}
        yard.see(foreign_pod("other", 0, on, labels=labels))
        for key in labels:
            shy = pods(1, rules=away("host", **{key: "x"}))
            assert yard.what_if(shy).assignment["main"] == (free,)


def test_a_victims_running_pods_leave_with_it_and_its_preemptor_waits_for_them():
    yard, shy = Yard(*zoned("a1", "a2"), binds_pods=True), away("zone", **WEB)
    yard.start("old", pods(1))
    yard.see(pod("old-0", node="a1", labels={RANK: "0"} | WEB))
    assert yard.what_if(pods(2, rules=shy), candidates=["old"]).victims == ids("old")
    assert yard.what_if(pods(1, rules=shy)).by_rules
    assert yard.start("new", pods(2, rules=shy), replacing=["old"])["main"] == ("a1", "a2")
    yard.see(pod("new-1", rules=shy))
    assert yard.binds() == {}
    yard.lose("old-0")
    assert yard.binds() == {"new-1": "a2"}


def test_only_changes_that_a_refused_gang_cares_about_wake_it():
    yard = Yard(*zoned("a1"), binds_pods=True)
    yard.reserve("victim", pods(1, 1, labels={"app": "db"}))
    fond = pods(1, 1, rules=PodRules(affinity=(PodTerm("zone", having(**WEB)),)))
    assert yard.what_if(fond, candidates=["victim"]).by_rules
    yard.see(foreign_pod("other", 0, "a1", labels={"app": "db"}))
    assert yard.news() is None
    yard.see(foreign_pod("other", 0, "a1", labels=WEB))
    assert yard.news().loosened


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(PORT, PORT), (away("host", **WEB), None), (None, away("zone", **{RANK: "0"}))],
)
def test_a_pod_is_not_bound_beside_a_rival_that_came_after_its_reservation(ours, theirs):
    yard = Yard(*zoned("a1", "b1"), binds_pods=True)
    assert yard.start("job", pods(1, 1, rules=ours))["main"] == ("a1",)
    yard.see(foreign_pod("rival", 0, "a1", labels=WEB, rules=theirs), pod("job-0", 1, rules=ours))
    assert yard.binds() == {}
    (damage,) = yard.news().damaged
    assert damage.repair.nodes["main"] == ("b1",)


def test_a_pod_is_bound_beside_a_slot_that_its_affinity_selects():
    yard, fond = Yard(*zoned("a1", "b1"), binds_pods=True), (PodTerm("host", having(**WEB)),)
    worker, web = pods(1, 1, rules=PodRules(affinity=fond)), pods(1, 1, "web", labels=WEB)
    assert yard.start("job", worker, web) == {"main": ("a1",), "web": ("a1",)}
    yard.see(pod("job-0", 1, rules=worker.rules))
    assert yard.binds() == {"job-0": "a1"}


def test_a_gang_with_volumes_waits_in_embedded_mode():
    refusal = Yard(node("a")).reserve("job", pods(1, rules=PodRules(volumes=(Volume("data"),))))
    assert refusal.explain().endswith("it has volumes, and embedded mode has none.")


def test_the_first_rule_counts_what_was_reserved_and_released_before_it():
    yard = Yard(*zoned("a1", "b1"))
    for name in ("ended", "web"):
        assert yard.start(name, pods(1, 5, labels=WEB))
    yard.release("ended")
    apart = pods(1, 1, rules=away("zone", **WEB))
    # The first question comes while "web" is left out, and it must count again afterwards.
    assert yard.what_if(apart, gone=["web"]).assignment == {"main": ("a1",)}
    assert yard.reserve("apart", apart) == {"main": ("a1",)}
    assert yard.reserve("full", replace(apart, requests=pods(1, 8).requests)).by_rules
