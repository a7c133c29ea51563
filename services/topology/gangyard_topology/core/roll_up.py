"""Adds up the capacity below each supernode of one tree, by passing differences upwards."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from gangyard.model.resources import MAX_AMOUNT
from gangyard.model.topology import Capacity, Node, Supernode

# By whether it is the healthy part, and by resource. The resource None counts nodes.
Sums = Counter[tuple[bool, str | None]]


class RollUp:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.shapes: dict[str, Supernode] = {}  # Without capacity.
        self._nodes = nodes
        self._sums: dict[str, Sums] = {}
        self._parent_of_node: dict[str, str] = {}
        self._parent: dict[str, str] = {}
        self._touched: set[str] = set()

    def update(
        self, former: Mapping[str, Node | None], shapes: Mapping[str, Supernode | None]
    ) -> list[tuple[str, Supernode | None]]:
        """Takes the earlier state of changed nodes, and new shapes. Returns what may differ now."""
        for name, old in former.items():
            if (parent := self._parent_of_node.get(name)) is not None:
                difference = _sum([self._nodes.get(name)])
                difference.subtract(_sum([old]))
                self._add(parent, difference, 1)
        # All members leave before any joins, so that there is a forest at every step.
        for name, shape in shapes.items():
            self._sums.setdefault(name, Counter())
            nodes, children = _only_in(self.shapes.get(name), shape)
            for node in nodes:
                del self._parent_of_node[node]
            for child in children:
                del self._parent[child]
            self._add(name, self._sum_of(nodes, children), -1)
        for name, shape in shapes.items():
            nodes, children = _only_in(shape, self.shapes.pop(name, None))
            self._parent_of_node.update(dict.fromkeys(nodes, name))
            self._parent.update(dict.fromkeys(children, name))
            self._add(name, self._sum_of(nodes, children), 1)
            if shape:
                self.shapes[name] = shape
            else:
                del self._sums[name]
        touched, self._touched = self._touched.union(shapes), set()
        return [(name, self._supernode(name)) for name in touched]

    def common(self, nodes: Iterable[str]) -> str | None:
        """The lowest supernode above all of these nodes."""
        first, *others = {self._parent_of_node.get(node) for node in nodes}
        lineages = [set(self._lineage(other)) for other in others]
        shared = (name for name in self._lineage(first) if all(name in each for each in lineages))
        return next(shared, None)

    def _lineage(self, name: str | None) -> Iterator[str]:
        while name is not None:
            yield name
            name = self._parent.get(name)

    def _sum_of(self, nodes: Iterable[str], children: Iterable[str]) -> Sums:
        sums = _sum(map(self._nodes.get, nodes))
        for child in children:
            sums.update(self._sums[child])
        return sums

    def _add(self, name: str, amounts: Sums, sign: int) -> None:
        changes = [(key, sign * amount) for key, amount in amounts.items() if amount]
        for ancestor in self._lineage(name) if changes else ():
            self._touched.add(ancestor)
            sums = self._sums[ancestor]
            for key, amount in changes:
                sums[key] += amount
                if not sums[key]:
                    del sums[key]

    def _supernode(self, name: str) -> Supernode | None:
        if name not in self.shapes:
            return None
        sums = self._sums[name]
        return replace(
            self.shapes[name], total=_capacity(sums, False), healthy=_capacity(sums, True)
        )


def _only_in(one: Supernode | None, other: Supernode | None) -> tuple[set[str], set[str]]:
    """The nodes and the children that only the first has."""
    nodes, children = (set(one.nodes), set(one.children)) if one else (set(), set())
    if other:
        return nodes.difference(other.nodes), children.difference(other.children)
    return nodes, children


def _sum(nodes: Iterable[Node | None]) -> Sums:
    sums: Sums = Counter()
    for node in filter(None, nodes):
        for healthy in (False, True) if node.ready and not node.unschedulable else (False,):
            sums[healthy, None] += 1
            for resource, amount in node.allocatable.items():
                sums[healthy, resource] += amount
    return sums


def _capacity(sums: Sums, healthy: bool) -> Capacity:
    resources = {
        resource: min(amount, MAX_AMOUNT)
        for (part, resource), amount in sums.items()
        if part == healthy and resource is not None
    }
    return Capacity(sums[healthy, None], dict(sorted(resources.items())))
