"""One run of `gangyard preflight`, from its flags to its report."""

from collections.abc import Iterator
from pathlib import Path

from gangyard.errors import GangyardError
from gangyard.kube.client import ApiError, Kube, connect
from gangyard.model.wording import counted
from gangyard_cli import terminal
from gangyard_cli.inputs import Given
from gangyard_cli.migration import peers
from gangyard_cli.migration.preflight.findings import WARNS, Finding, Rule
from gangyard_cli.migration.preflight.surveying import Survey, survey
from gangyard_cli.migration.takeover import plan_takeover
from gangyard_cli.views.data import print_data


async def run(kubeconfig: Path, context: str | None, given: Given, output: str | None) -> bool:
    """Prints the report, and returns whether nothing blocks."""
    async with connect(kubeconfig, 0, context) as kube:
        found = await survey(kube, given)
        changes = await _changes(kube, found)
    blockers = sum(each.blocks for each in found.findings)
    warnings = len(found.findings) - blockers
    if output:
        data = {
            "changes": changes,
            "adopted": found.adopted._asdict(),
            "findings": [each.as_data() for each in found.findings],
            "notChecked": found.not_checked,
            "blockers": blockers,
            "warnings": warnings,
        }
        print_data(data, output)
    else:
        terminal.say_all(_lines(changes, found))
        terminal.say(f"{counted(blockers, 'blocker')}, {counted(warnings, 'warning')}")
    return not blockers


async def _changes(kube: Kube, found: Survey) -> list[str] | None:
    try:
        for each in await peers.installed_peers(kube):
            found.findings.extend(_hindrances(each))
        return [step.sentence for step in await plan_takeover(kube)]
    except (GangyardError, ApiError) as error:
        found.not_checked.append(f"what a takeover would change: {error}")
        return None


def _hindrances(installation: peers.Installation) -> Iterator[Finding]:
    name, rule = installation.peer.name, Rule.PEER_INSTALLATION
    for keeper in installation.keepers:
        cause = f"{keeper} manages {name}, and would undo the takeover"
        yield Finding(WARNS, rule, cause, f"suspend its care of {name} first")
    if installation.webhook_configurations and not installation.deployments:
        cause = f"{name} has webhooks, but no Deployment that a takeover could stop"
        yield Finding(WARNS, rule, cause, "if it runs elsewhere, stop it yourself first")


def _lines(changes: list[str] | None, found: Survey) -> Iterator[str]:
    if changes:
        yield "A takeover would:"
        yield from (f"  {number}. {change}" for number, change in enumerate(changes, 1))
    elif changes is not None:
        yield "A takeover would change nothing of Kueue's or Volcano's."
    running, waiting, gated = found.adopted
    yield f"Gangyard would adopt {running:,} running, {waiting:,} waiting and {gated:,} gated jobs."
    yield ""
    for each in found.findings:
        yield from each.lines()
    yield from (f"not checked: {what}" for what in found.not_checked)
