"""The ConfigMaps that hold users' data. They stay, and the plan says so."""

from gangyard.manifests.kinds import KINDS
from gangyard.model.wording import some
from gangyard_admission.shell.kubernetes.queues import namespace_history
from gangyard_admission.shell.usage import config_maps
from gangyard_cli.migration.sweep import Sweep
from gangyard_cli.migration.uninstall.plan import Plan
from gangyard_topology.shell import cluster_closures

_PREFIXES = tuple(
    f"{config_maps.NAMESPACE}/{name}"
    for name in (config_maps.PREFIX, namespace_history.NAME, cluster_closures.NAME)
)


async def note_config_maps(plan: Plan) -> None:
    where = f"metadata.namespace={config_maps.NAMESPACE}"
    maps = Sweep(plan.kube, KINDS["ConfigMap"], metadata_only=True, fieldSelector=where)
    if names := [name for name in await maps.titles() if name.startswith(_PREFIXES)]:
        plan.notes.append(
            "The usage ledger, the history of fair sharing and the closures stay for a later "
            f"Gangyard, in the ConfigMaps {some(names)}."
        )
