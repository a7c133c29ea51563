"""The nodes as columns. Rows are in name order, so the first of equals is the first by name."""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from gangyard.model.selectors import Requirement, Taint
from gangyard.model.topology import Node

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Per resource, how much each node has. Never negative.
Room = dict[str, Ints]

Cell = TypeVar("Cell", bound=Hashable)

_CACHED_LABELS = 64
# Not every extended resource is one: NICs and /dev/kvm are advertised the same way.
_ACCELERATOR = re.compile(
    r"(?<![a-z])(v?gpu|[tn]pu|mig|neuron|gaudi|ascend|fpga|accelerator)", re.IGNORECASE
)


def is_accelerator(resource: str) -> bool:
    return bool(_ACCELERATOR.search(resource))


class Column(Generic[Cell]):
    """One value per node, indexed so that a test runs once for each distinct value."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.code_of: dict[Cell, int] = {}
        codes = [self.code_of.setdefault(cell, len(self.code_of)) for cell in cells]
        self.codes = np.array(codes, np.int64)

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
        self.accelerators = [r for r in self.idle if is_accelerator(r) and self.idle[r].any()]


class NodeTraits:
    """Labels, taints and health, each indexed when a constraint first asks for it."""

    def __init__(self, nodes: list[Node]) -> None:
        self.size = len(nodes)
        self.nodes = nodes
        self.label: Callable[[str], Column[str | None]] = lru_cache(_CACHED_LABELS)(
            lambda key: Column(node.labels.get(key) for node in nodes)
        )

    @cached_property
    def names(self) -> Column[str | None]:
        return Column(node.name for node in self.nodes)

    @cached_property
    def taints(self) -> Column[tuple[Taint, ...]]:
        return Column(node.taints for node in self.nodes)

    @cached_property
    def ready(self) -> Mask:
        return np.array([node.ready for node in self.nodes], np.bool_)

    @cached_property
    def schedulable(self) -> Mask:
        return np.array([not node.unschedulable for node in self.nodes], np.bool_)
