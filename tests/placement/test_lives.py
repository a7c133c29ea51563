"""Seeded lives of gangs, beside a small admission with its own record, and a job controller."""

from collections import Counter
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from gangyard.model.placement import (
    Confirm,
    Grow,
    Release,
    Reservation,
    ReservationId,
    Shed,
)
from gangyard.model.resources import GPU
from tests.placement.support import Yard, foreign_pod, gang, ids, node, pod, pods, required

RACK_OF = {f"n{number}": f"b/r{number // 3}" for number in range(6)}


class World:
    def __init__(self, seed, binds_pods):
        self.dice, self.binds_pods, self.serial = Random(seed), binds_pods, count()
        self.nodes = {name: node(name, rack=rack) for name, rack in RACK_OF.items()}
        self.yard = Yard(*self.nodes.values(), binds_pods=binds_pods)
        self.sets, self.record, self.unconfirmed, self.shedding = {}, {}, set(), set()
        self.confirmed, self.pods, self.doomed_pods, self.seen = {}, {}, set(), Counter()

    def pick(self, items):
        return self.dice.choice(sorted(items)) if items else None

    def submit(self):
        dice, name = self.dice, f"g{next(self.serial)}"
        topology = dice.choice([None, required("rack")])
        pod_set = pods(dice.randint(1, 3), dice.choice([2, 4, 8]), spare=dice.choice([0, 2]))
        pod_set = replace(pod_set, topology=topology)
        if isinstance(answer := self.yard.reserve(name, pod_set), dict):
            self.sets[name] = pod_set
            self.record[name] = self.confirmed[name] = answer["main"]
            self.yard.commit(name)

    def preempt(self):
        """Neither the victim nor anybody else is damaged by the overlap."""
        victim, name = self.pick(self.sets), f"g{next(self.serial)}"
        answer = victim and self.yard.reserve(name, pods(1), replacing=[victim])
        if isinstance(answer, dict):
            before = self.yard.damage()
            self.yard.see(*self.pods.values())
            assert self.yard.damage() == before
            self.sets[name] = pods(1)
            self.record[name] = self.confirmed[name] = answer["main"]
            self.end(victim)
            self.yard.commit(name)

    def end(self, name=None):
        if name := name or self.pick(self.sets):
            del self.sets[name], self.record[name]
            self.unconfirmed.discard(name)
            self.shedding = {slot for slot in self.shedding if slot.uid != name}
            self.doomed_pods |= {uid for uid in self.pods if uid.startswith(f"{name}-")}
            self.hear(self.yard.release(name))

    def grow(self):
        if name := self.pick(self.sets):
            self.write(name, self.yard.call(Grow(*ids(name), {"main": 1})))

    def shed(self):
        spare = [
            ReservationId(name, 1, "main", rank)
            for name, nodes in self.record.items()
            for rank in range(self.sets[name].count, len(nodes))
            if nodes[rank]
        ]
        if slot := self.pick(spare):
            self.shedding.add(slot)
            self.yard.call(Shed((slot,)))
            if not self.binds_pods:
                self.release_slot(slot)

    def release_slot(self, slot):
        if slot in self.shedding:
            self.shedding.remove(slot)
            nodes = self.record[slot.uid]
            self.record[slot.uid] = (*nodes[: slot.rank], "", *nodes[slot.rank + 1 :])
            self.seen["shed"] += 1
            self.hear(self.yard.call(Release((slot,))))

    def confirm(self):
        for name in sorted(self.unconfirmed):
            self.confirmed[name] = self.record[name]
            self.yard.call(Confirm(*ids(name), {"main": self.record[name]}))
        self.unconfirmed.clear()

    def trouble(self):
        for name in self.dice.sample(sorted(RACK_OF), self.dice.randint(1, 2)):
            healthy = node(name, rack=RACK_OF[name])
            self.nodes[name] = self.dice.choice(
                [
                    None,
                    replace(healthy, ready=False),
                    replace(healthy, unschedulable=True),
                    *[healthy] * 4,
                ]
            )
        self.yard.set_nodes(*filter(None, self.nodes.values()))

    def resync(self):
        """Whatever placement had yet to tell is lost."""
        self.trouble()
        if self.dice.random() < 0.5:
            self.confirmed = dict(self.record)
            self.yard = Yard(*filter(None, self.nodes.values()), binds_pods=self.binds_pods)
            self.yard.see(*self.pods.values())
        self.unconfirmed = set(self.sets)
        reservations = [
            Reservation(gang(name, self.sets[name]), {"main": nodes}, committed=True)
            for name, nodes in self.record.items()
        ]
        self.hear(self.yard.sync(*reservations))
        self.yard.call(Shed(tuple(sorted(self.shedding))))

    def create_pods(self):
        for name, pod_set in self.sets.items():
            for rank in range(pod_set.count + pod_set.spare):
                if not any(uid.startswith(f"{name}-{rank}-") for uid in self.pods):
                    self.put(pod(f"{name}-{rank}-{next(self.serial)}", pod_set.requests[GPU]))

    def intrude(self):
        if self.free(name := self.pick(RACK_OF)) >= 4:
            self.put(foreign_pod(f"foreign{next(self.serial)}", 4, name))

    def kill_pod(self):
        if uid := self.pick([uid for uid, each in self.pods.items() if each.node]):
            if self.dice.random() < 0.2:
                del self.pods[uid]
                self.yard.core.kubelet_refused(uid, "OutOfcpu")
            else:
                self.put(replace(self.pods[uid], terminating=True))
                self.doomed_pods.add(uid)

    def reap(self):
        for uid in sorted(self.doomed_pods & self.pods.keys()):
            del self.pods[uid]
            self.yard.lose(uid)

    def tick(self):
        self.yard.core.tick()

    def put(self, each):
        self.pods[each.uid] = each
        self.yard.see(each)

    def free(self, name):
        return 8 - sum(each.requests[GPU] for each in self.pods.values() if each.node == name)

    def write(self, name, placed):
        self.record[name] = nodes = placed.nodes["main"]
        self.unconfirmed.add(name)
        if self.sets[name].topology:
            assert len({RACK_OF[each] for each in nodes if each}) <= 1

    def hear(self, change):
        for damage in change.damaged if change else ():
            if (name := damage.id.uid) in self.sets and damage.repair:
                self.write(name, damage.repair)
                assert damage.missing == self.record[name][: self.sets[name].count].count("")
                self.seen["waiting" if damage.missing else "repaired"] += 1
        for damage in change.damaged if change else ():
            if damage.id.uid in self.sets and not damage.repair:
                self.end(damage.id.uid)
        for slot in change.vacated if change else ():
            self.release_slot(slot)

    def follow(self):
        while binds := self.yard.core.take_binds():
            for bind in binds:
                if bind.uid in self.pods:
                    target = self.nodes[bind.node]
                    assert (target.ready, target.unschedulable) == (True, False)
                    assert bind.node in self.confirmed[bind.uid.split("-")[0]]
                    self.put(replace(self.pods[bind.uid], node=bind.node))
                    assert self.free(bind.node) >= 0
        self.doomed_pods.update(removal.uid for removal in self.yard.core.take_removals())
        self.hear(self.yard.news())
        self.yard.core.check_invariants()

    def promised(self):
        promised = Counter()
        for name, nodes in self.record.items():
            for each in filter(None, nodes):
                promised[each] += self.sets[name].requests[GPU]
        assert max(promised.values(), default=0) <= 8
        return promised

    def check_record(self):
        """No GPU is promised twice, and no repair that could be made is left undone."""
        self.promised()
        if self.binds_pods:
            return
        # Room that a gang has left is offered to others only once its move is confirmed.
        self.confirm()
        while change := self.yard.news():
            self.hear(change)
            self.confirm()
        promised = self.promised()
        usable = [n.name for n in self.nodes.values() if n and n.ready and not n.unschedulable]
        for name, pod_set in self.sets.items():
            racks = {RACK_OF[n] for n in self.record[name] if n and pod_set.topology}
            if "" in self.record[name][: pod_set.count] and (racks or not pod_set.topology):
                near = [n for n in usable if not racks or RACK_OF[n] in racks]
                assert all(8 - promised[n] < pod_set.requests[GPU] for n in near)

    def heal(self):
        self.nodes = {name: node(name, rack=rack) for name, rack in RACK_OF.items()}
        self.yard.set_nodes(*self.nodes.values())
        self.doomed_pods |= {uid for uid in self.pods if uid.startswith("foreign")}
        for _ in range(4):
            for step in self.follow, self.reap, self.follow, self.confirm, self.create_pods:
                step()
        self.follow()


@pytest.mark.parametrize("binds_pods", [False, True])
def test_gangs_stay_within_their_record_and_whole_ones_get_all_their_pods(binds_pods):
    seen = Counter()
    for seed in range(30):
        world = World(seed, binds_pods)
        steps = ["submit", "grow"] * 3 + ["shed"] * 2
        steps += ["end", "preempt", "confirm", "trouble", "resync"]
        if binds_pods:
            steps += ["create_pods", "create_pods", "intrude", "kill_pod", "reap", "reap", "tick"]
        for _ in range(60):
            getattr(world, world.dice.choice(steps))()
            world.follow()
            world.check_record()
        if binds_pods:
            world.heal()
            for name, nodes in world.record.items():
                bound = [p.node for uid, p in world.pods.items() if uid.startswith(f"{name}-")]
                assert Counter(filter(None, bound)) == Counter(filter(None, nodes)), (seed, name)
        seen += world.seen
    assert min(seen[event] for event in ("waiting", "repaired", "shed")) > 20
