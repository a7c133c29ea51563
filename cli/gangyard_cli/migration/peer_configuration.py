"""Finds the configuration that a peer runs with, so that it can be passed on to Gangyard."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.peers import KUEUE, PEERS, VOLCANO, deployments_of, find_if_allowed
from gangyard.kube.objects import Json
from gangyard.manifests import ManifestError, read_settings
from gangyard.model.settings import Settings

_FLAGS = {KUEUE: "--config", VOLCANO: "--scheduler-conf"}
# Where no Deployment says otherwise.
_USUAL = {
    KUEUE: ("kueue-system", "kueue-manager-config", "controller_manager_config.yaml"),
    VOLCANO: ("volcano-system", "volcano-scheduler-configmap", "volcano-scheduler.conf"),
}


class PeerConfiguration(NamedTuple):
    """The value of one key of a ConfigMap."""

    peer: str
    namespace: str
    name: str
    key: str
    text: str

    def advice(self) -> list[str]:
        file, field = f"{self.peer.lower()}.yaml", self.key.replace(".", r"\.")
        value = "config.kueue" if self.peer == KUEUE.name else "config.volcano"
        return [
            f"{self.peer}'s configuration does not apply to Gangyard until you pass it on:",
            f"  kubectl -n {self.namespace} get configmap {self.name} "
            f"-o jsonpath='{{.data.{field}}}' > {file}",
            f"  then give `gangyard up` --config {file}, or put it in the chart's {value}",
        ]


async def find_configurations(kube: Kube) -> list[PeerConfiguration]:
    """At most one for each peer. A ConfigMap that this account may not read is left out."""
    found = []
    for peer in PEERS:
        deployments = []
        with suppress(PreconditionError):  # Without the right to list them, the usual place does.
            deployments = await deployments_of(kube, peer)
        places = [place for each in deployments for place in _mounted(each, _FLAGS[peer])]
        for namespace, name, key in places or [_USUAL[peer]]:
            stored = await find_if_allowed(kube, api_path("v1", "configmaps", namespace, name))
            if text := (stored or {}).get("data", {}).get(key):
                found.append(PeerConfiguration(peer.name, namespace, name, key, text))
                break
    return found


def settings_of(configurations: Sequence[PeerConfiguration]) -> tuple[Settings, list[str]]:
    """As `--config` would read them: with a line for each setting that has no effect."""
    if not configurations:
        return Settings(), []
    with tempfile.TemporaryDirectory() as folder:
        for each in configurations:
            Path(folder, f"{each.name}.yaml").write_text(each.text, encoding="utf-8")

        def plain(lines: Sequence[str]) -> list[str]:
            return [line.replace(folder + os.sep, "") for line in lines]

        try:
            settings, notes = read_settings(Path(folder))
        except ManifestError as error:
            raise ManifestError(plain(error.errors), plain(error.warnings)) from None
        return settings, plain(notes)


def _mounted(deployment: Json, flag: str) -> Iterator[tuple[str, str, str]]:
    """The ConfigMap and key behind the file that a container's `flag` names."""
    pod = deployment["spec"]["template"]["spec"]
    sources = {each["name"]: each.get("configMap") for each in pod.get("volumes", ())}
    for container in pod["containers"]:
        arguments = (*container.get("command", ()), *container.get("args", ()))
        words = [word for each in arguments for word in each.split("=", 1)]
        if flag not in words[:-1]:
            continue
        file = PurePosixPath(words[words.index(flag) + 1])
        for mount in container.get("volumeMounts", ()):
            if (source := sources.get(mount["name"])) and file.is_relative_to(mount["mountPath"]):
                inside = str(mount.get("subPath", "") / file.relative_to(mount["mountPath"]))
                keys = {item["path"]: item["key"] for item in source.get("items", ())}
                yield deployment["metadata"]["namespace"], source["name"], keys.get(inside, inside)
