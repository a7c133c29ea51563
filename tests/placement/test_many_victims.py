"""Leaving reservations out by columns gives the answers that one at a time does."""

from random import Random

import pytest
from msgspec.structs import replace

from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.placement import Earmark, Fits, Reservation, Reserve, WhatIf
from gangyard.model.resources import MAX_AMOUNT
from gangyard_placement.core import leaving_out, loads, searches, tallies
from tests.placement.support import (
    Yard,
    foreign_pod,
    gang,
    held,
    ids,
    node,
    pods,
    required,
    sliced,
)

NAMES = [f"n{index:02}" for index in range(12)]
FAST, SLOW = f"{DEVICE_CLASS_PREFIX}fast", f"{DEVICE_CLASS_PREFIX}slow"
TOPOLOGIES = None, required("rack"), required("block"), sliced(required("block"), ("rack", 2))


def columns_beyond(monkeypatch, few):
    for module in (leaving_out, searches, tallies):
        monkeypatch.setattr(module, "FEW", few)


def answers(seed):
    """On nodes that are often overcommitted, some beyond 64 bits."""
    dice = Random(seed)
    unit = dice.choice([1, MAX_AMOUNT // 8])
    extras = dice.choice([["disk"], ["disk", FAST, SLOW]])
    has = {"disk": 8 * unit, FAST: 4, SLOW: 1}
    yard = Yard(*(node(n, rack=f"b{i // 6}/r{i // 3}", resources=has) for i, n in enumerate(NAMES)))

    def pod_set(count, name="main", **fields):
        requests = {"cpu": dice.choice([1, 8, 20])}
        if dice.random() < 0.4:
            extra = dice.choice(extras)
            requests[extra] = dice.choice([1, 5]) * unit if extra == "disk" else 1
        return pods(count, dice.choice([1, 1, 2, 4]), name, requests, **fields)

    def running(name):
        nodes = dice.choices([*NAMES, "removed"], k=dice.choice([1, 1, 1, 2, 4]))
        spare = dice.choice([0, 0, 0, len(nodes) - 1])
        its_pods = pod_set(len(nodes) - spare, spare=spare)
        return Reservation(gang(name, its_pods), {"main": tuple(nodes)}, True)

    reservations = [running(f"job{index}") for index in range(36)]
    # Both name the same pod of another scheduler.
    reservations += [Reservation(replace(gang(n), name="host"), {}, True) for n in "xy"]
    yard.sync(*reservations)
    yard.core.update_pod(foreign_pod("lodger", 4, NAMES[0], namespace="default", group="host"))
    victims = [each.gang.id for each in reservations]
    victims += [replace(name, pod_set="main", rank=1) for name in victims[:12]]
    for turn in range(8):
        sets = [pod_set(dice.choice([2, 4, 8]), topology=dice.choice(TOPOLOGIES))]
        sets += [pod_set(2, "other")] * (dice.random() < 0.3)
        wanted = gang(f"gang{turn}", *sets)
        if dice.random() < 0.3:
            nodes, ended = tuple(dice.sample(NAMES, 4)), tuple(dice.sample(victims, 25))
            earmark = Earmark(gang("booked", pods(4, 3)), {"main": nodes}, ended)
            wanted = replace(wanted, keep_clear=(earmark,))
        gone = tuple(dice.sample(victims, dice.choice([0, 8])))
        yield (answer := yard.core.handle(WhatIf(wanted, gone, tuple(dice.sample(victims, 45)))))
        if isinstance(answer, Fits) and dice.random() < 0.3:
            yield yard.core.handle(Reserve((wanted,), (*gone, *answer.victims)))
    yard.core.check_invariants()


@pytest.mark.parametrize("few", [1, 6])
def test_columns_change_no_answer(monkeypatch, few):
    seeds = range(10 * few, 10 * few + 10)
    one_at_a_time = [list(answers(seed)) for seed in seeds]
    columns_beyond(monkeypatch, few)
    for seed, expected in zip(seeds, one_at_a_time, strict=True):
        assert list(answers(seed)) == expected, f"seed {seed}"
    plans = [each for run in one_at_a_time for each in run if isinstance(each, Fits)]
    assert sum(len(plan.victims) > few for plan in plans) >= 5


def test_footprints_serve_many_questions_until_a_reservation_changes(monkeypatch):
    columns_beyond(monkeypatch, 1)
    yard, order = Yard(node("a"), node("b"), node("c")), ["wide", "one", "two"]
    yard.sync(held("wide", 8, "a", "b"), held("one", 4, "c"), held("two", 4, "c"))
    for each in order, order[::-1]:
        assert yard.what_if(pods(3), candidates=each).victims == ids(*each)
    assert len(yard.core._ledger._footprints._numbered) == 3
    yard.shrink("wide", main=1)
    assert yard.what_if(pods(3), candidates=order).victims == ids(*order)
    assert len(yard.core._ledger._footprints._numbered) == 4
    yard.release("one")
    assert yard.what_if(pods(3), candidates=order).victims == ids("wide", "two")


def test_questions_about_a_large_elastic_gang_do_not_pile_up_its_lines(monkeypatch):
    columns_beyond(monkeypatch, 1)
    monkeypatch.setattr(loads, "_CLUTTER_LINES", 3 * len(NAMES))
    yard = Yard(*map(node, [*NAMES, "other"]))
    elastic = gang("elastic", pods(len(NAMES) - 1, 8, spare=1))
    yard.sync(Reservation(elastic, {"main": tuple(NAMES)}, True), held("small", 8, "other"))
    for _ in range(10):
        assert yard.what_if(pods(1), candidates=["small", "elastic"]).victims == ids("small")
    assert len(yard.core._ledger._footprints._rows) < 5 * len(NAMES)
