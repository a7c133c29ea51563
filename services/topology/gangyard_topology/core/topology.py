"""The current nodes and trees, and the delta that each change makes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from gangyard.errors import InvariantError
from gangyard.model.inventory import Report
from gangyard.model.topology import LabelTree, Node, Supernode, TopologyUpdate, Tree
from gangyard_topology.core.inventory import Inventory, ReportKey
from gangyard_topology.core.label_grouping import LabelGrouping

Key = TypeVar("Key", str, tuple[str, str])
Item = TypeVar("Item")

SupernodeChanges = dict[tuple[str, str], Supernode | None]


class TopologyCore:
    """Groupings propose supernodes; only what differs from the published state enters a delta."""

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.revision = 0
        self.inventory = Inventory()
        self._groupings: dict[str, LabelGrouping] = {}
        self._nodes: dict[str, Node] = {}
        self._trees: dict[str, Tree] = {}
        self._supernodes: dict[tuple[str, str], Supernode] = {}

    def apply(
        self,
        nodes: Iterable[Node] = (),
        trees: Iterable[LabelTree] = (),
        removed_nodes: Iterable[str] = (),
        removed_trees: Iterable[str] = (),
        reports: Mapping[ReportKey, Report | None] | None = None,
    ) -> TopologyUpdate | None:
        """Returns None, and keeps the revision, if nothing changed.

        Removals come first, unknown names are ignored, and the last item of a name wins. A report
        of None is removed.
        """
        given = dict.fromkeys(removed_nodes) | {node.name: node for node in nodes}
        put_nodes, gone_nodes = _merge(self._nodes, self.inventory.update(given, reports or {}))
        for grouping in self._groupings.values():
            for name in gone_nodes:
                grouping.remove(name)
            for node in put_nodes:
                grouping.put(node)

        requests = dict.fromkeys(removed_trees) | {tree.name: tree for tree in trees}
        regrouped = {name for name, request in requests.items() if self._regroup(name, request)}
        put_trees, gone_trees = _merge(
            self._trees,
            {n: self._groupings[n].tree if n in self._groupings else None for n in regrouped},
        )
        put_supernodes, gone_supernodes = _merge(self._supernodes, self._proposals(regrouped))

        changes = (put_nodes, put_trees, put_supernodes, gone_nodes, gone_trees, gone_supernodes)
        if not any(changes):
            return None
        self.revision += 1
        return TopologyUpdate(self.epoch, self.revision, False, *changes)

    def snapshot(self) -> TopologyUpdate:
        return TopologyUpdate(
            self.epoch,
            self.revision,
            snapshot=True,
            nodes=_by_key(self._nodes),
            trees=_by_key(self._trees),
            supernodes=_by_key(self._supernodes),
        )

    def check_invariants(self) -> None:
        """Rebuilds everything from its inputs, so drift in the incremental state shows."""
        fresh = TopologyCore(self.epoch)
        requests = [grouping.request for grouping in self._groupings.values()]
        fresh.apply(self.inventory.nodes.values(), requests, reports=self.inventory.reports)
        if fresh._nodes != self._nodes:
            raise InvariantError("the published nodes differ from those that the reports give")
        if (fresh._trees, fresh._supernodes) != (self._trees, self._supernodes):
            raise InvariantError("the published trees differ from those that the nodes give")
        parents: Counter[tuple[str, str, str]] = Counter()
        for (tree, name), supernode in self._supernodes.items():
            if not supernode.nodes and not supernode.children:
                raise InvariantError(f"supernode {name!r} of tree {tree} is empty")
            for child_name in supernode.children:
                child = self._supernodes.get((tree, child_name))
                if child is None or child.tier.number >= supernode.tier.number:
                    raise InvariantError(f"{child_name!r} is not below {name!r} in tree {tree}")
            parents.update((tree, "node", node) for node in supernode.nodes)
            parents.update((tree, "supernode", child) for child in supernode.children)
        for (tree, kind, name), count in parents.items():
            if count > 1:
                raise InvariantError(f"{kind} {name!r} has {count} parents in tree {tree}")

    def _regroup(self, name: str, request: LabelTree | None) -> bool:
        """Replaces or drops a tree's grouping, unless it already is as requested."""
        current = self._groupings.get(name)
        if request == (current.request if current else None):
            return False
        if request is None:
            del self._groupings[name]
            return True
        grouping = self._groupings[name] = LabelGrouping(request)
        for node in self._nodes.values():
            grouping.put(node)
        return True

    def _proposals(self, regrouped: set[str]) -> SupernodeChanges:
        proposals: SupernodeChanges = {}
        if regrouped:
            # A new grouping proposes all that it has, so whatever it doesn't mention is gone.
            proposals = {key: None for key in self._supernodes if key[0] in regrouped}
        for tree, grouping in self._groupings.items():
            for name, supernode in grouping.take_touched():
                proposals[tree, name] = supernode
        return proposals


def _merge(
    published: dict[Key, Item], wanted: Mapping[Key, Item | None]
) -> tuple[tuple[Item, ...], tuple[Key, ...]]:
    """Updates `published`. Returns the items that really changed and the keys that really went."""
    put: list[Item] = []
    gone: list[Key] = []
    for key in sorted(wanted):
        item = wanted[key]
        if item == published.get(key):
            continue
        if item is None:
            del published[key]
            gone.append(key)
        else:
            published[key] = item
            put.append(item)
    return tuple(put), tuple(gone)


def _by_key(items: Mapping[Key, Item]) -> tuple[Item, ...]:
    return tuple(items[key] for key in sorted(items))
