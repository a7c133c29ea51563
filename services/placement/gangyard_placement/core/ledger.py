"""What is charged to each node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.resources import Resources
from gangyard_placement.core.inside import Interiors
from gangyard_placement.core.loads import NARROW, Amounts, Footprints, Loaded, Loads
from gangyard_placement.core.nodes import NodeTable, Room
from gangyard_placement.core.rules import Census
from gangyard_placement.core.tenancies import Tenancies

# Per resource, the amount on each node. No amount is zero.
Usage = Mapping[str, Mapping[str, int]]
# A resource's usage; its capacity and room by row, if any node has it; and whether it is DRA's.
_Column = tuple[dict[str, int], list[int], memoryview, bool]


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
        # Still charged, but `room` and `balances` count it as free. By who has left it out.
        self.credits: dict[object, Loads] = {}
        self._table = NodeTable({})
        self._footprints = Footprints(self._table)
        self._room: Room = {}
        self._columns: dict[str, _Column] = {}
        # By resource, the rows that may have been floored.
        self._overdrawn: defaultdict[str, set[int]] = defaultdict(set)

    def charge(self, demand: Resources, pods_on: Mapping[str, int], sign: int = 1) -> None:
        row_of, columns = self._table.row_of, self._columns
        for resource, amount in demand.items():
            used, capacity, free, is_device = columns.get(resource) or self._column(resource)
            for node, pods in pods_on.items():
                if total := used.get(node, 0) + sign * amount * pods:
                    used[node] = total
                else:
                    del used[node]
                if capacity and (row := row_of.get(node)) is not None:
                    if (left := capacity[row] - total) < 0:
                        self._overdrawn[resource].add(row)
                        left = 0
                    free[row] = left
            if is_device:
                self._mirror_devices(pods_on)

    def _column(self, resource: str) -> _Column:
        capacity = self._table.capacity.get(resource, [])
        # A cell is written sooner through the buffer than through NumPy.
        free = self._room.get(resource, self._table.nothing).data
        is_device = resource.startswith(DEVICE_CLASS_PREFIX)
        column = self._columns[resource] = self.used[resource], capacity, free, is_device
        return column

    def room(self, table: NodeTable) -> Room:
        """Callers must not change it. Without credits, it follows later charges."""
        if table is not self._table:
            self._table, self._room, self._columns = table, {}, {}
            self._overdrawn.clear()
            for resource in table.capacity:
                balances = self._count_balances(table, resource)
                self._room[resource] = np.array([n if n > 0 else 0 for n in balances], np.int64)
                self._overdrawn[resource] = {row for row, n in enumerate(balances) if n < 0}
            classes = [r for r in self.used if r.startswith(DEVICE_CLASS_PREFIX)]
            self._mirror_devices({node for resource in classes for node in self.used[resource]})
        return self._credited_room() if self.credits else self._room

    def balances(self, table: NodeTable, resource: str) -> Amounts:
        """What is free, by row, in a new array; negative on an overcommitted node."""
        free = self._room.get(resource) if table is self._table else None
        if free is None or resource.startswith(DEVICE_CLASS_PREFIX):
            free, exact = table.nothing, dict(enumerate(self._count_balances(table, resource)))
        else:
            used, capacity = self.used.get(resource, {}), table.capacity[resource]
            rows = self._overdrawn[resource]
            exact = {row: capacity[row] - used.get(table.names[row], 0) for row in rows}
            self._overdrawn[resource] = {row for row, balance in exact.items() if balance < 0}
        most = table.largest.get(resource, 0)
        is_narrow = most < NARROW and min(exact.values(), default=0) > -NARROW
        balances: Amounts = free.astype(np.int64 if is_narrow else object)
        if exact:
            balances[list(exact)] = np.array(list(exact.values()), balances.dtype)
        for loads in self.credits.values():
            loads.add_to(balances, resource)
        return balances

    def footprints(self, table: NodeTable) -> Footprints:
        if self._footprints.table is not table or self._footprints.is_cluttered:
            self._footprints = Footprints(table)
        return self._footprints

    def outdate(self, reservation: Loaded) -> None:
        """Call with each charge of a reservation's slots."""
        self._footprints.forget(reservation)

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

    def _count_balances(self, table: NodeTable, resource: str) -> list[int]:
        used = self.used.get(resource, {})
        capacity = table.capacity.get(resource) or [0] * len(table.names)
        return [n - used.get(name, 0) for name, n in zip(table.names, capacity, strict=True)]

    def _credited_room(self) -> Room:
        classes = self._device_classes()
        left = {r: self.balances(self._table, r) for r in {*self._room, *classes}}
        room = {r: np.maximum(left[r], 0).astype(np.int64, copy=False) for r in self._room}
        for resource in classes & room.keys():
            room[resource][np.logical_or.reduce([left[r] < 0 for r in classes])] = 0
        return room

    def _device_classes(self) -> set[str]:
        return {r for r in (*self.used, *self._table.capacity) if r.startswith(DEVICE_CLASS_PREFIX)}

    def _mirror_devices(self, nodes: Iterable[str]) -> None:
        """The devices of an overdrawn class may have passed to another, so none count as free."""
        table, classes = self._table, self._device_classes()
        for node in nodes:
            if (row := table.row_of.get(node)) is not None:
                left = {
                    r: int(table.idle.get(r, table.nothing)[row])
                    - self.used.get(r, {}).get(node, 0)
                    for r in classes
                }
                for resource in classes & self._room.keys():
                    self._room[resource][row] = left[resource] if min(left.values()) >= 0 else 0
