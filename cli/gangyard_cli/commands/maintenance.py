"""`hold`, `resume` and `drain` for queues, and `close` and `open` for supernodes."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gangyard.errors import InvalidInputError, PreconditionError
from gangyard.model.wording import counted, some
from gangyard_cli import terminal
from gangyard_cli.commands.options import Format, Namespace, Output
from gangyard_cli.commands.target import Target, with_target

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from gangyard.admission.v1.maintenance_pb2 import Occupant
    from gangyard.common.v1.common_pb2 import ObjectReference
    from gangyard.topology.v1.topology_pb2 import SupernodeReference

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0

Queue = Annotated[
    list[str],
    Argument(
        metavar="QUEUE",
        help="NAME, KIND NAME or KIND/NAME, of a ClusterQueue, LocalQueue or Volcano queue.",
    ),
]
Supernode = Annotated[str, Argument(metavar="SUPERNODE", help="As `gangyard topology` names it.")]
Tree = Annotated[
    str,
    Option("--tree", metavar="NAME", help="Its tree, if several have one.", show_default=False),
]
DryRun = Annotated[bool, Option("--dry-run", help="Change nothing, and list what is there.")]
Wait = Annotated[bool, Option("--wait", help="Return once all that is listed has stopped.")]
Timeout = Annotated[
    int | None, Option("--timeout", metavar="SECONDS", min=1, help="Fail if --wait takes longer.")
]


@with_target
def hold(target: Target, queue: Queue, namespace: Namespace = None, output: Output = None) -> None:
    """Stop a queue from admitting. What runs goes on.

    \b
    Examples:
      gangyard hold clusterqueue research
      gangyard hold lq/main -n vision
    """
    kind, name = _kind_and_name(queue)
    with target.connect(changes=True) as client:
        held = client.hold_queue(name, kind=kind, namespace=target.namespace(namespace))
    _show(held, output, f"{_queue(held.queue)} {'held' if held.changed else 'is held already'}")


@with_target
def resume(
    target: Target, queue: Queue, namespace: Namespace = None, output: Output = None
) -> None:
    """Let a queue that was held or drained admit again.

    \b
    Examples:
      gangyard resume research
      gangyard resume lq/main -n vision
    """
    kind, name = _kind_and_name(queue)
    with target.connect(changes=True) as client:
        done = client.resume_queue(name, kind=kind, namespace=target.namespace(namespace))
    _show(done, output, f"{_queue(done.queue)} {'resumed' if done.changed else 'was not held'}")
    terminal.warn(done.warnings)


@with_target
def drain(
    target: Target,
    queue: Queue,
    namespace: Namespace = None,
    dry_run: DryRun = False,
    wait: Wait = False,
    timeout: Timeout = None,
    output: Output = None,
) -> None:
    """Hold a queue and evict its workloads. They run again after `resume`.

    \b
    Examples:
      gangyard drain clusterqueue/research --dry-run
      gangyard drain research --wait --timeout 600
    """
    kind, name = _kind_and_name(queue)
    _check_waiting(dry_run, wait, timeout)
    within = target.namespace(namespace)
    with target.connect(changes=not dry_run) as client:
        done = client.drain_queue(name, kind=kind, namespace=within, dry_run=dry_run)
        outcome = "would be drained" if dry_run else "is held and drains"
        _show(done, output, f"{_queue(done.queue)} {outcome}", *_lines(done.occupants, dry_run))
        if wait:
            kind = done.queue.kind
            _wait(
                done.occupants,
                lambda: (
                    client.drain_queue(name, kind=kind, namespace=within, dry_run=True).occupants
                ),
                timeout,
            )


@with_target
def close(
    target: Target,
    supernode: Supernode,
    tree: Tree = "",
    reason: Annotated[
        str, Option("--reason", metavar="TEXT", help="Shown to users.", show_default=False)
    ] = "",
    drain: Annotated[bool, Option("--drain", help="Evict the gangs that run there.")] = False,
    dry_run: DryRun = False,
    wait: Wait = False,
    timeout: Timeout = None,
    output: Output = None,
) -> None:
    """Close a supernode for maintenance: its nodes take no new pods.

    \b
    Examples:
      gangyard close b1/r2 --reason 'switch firmware'
      gangyard close b1 --tree network --drain --wait
    """
    _check_waiting(dry_run, wait, timeout)
    with target.connect(changes=not dry_run) as client:
        done = client.close_supernode(
            supernode, tree=tree, reason=reason, drain=drain, dry_run=dry_run
        )
        outcome = "is closed already" if not done.changed else "would be " * dry_run + "closed"
        heading = f"{_supernode(done.supernode, done.nodes)} {outcome}"
        _show(done, output, heading, *_lines(done.occupants, dry_run))
        terminal.warn(done.warnings)
        if wait:
            tree = done.supernode.tree
            _wait(
                done.occupants,
                lambda: client.close_supernode(supernode, tree=tree, dry_run=True).occupants,
                timeout,
            )


@with_target
def open_(target: Target, supernode: Supernode, tree: Tree = "", output: Output = None) -> None:
    """Open a closed supernode. Nodes that were cordoned before stay so.

    \b
    Examples:
      gangyard open b1/r2
      gangyard open b1 --tree network
    """
    with target.connect(changes=True) as client:
        done = client.open_supernode(supernode, tree=tree)
    outcome = "opened" if done.changed else "was not closed"
    _show(done, output, f"{_supernode(done.supernode, done.nodes)} {outcome}")
    terminal.warn(done.warnings)


def _kind_and_name(words: list[str]) -> tuple[str, str]:
    *kinds, name = parts = [part for word in words for part in word.split("/")]
    if len(kinds) > 1 or not all(parts) or (len(words) > 1 and not _is_kind(words[0])):
        raise InvalidInputError(
            "name one queue, as NAME, KIND NAME or KIND/NAME, and its namespace with -n"
        )
    return "".join(kinds), name


def _is_kind(word: str) -> bool:
    from gangyard.manifests.kinds import find_kind

    try:
        find_kind(word)
    except InvalidInputError:
        return False
    return True


def _check_waiting(dry_run: bool, wait: bool, timeout: int | None) -> None:
    if dry_run and wait:
        raise InvalidInputError("--dry-run starts nothing that --wait could wait for")
    if timeout and not wait:
        raise InvalidInputError("--timeout has no effect without --wait")


def _wait(
    occupants: Sequence["Occupant"], look: Callable[[], Sequence["Occupant"]], timeout: int | None
) -> None:
    """Asks by dry runs, which can't undo a `resume` or an `open` that comes meanwhile."""
    started, pause = time.monotonic(), _FIRST_POLL_SECONDS
    awaited = {(each.uid, each.attempt) for each in occupants}
    while left := [each for each in look() if (each.uid, each.attempt) in awaited]:
        if timeout and time.monotonic() - started >= timeout:
            names = some(f"{each.namespace}/{each.name}" for each in left)
            raise PreconditionError(f"not stopped after {terminal.duration(timeout)}: {names}")
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
    terminal.note(f"all stopped after {terminal.duration(time.monotonic() - started)}")


def _lines(occupants: Sequence["Occupant"], dry_run: bool) -> list[str]:
    verb = "would evict" if dry_run else "evicting"
    return [
        f"  {verb if each.evicted else 'leaving'} {each.namespace}/{each.name} "
        f"({counted(each.pods, 'pod')}){'' if each.evicted else ' to run on'}"
        for each in occupants
    ] or ["  nothing runs there"]


def _show(response: "Message", output: Format | None, *lines: str) -> None:
    if output:
        from gangyard_cli.views.data import as_data, print_data

        print_data(as_data(response), output)
    else:
        terminal.say_all(lines)


def _queue(queue: "ObjectReference") -> str:
    return f"{queue.kind} {queue.namespace}{'/' * bool(queue.namespace)}{queue.name}"


def _supernode(supernode: "SupernodeReference", nodes: int) -> str:
    return f"Supernode {supernode.name} of tree {supernode.tree} ({counted(nodes, 'node')})"
