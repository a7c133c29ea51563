"""What is charged to each node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

import numpy as np

from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.placement import ReservationId
from gangyard.model.resources import Resources
from gangyard_placement.core.inside import Interiors
from gangyard_placement.core.nodes import NodeTable, Room
from gangyard_placement.core.rules import Census
from gangyard_placement.core.tenancies import Tenancies

# Per resource, the amount on each node. No amount is zero.
Usage = Mapping[str, Mapping[str, int]]
# For each of some pod sets, what one pod takes and the number of pods on each node.
Load = list[tuple[Resources, dict[str, int]]]


class Loaded(Protocol):
    """Slots of a reservation."""

    id: ReservationId
    load: Load


class Ledger:
    """Charges are exact integers kept by node name: they may overcommit a node, pass 64 bits, or
    name a node that doesn't exist. The arrays that the search reads mirror them, floored at zero.
    """

    def __init__(self) -> None:
        self.used: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self.census = Census()
        self.interiors = Interiors()
        self.tenancies = Tenancies()
        self.left_out: set[Loaded] = set()  # Taken off for the length of a search.
        self._table = NodeTable({})
        self._room: Room = {}
        # By resource, the rows that may have been floored.
        self._overdrawn: defaultdict[str, set[int]] = defaultdict(set)

    def charge(self, demand: Resources, pods_on: Mapping[str, int], sign: int = 1) -> None:
        row_of, capacity = self._table.row_of, self._table.capacity
        for resource, amount in demand.items():
            used, free, step = self.used[resource], self._room.get(resource), sign * amount
            for node, pods in pods_on.items():
                if total := used.get(node, 0) + step * pods:
                    used[node] = total
                else:
                    del used[node]
                if free is not None and (row := row_of.get(node)) is not None:
                    if (left := capacity[resource][row] - total) < 0:
                        self._overdrawn[resource].add(row)
                        left = 0
                    free[row] = left
            if resource.startswith(DEVICE_CLASS_PREFIX):
                self._mirror_devices(pods_on)

    def room(self, table: NodeTable) -> Room:
        """Follows later charges. Callers must not change it."""
        if table is not self._table:
            self._table, self._room = table, {}
            self._overdrawn.clear()
            for resource in table.capacity:
                balances = self.balances(table, resource)
                self._room[resource] = np.array([n if n > 0 else 0 for n in balances], np.int64)
                self._overdrawn[resource] = {row for row, n in enumerate(balances) if n < 0}
            classes = [r for r in self.used if r.startswith(DEVICE_CLASS_PREFIX)]
            self._mirror_devices({node for resource in classes for node in self.used[resource]})
        return self._room

    def balances(self, table: NodeTable, resource: str) -> list[int]:
        """What is free, by row; negative on an overcommitted node."""
        used = self.used.get(resource, {})
        capacity = table.capacity.get(resource) or [0] * len(table.names)
        free = self._room.get(resource) if table is self._table else None
        if free is not None and not resource.startswith(DEVICE_CLASS_PREFIX):
            balances: list[int] = free.tolist()
            for row in self._overdrawn[resource]:
                balances[row] = capacity[row] - used.get(table.names[row], 0)
            return balances
        return [n - used.get(name, 0) for name, n in zip(table.names, capacity, strict=True)]

    def snapshot(self, nodes: Collection[str]) -> Usage:
        return {
            resource: {n: used[n] for n in nodes if n in used}
            for resource, used in self.used.items()
        }

    def relieved_since(self, snapshot: Usage) -> set[str]:
        """The nodes that are charged less of something than they were."""
        return {
            node
            for resource, before in snapshot.items()
            for node, amount in before.items()
            if self.used[resource].get(node, 0) < amount
        }

    def _mirror_devices(self, nodes: Iterable[str]) -> None:
        """The devices of an overdrawn class may have passed to another, so none count as free."""
        table = self._table
        classes = {r for r in (*self.used, *table.capacity) if r.startswith(DEVICE_CLASS_PREFIX)}
        for node in nodes:
            if (row := table.row_of.get(node)) is not None:
                left = {
                    r: int(table.idle.get(r, table.nothing)[row])
                    - self.used.get(r, {}).get(node, 0)
                    for r in classes
                }
                for resource in classes & self._room.keys():
                    self._room[resource][row] = left[resource] if min(left.values()) >= 0 else 0
