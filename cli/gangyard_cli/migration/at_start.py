"""A start's part in a takeover: the peer's configuration, its leftovers, and the way back."""

import asyncio
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
from msgspec.structs import replace

from gangyard.errors import GangyardError, PreconditionError
from gangyard.kube.client import Kube
from gangyard.kube.crds.peers import PEERS, held_lease, peers_with_webhooks, running_deployment
from gangyard.model.selectors import NAMESPACE_NAME_LABEL, Requirement
from gangyard.model.settings import Settings
from gangyard_cli import terminal
from gangyard_cli.inputs import Given
from gangyard_cli.launch.plan import Plan

log = structlog.get_logger()

CHECK_SECONDS = 60.0


async def settings_at_start(kube: Kube, plan: Plan, given: Given) -> Settings:
    """Only reads, so a configuration that can't be read stops a start before it takes over."""
    from gangyard_admission.shell.kubernetes.namespaces import manageable_namespaces
    from gangyard_cli.migration.carrying import configurations_at_start, settings_in_force

    taking = await peers_with_webhooks(kube) if plan.install else []
    found = await configurations_at_start(kube, taking)
    terminal.warn(
        f"found no configuration of {name}, so Gangyard's defaults apply, which may evict work; "
        "give it with --config"
        for name in taking
        if name not in given.peers and all(each.peer != name for each in found)
    )
    settings = settings_in_force(given, found)
    if plan.webhook_service is None:
        return settings
    # The webhook must never hold the pods that serve it, or nothing could bring it back.
    own = ("kube-system", plan.webhook_service.partition("/")[0])
    spared = Requirement(NAMESPACE_NAME_LABEL, "NotIn", own)
    return replace(settings, managed_namespaces=(*manageable_namespaces(settings), spared))


async def park_leftovers(kube: Kube, plan: Plan) -> None:
    """The peers must be known to have stopped. Their CRDs alone are in nobody's way."""
    names = await peers_with_webhooks(kube)
    if not names:
        return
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
