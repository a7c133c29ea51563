"""Reads the cluster, and keeps account of what it could not read."""

import asyncio
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.labels import HELD_LABEL
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import KINDS, Json, Kind
from gangyard.manifests.kinds import group_of
from gangyard.model.wording import some
from gangyard_cli.lint.live import LINTED_KINDS, QUEUE_KINDS, list_kind, list_linted
from gangyard_cli.lint.problems import Rule
from gangyard_cli.migration.preflight.findings import Finding

CRD = Kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions")

# Without these, finding nothing would mean nothing.
_ESSENTIAL = frozenset((*QUEUE_KINDS, "Workload", "VolcanoJob", "Node", "Pod"))
# A stopped Kueue can't convert its objects. Gangyard will, so that must not keep it from starting.
_UNCONVERTED = "conversion webhook"


@dataclass
class Snapshot:
    """`objects` has lint's kinds by their ids. `forbidden` and `failed` kinds went unread."""

    kube: Kube
    version: Json
    groups: frozenset[str]
    objects: dict[str, list[Json]] = field(default_factory=dict)
    held_pods: list[Json] = field(default_factory=list)
    volcano_pods: list[Json] = field(default_factory=list)
    forbidden: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    not_checked: list[str] = field(default_factory=list)

    async def listed(self, kind: Kind, **selectors: str) -> list[Json]:
        if not self.serves(kind):
            return []
        return await self.attempt(kind, list_kind(self.kube, kind, **selectors)) or []

    async def found(self, kind: Kind, namespace: str, name: str) -> Json | None:
        path = api_path(kind.api_version, kind.plural, namespace, name)
        reply = await self.attempt(kind, self.kube.call("GET", path))
        return msgspec.json.decode(reply, type=Json) if reply else None

    async def pods_of(self, scheduler: str) -> list[Json]:
        selector = f"spec.schedulerName={scheduler},{UNFINISHED}"
        return await self.listed(KINDS["Pod"], fieldSelector=selector)

    def saw(self, kind_id: str) -> bool:
        return kind_id not in self.forbidden and kind_id not in self.failed

    def serves(self, kind: Kind) -> bool:
        """Rights are checked first, so even a kind that is not installed can be forbidden."""
        return group_of(kind.api_version) in self.groups

    async def attempt(self, kind: Kind, reading: Awaitable[Any]) -> Any:
        try:
            return await reading
        except (ApiError, UnavailableError) as error:
            status = error.status if isinstance(error, ApiError) else None
            if status == 403:
                self.forbidden.add(kind.id)
            elif status != 404:
                self.failed[kind.id] = str(error)
        return None

    def gaps(self) -> Iterator[Finding]:
        if self.forbidden:
            yield Finding(
                not _ESSENTIAL.isdisjoint(self.forbidden),
                Rule.UNLISTED_KIND,
                f"the result is incomplete: you may not read {some(self.forbidden, 60)}",
                "use an account that may get and list them in all namespaces",
            )
        if self.failed:
            grave = [
                error
                for kind, error in self.failed.items()
                if kind in _ESSENTIAL and _UNCONVERTED not in error
            ]
            yield Finding(
                bool(grave),
                Rule.UNLISTED_KIND,
                f"the result is incomplete: reading {some(self.failed, 60)} failed: "
                f"{next(iter(grave or self.failed.values()))}",
                "try again; if a conversion failed, do so while Kueue runs",
            )


async def take_snapshot(kube: Kube) -> Snapshot:
    try:
        version = msgspec.json.decode(await kube.call("GET", "/version"))
        groups = msgspec.json.decode(await kube.call("GET", "/apis"))["groups"]
    except ApiError as error:
        raise PreconditionError(f"can't ask the API server what it serves: {error}") from None
    snapshot = Snapshot(kube, version, frozenset(("", *(each["name"] for each in groups))))

    async def objects_of(kind: Kind) -> tuple[str, list[Json]]:
        found = snapshot.serves(kind) and await snapshot.attempt(kind, list_linted(kube, kind))
        return kind.id, found or []

    # Together, since the first list of a kind waits for the API server's cache of it.
    snapshot.objects = dict(await asyncio.gather(*map(objects_of, LINTED_KINDS)))
    snapshot.held_pods = await snapshot.listed(
        KINDS["Pod"], labelSelector=HELD_LABEL, fieldSelector=UNFINISHED
    )
    snapshot.volcano_pods = await snapshot.pods_of("volcano")
    return snapshot
