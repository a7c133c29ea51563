"""`topology`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from gangyard.errors import InvalidInputError, NotFoundError
from gangyard_cli import terminal
from gangyard_cli.commands.target import Target, with_target


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"
    SLURM = "topology.conf"


@with_target
def topology(
    target: Target,
    tree: Annotated[
        str, Option("--tree", metavar="NAME", help="Only this tree.", show_default=False)
    ] = "",
    min_tier: Annotated[
        int, Option("--min-tier", metavar="N", min=0, help="Hide what is below this tier.")
    ] = 0,
    nodes: Annotated[bool, Option("--nodes", help="A line for each node.")] = False,
    numa: Annotated[bool, Option("--numa", help="Each node with its NUMA zones.")] = False,
    common: Annotated[
        list[str] | None,
        Option(
            "--common",
            metavar="NODES",
            help="Show the closest supernode that holds all of these. May be repeated.",
        ),
    ] = None,
    output: Annotated[
        Format | None, Option("--output", "-o", help="Print data, or Slurm's file.")
    ] = None,
) -> None:
    """Show the nodes and their trees of supernodes.

    \b
    Examples:
      gangyard topology --tree network --numa
      gangyard topology --tree network -o topology.conf > topology.conf
      gangyard topology --common 'gpu-a1-[1-2],gpu-a2-1'
    """
    from gangyard_cli.views.data import as_data, print_data
    from gangyard_cli.views.slurm import topology_conf
    from gangyard_cli.views.topology import Detail, only_tree, outline

    if (nodes or numa or min_tier) and (output or common):
        raise InvalidInputError("--nodes, --numa and --min-tier have no effect on -o or --common")
    if (nodes or numa) and min_tier:
        raise InvalidInputError("--min-tier hides the nodes that --nodes and --numa would show")
    if common:
        _show_common(common, tree, target, output)
        return
    with target.connect_to_topology() as client:
        snapshot = client.topology()
    if tree:
        only_tree(snapshot, tree)
    if output is Format.SLURM:
        lines, warnings = topology_conf(snapshot)
        terminal.warn(warnings)
        terminal.say_all(lines)
    elif output:
        print_data(as_data(snapshot), output)
    else:
        detail = Detail.ZONES if numa else Detail.NODES if nodes else Detail.RANGES
        terminal.say_all(outline(snapshot, Detail.NONE if min_tier else detail, min_tier))


def _show_common(lists: list[str], tree: str, target: Target, output: Format | None) -> None:
    from gangyard.manifests.tree_sources.hostlists import expand
    from gangyard_cli.views.data import as_data, print_data
    from gangyard_cli.views.topology import describe_supernode

    if output is Format.SLURM:
        raise InvalidInputError("--common can't be written as topology.conf")
    names = [name for text in lists for name in expand(text)]
    with target.connect_to_topology() as client:
        found = client.common_supernodes(names, tree=tree)
    if output:
        print_data(as_data(found), output)
    elif found.supernodes:
        terminal.say_all(f"{each.tree}: {describe_supernode(each)}" for each in found.supernodes)
    else:
        where = f"tree {tree}" if tree else "any tree"
        raise NotFoundError(f"no supernode of {where} holds all of these nodes")
