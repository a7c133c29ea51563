"""The objects that a user may `kubectl describe` to learn about a workload."""

from collections.abc import Sequence
from heapq import nsmallest
from typing import Any

from gangyard.kube.client import Kube
from gangyard.kube.events import Subject
from gangyard.kube.objects import find
from gangyard.manifests import Json
from gangyard_admission.shell.kubernetes.ancestry import REPLICA_SET
from gangyard_admission.shell.kubernetes.collection import Collection, controller_of, path_of
from gangyard_admission.shell.kubernetes.pods.gangs import GangKey, Gangs
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

_PODS_TOLD = 8
_MAX_REMEMBERED = 10_000


class Audiences:
    """`jobs` has every collection of objects that stand for workloads."""

    def __init__(self, kube: Kube, gangs: Gangs, jobs: Sequence[Collection[Any]]) -> None:
        self._kube, self._gangs = kube, gangs
        self._jobs = {each.kind.id: each for each in jobs}
        self._deployments: dict[str, Json | None] = {}  # By their ReplicaSets' UIDs.

    async def of(self, tracked: Tracked) -> tuple[list[Subject], list[Subject]]:
        """Those that are this workload's alone, and owners that may have others too."""
        if (job := tracked.job) is None:
            return [], []
        if job.uid:
            jobs = self._jobs.get(tracked.job_kind.id) if tracked.job_kind else None
            body = jobs.get(job.namespace, job.name) if jobs is not None else None
            owner = controller_of(body["metadata"]) if body else None
            return [job], [_subject(job.namespace, owner)] if owner else []
        pods = self._gangs.pods_of(GangKey(job.kind, job.namespace, job.name))
        waiting = (pod for pod in pods if pod.active and not pod.started)
        told = nsmallest(_PODS_TOLD, waiting, key=lambda p: (len(p.metadata.name), p.metadata.name))
        own = [*self._group(job), *(pod.subject for pod in told)]
        references = [*tracked.stored.metadata.owner_references]
        if told and (controller := told[0].controller):
            references.append(await self._above(job.namespace, controller))
        owners = (_subject(job.namespace, each) for each in references if each["kind"] != "Pod")
        return own, [each for each in dict.fromkeys(owners) if each not in own]

    def unaware_of_evictions(self, tracked: Tracked) -> list[Subject]:
        """A job that is suspended, and a pod that is deleted, get a `Stopped` Event."""
        if (job := tracked.job) is None or tracked.job_kind:
            return []
        if job.uid:
            return [job]
        pods = self._gangs.pods_of(GangKey(job.kind, job.namespace, job.name))
        references = [*tracked.stored.metadata.owner_references]
        if pods and (controller := pods[0].controller):
            references.append(controller)
        owners = (_subject(job.namespace, each) for each in references if each["kind"] != "Pod")
        return list(dict.fromkeys((*self._group(job), *owners)))

    async def as_users_know(self, subject: Subject) -> Subject:
        reference = {"kind": subject.kind, "name": subject.name, "uid": subject.uid}
        above = await self._above(subject.namespace, reference)
        return subject if above is reference else _subject(subject.namespace, above)

    def _group(self, gang: Subject) -> list[Subject]:
        """The PodGroup or StatefulSet that it is named after."""
        groups = self._jobs.get(gang.kind) if gang.kind != "LeaderWorkerSet" else None
        body = groups.get(gang.namespace, gang.name) if groups is not None else None
        return [Subject.of(body)] if body else []

    async def _above(self, namespace: str, controller: Json) -> Json:
        """Users know their Deployment, and not its ReplicaSet."""
        if controller["kind"] != REPLICA_SET.kind:
            return controller
        if controller["uid"] not in self._deployments:
            body = await find(self._kube, path_of(REPLICA_SET, (namespace, controller["name"])))
            if len(self._deployments) >= _MAX_REMEMBERED:
                self._deployments.clear()
            self._deployments[controller["uid"]] = body and controller_of(body["metadata"])
        return self._deployments[controller["uid"]] or controller


def _subject(namespace: str, owner: Json) -> Subject:
    return Subject(owner["apiVersion"], owner["kind"], namespace, owner["name"], owner["uid"])
