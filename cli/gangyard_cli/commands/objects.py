"""`apply`, `get` and `delete`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from gangyard.errors import InvalidInputError
from gangyard_cli import terminal
from gangyard_cli.commands.options import Files, Namespace, Output, RequiredFiles
from gangyard_cli.commands.target import Target, with_target

if TYPE_CHECKING:
    from gangyard.client import Client

_OBJECTS = Argument(
    metavar="KIND [NAME]... | KIND/NAME...",
    help="A kind is also known by its plural and its short name, such as cq.",
)
Objects = Annotated[list[str], _OBJECTS]


class Layout(StrEnum):
    JSON = "json"
    YAML = "yaml"
    WIDE = "wide"
    NAME = "name"


class State(StrEnum):
    WAITING = "waiting"
    RESERVED = "reserved"
    ADMITTED = "admitted"
    EVICTING = "evicting"
    FINISHED = "finished"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Order(StrEnum):
    AGE = "age"
    GPUS = "gpus"
    PRIORITY = "priority"


@with_target
def apply(
    target: Target, files: RequiredFiles, namespace: Namespace = None, output: Output = None
) -> None:
    """Create or update the objects in manifests: all of them or none.

    \b
    Examples:
      gangyard apply -f examples/cluster -f examples/jobs
      kubectl get nodes -o yaml | gangyard apply -f -
    """
    from gangyard.common.v1.common_pb2 import ApplyAction
    from gangyard.manifests import parse
    from gangyard.wire.unknown import name_of
    from gangyard_cli.inputs import load_manifests
    from gangyard_cli.namespacing import in_namespace
    from gangyard_cli.views.data import as_data, print_data

    loaded = load_manifests(files)
    with target.connect(
        changes=True, kinds=lambda: (each.body.get("kind") for each in parse(loaded))
    ) as client:
        response = client.apply(in_namespace(loaded, target.namespace(namespace), bool(namespace)))
    terminal.warn(response.warnings)
    if not response.objects:
        raise InvalidInputError("the files hold no object to apply")
    if output:
        print_data(as_data(response), output)
        return
    for applied in response.objects:
        name = name_of(ApplyAction.DESCRIPTOR, applied.action)
        action = name.removeprefix("APPLY_ACTION_").lower()
        reference = applied.object
        terminal.say(f"{_label(reference.kind, reference.namespace, reference.name)} {action}")


@with_target
def get(
    target: Target,
    words: Objects,
    namespace: Namespace = None,
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", help="Every namespace.")] = False,
    selector: Annotated[
        str | None,
        Option("--selector", "-l", metavar="QUERY", help="By label, as in 'team=a,tier in (1,2)'."),
    ] = None,
    queue: Annotated[
        str | None, Option("--queue", "-q", metavar="NAME", help="Workloads of this LocalQueue.")
    ] = None,
    volcano_queue: Annotated[
        str | None, Option(metavar="NAME", help="Workloads of this Volcano queue.")
    ] = None,
    states: Annotated[
        list[State] | None,
        Option("--state", case_sensitive=False, help="Workloads in this state. May be repeated."),
    ] = None,
    sort_by: Annotated[
        Order | None, Option(help="Put the oldest, largest or most urgent workloads first.")
    ] = None,
    output: Annotated[
        Layout | None, Option("--output", "-o", help="Print data, more columns, or only names.")
    ] = None,
    no_headers: Annotated[bool, Option("--no-headers", help="Print only the rows.")] = False,
    watch: Annotated[bool, Option("--watch", "-w", help="Then print each change.")] = False,
    watch_events: Annotated[
        bool, Option("--output-watch-events", help="With --watch: say ADDED, MODIFIED or DELETED.")
    ] = False,
) -> None:
    """List workloads, queues or other objects.

    \b
    Examples:
      gangyard get workloads -A --state admitted --sort-by gpus
      gangyard get workloads -n research -l project=llm --watch
      gangyard get cq
      gangyard get cq/research lq/gpus -n research -o yaml
    """
    from gangyard.manifests.objects import SUBMITTED_KINDS
    from gangyard_cli.naming import read_selector, read_wanted
    from gangyard_cli.views import listings, watching
    from gangyard_cli.views.items import Selection

    wanted, requirements = read_wanted(words), read_selector(selector or "")
    of_workloads = [each.kind.id in SUBMITTED_KINDS for each in wanted]
    if (queue or volcano_queue or states or sort_by) and not all(of_workloads):
        raise InvalidInputError(
            "--queue, --volcano-queue, --state and --sort-by select only among workloads"
        )
    if requirements and wanted[0].names:
        raise InvalidInputError("give names or --selector, not both")
    if watch and (sort_by or (any(of_workloads) and len(wanted) > 1)):
        raise InvalidInputError("--watch follows workloads alone, and in the order of changes")
    if watch_events and (not watch or output is Layout.NAME):
        raise InvalidInputError("--output-watch-events needs --watch, and can't go with -o name")
    style = listings.Style(output, not no_headers)
    with target.connect(kinds=lambda: [each.kind.id for each in wanted]) as client:
        selection = Selection(
            namespace="" if everywhere else target.namespace(namespace),
            selector=requirements,
            queue=queue or "",
            volcano_queue=volcano_queue or "",
            states=states or (),
            sort_by=sort_by or "",
        )
        planned = listings.plan(client, wanted, selection, style)
        if watch:
            watching.watch(client, planned, style, watch_events)
        else:
            listings.show(client, planned, style)


@with_target
def delete(
    target: Target,
    words: Annotated[list[str] | None, _OBJECTS] = None,
    files: Files = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Delete objects.

    \b
    Examples:
      gangyard delete workload pretrain sweep -n research
      gangyard delete lq/gpus cq/research -n research
      gangyard delete -f examples/jobs
    """
    from gangyard.manifests.kinds import Kind
    from gangyard_cli.commands.several import for_each
    from gangyard_cli.naming import read_wanted
    from gangyard_cli.views.listings import settled

    if files:
        if words:
            raise BadParameter("give names or -f, not both")
        _delete_manifests(target, files, namespace, output)
        return
    wanted = read_wanted(words) if words else []
    if not (wanted and wanted[0].names):
        raise BadParameter("give the names to delete, as KIND NAME... or KIND/NAME..., or -f")
    with target.connect(changes=True, kinds=lambda: [each.kind.id for each in wanted]) as client:
        chosen = target.namespace(namespace)

        def delete_one(named: tuple[Kind, str]) -> dict[str, str]:
            kind, name = named
            return _delete(client, kind.id, chosen if kind.namespaced else "", name, output)

        groups = settled(client, wanted, chosen)
        for_each([(each.kind, name) for each in groups for name in each.names], delete_one, output)


def _delete_manifests(
    target: Target, files: list[Path], namespace: str | None, output: str | None
) -> None:
    """Work goes first, and then the rest from last to first, so that users go before the used."""
    from gangyard.manifests import Defaults, parse
    from gangyard.manifests.findings import Findings
    from gangyard.manifests.objects import SUBMITTED_KINDS, identify, ref_of
    from gangyard.manifests.paths import read
    from gangyard_cli.commands.several import for_each
    from gangyard_cli.inputs import load_manifests
    from gangyard_cli.namespacing import fill_namespace

    documents, named = parse(load_manifests(files)), []
    for each in documents:
        if not identify(each.body, Findings(), Defaults(partial=True)):
            terminal.warn([f"{each.start()}: {ref_of(each.body)}: skipped: no built-in kind"])
        elif not read(each.body, ("metadata", "name")):
            terminal.warn([f"{each.start()}: {ref_of(each.body)}: skipped: it has no fixed name"])
        else:
            named.append(each)
    if not named:
        raise InvalidInputError("the files hold no object to delete")
    with target.connect(changes=True, kinds=lambda: [ref_of(e.body).kind for e in named]) as client:
        fill_namespace(named, target.namespace(namespace), bool(namespace))
        refs = dict.fromkeys(ref_of(each.body) for each in reversed(named))
        for_each(
            sorted(refs, key=lambda ref: ref.kind not in SUBMITTED_KINDS),
            lambda ref: _delete(client, ref.kind, ref.namespace, ref.name, output),
            output,
        )


def _delete(
    client: "Client", kind: str, namespace: str, name: str, output: str | None
) -> dict[str, str]:
    client.delete(kind, name, namespace=namespace)
    if not output:
        terminal.say(f"{_label(kind, namespace, name)} deleted")
    return {"kind": kind, "namespace": namespace, "name": name}


def _label(kind: str, namespace: str, name: str) -> str:
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
