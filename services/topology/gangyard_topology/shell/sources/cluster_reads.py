"""What sources read from the cluster: Volcano's ConfigMap, and the Secret that it names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from gangyard.errors import InvalidInputError, UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.manifests import ManifestFile
from gangyard.manifests.tree_sources.discovery import CONFIG_KEY, read_discovery
from gangyard.model.topology_settings import Discovery, ObjectName
from gangyard.runtime.threads import detached


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


async def read_config_map(kube: Kube | None, name: ObjectName) -> Discovery:
    label = f"ConfigMap {name.namespace}/{name.name}"
    data = msgspec.json.decode(await _get(kube, "configmaps", name, label), type=_ConfigMap).data
    if CONFIG_KEY not in data:
        raise InvalidInputError(f"{label} has no key {CONFIG_KEY}")
    return await detached(partial(read_discovery, ManifestFile(label, data[CONFIG_KEY].encode())))


def config_map_watch(kube: Kube, name: ObjectName, on_change: Callable[[], None]) -> Informer[Any]:
    path = api_path("v1", "configmaps", name.namespace)
    only = {"fieldSelector": f"metadata.name={name.name}"}
    return Informer(kube, path, _ConfigMap, lambda *_: on_change(), params=only)


async def read_login(kube: Kube | None, name: ObjectName) -> tuple[bytes, bytes]:
    """The username and the password."""
    label = f"Secret {name.namespace}/{name.name}"
    data = msgspec.json.decode(await _get(kube, "secrets", name, label), type=_Secret).data
    for key in ("username", "password"):
        if not data.get(key):
            raise InvalidInputError(f"{label} has no key {key}")
    return data["username"], data["password"]


async def _get(kube: Kube | None, plural: str, name: ObjectName, label: str) -> bytes:
    if kube is None:
        raise InvalidInputError(f"reading {label} needs --kubeconfig or --in-cluster")
    try:
        return await kube.call("GET", api_path("v1", plural, name.namespace, name.name))
    except ApiError as error:
        raise UnavailableError(f"can't read {label}: {error}") from None
