"""The messages of gangyard.topology.v1."""

from collections.abc import AsyncIterable, AsyncIterator

from gangyard.common.v1 import common_pb2
from gangyard.model.selectors import Taint
from gangyard.model.topology import Capacity, Closure, Node, Supernode, Tier, TopologyUpdate, Tree
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard.wire.devices import decode_card, decode_numa, encode_card, encode_numa
from gangyard.wire.unknown import unknown_field


async def decode_updates(parts: AsyncIterable[pb.Update]) -> AsyncIterator[TopologyUpdate]:
    """Joins the parts. An update whose last part never comes is not yielded."""
    whole = pb.Update()
    async for part in parts:
        whole.MergeFrom(part)
        if not part.more:
            update, whole = _decode_update(whole), pb.Update()
            yield update


def close_newer_nodes(update: pb.Update) -> dict[str, str]:
    """What we can't read of a node may rule pods out, so it gets no more. Returns that, by node."""
    closed = {}
    for node in update.nodes if unknown_field(update) else ():
        if field := unknown_field(node):
            node.DiscardUnknownFields()
            node.unschedulable = node.closed = True
            closed[node.name] = field
    return closed


def _decode_update(message: pb.Update) -> TopologyUpdate:
    return TopologyUpdate(
        epoch=message.revision.epoch,
        revision=message.revision.number,
        snapshot=message.snapshot,
        nodes=tuple(map(decode_node, message.nodes)),
        trees=tuple(map(decode_tree, message.trees)),
        supernodes=tuple(map(decode_supernode, message.supernodes)),
        removed_nodes=tuple(message.removed_nodes),
        removed_trees=tuple(message.removed_trees),
        removed_supernodes=tuple((s.tree, s.name) for s in message.removed_supernodes),
    )


def encode_node(node: Node) -> pb.Node:
    return pb.Node(
        name=node.name,
        labels=node.labels,
        allocatable=node.allocatable,
        taints=[common_pb2.Taint(key=t.key, value=t.value, effect=t.effect) for t in node.taints],
        ready=node.ready,
        unschedulable=node.unschedulable,
        numa=encode_numa(node.numa) if node.numa else None,
        cards=map(encode_card, node.cards),
        devices=node.devices,
        warnings=node.warnings,
        closed=node.closed,
    )


def decode_node(message: pb.Node) -> Node:
    return Node(
        name=message.name,
        # Protobuf maps have no order, and the cores' decisions must not vary with it.
        allocatable=dict(sorted(message.allocatable.items())),
        labels=dict(sorted(message.labels.items())),
        taints=tuple(Taint(key=t.key, value=t.value, effect=t.effect) for t in message.taints),
        ready=message.ready,
        unschedulable=message.unschedulable,
        numa=decode_numa(message.numa) if message.HasField("numa") else None,
        cards=tuple(map(decode_card, message.cards)),
        devices=dict(sorted(message.devices.items())),
        warnings=tuple(message.warnings),
        closed=message.closed,
    )


def encode_tree(tree: Tree) -> pb.Tree:
    return pb.Tree(
        name=tree.name,
        tiers=map(_encode_tier, tree.tiers),
        source=tree.source,
        stale=bool(tree.stale),
        stale_reason=tree.stale,
        problems=tree.problems,
    )


def decode_tree(message: pb.Tree) -> Tree:
    tiers = tuple(map(_decode_tier, message.tiers))
    return Tree(message.name, tiers, message.source, message.stale_reason, tuple(message.problems))


def encode_supernode(supernode: Supernode) -> pb.Supernode:
    return pb.Supernode(
        tree=supernode.tree,
        name=supernode.name,
        tier=_encode_tier(supernode.tier),
        nodes=supernode.nodes,
        children=supernode.children,
        total=_encode_capacity(supernode.total),
        healthy=_encode_capacity(supernode.healthy),
        problems=supernode.problems,
        closure=encode_closure(supernode.closure),
    )


def decode_supernode(message: pb.Supernode) -> Supernode:
    return Supernode(
        tree=message.tree,
        name=message.name,
        tier=_decode_tier(message.tier),
        nodes=tuple(message.nodes),
        children=tuple(message.children),
        total=_decode_capacity(message.total),
        healthy=_decode_capacity(message.healthy),
        problems=tuple(message.problems),
        closure=_decode_closure(message.closure) if message.HasField("closure") else None,
    )


def encode_closure(closure: Closure | None) -> pb.Closure | None:
    if closure is None:
        return None
    message = pb.Closure(reason=closure.reason)
    message.close_time.FromMilliseconds(closure.closed_at)
    return message


def _decode_closure(message: pb.Closure) -> Closure:
    return Closure(message.reason, message.close_time.ToMilliseconds())


def _encode_capacity(capacity: Capacity) -> pb.Capacity:
    return pb.Capacity(nodes=capacity.nodes, resources=capacity.resources)


def _decode_capacity(message: pb.Capacity) -> Capacity:
    return Capacity(message.nodes, dict(sorted(message.resources.items())))


def _encode_tier(tier: Tier) -> pb.Tier:
    return pb.Tier(number=tier.number, name=tier.name)


def _decode_tier(message: pb.Tier) -> Tier:
    return Tier(message.number, message.name)
