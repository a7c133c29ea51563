"""A node's NUMA zones as numbers. A set of zones is a bit mask, as in the kubelet."""

from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from gangyard.model.devices import BEST_EFFORT, Numa, Seat
from gangyard_placement.core.inside.needs import Need, is_memory

ByZone = tuple[int, ...]
Table = tuple[tuple[str, ByZone], ...]


@cache
def members(mask: int) -> tuple[int, ...]:
    return tuple(zone for zone in range(mask.bit_length()) if mask >> zone & 1)


def within(amounts: Iterable[int], mask: int) -> int:
    return sum(amount for zone, amount in enumerate(amounts) if mask >> zone & 1)


class Load(NamedTuple):
    """The most that a pod takes of each zone. `group` is those its memory spans, if several."""

    amounts: Table = ()
    zones: int = 0
    group: int = 0


class Machine:
    """What doesn't change as pods come and go. Equal machines are one object."""

    def __init__(
        self, policy: str, pod_scope: bool, names: tuple[str, ...], idle: Table, capacity: Table
    ) -> None:
        self.policy, self.pod_scope, self.names = policy, pod_scope, names
        self.strict = policy != BEST_EFFORT
        self.allocatable = dict(idle)
        self.index = {resource: index for index, resource in enumerate(self.allocatable)}
        self.all = (1 << len(names)) - 1
        # The memory manager measures a zone by what pods can have, the others by all there is.
        self.size = {r: self.allocatable[r] if is_memory(r) else n for r, n in capacity}
        self._memory = [index for resource, index in self.index.items() if is_memory(resource)]
        self._idle = tuple(self.allocatable.values())

    def zones(self, used: Mapping[str, Iterable[int]], groups: Iterable[int] = ()) -> "Zones":
        free = tuple(
            tuple(max(n - max(taken, 0), 0) for n, taken in zip(idle, used[r], strict=True))
            if r in used
            else idle
            for r, idle in self.allocatable.items()
        )
        return Zones(self, free, self.grouped(free, [0] * len(self.names), groups))

    def grouped(self, free: tuple[ByZone, ...], known: list[int], groups: Iterable[int]) -> ByZone:
        for group in groups:
            for zone in members(group):
                known[zone] = group
        for index in self._memory:
            for zone, left in enumerate(free[index]):
                if not known[zone] and left < self._idle[index][zone]:
                    known[zone] = 1 << zone
        return tuple(known)

    def seat_of(self, load: Load) -> Seat:
        zones = members(load.zones)
        split = tuple(
            {
                r: amounts[zone]
                for r, amounts in load.amounts
                if amounts[zone] or (is_memory(r) and load.group >> zone & 1)
            }
            for zone in zones
        )
        return Seat(tuple(self.names[zone] for zone in zones), split if len(zones) > 1 else ())

    def load_of(self, need: Need, seat: Seat) -> Load:
        """With no seat, or one that is not of this machine, the pod may be in any zone."""
        if not seat.split or not set(seat.zones) <= set(self.names):
            return _somewhere_in(self, need, seat.zones)
        parts = dict(zip(seat.zones, seat.split, strict=False))
        amounts = tuple(
            (r, tuple(parts.get(name, {}).get(r, 0) for name in self.names))
            for r, _ in need.total
            if r in self.index
        )
        memory = self.mask_of(name for name, part in parts.items() if any(map(is_memory, part)))
        return Load(amounts, self.mask_of(parts), self.group_of(need, memory))

    def mask_of(self, names: Iterable[str]) -> int:
        return sum(1 << self.names.index(name) for name in set(names) if name in self.names)

    def group_of(self, need: Need, memory_zones: int) -> int:
        """Containers that each have their memory in one zone form no group."""
        as_one = self.pod_scope or len(need.steps) == 1 or self.outgrows_a_zone(need)
        return memory_zones if as_one and memory_zones.bit_count() > 1 else 0

    def outgrows_a_zone(self, need: Need) -> bool:
        asked = need.total if self.pod_scope else [a for step in need.steps for a in step.amounts]
        return any(is_memory(r) and r in self.size and n > max(self.size[r]) for r, n in asked)


class Zones(NamedTuple):
    """`free` is by the machine's resource. `groups` has the zones that each shares memory with."""

    machine: Machine
    free: tuple[ByZone, ...]
    groups: ByZone

    def holds(self, load: Load) -> bool:
        index = self.machine.index
        return all(
            taken <= left
            for resource, amounts in load.amounts
            for taken, left in zip(amounts, self.free[index[resource]], strict=True)
        )

    def less(self, load: Load) -> "Zones":
        machine, rows = self.machine, list(self.free)
        for resource, amounts in load.amounts:
            index = machine.index[resource]
            rows[index] = tuple(max(a - b, 0) for a, b in zip(rows[index], amounts, strict=True))
        free = tuple(rows)
        return Zones(machine, free, machine.grouped(free, list(self.groups), [load.group]))


@lru_cache(maxsize=4096)
def _somewhere_in(machine: Machine, need: Need, names: tuple[str, ...]) -> Load:
    mask = machine.mask_of(names) or machine.all
    amounts = tuple(
        (r, tuple(n if mask >> zone & 1 else 0 for zone in range(len(machine.names))))
        for r, n in need.total
        if r in machine.index
    )
    return Load(amounts, mask, mask if machine.outgrows_a_zone(need) else 0)


_machine = lru_cache(maxsize=4096)(Machine)


def machine_of(numa: Numa) -> Machine:
    zones = numa.zones
    resources = sorted({r for zone in zones for r, amount in zone.allocatable.items() if amount})
    idle = tuple((r, tuple(zone.allocatable.get(r, 0) for zone in zones)) for r in resources)
    capacity = tuple(
        (r, tuple(max(zone.capacity.get(r, 0), zone.allocatable.get(r, 0)) for zone in zones))
        for r in resources
    )
    return _machine(numa.policy, numa.pod_scope, tuple(zone.name for zone in zones), idle, capacity)
