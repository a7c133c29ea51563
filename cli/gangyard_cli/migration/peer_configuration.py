"""Finds the configuration that a peer runs with, and reads it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.peers import KUEUE, PEERS, VOLCANO, deployments_of, find_if_allowed
from gangyard.kube.objects import Json
from gangyard.manifests import Document, ManifestFile, parse
from gangyard.manifests.findings import Findings
from gangyard.manifests.settings import examine_documents, notes_or_raise, peer_of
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

    @property
    def title(self) -> str:
        return f"{self.peer}'s configuration in the ConfigMap {self.namespace}/{self.name}"

    def documents(self) -> list[Document]:
        return parse([ManifestFile(self.key, self.text.encode())])

    def examine(self) -> tuple[Settings, list[tuple[Document, Findings]]]:
        """Raises if it has errors. It can set only what is its peer's to set."""
        settings, readings = examine_documents(self.documents(), Path())
        for document, findings in readings:
            if peer_of(document.body) != self.peer and not findings.errors:
                findings.error("kind", f"this is not a configuration of {self.peer}")
        notes_or_raise(readings)
        return settings, readings

    def how_to_override(self) -> str:
        file, field = f"{self.peer.lower()}.yaml", self.key.replace(".", r"\.")
        return (
            f"run `kubectl -n {self.namespace} get configmap {self.name} "
            f"-o jsonpath='{{.data.{field}}}' > {file}`, edit the file, and give it with "
            f"--config, or in the chart's config.{self.peer.lower()}"
        )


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
