"""Reads a cluster's objects, from its API server or from a running Gangyard."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from gangyard.errors import InvalidInputError, NotFoundError, PreconditionError
from gangyard.kube.client import ApiError, Kube, api_path, connect
from gangyard.kube.kubeconfig import default_kubeconfig
from gangyard.kube.objects import items_of
from gangyard.manifests import KINDS, Document, Json, Kind
from gangyard.manifests.cards import DEVICE_CONFIG
from gangyard.manifests.claims import CLAIM_TEMPLATE
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.objects import SUBMITTED_KINDS
from gangyard.manifests.provisioning import PROVISIONING_CONFIG
from gangyard.manifests.training_runtimes import RUNTIME_KINDS
from gangyard.manifests.volcano.pod_groups import GROUP_SHAPES
from gangyard.wire.state import LiveState
from gangyard_cli.commands.target import Target
from gangyard_cli.exporting import export_to
from gangyard_cli.lint.waiting import without_settled_work
from gangyard_cli.simulation.state import load_state

_DEVICE_CONFIG_NAMESPACES = ("kube-system", "volcano-system")
# A job that is broken enough has no Workload.
_READ_WORK = ("Workload", *JOB_KINDS)
LINTED_KINDS = [k for k in KINDS.values() if k.id in _READ_WORK or k.id not in SUBMITTED_KINDS]
QUEUE_KINDS = ("ClusterQueue", "Queue")
_NOT_EXPORTED = (PROVISIONING_CONFIG, CLAIM_TEMPLATE, *RUNTIME_KINDS, *GROUP_SHAPES)


@dataclass
class Cluster:
    """`unlisted` has the kinds that could not be listed, `forbidden` those that were refused."""

    objects: list[Json] = field(default_factory=list)
    unlisted: set[str] = field(default_factory=set)
    state: LiveState | None = None
    forbidden: set[str] = field(default_factory=set)
    not_checked: list[str] = field(default_factory=list)


def from_gangyard(target: Target) -> Cluster:
    with TemporaryDirectory() as folder:
        export_to(Path(folder, "state"), target)
        state = load_state(Path(folder, "state"))
    cluster = Cluster(list(state.objects), state=state)
    cluster.not_checked.append(
        "on Kubernetes, jobs that have no Workload, and jobs' own fields: give --context for those"
    )
    with target.connect() as client:
        for kind in _NOT_EXPORTED:
            try:
                cluster.objects += client.objects(kind)
            except (InvalidInputError, NotFoundError, PreconditionError):
                cluster.unlisted.add(kind)
    return cluster


def from_api_server(target: Target) -> Cluster:
    return asyncio.run(_read_cluster(target))


async def _read_cluster(target: Target) -> Cluster:
    cluster = Cluster(not_checked=["plain Pods, and kinds under jobKinds, that have no Workload"])
    refusals = {}
    async with connect(target.kubeconfig or default_kubeconfig(), 0, target.context) as kube:
        for kind in LINTED_KINDS:
            try:
                cluster.objects += await list_linted(kube, kind)
            except ApiError as error:
                if error.status != 403:
                    raise PreconditionError(f"can't list {kind.plural}: {error}") from None
                refusals[kind.id] = error
    refused = [refusals[kind] for kind in QUEUE_KINDS if kind in refusals]
    if refused and not any(body["kind"] in QUEUE_KINDS for body in cluster.objects):
        raise PreconditionError(f"can't lint a cluster without its queues: {refused[0]}")
    cluster.unlisted = cluster.forbidden = set(refusals)
    waiting = without_settled_work([Document(body) for body in cluster.objects])
    cluster.objects = [each.body for each in waiting]
    return cluster


async def list_linted(kube: Kube, kind: Kind) -> list[Json]:
    """Those of its objects that bear on scheduling."""
    selectors = {}
    if kind.id == "ConfigMap":
        selectors["fieldSelector"] = f"metadata.name={DEVICE_CONFIG}"
    elif kind.id in JOB_KINDS and kind.id != "VolcanoJob":
        selectors["labelSelector"] = QUEUE_LABEL
    return list(filter(_matters, await list_kind(kube, kind, **selectors)))


async def list_kind(kube: Kube, kind: Kind, **selectors: str) -> list[Json]:
    """In the first version that is served. Empty for a kind that is not installed."""
    for version in kind.api_versions:
        items = items_of(kube, api_path(version, kind.plural), selectors)
        try:
            return [_trimmed(each, version, kind) async for each in items]
        except ApiError as error:
            if error.status != 404:
                raise
    return []


def _trimmed(item: Json, version: str, kind: Kind) -> Json:
    item["metadata"].pop("managedFields", None)
    if kind.id == "Node":
        item.get("status", {}).pop("images", None)
    return item | {"apiVersion": version, "kind": kind.kind}


def _matters(body: Json) -> bool:
    return body["kind"] != "ConfigMap" or body["metadata"]["namespace"] in _DEVICE_CONFIG_NAMESPACES
