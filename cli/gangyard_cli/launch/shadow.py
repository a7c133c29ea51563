"""What `up --shadow` checks before it starts, and the settings that it judges by."""

from msgspec.structs import replace

from gangyard.kube.client import Kube
from gangyard.model.settings import Settings
from gangyard_admission.shell.shadow.sight import require_sight
from gangyard_cli import terminal
from gangyard_cli.inputs import Given
from gangyard_cli.migration.carrying import configurations_after_takeover, settings_in_force


async def prepare(kube: Kube, given: Given) -> Settings:
    await require_sight(kube)
    found = await configurations_after_takeover(kube)
    if not (found or given.peers):
        terminal.warn(
            [
                "no ConfigMap of Kueue or Volcano can be read, so fair sharing and all else are as "
                "by default; give the peer's configuration with --config"
            ]
        )
    return _without_outputs(settings_in_force(given, found))


def _without_outputs(settings: Settings) -> Settings:
    """So that the file which is meant for the takeover can be tried as it is."""
    topology = replace(settings.topology, hypernode_trees=None, labelled_trees=None)
    parts = {"kafka": settings.kafka is not None, "topology.outputs": topology != settings.topology}
    terminal.warn(f"{name} has no effect with --shadow" for name, is_set in parts.items() if is_set)
    return replace(settings, kafka=None, topology=topology)
