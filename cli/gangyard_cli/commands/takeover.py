"""`takeover`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gangyard_cli.commands.options import KUBECONFIG


def takeover(
    kubeconfig: Annotated[Path, KUBECONFIG],
    config: Annotated[
        Path | None,
        Option("--config", metavar="FILE", help="The configuration that Gangyard will run with."),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Don't ask.")] = False,
    force: Annotated[bool, Option("--force", help="Go on despite preflight's blockers.")] = False,
) -> None:
    """Stop Kueue and Volcano, so that Gangyard can be installed.

    Running jobs keep running, and new queued jobs are refused until Gangyard has started. If it
    is interrupted, run it again. `gangyard uninstall` is the way back.

    \b
    Example:
      gangyard takeover --kubeconfig ~/.kube/config
    """
    import asyncio

    from gangyard_cli.inputs import load_given
    from gangyard_cli.migration.takeover_session import take_over

    asyncio.run(take_over(kubeconfig, load_given(config, False), yes, force))
