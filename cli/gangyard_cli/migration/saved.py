"""The record of what a takeover changed, from which `uninstall` puts the peers back."""

from collections.abc import Sequence

import msgspec

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.definitions import OWNER, OWNER_LABEL
from gangyard.kube.crds.peers import PEERS
from gangyard.kube.objects import Json, find, revise
from gangyard_cli.migration.peer_configuration import PeerConfiguration

FORMAT = 1
# An administrator writes back what it holds, so its name is not among the `gangyard-*` that the
# chart lets our services write.
NAMESPACE, NAME = "kube-system", "takeover.gangyard.dev"
PATH = api_path("v1", "configmaps", NAMESPACE, NAME)
KEY = "saved.json"


class Original(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """`fields` are the parts of an object that a takeover changes, as they were.

    Without any, it only says that the object existed, so that its removal can be told.
    """

    peer: str
    kind: str
    name: str
    fields: Json
    namespace: str = ""
    managed_fields: list[Json] = []

    @property
    def title(self) -> str:
        return f"the {self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"

    @property
    def clients(self) -> list[Json]:
        """Of webhooks or an APIService: each has the `service` or `url` that it leads to."""
        if spec := self.fields.get("spec"):
            return [spec]
        return [each["clientConfig"] for each in self.fields.get("webhooks", ())]


class Saved(msgspec.Struct, frozen=True):
    format: int
    originals: list[Original]


class _Header(msgspec.Struct):
    format: int


def decode(text: str) -> Saved:
    where = f"the ConfigMap {NAMESPACE}/{NAME}"
    try:
        if (version := msgspec.json.decode(text, type=_Header).format) > FORMAT:
            raise PreconditionError(
                f"{where} has format {version}, and this Gangyard reads formats up to {FORMAT}: "
                "run the newer release that wrote it"
            )
        return msgspec.json.decode(text, type=Saved)
    except msgspec.DecodeError as error:
        raise PreconditionError(
            f"{where} is damaged ({KEY}: {error}): repair it, or delete it and reinstall the "
            "earlier scheduler from its own manifests"
        ) from error


def encode(saved: Saved) -> str:
    return msgspec.json.encode(saved).decode()


async def read_saved(kube: Kube) -> Saved | None:
    stored = await find(kube, PATH)
    return decode(stored.get("data", {}).get(KEY, "")) if stored else None


def copies_in(stored: Json | None) -> list[PeerConfiguration]:
    data = (stored or {}).get("data", {})
    return [
        PeerConfiguration(peer.name, NAMESPACE, NAME, key, data[key])
        for peer in PEERS
        if (key := _copy_key(peer.name)) in data
    ]


def _copy_key(peer: str) -> str:
    return f"{peer.lower()}.yaml"


def unsaved(saved: Saved | None, originals: Sequence[Original]) -> list[Original]:
    earlier = saved.originals if saved else []
    known = {each.title for each in earlier}
    changed = {each.title for each in earlier if each.fields}
    return [each for each in originals if each.title not in (changed if each.fields else known)]


async def save(
    kube: Kube, originals: Sequence[Original], configurations: Sequence[PeerConfiguration]
) -> None:
    """Only adds: by a second run, an object may be as the first one left it."""

    def change(stored: Json | None) -> Json | None:
        data = stored.get("data", {}) if stored else {}
        saved = decode(data.get(KEY, "")) if stored else Saved(FORMAT, [])
        copies = {_copy_key(each.peer): each.text for each in configurations}
        whole = Saved(FORMAT, saved.originals + unsaved(saved, originals))
        wanted = copies | data | {KEY: encode(whole)}
        new = {"metadata": {"name": NAME, "labels": {OWNER_LABEL: OWNER}}}
        return None if wanted == data else (stored or new) | {"data": wanted}

    await revise(kube, PATH, change)
