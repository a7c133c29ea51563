"""A tree of supernodes, flattened so that all its domains are summed in a few array operations."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gangyard.model.topology import Supernode, Tier, Tree
from gangyard_placement.core.nodes import Ints, Mask, NodeTable

_ONE_NODE = Tier(0, "node")


class Layout:
    """Level 0 is the nodes, and each of the tree's higher tiers is one more level.

    Every level divides all nodes into domains, numbered in tree order. Where the tree skips a
    tier, the widest domain below stands in; a node outside the tree is alone at every level.

    `rows` gives the table row of each level-0 domain, and `domain_of[level]` the reverse.
    `ancestors[level]` gives each domain's number on every higher level, the nearest first.
    """

    def __init__(self, tree: str, tiers: list[Tier], owners: Sequence[Ints], members: Mask) -> None:
        """`owners[level]` has, by row, a number that is the same within each domain."""
        self.tree, self.tiers, self.members = tree, tiers, members
        size = len(members)
        self.rows: Ints = np.lexsort(owners)
        self.domain_of: list[Ints] = []
        self.ancestors: list[list[Ints]] = []
        self._first_children: list[Ints] = []
        firsts: list[Ints] = []
        starts = np.arange(size)
        for level, owner in enumerate(owners):
            begins = np.diff(owner[self.rows], prepend=-1) != 0
            numbers = np.cumsum(begins) - 1
            self.domain_of.append(np.empty(size, np.int64))
            self.domain_of[level][self.rows] = numbers
            for ancestors, below in zip(self.ancestors, firsts, strict=True):
                ancestors.append(numbers[below])
            if level:
                self._first_children.append(np.flatnonzero(begins[starts]))
            starts = np.flatnonzero(begins)
            firsts.append(starts)
            self.ancestors.append([])
        self.top = len(self.tiers) - 1

    def level_of(self, number: int) -> int:
        """Of the highest tier at or below this one."""
        return sum(tier.number <= number for tier in self.tiers[1:])

    def sums(self, by_row: Ints, grains: Sequence[int] = ()) -> list[Ints]:
        """For each level, the total of each domain, rounded down to that level's grain."""
        totals = [by_row[self.rows]]
        for level in range(self.top + 1):
            if level:
                totals.append(self.totals(level, totals[-1]))
            if grains and grains[level] > (grains[level - 1] if level else 1):
                totals[-1] = totals[-1] // grains[level] * grains[level]
        return totals

    def totals(self, level: int, below: Ints) -> Ints:
        """Adds up the values of each domain's children."""
        return np.add.reduceat(below, self._first_children[level - 1])

    def home(self, level: int, rows: Ints) -> Mask:
        """The nodes of the domain that has these rows; most of them, if the tree has changed."""
        inside: Mask = self.domain_of[level] == np.bincount(self.domain_of[level][rows]).argmax()
        return inside

    def distance(self, rows: Ints) -> Ints:
        """By row, the lowest level at which a node shares a domain with any of these."""
        distance = np.full(len(self.rows), len(self.tiers))
        for domain_of in self.domain_of:
            shared = np.zeros(len(self.rows), np.bool_)
            shared[domain_of[rows]] = True
            distance -= shared[domain_of]
        return distance

    def children(self, level: int, domains: Ints) -> Ints:
        """The domains of the level below that make up these, in tree order."""
        firsts, parents = self._first_children[level - 1], self.ancestors[level - 1][0]
        if len(domains) == 1:
            following = domains[0] + 1
            end = firsts[following] if following < len(firsts) else len(parents)
            return np.arange(firsts[domains[0]], end)
        chosen = np.zeros(len(firsts), np.bool_)
        chosen[domains] = True
        return chosen[parents].nonzero()[0]

    def in_tree_order(self, rows: Ints) -> Ints:
        return self.rows[np.sort(self.domain_of[0][rows])]


def layout_of_tree(
    table: NodeTable, tree: Tree, supernodes: Mapping[str, Supernode], rooted: bool = False
) -> Layout:
    """A `rooted` layout has one more level, at which the whole tree is one domain."""
    tiers = sorted(tree.tiers, key=lambda tier: tier.number)
    if not tiers or tiers[0].number > 0:
        tiers.insert(0, _ONE_NODE)
    size = len(table.names)
    # A tree of single nodes has no supernodes to list its members.
    members = np.full(size, len(tiers) == 1)
    number_of = {name: number for number, name in enumerate(sorted(supernodes))}
    above = {child: supernodes[name] for name in number_of for child in supernodes[name].children}
    owners = [np.arange(size) + len(supernodes) for _ in tiers]
    for name in number_of:
        rows = [table.row_of[node] for node in supernodes[name].nodes if node in table.row_of]
        members[rows] = True
        for ancestor in _lineage(supernodes[name], above):
            for level, tier in enumerate(tiers):
                if level and tier.number >= ancestor.tier.number:
                    owners[level][rows] = number_of[ancestor.name]

    if rooted:
        tiers.append(Tier(tiers[-1].number + 1, ""))
        owners.append(np.where(members, 0, owners[0]))
    return Layout(tree.name, tiers, owners, members)


def _lineage(supernode: Supernode, above: Mapping[str, Supernode]) -> Iterator[Supernode]:
    yield supernode
    parent = above.get(supernode.name)
    if parent and parent.tier.number > supernode.tier.number:
        yield from _lineage(parent, above)
