"""The `gangyard` command. See docs/cli.md."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from gangyard.errors import GangyardError
from gangyard_cli import invocation, terminal
from gangyard_cli.commands import (
    certificates,
    completion,
    crds,
    dashboard,
    differences,
    explain,
    export,
    lint,
    maintenance,
    objects,
    preflight,
    services,
    simulate,
    takeover,
    topology,
    uninstall,
    usage,
    workloads,
)

app = typer.Typer(
    name="gangyard",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help keeps examples as they are written, and a user's text out of Rich's markup.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(services.serve, name="serve")
for command in (
    services.up,
    objects.apply,
    objects.get,
    objects.delete,
    workloads.submit,
    workloads.finish,
    workloads.cancel,
    explain.explain,
    topology.topology,
    maintenance.hold,
    maintenance.resume,
    maintenance.drain,
    maintenance.close,
    maintenance.open_,
    dashboard.dashboard,
    usage.usage,
    differences.differences,
    export.export,
    lint.lint,
    simulate.simulate,
    certificates.certificates,
    crds.add_crds,
    preflight.preflight,
    takeover.takeover,
    uninstall.uninstall,
    completion.completion,
):
    # Left to itself, the list of commands cuts each summary short.
    summary = (command.__doc__ or "").partition("\n")[0]
    app.command(command.__name__.rstrip("_").replace("_", "-"), short_help=summary)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gangyard {version('gangyard')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Schedules distributed GPU and TPU jobs, granting quota and nodes in one step.

    -n, and the flags that name a server or credentials, may also come before the command.

    \b
    Examples:
      gangyard get workloads -A
      gangyard --context prod -n research explain pretrain
    """


def complete() -> None:
    """kubectl calls this, as `kubectl_complete-gangyard`."""
    sys.argv.insert(1, invocation.COMPLETE)
    main()


def main() -> None:
    # gRPC's C core would repeat our errors in its own words.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # numpy would start a spinning thread for each core, and we multiply no matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and little garbage. The collector would walk them again and again,
    # and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        invocation.run(typer.main.get_command(app), sys.argv[1:])
    except GangyardError as error:
        terminal.report_failure(error)
        sys.exit(1)
    except OSError as error:  # Such as a full disk behind stdout.
        terminal.note(f"error: {error}")
        sys.exit(1)
    except UnicodeEncodeError as error:
        # Bytes of another encoding in an argument, or a terminal that can't show a name.
        terminal.note(f"error: {error.object!a} can't be written as {error.encoding} text")
        sys.exit(1)
