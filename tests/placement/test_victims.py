"""Victims that the counts of resources alone would get wrong."""

import pytest
from msgspec.structs import replace

from gangyard.model.placement import Reservation, WhatIf
from gangyard.model.pod_rules import HostPort, PodRules, PodTerm
from gangyard.model.selectors import Requirement
from tests.placement.support import Yard, gang, held, ids, in_racks, pods, required, sliced

RED = {"colour": "red"}
IN_REDS_RACK = (PodTerm("rack", (Requirement("colour", "In", ("red",)),)),)
PORT = PodRules(host_ports=(HostPort(80),))


def running(name, on, gpus=1, **fields):
    return Reservation(gang(name, pods(1, gpus, **fields)), {"main": (on,)}, True)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"rules": PORT}, {"rules": PORT}),
        ({"labels": RED}, {"rules": PodRules(anti_affinity=IN_REDS_RACK)}),
        ({"rules": PodRules(anti_affinity=IN_REDS_RACK)}, {"labels": RED}),
    ],
)
def test_a_victim_may_be_needed_for_a_rule_alone(theirs, ours):
    yard = Yard(*in_racks({"a": 1}))
    yard.sync(running("plain", "a1"), running("rival", "a1", **theirs))
    refusal = yard.what_if(pods(1, 1, **ours), candidates=["plain"])
    assert (refusal.by_rules, refusal.scarce_resource) == (True, "")
    assert refusal.fitting < refusal.needed <= refusal.fitting_if_idle
    assert yard.what_if(pods(1, 1, **ours), candidates=["plain", "rival"]).victims == ids("rival")


def test_a_pod_that_the_gang_must_be_near_is_spared():
    yard, others = Yard(*in_racks({"a": 1})), [f"other{index}" for index in range(7)]
    yard.sync(running("anchor", "a1", labels=RED), *(running(name, "a1") for name in others))
    wanted = pods(1, 7, rules=PodRules(affinity=IN_REDS_RACK))
    assert yard.what_if(wanted, candidates=["anchor", *others]).victims == ids(*others)


def test_victims_free_whole_slices():
    members = in_racks({"a": 2, "b": 2, "c": 2})
    yard = Yard(*members)
    yard.sync(*(held(each.name, 8, each.name) for each in members))
    wanted = pods(4, topology=sliced(required("block"), ("rack", 2)))
    answer = yard.what_if(wanted, candidates=["a1", "b1", "c1", "b2", "c2", "a2"])
    assert answer.victims == ids("b1", "c1", "b2", "c2")


def test_only_the_spare_pod_that_is_in_the_way_goes():
    yard, elastic = Yard(*in_racks({"a": 2, "b": 2})), gang("elastic", pods(1, spare=2))
    yard.sync(Reservation(elastic, {"main": ("a1", "b1", "a2")}, True))
    spare = [replace(elastic.id, pod_set="main", rank=rank) for rank in (2, 1)]
    wanted = gang("job", pods(2, topology=required("rack")))
    assert yard.call(WhatIf(wanted, (), (*spare, elastic.id))).victims == (spare[1],)
