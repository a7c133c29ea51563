"""Which pod is bound where and when, and what pods cost."""

import pytest

from gangyard.model.placement import ReservationId
from gangyard.model.resources import GPU
from gangyard_placement.core.eligibility import Constraint
from gangyard_placement.core.pods import Claim
from tests.placement.support import Yard, foreign_pod, held, ids, node, pod, pods


@pytest.fixture
def yard():
    return Yard(node("a"), node("b"), binds_pods=True)


def test_pods_are_bound_by_rank_once_committed_without_waiting_for_each_other(yard):
    yard.reserve("job", pods(2))
    yard.see(pod("job-1"))
    assert yard.binds() == {}
    yard.commit("job")
    assert yard.binds() == {"job-1": "b"}
    yard.see(pod("job-1", node="b"), pod("job-0"))
    assert yard.binds() == {"job-0": "a"}


def test_pods_without_a_rank_leave_others_theirs(yard):
    yard.see(pod("job-any"), pod("job-0-late"))
    yard.start("job", pods(2))
    assert yard.binds() == {"job-0-late": "a", "job-any": "b"}


def test_a_replacement_waits_for_the_slot(yard):
    yard.start("job", pods(1))
    yard.see(pod("job-0", node="a", terminating=True), pod("job-0-again"))
    assert yard.binds() == {}
    yard.lose("job-0")
    assert (yard.binds(), yard.news()) == ({"job-0-again": "a"}, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"gated": True},
        {"terminating": True},
        {"ours": False},
        {"claim": Claim(*ids("job"), "elsewhere", "main")},
        {"claim": Claim(*ids("job"), "default", "other")},
        {"claim": Claim(ReservationId("job", 0), "default", "main")},
    ],
)
def test_only_the_reservations_own_pods_are_bound(yard, fields):
    yard.start("job", pods(1))
    yard.see(pod("job-0", **fields))
    assert (yard.binds(), yard.damage()) == ({}, {})


@pytest.mark.parametrize(
    ("seen", "cause"),
    [
        ([pod("job-0", 5)], "it asks for 1 nvidia.com/gpu more than was admitted"),
        ([pod("job-0", 4, constraint=Constraint((("k", "v"),)))], "node a lacks the label k=v"),
        (
            [foreign_pod("thief", 6, "a"), pod("job-0", 4)],
            "beside the pods there, node a is short of 2 nvidia.com/gpu",
        ),
    ],
)
def test_a_pod_that_cannot_run_damages_its_gang_and_stops_further_binds(yard, seen, cause):
    yard.start("job", pods(3, 4))
    yard.see(*seen, pod("job-2", 4))
    assert (yard.binds(), yard.damage()) == ({}, {"job": f"pod job-0 can't be bound: {cause}"})


def test_a_drained_gang_is_given_up_whole(yard):
    yard.start("job", pods(2))
    yard.see(pod("job-0", node="a"), pod("job-1", node="b"))
    yard.set_nodes(node("a"), node("b", unschedulable=True))
    yard.lose("job-1")
    assert yard.damage() == {}
    yard.see(pod("job-1-again"))
    assert yard.damage() == {"job": "pod job-1-again can't be bound: node b is cordoned"}


def test_a_refused_bind_damages_the_gang_and_costs_nothing(yard):
    yard.start("job", pods(1))
    yard.see(pod("job-0"))
    assert yard.binds() == {"job-0": "a"}
    yard.core.bind_refused("job-0", "denied")
    assert (yard.binds(), yard.damage()) == ({}, {"job": "pod job-0 can't be bound: denied"})
    yard.release("job")
    assert yard.free_gpus() == {"a": 8, "b": 8}


def test_other_schedulers_pods_count_even_on_a_node_that_is_not_known_yet(yard):
    yard.see(foreign_pod("x", 3, "a"), foreign_pod("y", 8, "c"), foreign_pod("pending", 8, ""))
    yard.set_nodes(node("a"), node("c"))
    assert yard.free_gpus() == {"a": 5}
    yard.news()
    yard.see(foreign_pod("x", 1, "a"))
    assert yard.news().largest_free[GPU] == 7


def test_revoked_room_stays_charged_until_the_pods_are_gone(yard):
    yard.start("job", pods(2))
    yard.see(pod("job-0", node="a"), pod("job-1"))  # The second bind is in flight.
    assert yard.release("job").largest_free is None
    assert yard.free_gpus() == {}
    yard.lose("job-1")
    assert (yard.news().largest_free[GPU], yard.free_gpus()) == (8, {"b": 8})


@pytest.mark.parametrize("restart", [False, True])
def test_a_preemptor_waits_for_its_victims_pods(restart):
    yard = Yard(node("a"), binds_pods=True)
    yard.see(pod("victim-0", node="a"))
    if restart:
        yard.sync(held("victim", 8, "a"), held("urgent", 8, "a", committed=False))
    else:
        yard.sync(held("victim", 8, "a"))
        yard.reserve("urgent", pods(1), replacing=["victim"])
    yard.commit("urgent")
    yard.see(pod("urgent-0"))
    yard.release("victim")
    assert (yard.binds(), yard.damage()) == ({}, {})
    yard.lose("victim-0")
    assert yard.binds() == {"urgent-0": "a"}


def test_after_a_restart_running_pods_are_counted_once(yard):
    yard.see(pod("job-1", 4, node="b"), pod("job-0", 4))
    yard.sync(held("job", 4, "a", "b"))
    assert (yard.binds(), yard.free_gpus()) == ({"job-0": "a"}, {"a": 4, "b": 4})
