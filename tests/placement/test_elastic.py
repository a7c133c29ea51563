"""Elastic sets that start empty or have slices, resizing, and the pods of other kinds of job."""

from random import Random

import pytest
from msgspec.structs import replace

from gangyard.model import labels
from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.placement import (
    Confirm,
    Grow,
    Release,
    Reservation,
    ReservationId,
    Resize,
    WhatIf,
)
from gangyard_placement.core.eligibility import Constraint
from tests.placement.support import Yard, gang, ids, in_racks, node, pod, pods, required, sliced

ANY_OWNER = {labels.POD_OWNERS_LABEL: labels.ANY_OWNER}


def grow(yard, **more):
    nodes = yard.call(Grow(*ids("job"), more)).nodes
    yard.call(Confirm(*ids("job"), nodes))
    return nodes


def racks(nodes):
    return "".join(name[:1] or "-" for name in nodes)


def test_an_empty_set_takes_the_rack_that_holds_the_most_of_it():
    yard = Yard(*in_racks({"a": 1, "b": 3, "c": 2}))
    yard.start("job", pods(1, 0, "head"), pods(0, spare=5, topology=required("rack")))
    assert racks(grow(yard, main=5)["main"]) == "bbb"


def test_an_empty_set_grows_inside_the_domain_of_its_group():
    yard = Yard(*in_racks({"a": 2, "b": 3}))
    together = replace(required("rack"), group="g")
    sets = pods(1, name="head", topology=together), pods(0, spare=5, topology=together)
    [head] = yard.start("job", *sets)["head"]
    # The head has gone where its workers have the most room.
    assert (head[0], racks(grow(yard, main=5)["main"])) == ("b", "bb")


def test_spare_slices_come_whole_and_a_pod_returns_to_its_slice():
    yard = Yard(*in_racks({"a": 2, "b": 3, "c": 1}))
    yard.start("job", pods(2, spare=4, topology=sliced(required("block"), ("rack", 2))))
    assert racks(grow(yard, main=1)["main"]) == "aa"
    assert racks(grow(yard, main=4)["main"]) == "aabb"
    yard.call(Release((ReservationId("job", 1, "main", 2),)))
    assert racks(grow(yard, main=1)["main"]) == "aabb"


def test_victims_are_found_for_spare_pods_inside_the_set_s_domain():
    yard = Yard(*in_racks({"a": 2, "b": 1}))
    job = gang("job", pods(1, spare=2, topology=required("rack")))
    others = [Reservation(gang(n, pods(1)), {"main": (n,)}, True) for n in ("b1", "a2")]
    yard.sync(Reservation(job, {"main": ("a1",)}, True), *others)
    answer = yard.call(WhatIf(job, candidates=ids("b1", "a2"), more={"main": 1}))
    assert (answer.victims, answer.assignment) == (ids("a2"), {"main": ("a1", "a2")})
    assert yard.call(WhatIf(job, candidates=ids("b1", "a2"), more={"main": 2})).fitting == 1


def test_a_slot_that_came_back_unrecorded_is_reported_after_a_sync():
    yard = Yard(node("a"), binds_pods=True)
    yard.start("job", pods(1, 4, spare=1))
    nodes = yard.call(Grow(*ids("job"), {"main": 1})).nodes
    [damage] = yard.sync(Reservation(gang("job", pods(2, 4)), nodes, True)).damaged
    assert (damage.repair.nodes, damage.missing) == ({"main": ("a", "a")}, 0)


@pytest.mark.parametrize("seed", range(20))
def test_slices_stay_in_their_racks_whichever_of_them_the_job_deletes(seed):
    dice, yard = Random(seed), Yard(*in_racks(dict.fromkeys("abcde", 2)), binds_pods=True)
    pod_set = pods(8, topology=sliced(required("block"), ("rack", 2)))
    yard.start("job", pod_set)
    yard.see(*(pod(f"job-{rank}") for rank in range(8)))
    bound = yard.binds()
    going = dice.sample(range(4), dice.randint(1, 3))
    least = dice.choice(range(0, 9 - 2 * len(going), 2))
    smaller = replace(pod_set, count=least, spare=8 - 2 * len(going) - least)
    steps = [f"job-{2 * number + at}" for number in going for at in (0, 1)] + ["resize"]
    for step in dice.sample(steps, len(steps)):
        if step == "resize":
            yard.call(Resize(gang("job", smaller)))
        else:
            yard.lose(step)
            del bound[step]
    [damage] = yard.core.overview().damaged
    nodes = [name for name in damage.repair.nodes["main"] if name]
    assert (sorted(nodes), damage.missing) == (sorted(bound.values()), 0)
    assert racks(nodes[::2]) == racks(nodes[1::2])
    assert (sum(yard.free_gpus().values()), yard.core.take_removals()) == (80 - 8 * len(bound), [])


@pytest.mark.parametrize(
    ("marks", "owners", "binds"),
    [
        ({JOB_UID_LABEL: "root"}, ("child",), False),
        ({JOB_UID_LABEL: "job-0"}, (), True),
        ({JOB_UID_LABEL: "root"} | ANY_OWNER, ("child",), True),
        ({JOB_UID_LABEL: "root"} | ANY_OWNER, (), False),
        (ANY_OWNER, (), True),
    ],
)
def test_the_workload_s_labels_say_whose_pods_get_slots(marks, owners, binds):
    yard = Yard(node("a"), binds_pods=True)
    yard.sync(Reservation(replace(gang("job", pods(1)), labels=marks), {"main": ("a",)}, True))
    yard.see(pod("job-0", owners=owners, claim=None))
    assert yard.binds() == {}
    yard.see(pod("job-0", owners=owners))
    assert bool(yard.binds()) == binds


def test_a_stray_among_grandchildren_neither_ends_the_gang_nor_moves_its_slots():
    yard = Yard(node("a"), binds_pods=True)
    job = replace(gang("job", pods(1, 4)), labels={JOB_UID_LABEL: "root"} | ANY_OWNER)
    yard.sync(Reservation(job, {"main": ("a",)}, True))
    elsewhere = Constraint((("pool", "other"),))
    yard.see(
        pod("job-0-big", 5, owners=("x",)), pod("job-0-far", 4, owners=("x",), constraint=elsewhere)
    )
    yard.core.tick()
    assert "differs from its pod set" in yard.core.why_pending("job-0-far")
    yard.see(pod("job-0-own", 4, owners=("child",)))
    assert (yard.binds(), yard.damage()) == ({"job-0-own": "a"}, {})
