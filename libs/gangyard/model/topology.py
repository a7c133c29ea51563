"""Nodes, and the named trees of supernodes above them."""

from gangyard.model.resources import Resources
from gangyard.model.selectors import Taint
from gangyard.model.value import Value


class Node(Value, frozen=True):
    name: str
    allocatable: Resources
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    unschedulable: bool = False


class LabelTree(Value, frozen=True):
    """Asks for a tree built from node labels, as a Kueue Topology does. Widest level first."""

    name: str
    levels: tuple[str, ...]


class Tier(Value, frozen=True):
    """Lower numbers are closer. Tier 0 is a single node."""

    number: int
    name: str


class Tree(Value, frozen=True):
    """Its tiers are listed closest first."""

    name: str
    tiers: tuple[Tier, ...]


class Supernode(Value, frozen=True):
    """A domain of tier 1 or above. It lists only its direct members, sorted."""

    tree: str
    name: str
    tier: Tier
    nodes: tuple[str, ...] = ()
    children: tuple[str, ...] = ()


class TopologyUpdate(Value, frozen=True):
    """A delta from the revision before or, with `snapshot`, the whole state.

    Revisions count within an epoch; a restarted topology service has a new epoch.
    """

    epoch: int
    revision: int
    snapshot: bool = False
    nodes: tuple[Node, ...] = ()
    trees: tuple[Tree, ...] = ()
    supernodes: tuple[Supernode, ...] = ()
    removed_nodes: tuple[str, ...] = ()
    removed_trees: tuple[str, ...] = ()
    removed_supernodes: tuple[tuple[str, str], ...] = ()  # Tree and name.
