"""Points the API server at this run's webhook server."""

from collections.abc import Container

import structlog

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds import (
    WebhookAddress,
    install_crds,
    missing_crds,
    point_conversion,
    rehearse_crds,
    require_crds,
)
from gangyard.kube.crds.definitions import OWNER, OWNER_LABEL
from gangyard.kube.crds.peers import ADMISSION_API
from gangyard.kube.objects import Json, find, revise
from gangyard.kube.stamps import REVISION_ANNOTATION, is_newer, revision_of, stamped
from gangyard.model.settings import Settings
from gangyard.revision import REVISION
from gangyard_admission.shell.webhook.configurations import (
    DEFAULT_QUEUE_JOBS,
    JOBS,
    QUEUES,
    follows_default_queues,
    mutating_webhooks,
    readdressed,
    route_of,
    validating_webhooks,
)
from gangyard_admission.shell.webhook.probes import until_called

log = structlog.get_logger()

_NAME = "gangyard"
MUTATING, VALIDATING = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
# A dry run calls no webhook, so any address will do.
_NOWHERE = WebhookAddress("https://gangyard.invalid", b"")


async def rehearse_registration(kube: Kube, settings: Settings, install: bool) -> None:
    """Raises what `register` would, as far as dry runs can tell, and changes nothing."""
    await (rehearse_crds if install else require_crds)(kube)
    for kind, webhooks in (
        (MUTATING, mutating_webhooks(_NOWHERE, settings)),
        (VALIDATING, validating_webhooks(_NOWHERE)),
    ):
        wanted = webhooks if install else await _required(kube, kind)
        await _store(kube, kind, wanted, dry_run=True)


async def register(
    kube: Kube,
    address: WebhookAddress,
    settings: Settings,
    install: bool,
    called: Container[str],
    is_shared: bool = False,
) -> None:
    """Returns once the API server calls us. If it can't reach us, the cluster is left as it was.

    An address that is registered already needs no proof, for which a takeover would have to wait.
    """
    mutating, validating = mutating_webhooks(address, settings), validating_webhooks(address)
    if install:
        await missing_crds(kube)  # Refuses a CRD that we can't use before anything has changed.
        mutating = await _of_a_newer_release(kube, MUTATING, address) or mutating
        validating = await _of_a_newer_release(kube, VALIDATING, address) or validating
    else:
        await require_crds(kube)
        mutating = await _installed(kube, MUTATING, address, mutating)
        validating = await _installed(kube, VALIDATING, address, validating)

    earlier = await find(kube, configuration_path(MUTATING))
    for webhook in earlier.get("webhooks", []) if earlier else ():
        if route_of(webhook) == DEFAULT_QUEUE_JOBS:  # No Job may slip by before we list them anew.
            mutating = with_default_queues(mutating, webhook["namespaceSelector"])
    is_new = not (_has_address(earlier, address) and await _is_complete(kube, address))
    await _store(kube, MUTATING, mutating)
    try:
        if is_new:
            await until_called(kube, address, [(JOBS, "Job")], called)
    except BaseException:
        if earlier:
            await _store(kube, MUTATING, earlier.get("webhooks", []))
        else:
            await kube.call("DELETE", configuration_path(MUTATING))
        raise

    await _store(kube, VALIDATING, validating)
    if install:
        for kind in (MUTATING, VALIDATING):
            await revise(kube, configuration_path(kind), _with_our_revision)
        await install_crds(kube, address)
        if not is_new:
            return
    converting = await point_conversion(kube, address)
    probes = [(crd.conversion_route, crd.kind.kind) for crd in converting if crd.converted]
    if is_new:
        # A standby converts by itself, so we may never hear of it.
        unheard = {route for route, _ in probes} if is_shared else ()
        await until_called(kube, address, [(QUEUES, "ClusterQueue"), *probes], called, unheard)


async def readdress(kube: Kube, address: WebhookAddress) -> None:
    """Changes nothing else, and nothing at all if this is the address."""

    def change(current: Json | None) -> Json | None:
        if not (current and current.get("webhooks")) or _has_address(current, address):
            return None
        return current | {"webhooks": [readdressed(each, address) for each in current["webhooks"]]}

    for kind in (MUTATING, VALIDATING):
        await revise(kube, configuration_path(kind), change)
    await point_conversion(kube, address)


def _has_address(configuration: Json | None, address: WebhookAddress) -> bool:
    webhooks = configuration.get("webhooks", []) if configuration else []
    return bool(webhooks) and all(each == readdressed(each, address) for each in webhooks)


async def _is_complete(kube: Kube, address: WebhookAddress) -> bool:
    """The validating webhooks get an address only once the API server has called it."""
    return _has_address(await find(kube, configuration_path(VALIDATING)), address)


async def select_default_queue_namespaces(kube: Kube, selector: Json) -> None:
    def change(current: Json | None) -> Json | None:
        installed = current.get("webhooks", []) if current else []
        wanted = with_default_queues(installed, selector)
        return current | {"webhooks": wanted} if current and wanted != installed else None

    await revise(kube, configuration_path(MUTATING), change)


def with_default_queues(webhooks: list[Json], selector: Json) -> list[Json]:
    return [
        each | {"namespaceSelector": selector} if follows_default_queues(each) else each
        for each in webhooks
    ]


def _coverage(webhooks: list[Json]) -> list[Json]:
    return [
        {
            "name": each["name"],
            "kinds": [(rule["apiGroups"], rule["resources"]) for rule in each["rules"]],
            "namespaces": None if follows_default_queues(each) else each["namespaceSelector"],
        }
        for each in webhooks
    ]


async def _installed(
    kube: Kube, kind: str, address: WebhookAddress, ours: list[Json]
) -> list[Json]:
    """The installed webhooks with our address. `ours` are those that an install would write."""
    webhooks = await _required(kube, kind)
    if _coverage(webhooks) != _coverage(ours):
        log.warning(
            "the installed webhooks cover other namespaces or kinds than the configuration says; "
            "run with --install to update them",
            kind=kind,
        )
    return [readdressed(webhook, address) for webhook in webhooks]


async def _of_a_newer_release(kube: Kube, kind: str, address: WebhookAddress) -> list[Json]:
    """Its webhooks, with our address. Ours might let through what it holds."""
    installed = await find(kube, configuration_path(kind))
    if not (installed and is_newer(installed) and installed.get("webhooks")):
        return []
    log.warning(
        "keeping the webhooks of a newer release; to replace them, remove the annotation "
        f"{REVISION_ANNOTATION} and restart",
        kind=kind,
        revision=revision_of(installed),
    )
    return [readdressed(webhook, address) for webhook in installed["webhooks"]]


def _with_our_revision(current: Json | None) -> Json | None:
    return stamped(current) if current and revision_of(current) < REVISION else None


async def _required(kube: Kube, kind: str) -> list[Json]:
    configuration = await find(kube, configuration_path(kind))
    if configuration is None:
        raise PreconditionError(
            f"the cluster lacks the {kind} {_NAME}: run with --install to add it"
        )
    return list(configuration.get("webhooks", []))


async def _store(kube: Kube, kind: str, webhooks: list[Json], dry_run: bool = False) -> None:
    metadata = {"name": _NAME, "labels": {OWNER_LABEL: OWNER}}
    new = {"apiVersion": ADMISSION_API, "kind": kind, "metadata": metadata}
    await revise(
        kube,
        configuration_path(kind),
        lambda current: (current or new) | {"webhooks": webhooks},
        dry_run,
    )


def configuration_path(kind: str) -> str:
    return api_path(ADMISSION_API, f"{kind.lower()}s", name=_NAME)
