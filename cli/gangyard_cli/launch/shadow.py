"""What `up --shadow` checks before it starts, and the settings that it judges by."""

from msgspec.structs import replace

from gangyard.kube.client import Kube
from gangyard.manifests import ManifestError
from gangyard.model.settings import Settings
from gangyard_admission.shell.shadow.sight import require_sight
from gangyard_cli import terminal
from gangyard_cli.inputs import load_settings
from gangyard_cli.launch.plan import Plan
from gangyard_cli.migration.peer_configuration import find_configurations, settings_of


async def prepare(kube: Kube, plan: Plan, given: Settings) -> Settings:
    await require_sight(kube)
    if plan.config:
        return _without_outputs(given)
    settings = load_settings(None, plan.fair_sharing, fallback=await _peers_settings(kube))
    return replace(settings, separates_tenants=given.separates_tenants)


async def _peers_settings(kube: Kube) -> Settings:
    found = await find_configurations(kube)
    sources = [f"{each.peer}'s ConfigMap {each.namespace}/{each.name}" for each in found]
    try:
        settings, without_effect = settings_of(found)
    except ManifestError as error:
        terminal.warn([*str(error).splitlines(), "judging by default settings; give --config"])
        return Settings()
    terminal.warn(without_effect)
    if sources:
        terminal.note(f"judging by {' and '.join(sources)}")
    else:
        terminal.warn(
            [
                "no ConfigMap of Kueue or Volcano can be read, so fair sharing and all else are as "
                "by default; give the peer's configuration with --config"
            ]
        )
    return settings


def _without_outputs(settings: Settings) -> Settings:
    """So that the file which is meant for the takeover can be tried as it is."""
    topology = replace(settings.topology, hypernode_trees=None, labelled_trees=None)
    parts = {"kafka": settings.kafka is not None, "topology.outputs": topology != settings.topology}
    terminal.warn(f"{name} has no effect with --shadow" for name, is_set in parts.items() if is_set)
    return replace(settings, kafka=None, topology=topology)
