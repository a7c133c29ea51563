"""The supernode trees, as an outline."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto

from gangyard.errors import NotFoundError
from gangyard.model.resources import MAX_AMOUNT, PODS, describe_resources, format_amount
from gangyard.model.wording import counted
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard_cli.views.ranges import compress

_MOST_RANGES = 8


class Detail(Enum):
    """How much is said of nodes."""

    NONE = auto()
    RANGES = auto()
    NODES = auto()
    ZONES = auto()


def only_tree(snapshot: pb.Update, name: str) -> None:
    """Drops the other trees and their supernodes."""
    trees = [tree for tree in snapshot.trees if tree.name == name]
    if not trees:
        known = ", ".join(tree.name for tree in snapshot.trees) or "none"
        raise NotFoundError(f"there is no tree {name!r}; the trees are: {known}")
    kept = pb.Update(trees=trees, supernodes=(s for s in snapshot.supernodes if s.tree == name))
    del snapshot.trees[:], snapshot.supernodes[:]
    snapshot.MergeFrom(kept)


def outline(snapshot: pb.Update, detail: Detail, min_tier: int = 0) -> Iterator[str]:
    nodes = {node.name: node for node in snapshot.nodes}
    healthy = [node for node in snapshot.nodes if not _trouble(node)]
    yield f"Cluster: {_health(_sum(healthy), _sum(snapshot.nodes))}"
    for tree in snapshot.trees:
        supernodes = {each.name: each for each in snapshot.supernodes if each.tree == tree.name}
        yield ""
        yield from _heading(tree)
        yield from _branches(supernodes, nodes, detail, min_tier)
    if not snapshot.trees:
        yield from (f"  {line}" for line in _members(list(snapshot.nodes), detail))
    warned: defaultdict[str, list[str]] = defaultdict(list)
    for node in snapshot.nodes:
        for warning in node.warnings:
            warned[warning].append(node.name)
    for warning, names in warned.items():
        yield f"Left out of {abridged(names)}: {warning}"


def describe_supernode(supernode: pb.Supernode) -> str:
    tier = f"tier {supernode.tier.number}, {supernode.tier.name}".removesuffix(", ")
    health = _health(supernode.healthy, supernode.total)
    return f"{supernode.name} ({tier}): {health}{_closure(supernode)}"


def _closure(supernode: pb.Supernode) -> str:
    if not supernode.HasField("closure"):
        return ""
    since, reason = supernode.closure.close_time.ToDatetime(), supernode.closure.reason
    return f" [closed since {since:%Y-%m-%d %H:%M} UTC{': ' * bool(reason)}{reason}]"


def abridged(names: Iterable[str]) -> str:
    """Ranges that fit a line or two, even of names that have nothing in common."""
    ranges = compress(names)
    return ",".join(ranges[:_MOST_RANGES]) + ",..." * (len(ranges) > _MOST_RANGES)


def _heading(tree: pb.Tree) -> Iterator[str]:
    source = f" (from {tree.source})" if tree.source else ""
    yield f"Tree {tree.name}{source}" + f" [stale: {tree.stale_reason}]" * tree.stale
    yield from (f"  problem: {problem}" for problem in tree.problems)


def _branches(
    supernodes: Mapping[str, pb.Supernode],
    nodes: Mapping[str, pb.Node],
    detail: Detail,
    min_tier: int,
) -> Iterator[str]:
    children = {child for each in supernodes.values() for child in each.children}
    stack = [(name, "  ") for name in sorted(supernodes.keys() - children, reverse=True)]
    while stack:
        name, indent = stack.pop()
        supernode, inner, label = supernodes[name], indent, f"problem in {name}"
        if supernode.tier.number >= min_tier:
            yield indent + describe_supernode(supernode)
            inner, label = f"{indent}  ", "problem"
        yield from (f"{inner}{label}: {problem}" for problem in supernode.problems)
        yield from (inner + line for line in _members([nodes[n] for n in supernode.nodes], detail))
        stack += ((child, inner) for child in reversed(supernode.children))
    grouped = {name for supernode in supernodes.values() for name in supernode.nodes}
    if outside := [node for name, node in nodes.items() if name not in grouped]:
        yield f"  Outside this tree: {counted(len(outside), 'node')}"
        yield from (f"    {line}" for line in _members(outside, detail))


def _members(nodes: Sequence[pb.Node], detail: Detail) -> Iterator[str]:
    if detail is Detail.NONE:
        return
    if detail is Detail.RANGES:
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for node in nodes:
            alike[_trouble(node)].append(node.name)
        yield from (abridged(names) + marks for marks, names in sorted(alike.items()))
        return
    for node in nodes:
        yield _node(node)
        if detail is Detail.ZONES:
            for zone in node.numa.zones:
                amounts = (
                    f"{format_amount(name, zone.available.get(name, 0))}/"
                    f"{format_amount(name, amount)} {name}"
                    for name, amount in sorted(zone.allocatable.items())
                )
                yield f"  {zone.name}: {', '.join(amounts)} available"


def _sum(nodes: Sequence[pb.Node]) -> pb.Capacity:
    amounts: Counter[str] = Counter()
    for node in nodes:
        amounts.update({name: n for name, n in node.allocatable.items() if _is_device(name)})
    return pb.Capacity(
        nodes=len(nodes), resources={k: min(n, MAX_AMOUNT) for k, n in amounts.items()}
    )


def _is_device(resource: str) -> bool:
    """Kubernetes' own resources have no domain."""
    return "/" in resource


def _health(healthy: pb.Capacity, total: pb.Capacity) -> str:
    devices = (
        f", {format_amount(name, healthy.resources.get(name, 0))}/{format_amount(name, n)} {name}"
        for name, n in sorted(total.resources.items())
        if n and _is_device(name)
    )
    return f"{healthy.nodes}/{total.nodes} nodes{''.join(devices)} healthy"


def _trouble(node: pb.Node) -> str:
    barred = " [closed]" if node.closed else " [cordoned]" * node.unschedulable
    return " [not ready]" * (not node.ready) + barred


def _node(node: pb.Node) -> str:
    marks = _trouble(node)
    if node.numa.zones:
        marks += f" [{len(node.numa.zones)} NUMA zones, {node.numa.policy}]"
    if node.cards:
        marks += f" [{len(node.cards)} shared GPUs]"
    offered = {name: n for name, n in node.allocatable.items() if n and name != PODS}
    return f"{node.name}: {describe_resources(offered)}{marks}"
