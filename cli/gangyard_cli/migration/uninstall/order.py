"""The order of an uninstall.

New queued work is refused from the first step until the peer's webhooks are back. The peer starts
only once our marks are gone. The Leases go last, so a run that was killed is known as unfinished.
"""

from functools import partial

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube
from gangyard.kube.crds.definitions import OLD_VERSION
from gangyard.kube.crds.peers import KUEUE, VOLCANO
from gangyard.kube.stamps import is_newer
from gangyard_cli import terminal
from gangyard_cli.migration import back_to_kueue, back_to_volcano
from gangyard_cli.migration.restore import plan_hold, plan_restore, returning_peers
from gangyard_cli.migration.steps import Step, carry_out, confirm
from gangyard_cli.migration.uninstall import (
    capacity,
    conversion,
    data,
    holds,
    idle_quota,
    jobs,
    leaders,
    topology,
    unbound,
    webhooks,
)
from gangyard_cli.migration.uninstall.plan import Plan


async def uninstall(kube: Kube, yes: bool) -> None:
    crds, restoring = await conversion.find_crds(kube), await plan_restore(kube)
    configurations = await webhooks.find_ours(kube)
    converted = list(filter(conversion.is_converted_by_us, crds))
    # Kueue's finalizers and gates prove nothing, and must stay where Gangyard never was.
    if not (restoring or configurations or converted or await leaders.find_leases(kube)):
        terminal.say("Gangyard is not installed in this cluster: nothing to do.")
        return
    if any(map(is_newer, (*crds, *configurations))):
        raise PreconditionError(
            "a newer Gangyard installed this, and may have left marks that this release does not "
            "know: uninstall with that release"
        )
    dead = await leaders.require_stopped(kube)
    peers = await returning_peers(kube)
    plan = Plan(kube, KUEUE.name in peers, VOLCANO.name in peers, await plan_hold(kube))
    # Until its conversion is back, nothing can read the objects of such a Kueue.
    in_two_runs = bool(restoring or converted) and any(map(conversion.stores_old_version, crds))
    if in_two_runs and not plan.kueue_returns:
        raise PreconditionError(
            f"Kueue's CRDs store {OLD_VERSION}, which nothing would convert: first apply those of "
            "Kueue 0.16 or later, or install Kueue again"
        )
    await webhooks.plan_narrowing(plan)
    if in_two_runs:
        plan.notes.append(f"All marks on jobs and pods, since the CRDs store {OLD_VERSION}.")
    else:
        conversion.plan_parking(plan, converted)
        await _plan_objects(plan)
    plan.steps += restoring
    await webhooks.plan_removal(plan)

    if plan.notes:
        terminal.say_all(["What will be left:", *(f"- {note}" for note in plan.notes), ""])
    heir = " and ".join(sorted(peers)) or "kube-scheduler alone"
    terminal.say(f"The plan leaves the cluster to {heir}. It stops no pod that runs.")
    leases = Step("delete Gangyard's Leases", partial(leaders.delete_leases, kube))
    confirm(plan.steps if in_two_runs else [*plan.steps, leases], yes)
    async with leaders.leading(kube, dead):
        await carry_out(plan.steps)
    if in_two_runs:
        terminal.say("Once Kueue runs, run this again to finish.")
    else:
        await leases.run()
        terminal.say("Gangyard is uninstalled.")


async def _plan_objects(plan: Plan) -> None:
    """The peers' steps remove the records that the first two read, and need our finalizers."""
    await unbound.plan_unbound(plan)
    await jobs.plan_jobs(plan)
    if plan.volcano_returns:
        plan.steps += await back_to_volcano.plan(plan.kube)
    if plan.kueue_returns:
        await idle_quota.plan_empty_groups(plan)
        await idle_quota.note_endless(plan)
        plan.steps += await back_to_kueue.plan(plan.kube)
    await holds.plan_gates(plan)
    await holds.plan_finalizers(plan)
    await capacity.plan_slices(plan)
    await capacity.plan_requests(plan)
    await topology.plan_hypernodes(plan)
    await topology.plan_tier_labels(plan)
    await topology.note_closures(plan)
    await data.note_config_maps(plan)
