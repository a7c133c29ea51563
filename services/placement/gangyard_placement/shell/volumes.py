"""Follows claims, volumes, classes and namespaces, and gets a pod its volumes before its bind."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import MERGE_PATCH, ApiError, Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.model.pod_rules import Volume
from gangyard.model.topology import Node
from gangyard_placement.core.rules import Census, Resident
from gangyard_placement.core.rules.queries import NamedClaim
from gangyard_placement.core.rules.storage import VolumeClaim
from gangyard_placement.shell.gate import Gate
from gangyard_placement.shell.storage_objects import (
    SELECTED_NODE,
    KubeClaim,
    KubeClass,
    KubeObject,
    KubeVolume,
    read_claim,
    read_class,
    read_volume,
)
from gangyard_placement.shell.writes import Wanted

log = structlog.get_logger()

# kube-scheduler's default.
BIND_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 1.0
_CLAIMS, _VOLUMES = "persistentvolumeclaims", "persistentvolumes"
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_PASSING = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
)


class _RefusedError(Exception):
    """The pod can't have its volumes on this node."""


class Volumes:
    """Keeps the census's storage current while its `informers` run, and then calls `on_change`."""

    def __init__(
        self, kube: Kube, census: Census, gate: Gate, on_change: Callable[[], None]
    ) -> None:
        self._kube, self._census, self._on_change = kube, census, on_change
        self._storage = census.storage
        self._storage.exists = True
        self._claims = Informer(
            kube, api_path("v1", _CLAIMS), KubeClaim, gate.guarded(self._on_claim)
        )
        self._volumes = Informer(
            kube, api_path("v1", _VOLUMES), KubeVolume, gate.guarded(self._on_volume)
        )
        classes = api_path("storage.k8s.io/v1", "storageclasses")
        self.informers: list[Informer[Any]] = [
            self._claims,
            self._volumes,
            Informer(kube, classes, KubeClass, gate.guarded(self._on_class)),
            Informer(
                kube, api_path("v1", "namespaces"), KubeObject, gate.guarded(self._on_namespace)
            ),
        ]
        # The claims that a write is under way for, each with the volume that it takes, if any.
        self._writing: dict[NamedClaim, str] = {}
        self._waiters: dict[NamedClaim, set[asyncio.Event]] = {}

    def are_bound(self, resident: Resident) -> bool:
        volumes = resident.rules.volumes if resident.rules else ()
        names = (NamedClaim(resident.namespace, volume.claim) for volume in volumes)
        return all(claim and claim.bound for claim in map(self._storage.claims.get, names))

    async def prepare(
        self, uid: str, resident: Resident, node: Node, is_open: Wanted
    ) -> str | None:
        """While the bind `is_open`, waits until the pod's claims are bound, or returns why not."""
        volumes = resident.rules.volumes if resident.rules else ()
        if not volumes:
            return None
        claims = {NamedClaim(resident.namespace, volume.claim): volume for volume in volumes}
        changed = asyncio.Event()
        asked: set[NamedClaim] = set()
        awaited = "the API server doesn't answer"
        for name in claims:
            self._waiters.setdefault(name, set()).add(changed)
        try:
            async with asyncio.timeout(BIND_TIMEOUT_SECONDS):
                while await is_open():
                    changed.clear()
                    if not (awaited := await self._advance(uid, claims, node, asked)):
                        break
                    with suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), _POLL_SECONDS)
        except _RefusedError as refusal:
            return str(refusal)
        except TimeoutError:
            return f"after {BIND_TIMEOUT_SECONDS} seconds, {awaited}"
        finally:
            for name in claims:
                self._waiters[name].remove(changed)
                if not self._waiters[name]:
                    del self._waiters[name]
        return None

    async def _advance(
        self, uid: str, claims: dict[NamedClaim, Volume], node: Node, asked: set[NamedClaim]
    ) -> str:
        """Returns what it still waits for. `asked` has the claims for which it chose the node."""
        unmatched: list[VolumeClaim] = []
        awaited = ""
        for name, mounted in claims.items():
            subject = f"PersistentVolumeClaim {name.name}"
            claim, (problem, volume) = self._storage.claims.get(name), self._storage.standing(name)
            # It may be that of an earlier pod of the same name, and about to be collected.
            if claim and mounted.ephemeral and claim.owner != uid:
                return f"{subject} is not the pod's own"
            if claim and (claim.terminating or claim.lost):
                raise _RefusedError(problem)
            if problem or claim is None:
                return problem
            if volume and not volume.serves(node.labels):
                raise _RefusedError(f"node {node.name} can't reach the volume of {subject}")
            if not claim.bound:
                awaited = f"{subject} is not bound yet"
            if volume or claim.selected_node:
                continue
            if name in self._writing:
                return awaited
            if name in asked:
                # That is how a provisioner asks for another node.
                raise _RefusedError(f"no volume could be made for {subject} on node {node.name}")
            unmatched.append(claim)
        if unmatched:
            await self._supply(unmatched, node, asked)
        return awaited

    async def _supply(self, claims: list[VolumeClaim], node: Node, asked: set[NamedClaim]) -> None:
        taken = set(self._writing.values())
        picks = self._storage.match([claim.wants for claim in claims], node.labels, taken)
        if picks is None:
            names = ", ".join(claim.id.name for claim in claims)
            raise _RefusedError(f"node {node.name} has no volume for PersistentVolumeClaim {names}")
        # Each write names the version that was matched, so that no other binder is overruled.
        writes = [self._write_for(c, pick, node) for c, pick in zip(claims, picks, strict=True)]
        self._writing |= {claim.id: pick for claim, pick in zip(claims, picks, strict=True)}
        try:
            for claim, pick, (path, patch) in zip(claims, picks, writes, strict=True):
                reply = await self._kube.call("PATCH", path, patch, content_type=MERGE_PATCH)
                (self._volumes if pick else self._claims).observe(reply)
                if not pick:
                    asked.add(claim.id)
        except (ApiError, UnavailableError) as error:
            if isinstance(error, ApiError) and error.status not in _PASSING:
                raise _RefusedError(str(error)) from error
            log.info("will try a volume again", node=node.name, error=str(error))
        finally:
            for claim in claims:
                del self._writing[claim.id]

    def _write_for(self, claim: VolumeClaim, pick: str, node: Node) -> tuple[str, Any]:
        """The volume controller, or a provisioner, does the rest."""
        namespace, name = claim.id.namespace, claim.id.name
        known = self._volumes.get("", pick) if pick else self._claims.get(namespace, name)
        assert known is not None
        metadata = {
            "resourceVersion": known.metadata.resource_version,
            "annotations": {_BOUND_BY_CONTROLLER: "yes"} if pick else {SELECTED_NODE: node.name},
        }
        if not pick:
            return api_path("v1", _CLAIMS, namespace, name), {"metadata": metadata}
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
        spec = {"claimRef": reference | {"namespace": namespace, "name": name}}
        return api_path("v1", _VOLUMES, name=pick), {"metadata": metadata, "spec": spec}

    def _on_claim(self, old: KubeClaim | None, new: KubeClaim | None) -> None:
        if known := new or old:
            name = NamedClaim(known.metadata.namespace, known.metadata.name)
            self._storage.put_claim(name, read_claim(new) if new else None)
            self._changed(name)

    def _on_volume(self, old: KubeVolume | None, new: KubeVolume | None) -> None:
        if known := new or old:
            volume = read_volume(new) if new else None
            self._storage.put_volume(known.metadata.name, volume)
            self._changed(volume.claim if volume else None)

    def _on_class(self, old: KubeClass | None, new: KubeClass | None) -> None:
        if known := new or old:
            self._storage.put_class(known.metadata.name, read_class(new) if new else None)
            self._changed()

    def _on_namespace(self, old: KubeObject | None, new: KubeObject | None) -> None:
        if known := new or old:
            self._census.put_namespace(known.metadata.name, new.metadata.labels if new else None)
            self._changed()

    def _changed(self, claim: NamedClaim | None = None) -> None:
        for waiter in self._waiters.get(claim, ()) if claim else ():
            waiter.set()
        self._on_change()
