"""Pods that another scheduler has bound, under a reservation without slots."""

import pytest
from msgspec.structs import replace

from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.placement import Fits, Reservation, Retire
from gangyard.model.pod_rules import HostPort, PodRules
from gangyard_placement.core.lodgers import VACANCY_TICKS
from tests.placement.support import Yard, foreign_pod, gang, ids, node, pod, pods


def adopted(name, job=None):
    return Reservation(
        replace(gang(name), name=name, labels={JOB_UID_LABEL: job or name}), {}, True
    )


@pytest.fixture
def yard():
    yard = Yard(node("a"), node("b"), binds_pods=True)
    yard.see(foreign_pod("stranger", 8, "b", group="old", namespace="elsewhere"))
    yard.sync(adopted("old", "job"), adopted("idle"))
    return yard


@pytest.mark.parametrize("tie", [{"owners": ("job",)}, {"group": "old"}])
def test_they_go_with_their_workload_and_the_preemptor_waits_for_them(yard, tie):
    yard.see(foreign_pod("theirs", 8, "a", **tie))
    assert yard.what_if(pods(1), candidates=("idle", "old")) == Fits({"main": ("a",)}, ids("old"))
    assert not isinstance(yard.what_if(pods(2), candidates=("idle", "old")), Fits)
    assert yard.start("new", pods(1), replacing=("old",)) == {"main": ("a",)}
    yard.see(pod("new-0"))
    assert (yard.binds(), yard.damage()) == ({}, {})
    yard.lose("theirs")
    assert yard.binds() == {"new-0": "a"}


def test_a_pod_that_two_workloads_name_frees_its_room_once(yard):
    yard.see(foreign_pod("theirs", 4, "a", owners=("job",), group="idle"))
    assert yard.what_if(pods(9, 1), gone=("old", "idle")).fitting == 8
    assert yard.free_gpus() == {"a": 4}


def test_their_host_ports_go_with_them(yard):
    rules = PodRules(host_ports=(HostPort(29500),))
    yard.see(foreign_pod("theirs", 1, "a", group="old", rules=rules))
    assert yard.what_if(pods(1, 1, rules=rules), candidates=("old",)).victims == ids("old")
    assert not isinstance(yard.what_if(pods(1, 1, rules=rules)), Fits)


@pytest.mark.parametrize("ending", ["replacement", "eviction", "release", "time"])
def test_the_room_of_an_anchored_pod_is_kept_for_its_replacement(yard, ending):
    yard.see(foreign_pod("theirs", 4, "a", group="old", anchored=True))
    yard.lose("theirs")
    assert yard.free_gpus() == {"a": 4}
    if ending == "replacement":
        yard.see(foreign_pod("next", 4, "a", group="old", anchored=True))
        assert yard.free_gpus() == {"a": 4}
        yard.core.remove_pod("next", succeeded=True)
    elif ending == "eviction":
        yard.call(Retire(ids("old")))
    elif ending == "release":
        yard.release("old")
    else:
        for _ in range(VACANCY_TICKS):
            yard.core.tick()
    assert yard.free_gpus() == {"a": 8}
