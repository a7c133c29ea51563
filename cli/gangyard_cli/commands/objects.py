"""`apply`, `get`, `delete` and `topology`."""

from typing import Annotated

from typer import Argument, Option

from gangyard.errors import InvalidInputError
from gangyard_cli import terminal
from gangyard_cli.addresses import ADMISSION
from gangyard_cli.commands.connection import connect
from gangyard_cli.commands.options import Namespace, Output, RequiredFiles, Server

KindName = Annotated[
    str, Argument(metavar="KIND", help="A kind, its plural or its short name, such as cq.")
]


def apply(files: RequiredFiles, server: Server = ADMISSION, output: Output = None) -> None:
    """Create or update the objects in manifests: all of them or none.

    \b
    Examples:
      gangyard apply -f examples/cluster -f examples/jobs
      kubectl get nodes -o yaml | gangyard apply -f -
    """
    from gangyard.common.v1.common_pb2 import ApplyAction, ManifestFile
    from gangyard_cli.inputs import load_manifests
    from gangyard_cli.views.data import as_data, print_data

    manifests = [
        ManifestFile(name=terminal.printable(file.name), content=file.content)
        for file in load_manifests(files)
    ]
    with connect(server) as client:
        response = client.apply(manifests)
    terminal.warn(response.warnings)
    if not response.objects:
        raise InvalidInputError("the files hold no object to apply")
    if output:
        print_data(as_data(response), output)
        return
    for applied in response.objects:
        action = ApplyAction.Name(applied.action).removeprefix("APPLY_ACTION_").lower()
        reference = applied.object
        terminal.say(f"{_label(reference.kind, reference.namespace, reference.name)} {action}")


def get(
    kind: KindName,
    name: Annotated[str, Argument(metavar="NAME", help="Only this one.", show_default=False)] = "",
    namespace: Namespace = "default",
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", help="Every namespace.")] = False,
    server: Server = ADMISSION,
    output: Output = None,
) -> None:
    """List workloads, queues or other objects.

    \b
    Examples:
      gangyard get workloads -A
      gangyard get clusterqueue research -o yaml
    """
    from gangyard.manifests import find_kind
    from gangyard_cli.views.listings import show

    with connect(server) as client:
        show(client, find_kind(kind), name, "" if everywhere else namespace or "default", output)


def delete(
    kind: KindName,
    name: Annotated[str, Argument(metavar="NAME")],
    namespace: Namespace = "default",
    server: Server = ADMISSION,
    output: Output = None,
) -> None:
    """Delete an object.

    \b
    Example:
      gangyard delete workload pretrain -n research
    """
    from gangyard.manifests import find_kind
    from gangyard_cli.views.data import print_data

    found = find_kind(kind)
    namespace = namespace if found.namespaced else ""
    with connect(server) as client:
        client.delete(found.kind, name, namespace=namespace)
    if output:
        print_data({"kind": found.kind, "namespace": namespace, "name": name}, output)
    else:
        terminal.say(f"{_label(found.kind, namespace, name)} deleted")


def topology(server: Server = ADMISSION, output: Output = None) -> None:
    """Show the nodes and their trees of supernodes.

    Under `gangyard serve`, give the topology service's address as --server.
    """
    from gangyard_cli.views.data import as_data, print_data
    from gangyard_cli.views.topology import outline

    with connect(server) as client:
        snapshot = client.topology()
    if output:
        print_data(as_data(snapshot), output)
    else:
        terminal.say_all(outline(snapshot))


def _label(kind: str, namespace: str, name: str) -> str:
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
