"""One run of `gangyard takeover`: checks, the plan, and what to do next."""

import shlex
from pathlib import Path

from gangyard.errors import GangyardError, PreconditionError
from gangyard.kube.client import Kube, connect
from gangyard.kube.crds.install import missing_crds
from gangyard.kube.crds.peers import PEERS, running_deployment
from gangyard_cli import terminal
from gangyard_cli.inputs import Given
from gangyard_cli.launch.plan import DEFAULT_KUBE_QPS
from gangyard_cli.migration.at_start import undo_command
from gangyard_cli.migration.carrying import carried, configurations_at_start
from gangyard_cli.migration.peers import installed_peers
from gangyard_cli.migration.preflight import blockers
from gangyard_cli.migration.saved import read_saved
from gangyard_cli.migration.steps import carry_out, confirm
from gangyard_cli.migration.takeover import (
    plan_takeover,
    refuse_unstoppable,
    require_takeover_rights,
)


async def take_over(kubeconfig: Path, given: Given, yes: bool, force: bool) -> None:
    async with connect(kubeconfig, DEFAULT_KUBE_QPS) as kube:
        await require_takeover_rights(kube)
        await missing_crds(kube)  # Gangyard could not start on older ones, whatever is forced.
        for peer in PEERS:
            await refuse_unstoppable(kube, peer)
        if steps := await plan_takeover(kube):
            if not await _is_past_return(kube):
                await _check(kube, given, force)
            terminal.warn(
                f"{keeper} manages {each.peer.name}, and will put it back unless it is suspended"
                for each in await installed_peers(kube)
                for keeper in each.keepers
            )
            confirm(steps, yes)
            await carry_out(steps)
            if left := await plan_takeover(kube):
                raise PreconditionError(
                    f"something has undone a step ({left[0].sentence}): suspend the GitOps "
                    "controller or operator that did, and run this again"
                )
        record = await read_saved(kube)
        if not (steps or record):
            terminal.say("Nothing of Kueue or Volcano is left to take over.")
        else:
            terminal.say(
                "The cluster is ready for Gangyard." if steps else "Nothing is left to do."
            )
        start = f"gangyard up --kubeconfig {shlex.quote(str(kubeconfig))} --install"
        terminal.say(f"Next, unless it is installed: install its Helm chart, or run {start}")
        terminal.say_all(
            f"Gangyard will run with {each.title}, unless you give it your own for {each.peer}."
            for each in carried(given, await configurations_at_start(kube, taking=()))
        )
        if record and given.peers:
            terminal.say("Give Gangyard the same --config: this command does not store it.")
        if steps or record:
            terminal.say(f"To go back: {undo_command(kubeconfig)}")


async def _is_past_return(kube: Kube) -> bool:
    """Whether an earlier run has stopped the peers. Refusing now would leave nobody in charge."""
    is_begun = await read_saved(kube) is not None
    return is_begun and not any([await running_deployment(kube, peer) for peer in PEERS])


async def _check(kube: Kube, given: Given, force: bool) -> None:
    try:
        lines = [line for finding in await blockers(kube, given) for line in finding.lines()]
    except GangyardError as error:
        lines = [f"preflight could not finish: {error}"]
    for line in lines:
        terminal.note(line)
    if lines and not force:
        raise PreconditionError("nothing was changed: remove these blockers, or add --force")
