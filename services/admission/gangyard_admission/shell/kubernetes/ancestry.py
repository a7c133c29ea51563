"""Finds the queued job that an object is a part of, so that no pod is charged twice."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import Kube
from gangyard.kube.objects import find
from gangyard.manifests import KINDS, Json, Kind
from gangyard.manifests.kinds import kind_of
from gangyard_admission.shell.kubernetes.collection import JsonCollection, controller_of, path_of
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets", True)
_LINKS = (
    REPLICA_SET,
    *(KINDS[kind] for kind in ("Deployment", "StatefulSet", "CronJob")),
)
_LEAVES = ("Pod", "PodGroup")  # Every kind of job makes these.
_MAX_DEPTH = 8
_MEMORY_SECONDS = 30
_MAX_REMEMBERED = 10_000


class Ancestor(NamedTuple):
    """It has no `workloads` yet if it has only just been created."""

    kind: Kind
    body: Json
    workloads: Sequence[Tracked]

    @property
    def leaves_pods_to_kube_scheduler(self) -> bool:
        """Whether it holds quota for pods that were given no nodes."""
        statuses = (each.durable.status for each in self.workloads)
        grants = (each.grant for each in statuses if each.grant and holds_quota(each))
        return any(part.count and not part.nodes for grant in grants for part in grant.pod_sets)


class _Parent(NamedTuple):
    kind: Kind
    is_queued: Callable[[Json], bool]
    children: tuple[str, ...] | None
    cache: JsonCollection | None


class Ancestry:
    """Owner references are users' to write, so each counts only if the owner exists with that UID,
    and is of a kind that makes such children.
    """

    def __init__(self, kube: Kube, tracker: Tracker) -> None:
        self._kube = kube
        self._tracker = tracker
        self._parents: dict[tuple[str, str], _Parent] = {}
        self._remembered: dict[str, tuple[float, Json]] = {}

    def register(
        self,
        kind: Kind,
        is_queued: Callable[[Json], bool],
        children: tuple[str, ...] | None = (),
        cache: JsonCollection | None = None,
    ) -> None:
        """`is_queued` says whether such an object has or will get a Workload for all its pods.

        `children` are the `Kind.id`s that it makes besides pods and PodGroups; None is any kind.
        """
        self._parents[kind.api_version, kind.kind] = _Parent(kind, is_queued, children, cache)

    async def of(self, body: Json) -> Ancestor | None:
        """The topmost queued one. `body` needs `apiVersion`, `kind` and `metadata`.

        Asks the API server for what the watches lack. Raises UnavailableError if it can't tell.
        """
        found = None
        namespace = body["metadata"].get("namespace", "")
        child = kind_of(body["apiVersion"], body["kind"])
        child_id = child.id if child and child.kind not in _LEAVES else body["kind"]
        for _ in range(_MAX_DEPTH):
            reference = controller_of(body["metadata"])
            if reference is None or (kind := self._kind(reference, child_id)) is None:
                break
            parent = self._parents.get((kind.api_version, kind.kind))
            made = parent.children if parent else None
            if made is not None and child_id not in (*made, *_LEAVES):
                break
            if (owner := await self._fetch(kind, parent, namespace, reference)) is None:
                break
            if parent:
                await self._tracker.collection.synced.wait()
                workloads = self._tracker.owned_by(reference["uid"], namespace)
                if parent.is_queued(owner):
                    found = Ancestor(kind, owner, workloads)
            body, child_id = owner, kind.id
        return found

    def _kind(self, reference: Json, child_id: str) -> Kind | None:
        spelling = reference["apiVersion"], reference["kind"]
        if parent := self._parents.get(spelling):
            return parent.kind
        # A LeaderWorkerSet's leader owns its workers. What other pods create needs its own quota.
        links = (*_LINKS, KINDS["Pod"]) if child_id == "StatefulSet" else _LINKS
        return next((each for each in links if (each.api_version, each.kind) == spelling), None)

    async def _fetch(
        self, kind: Kind, parent: _Parent | None, namespace: str, reference: Json
    ) -> Json | None:
        key, uid, now = (namespace, reference["name"]), reference["uid"], time.monotonic()
        cached = parent.cache.get(*key) if parent and parent.cache is not None else None
        if cached and cached["metadata"]["uid"] == uid:
            return cached
        if (remembered := self._remembered.get(uid)) and remembered[0] > now:
            return remembered[1] if remembered[1]["metadata"]["namespace"] == namespace else None
        try:
            owner = await find(self._kube, path_of(kind, key))
        except PreconditionError as error:
            raise UnavailableError(str(error)) from error
        if owner is None or owner["metadata"]["uid"] != uid:
            return None
        if parent is None:  # A mere link, of which only the owner matters.
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[uid] = now + _MEMORY_SECONDS, {"metadata": owner["metadata"]}
        return owner
