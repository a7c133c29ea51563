"""TPU Slices and ProvisioningRequests: those in use stay, and the others would only cost."""

from functools import partial

from gangyard.kube.client import Kube
from gangyard.kube.conditions import Conditions
from gangyard.kube.objects import Json
from gangyard.manifests.kinds import KINDS
from gangyard.model.wording import counted, some
from gangyard_admission.shell.kubernetes.collection import controller_of
from gangyard_admission.shell.kubernetes.provisioning.requests import (
    MANAGED_LABEL,
    POD_TEMPLATE,
    REQUEST,
)
from gangyard_admission.shell.kubernetes.tpu.objects import SLICE, read_slice
from gangyard_cli.migration.bodies import uid_of
from gangyard_cli.migration.sweep import Sweep, listed
from gangyard_cli.migration.uninstall.plan import Plan


async def plan_slices(plan: Plan) -> None:
    def is_ours(in_use: bool, body: Json) -> bool:
        found = read_slice(body)
        return found.ours and not found.terminating and bool(found.user) == in_use

    idle, used = (Sweep(plan.kube, SLICE, partial(is_ours, in_use)) for in_use in (False, True))
    plan.add(await idle.titles(), "idle TPU Slice", "delete {}", idle.delete)
    if names := await used.titles():
        plan.notes.append(
            f"Nothing will delete {counted(len(names), 'TPU Slice')} in use: {some(names)}. "
            "Delete each when its job has ended, or its TPUs stay wired together."
        )


async def plan_requests(plan: Plan) -> None:
    """Kueue carries on with them. Otherwise they would bring nodes for jobs that never start."""
    if plan.kueue_returns:
        return
    requests = Sweep(plan.kube, REQUEST, labelSelector=MANAGED_LABEL)
    if not await requests.titles():
        return
    is_idle = partial(_is_for_one_of, await _not_admitted(plan.kube))
    idle, templates = (
        Sweep(plan.kube, kind, is_idle, labelSelector=MANAGED_LABEL)
        for kind in (REQUEST, POD_TEMPLATE)
    )

    async def delete() -> None:
        await templates.delete()  # First, so that a second run still finds what leads to them.
        await idle.delete()

    plan.add(await idle.titles(), "ProvisioningRequest", "delete {} of jobs that wait", delete)


async def _not_admitted(kube: Kube) -> set[str]:
    workloads = listed(kube, KINDS["Workload"])
    return {uid_of(w) async for w in workloads if not Conditions.of(w).holds("Admitted")}


def _is_for_one_of(workloads: set[str], body: Json) -> bool:
    owner = controller_of(body["metadata"])
    return owner is not None and owner["uid"] in workloads
