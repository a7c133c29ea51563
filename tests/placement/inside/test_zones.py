import pytest

from gangyard.model.devices import BEST_EFFORT, RESTRICTED, SINGLE_NUMA_NODE, Seat
from gangyard.model.resources import GPU
from gangyard_placement.core.inside import interiors
from tests.placement.inside.machines import NIC, Hall, gpus, init, made_of, stranger, zoned
from tests.placement.support import ids, node, pods

FULL = ({GPU: 4, "cpu": 8000, "memory": 16},) * 2


def test_four_gpus_wait_or_go_elsewhere_when_one_is_busy_in_each_zone():
    hall = Hall(zoned("a", free=[3, 3]))
    hall.see(stranger("x", {GPU: 1}, "a"), stranger("y", {GPU: 1}, "a"))
    refusal = hall.place("big", gpus(4))
    assert (refusal.fitting, refusal.fitting_if_idle) == (0, 2)
    assert "NUMA zone" in refusal.scarce_resource
    hall.set_nodes(zoned("a", free=[3, 3]), zoned("b"))
    assert hall.zones("big", gpus(4)) == [("b", 0)]


def test_two_small_pods_share_a_zone_and_leave_the_other_whole():
    hall = Hall(zoned("a"))
    assert hall.zones("one", gpus(1)) == hall.zones("two", gpus(1)) == [("a", 0)]
    assert hall.zones("big", gpus(4)) == [("a", 1)]


def test_a_gangs_sets_see_each_others_seats():
    hall = Hall(zoned("a"))
    assert hall.zones("no", gpus(3, name="x", count=2), gpus(2, name="y")) is None
    assert sorted(hall.zones("yes", gpus(3, name="x"), gpus(2, name="y", count=2))) == [
        ("a", 0),
        ("a", 1),
        ("a", 1),
    ]


CASES = {
    "a NIC draws the GPU to its zone": (
        zoned("a", ({GPU: 4}, {GPU: 4, NIC: 1})),
        made_of({GPU: 1, NIC: 1}),
        (1,),
    ),
    "whole CPUs of a Guaranteed pod are aligned": (
        zoned("a", FULL, free=[{"cpu": 1000}, {}]),
        made_of({GPU: 1, "cpu": 2000, "memory": 1}, guaranteed=True),
        (1,),
    ),
    "a fraction of a CPU is not": (
        zoned("a", FULL, free=[{"cpu": 1000}, {}]),
        made_of({GPU: 1, "cpu": 2500, "memory": 1}, guaranteed=True),
        (0,),
    ),
    "nor are a Burstable pod's CPUs and memory": (
        zoned("a", FULL),
        made_of({GPU: 1, "cpu": 12000, "memory": 20}),
        (0,),
    ),
    "memory is aligned": (
        zoned("a", FULL, free=[{"memory": 3}, {}]),
        made_of({GPU: 1, "cpu": 500, "memory": 4}, guaranteed=True),
        (1,),
    ),
    "single-numa-node refuses what no zone holds": (zoned("a"), gpus(8), None),
    "restricted admits it": (zoned("a", policy=RESTRICTED), gpus(8), (0, 1)),
    "restricted refuses two zones where one could do": (
        zoned("a", policy=RESTRICTED, free=[2, 2]),
        gpus(4),
        None,
    ),
    "restricted refuses CPUs of one zone with GPUs of two": (
        zoned("a", FULL, RESTRICTED),
        made_of({GPU: 8, "cpu": 4000, "memory": 20}, guaranteed=True),
        None,
    ),
    "best-effort admits it unaligned": (
        zoned("a", policy=BEST_EFFORT, free=[2, 2]),
        gpus(4),
        (0, 1),
    ),
    "memory can't span a zone that holds memory of its own": (
        zoned("a", FULL, BEST_EFFORT, free=[{"memory": 15}, {}]),
        made_of({"cpu": 500, "memory": 20}, guaranteed=True),
        None,
    ),
    "container scope aligns each container": (zoned("a"), made_of({GPU: 3}, {GPU: 3}), (0, 1)),
    "pod scope aligns their sum": (zoned("a", pod_scope=True), made_of({GPU: 3}, {GPU: 3}), None),
    "an init container's devices are reused": (
        zoned("a", free=[4, 0]),
        made_of(init({GPU: 4}), {GPU: 3}),
        (0,),
    ),
    "and tie the next container to their zone": (
        zoned("a", free=[1, 4]),
        made_of(init({GPU: 1}), {GPU: 4}),
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    machine, pod_set, zones = CASES[case]
    assert Hall(machine).zones("job", pod_set) == (zones and [("a", *zones)])


def test_best_effort_prefers_a_node_where_the_pod_aligns():
    hall = Hall(*(zoned(n, policy=BEST_EFFORT, free=f) for n, f in (("a", [2, 2]), ("b", [1, 4]))))
    hall.see(stranger("x", {GPU: 4}, "a"), stranger("y", {GPU: 3}, "b"))
    assert hall.zones("first", gpus(4)) == [("b", 1)]
    assert hall.zones("second", gpus(4)) == [("a", 0, 1)]


def test_a_pod_that_names_a_policy_needs_a_node_with_it():
    others = node("a"), zoned("b", policy=RESTRICTED), zoned("c", policy="none")
    hall = Hall(*others)
    wanted = gpus(1, numa_policy=SINGLE_NUMA_NODE)
    assert hall.place("job", wanted).excluded == {"without the NUMA policy single-numa-node": 3}
    hall.set_nodes(*others, zoned("d"))
    assert hall.zones("job", wanted) == [("d", 0)]


def test_too_many_zones_are_refused_by_name():
    refusal = Hall(zoned("a", ({GPU: 1},) * 9)).place("job", gpus(1))
    assert refusal.excluded == {"with more than 8 NUMA zones": 1}


def test_nothing_is_stored_for_pods_that_nothing_aligns():
    hall = Hall(zoned("a", policy="none"), zoned("b", ({NIC: 1},) * 2))
    assert hall.place("job", gpus(8)).seats == {}


def test_a_bound_pod_counts_once_before_and_after_the_report_shows_it():
    hall = Hall(zoned("a"))
    hall.place("job", gpus(2))
    assert hall.room_for(gpus(2)) == 3
    hall.run("job")
    assert hall.room_for(gpus(2)) == 3
    hall.set_nodes(zoned("a", free=[2, 4]))
    assert hall.room_for(gpus(2)) == 3
    hall.release("job")
    assert hall.room_for(gpus(4)) == 1
    hall.lose("job-0")
    assert hall.room_for(gpus(4)) == 2


def test_the_report_overrules_a_wrong_prediction():
    hall = Hall(zoned("a"))
    hall.place("job", gpus(1))
    hall.run("job")
    hall.set_nodes(zoned("a", free=[4, 3]))
    assert hall.zones("big", gpus(4)) == [("a", 0)]


def test_an_unreported_stranger_may_be_in_any_zone_until_the_report_wakes_the_waiting():
    hall = Hall(zoned("a"))
    hall.see(stranger("x", {GPU: 1}, "a"))
    assert hall.room_for(gpus(4)) == 0
    hall.news()
    hall.set_nodes(zoned("a", free=[3, 4]))
    change = hall.news()
    assert (change.reshaped, change.largest_free[GPU]) == (False, 7)
    assert hall.zones("big", gpus(4)) == [("a", 1)]


def test_a_report_that_frees_nothing_wakes_nobody():
    hall = Hall(zoned("a"))
    hall.place("job", gpus(2))
    hall.run("job")
    hall.news()
    hall.set_nodes(zoned("a", free=[2, 4]))
    assert hall.news() is None


def test_zones_that_are_first_reported_after_a_reservation_count_it():
    hall = Hall(node("a"))
    hall.place("job", gpus(3, count=2))
    hall.set_nodes(zoned("a"))
    assert (hall.room_for(gpus(2)), hall.room_for(gpus(1))) == (0, 2)


@pytest.mark.parametrize("reported", [[4, 4], [1, 4]])
def test_a_restart_finds_every_seat_again(reported):
    hall = Hall(zoned("a"))
    hall.place("job", gpus(3, count=2))
    running = hall.run("job")
    again = Hall(zoned("a", free=reported))
    again.see(running)
    again.sync(*hall.reservations.values())
    assert (again.room_for(gpus(2)), again.room_for(gpus(1))) == (0, 2)


def test_victims_are_chosen_to_free_one_zone():
    hall = Hall(zoned("a"))
    for name in "wxyz":
        hall.place(name, gpus(2))
        hall.run(name)
    hall.set_nodes(zoned("a", free=[0, 0]))
    assert set(hall.what_if(pods(1, 4), candidates="wyzx").victims) == set(ids("y", "z"))
    assert hall.zones("big", gpus(4), replacing="yz") == [("a", 1)]
    hall.release("y", "z")
    hall.see(hall.pod("big"))
    hall.lose("y-0")
    assert hall.seats() == {}
    hall.lose("z-0")
    assert hall.seats() == {"big-0": Seat(("node-1",))}


def test_a_pod_waits_rather_than_take_the_zone_of_an_earlier_one():
    hall = Hall(zoned("a", free=[4, 3]))
    hall.see(stranger("x", {GPU: 1}, "a"))
    assert hall.zones("big", gpus(4)) + hall.zones("small", gpus(1)) == [("a", 0), ("a", 1)]
    hall.see(hall.pod("small"))
    assert hall.seats() == {}
    hall.see(hall.pod("big"))
    assert hall.seats() == {"big-0": Seat(("node-0",))}
    hall.see(hall.pod("big", node="a", admitted=True))
    assert hall.seats() == {"small-0": Seat(("node-1",))}


def test_it_stops_waiting_when_the_earlier_reservation_ends():
    hall = Hall(zoned("a", free=[4, 3]))
    hall.place("big", gpus(4))
    hall.place("small", gpus(1))
    hall.see(hall.pod("small"))
    hall.release("big")
    assert hall.seats() == {"small-0": Seat(("node-0",))}


def test_equal_pods_swap_seats_instead_of_waiting():
    hall = Hall(zoned("a"))
    hall.place("job", gpus(3, count=2))
    hall.see(hall.pod("job", 1))
    assert hall.seats() == {"job-1": Seat(("node-0",))}
    assert hall.room_for(gpus(2)) == 0
    hall.see(hall.pod("job", 0))
    assert hall.seats() == {"job-0": Seat(("node-1",))}


def test_a_pod_whose_zone_a_stranger_took_is_not_bound_there():
    hall = Hall(zoned("a"))
    hall.place("job", gpus(4))
    hall.see(stranger("x", {GPU: 1}, "a"), stranger("y", {GPU: 1}, "a"), hall.pod("job"))
    assert (hall.seats(), hall.damage()) == ({}, {})
    hall.set_nodes(zoned("a", free=[3, 3]))
    assert hall.seats() == {}
    assert "NUMA" in hall.damage()["job"]


def test_many_different_nodes_are_counted_together():
    sizes = range(200)
    zones = ({GPU: 4, "memory": 200},) * 2
    hall = Hall(*(zoned(f"n{n}", zones, free=[{"memory": n}, 1]) for n in sizes))
    for memory in (30, 70):
        pod_set = made_of({GPU: 1, "cpu": 1, "memory": memory}, guaranteed=True)
        assert hall.room_for(pod_set) == sum(min(n // memory, 4) + 1 for n in sizes)


def test_forgetting_old_states_changes_no_answer(monkeypatch):
    monkeypatch.setattr(interiors, "_FEWEST_STATES", 0)
    monkeypatch.setattr(interiors, "_STATES_PER_NODE", 0)
    hall = Hall(zoned("a", free=[3, 3]), zoned("b"))
    assert hall.zones("x", gpus(4, name="p"), gpus(4, name="q")) == [("b", 0), ("b", 1)]
    refusal = hall.place("y", gpus(4))
    assert (refusal.fitting, refusal.fitting_if_idle) == (0, 4)
