"""The rule that a peer's configuration stays in force, unless the user gives one for that peer."""

from collections.abc import Collection, Sequence

from msgspec.structs import asdict, replace

from gangyard.kube.client import Kube
from gangyard.kube.crds.peers import find_if_allowed
from gangyard.kube.objects import find
from gangyard.manifests import ManifestError
from gangyard.manifests.settings import notes_or_raise
from gangyard.model.settings import Settings
from gangyard_cli import terminal
from gangyard_cli.inputs import Given
from gangyard_cli.migration import saved
from gangyard_cli.migration.peer_configuration import PeerConfiguration, find_configurations


async def configurations_at_start(kube: Kube, taking: Collection[str]) -> list[PeerConfiguration]:
    """The saved copies, and the ConfigMaps of the peers that this start is `taking` over from."""
    copies = saved.copies_in(await find(kube, saved.PATH))
    live = await find_configurations(kube) if taking else []
    return _copies_first(copies, [each for each in live if each.peer in taking])


async def configurations_after_takeover(kube: Kube) -> list[PeerConfiguration]:
    """Those that a start would find, as far as this account may read them."""
    copies = saved.copies_in(await find_if_allowed(kube, saved.PATH))
    return _copies_first(copies, await find_configurations(kube))


def _copies_first(
    copies: list[PeerConfiguration], live: list[PeerConfiguration]
) -> list[PeerConfiguration]:
    return copies + [each for each in live if all(each.peer != copy.peer for copy in copies)]


def carried(given: Given, found: Sequence[PeerConfiguration]) -> list[PeerConfiguration]:
    return [each for each in found if each.peer not in given.peers]


def combined(settings: Settings, theirs: Settings) -> Settings:
    """Kueue's, Volcano's and Gangyard's documents each set fields of their own."""
    stock = asdict(Settings())
    return replace(settings, **{k: v for k, v in asdict(theirs).items() if v != stock[k]})


def settings_in_force(given: Given, found: Sequence[PeerConfiguration]) -> Settings:
    """Says which configurations it uses, and what in them has no effect."""
    settings = given.settings
    for each in found:
        if each.peer in given.peers:
            terminal.note(f"--config replaces {each.title}")
    for each in carried(given, found):
        try:
            theirs, readings = each.examine()
        except ManifestError as error:
            summary = f"can't read {each.title}. To override it, {each.how_to_override()}"
            raise ManifestError([summary, *error.errors]) from None
        terminal.note(f"using {each.title}")
        terminal.warn(notes_or_raise(readings))
        settings = combined(settings, theirs)
    return settings
