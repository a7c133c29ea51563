"""Plans the takeover of a cluster from Kueue and Volcano.

Each plan is made from the cluster as it is, so a run that was killed leaves a shorter one. The
webhooks go before the peer stops: without it they would refuse every pod in the cluster.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.peers import (
    KUEUE,
    WEBHOOK_KINDS,
    Peer,
    deployments_of,
    held_lease,
    running_deployment,
    sign_of_life,
    webhooks_of,
)
from gangyard.kube.objects import UNFINISHED, Json, find, revise, title_of
from gangyard.kube.own_rights import Need, require_rights
from gangyard.kube.placeholder import remove
from gangyard_cli.migration import policies, saved
from gangyard_cli.migration.peer_configuration import find_configurations
from gangyard_cli.migration.peers import (
    API_SERVICE,
    CRD,
    DEPLOYMENT,
    SERVICE,
    Installation,
    ca_injections,
    installed_peers,
    path_to,
    scale,
)
from gangyard_cli.migration.saved import Original
from gangyard_cli.migration.steps import Step
from gangyard_cli.migration.storage import plan_rewrite

STOP_SECONDS = 120.0

_POLL_SECONDS = 0.25
_NEEDS = (
    *(Need(verb, "configmaps", saved.NAMESPACE) for verb in ("create", "update")),
    Need("create", "validatingadmissionpolicies.admissionregistration.k8s.io"),
    Need("create", "validatingadmissionpolicybindings.admissionregistration.k8s.io"),
    *(
        Need(verb, f"{kind.lower()}s.admissionregistration.k8s.io")
        for kind in WEBHOOK_KINDS
        for verb in ("list", "update")
    ),
    *(Need(verb, "apiservices.apiregistration.k8s.io") for verb in ("list", "delete")),
    Need("update", "customresourcedefinitions.apiextensions.k8s.io"),
    Need("update", "deployments.apps/scale"),
)


async def require_takeover_rights(kube: Kube) -> None:
    await require_rights(kube, _NEEDS)


async def plan_takeover(kube: Kube) -> list[Step]:
    """Only reads. The plan is empty if there is no peer, or nothing is left to do."""
    record, installations = await saved.read_saved(kube), await installed_peers(kube)
    if not installations:
        return []
    names = [each.peer.name for each in installations]
    configurations = [each for each in await find_configurations(kube) if each.peer in names]
    originals = [each for installation in installations for each in _originals(installation)]
    originals += await _services_behind(kube, originals)
    steps = []
    if saved.unsaved(record, originals):
        steps.append(
            Step(
                f"save what will change in the ConfigMap {saved.NAMESPACE}/{saved.NAME}",
                partial(saved.save, kube, originals, configurations),
            )
        )
    if not await policies.has_policy(kube, policies.GUARD):
        steps.append(
            Step(
                "refuse the deletion of the CRDs that hold queues and jobs, with the "
                f"ValidatingAdmissionPolicy {policies.GUARD}",
                partial(policies.guard_crds, kube),
            )
        )
    steps += await policies.plan_placeholder(kube, originals, until="Gangyard has started")
    for installation in installations:
        steps += _parking(kube, installation)
    for installation in installations:
        steps += await _stopping(kube, installation)
    return steps


async def refuse_unstoppable(kube: Kube, peer: Peer) -> None:
    """Without its webhooks, nothing might show that it is still running."""
    if await deployments_of(kube, peer):
        return
    if evidence := await sign_of_life(kube, peer, with_dry_run=True):
        raise PreconditionError(
            f"{peer.name} is running ({evidence}), and has no Deployment that could be scaled to "
            "0: stop it yourself, and run this again"
        )


def _originals(installation: Installation) -> Iterator[Original]:
    def original(body: Json, with_managers: bool = True, /, **fields: object) -> Original:
        metadata = body["metadata"]
        managers = metadata.get("managedFields", []) if with_managers else []
        name, namespace = metadata["name"], metadata.get("namespace", "")
        return Original(installation.peer.name, body["kind"], name, fields, namespace, managers)

    for each in installation.deployments:
        replicas = each["spec"]["replicas"]
        yield original(each, False, replicas=replicas) if replicas else original(each, False)
    for each in installation.webhook_configurations:
        yield original(each, webhooks=webhooks_of(installation.peer, each))
    for each in installation.api_services:
        marks = {key: each["metadata"].get(key, {}) for key in ("labels", "annotations")}
        yield original(each, metadata=marks, spec=each["spec"])
    for each in _converted(installation):  # Whoever repoints one saves its conversion on it.
        yield original(each, annotations=ca_injections(each))


async def _services_behind(kube: Kube, originals: Sequence[Original]) -> list[Original]:
    services = {
        (each.peer, service["name"], service["namespace"])
        for each in originals
        for client in each.clients
        if (service := client.get("service"))
    }
    return [
        Original(peer, SERVICE, name, {}, namespace)
        for peer, name, namespace in sorted(services)
        if await find(kube, path_to(SERVICE, name, namespace))
    ]


def _converted(installation: Installation) -> list[Json]:
    return [each for each in installation.crds if "webhook" in each["spec"]["conversion"]]


def _parking(kube: Kube, installation: Installation) -> Iterator[Step]:
    """The webhooks come last: by them, a start knows that there is work left."""
    peer = installation.peer
    for crd in filter(ca_injections, _converted(installation)):
        name = title_of(crd)
        yield Step(
            f"stop the injection of {peer.name}'s CA into the CRD {name}",
            partial(revise, kube, path_to(CRD, name), _without_injections),
        )
    for name in map(title_of, installation.api_services):
        yield Step(
            f"delete {peer.name}'s APIService {name}",
            partial(remove, kube, path_to(API_SERVICE, name)),
        )
    # The object stays with its Helm release, so its absence later shows that the peer is gone.
    for configuration in installation.webhook_configurations:
        kind, name = configuration["kind"], title_of(configuration)
        yield Step(
            f"take {peer.name}'s webhooks out of the {kind} {name}",
            partial(revise, kube, path_to(kind, name), partial(_without_webhooks, peer)),
        )


def _without_injections(crd: Json | None) -> Json | None:
    if crd is None or not (injections := ca_injections(crd)):
        return None
    for key in injections:
        del crd["metadata"]["annotations"][key]
    return crd


def _without_webhooks(peer: Peer, configuration: Json | None) -> Json | None:
    if configuration is None or not (theirs := webhooks_of(peer, configuration)):
        return None
    return configuration | {"webhooks": [h for h in configuration["webhooks"] if h not in theirs]}


async def _stopping(kube: Kube, installation: Installation) -> list[Step]:
    peer, deployments = installation.peer, installation.deployments
    converts = peer is KUEUE and any(
        each["spec"]["replicas"] and each["status"].get("availableReplicas") for each in deployments
    )
    steps = await plan_rewrite(kube) if converts else []
    for each in deployments:
        if replicas := each["spec"]["replicas"]:
            path = path_to(DEPLOYMENT, each["metadata"]["name"], each["metadata"]["namespace"])
            sentence = f"scale {peer.name}'s Deployment {title_of(each)} from {replicas} to 0"
            steps.append(Step(sentence, partial(scale, kube, path, 0)))
    if steps or await _still_there(kube, peer, deployments):
        sentence = f"wait until {peer.name} has stopped"
        steps.append(Step(sentence, partial(_until_stopped, kube, installation)))
    return steps


async def _until_stopped(kube: Kube, installation: Installation) -> None:
    peer, evidence = installation.peer, None
    try:
        async with asyncio.timeout(STOP_SECONDS):
            while evidence := await _still_there(kube, peer, installation.deployments):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        keepers = " and ".join(installation.keepers)
        hint = f"; {keepers} may be putting it back" if keepers else ""
        raise PreconditionError(
            f"{peer.name} has not stopped ({evidence}){hint}. Once it has, run this again"
        ) from None


async def _still_there(kube: Kube, peer: Peer, deployments: Sequence[Json]) -> str | None:
    """A Deployment's status leaves out a pod that is terminating, and may still be deciding."""
    if evidence := await running_deployment(kube, peer) or await held_lease(kube, peer):
        return evidence
    for deployment in deployments:
        spec = deployment["spec"]
        labels = spec["selector"].get("matchLabels") or spec["template"]["metadata"]["labels"]
        selectors = {
            "labelSelector": ",".join(f"{key}={value}" for key, value in labels.items()),
            "fieldSelector": UNFINISHED,
        }
        path = api_path("v1", "pods", deployment["metadata"]["namespace"])
        if pods := (await find(kube, path, selectors) or {}).get("items"):
            return f"the pod {title_of(pods[0])} is still there"
    return None
