"""What a cluster holds of Kueue's and Volcano's installations."""

from typing import NamedTuple

from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.definitions import is_ours
from gangyard.kube.crds.peers import (
    ADMISSION_API,
    PEERS,
    Peer,
    deployments_of,
    find_if_allowed,
    webhook_configurations,
    webhooks_of,
)
from gangyard.kube.objects import Json, find, revise
from gangyard.manifests.kinds import COMMAND, KINDS, group_of
from gangyard_cli.migration.bodies import annotations_of

DEPLOYMENT, SERVICE = "Deployment", "Service"
API_SERVICE, CRD = "APIService", "CustomResourceDefinition"
API_VERSIONS = {
    DEPLOYMENT: "apps/v1",
    SERVICE: "v1",
    API_SERVICE: "apiregistration.k8s.io/v1",
    CRD: "apiextensions.k8s.io/v1",
}

# With one of these, a controller would write the peer's CA over ours.
_CA_INJECTIONS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")
_KEEPERS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "configmanagement.gke.io/managed": "Config Sync",
    "objectset.rio.cattle.io/hash": "Rancher",
}


class Installation(NamedTuple):
    """`crds` are the peer's own among those that Gangyard uses."""

    peer: Peer
    deployments: list[Json]
    webhook_configurations: list[Json]
    api_services: list[Json]
    crds: list[Json]

    @property
    def parts(self) -> list[Json]:
        """Without any, the cluster merely has the peer's CRDs."""
        return [*self.deployments, *self.webhook_configurations, *self.api_services]

    @property
    def keepers(self) -> list[str]:
        """The GitOps controllers and operators that may put back what a takeover changes."""
        found = set()
        for metadata in (each["metadata"] for each in self.parts):
            marks = metadata.get("labels", {}) | metadata.get("annotations", {})
            found |= {keeper for mark, keeper in _KEEPERS.items() if mark in marks}
            for owner in metadata.get("ownerReferences", ()):
                found.add(f"the operator of {owner['kind']} {owner['name']}")
        return sorted(found)


async def installed_peers(kube: Kube) -> list[Installation]:
    """The peers of which the cluster has anything."""
    configurations = await webhook_configurations(kube)
    found = []
    for peer in PEERS:
        crds = [await find(kube, path_to(CRD, name)) for name in used_crds(peer)]
        installation = Installation(
            peer,
            [each | {"kind": DEPLOYMENT} for each in await deployments_of(kube, peer)],
            [each for each in configurations if webhooks_of(peer, each)],
            await api_services_of(kube, peer),
            [each for each in crds if each and not is_ours(each)],
        )
        if installation.parts or installation.crds:
            found.append(installation)
    return found


async def api_services_of(kube: Kube, peer: Peer) -> list[Json]:
    """Those that its own server backs. Kubernetes adds others, without a Service, for CRDs."""
    listing = await find_if_allowed(kube, path_to(API_SERVICE))
    return [
        each | {"kind": API_SERVICE}
        for each in (listing["items"] if listing else ())
        if peer.has_group(each["metadata"]["name"]) and each["spec"].get("service")
    ]


def used_crds(peer: Peer) -> list[str]:
    names = (f"{kind.plural}.{group_of(kind.api_version)}" for kind in (*KINDS.values(), COMMAND))
    return sorted(filter(peer.has_group, names))


def ca_injections(crd: Json) -> dict[str, str]:
    annotations = annotations_of(crd)
    return {key: value for key, value in annotations.items() if key.startswith(_CA_INJECTIONS)}


def path_to(kind: str, name: str = "", namespace: str = "", subresource: str = "") -> str:
    api_version = API_VERSIONS.get(kind, ADMISSION_API)
    return api_path(api_version, f"{kind.lower()}s", namespace, name, subresource)


async def scale(kube: Kube, deployment_path: str, replicas: int) -> None:
    """Through the subresource, which Kueue's webhook for Deployments does not see."""

    def change(current: Json | None) -> Json | None:
        return current | {"spec": {"replicas": replicas}} if current else None

    await revise(kube, f"{deployment_path}/scale", change)
