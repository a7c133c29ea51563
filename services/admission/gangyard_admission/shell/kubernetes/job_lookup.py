"""Finds the workloads behind a name that a user types, asking the API server where needed."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from gangyard.access.caller import require
from gangyard.access.rights import right
from gangyard.errors import InvalidInputError, NotFoundError, PreconditionError
from gangyard.kube.client import MERGE_PATCH, ApiError, Kube
from gangyard.kube.events import Events
from gangyard.kube.labels import OUR_SCHEDULERS
from gangyard.kube.objects import find
from gangyard.manifests import KINDS, Json, Kind, ObjectRef
from gangyard.manifests.findings import quoted
from gangyard.manifests.kinds import group_of
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import read
from gangyard.manifests.volcano.group_gangs import NOT_ENOUGH_OF_TASK, NOT_ENOUGH_PODS
from gangyard.manifests.volcano.pod_groups import GROUP_SHAPES
from gangyard.model.workloads import State
from gangyard_admission.shell.kubernetes.ancestry import REPLICA_SET, Ancestry
from gangyard_admission.shell.kubernetes.collection import Collection, controller_of, path_of
from gangyard_admission.shell.kubernetes.pod_groups.status import NOT_ENOUGH_RESOURCES
from gangyard_admission.shell.kubernetes.pods.gangs import GangKey, Gangs
from gangyard_admission.shell.kubernetes.pods.identity import POD_GROUP
from gangyard_admission.shell.kubernetes.refusals import refusal
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.near_misses import no_such_kind

# No watch has all objects of these kinds.
_FETCHED = ("Pod", "Deployment", "StatefulSet", "LeaderWorkerSet", "CronJob", *GROUP_SHAPES)
_FAULTS = ("Misconfigured", "FailedUpdate", "PodGroupNotFound")
_SHORTFALLS = ("WaitingForPods", NOT_ENOUGH_PODS, NOT_ENOUGH_OF_TASK, NOT_ENOUGH_RESOURCES)
_MAX_NAME = 253


class _Found(NamedTuple):
    kind: Kind
    body: Json
    workloads: list[Tracked]
    gangs: list[GangKey]

    @property
    def ref(self) -> ObjectRef:
        metadata = self.body["metadata"]
        return ObjectRef(self.kind.id, metadata["namespace"], metadata["name"])


class JobLookup:
    """`jobs` are the collections that have every object of their kind."""

    def __init__(
        self,
        kube: Kube,
        tracker: Tracker,
        gangs: Gangs,
        ancestry: Ancestry,
        events: Events,
        jobs: Sequence[Collection[Any]],
    ) -> None:
        self._kube, self._tracker, self._gangs = kube, tracker, gangs
        self._ancestry, self._events = ancestry, events
        self._jobs = {each.kind: each for each in jobs}
        self._kinds = [*self._jobs, *map(KINDS.__getitem__, _FETCHED)]

    async def workloads(self, namespace: str, text: str) -> list[str]:
        """The unfinished ones, oldest first, or else the latest. See `Backend.workloads_of_job`."""
        spelling, slash, name = text.rpartition("/")
        if slash and is_spelt(KINDS["Workload"], spelling):
            return [name] if self._tracker.named((namespace, name)) else []
        if found := await self._find(namespace, text):
            if not found.workloads:
                raise NotFoundError(f"{found.ref} has no workload: {self._why_none(found)}")
            return [each.durable.name for each in found.workloads]
        pods = self._gangs.pods_of(GangKey(POD_GROUP, namespace, text))
        if why := self._events.latest({pod.metadata.uid for pod in pods}, _FAULTS + _SHORTFALLS):
            raise NotFoundError(f"pod group {namespace}/{text} has no workload: {why}")
        may_be_pod = not slash or is_spelt(KINDS["Pod"], spelling)
        if may_be_pod and (why := self._events.latest_of_pod(namespace, name, "Stopped")):
            raise NotFoundError(f"Pod {namespace}/{name} was stopped, and is gone: {why}")
        return []

    async def halt(self, namespace: str, text: str) -> str | None:
        """Each pod of a Deployment is a workload, and so is each pod that replaces one."""
        if is_spelt(KINDS["Workload"], text.rpartition("/")[0]):
            return None
        found = await self._find(namespace, text)
        if found and found.kind.id == "Deployment":
            await require(right("patch", "Deployment", namespace, "scale"))
            path = path_of(found.kind, (namespace, found.ref.name), "scale")
            try:
                stopped = {"spec": {"replicas": 0}}
                await self._kube.call("PATCH", path, stopped, content_type=MERGE_PATCH)
            except ApiError as error:
                raise refusal(error, str(found.ref)) from error
            return f"{found.ref} was scaled to 0"
        return None

    async def _find(self, namespace: str, text: str) -> _Found | None:
        spelling, slash, name = text.rpartition("/")
        kinds = [kind for kind in self._kinds if not slash or is_spelt(kind, spelling)]
        if not kinds:
            raise no_such_kind(spelling, (kind.id for kind in self._kinds))
        if any(not each.strip(".") or len(each) > _MAX_NAME for each in (namespace, name)):
            return None
        if slash and spelling.lower() in ("job", "jobs"):  # As in kubectl, which prefers batch/v1.
            kinds = [kind for kind in kinds if kind.id == "Job"]
        bodies = await asyncio.gather(*(self._get(kind, namespace, name) for kind in kinds))
        found = [await self._trace(k, body) for k, body in zip(kinds, bodies, strict=True) if body]
        return _choose(found, name)

    async def _get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        if kind in self._jobs:
            return self._jobs[kind].get(namespace, name)
        try:
            return await find(self._kube, path_of(kind, (namespace, name)))
        except PreconditionError:  # Without the right to one kind, the others can still be found.
            return None

    async def _trace(self, kind: Kind, body: Json) -> _Found:
        metadata = body["metadata"]
        namespace, uid = metadata["namespace"], metadata["uid"]
        uids = {uid, *await self._children(kind, body)}
        if kind.id == "Pod":
            gangs = list(filter(None, [self._gangs.gang_of(uid)]))
        elif kind.id in GROUP_SHAPES:
            gangs = [GangKey(kind.id, namespace, metadata["name"])]
        else:
            gangs = self._gangs.controlled_by(namespace, uids)
        workloads = [each for owner in uids for each in self._tracker.owned_by(owner, namespace)]
        workloads += filter(None, (self._gangs.workload_of(key.kind, key[1:]) for key in gangs))
        if not workloads and (ancestor := await self._ancestry.of(body)):
            workloads = list(ancestor.workloads)
        workloads = sorted(set(workloads), key=lambda t: (t.durable.created_at, t.durable.name))
        unfinished = [each for each in workloads if not _has_finished(each)]
        return _Found(kind, body, unfinished or workloads[-1:], gangs)

    async def _children(self, kind: Kind, body: Json) -> list[str]:
        """The UIDs of what lies between it and its workloads."""
        metadata = body["metadata"]
        if kind.id == "CronJob":
            children = list(self._jobs[KINDS["Job"]])
        elif kind.id == "Deployment":
            labels = read(body, ("spec", "selector", "matchLabels")) or {}
            params = {"labelSelector": ",".join(f"{k}={v}" for k, v in labels.items())}
            path = path_of(REPLICA_SET, (metadata["namespace"], ""))
            children = (await find(self._kube, path, params) or {}).get("items", [])
        else:
            return []
        owned = ((each, controller_of(each["metadata"])) for each in children)
        return [
            each["metadata"]["uid"] for each, by in owned if by and by["uid"] == metadata["uid"]
        ]

    def _why_none(self, found: _Found) -> str:
        kind, body = found.kind.id, found.body
        pods = [pod for key in found.gangs for pod in self._gangs.pods_of(key)]
        uids = {body["metadata"]["uid"], *(pod.metadata.uid for pod in pods)}
        if kind in GROUP_SHAPES:
            least, has = read(body, ("spec", "minMember")) or 1, sum(pod.active for pod in pods)
            if has < least:
                return f"it is queued once it has {least} pods (minMember), and has {has}"
            for condition in read(body, ("status", "conditions")) or ():
                if condition.get("message"):
                    return str(condition["message"])
        if why := self._events.latest(uids, _FAULTS + _SHORTFALLS):
            return why
        groups = [key for key in found.gangs if key.kind in GROUP_SHAPES and key.kind != kind]
        if groups:
            group = f"{_spelling(KINDS[groups[0].kind])}/{groups[0].name}"
            return f"its PodGroup is not queued yet; ask about {group}"
        if kind == "CronJob":
            return f"it has no Job at present that is queued, by the label {QUEUE_LABEL}"
        labelled = read(body, ("metadata", "labels", QUEUE_LABEL))
        is_ours = kind == "VolcanoJob" or read(body, ("spec", "schedulerName")) in OUR_SCHEDULERS
        if not (labelled or is_ours or found.gangs):
            return f"Gangyard does not queue it, since it lacks the label {QUEUE_LABEL}"
        if read(body, ("spec", "replicas")) == 0:
            return "it has 0 replicas"
        return (
            "it has ended, or its Workload or its pods have yet to be created; "
            f"see `kubectl describe {_spelling(found.kind)}/{found.ref.name}`"
        )


def _choose(found: list[_Found], name: str) -> _Found | None:
    """A namesake that is a part of another, has finished or has no workload is no rival."""
    live = [each for each in found if not all(map(_has_finished, each.workloads))]
    rivals = live or [each for each in found if each.workloads]
    if not rivals:
        return next((each for each in found if each.gangs), found[0] if found else None)
    widest = max(rivals, key=lambda each: len(each.workloads))
    if all(set(each.workloads) <= set(widest.workloads) for each in rivals):
        return widest
    choices = " or ".join(f"{_spelling(each.kind)}/{name}" for each in rivals)
    raise InvalidInputError(f"{len(rivals)} jobs have the name {quoted(name)}; say {choices}")


def _has_finished(tracked: Tracked) -> bool:
    return tracked.durable.status.state is State.FINISHED


def _spelling(kind: Kind) -> str:
    """One that kubectl takes too."""
    namesake = kind.alias or kind.id in GROUP_SHAPES
    return f"{kind.kind.lower()}.{group_of(kind.api_version)}" if namesake else kind.kind.lower()


def is_spelt(kind: Kind, text: str) -> bool:
    """As NAME, NAME.GROUP or NAME.VERSION.GROUP."""
    name, _, qualifier = text.lower().partition(".")
    group, _, version = kind.api_version.rpartition("/")
    names = (kind.id.lower(), kind.kind.lower(), kind.plural, *kind.short_names)
    return name in names and qualifier in ("", group, f"{version}.{group}")
