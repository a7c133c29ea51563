"""A gang gives up the slots of pods that have succeeded."""

import pytest

from gangyard.model.resources import GPU
from tests.placement.support import Yard, held, node, pod, pods

NODES = node("a"), node("b"), node("c")


def started(binds_pods=True):
    yard = Yard(*NODES, binds_pods=binds_pods)
    assert yard.start("job", pods(3)) == {"main": ("a", "b", "c")}
    return yard


@pytest.mark.parametrize("binds_pods", [False, True])
def test_without_pods_the_highest_ranks_go(binds_pods):
    yard = started(binds_pods)
    assert yard.shrink("job", main=2).largest_free[GPU] == 8
    assert yard.free_gpus() == {"c": 8}
    yard.shrink("job", main=0)
    assert yard.release("job").largest_free is None
    assert yard.free_gpus() == {"a": 8, "b": 8, "c": 8}


def test_repeats_larger_counts_and_unknown_names_are_ignored():
    yard = started()
    yard.shrink("job", main=2)
    for name, counts in ("job", {"main": 2}), ("job", {"main": 3, "x": 0}), ("y", {"main": 0}):
        assert yard.shrink(name, **counts).largest_free is None
    assert yard.free_gpus() == {"c": 8}


def test_live_pods_keep_their_slots_and_a_later_pod_gets_what_is_left():
    yard = started()
    yard.see(pod("job-2", node="c"))
    yard.shrink("job", main=2)
    yard.see(pod("job-1"))
    assert (yard.binds(), yard.free_gpus()) == ({"job-1": "a"}, {"b": 8})


def test_a_shrink_that_overtakes_the_pods_end_waits_for_it():
    yard = started()
    yard.see(pod("job-0", node="a"), pod("job-1", node="b"), pod("job-2", node="c"))
    assert yard.shrink("job", main=2).largest_free is None
    yard.lose("job-0")
    assert (yard.news().largest_free[GPU], yard.free_gpus()) == (8, {"a": 8})
    yard.lose("job-1")
    yard.see(pod("job-1-again"))
    assert yard.binds() == {"job-1-again": "b"}


@pytest.mark.parametrize("counts", [{}, {"main": 2}])
@pytest.mark.parametrize("pod_is_waiting", [False, True])
def test_a_restart_does_not_take_back_a_slot_that_went_to_another_gang(counts, pod_is_waiting):
    yard = Yard(*NODES, binds_pods=True)
    yard.see(pod("job-1", node="b"), *([pod("job-0")] if pod_is_waiting else []))
    yard.sync(held("job", 8, "a", "b", "c", **counts), held("next", 8, "a"))
    yard.shrink("job", main=2)
    yard.see(pod("job-0"), pod("next-0"))
    assert (yard.binds(), yard.damage()) == ({"job-0": "c", "next-0": "a"}, {})


@pytest.mark.parametrize("binds_pods", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_a_node_that_was_given_up_may_go(binds_pods, restart):
    yard = started(binds_pods)
    yard.shrink("job", main=2)
    yard.set_nodes(*NODES[:2])
    assert yard.damage() == {}
    if restart:
        yard = Yard(*NODES[:2], binds_pods=binds_pods)
    counts = {"main": 2} if restart else {}
    assert yard.sync(held("job", 8, "a", "b", "c", **counts)).damaged == ()
    assert yard.free_gpus() == {}
