"""The supernode trees, as an outline."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangyard.model.resources import PODS, describe_resources
from gangyard.topology.v1 import topology_pb2 as pb


def outline(snapshot: pb.Update) -> Iterator[str]:
    nodes = {node.name: node for node in snapshot.nodes}
    yield f"Cluster: {_total(list(nodes.values()))}"
    for tree in snapshot.trees:
        supernodes = {each.name: each for each in snapshot.supernodes if each.tree == tree.name}
        children = {child for each in supernodes.values() for child in each.children}
        yield f"Tree {tree.name}"
        for name in sorted(supernodes.keys() - children):
            yield from _branch(supernodes[name], supernodes, nodes, "  ")
    grouped = {name for supernode in snapshot.supernodes for name in supernode.nodes}
    if loose := sorted(nodes.keys() - grouped):
        yield "In no supernode"
        yield from (f"  {_node(nodes[name])}" for name in loose)
    for name, node in sorted(nodes.items()):
        yield from (f"Left out of {name}: {warning}" for warning in node.warnings)


def _branch(
    top: pb.Supernode,
    supernodes: Mapping[str, pb.Supernode],
    nodes: Mapping[str, pb.Node],
    indent: str,
) -> Iterator[str]:
    total = _total([nodes[name] for name in _members(top, supernodes)])
    yield f"{indent}{top.name} (tier {top.tier.number}, {top.tier.name}): {total}"
    for child in top.children:
        yield from _branch(supernodes[child], supernodes, nodes, f"{indent}  ")
    for name in top.nodes:
        yield f"{indent}  {_node(nodes[name])}"


def _members(top: pb.Supernode, supernodes: Mapping[str, pb.Supernode]) -> Iterator[str]:
    yield from top.nodes
    for child in top.children:
        yield from _members(supernodes[child], supernodes)


def _total(nodes: Sequence[pb.Node]) -> str:
    return f"{len(nodes)} node{'s' * (len(nodes) != 1)}, {_capacity(nodes)}"


def _capacity(nodes: Sequence[pb.Node]) -> str:
    amounts: Counter[str] = Counter()
    for node in nodes:
        amounts.update(dict(node.allocatable))
    del amounts[PODS]
    return describe_resources(+amounts)


def _node(node: pb.Node) -> str:
    marks = " [not ready]" * (not node.ready) + " [cordoned]" * node.unschedulable
    if node.numa.zones:
        marks += f" [{len(node.numa.zones)} NUMA zones, {node.numa.policy}]"
    if node.cards:
        marks += f" [{len(node.cards)} shared GPUs]"
    return f"{node.name}: {_capacity([node])}{marks}"
