"""The stored list of closed supernodes: one JSON text, in SQLite or in a ConfigMap."""

import msgspec

from gangyard.errors import NewerFormatError, PreconditionError
from gangyard.model.topology import Closure
from gangyard_topology.core.closures import Closures

_VERSION = 1


class _Item(msgspec.Struct, rename="camel"):
    tree: str
    name: str
    reason: str
    closed_at: int


class _Versioned(msgspec.Struct):
    version: int


class _List(msgspec.Struct):
    version: int
    closures: list[_Item]


def write_closures(closures: Closures) -> str:
    items = [_Item(*key, each.reason, each.closed_at) for key, each in sorted(closures.items())]
    return msgspec.json.encode(_List(_VERSION, items)).decode()


def read_closures(text: str, place: str) -> Closures:
    """An empty text lists none."""
    if not text:
        return {}
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != _VERSION:
            raise NewerFormatError(
                f"the closed supernodes in {place} have format {version}, and this release "
                f"reads {_VERSION}: run the newer release that wrote them"
            )
        stored = msgspec.json.decode(text, type=_List)
    except msgspec.DecodeError as error:
        raise PreconditionError(f"can't read the closed supernodes in {place}: {error}") from None
    return {
        (each.tree, each.name): Closure(each.reason, each.closed_at) for each in stored.closures
    }
