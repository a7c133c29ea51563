"""`submit`, `finish` and `cancel`."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from gangyard.errors import GangyardError, InvalidInputError
from gangyard_cli import terminal
from gangyard_cli.commands.options import Files, Format, Namespace, Output
from gangyard_cli.commands.target import Target, with_target

if TYPE_CHECKING:
    from gangyard.admission.v1.admission_pb2 import PreviewWorkloadsResponse
    from gangyard.client import Workload

Names = Annotated[
    list[str], Argument(metavar="NAME...", help="Of workloads, or of jobs as NAME or KIND/NAME.")
]
Message = Annotated[str, Option("--message", metavar="TEXT", help="Kept with the outcome.")]

_BESIDE_FILES = ("files", "dry_run", "namespace", "output", *(each.name for each in fields(Target)))


@with_target
def submit(
    target: Target,
    call: Context,
    name: Annotated[
        str, Argument(metavar="NAME", help="The workload's name.", show_default=False)
    ] = "",
    queue: Annotated[
        str,
        Option(
            "--queue",
            "-q",
            metavar="NAME",
            help="A LocalQueue. Without --volcano-queue, the default is `default`.",
            show_default=False,
        ),
    ] = "",
    volcano_queue: Annotated[
        str,
        Option(
            metavar="NAME",
            help="A Volcano Queue, or namespace/NAME for a NamespaceQueue.",
            show_default=False,
        ),
    ] = "",
    unpreemptable: Annotated[
        bool, Option("--not-preemptable", help="In a Volcano queue, others may not evict it.")
    ] = False,
    interruptible: Annotated[
        bool, Option("--interruptible", help="Use booked room, and be evicted when it is needed.")
    ] = False,
    pods: Annotated[int, Option(metavar="N", help="The gang's size.")] = 1,
    max_pods: Annotated[
        int | None, Option(metavar="N", help="Start with --pods, and grow into free room up to N.")
    ] = None,
    gpus: Annotated[int | None, Option(metavar="N", help="nvidia.com/gpu for each pod.")] = None,
    cpu: Annotated[str | None, Option(metavar="QUANTITY", help="For each pod.")] = None,
    memory: Annotated[str | None, Option(metavar="QUANTITY", help="For each pod.")] = None,
    request: Annotated[
        list[str] | None,
        Option(metavar="RESOURCE=QUANTITY", help="Another resource for each pod. May be repeated."),
    ] = None,
    node_selector: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A label that nodes must have. May be repeated."),
    ] = None,
    required_tier: Annotated[
        str | None, Option(metavar="TIER", help="Keep the pods in one domain: a name or a number.")
    ] = None,
    preferred_tier: Annotated[
        str | None, Option(metavar="TIER", help="The same, but only where there is room.")
    ] = None,
    slices: Annotated[
        list[str] | None,
        Option(
            "--slice",
            metavar="TIER=SIZE",
            help="Keep each run of SIZE ranks in one domain. May be repeated, widest first.",
        ),
    ] = None,
    avoid: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Keep away from the workloads with all these labels."),
    ] = None,
    avoid_tier: Annotated[
        str | None, Option(metavar="TIER", help="The domains that --avoid may not share.")
    ] = None,
    priority: Annotated[int | None, Option(metavar="N", help="Higher goes first.")] = None,
    priority_class: Annotated[
        str, Option(metavar="NAME", help="A WorkloadPriorityClass.", show_default=False)
    ] = "",
    max_run_seconds: Annotated[
        int | None, Option(metavar="N", help="The longest that it may stay admitted.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Its own label. May be repeated.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Return only once it is admitted.")] = False,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="When --wait gives up. It stays queued.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only say whether and where it would start, evicting whom.")
    ] = False,
    files: Files = None,
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """Queue a gang of identical pods. For anything more, apply a Job or a Workload.

    \b
    Examples:
      gangyard submit train -n research -q gpus --pods 2 --gpus 8 --required-tier 1 --wait
      gangyard submit --dry-run -f job.yaml
    """
    from gangyard.client import avoidance, pod_set, submission

    if files:
        _preview_files(call, files, target, namespace, output)
        return
    if not name:
        raise InvalidInputError("give the workload's NAME or, with --dry-run, manifests with -f")
    if dry_run and wait:
        raise InvalidInputError("--dry-run queues nothing to --wait for")
    if timeout is not None and not wait:
        raise InvalidInputError("--timeout needs --wait")
    if timeout is not None and not 0 < timeout < math.inf:
        raise InvalidInputError(f"--timeout: must be above 0, not {timeout:g}")
    if bool(avoid) != (avoid_tier is not None):
        raise InvalidInputError("--avoid and --avoid-tier need each other")
    gang = pod_set(
        pods,
        max_count=max_pods,
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        requests=_pairs("--request", request),
        node_selector=_pairs("--node-selector", node_selector),
        required_tier=required_tier and _tier(required_tier),
        preferred_tier=preferred_tier and _tier(preferred_tier),
        slices=map(_slice, slices or ()),
    )
    asked = submission(
        name,
        gang,
        queue=queue,
        volcano_queue=volcano_queue,
        preemptable=not unpreemptable,
        interruptible=interruptible,
        priority=priority,
        priority_class=priority_class,
        max_run_seconds=max_run_seconds,
        labels=_pairs("--label", label),
        avoid=[avoidance(_pairs("--avoid", avoid), _tier(avoid_tier or ""))] if avoid else (),
    )
    with target.connect(changes=not dry_run) as client:
        asked.namespace = namespace = target.namespace(namespace)
        if dry_run:
            _show_previews(client.preview(asked), output)
            return
        response = client.submit(asked)
        workload = response.workload
        terminal.warn(response.warnings)
        if not response.created:
            terminal.note(f"Workload {workload.namespace}/{name} was already submitted.")
        if wait:
            try:
                workload = client.wait_until_admitted(name, namespace=namespace, timeout=timeout)
            except TimeoutError as error:
                raise GangyardError(f"{error}; `gangyard explain` says why") from None
    _show(workload, output)


@with_target
def finish(
    target: Target,
    names: Names,
    failed: Annotated[bool, Option("--failed", help="End them as failed.")] = False,
    message: Message = "",
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """End workloads that have done their work, and free what they hold.

    \b
    Example:
      gangyard finish train -n research --failed --message 'loss is NaN'
    """
    from gangyard.client import Result

    result = Result.RESULT_FAILED if failed else Result.RESULT_SUCCEEDED
    with target.connect(changes=True) as client:
        chosen = target.namespace(namespace)
        _end(
            names, partial(client.finish, namespace=chosen, result=result, message=message), output
        )


@with_target
def cancel(
    target: Target,
    names: Names,
    message: Message = "",
    namespace: Namespace = None,
    output: Output = None,
) -> None:
    """End workloads as cancelled, whether they wait or run.

    \b
    Examples:
      gangyard cancel pretrain job/sweep -n research
      gangyard get workloads -n research --state waiting -o name | xargs gangyard cancel -n research
    """
    with target.connect(changes=True) as client:
        chosen = target.namespace(namespace)
        _end(names, partial(client.cancel, namespace=chosen, message=message), output)


def _end(names: list[str], end: Callable[[str], "Workload"], output: Format | None) -> None:
    from gangyard_cli.commands.several import for_each
    from gangyard_cli.naming import workload_name
    from gangyard_cli.views.data import as_data

    def end_one(name: str) -> object:
        workload = end(name)
        if not output:
            _show(workload, None)
        return as_data(workload)

    for_each(list(dict.fromkeys(map(workload_name, names))), end_one, output)


def _show(workload: "Workload", output: Format | None) -> None:
    from gangyard_cli.views.data import as_data, print_data
    from gangyard_cli.views.workloads import describe

    if output:
        print_data(as_data(workload), output)
    else:
        terminal.say_all(describe(workload))


def _preview_files(
    call: Context, files: list[Path], target: Target, namespace: str | None, output: Format | None
) -> None:
    from gangyard_cli.inputs import load_manifests
    from gangyard_cli.namespacing import in_namespace

    if not call.params["dry_run"]:
        raise InvalidInputError("-f needs --dry-run; `gangyard apply -f` submits manifests")
    for each in call.command.params:
        source = call.get_parameter_source(each.name or "")
        if source and source.name == "COMMANDLINE" and each.name not in _BESIDE_FILES:
            given = "NAME" if each.name == "name" else each.opts[0]
            raise InvalidInputError(f"{given} can't be used with -f, which describes the jobs")
    loaded = load_manifests(files)
    with target.connect() as client:
        manifests = in_namespace(loaded, target.namespace(namespace), bool(namespace))
        _show_previews(client.preview(files=manifests), output)


def _show_previews(response: "PreviewWorkloadsResponse", output: Format | None) -> None:
    from gangyard_cli.views.data import as_data, print_data
    from gangyard_cli.views.previews import show_previews

    terminal.warn(response.warnings)
    if not response.previews:
        raise InvalidInputError("the files hold no job to preview")
    if output:
        print_data(as_data(response), output)
    else:
        show_previews(response.previews)


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InvalidInputError(f"{flag}: {text!r} is not KEY=VALUE")
        if pairs.setdefault(key, value) != value:
            raise InvalidInputError(f"{flag}: {key!r} is given twice")
    return pairs


def _tier(text: str) -> str | int:
    return int(text) if text.isdecimal() and len(text) < 20 else text


def _slice(text: str) -> tuple[str | int, int]:
    tier, _, size = text.rpartition("=")
    if not (tier and size.isdecimal() and len(size) < 20):
        raise InvalidInputError(f"--slice: {text!r} is not TIER=SIZE, such as example.com/rack=4")
    return _tier(tier), int(size)
