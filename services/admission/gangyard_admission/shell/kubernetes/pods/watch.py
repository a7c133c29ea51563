"""The pods that admission may have to hold. The API server leaves out all others."""

import asyncio
from collections.abc import Callable, Iterator
from http import HTTPStatus

from gangyard.kube.client import ApiError, Kube
from gangyard.kube.conditions import timestamp
from gangyard.kube.containment import contained
from gangyard.kube.labels import HELD_LABEL, OUR_SCHEDULERS, ROUTE_LABEL, ROUTES
from gangyard.manifests import KINDS, Json
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.kubernetes.collection import Collection, Key, delete_object, path_of
from gangyard_admission.shell.kubernetes.pods.pod import Pod

_POD = KINDS["Pod"]
_STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_UNROUTED = f"{ROUTE_LABEL} notin ({','.join(ROUTES)})"
_OTHERS = ""


class PodWatch:
    """Selectors know no "or", so there is a watch for each scheduler name, which never changes."""

    def __init__(self, kube: Kube) -> None:
        self.listeners: list[Callable[[Pod | None, Pod | None], None]] = []
        self._kube = kube
        selectors = {name: (f"spec.schedulerName={name}", _UNROUTED) for name in OUR_SCHEDULERS}
        selectors[_OTHERS] = (
            ",".join(f"spec.schedulerName!={name}" for name in OUR_SCHEDULERS),
            f"{_UNROUTED},{HELD_LABEL}=true",
        )
        self._parts = {
            name: Collection(
                kube,
                _POD,
                Pod,
                self._on_change,
                params={"fieldSelector": fields, "labelSelector": labels},
            )
            for name, (fields, labels) in selectors.items()
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in self._parts.values():
                group.create_task(part.run())

    async def synced(self) -> None:
        for part in self._parts.values():
            await part.synced.wait()

    def __iter__(self) -> Iterator[Pod]:
        return (pod for part in self._parts.values() for pod in part)

    def get(self, key: Key) -> Pod | None:
        return next(filter(None, (part.get(*key) for part in self._parts.values())), None)

    async def patch(self, pod: Pod, changes: Json) -> None:
        """A merge patch, which fails if the pod has changed since."""
        version = pod.metadata.resource_version
        await self._part(pod.scheduler).patch(pod.key, changes, version=version)

    async def delete(self, pod: Pod) -> None:
        await delete_object(self._kube, _POD, pod.key, pod.metadata.uid)
        # Or the next step would take it for active, and delete it again or count on it.
        if self.get(pod.key):
            await self._part(pod.scheduler).reread(pod.key)

    async def evict(self, pod: Pod, reason: str, message: str) -> None:
        """The condition tells its controller that the pod is not at fault."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": timestamp(now_ms()),
        }
        patch = {
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [condition]},
        }
        path = path_of(_POD, pod.key, "status")
        try:
            await self._kube.call("PATCH", path, patch, content_type=_STRATEGIC_PATCH)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        await self.delete(pod)

    def collection_of(self, pod: Pod) -> Collection[Pod]:
        return self._part(pod.scheduler)

    def _part(self, scheduler: str) -> Collection[Pod]:
        return self._parts[scheduler if scheduler in OUR_SCHEDULERS else _OTHERS]

    def _on_change(self, old: Pod | None, new: Pod | None) -> None:
        if new:
            new.spec = new.spec.copy()  # Lets go of the page or event that it was a part of.
        for listener in self.listeners:
            with contained(_POD.kind, "/".join(pod.key) if (pod := new or old) else ""):
                listener(old, new)
