"""Recognises Kueue and Volcano, which would hand out the same quota and nodes.

Helm may rename every object and its namespace, so nothing here goes by an object's name, except
for the Leases, whose names the programs choose.
"""

import re
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.objects import Json, find, title_of
from gangyard.manifests.kinds import KUEUE_GROUP, V1BETA2

ADMISSION_API = "admissionregistration.k8s.io/v1"
WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")

_VOLCANO_ADMISSION = "volcano-admission"


class Peer(NamedTuple):
    """`webhook_names` matches only its own: JobSet's `mpod.kb.io` is a namesake of Kueue's."""

    name: str
    group: str
    leases: tuple[str, ...]
    deployment_labels: str
    webhook_names: str

    def has_group(self, name: str) -> bool:
        """Whether the CRD or APIService of this name is in one of its API groups."""
        return name.endswith(f".{self.group}")


KUEUE = Peer(
    "Kueue",
    KUEUE_GROUP,
    ("c1f6bfd2.kueue.x-k8s.io",),
    "control-plane=controller-manager",
    r"[mv](clusterqueue|resourceflavor)\.kb\.io",
)
VOLCANO = Peer(
    "Volcano",
    "volcano.sh",
    ("volcano", "vc-controller-manager"),
    f"app in (volcano-scheduler,volcano-controller,{_VOLCANO_ADMISSION})",
    r"(mutate|validate)\w+\.volcano\.sh",
)
PEERS = (KUEUE, VOLCANO)


async def refuse_live_peers(kube: Kube, with_dry_run: bool = False) -> None:
    for peer in PEERS:
        if evidence := await sign_of_life(kube, peer, with_dry_run):
            raise PreconditionError(
                f"{peer.name} is running in this cluster ({evidence}), and two schedulers would "
                "grant the same quota and nodes: stop it first, as `gangyard takeover` does"
            )


async def sign_of_life(kube: Kube, peer: Peer, with_dry_run: bool) -> str | None:
    """A dry run changes nothing, but needs the right to write."""
    return (
        await running_deployment(kube, peer)
        or await held_lease(kube, peer)
        or (await _answering_webhook(kube) if peer is KUEUE and with_dry_run else None)
    )


async def deployments_of(kube: Kube, peer: Peer) -> list[Json]:
    path = api_path("apps/v1", "deployments")
    found = await _items(kube, path, labelSelector=peer.deployment_labels)
    return [each for each in found if peer is not KUEUE or _is_kueues(each)]


def _is_kueues(deployment: Json) -> bool:
    """Its chart's `nameOverride` changes the name label, and its dashboard has the same labels."""
    labels, spec = deployment["metadata"]["labels"], deployment["spec"]
    marks = spec["template"]["metadata"].get("annotations", {})
    return "control-plane" in spec["selector"].get("matchLabels", {}) and (
        labels.get("app.kubernetes.io/name") == "kueue"
        or labels.get("helm.sh/chart", "").startswith("kueue-")
        or "charts.kueue.x-k8s.io/config-checksum" in marks
    )


async def running_deployment(kube: Kube, peer: Peer) -> str | None:
    """One that only waits for its pod counts: it may be back at any moment."""
    for deployment in await deployments_of(kube, peer):
        if deployment["metadata"]["labels"].get("app") == _VOLCANO_ADMISSION:
            continue  # It decides nothing.
        if deployment["status"].get("availableReplicas"):
            return f"the Deployment {title_of(deployment)} has available replicas"
        if deployment["spec"]["replicas"]:
            return f"the Deployment {title_of(deployment)} is not scaled to 0"
    return None


async def held_lease(kube: Kube, peer: Peer) -> str | None:
    path = api_path("coordination.k8s.io/v1", "leases")
    for name in peer.leases:
        for lease in await _items(kube, path, fieldSelector=f"metadata.name={name}"):
            spec = lease["spec"]
            if spec.get("holderIdentity") and spec.get("renewTime"):
                term = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
                if datetime.now(UTC) < datetime.fromisoformat(spec["renewTime"]) + term:
                    return f"{spec['holderIdentity']} holds the Lease {title_of(lease)}"
    return None


async def _answering_webhook(kube: Kube) -> str | None:
    """Kueue's webhook runs in its controller's process, and alone adds this finalizer at birth."""
    configurations = await webhook_configurations(kube)
    if not any(webhooks_of(KUEUE, each) for each in configurations):
        return None
    body = {"apiVersion": V1BETA2, "kind": "ClusterQueue", "spec": {}}
    body["metadata"] = {"generateName": "gangyard-probe-"}
    path, evidence = api_path(V1BETA2, "clusterqueues"), "its webhook answers"
    try:
        reply = await kube.call("POST", path, body, params={"dryRun": "All"})
    except (ApiError, UnavailableError) as error:
        # Ours, which is down, is called after every mutating webhook has answered.
        got_past = 'failed calling webhook "queues.gangyard.dev"' in str(error) and any(
            (hook["name"], hook["failurePolicy"]) == ("mclusterqueue.kb.io", "Fail")
            for each in configurations
            for hook in each.get("webhooks", ())
        )
        return evidence if got_past else None
    finalizers = msgspec.json.decode(reply)["metadata"].get("finalizers", ())
    return evidence if f"{KUEUE_GROUP}/resource-in-use" in finalizers else None


async def webhook_configurations(kube: Kube) -> list[Json]:
    """Of both kinds, each with its `kind`. Empty for an account that may not list them."""
    found = []
    for kind in WEBHOOK_KINDS:
        listing = await find_if_allowed(kube, api_path(ADMISSION_API, f"{kind.lower()}s"))
        found += [each | {"kind": kind} for each in (listing["items"] if listing else ())]
    return found


async def peers_with_webhooks(kube: Kube) -> list[str]:
    """Their names."""
    configurations = await webhook_configurations(kube)
    return [p.name for p in PEERS if any(webhooks_of(p, each) for each in configurations)]


def webhooks_of(peer: Peer, configuration: Json) -> list[Json]:
    """Those that go to the same server as one that is surely the peer's."""
    webhooks = configuration.get("webhooks", ())
    servers = [_server(each) for each in webhooks if _is_surely_of(peer, each)]
    return [each for each in webhooks if _server(each) in servers]


def _is_surely_of(peer: Peer, webhook: Json) -> bool:
    groups = [group for rule in webhook.get("rules", ()) for group in rule["apiGroups"]]
    is_named = re.fullmatch(peer.webhook_names, webhook["name"]) is not None
    return is_named and (peer is VOLCANO or peer.group in groups)


def _server(webhook: Json) -> str:
    client = webhook["clientConfig"]
    if service := client.get("service"):
        return f"{service['namespace']}/{service['name']}"
    return str(urlsplit(client["url"]).netloc)


async def find_if_allowed(kube: Kube, path: str) -> Json | None:
    try:
        return await find(kube, path)
    except PreconditionError as error:
        if getattr(error.__cause__, "status", None) == HTTPStatus.FORBIDDEN:
            return None
        raise


async def _items(kube: Kube, path: str, **selectors: str) -> list[Json]:
    listing = await find(kube, path, selectors)
    return listing["items"] if listing else []
