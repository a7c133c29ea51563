"""Makes trees of the cluster's nodes out of what sources have answered."""

from collections.abc import Collection, Iterable, Mapping, Set

from msgspec.structs import replace

from gangyard.manifests.tree_sources import discovery, slurm
from gangyard.model.fabric import Fabric, SwitchTree, fold_fabric
from gangyard.model.topology import Declaration, DeclaredTree, Member, TreeRequest
from gangyard.model.topology_settings import Discovery, LabelSource, SlurmSource, UfmSource
from gangyard.model.wording import some
from gangyard_topology.shell.sources.host_names import match_hosts

Labels = Collection[Mapping[str, str]]  # Of each node.

_FAULTY = "its type in Volcano's configuration has a fault"
FAULTY_ENTRY = "its entry in Volcano's configuration has a fault"


def label_tree(source: LabelSource, nodes: Labels) -> TreeRequest:
    """One that no node is in is stale: nothing else would tell a misspelt label from no need."""
    levels = set(source.tree.levels)
    if any(levels <= labels.keys() for labels in nodes):
        return TreeRequest(source.tree, source.source)
    unused = [level for level in source.tree.levels if not any(level in each for each in nodes)]
    lacking = f"the label {unused[0]}" if unused else "all of its labels"
    return TreeRequest(source.tree, source.source, stale=f"no node has {lacking}")


def discovered_trees(answer: Discovery | None, nodes: Labels) -> list[TreeRequest]:
    """All but that of a UFM that can be asked. If there is none at all, an empty one says why."""
    answered, answer = answer is not None, answer or Discovery()
    whole = FAULTY_ENTRY if discovery.LABEL_ENTRY in answer.faulty else ""
    found = [
        marked(label_tree(each, nodes), _FAULTY if each.tree.name in answer.faulty else whole)
        for each in answer.labels
    ]
    if discovery.UFM_ENTRY in answer.faulty and not answer.ufm:
        found.append(TreeRequest(DeclaredTree("ufm"), f"{discovery.SOURCE} ufm", FAULTY_ENTRY))
    if found or answer.ufm:
        return found
    why = "no usable source is enabled"
    return [TreeRequest(DeclaredTree("volcano"), discovery.SOURCE, why, answered=answered)]


def slurm_tree(source: SlurmSource, answer: SwitchTree | None, nodes: Set[str]) -> TreeRequest:
    """Hosts that are no node stay, and are reported as missing members."""
    if answer is None:
        return TreeRequest(DeclaredTree(source.tree), slurm.SOURCE)
    matched = match_hosts(hosts_of(answer), nodes)

    def renamed(declaration: Declaration) -> Declaration:
        members = (
            each if each.supernodes else Member(matched.get(each.name, each.name))
            for each in declaration.members
        )
        return replace(declaration, members=tuple(members))

    declarations = tuple(map(renamed, answer.declarations))
    return TreeRequest(DeclaredTree(source.tree, declarations), slurm.SOURCE, "", answer.problems)


def ufm_tree(source: UfmSource, answer: Fabric | None, nodes: Set[str]) -> TreeRequest:
    """Hosts that are no node are left out: a fabric also has storage and management servers."""
    if answer is None:
        return TreeRequest(DeclaredTree(source.tree), source.source)
    hosts = hosts_of(answer)
    matched = match_hosts(hosts, nodes)
    declarations, problems = fold_fabric(answer, matched)
    stale = "" if matched else no_node_among(hosts)
    shape = DeclaredTree(source.tree, tuple(declarations))
    return TreeRequest(shape, source.source, stale, tuple(problems), answered=True)


def hosts_of(answer: SwitchTree | Fabric) -> set[str]:
    if isinstance(answer, Fabric):
        return {host for hosts in answer.hosts.values() for host in hosts}
    members = (member for each in answer.declarations for member in each.members)
    return {member.name for member in members if not member.supernodes}


def no_node_among(hosts: Iterable[str]) -> str:
    return f"none of its hosts is a node: {some(hosts)}"


def marked(request: TreeRequest, stale: str, problems: tuple[str, ...] = ()) -> TreeRequest:
    return replace(request, stale=stale or request.stale, problems=request.problems + problems)
