"""A start's part in a takeover: it parks what a stopped peer has left, and names the way back."""

import asyncio
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from gangyard.errors import GangyardError, PreconditionError
from gangyard.kube.client import Kube
from gangyard.kube.crds.peers import (
    PEERS,
    held_lease,
    running_deployment,
    webhook_configurations,
    webhooks_of,
)
from gangyard_cli import terminal
from gangyard_cli.launch.plan import Plan

log = structlog.get_logger()

CHECK_SECONDS = 60.0


async def park_leftovers(kube: Kube, plan: Plan) -> None:
    """The peers must be known to have stopped. Their CRDs alone are in nobody's way."""
    configurations = await webhook_configurations(kube)
    names = [p.name for p in PEERS if any(webhooks_of(p, each) for each in configurations)]
    if not names:
        return
    from gangyard_cli.migration.peer_configuration import find_configurations
    from gangyard_cli.migration.steps import carry_out
    from gangyard_cli.migration.takeover import plan_takeover, require_takeover_rights

    peers = " and ".join(names)
    cause = f"the webhooks of {peers} are still registered, and would refuse or change our work"
    if not plan.install:
        raise PreconditionError(f"{cause}: run `gangyard takeover`, or add --install")
    try:
        await require_takeover_rights(kube)
    except PreconditionError as error:
        remedy = "run `gangyard takeover` as the cluster's administrator"
        raise PreconditionError(f"{cause}: {remedy}") from error
    steps = await plan_takeover(kube)
    terminal.note(f"Taking over from {peers}. To go back: {undo_command(plan.kubeconfig)}")
    await carry_out(steps)
    found = () if plan.config else await find_configurations(kube)
    for configuration in (each for each in found if each.peer in names):
        first, *rest = configuration.advice()
        terminal.warn([first])
        for line in rest:
            terminal.note(line)


@contextmanager
def watching_for_peers(kube: Kube) -> Iterator[None]:
    """It only logs: anyone who may create a Deployment could give it a peer's labels."""

    async def watch() -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for peer in PEERS:
                with suppress(GangyardError):
                    sign = await running_deployment(kube, peer) or await held_lease(kube, peer)
                    if sign:
                        remedy = "run `gangyard takeover` again"
                        log.error("a second scheduler runs", peer=peer.name, sign=sign, fix=remedy)

    task = asyncio.create_task(watch())
    try:
        yield
    finally:
        task.cancel()


def undo_command(kubeconfig: Path | None) -> str:
    file = shlex.quote(str(kubeconfig.absolute())) if kubeconfig else "FILE"
    return f"gangyard uninstall --kubeconfig {file}"


def tell_what_is_installed(kubeconfig: Path) -> None:
    terminal.note(
        "Installed in the cluster: the CRDs that it lacked, the mutating and validating webhook "
        "configurations `gangyard`, and Leases and ConfigMaps `gangyard-*` in kube-system."
    )
    terminal.note("They outlast this process, and while it is down, new queued jobs are refused.")
    terminal.note(f"To undo this, stop it and run: {undo_command(kubeconfig)}")
