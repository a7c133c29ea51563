"""Follows and writes the pods of Volcano Jobs."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from gangyard.kube.client import ApiError, Kube, is_overtaken
from gangyard.manifests import KINDS, Json
from gangyard.manifests.volcano.job.spec import JOB_NAME
from gangyard_admission.shell.kubernetes.collection import Collection, Key, path_of
from gangyard_admission.shell.kubernetes.jobs.pods import worth_waiting_for
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import TRACKING_FINALIZER, Pod, StoredPod

Item = TypeVar("Item")

_POD = KINDS["Pod"]
_LARGEST_BATCH = 32


class PodWatch:
    def __init__(self, kube: Kube, touch: Callable[[Key], None]) -> None:
        self.collection = Collection(
            kube, _POD, StoredPod, self._on_change, params={"labelSelector": JOB_NAME}
        )
        self._kube, self._touch = kube, touch
        self._by_job: dict[Key, dict[str, tuple[StoredPod, Pod]]] = defaultdict(dict)

    def of(self, job: Key) -> dict[str, tuple[StoredPod, Pod]]:
        """By UID, the pods that have this job's name, whoever owns them."""
        return dict(self._by_job.get(job, {}))

    def _on_change(self, old: StoredPod | None, new: StoredPod | None) -> None:
        if old:
            del self._by_job[old.job_key][old.metadata.uid]
            if not self._by_job[old.job_key]:
                del self._by_job[old.job_key]
            self._touch(old.job_key)
        if new:
            self._by_job[new.job_key][new.metadata.uid] = new, new.read()
            self._touch(new.job_key)

    async def without_hope(self, pods: list[Pod], overdue_before: int) -> list[Pod]:
        """The same pods, with those marked that no kubelet is left to end."""
        overdue = [p for p in pods if p.busy and p.deleted_at and p.deleted_at <= overdue_before]
        dead = set()
        for node in {pod.node for pod in overdue} - {""}:
            terminating = {"metadata": {"deletionTimestamp": ""}, "spec": {"nodeName": node}}
            if not await worth_waiting_for(self._kube, [terminating]):
                dead.add(node)
        abandoned = {pod.uid for pod in overdue if pod.node in dead}
        return [replace(pod, abandoned=True) if pod.uid in abandoned else pod for pod in pods]

    async def create(self, bodies: Iterable[Json]) -> None:
        await in_batches(bodies, self.collection.create)

    async def let_go(self, stored: StoredPod, delete: bool) -> None:
        """Each write names the version that was judged, so a pod that has just ended is kept."""
        version, finalizers = stored.metadata.resource_version, stored.metadata.finalizers
        try:
            if TRACKING_FINALIZER in finalizers:
                rest = {"finalizers": [each for each in finalizers if each != TRACKING_FINALIZER]}
                await self.collection.patch(stored.key, {"metadata": rest}, version=version)
                return  # Its new version is judged again.
            if delete:
                options = {
                    "preconditions": {"uid": stored.metadata.uid, "resourceVersion": version}
                }
                path = path_of(_POD, stored.key)
                self.collection.observe(await self._kube.call("DELETE", path, options))
        except ApiError as error:
            # The watch brings the change.
            if not is_overtaken(error):
                raise


async def in_batches(items: Iterable[Item], write: Callable[[Item], Awaitable[None]]) -> None:
    """The batches double, so that a write which is bound to be refused is tried only once."""
    rest, size = iter(items), 1
    while batch := list(islice(rest, size)):
        for result in await asyncio.gather(*map(write, batch), return_exceptions=True):
            if result is not None:
                raise result
        size = min(2 * size, _LARGEST_BATCH)
