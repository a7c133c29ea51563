"""The order of an uninstall.

New queued work is refused from the first step until the peer's webhooks are back. The peer starts
only once our marks are gone. The Leases go last, so a run that was killed is known as unfinished.
"""

from gangyard.kube.client import Kube
from gangyard_cli import terminal
from gangyard_cli.migration.steps import carry_out, confirm
from gangyard_cli.migration.uninstall import (
    capacity,
    conversion,
    data,
    holds,
    jobs,
    leaders,
    topology,
    unbound,
    webhooks,
)
from gangyard_cli.migration.uninstall.plan import Plan


async def uninstall(kube: Kube, yes: bool) -> None:
    if not await _is_installed(kube):
        terminal.say("Gangyard is not installed in this cluster: nothing to do.")
        return
    dead = await leaders.require_stopped(kube)
    plan = await plan_uninstall(kube)
    if plan.notes:
        terminal.say_all(["What will be left:", *(f"- {note}" for note in plan.notes), ""])
    terminal.say("The plan, which stops no running pod and deletes no queue or job:")
    confirm(plan.steps, yes)
    async with leaders.leading(kube, dead):
        await carry_out(plan.steps)
    await leaders.delete_leases(kube)
    terminal.say("Gangyard is uninstalled.")


async def plan_uninstall(kube: Kube) -> Plan:
    """Only reads."""
    plan = Plan(kube, False, False)
    await webhooks.plan_narrowing(plan)
    conversion.plan_parking(plan, await conversion.find_converted(kube))
    await unbound.plan_unbound(plan)
    await jobs.plan_jobs(plan)
    await holds.plan_gates(plan)
    await holds.plan_finalizers(plan)
    await capacity.plan_slices(plan)
    await capacity.plan_requests(plan)
    await topology.plan_hypernodes(plan)
    await topology.plan_tier_labels(plan)
    await topology.note_closures(plan)
    await data.note_config_maps(plan)
    await webhooks.plan_removal(plan)
    return plan


async def _is_installed(kube: Kube) -> bool:
    """Kueue's finalizers and gates prove nothing, and must stay where Gangyard never was."""
    return bool(
        await leaders.find_leases(kube)
        or await webhooks.find_configurations(kube)
        or await conversion.find_converted(kube)
    )
