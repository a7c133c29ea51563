"""Faults that the simulation has found, cut down. tests/placement/test_grpc.py has one more."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gangyard.model.placement import Confirm, ReservationId, Shed, Sync
from gangyard.model.queues import SharedQueue
from gangyard.model.workloads import Owner, State, Workload, WorkloadSpec
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.core.pods import Claim
from tests.admission.core import world as admission
from tests.faults.simulation import at_rest
from tests.faults.simulation.checker import BrokenPromiseError
from tests.faults.simulation.owners import RANK
from tests.faults.simulation.world import World
from tests.placement.support import Yard, gang, held, ids, node, pod, pods, snapshot


def test_a_victim_that_passes_to_another_preemptor_stays_until_that_plan_is_durable():
    world = admission.World(nodes=1)
    world.queue("q", 8, preemption=admission.PREEMPTS)
    world.submit("victim", "q", admission.pods(1, 8))
    for name in ("first", "second"):
        world.add(name, "q", admission.pods(1, 4), priority=1)
        world.schedule()
        world.tick(5000)
    world.schedule()
    assert world.core.get("second").status.state is State.PREEMPTING

    world.core.delete("first")
    del world.stored["first"]
    world.schedule()
    assert world.core.get("victim").status.state is State.ADMITTED
    world.settle()
    assert (world.running, world.evicted) == ({"second"}, ["victim"])


def test_a_preemptor_waits_for_the_pods_of_a_victim_that_is_deleted():
    world = admission.World(nodes=1)
    world.placement = PlacementCore(binds_pods=True)
    world.placement.update_topology(snapshot(world.nodes.values()))
    world.queue("q", 8, preemption=admission.PREEMPTS)
    world.slow.add("victim")
    world.submit("victim", "q", admission.pods(1, 8), owner=Owner.JOB)
    claim = Claim(ReservationId("victim", 1), "default", "main")
    world.placement.update_pod(pod("victim-0", claim=claim, node="n0", terminating=True))
    world.submit("urgent", "q", admission.pods(1, 8), priority=1)

    world.core.delete("victim")
    del world.stored["victim"]
    world.wait(60)
    assert world.state("urgent") is State.PREEMPTING
    assert world.core.reasons("urgent")
    assert world.why("urgent")
    world.placement.remove_pod("victim-0")
    world.settle()
    assert world.running == {"urgent"}


def move_a_gang_without_a_write(owner):
    """From n0, which comes back, to n1. Then placement restarts."""
    world = admission.World(nodes=2)
    world.placement = PlacementCore(binds_pods=True)
    world.placement.update_topology(snapshot(world.nodes.values()))
    world.queue("q", 16)
    world.submit("job", "q", admission.pods(1, 8), owner=owner)
    world.remove_node("n0")
    world.schedule()
    world.node("n0")
    world.placement = PlacementCore(binds_pods=True)
    world.placement.update_topology(snapshot(world.nodes.values()))
    world.core.placement_lost()
    return world


def test_a_sync_confirms_no_repair_that_is_not_durable():
    world = move_a_gang_without_a_write(Owner.JOB)
    world.placement.update_pod(
        pod("job-0", claim=Claim(ReservationId("job", 1), "default", "main"))
    )
    world.schedule()
    assert not world.placement.take_binds()
    world.settle()
    assert [bind.node for bind in world.placement.take_binds()] == ["n1"]


def test_a_sync_keeps_the_room_that_a_clients_record_still_has():
    world = move_a_gang_without_a_write(Owner.CLIENT)
    world.add("next", "q", admission.pods(1, 8))
    world.schedule()
    assert world.core.get("next").status.state is State.WAITING
    world.come_to_rest()
    assert [world.grant(name).nodes for name in ("job", "next")] == [("n1",), ("n0",)]


def test_syncs_are_numbered():
    world = move_a_gang_without_a_write(Owner.JOB)
    world.schedule()
    assert [call.number for call in world.calls if isinstance(call, Sync)] == [1, 2]


def elastic_yard():
    yard = Yard(node("a"), node("b"), binds_pods=True)
    whole = replace(held("job", 8, "a", "b"), gang=gang("job", pods(1, spare=1)))
    yard.sync(whole)
    yard.call(Confirm(*ids("job"), whole.assignment))
    yard.see(pod("job-0", node="a", placed=True), pod("job-1", node="b", placed=True))
    return yard, whole


def test_a_pod_in_a_slot_that_a_successor_does_not_know_is_deleted():
    yard, whole = elastic_yard()
    yard.sync(whole)
    assert not yard.core.take_removals()
    yard.sync(replace(whole, assignment={"main": ("a",)}))
    assert [removal.name for removal in yard.core.take_removals()] == ["job-1"]


def test_a_shed_slot_is_not_vacated_by_a_sync_while_its_pod_terminates():
    yard, whole = elastic_yard()
    slot = replace(*ids("job"), pod_set="main", rank=1)
    yard.call(Shed((slot,)))
    yard.see(pod("job-1", node="b", placed=True, terminating=True))
    yard.sync(whole)
    yard.call(Shed((slot,)))
    assert not yard.core.overview().vacated
    yard.lose("job-1")
    assert yard.core.overview().vacated == (slot,)


# Faults of the simulation's own models and checker


def calm_world(has_pods):
    world = World(seed=int(has_pods))
    world._traps, world.has_waiting_pods = {}, False
    world.store.apply(SharedQueue("q"))
    run(world, 1000)
    return world


def run(world, ms):
    world.clock.run_until(world.clock.now + ms)


def submit(world, owner, spare=0):
    pod_set = admission.pods(1, 2, rank_label=RANK, spare=spare)
    spec = WorkloadSpec("", (pod_set,), shared_queue="q")
    world.scenario.submitted.append("job")
    world.store.create(Workload("job", "default", "job", spec, world.clock.now, 0, {}, owner))


def test_a_watch_breaks_when_placement_dies_before_it_has_read_the_request():
    world = calm_world(has_pods=True)
    world.placement.pause(6000)
    submit(world, Owner.JOB)
    run(world, 5500)  # Its Reserve has timed out, and it has asked for a new watch.
    world.placement.die()
    world._restart("placement", world.placement)
    run(world, 10_000)
    assert world.store.records["job"].status.state is State.ADMITTED


def test_the_embedded_core_is_never_told_that_a_deleted_workloads_grant_is_durable():
    world = calm_world(has_pods=False)
    submit(world, Owner.CLIENT)
    world.store._watch._last += 6000  # Its next event is slow.
    world.scenario.delete()
    run(world, 10_000)
    at_rest.check(world)


def land_growth_late(successor_syncs):
    """The deposed leader's record of a second pod lands after its successor has listed."""
    world = calm_world(has_pods=True)
    former = world.admission
    world.store.stalled_until["job"] = world.clock.now + 100
    submit(world, Owner.JOB, spare=1)
    run(world, 50)
    former.deposed = True
    world._restart("admission", former)
    world.owners.hear(former.core.get("job"))  # So that there are pods to bind.
    if not successor_syncs:
        world.admission.pause(3000)
    run(world, 2500)
    assert world.clock.seen["late record"]
    former.die()
    return world, former


def test_a_late_record_justifies_binds_while_placement_still_obeys_its_writer():
    world, _ = land_growth_late(successor_syncs=False)
    assert world.clock.seen["pod bound"] == 2
    run(world, 60_000)
    at_rest.check(world)


def test_a_late_record_justifies_no_bind_once_the_successor_has_synced():
    world, former = land_growth_late(successor_syncs=True)
    record = former.core.get("job")
    pod_set = replace(record.status.grant.pod_sets[0], nodes=("elsewhere",) * 2)
    status = replace(record.status, grant=replace(record.status.grant, pod_sets=(pod_set,)))
    world.store.write(former.epoch, 0, [replace(record, status=status)])
    run(world, 1000)
    bind = SimpleNamespace(uid=world.owners.pods_of("job")[0].uid, node="elsewhere", offer=None)
    with pytest.raises(BrokenPromiseError, match="no record put it"):
        world.checker.binding(bind)
