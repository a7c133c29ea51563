"""Installs and upgrades our CRDs, and shares the peer's where those are already there."""

import asyncio
import base64
from itertools import compress
from typing import NamedTuple

import msgspec

from gangyard.errors import PreconditionError
from gangyard.kube.client import Kube, api_path
from gangyard.kube.crds.definitions import (
    CRDS,
    OLD_VERSION,
    STORED_VERSION,
    Crd,
    definition,
    is_ours,
)
from gangyard.kube.crds.optional import HYPERNODE_CRD, OPTIONAL_CRDS, OptionalCrd
from gangyard.kube.crds.widening import widened_versions
from gangyard.kube.objects import Json, find, revise
from gangyard.kube.own_rights import Need, require_rights
from gangyard.kube.stamps import is_newer, revision_of, stamped
from gangyard.revision import REVISION

# On a peer's CRD: its `spec.conversion`, as JSON, from before we pointed it at ourselves.
SAVED_CONVERSION_ANNOTATION = "gangyard.dev/saved-conversion"

_ESTABLISH_SECONDS = 60
_POLL_SECONDS = 0.1
_CREATE = Need("create", "customresourcedefinitions.apiextensions.k8s.io")


class ServiceReference(NamedTuple):
    namespace: str
    name: str
    port: int

    @property
    def url(self) -> str:
        return f"https://{self.name}.{self.namespace}.svc:{self.port}"


class WebhookAddress(NamedTuple):
    """Where the API server reaches our webhook server, and the CAs (in PEM) that it may trust."""

    url: str
    ca_certificate: bytes
    service: ServiceReference | None = None

    def client_config(self, route: str) -> Json:
        trust = {"caBundle": base64.b64encode(self.ca_certificate).decode()}
        if self.service:
            return {"service": self.service._asdict() | {"path": f"/{route}"}, **trust}
        return {"url": f"{self.url}/{route}", **trust}


async def install_crds(kube: Kube, conversion: WebhookAddress | None) -> None:
    """Without `conversion`, v1beta1 is served only for kinds that are the same in both versions."""
    await missing_crds(kube)  # Refuses a CRD that we can't use before anything has changed.
    outcomes = await asyncio.gather(
        *(_install(kube, crd, conversion) for crd in CRDS),
        *(_install_optional(kube, crd) for crd in OPTIONAL_CRDS),
        return_exceptions=True,
    )
    for outcome in outcomes:
        if outcome is not None:
            raise outcome


async def rehearse_crds(kube: Kube) -> None:
    """Raises what `install_crds` would, and changes nothing."""
    await missing_crds(kube)
    absent: list[str] = []

    async def rehearse(crd: Crd | OptionalCrd, name: str) -> None:
        def change(installed: Json | None) -> Json | None:
            if installed is None:
                absent.append(name)
            if installed is None or not _is_ours_to_upgrade(installed):
                return None
            if isinstance(crd, OptionalCrd):
                return _upgraded(installed, crd.definition())
            conversion = installed["spec"]["conversion"]
            return _upgraded(
                installed, definition(crd, conversion if "webhook" in conversion else None)
            )

        await revise(kube, _path(name), change, dry_run=True)

    await asyncio.gather(
        *(rehearse(crd, crd.name) for crd in CRDS),
        *(rehearse(crd, crd.definition()["metadata"]["name"]) for crd in OPTIONAL_CRDS),
    )
    if absent:  # Dry runs of these would double the time of a first start.
        try:
            await require_rights(kube, [_CREATE])
        except PreconditionError as error:
            lacks = f"the cluster lacks the CRDs {', '.join(sorted(absent))}"
            raise PreconditionError(f"{lacks}, and {error}: run `gangyard add-crds`") from error


async def install_hypernode_crd(kube: Kube) -> None:
    await _install_optional(kube, HYPERNODE_CRD)


async def _install_optional(kube: Kube, crd: OptionalCrd) -> None:
    """Leaves the peer's own as it is. No service requires this CRD, and none converts it."""
    ours = crd.definition()
    name = ours["metadata"]["name"]

    def change(installed: Json | None) -> Json | None:
        if installed is None:
            return stamped(ours)
        return _upgraded(installed, ours) if _is_ours_to_upgrade(installed) else None

    await revise(kube, _path(name), change)
    await _until_established(kube, name)


async def require_crds(kube: Kube) -> None:
    if missing := await missing_crds(kube):
        raise PreconditionError(
            f"the cluster lacks the CRDs {', '.join(missing)}: run with --install to add them"
        )


async def missing_crds(kube: Kube) -> list[str]:
    """Their names. Raises if one is installed, but too old or too new."""
    missing = []
    found = await asyncio.gather(*(find(kube, _path(crd.name)) for crd in CRDS))
    for crd, installed in zip(CRDS, found, strict=True):
        if installed is None:
            missing.append(crd.name)
        elif is_ours(installed) and (later := _later_stored_versions(installed)):
            raise PreconditionError(
                f"the CRD {crd.name} has objects stored as {', '.join(later)}, and this Gangyard "
                f"reads up to {STORED_VERSION}: run the newer release that installed it"
            )
        elif not _serves(installed, STORED_VERSION):
            raise PreconditionError(
                f"the installed CRD {crd.name} does not serve {STORED_VERSION}, which Gangyard "
                "needs: upgrade Kueue's CRDs to release 0.15 or later"
            )
    return missing


def _later_stored_versions(installed: Json) -> list[str]:
    stored = installed.get("status", {}).get("storedVersions") or ()
    return [name for name in stored if name not in (OLD_VERSION, STORED_VERSION)]


async def point_conversion(kube: Kube, address: WebhookAddress) -> list[Crd]:
    """Points the CRDs that convert v1beta1 by webhook at `address`, and returns them."""
    pointed = await asyncio.gather(*(_point(kube, crd, address) for crd in CRDS))
    return list(compress(CRDS, pointed))


async def _point(kube: Kube, crd: Crd, address: WebhookAddress) -> bool:
    converts = False

    def change(installed: Json | None) -> Json | None:
        nonlocal converts
        converts = installed is not None and _converts(installed, crd)
        return _pointed(installed, crd, address) if installed else None

    await revise(kube, _path(crd.name), change)
    return converts


async def _install(kube: Kube, crd: Crd, address: WebhookAddress | None) -> None:
    ours = definition(crd, _conversion(crd, address) if address else None)

    def change(installed: Json | None) -> Json | None:
        if installed is None:
            return stamped(ours)
        if _is_ours_to_upgrade(installed):
            return _upgraded(installed, ours)
        return _pointed(installed, crd, address) if address else None

    await revise(kube, _path(crd.name), change)
    await _until_established(kube, crd.name)


def _is_ours_to_upgrade(installed: Json) -> bool:
    """A newer release's is treated like a peer's: only its conversion is ours to point."""
    return is_ours(installed) and not is_newer(installed)


def _upgraded(installed: Json, ours: Json) -> Json | None:
    """None if it is up to date: validating each CRD again would slow every takeover."""
    spec = ours["spec"] | {"versions": widened_versions(installed, ours["spec"]["versions"])}
    as_stored = {"conversion": {"strategy": "None"}} | spec
    as_stored["names"] = installed["spec"]["names"] | _without_empty(spec["names"])
    as_stored["versions"] = list(map(_without_empty, spec["versions"]))
    is_current = msgspec.json.decode(msgspec.json.encode(as_stored)) == installed["spec"]
    if is_current and revision_of(installed) == REVISION:
        return None
    return stamped(installed | {"spec": spec})


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value or value is False}


def _converts(installed: Json, crd: Crd) -> bool:
    has_webhook = "webhook" in installed["spec"]["conversion"]
    return _serves(installed, OLD_VERSION) and (crd.converted or has_webhook)


def _pointed(installed: Json, crd: Crd, address: WebhookAddress) -> Json | None:
    earlier = installed["spec"]["conversion"]
    if not _converts(installed, crd) or earlier == _conversion(crd, address):
        return None
    client = earlier.get("webhook", {}).get("clientConfig", {})
    target = client.get("url") or client.get("service", {}).get("path", "")
    if not target.endswith(crd.conversion_route):
        annotations = installed["metadata"].setdefault("annotations", {})
        annotations[SAVED_CONVERSION_ANNOTATION] = msgspec.json.encode(earlier).decode()
    installed["spec"]["conversion"] = _conversion(crd, address)
    return installed


def _conversion(crd: Crd, address: WebhookAddress) -> Json:
    client = address.client_config(crd.conversion_route)
    return {
        "strategy": "Webhook",
        "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]},
    }


async def _until_established(kube: Kube, name: str) -> None:
    conditions: list[Json] = []
    try:
        async with asyncio.timeout(_ESTABLISH_SECONDS):
            while True:
                installed = await find(kube, _path(name)) or {}
                conditions = installed.get("status", {}).get("conditions") or []
                if any((c["type"], c["status"]) == ("Established", "True") for c in conditions):
                    return
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError as error:
        causes = "; ".join(c["message"] for c in conditions) or "the API server gives no reason"
        raise PreconditionError(f"the CRD {name} is not established: {causes}") from error


def _serves(installed: Json, version: str) -> bool:
    return any(v["name"] == version and v["served"] for v in installed["spec"]["versions"])


def _path(name: str) -> str:
    return api_path("apiextensions.k8s.io/v1", "customresourcedefinitions", name=name)
