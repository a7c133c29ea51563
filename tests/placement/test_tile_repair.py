"""A tiled slot never leaves its tile, and a pod never leaves its unit."""

import pytest
from msgspec.structs import replace

from gangyard.model.labels import POD_OWNERS_LABEL
from gangyard.model.placement import Confirm, Reservation, SetFormations, WhatIf
from gangyard.model.pod_rules import Exclusive, PodRules
from gangyard.model.selectors import NodeTerm, Requirement
from gangyard.model.workloads import Ranking, TopologyRequest
from gangyard_placement.core.binder import PATIENCE_TICKS
from gangyard_placement.core.eligibility import Constraint
from gangyard_placement.core.repair import BARRED_TICKS
from tests.placement.support import RANK, Yard, gang, ids, node, pod, pods
from tests.placement.tiles import BLOCK, CUBE, PAIR, cubes, nodes_of, relabelled, taken, tiled

NODES = cubes(a=4, b=4)
HOME = nodes_of("a0", "a1")
ONLY_SOUND = (NodeTerm((Requirement("state", "In", ("sound",)),)),)


def without(names, nodes=NODES):
    return [each for each in nodes if each.name not in names]


def holes(names):
    return tuple("" if name in names else name for name in HOME)


def repair(yard):
    (damage,) = yard.core.overview().damaged
    return damage.repair.nodes


@pytest.mark.parametrize("rules", [None, PodRules(exclusive=Exclusive(BLOCK, 8, "job-key"))])
@pytest.mark.parametrize("lost", [["a1-2"], nodes_of("a0"), HOME])
def test_lost_slots_wait_for_nodes_in_their_own_tile(lost, rules):
    yard = Yard(*NODES, binds_pods=True)
    assert yard.start("job", tiled(2, rules=rules)) == {"main": HOME}
    yard.set_nodes(*without(lost))
    assert repair(yard) == {"main": holes(lost)}

    yard.call(SetFormations((taken("a0", "a1"),)))
    yard.set_nodes(*(replace(n, name=f"{n.name}'") if n.name in lost else n for n in NODES))
    assert repair(yard) == {"main": tuple(f"{n}'" if n in lost else n for n in HOME)}


def test_a_sync_keeps_the_tile_of_a_run_that_has_no_node():
    yard, lost = Yard(*NODES), nodes_of("a0")
    yard.start("job", tiled(2))
    yard.set_nodes(*without(lost))
    yard.sync(Reservation(gang("job", tiled(2)), {"main": holes(lost)}, True))
    yard.set_nodes(*NODES)
    assert repair(yard) == {"main": HOME}


def test_after_a_restart_a_tile_is_known_only_by_the_slots_that_are_left():
    yard, lost = Yard(*NODES), [*nodes_of("a0"), "a1-1"]
    yard.sync(Reservation(gang("job", tiled(2)), {"main": holes(lost)}, True))
    assert repair(yard) == {"main": holes(nodes_of("a0"))}


def test_a_repair_evicts_only_from_its_own_tile():
    spare_pod = pods(1, node_selector={CUBE: "a1"})
    yard, job = Yard(*NODES), gang("job", tiled(2))
    yard.sync(
        Reservation(job, {"main": holes(["a1-3"])}, True),
        Reservation(gang("near", spare_pod), {"main": ("a1-3",)}, True),
        Reservation(gang("far", pods(1)), {"main": ("a2-0",)}, True),
    )
    assert yard.call(WhatIf(job, (), ids("far", "near"))).victims == ids("near")


def test_labels_and_formations_move_no_bound_pod_but_an_empty_slot_is_lost():
    yard = Yard(*NODES, binds_pods=True)
    yard.start("job", tiled(2, node_affinity=ONLY_SOUND))
    yard.see(*(pod(f"job-{rank}", node=name) for rank, name in enumerate(HOME)))
    yard.call(SetFormations((taken("a0", "a1"),)))
    nodes = relabelled(NODES, nodes_of("a0"), "state", "worn")
    yard.set_nodes(*relabelled(nodes, ["a1-0"], CUBE, "a2"))
    assert not yard.damage()

    yard.lose("job-4")
    assert yard.damage() == {"job": "node a1-0 is no longer in the required domain"}
    yard.lose("job-0")
    assert repair(yard) == {"main": holes(["a0-0", "a1-0"])}
    yard.set_nodes(*NODES)
    assert repair(yard) == {"main": HOME}


def test_a_leader_returns_to_the_block_of_its_tiles():
    group = TopologyRequest(BLOCK, required=True, group="all")
    leader = pods(1, 0, "leader", node_selector={"role": "cpu"}, topology=group)
    cpus = [node(f"cpu-{block}", 0, labels={BLOCK: block, "role": "cpu"}) for block in "ab"]
    yard = Yard(*NODES, *cpus, binds_pods=True)
    placed = yard.start("job", leader, tiled(2, topology=group))
    yard.sync(Reservation(gang("job", leader, tiled(2, topology=group)), placed, True))
    assert not yard.damage()
    yard.set_nodes(*without(HOME), cpus[1])
    assert repair(yard) == {"leader": ("",), "main": holes(HOME)}
    yard.set_nodes(*NODES, *cpus)
    assert repair(yard) == placed


def test_a_tiled_set_gives_up_no_slot_before_its_release():
    yard = Yard(*cubes(a=1))
    yard.start("job", tiled())
    assert yard.shrink("job", main=1).largest_free is None
    assert yard.what_if(pods(1)).fitting == 0


def waiting_for_a_label(labels):
    yard = Yard(*NODES, binds_pods=True)
    job = replace(gang("job", tiled(2)), labels=labels)
    yard.sync(Reservation(job, {"main": HOME}, True))
    yard.see(pod("job-0", constraint=Constraint((("wired", "yes"),))))
    return yard


@pytest.mark.parametrize("labels", [{}, {POD_OWNERS_LABEL: "any"}])
def test_a_pod_waits_for_the_label_that_wiring_gives_its_node(labels):
    yard = waiting_for_a_label(labels)
    assert yard.core.why_pending("job-0") == "It waits for node a0-0: it lacks the label wired=yes."
    assert not yard.binds()
    yard.set_nodes(*relabelled(NODES, HOME, "wired", "yes"))
    assert (yard.binds(), yard.damage()) == ({"job-0": "a0-0"}, {})


@pytest.mark.parametrize(("labels", "lost"), [({}, True), ({POD_OWNERS_LABEL: "any"}, False)])
def test_a_label_that_never_comes_costs_the_slot_unless_the_pod_may_be_a_stray(labels, lost):
    yard = waiting_for_a_label(labels)
    for _ in range(PATIENCE_TICKS):
        assert not yard.damage()
        yard.core.tick()
    assert bool(yard.damage()) == lost


def replica_pod(replica, index, suffix=""):
    return pod(f"job-{replica}.{index}{suffix}", labels={"replica": str(replica), RANK: str(index)})


def test_a_pod_takes_no_slot_of_another_unit():
    yard = Yard(*cubes(a=1), binds_pods=True)
    yard.start("job", tiled(1, 2, PAIR, ranking=Ranking("replica", 2)))
    yard.see(replica_pod(1, 0), replica_pod(1, 0, "again"), replica_pod(1, 0, "third"))
    assert yard.binds() == {"job-1.0": "a0-2", "job-1.0again": "a0-3"}


def test_the_replicas_that_are_left_after_a_requeue_get_a_unit_each():
    yard = Yard(*cubes(a=1), binds_pods=True)
    yard.start("job", tiled(1, 2, PAIR, ranking=Ranking("replica", 4)))
    yard.see(replica_pod(3, 1), replica_pod(1, 0), replica_pod(1, 1), replica_pod(3, 0))
    assert list(yard.binds().values()) == ["a0-1", "a0-2", "a0-3", "a0-0"]


def test_a_pod_also_waits_if_its_affinity_names_that_label():
    wired = (NodeTerm((Requirement("wired", "In", ("yes",)),)),)
    yard = Yard(*NODES, binds_pods=True)
    yard.start("job", tiled(2))
    yard.see(pod("job-0", constraint=Constraint((("wired", "yes"),), wired)))
    yard.set_nodes(*relabelled(NODES, HOME, "wired", "yes"))
    assert (yard.binds(), yard.damage()) == ({"job-0": "a0-0"}, {})


def test_a_refused_slot_is_tried_again_in_place_and_then_the_gang_is_given_up():
    yard = Yard(*NODES, binds_pods=True)
    yard.start("job", tiled(2))
    yard.see(*(pod(f"job-{rank}", node=HOME[rank]) for rank in range(1, 8)))
    for attempt in range(3):
        if attempt:
            assert repair(yard) == {"main": holes(["a0-0"])}
            yard.core.tick()
            assert repair(yard) == {"main": HOME}
            yard.call(Confirm(*ids("job"), {"main": HOME}))
        yard.see(pod(name := f"job-try{attempt}", labels={RANK: "0"}))
        assert yard.binds() == {name: "a0-0"}
        yard.core.kubelet_refused(name, "no")
        yard.lose(name)
    assert yard.damage()["job"].endswith("as 2 times before")


def test_refusals_far_apart_do_not_add_up():
    yard = Yard(*NODES, binds_pods=True)
    yard.start("job", tiled(2))
    yard.see(*(pod(f"job-{rank}", node=HOME[rank]) for rank in range(1, 8)))
    for attempt in range(3):
        yard.see(pod(name := f"job-try{attempt}", labels={RANK: "0"}))
        assert yard.binds() == {name: "a0-0"}
        yard.core.bind_refused(name, "no")
        yard.lose(name)
        for _ in range(BARRED_TICKS):
            yard.core.tick()
        assert repair(yard) == {"main": HOME}
        yard.call(Confirm(*ids("job"), {"main": HOME}))
