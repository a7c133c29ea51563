"""Finds a running Kueue or Volcano scheduler, which would hand out the same quota and nodes."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.objects import Json, find


class _Peer(NamedTuple):
    """Helm may rename a Deployment and its namespace, but the labels and the Lease's name stay."""

    name: str
    lease: str
    deployment_labels: str


_PEERS = (
    _Peer(
        "Kueue",
        "c1f6bfd2.kueue.x-k8s.io",
        "app.kubernetes.io/name=kueue,control-plane=controller-manager",
    ),
    _Peer("Volcano's scheduler", "volcano", "app=volcano-scheduler"),
)


async def refuse_live_peers(kube: Kube) -> None:
    for peer in _PEERS:
        if evidence := await _available_deployment(kube, peer) or await _held_lease(kube, peer):
            raise PreconditionError(
                f"{peer.name} is running in this cluster ({evidence}), and two schedulers would "
                "grant the same quota and nodes: stop it first"
            )


async def _available_deployment(kube: Kube, peer: _Peer) -> str | None:
    path = api_path("apps/v1", "deployments")
    for deployment in await _items(kube, path, labelSelector=peer.deployment_labels):
        if deployment["status"].get("availableReplicas"):
            return f"the Deployment {_key(deployment)} has available replicas"
    return None


async def _held_lease(kube: Kube, peer: _Peer) -> str | None:
    path = api_path("coordination.k8s.io/v1", "leases")
    for lease in await _items(kube, path, fieldSelector=f"metadata.name={peer.lease}"):
        spec = lease["spec"]
        if spec.get("holderIdentity") and spec.get("renewTime"):
            term = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
            if datetime.now(UTC) < datetime.fromisoformat(spec["renewTime"]) + term:
                return f"{spec['holderIdentity']} holds the Lease {_key(lease)}"
    return None


async def _items(kube: Kube, path: str, **selectors: str) -> list[Json]:
    listing = await find(kube, path, selectors)
    return listing["items"] if listing else []


def _key(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"
