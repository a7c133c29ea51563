"""The CRDs whose conversion from v1beta1 names our webhook, which is gone."""

from gangyard.kube.client import Kube
from gangyard.kube.crds.definitions import CRDS, OLD_VERSION
from gangyard.kube.objects import Json, find, revise
from gangyard.manifests.paths import read
from gangyard_cli.migration.peers import CRD, path_to
from gangyard_cli.migration.uninstall.plan import Plan


async def find_crds(kube: Kube) -> list[Json]:
    """Those of Kueue's kinds."""
    return list(filter(None, [await find(kube, path_to(CRD, crd.name)) for crd in CRDS]))


def is_converted_by_us(crd: Json) -> bool:
    client = read(crd, ("spec", "conversion", "webhook", "clientConfig")) or {}
    target: str = client.get("url") or read(client, ("service", "path")) or ""
    return target.endswith(tuple(each.conversion_route for each in CRDS))


def stores_old_version(crd: Json) -> bool:
    """As Kueue 0.15 does. Its objects can't be read as v1beta2 until something converts them."""
    stored = next(each["name"] for each in crd["spec"]["versions"] if each["storage"])
    return stored == OLD_VERSION and "webhook" in crd["spec"]["conversion"]


def plan_parking(plan: Plan, converted: list[Json]) -> None:
    """A served version that can't be converted would stall the garbage collector."""
    # Without conversion, an object that is stored as v1beta1 would lose fields at its next write.
    safe = [crd for crd in converted if OLD_VERSION not in crd["status"]["storedVersions"]]

    async def park() -> None:
        for crd in safe:
            await revise(plan.kube, path_to(CRD, crd["metadata"]["name"]), _parked)

    order = f"stop serving {OLD_VERSION} in {{}}, whose conversion Gangyard did"
    order += ", until it is given back to Kueue below" if plan.kueue_returns else ""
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
