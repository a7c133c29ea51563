"""The CRDs whose conversion from v1beta1 names our webhook, which is gone."""

from functools import partial

from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.definitions import CRDS, OLD_VERSION
from gangyard.kube.objects import Json, find, revise
from gangyard.manifests.paths import read
from gangyard_cli.migration.uninstall.plan import Plan

_PATH = partial(api_path, "apiextensions.k8s.io/v1", "customresourcedefinitions", "")


async def find_converted(kube: Kube) -> list[Json]:
    found = []
    for crd in CRDS:
        body = await find(kube, _PATH(crd.name))
        client = read(body, ("spec", "conversion", "webhook", "clientConfig")) or {}
        target = client.get("url") or read(client, ("service", "path")) or ""
        if body and target.endswith(crd.conversion_route):
            found.append(body)
    return found


def stores_old_version(crd: Json) -> bool:
    """As Kueue 0.15 does. Its objects can't be read as v1beta2 until something converts them."""
    return any(each["name"] == OLD_VERSION and each["storage"] for each in crd["spec"]["versions"])


def plan_parking(plan: Plan, converted: list[Json]) -> None:
    """A served version that can't be converted would stall the garbage collector."""
    # Without conversion, an object that is stored as v1beta1 would lose fields at its next write.
    safe = [crd for crd in converted if OLD_VERSION not in crd["status"]["storedVersions"]]

    async def park() -> None:
        for crd in safe:
            await revise(plan.kube, _PATH(crd["metadata"]["name"]), _parked)

    order = f"stop serving {OLD_VERSION} in {{}}, whose conversion Gangyard did"
    plan.add(safe, "CRD", order, park)
    if plan.kueue_returns:
        return
    if safe:
        plan.notes.append(
            "Queues and Workloads stay, and are readable as kueue.x-k8s.io/v1beta2. "
            f"{OLD_VERSION} is served again once Gangyard or Kueue is installed."
        )
    plan.notes += [
        f"The CRD {crd['metadata']['name']} may hold objects stored as {OLD_VERSION}. Those can't "
        "be read until Gangyard or Kueue is installed again."
        for crd in converted
        if crd not in safe
    ]


def _parked(crd: Json | None) -> Json | None:
    if crd is None:
        return None
    versions = [
        each | {"served": False} if each["name"] == OLD_VERSION else each
        for each in crd["spec"]["versions"]
    ]
    return crd | {"spec": crd["spec"] | {"versions": versions, "conversion": {"strategy": "None"}}}
