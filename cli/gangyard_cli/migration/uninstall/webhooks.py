"""Our webhook configurations. Nothing answers them, so they refuse whatever they match."""

from gangyard.kube.client import Kube
from gangyard.kube.objects import Json, find, revise
from gangyard.manifests.kinds import Kind
from gangyard_admission.shell.webhook.configurations import PODS, route_of
from gangyard_admission.shell.webhook.registration import MUTATING, VALIDATING, configuration_path
from gangyard_cli.migration.steps import Step
from gangyard_cli.migration.sweep import Sweep
from gangyard_cli.migration.uninstall.plan import Plan


async def find_ours(kube: Kube) -> list[Json]:
    found = [await find(kube, configuration_path(kind)) for kind in (MUTATING, VALIDATING)]
    return list(filter(None, found))


async def plan_narrowing(plan: Plan) -> None:
    """They go on refusing new queued work until the end, and let the other steps' writes pass."""

    async def narrow() -> None:
        for kind in (MUTATING, VALIDATING):
            await revise(plan.kube, configuration_path(kind), _narrowed)

    if any(map(_narrowed, await find_ours(plan.kube))):
        plan.steps.append(Step("have Gangyard's webhooks refuse only new queued work", narrow))


async def plan_removal(plan: Plan) -> None:
    for body in await find_ours(plan.kube):
        kind = Kind(body["kind"], body["apiVersion"], f"{body['kind'].lower()}s")
        name = body["metadata"]["name"]
        ours = Sweep(plan.kube, kind, fieldSelector=f"metadata.name={name}")
        plan.steps.append(Step(f"delete the {kind.kind} {name}", ours.delete))


def _narrowed(configuration: Json | None) -> Json | None:
    if configuration is None:
        return None
    webhooks = configuration.get("webhooks", [])
    # Without the one that routes the pods of started jobs, those go to kube-scheduler.
    kept = [
        each | {"rules": [rule | {"operations": ["CREATE"]} for rule in each["rules"]]}
        for each in webhooks
        if configuration["kind"] == MUTATING and route_of(each) != PODS
    ]
    return None if kept == webhooks else configuration | {"webhooks": kept}
