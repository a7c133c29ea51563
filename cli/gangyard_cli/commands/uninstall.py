"""`uninstall`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gangyard_cli.commands.options import KUBECONFIG


def uninstall(
    kubeconfig: Annotated[Path, KUBECONFIG],
    yes: Annotated[bool, Option("--yes", help="Carry out the plan without asking.")] = False,
) -> None:
    """Take Gangyard out of a cluster, and give it back to Kueue or Volcano.

    Queues and jobs stay, and running pods run on. Stop Gangyard first. It shows its plan, and can
    be killed and run again.

    \b
    Example:
      gangyard uninstall --kubeconfig ~/.kube/config
    """
    import asyncio

    asyncio.run(_uninstall(kubeconfig, yes))


async def _uninstall(kubeconfig: Path, yes: bool) -> None:
    from gangyard.kube.client import connect
    from gangyard.runtime.telemetry import configure_logs
    from gangyard_cli.migration.uninstall import order

    configure_logs("warning")
    async with connect(kubeconfig, 0) as kube:
        await order.uninstall(kube, yes)
