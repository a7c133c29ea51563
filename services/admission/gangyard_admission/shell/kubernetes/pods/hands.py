"""Starts and stops the pods of a gang."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.kube.events import Events
from gangyard.kube.labels import HELD_FINALIZER
from gangyard.manifests import Json
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard_admission.shell.kubernetes.from_kueue.domains import NodeSelector
from gangyard_admission.shell.kubernetes.jobs.pods import (
    waits_for_overdue,
)
from gangyard_admission.shell.kubernetes.pods.offers import Offers
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.starting import (
    WrongRouteError,
    recall_patch,
    start_patch,
)
from gangyard_admission.shell.kubernetes.pods.watch import PodWatch
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

# A large gang must not take all the calls in flight from Workloads and binds.
_CALLS_AT_ONCE = 16
_EVICTED = "PreemptionByScheduler"


class Hands:
    """Each write names the pod's version or UID, so it never hits a namesake."""

    def __init__(
        self,
        kube: Kube,
        pods: PodWatch,
        catalog: Catalog,
        events: Events,
        offers: Offers,
        may_defer: Callable[[str, str], bool],
    ) -> None:
        self._offers, self._may_defer = offers, may_defer
        self._kube, self._pods, self._catalog, self._events = kube, pods, catalog, events
        self._limit = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def start(
        self, pods: Iterable[tuple[Pod, str]], tracked: Tracked, places: Mapping[str, NodeSelector]
    ) -> bool:
        """Says whether the grant still stands. Once that is in doubt, no further pod is started."""
        grant_stands = _watch_grant(tracked)
        patches, misrouted = [], []
        for pod, pod_set in pods:
            try:
                place = places.get(pod.metadata.uid)
                patch = start_patch(pod, tracked, pod_set, self._catalog.flavor, place)
                patches.append((pod, patch))
            except InvalidInputError as error:
                self._events.warn(pod.subject, "Misconfigured", f"Can't start: {error}")
                if isinstance(error, WrongRouteError) and self._gets_a_successor(pod):
                    misrouted.append((pod, str(error)))
        await self._all(self._pods.evict(pod, _EVICTED, why) for pod, why in misrouted)
        patches, taken = await self._offers.make(patches, grant_stands)

        async def start_one(pod: Pod, patch: Json) -> None:
            # The patch ends an open offer. Without it, a stop would miss a pod that is bound late.
            if pod.metadata.uid in taken or grant_stands():
                await self._pods.patch(pod, patch)

        await self._all(start_one(pod, patch) for pod, patch in patches)
        return grant_stands()

    def _gets_a_successor(self, pod: Pod) -> bool:
        """Whether a controller would replace it with one that kube-scheduler binds."""
        queue = pod.metadata.labels.get(QUEUE_LABEL)
        return bool(pod.controller and queue and self._may_defer(pod.metadata.namespace, queue))

    async def stop(self, pods: Iterable[Pod], why: str) -> None:
        await self._all(self._stop(pod, why) for pod in pods if pod.active)

    async def _stop(self, pod: Pod, why: str) -> None:
        if patch := recall_patch(pod):
            await self._pods.patch(pod, patch)
        else:
            await self._pods.evict(pod, _EVICTED, why)
            self._events.note(pod.subject, "Stopped", why)

    async def delete_surplus(self, pods: Sequence[Pod], reason: str, message: str) -> None:
        await self._all(self._pods.delete(pod) for pod in pods)
        for pod in pods:
            self._events.note(pod.subject, reason, message)

    async def let_go(self, pods: Iterable[Pod]) -> None:
        def without_ours(pod: Pod) -> list[str]:
            return [name for name in pod.metadata.finalizers if name != HELD_FINALIZER]

        await self._all(
            self._pods.patch(pod, {"metadata": {"finalizers": without_ours(pod)}})
            for pod in pods
            if HELD_FINALIZER in pod.metadata.finalizers
        )

    async def waits_for(self, overdue: Sequence[Pod], tracked: Tracked) -> bool:
        """Whether any can still go. Only a live kubelet ends a termination."""
        bodies, subject = [pod.body() for pod in overdue], tracked.stored.subject
        return await waits_for_overdue(self._kube, self._events, subject, bodies)

    async def _all(self, calls: Iterable[Awaitable[None]]) -> None:
        """One pod's failure holds up no other. The first is raised once all were tried."""

        async def limited(call: Awaitable[None]) -> None:
            async with self._limit:
                await call

        for failure in await asyncio.gather(*map(limited, calls), return_exceptions=True):
            if failure:
                raise failure


def _watch_grant(tracked: Tracked) -> Callable[[], bool]:
    """What is unheard by now was told by this very step, and ends no grant."""
    durable, told = tracked.durable, tracked.unheard

    def stands() -> bool:
        in_doubt = tracked.gone or tracked.unwritten or tracked.unheard > told
        return tracked.durable is durable and not in_doubt

    return stands
