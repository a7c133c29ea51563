"""Our prediction against the stand-in kubelet, on seeded random machines and pods."""

import random
from collections import Counter

import pytest

from gangyard.model.devices import BEST_EFFORT, NUMA_POLICIES, RESTRICTED, SINGLE_NUMA_NODE
from gangyard.model.placement import Placed
from gangyard.model.resources import GPU
from gangyard_placement.core.inside.bulk import Sheet
from gangyard_placement.core.inside.interior import Interior
from gangyard_placement.core.inside.kubelet import admit
from gangyard_placement.core.inside.needs import need_of
from tests.placement.inside.machines import NIC, Hall, init, made_of, stranger, zoned
from tests.placement.inside.stand_in import Kubelet


def random_zones(rng):
    zone = {GPU: rng.choice((2, 4)), "cpu": 8000, "memory": 16}
    zones = [zone | {NIC: rng.choice((0, 1, 2, 2))} for _ in range(rng.choice((2, 2, 3, 4)))]
    zones[-1][NIC] = 2
    managed = {GPU, NIC, *rng.sample(("cpu", "memory"), rng.choice((0, 1, 2, 2)))}
    return [{r: n for r, n in each.items() if r in managed} for each in zones]


def random_pods(rng, **fields):
    wide = rng.random() < 0.2

    def container(wide=False):
        asked = {
            "cpu": rng.choice((500, 9000, 9000)) if wide else rng.choice((500, 1000, 2000, 4000)),
            "memory": 17 if wide else rng.choice((1, 3, 8)),
            GPU: rng.choice((0, 3, 5, 6)) if wide else rng.choice((0, 1, 1, 2, 3)),
            NIC: 0 if wide else rng.choice((0, 0, 0, 1)),
        }
        return {r: n for r, n in asked.items() if n}

    containers = [container(wide)]
    while not wide and len(containers) < 3 and rng.random() < 0.3:
        containers.insert(0, init(container()) if rng.random() < 0.5 else container())
    return made_of(*containers, guaranteed=rng.random() < 0.6, **fields)


def numbers(seat):
    return {int(zone.removeprefix("node-")) for zone in seat.zones}


class World:
    """One node, whose reports come only when asked for."""

    def __init__(self, seed, policy):
        self.rng = rng = random.Random(seed)
        self.kubelet = Kubelet(random_zones(rng), policy, rng.random() < 0.5, rng)
        self.hall = Hall(self.node())
        self.running = {}

    def node(self):
        kubelet = self.kubelet
        return zoned(
            "a",
            kubelet.zones,
            kubelet.policy,
            kubelet.free(),
            pod_scope=kubelet.pod_scope,
            fingerprint=",".join(kubelet.held),
        )

    def report(self):
        self.hall.set_nodes(self.node())

    def admit_binds(self):
        """Yields each bind with the zones that the kubelet gave."""
        while binds := self.hall.core.take_binds():
            for bind in binds:
                name, rank = bind.name.split("-")
                (pod_set,) = self.hall.reservations[name].gang.pod_sets
                zones = self.kubelet.admit(bind.name, pod_set)
                assert zones is not None, f"the kubelet refused {bind.name}"
                pod = self.hall.pod(name, int(rank), node="a", seat=bind.seat, admitted=True)
                self.running[bind.name] = pod
                self.hall.see(pod)
                yield bind, zones

    def has_totals_for(self, pod_set):
        used = sum((Counter(pod.requests) for pod in self.running.values()), Counter())
        whole = self.node().allocatable
        return all(used[r] + amount <= whole[r] for r, amount in pod_set.requests.items())


@pytest.mark.parametrize("policy", NUMA_POLICIES)
def test_with_fresh_reports_the_verdict_and_the_zone_are_the_kubelets(policy):
    seen = Counter()
    for seed in range(60):
        world = World(seed, policy)
        for name in "abcdefgh":
            pod_set = random_pods(world.rng)
            placed = world.hall.place(name, pod_set)
            if not isinstance(placed, Placed):
                if world.has_totals_for(pod_set):
                    assert world.kubelet.admit(name, pod_set) is None, (seed, name)
                    seen["refused"] += 1
                continue
            world.hall.see(world.hall.pod(name))
            ((bind, zones),) = world.admit_binds()
            if placed.seats:
                assert bind.seat == placed.seats["main"][0]
            if policy == SINGLE_NUMA_NODE or (policy == RESTRICTED and len(zones) == 1):
                assert numbers(bind.seat) == zones, (seed, name)
            elif policy == RESTRICTED:
                assert numbers(bind.seat) >= zones, (seed, name)
            seen[min(len(zones), 2)] += 1
            world.report()
    assert seen[1] > 50
    assert seen[2] > 5
    assert seen["refused"] > (0 if policy == BEST_EFFORT else 30)


@pytest.mark.parametrize("policy", [SINGLE_NUMA_NODE, RESTRICTED])
def test_the_kubelet_refuses_no_pod_whatever_the_order_and_however_late_the_reports(policy):
    bound = 0
    for seed in range(50):
        world = World(seed, policy)
        rng, hall, unborn = world.rng, world.hall, []
        for step in range(30):
            event, name = rng.random(), f"g{step}"
            if event < 0.3:
                pod_set = random_pods(rng, count=rng.choice((1, 1, 2, 3)))
                if isinstance(hall.place(name, pod_set), Placed):
                    unborn += [hall.pod(name, rank) for rank in range(pod_set.count)]
            elif event < 0.65 and unborn:
                hall.see(unborn.pop(rng.randrange(len(unborn))))
            elif event < 0.72:
                pod_set = random_pods(rng)
                if world.has_totals_for(pod_set) and world.kubelet.admit(name, pod_set) is not None:
                    pod = stranger(name, pod_set.requests, "a", anatomy=pod_set.anatomy)
                    world.running[name] = pod
                    hall.see(pod)
            elif event < 0.85 and world.running:
                name = rng.choice(list(world.running))
                world.kubelet.end(name)
                if (pod := world.running.pop(name)).claim:
                    hall.release(pod.claim.reservation.uid)
                hall.lose(name)
            else:
                world.report()
            bound += len(list(world.admit_binds()))
    assert bound > 100


def test_pods_that_come_in_the_order_of_their_reservations_get_their_seats_without_any_report():
    checked = 0
    for seed in range(60):
        world = World(seed, SINGLE_NUMA_NODE)
        seats = {}
        for name in "abcde":
            placed = world.hall.place(name, random_pods(world.rng, count=world.rng.choice((1, 2))))
            if isinstance(placed, Placed):
                seats |= {(name, rank): s for rank, s in enumerate(placed.seats.get("main", ()))}
        for (name, rank), seat in seats.items():
            world.hall.see(world.hall.pod(name, rank))
            ((bind, zones),) = world.admit_binds()
            assert (bind.seat, zones) == (seat, numbers(seat)), (seed, name)
            checked += 1
    assert checked > 100


def test_arrays_count_as_the_prediction_does_pod_by_pod():
    rng, states = random.Random(0), []
    for _ in range(150):
        zones = random_zones(rng)
        free = [{r: rng.choice((n, rng.randint(0, n))) for r, n in zone.items()} for zone in zones]
        machine = zoned("a", zones, rng.choice(NUMA_POLICIES), free, pod_scope=rng.random() < 0.5)
        state = Interior(machine, {}).state()
        if rng.random() < 0.2:
            state = state._replace(zones=state.zones._replace(groups=(3, 3, 0, 0)[: len(zones)]))
        states.append(state)
    sheet, compared = Sheet(states), 0
    for _ in range(25):
        pod_set = random_pods(rng)
        need = need_of(pod_set.requests, pod_set.anatomy)
        if len(need.steps) != 1:
            continue
        for state, fitting, aligned, settled in zip(states, *sheet.count(need), strict=True):
            if settled:
                zones, count = state.zones, 0
                while (admitted := admit(zones, need)) and admitted.aligned:
                    zones, count = zones.less(admitted.load), count + 1
                assert (aligned, fitting > aligned) == (count, bool(admitted))
                compared += 1
    assert compared > 500
