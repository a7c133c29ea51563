"""Finds the flags and the configuration that the peers run with, or last ran with."""

import re
from dataclasses import dataclass

from gangyard.manifests import KINDS, Json
from gangyard.manifests.paths import read
from gangyard_cli.migration.preflight.snapshot import Snapshot

_POD = ("spec", "template", "spec")
_FLAG = re.compile(r"--?([\w-]+)(?:[= ]+(?!-)(\S+))?")


@dataclass(frozen=True)
class Installation:
    """Either may be missing: a peer can run outside the cluster, or without a configuration."""

    deployment: Json | None
    config_map: Json | None

    def flag(self, name: str) -> list[str]:
        """Each value that it was given, split at commas."""
        words = (
            w for each in self._containers for k in ("command", "args") for w in each.get(k, ())
        )
        given = (value for flag, value in _FLAG.findall(" ".join(words)) if flag == name)
        return [part for value in given for part in (value or "true").strip("\"'").split(",")]

    @property
    def images(self) -> list[str]:
        return [each.get("image", "") for each in self._containers]

    @property
    def _containers(self) -> list[Json]:
        return read(self.deployment or {}, (*_POD, "containers")) or []


async def find_installations(
    snapshot: Snapshot, labels: str, key: str = "", usual_name: str = ""
) -> list[Installation]:
    """`key` is the configuration's in its ConfigMap. Helm renames that, so mounts lead to it."""
    found = []
    for deployment in await snapshot.listed(KINDS["Deployment"], labelSelector=labels):
        namespace, mounted = deployment["metadata"]["namespace"], None
        for volume in read(deployment, (*_POD, "volumes")) or () if key else ():
            if name := read(volume, ("configMap", "name")):
                config_map = await snapshot.found(KINDS["ConfigMap"], namespace, name)
                mounted = config_map if _has(config_map, key) else mounted
        found.append(Installation(deployment, mounted))
    if usual_name and not any(each.config_map for each in found):
        selector = f"metadata.name={usual_name}"
        named = await snapshot.listed(KINDS["ConfigMap"], fieldSelector=selector)
        found += (Installation(None, each) for each in named if _has(each, key))
    return found


def _has(config_map: Json | None, key: str) -> bool:
    return key in ((config_map or {}).get("data") or {})
