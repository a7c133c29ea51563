"""Plans the way back from a takeover. Gangyard must have stopped, and be unable to start.

A peer's webhooks come back before it does, so that they refuse queued jobs until it holds them.
Nothing comes back that would lead to a peer that has been removed meanwhile.
"""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from gangyard.kube.client import USER_AGENT, Kube
from gangyard.kube.crds.definitions import CRDS, OLD_VERSION, is_ours
from gangyard.kube.crds.install import SAVED_CONVERSION_ANNOTATION
from gangyard.kube.crds.peers import (
    KUEUE,
    PEERS,
    WEBHOOK_KINDS,
    Peer,
    deployments_of,
    held_lease,
    peers_with_webhooks,
    webhook_configurations,
    webhooks_of,
)
from gangyard.kube.objects import Json, find, revise
from gangyard.kube.placeholder import (
    PLACEHOLDER,
    lift_placeholder,
    policy_paths,
    remove,
    remove_policy,
)
from gangyard_cli.migration import saved
from gangyard_cli.migration.bodies import annotations_of
from gangyard_cli.migration.peers import (
    API_SERVICE,
    API_VERSIONS,
    CRD,
    DEPLOYMENT,
    SERVICE,
    path_to,
    scale,
)
from gangyard_cli.migration.policies import GUARD, plan_placeholder
from gangyard_cli.migration.saved import Original
from gangyard_cli.migration.steps import Step


async def returning_peers(kube: Kube) -> set[str]:
    """The names of those that will run the cluster after the restore, or do so already."""
    originals, configurations = await _originals(kube), await webhook_configurations(kube)
    names = set()
    for peer in PEERS:
        own = [each for each in originals if each.peer == peer.name]
        if await deployments_of(kube, peer) or await held_lease(kube, peer):
            names.add(peer.name)
        elif not _had_deployments(own):  # It runs elsewhere, and its webhooks are all that shows.
            parked = [await _find(kube, each) for each in own if each.kind in WEBHOOK_KINDS]
            if any(parked) or any(webhooks_of(peer, each) for each in configurations):
                names.add(peer.name)
    return names


async def plan_hold(kube: Kube) -> list[Step]:
    """Refuses queued jobs until `plan_restore` is done, if no webhook does: Helm removes ours."""
    return await _hold(kube, await _originals(kube), await returning_peers(kube))


async def _hold(kube: Kube, originals: Sequence[Original], returning: set[str]) -> list[Step]:
    back = await peers_with_webhooks(kube)
    awaited = [each for each in originals if each.peer in returning.difference(back)]
    return await plan_placeholder(kube, awaited, until="the earlier scheduler is back")


async def plan_restore(kube: Kube) -> list[Step]:
    """Only reads. The plan is empty if nothing was taken over."""
    originals, returning = await _originals(kube), await returning_peers(kube)
    removed = {each.peer for each in originals if each.kind != CRD} - returning
    steps: list[Step] = []
    starts: list[Step] = []
    for peer in PEERS:
        own = [each for each in originals if each.peer == peer.name]
        if peer.name in returning:
            steps += await _endpoints(kube, peer, own)
            starts += await _starts(kube, own)
        if peer is KUEUE:
            steps += await _conversions(kube, own, peer.name in removed)
    if await find(kube, policy_paths(PLACEHOLDER)[0]) or await _hold(kube, originals, returning):
        sentence = f"delete the ValidatingAdmissionPolicy {PLACEHOLDER}"
        steps.append(Step(sentence, partial(lift_placeholder, kube)))
    steps += starts
    if await find(kube, policy_paths(GUARD)[0]):
        sentence = f"delete the ValidatingAdmissionPolicy {GUARD}, which guards the CRDs"
        steps.append(Step(sentence, partial(remove_policy, kube, GUARD)))
    if await find(kube, saved.PATH):
        gone = " or ".join(sorted(removed))
        sentence = f"delete the ConfigMap {saved.NAMESPACE}/{saved.NAME}"
        sentence += f", restoring nothing of {gone}, which has been removed" if gone else ""
        steps.append(Step(sentence, partial(remove, kube, saved.PATH)))
    return steps


async def _originals(kube: Kube) -> list[Original]:
    record = await saved.read_saved(kube)
    return record.originals if record else []


async def _find(kube: Kube, original: Original) -> Json | None:
    return await find(kube, _path(original))


def _path(original: Original) -> str:
    return path_to(original.kind, original.name, original.namespace)


def _had_deployments(originals: Sequence[Original]) -> bool:
    return any(each.kind == DEPLOYMENT for each in originals)


async def _leads_somewhere(
    kube: Kube, peer: Peer, originals: Sequence[Original], client: Json
) -> bool:
    """False once the Service or the Deployment that was behind it has been removed."""
    if not (reference := client.get("service")):
        return True
    namespace = reference["namespace"]
    wanted = Original(peer.name, SERVICE, reference["name"], {}, namespace)
    service = await _find(kube, wanted)
    if service is None and wanted in originals:
        return False
    selector = service["spec"].get("selector", {}) if service else {}
    return not _had_deployments(originals) or any(
        each["metadata"]["namespace"] == namespace
        and selector.items() <= each["spec"]["template"]["metadata"]["labels"].items()
        for each in await deployments_of(kube, peer)
    )


async def _endpoints(kube: Kube, peer: Peer, originals: Sequence[Original]) -> list[Step]:
    is_started = any("replicas" in each.fields for each in originals)
    steps = []
    for each in originals:
        if each.kind in WEBHOOK_KINDS and await _find(kube, each):
            change, sentence = _with_webhooks, f"put {peer.name}'s webhooks back into {each.title}"
            sentence += "" if is_started else f"; they refuse requests until you start {peer.name}"
        elif each.kind == API_SERVICE:
            change, sentence = _api_service, f"create {each.title} again"
        else:
            continue
        if await _leads_somewhere(kube, peer, originals, each.clients[0]):
            steps.append(Step(sentence, partial(_put_back, kube, each, partial(change, each))))
    return steps


def _with_webhooks(original: Original, current: Json | None) -> Json | None:
    """Leaves those that an upgrade or a GitOps controller has put back: they are newer."""
    peer = next(each for each in PEERS if each.name == original.peer)
    if current is None or webhooks_of(peer, current):
        return None
    return current | {"webhooks": [*original.fields["webhooks"], *current.get("webhooks", ())]}


def _api_service(original: Original, current: Json | None) -> Json | None:
    metadata = original.fields["metadata"] | {"name": original.name}
    head = {"apiVersion": API_VERSIONS[API_SERVICE], "kind": API_SERVICE, "metadata": metadata}
    return None if current else head | {"spec": original.fields["spec"]}


async def _conversions(kube: Kube, originals: Sequence[Original], is_removed: bool) -> list[Step]:
    steps = []
    for name in (crd.name for crd in CRDS):
        known = [each for each in originals if (each.kind, each.name) == (CRD, name)]
        original = known[0] if known else Original(KUEUE.name, CRD, name, {"annotations": {}})
        installed = await _find(kube, original)
        if installed is None or is_ours(installed):
            continue
        text = annotations_of(installed).get(SAVED_CONVERSION_ANNOTATION)
        if not (text or known):
            continue
        conversion = msgspec.json.decode(text) if text else installed["spec"]["conversion"]
        client = conversion.get("webhook", {}).get("clientConfig", {})
        is_served = not client or (
            not is_removed and await _leads_somewhere(kube, KUEUE, originals, client)
        )
        # Read without conversion, an object that is stored in the old version would lose fields.
        if is_served or OLD_VERSION in installed["status"]["storedVersions"]:
            sentence = f"give the conversion of the CRD {name} back to Kueue"
            sentence += "" if is_served else f", without which its {OLD_VERSION} can't be read"
        else:
            conversion = None
            sentence = f"stop serving {OLD_VERSION} of the CRD {name}, as nobody would convert it"
        change = partial(_with_conversion, original, conversion)
        steps.append(Step(sentence, partial(_put_back, kube, original, change)))
    return steps


def _with_conversion(original: Original, conversion: Json | None, crd: Json | None) -> Json | None:
    if crd is None:
        return None
    annotations = crd["metadata"].setdefault("annotations", {})
    before = msgspec.json.encode(crd)
    was_repointed = annotations.pop(SAVED_CONVERSION_ANNOTATION, None) is not None
    if conversion:
        annotations |= original.fields["annotations"] | annotations
    if was_repointed or not conversion:
        crd["spec"]["conversion"] = conversion or {"strategy": "None"}
        for version in crd["spec"]["versions"]:
            if version["name"] == OLD_VERSION:
                version["served"] = conversion is not None
    return None if msgspec.json.encode(crd) == before else crd


async def _put_back(
    kube: Kube, original: Original, change: Callable[[Json | None], Json | None]
) -> None:
    """The fields' managers too, or the peer's next server-side apply would conflict with us."""

    def with_managers(current: Json | None) -> Json | None:
        managers = current["metadata"].get("managedFields", ()) if current else ()
        # An object whose managers have all gone is no longer tracked.
        are_ours = not managers or any(each["manager"] == USER_AGENT for each in managers)
        if current is None or not (original.managed_fields and are_ours):
            return None
        current["metadata"]["managedFields"] = original.managed_fields
        return current

    await revise(kube, _path(original), change)
    await revise(kube, _path(original), with_managers)


async def _starts(kube: Kube, originals: Sequence[Original]) -> list[Step]:
    """A Deployment that someone has scaled up meanwhile stays as it is."""
    steps = []
    for each in originals:
        current = await _find(kube, each) if "replicas" in each.fields else None
        if current and not current["spec"]["replicas"]:
            replicas = each.fields["replicas"]
            sentence = f"scale {each.title} back to {replicas}"
            steps.append(Step(sentence, partial(scale, kube, _path(each), replicas)))
    return steps
