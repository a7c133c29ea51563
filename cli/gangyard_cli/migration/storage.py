"""Stores Kueue's objects in v1beta2, so that they can be read while nobody converts them."""

from functools import partial

from gangyard.kube.client import Kube
from gangyard.kube.crds.definitions import CRDS, OLD_VERSION, STORED_VERSION, Crd
from gangyard.kube.objects import Json, find, revise
from gangyard_cli.migration.peers import CRD, path_to
from gangyard_cli.migration.steps import Step
from gangyard_cli.migration.sweep import Sweep


async def plan_rewrite(kube: Kube) -> list[Step]:
    """The steps need a conversion webhook that answers: Kueue's, or ours."""
    return [
        Step(
            f"store every {crd.kind.kind} as {STORED_VERSION}, since some may be in {OLD_VERSION}",
            partial(_rewrite, kube, crd),
        )
        for crd in CRDS
        if _is_due(await find(kube, path_to(CRD, crd.name)))
    ]


def _is_due(installed: Json | None) -> bool:
    if installed is None or "webhook" not in installed["spec"]["conversion"]:
        return False
    storage = next(each["name"] for each in installed["spec"]["versions"] if each["storage"])
    return storage == STORED_VERSION and OLD_VERSION in installed["status"]["storedVersions"]


async def _rewrite(kube: Kube, crd: Crd) -> None:
    def trimmed(installed: Json | None) -> Json | None:
        if installed is None or not _is_due(installed):
            return None
        return installed | {"status": installed["status"] | {"storedVersions": [STORED_VERSION]}}

    # The API server writes an unchanged object only if it is stored in another version.
    await Sweep(kube, crd.kind, metadata_only=True).patch(lambda _: {})
    await revise(kube, path_to(CRD, crd.name, subresource="status"), trimmed)
