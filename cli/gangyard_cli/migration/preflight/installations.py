"""Finds the flags and the configuration that the peers run with, or last ran with."""

import re
from contextlib import suppress
from dataclasses import dataclass

from gangyard.errors import PreconditionError
from gangyard.kube.crds.peers import KUEUE, VOLCANO, deployments_of
from gangyard.manifests import KINDS, Json
from gangyard.manifests.paths import read
from gangyard_cli.migration.bodies import labels_of
from gangyard_cli.migration.carrying import configurations_after_takeover
from gangyard_cli.migration.peer_configuration import PeerConfiguration
from gangyard_cli.migration.preflight.snapshot import Snapshot

_POD = ("spec", "template", "spec")
_FLAG = re.compile(r"--?([\w-]+)(?:[= ]+(?!-)(\S+))?")
_AGENT_SCHEDULER = "app=agent-scheduler"


@dataclass
class Installations:
    """All but `configurations` are Deployments. `others` are Volcano's remaining ones."""

    configurations: list[PeerConfiguration]
    kueues: list[Json]
    schedulers: list[Json]
    agent_schedulers: list[Json]
    others: list[Json]


async def find_installations(snapshot: Snapshot) -> Installations:
    kind = KINDS["Deployment"]
    found = Installations(
        [], [], [], await snapshot.listed(kind, labelSelector=_AGENT_SCHEDULER), []
    )
    head = {"apiVersion": kind.api_version, "kind": kind.kind}
    # `configurations_after_takeover` keeps quiet about a refusal, which this puts on record.
    await snapshot.found(KINDS["ConfigMap"], "kueue-system", "kueue-manager-config")
    with suppress(*((PreconditionError,) if kind.id in snapshot.forbidden else ())):
        found.configurations = await configurations_after_takeover(snapshot.kube)
        found.kueues = [each | head for each in await deployments_of(snapshot.kube, KUEUE)]
        for each in await deployments_of(snapshot.kube, VOLCANO):
            is_scheduler = labels_of(each)["app"] == "volcano-scheduler"
            (found.schedulers if is_scheduler else found.others).append(each | head)
    return found


async def configurations_of(
    snapshot: Snapshot, deployment: Json, key: str
) -> list[PeerConfiguration]:
    """From the ConfigMaps that one of Volcano's mounts, or finds by its release's name."""
    namespace, name = deployment["metadata"]["namespace"], deployment["metadata"]["name"]
    names = {
        read(each, ("configMap", "name")) for each in read(deployment, (*_POD, "volumes")) or ()
    }
    names.add(re.sub("-controllers$", "-controller-configmap", name))
    found = []
    for each in sorted(names - {None, name}):
        stored = await snapshot.found(KINDS["ConfigMap"], namespace, each)
        if text := read(stored or {}, ("data", key)):
            found.append(PeerConfiguration(VOLCANO.name, namespace, each, key, text))
    return found


def containers_of(deployment: Json) -> list[Json]:
    return read(deployment, (*_POD, "containers")) or []


def flag_values(deployment: Json, name: str) -> list[str]:
    """Each value that the flag was given, split at commas."""
    containers = containers_of(deployment)
    words = (w for each in containers for part in ("command", "args") for w in each.get(part, ()))
    given = (value for flag, value in _FLAG.findall(" ".join(words)) if flag == name)
    return [part for value in given for part in (value or "true").strip("\"'").split(",")]
