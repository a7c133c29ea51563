"""The nodes as columns. Rows are in name order, so the first of equals is the first by name."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from gangyard.model.resources import is_accelerator
from gangyard.model.selectors import Requirement, Taint
from gangyard.model.topology import Node

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Per resource, how much each node has. Never negative.
Room = dict[str, Ints]

Cell = TypeVar("Cell", bound=Hashable)

_CACHED_LABELS = 64


class Column(Generic[Cell]):
    """One value per node, indexed so that a test runs once for each distinct value."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.code_of: dict[Cell, int] = {}
        codes = [self.code_of.setdefault(cell, len(self.code_of)) for cell in cells]
        self.codes = np.array(codes, np.int64)

    def updated(self, cells: Mapping[int, Cell]) -> "Column[Cell]":
        """With new values in some rows. It is the same object if they are not new."""
        if all(self.code_of.get(cell) == self.codes[row] for row, cell in cells.items()):
            return self
        if len(self.code_of) > 2 * len(self.codes):
            # Values that no node has any more must not pile up.
            known = list(self.code_of)
            return Column(cells.get(r, known[code]) for r, code in enumerate(self.codes.tolist()))
        column = copy(self)
        column.code_of, column.codes = dict(self.code_of), self.codes.copy()
        for row, cell in cells.items():
            column.codes[row] = column.code_of.setdefault(cell, len(column.code_of))
        return column

    def where(self, accepts: Callable[[Cell], bool]) -> Mask:
        return np.array([accepts(cell) for cell in self.code_of], np.bool_)[self.codes]

    def among(self, cells: Iterable[Cell]) -> Mask:
        listed = np.zeros(len(self.code_of), np.bool_)
        listed[[self.code_of[cell] for cell in cells if cell in self.code_of]] = True
        return listed[self.codes]


def meeting(column: Column[str | None], requirement: Requirement) -> Mask:
    # Host names have as many values as there are nodes: look them up instead of testing each.
    if requirement.operator == "In":
        return column.among(requirement.values)
    if requirement.operator == "NotIn":
        return ~column.among(requirement.values)
    return column.where(requirement.accepts)


class NodeTable:
    """Which nodes there are and what they hold when idle. A change to either makes a new table."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        self.names = sorted(nodes)
        self.row_of = {name: row for row, name in enumerate(self.names)}
        rows = [nodes[name].allocatable for name in self.names]
        self.capacity = {
            resource: [row.get(resource, 0) for row in rows]
            for resource in sorted(set().union(*rows))
        }
        self.idle: Room = {
            resource: np.array(amounts, np.int64) for resource, amounts in self.capacity.items()
        }
        self.nothing = np.zeros(len(rows), np.int64)
        self._summarise()

    def names_of(self, rows: Ints) -> tuple[str, ...]:
        return tuple(map(self.names.__getitem__, rows.tolist()))

    def resized(self, nodes: Iterable[Node]) -> Self:
        """The same rows, of which these hold other amounts now."""
        table = copy(self)
        table.capacity = {resource: list(amounts) for resource, amounts in self.capacity.items()}
        table.idle = {resource: amounts.copy() for resource, amounts in self.idle.items()}
        for node in nodes:
            row = self.row_of[node.name]
            for resource in sorted(node.allocatable.keys() - table.capacity.keys()):
                table.capacity[resource] = [0] * len(self.names)
                table.idle[resource] = self.nothing.copy()
            for resource, amounts in table.capacity.items():
                table.idle[resource][row] = amounts[row] = node.allocatable.get(resource, 0)
        table._summarise()
        return table

    def _summarise(self) -> None:
        self.largest = {resource: int(each.max(initial=0)) for resource, each in self.idle.items()}
        self.accelerators = sorted(r for r, n in self.largest.items() if n and is_accelerator(r))


class NodeTraits:
    """Labels, taints and health, each indexed when a constraint first asks for it."""

    def __init__(self, nodes: list[Node]) -> None:
        self.size = len(nodes)
        self.nodes = nodes
        self._labels: dict[str, Column[str | None]] = {}

    def updated(self, changed: Mapping[int, Node]) -> "NodeTraits":
        """With other nodes of the same names in some rows, and without indexing the rest again."""
        traits = NodeTraits(list(self.nodes))
        for key, column in self._labels.items():
            traits._labels[key] = column.updated({r: n.labels.get(key) for r, n in changed.items()})
        traits.names = self.names
        traits.taints = self.taints.updated({row: node.taints for row, node in changed.items()})
        traits.ready, traits.schedulable = self.ready.copy(), self.schedulable.copy()
        traits.open = self.open.copy()
        for row, node in changed.items():
            traits.nodes[row] = node
            traits.open[row] = not node.closed
            traits.ready[row], traits.schedulable[row] = node.ready, not node.unschedulable
        return traits

    def label(self, key: str) -> Column[str | None]:
        column = self._labels.pop(key, None) or Column(n.labels.get(key) for n in self.nodes)
        self._labels[key] = column
        if len(self._labels) > _CACHED_LABELS:
            del self._labels[next(iter(self._labels))]
        return column

    @cached_property
    def names(self) -> Column[str | None]:
        return Column(node.name for node in self.nodes)

    @cached_property
    def taints(self) -> Column[tuple[Taint, ...]]:
        return Column(node.taints for node in self.nodes)

    @cached_property
    def has_soft_taints(self) -> bool:
        soft = self.taints.where(lambda taints: any(t.effect == "PreferNoSchedule" for t in taints))
        return bool(soft.any())

    @cached_property
    def ready(self) -> Mask:
        return np.array([node.ready for node in self.nodes], np.bool_)

    @cached_property
    def open(self) -> Mask:
        return np.array([not node.closed for node in self.nodes], np.bool_)

    @cached_property
    def schedulable(self) -> Mask:
        return np.array([not node.unschedulable for node in self.nodes], np.bool_)
