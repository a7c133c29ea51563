"""A parked workload is tried again only on an event that could help it."""

from contextlib import closing

import pytest

from gangyard.model.queues import Cohort, Namespace, PreemptionPolicy, VictimRule
from gangyard.model.workloads import Outcome, Result
from gangyard_admission.core import watchdog
from gangyard_admission.core.dialogue import PAUSE
from gangyard_admission.core.parking import Parking
from tests.admission.core.world import PREEMPTS, World, group, pods


@pytest.mark.parametrize(("quota", "nodes"), [(8, 4), (64, 1)], ids=["quota", "room"])
def test_only_enough_for_it_wakes_a_workload(tried, quota, nodes):
    world = World(nodes=nodes)
    world.queue("q", quota, preemption=PREEMPTS)
    for index in range(4):
        world.submit(f"small{index}", "q", pods(1, 2))
    world.submit("big", "q", pods(1, 6))
    world.finish("small0")
    world.finish("small1")
    world.apply(Namespace("unrelated"))
    world.queue("unrelated", 1)
    world.wait(60)
    assert tried.count("big") == 1
    world.finish("small2")
    assert (tried.count("big"), "big" in world.running) == (2, True)


@pytest.mark.parametrize(("quota", "tries"), [(4, 1), (8, 2)])
def test_borrowers_wake_only_those_without_room_that_could_reclaim(tried, quota, tries):
    world = World(nodes=2)
    world.apply(Cohort("all", (group(f=32),)))
    world.queue("q", quota, parent="all", preemption=PreemptionPolicy(reclaim=VictimRule.ANY))
    world.queue("owner", 14, parent="all")
    world.queue("borrower", 0, parent="all")
    for name in "ab":
        world.submit(name, "owner", pods(1, 5))
    for name in ("stays", "ends"):
        world.submit(name, "borrower", pods(1, 1))
    world.submit("whole node", "q", pods(1, 8))
    world.finish("ends")
    assert tried.count("whole node") == tries


def test_identical_workloads_are_tried_as_one(tried):
    world = World(nodes=1)
    world.queue("q", 8)
    for index in range(500):
        world.add(f"w{index}", "q", pods(1, 8))
    world.settle()
    world.finish("w0")
    assert tried == ["w0", "w1", "w1", "w2"]


def test_one_that_can_never_fit_waits_for_new_policy_or_nodes(tried):
    world = World(nodes=1)
    world.queue("q", 8)
    world.submit("huge", "q", pods(2, 8))
    world.submit("passing", "q", pods(1, 8))
    world.finish("passing")
    assert tried.count("huge") == 1
    world.queue("q", 64)
    world.submit("another", "q", pods(1, 8))
    world.finish("another")
    assert tried.count("huge") == 2
    world.node("n1")
    world.settle()
    assert world.running == {"huge"}


def test_a_pass_that_is_given_up_at_any_pause_loses_no_wake():
    for pauses in range(1, 5):
        world = World(nodes=2)
        for queue in "ab":
            world.queue(queue, 8)
            world.submit(f"{queue}-runs", queue, pods(1, 8))
            world.submit(f"{queue}-waits", queue, pods(1, 8))
        for queue in "ab":
            world.core.finish(f"{queue}-runs", Outcome(Result.SUCCEEDED, 0))
        with closing(world.core.schedule()) as dialogue:
            answer, left = None, pauses
            while left:
                call = dialogue.send(answer)
                answer = None if call is PAUSE else world.placement.handle(call)
                left -= call is PAUSE
        world.settle()
        assert world.running == {"a-waits", "b-waits"}


def test_a_newcomer_does_not_overtake_whom_the_same_pass_wakes():
    world = World(nodes=1)
    world.queue("q", 8)
    world.submit("runs", "q", pods(1, 8))
    world.submit("older", "q", pods(1, 8))
    world.add("newcomer", "q", pods(1, 1))
    world.finish("runs")
    assert world.running == {"older"}


def test_the_watchdog_makes_up_for_a_lost_event_and_counts_it(monkeypatch):
    monkeypatch.setattr(Parking, "_look_over", lambda *_: None)
    world = World(nodes=1)
    world.queue("q", 8)
    world.submit("runs", "q", pods(1, 8))
    world.submit("forgotten", "q", pods(1, 8))
    world.finish("runs")
    world.wait(290)
    assert world.running == set()
    world.wait(10)
    assert (world.running, world.core.watchdog_rescues) == ({"forgotten"}, 1)


def test_the_watchdog_takes_many_lines_in_turns(tried, monkeypatch):
    monkeypatch.setattr(watchdog, "MAX_LINES_IN_A_ROUND", 2)
    world = World(nodes=1)
    world.queue("q", 8)
    world.submit("runs", "q", pods(1, 8))
    for gpus, name in enumerate("abc", 1):
        world.submit(name, "q", pods(1, gpus))
    for due in ("ab", "ac", "ab"):
        tried.clear()
        world.wait(300)
        assert sorted(tried) == list(due)


@pytest.mark.parametrize(("quota", "nodes"), [(8, 4), (64, 1)], ids=["quota", "room"])
def test_victims_that_would_not_be_enough_wake_nobody(tried, quota, nodes):
    world = World(nodes=nodes)
    world.queue("q", quota, preemption=PREEMPTS)
    for name, gpus, priority in [("peer", 4, 9), ("passing", 1, 9), ("low", 1, 0)]:
        world.submit(name, "q", pods(1, gpus), priority=priority)
    world.submit("big", "q", pods(1, 8), priority=9)
    world.finish("passing")
    world.wait(60)
    assert tried.count("big") == 1
    world.finish("peer")
    assert (world.running, world.evicted) == ({"big"}, ["low"])


def test_a_gang_with_many_choices_sleeps_while_one_pod_set_has_none(tried):
    world = World(nodes=4)
    world.queue("q", (group(a=8, b=8),))
    for name in ("on-a", "on-b"):
        world.submit(name, "q", pods(1, 6))
    world.submit("gang", "q", pods(1, 1, "leader"), pods(1, 4))
    world.come_to_rest()
    before = tried.count("gang")
    world.submit("passing", "q", pods(1, 1))
    world.finish("passing")
    world.wait(60)
    assert tried.count("gang") == before
    world.finish("on-b")
    assert "gang" in world.running


def test_a_gang_with_many_choices_that_lacks_only_room_sleeps_until_there_is_some(tried):
    world = World(nodes=1)
    world.queue("q", (group(a=64, b=64),))
    for name, gpus in [("stays", 6), ("passing", 1)]:
        world.submit(name, "q", pods(1, gpus))
    world.submit("gang", "q", pods(1, 4, "x"), pods(1, 4, "y"))
    world.finish("passing")
    world.wait(60)
    assert tried.count("gang") == 1
    world.finish("stays")
    assert world.running == {"gang"}


def test_a_start_that_makes_a_queue_borrow_wakes_those_who_may_now_reclaim():
    world = World(nodes=8)
    world.queue(
        "owner", 4, parent="all", preemption=PreemptionPolicy(reclaim=VictimRule.LOWER_PRIORITY)
    )
    world.queue("other", 4, parent="all")
    world.queue("fixed", 0, parent="all")
    world.submit("within-quota", "other", pods(1, 4))
    world.submit("untouchable", "fixed", pods(1, 3), priority=9)
    world.submit("waits", "owner", pods(1, 4), priority=5)
    world.come_to_rest()
    assert world.evicted == []
    world.submit("borrows", "other", pods(1, 1), priority=9)
    world.wait(1)
    assert (world.evicted, "waits" in world.running) == (["within-quota"], True)


def test_a_start_that_makes_only_its_cohort_borrow_wakes_them_too():
    world = World(nodes=1)
    world.node("small", 4)
    world.apply(Cohort("east", (), "root"))
    world.queue("owner", 8, parent="root", preemption=PREEMPTS)
    world.queue("a", 4, parent="east")
    world.queue("b", 4, parent="east")
    world.submit("borrows", "a", pods(1, 6))
    world.submit("waits", "owner", pods(1, 8))
    world.come_to_rest()
    assert world.evicted == []
    world.submit("within-quota", "b", pods(1, 4))
    world.wait(1)
    assert (world.evicted, "waits" in world.running) == (["borrows"], True)


def test_growth_wakes_one_that_may_now_preempt_beyond_nominal_quota():
    world = World(nodes=2)
    world.queue("q", 4, parent="all", preemption=PreemptionPolicy(VictimRule.LOWER_PRIORITY))
    world.queue("lender", 4, parent="all")
    world.submit("passing", "lender", pods(1, 4))
    world.submit("elastic", "q", pods(1, 4, spare=1))
    world.submit("waits", "q", pods(1, 8), priority=1)
    world.come_to_rest()
    world.finish("passing")
    world.wait(1)
    assert (world.evicted, world.running) == (["elastic"], {"waits"})
