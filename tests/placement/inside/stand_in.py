"""A stand-in for the kubelet's topology manager, written for clarity and sharing no code with ours.

It hands out single CPUs and devices, and tries every combination of hints. Where the kubelet or a
device plugin is free to choose among the devices of a hint, it chooses at random.
"""

from collections import Counter
from copy import deepcopy
from itertools import combinations, product

from gangyard.model.devices import BEST_EFFORT, SINGLE_NUMA_NODE, Container

MEMORY = "memory"


class Kubelet:
    def __init__(self, zones, policy, pod_scope, rng):
        self.zones, self.policy, self.pod_scope, self.rng = zones, policy, pod_scope, rng
        numbers = range(len(zones))
        self.sets = [set(each) for n in numbers for each in combinations(numbers, n + 1)]
        self.sets.sort(key=lambda each: (len(each), sorted(each, reverse=True)))
        # For each pod, what it holds of each resource in each zone, and its memory's sets of zones.
        self.held = {}
        self.memory_sets = {}

    def free(self):
        used = sum(self.held.values(), Counter())
        return [{r: n - used[r, z] for r, n in zone.items()} for z, zone in enumerate(self.zones)]

    def end(self, name):
        del self.held[name], self.memory_sets[name]

    def admit(self, name, pod_set):
        """The zones that the pod gets, or None if it is refused."""
        before = deepcopy((self.held, self.memory_sets))
        self.held[name], self.memory_sets[name] = Counter(), []
        self._spare, self._spare_memory = Counter(), Counter()
        anatomy = pod_set.anatomy
        containers = [
            (self._aligned(each.requests, anatomy.guaranteed), each.ends_before_start)
            for each in anatomy.containers or [Container(pod_set.requests)]
        ]
        hint = self._best_hint(_whole(containers)) if self.pod_scope else None
        for asked, ends in containers:
            hint = hint if self.pod_scope else self._best_hint(asked)
            if hint is None or not all(
                self._give(name, r, n, hint, ends) for r, n in asked.items()
            ):
                self.held, self.memory_sets = before
                return None
        return {zone for (_, zone), n in self.held[name].items() if n}.union(
            *self.memory_sets[name]
        )

    def _aligned(self, requests, guaranteed):
        return {
            r: n
            for r, n in requests.items()
            if any(r in zone for zone in self.zones)
            and ("/" in r or (guaranteed and (r == MEMORY or n % 1000 == 0)))
        }

    def _hints(self, resource, amount):
        free = self.free()
        holding = [s for s in self.sets if sum(self.zones[z][resource] for z in s) >= amount]
        hints = []
        for zones in holding:
            if resource == MEMORY:
                spare, allowed = self._spare_memory[frozenset(zones)], self._may_share(zones)
            else:
                left = {z: n for (r, z), n in self._spare.items() if r == resource and n}
                spare, allowed = sum(left.values()), left.keys() <= zones
            if allowed and spare + sum(free[z][resource] for z in zones) >= amount:
                hints.append((zones, len(zones) == len(holding[0])))
        return hints

    def _may_share(self, zones):
        taken = (each for sets in self.memory_sets.values() for each in sets)
        return all(each == zones or not each & zones for each in taken)

    def _best_hint(self, asked):
        everything = self.sets[-1]
        if not asked:
            return everything
        offers = [self._hints(resource, amount) for resource, amount in asked.items()]
        for zones in self.sets:
            narrow_enough = len(zones) == 1 or self.policy != SINGLE_NUMA_NODE
            if narrow_enough and all((zones, True) in hints for hints in offers):
                return zones
        if self.policy != BEST_EFFORT:
            return None
        offers = [[zones for zones, _ in hints] for hints in offers if hints]
        overlaps = [everything.intersection(*choice) for choice in product(*offers)]
        widest = max((len(hints[0]) for hints in offers), default=0)
        for width in (*range(widest, 0, -1), *range(widest + 1, len(everything) + 1)):
            for zones in self.sets:
                if len(zones) == width and zones in overlaps:
                    return zones
        return everything

    def _give(self, name, resource, amount, hint, ends):
        if resource == MEMORY:
            return self._give_memory(name, amount, hint, ends)
        unit = 1000 if resource == "cpu" else 1
        got = Counter()
        for _ in range(amount // unit):
            spare = [z for (r, z), n in self._spare.items() if r == resource and n]
            free = [z for z, zone in enumerate(self.free()) if zone[resource]]
            if spare:
                zone = spare[0]
                self._spare[resource, zone] -= unit
            elif free:
                zone = self.rng.choice([z for z in free if z in hint] or free)
                self.held[name][resource, zone] += unit
            else:
                return False
            got[resource, zone] += unit
        if ends:
            self._spare += got
        return True

    def _give_memory(self, name, amount, zones, ends):
        free = self.free()
        if sum(free[z][MEMORY] for z in zones) < amount:
            zones = next((s for s, _ in self._hints(MEMORY, amount) if s >= zones), None)
        if not zones or not self._may_share(zones):
            return False
        spare = self._spare_memory[frozenset(zones)]
        wanted = max(amount - spare, 0)
        for zone in sorted(zones):
            taken = min(wanted, free[zone][MEMORY])
            self.held[name][MEMORY, zone] += taken
            wanted -= taken
        self._spare_memory[frozenset(zones)] = (
            max(spare, amount) if ends else max(spare - amount, 0)
        )
        self.memory_sets[name].append(zones)
        return True


def _whole(containers):
    running, peak = Counter(), Counter()
    for asked, ends in containers:
        peak |= running + Counter(asked)
        if not ends:
            running += Counter(asked)
    return dict(peak)
