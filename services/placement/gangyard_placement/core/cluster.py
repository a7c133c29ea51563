"""The nodes and trees as topology last told them, and what is derived from them on demand."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from gangyard.model.resources import MAX_AMOUNT, Resources
from gangyard.model.tiling import Formation, Tiling
from gangyard.model.topology import Node, Supernode, TopologyUpdate, Tree
from gangyard.model.workloads import PodSet, TopologyRequest
from gangyard_placement.core.eligibility import Constraint, Eligible, constraint_of, eligible_nodes
from gangyard_placement.core.formations import Formations, taken_tiles
from gangyard_placement.core.layout import Layout, layout_of_tree
from gangyard_placement.core.nodes import NodeTable, NodeTraits
from gangyard_placement.core.shapes import Part, Run, Shape, by_weight, demand_of
from gangyard_placement.core.tiers import describe_tiers, tiers_named, trees_with, why_no_tree
from gangyard_placement.core.tilings import (
    LabelLayouts,
    Levels,
    among_levels,
    in_tiles,
    levels_for,
)

Key = TypeVar("Key")
Item = TypeVar("Item")

_CACHED_CONSTRAINTS = 256
_CACHED_SHAPES = 1024
_ANYWHERE = TopologyRequest()

_tiling = attrgetter("tiling")


class Reshaping(NamedTuple):
    """`changed` names the nodes that are new, different or gone; `grown`, those that hold more."""

    changed: set[str]
    grown: set[str]
    trees_changed: bool


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.tree_names: tuple[str, ...] = ()
        self._trees: dict[str, Tree] = {}
        self._supernodes: dict[tuple[str, str], Supernode] = {}
        self._layouts: dict[tuple[str, bool], Layout] = {}
        self._label_layouts = LabelLayouts()
        self._formation_list: tuple[Formation, ...] = ()
        self._weights: dict[str, int] = {}
        self._total: Counter[str] = Counter()

    @property
    def total(self) -> Resources:
        """What the ready, uncordoned nodes hold."""
        return {r: min(amount, MAX_AMOUNT) for r, amount in sorted(self._total.items()) if amount}

    def snapshot(self) -> TopologyUpdate:
        trees, supernodes = tuple(self._trees.values()), tuple(self._supernodes.values())
        return TopologyUpdate(0, 0, True, tuple(self.nodes.values()), trees, supernodes)

    def apply(self, update: TopologyUpdate) -> Reshaping:
        whole = update.snapshot
        nodes = {node.name: node for node in update.nodes}
        # Only the shapes are kept, so that capacity, problems and staleness change nothing here.
        trees = {tree.name: Tree(tree.name, tree.tiers, tree.source) for tree in update.trees}
        supernodes = {
            (s.tree, s.name): Supernode(s.tree, s.name, s.tier, s.nodes, s.children)
            for s in update.supernodes
        }
        old_nodes = _merge(self.nodes, nodes, update.removed_nodes, whole)
        old_trees = _merge(self._trees, trees, update.removed_trees, whole)
        dropped = [*update.removed_supernodes]
        if update.removed_trees:
            dropped += [key for key in self._supernodes if key[0] not in self._trees]
        old_supernodes = _merge(self._supernodes, supernodes, dropped, whole)
        self.tree_names = tuple(sorted(self._trees))

        grown = set()
        for name, old in old_nodes.items():
            new = self.nodes.get(name)
            had = old.allocatable if old and _usable(old) else {}
            has = new.allocatable if new and _usable(new) else {}
            if has != had:
                self._total.subtract(had)
                self._total.update(has)
                if any(amount > had.get(resource, 0) for resource, amount in has.items()):
                    grown.add(name)
        for tree in {*old_trees, *(tree for tree, _ in old_supernodes)}:
            self._layouts.pop((tree, False), None)
            self._layouts.pop((tree, True), None)
        trees_changed = bool(old_trees or old_supernodes)
        if trees_changed:
            vars(self).pop("_grouping", None)
        if old_nodes:
            self._follow(old_nodes)
        if old_nodes or trees_changed:
            self._forget_shapes()
        return Reshaping(set(old_nodes), grown, trees_changed)

    def _follow(self, old_nodes: dict[str, Node | None]) -> None:
        """Only a node that comes or goes renumbers the rows. Other changes are patched in."""
        derived = vars(self)
        derived.pop("_eligible", None)
        derived.pop("_formations", None)
        pairs = [(old, self.nodes[n]) for n, old in old_nodes.items() if old and n in self.nodes]
        if len(pairs) < len(old_nodes) or "table" not in derived:
            derived.pop("table", None)
            derived.pop("traits", None)
            self._layouts.clear()
            return
        if resized := [new for old, new in pairs if old.allocatable != new.allocatable]:
            self.table = self.table.resized(resized)
        if "traits" in derived:
            self.traits = self.traits.updated({self.table.row_of[n.name]: n for _, n in pairs})

    @cached_property
    def table(self) -> NodeTable:
        return NodeTable(self.nodes)

    def parts_of(self, pod_sets: Sequence[PodSet], reserved: bool = False) -> list[Part]:
        """Sets that are `reserved` have their tiles already, and choose none."""
        parts, has_tiles = [], any(map(_tiling, pod_sets))
        for each in pod_sets:
            requests, constraint = tuple(each.requests.items()), constraint_of(each)
            if has_tiles and (levels := levels_for(each, pod_sets)):
                tiling = None if reserved else each.tiling
                shape = self._labelled_shape(requests, constraint, each.topology, levels, tiling)
            else:
                shape = self._shape(requests, constraint, each.topology)
            parts.append(Part(each, shape))
        return parts

    def set_formations(self, formations: tuple[Formation, ...]) -> bool:
        """Returns whether a tile that was taken is so no more."""
        former, self._formation_list = self._formation_list, formations
        if formations != former:
            vars(self).pop("_formations", None)
            vars(self).pop("_labelled_shape", None)
        return not taken_tiles(former) <= taken_tiles(formations)

    @cached_property
    def traits(self) -> NodeTraits:
        return NodeTraits([self.nodes[name] for name in self.table.names])

    def weigh(self, packing_weights: dict[str, int]) -> None:
        if packing_weights != self._weights:
            self._weights = packing_weights
            self._forget_shapes()

    def _forget_shapes(self) -> None:
        vars(self).pop("_shape", None)
        vars(self).pop("_labelled_shape", None)

    def level(self, tree: str, tier: str | int) -> tuple[Layout, int] | str:
        """Where a tier is in its tree's layout, or why it is nowhere."""
        found = self._levels(tree, [tier])
        return found if isinstance(found, str) else (found[0], found[1][0])

    def _levels(self, name: str, tiers: Sequence[str | int]) -> tuple[Layout, list[int]] | str:
        if not name and (asked := [tier for tier in dict.fromkeys(tiers) if tier != 0]):
            trees = [self._trees[each] for each in self.tree_names]
            if len(suitable := trees_with(trees, self._grouping, asked)) != 1:
                return why_no_tree(trees, suitable, asked)
            name = suitable[0].name
        if name and name not in self._trees:
            known = f"the trees are {', '.join(self.tree_names)}" if self._trees else "none exists"
            return f"there is no tree {name!r}; {known}"
        listed, numbers = self._trees[name].tiers if name else (), []
        for tier in tiers:
            if isinstance(tier, str):
                found = [each.number for each in tiers_named(listed, tier)]
            else:
                exists = tier == 0 or any(each.number == tier for each in listed)
                found = [tier] if exists or (tier > 0 and name in self._grouping) else []
            if len(found) != 1:
                has = "several tiers that end in" if found else "no tier"
                return f"tree {name} has {has} {tier!r}; its tiers are {describe_tiers(listed)}"
            numbers += found
        layout = self.layout(name, max(numbers) > max((each.number for each in listed), default=0))
        return layout, list(map(layout.level_of, numbers))

    @cached_property
    def _eligible(self) -> Callable[[Constraint], Eligible]:
        return lru_cache(_CACHED_CONSTRAINTS)(partial(eligible_nodes, self.traits))

    @cached_property
    def _shape(self) -> Callable[..., Shape]:
        return lru_cache(_CACHED_SHAPES)(self._resolve)

    @cached_property
    def _labelled_shape(self) -> Callable[..., Shape]:
        return lru_cache(_CACHED_SHAPES)(self._resolve_by_labels)

    @cached_property
    def _formations(self) -> Formations:
        return Formations(self.traits, self._formation_list)

    def _resolve_by_labels(
        self,
        requests: tuple[tuple[str, int], ...],
        constraint: Constraint,
        topology: TopologyRequest | None,
        levels: Levels,
        tiling: Tiling | None,
    ) -> Shape:
        layout = self._label_layouts.of(self.traits, levels)
        shape = among_levels(self._shape(requests, constraint, None), layout, topology or _ANYWHERE)
        if tiling is None or shape.problem:
            return shape
        return in_tiles(shape, tiling, self.traits, self._formations)

    def _resolve(
        self,
        requests: tuple[tuple[str, int], ...],
        constraint: Constraint,
        topology: TopologyRequest | None,
    ) -> Shape:
        topology = topology or _ANYWHERE
        demand = demand_of(dict(requests))
        demand = {resource: demand[resource] for resource in sorted(demand, key=by_weight)}
        eligible = self._eligible(constraint)
        shape = partial(Shape, self.table, demand, weights=self._weights)
        tier, tree, slices = topology.tier, topology.tree, topology.slices
        tiers = [*(each.tier for each in slices), 0 if tier is None else tier]
        soft = not (topology.required or any(each.required for each in slices))
        # Where no tree groups any nodes, all are equally close.
        moot = soft and not self._grouping and all(isinstance(each, int) for each in tiers)
        if not tree and ((tier is None and not slices) or (moot and any(tiers))):
            default = min(self._grouping, default=min(self._trees, default=None))
            return shape(eligible, None if default is None else self.layout(default))
        if any(each.size < 1 for each in slices):
            return shape(eligible, problem="a slice must have at least one pod")
        found = self._levels(tree, tiers)
        if isinstance(found, str):
            return shape(eligible, problem=found)
        layout, levels = found
        level = None if tier is None else levels[-1]
        bound = level if topology.required else None
        if bound is not None or any(each.required for each in slices):
            eligible = eligible.only(layout.members, f"outside tree {layout.tree}")
        runs = tuple(Run(at, s.size, s.required) for at, s in zip(levels, slices, strict=False))
        return shape(eligible, layout, level, bound, runs)

    @cached_property
    def _grouping(self) -> set[str]:
        """Passes over a tree that groups no nodes, such as that of a source that never answered."""
        return {tree for (tree, _), supernode in self._supernodes.items() if supernode.nodes}

    def layout(self, tree: str, rooted: bool = False) -> Layout:
        """Without a name, a tree of single nodes."""
        if (tree, rooted) not in self._layouts:
            supernodes = {s.name: s for s in self._supernodes.values() if s.tree == tree}
            self._layouts[tree, rooted] = layout_of_tree(
                self.table, self._trees.get(tree, Tree("", ())), supernodes, rooted
            )
        return self._layouts[tree, rooted]


def _usable(node: Node) -> bool:
    return node.ready and not node.unschedulable


def _merge(
    items: dict[Key, Item], listed: dict[Key, Item], removed: Iterable[Key], whole: bool
) -> dict[Key, Item | None]:
    """Updates `items`, and returns the former value of each one that really changed."""
    gone = (items.keys() if whole else set(removed)) - listed.keys()
    former: dict[Key, Item | None] = {key: items.pop(key) for key in gone if key in items}
    former |= {key: items.get(key) for key, item in listed.items() if items.get(key) != item}
    items.update(listed)
    return former
