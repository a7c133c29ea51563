"""`preflight`."""

from pathlib import Path
from typing import Annotated

from typer import Exit

from gangyard_cli.commands.options import KUBECONFIG, Config, FairSharing, KubeContext, Output


def preflight(
    kubeconfig: Annotated[Path, KUBECONFIG],
    context: KubeContext = None,
    config: Config = None,
    fair_sharing: FairSharing = False,
    output: Output = None,
) -> None:
    """Show what a takeover from Kueue or Volcano would change, and what blocks it.

    It only reads, and exits with 1 if something blocks. Give --config as Gangyard will have it.
    A peer's own configuration applies unless that file has one for the peer.

    \b
    Examples:
      gangyard preflight --kubeconfig ~/.kube/config
      gangyard preflight --kubeconfig ~/.kube/config --config kueue.yaml -o json
    """
    import asyncio

    from gangyard_cli.inputs import load_given
    from gangyard_cli.migration.preflight import session

    given = load_given(config, fair_sharing, False)
    if not asyncio.run(session.run(kubeconfig, context, given, output)):
        raise Exit(1)
