"""A tree of supernodes, flattened so that all its domains are summed in a few array operations."""

from collections.abc import Iterator, Mapping

import numpy as np

from gangyard.model.topology import Supernode, Tier, Tree
from gangyard_placement.core.nodes import Ints, NodeTable

_ONE_NODE = Tier(0, "node")


class Layout:
    """Level 0 is the nodes, and each of the tree's higher tiers is one more level.

    Every level divides all nodes into domains, numbered in tree order. Where the tree skips a
    tier, the widest domain below stands in; a node outside the tree is alone at every level.

    `rows` gives the table row of each level-0 domain, and `domain_of[level]` the reverse.
    `parents[level]` gives each domain's number on the next level.
    """

    def __init__(self, table: NodeTable, tree: Tree, supernodes: Mapping[str, Supernode]) -> None:
        self.tiers = sorted(tree.tiers, key=lambda tier: tier.number)
        if not self.tiers or self.tiers[0].number > 0:
            self.tiers.insert(0, _ONE_NODE)
        size = len(table.names)
        # A tree of single nodes has no supernodes to list its members.
        self.members = np.full(size, len(self.tiers) == 1)
        number_of = {name: number for number, name in enumerate(sorted(supernodes))}
        above = {
            child: supernodes[name] for name in number_of for child in supernodes[name].children
        }
        owners = [np.arange(size) + len(supernodes) for _ in self.tiers]
        for name in number_of:
            rows = [table.row_of[node] for node in supernodes[name].nodes if node in table.row_of]
            self.members[rows] = True
            for ancestor in _lineage(supernodes[name], above):
                for level, tier in enumerate(self.tiers):
                    if level and tier.number >= ancestor.tier.number:
                        owners[level][rows] = number_of[ancestor.name]

        self.rows: Ints = np.lexsort(owners)
        self.domain_of: list[Ints] = []
        self.parents: list[Ints] = []
        self._first_children: list[Ints] = []
        starts = np.arange(size)
        for level, owner in enumerate(owners):
            begins = np.diff(owner[self.rows], prepend=-1) != 0
            numbers = np.cumsum(begins) - 1
            self.domain_of.append(np.empty(size, np.int64))
            self.domain_of[level][self.rows] = numbers
            if level:
                self.parents.append(numbers[starts])
                self._first_children.append(np.flatnonzero(begins[starts]))
            starts = np.flatnonzero(begins)

    def level_of(self, tier: str | int) -> int | None:
        for level, known in enumerate(self.tiers):
            if tier == known.number or (tier == known.name and known is not _ONE_NODE):
                return level
        return None

    def describe_tiers(self) -> str:
        return ", ".join(
            "0 (one node)" if tier is _ONE_NODE else f"{tier.number} ({tier.name})"
            for tier in self.tiers
        )

    def sums(self, by_row: Ints) -> list[Ints]:
        """For each level, the total of each domain."""
        totals = [by_row[self.rows]]
        for first_children in self._first_children:
            totals.append(np.add.reduceat(totals[-1], first_children))
        return totals


def _lineage(supernode: Supernode, above: Mapping[str, Supernode]) -> Iterator[Supernode]:
    yield supernode
    parent = above.get(supernode.name)
    if parent and parent.tier.number > supernode.tier.number:
        yield from _lineage(parent, above)
