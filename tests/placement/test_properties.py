"""Seeded random histories, judged by brute force."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from gangyard.model.placement import Fits, Release, Reservation, Reserve, Shrink, Sync, WhatIf
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import GPU, PODS
from gangyard_placement.core.eligibility import Constraint
from gangyard_placement.core.pods import Claim, Pod
from tests.placement import oracle
from tests.placement.support import RANK, Yard, foreign_pod, preferred, required

# In the first four, no order of a gang's pod sets lets best fit place them all.
SEEDS = [551, 1052, 1646, 2272, *range(196)]


class World:
    """A core, beside a plain record of what it has granted."""

    def __init__(self, seed, gangs=6, binds_pods=False):
        self.dice = Random(seed)
        self.nodes = oracle.random_nodes(self.dice)
        self.yard = Yard(*self.nodes.values(), binds_pods=binds_pods)
        self.held = {}
        self._serial = 0
        for _ in range(gangs):
            self.reserve(self.gang())

    def name(self):
        self._serial += 1
        return f"g{self._serial}"

    def gang(self, **options):
        return oracle.random_gang(self.dice, self.name(), **options)

    def some(self, most):
        return tuple(self.dice.sample(list(self.held), min(most, len(self.held))))

    def free(self, without=()):
        for damage in self.yard.core.overview().damaged:
            if damage.repair:
                self.held[damage.id] = replace(self.held[damage.id], assignment=damage.repair.nodes)
        return oracle.free_room(self.nodes, [r for i, r in self.held.items() if i not in without])

    def can_fit(self, gang, without=()):
        return oracle.can_fit(self.nodes, self.free(without), gang.pod_sets)

    def reserve(self, gang, replacing=()):
        (answer,) = self.yard.call(Reserve((gang,), replacing))
        if not isinstance(answer, NoRoom):
            answer = answer.nodes
            assert oracle.is_valid(self.nodes, self.free(replacing), gang, answer)
            self.held[gang.id] = Reservation(gang, answer)
        return answer

    def release(self, ids):
        self.held = {i: r for i, r in self.held.items() if i not in ids}
        return self.yard.call(Release(ids))

    def shrink(self, reservation):
        record = self.held[reservation]
        counts = {
            s.name: self.dice.randint(0, record.counts.get(s.name, s.count))
            for s in record.gang.pod_sets
        }
        self.held[reservation] = replace(record, counts=counts)
        return self.yard.call(Shrink(reservation, counts))

    def change_a_node(self):
        name = f"n{self.dice.randrange(6)}"
        changed = oracle.random_node(self.dice, name)
        # New labels and taints can help a gang though no node gains room.
        if name in self.nodes and self.dice.random() < 0.7:
            changed = replace(changed, allocatable=self.nodes[name].allocatable)
        self.nodes[name] = changed
        if self.dice.random() < 0.1:
            del self.nodes[name]
        self.yard.set_nodes(*self.nodes.values())


def test_a_gang_is_refused_only_if_brute_force_finds_no_place():
    outcomes = Counter()
    for seed in SEEDS:
        world = World(seed, gangs=0)
        for _ in range(10):
            gang = world.gang()
            possible = world.can_fit(gang)
            placed = not isinstance(world.reserve(gang), NoRoom)
            assert placed == possible, (seed, gang)
            outcomes[placed, len(gang.pod_sets) > 1] += 1
    assert len(outcomes) == 4
    assert min(outcomes.values()) > 100


def test_a_refusal_counts_the_pods_that_would_fit():
    for seed in SEEDS:
        world = World(seed)
        gang = world.gang(sizes=[1])
        if isinstance(answer := world.reserve(gang), NoRoom):
            idle = oracle.free_room(world.nodes, [])
            for free, most in (world.free(), answer.fitting), (idle, answer.fitting_if_idle):
                if most < answer.needed:
                    sets = [replace(gang.pod_sets[0], count=n) for n in (most, most + 1)]
                    assert [oracle.can_fit(world.nodes, free, [s]) for s in sets] == [True, False]
            assert answer.fitting < answer.needed
            assert answer.matching_nodes + sum(answer.excluded.values()) == len(world.nodes)


def test_a_refusal_says_that_waiting_is_useless_only_if_it_is():
    hopeless = 0
    for seed in SEEDS:
        world = World(seed)
        for _ in range(5):
            gang = world.gang(sizes=[2, 3])
            answer = world.yard.call(WhatIf(gang))
            if isinstance(answer, NoRoom) and answer.fitting_if_idle < answer.needed:
                hopeless += 1
                assert not world.can_fit(gang, without=world.held), seed
    assert hopeless > 100


def test_a_preferred_tier_is_met_whenever_it_can_be():
    for seed in SEEDS:
        world = World(seed, gangs=3)
        gang = world.gang(sizes=[1])
        pod_set = replace(gang.pod_sets[0], requests={GPU: 2}, count=world.dice.randint(1, 5))
        for tier in (0, "rack", 2):
            if oracle.can_fit(
                world.nodes, world.free(), [replace(pod_set, topology=required(tier))]
            ):
                wish = replace(gang, pod_sets=(replace(pod_set, topology=preferred(tier)),))
                names = world.yard.call(WhatIf(wish)).assignment[pod_set.name]
                assert len(oracle.domains(world.nodes, names, tier)) == 1, seed


def test_victims_suffice_and_none_can_be_spared():
    with_victims = 0
    for seed in SEEDS:
        world = World(seed, gangs=10)
        for _ in range(3):
            gang, gone, candidates = world.gang(), world.some(seed % 2), world.some(8)
            before = world.yard.free_gpus(), world.yard.core.overview()
            answer = world.yard.call(WhatIf(gang, gone, candidates))
            assert (world.yard.free_gpus(), world.yard.core.overview()) == before
            assert world.yard.news() is None
            assert isinstance(answer, Fits) == world.can_fit(gang, gone + candidates), seed
            if isinstance(answer, NoRoom):
                continue
            with_victims += bool(answer.victims)
            assert set(answer.victims) <= set(candidates) - set(gone)
            for spared in answer.victims:
                assert not world.can_fit(gang, {*gone, *answer.victims} - {spared}), seed
            assert world.reserve(gang, gone + answer.victims) == answer.assignment
            # Until they are released, the replaced leave their nodes overbooked.
            if seed % 3:
                world.release(gone + answer.victims)
    assert with_victims > 100


def wakes(change, gang, refusal):
    """Admission's rule."""
    if change is None or change.revision <= refusal.revision:
        return False
    free = change.largest_free
    return change.reshaped or (
        free is not None
        and any(all(free.get(r, 0) >= n for r, n in s.requests.items()) for s in gang.pod_sets)
    )


@pytest.mark.parametrize("with_pods", [False, True])
def test_a_parked_gang_that_is_not_woken_still_does_not_fit(with_pods):
    woken = slept = 0
    for seed in SEEDS[:100]:
        world = World(seed, binds_pods=with_pods)
        dice, yard, parked, running = world.dice, world.yard, [], []
        for _ in range(30):
            changes = []
            match dice.randrange(10 if with_pods else 7):
                case 0 | 1 | 2:
                    gang = world.gang()
                    if isinstance(answer := yard.call(WhatIf(gang)), NoRoom):
                        parked.append((gang, answer))
                    else:
                        world.reserve(gang)
                case 3:
                    changes.append(world.release(world.some(1)))
                case 4 if world.held and not with_pods:
                    changes.append(world.shrink(*world.some(1)))
                case 5 if not with_pods:
                    world.reserve(world.gang(), world.some(1))
                case 6:
                    world.change_a_node()
                case 7:
                    running.append(world.name())
                    yard.see(foreign_pod(running[-1], dice.randint(1, 4), f"n{dice.randrange(4)}"))
                case 8 if running:
                    yard.lose(running.pop(dice.randrange(len(running))))
                case 9 if world.held:
                    reservation = world.held[world.some(1)[0]]
                    yard.commit(reservation.gang.id.uid)
                    for pod_set in reservation.gang.pod_sets:
                        running.append(world.name())
                        yard.see(member(running[-1], reservation.gang, pod_set))
            # The shell gathers several events into one change.
            if settled := dice.random() < 0.7:
                changes.append(yard.news())
            asleep = [p for p in parked if not any(wakes(change, *p) for change in changes)]
            woken, slept, parked = woken + len(parked) - len(asleep), slept + len(asleep), asleep
            for gang, _ in parked if settled else ():
                assert isinstance(yard.call(WhatIf(gang)), NoRoom), seed
    assert min(woken, slept) > 100


def member(name, gang, pod_set, rank=""):
    claim = Claim(gang.id, gang.namespace, pod_set.name)
    rules = Constraint(
        (*pod_set.node_selector.items(),), pod_set.node_affinity, pod_set.tolerations
    )
    labels = {RANK: str(rank)}
    return Pod(name, name, pod_set.requests, "", claim, True, labels=labels, constraint=rules)


def test_a_restart_rebuilds_the_same_room():
    for seed in SEEDS:
        world = World(seed)
        for reservation in world.some(3):
            world.shrink(reservation)
            world.reserve(world.gang())
        with_counts, without = Yard(*world.nodes.values()), Yard(*world.nodes.values())
        with_counts.sync(*world.held.values())
        for yard in without, world.yard:
            before = world.yard.free_gpus()
            yard.sync(*(replace(r, counts={}) for r in world.held.values()))
            for reservation in world.held.values():
                yard.call(Shrink(reservation.gang.id, reservation.counts))
            assert yard.free_gpus() == with_counts.free_gpus() == before, seed


def test_pods_are_all_bound_and_never_overfill_a_node():
    """Pods come, succeed, fail and outlive their reservations, and admission resyncs."""
    bound = 0
    for seed in SEEDS[:150]:
        world = World(seed, gangs=0, binds_pods=True)
        dice, yard, live = world.dice, world.yard, {}

        def create(gang, pod_set, rank, world=world, live=live):
            name = world.name()
            live[name] = member(name, gang, pod_set, rank)
            world.yard.see(live[name])

        for _ in range(30):
            victim = dice.choice(list(live.values())) if live else None
            record = victim and world.held.get(victim.claim.reservation)
            match dice.randrange(7):
                case 0 | 1:
                    gang, replacing = world.gang(), world.some(dice.random() < 0.3)
                    (answer,) = yard.call(Reserve((gang,), replacing))
                    if not isinstance(answer, NoRoom):
                        world.held[gang.id] = Reservation(gang, answer.nodes, True)
                        world.release(replacing)
                        yard.commit(gang.id.uid)
                        for pod_set in gang.pod_sets:
                            for rank in dice.sample(range(pod_set.count), pod_set.count):
                                create(gang, pod_set, rank)
                case 2:
                    world.release(world.some(1))
                case 3 if victim:
                    yard.lose(live.pop(victim.uid).uid)
                    for pod_set in record.gang.pod_sets if record else ():
                        if pod_set.name == victim.claim.pod_set:
                            create(record.gang, pod_set, victim.labels[RANK])
                case 4 | 5 if record and victim.node:
                    del live[victim.uid]
                    left = sum(other.claim == victim.claim for other in live.values())
                    counts = record.counts | {victim.claim.pod_set: left}
                    world.held[record.gang.id] = replace(record, counts=counts)
                    # Admission and placement hear of the success in either order.
                    if early := dice.random() < 0.5:
                        yard.lose(victim.uid)
                    yard.call(Shrink(record.gang.id, counts))
                    if not early:
                        yard.lose(victim.uid)
                case 6:
                    yard.call(Sync(tuple(world.held.values())))
            for name, on in yard.binds().items():
                live[name] = replace(live[name], node=on)
                yard.see(live[name])
                bound += 1
                total = Counter()
                for other in live.values():
                    total.update(other.requests | {PODS: 1} if other.node == on else {})
                assert total <= Counter(world.nodes[on].allocatable), seed
        yard.lose(*(p.uid for p in live.values() if p.claim.reservation not in world.held))
        last = yard.binds()
        ours = [p for p in live.values() if p.claim.reservation in world.held]
        assert all(p.node or p.name in last for p in ours), seed
        assert yard.damage() == {}, seed
    assert bound > 1000
