"""Starts pods by an offer to placement, whose Binding then carries what a patch would write.

The API server spends about twice as much on a patch of a pod as on its Binding.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from gangyard.errors import GangyardError
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, STARTED_ANNOTATION
from gangyard.manifests import Json
from gangyard.model.offers import PodOffer
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.watch import PodWatch

Start = tuple[Pod, Json]

_MARKS = (RESERVATION_ANNOTATION, POD_SET_ANNOTATION, STARTED_ANNOTATION)
# A large gang must neither stall placement nor keep the others' binds waiting.
_PODS_AT_ONCE = 64
_PATIENCE_SECONDS = 5.0


@dataclass(eq=False)
class _Batch:
    awaited: set[str]
    has_moved: bool = False
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Offers:
    def __init__(
        self, engine: Engine, pods: PodWatch, waiting: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._engine, self._pods, self._waiting = engine, pods, waiting
        self._batches: list[_Batch] = []
        pods.listeners.append(self._on_pod)

    async def make(
        self, starts: Sequence[Start], grant_stands: Callable[[], bool]
    ) -> tuple[list[Start], set[str]]:
        """Returns those that need their patch after all, and the UIDs that placement may hold.

        It waits for the binds to show, or the next step could take a running pod for a waiting one.
        """
        offers = [offer for start in starts if (offer := _as_offer(*start))]
        taken: set[str] = set()
        # The first pass waits for the steps that are taken at the start, so they can't wait for it.
        if not offers or not self._engine.synced.is_set():
            return list(starts), taken
        with self._waiting(), suppress(GangyardError, TimeoutError):
            await self._engine.decided()  # That pass tells placement that the grant is durable.
            for first in range(0, len(offers), _PODS_AT_ONCE):
                if not grant_stands():
                    break
                await self._offer(offers[first : first + _PODS_AT_ONCE], taken)
        return [(pod, patch) for pod, patch in starts if self._pods.get(pod.key) is pod], taken

    async def _offer(self, offers: list[PodOffer], taken: set[str]) -> None:
        uids = {each.uid for each in offers}
        taken |= uids  # The answer may get lost.
        taken -= uids.difference(await self._engine.offer_pods(offers))
        batch = _Batch({each.uid for each in offers if each.uid in taken and self._holds(each)})
        self._batches.append(batch)
        try:
            while batch.awaited:
                batch.has_moved = False
                with suppress(TimeoutError):
                    await asyncio.wait_for(batch.done.wait(), _PATIENCE_SECONDS)
                if not batch.has_moved:
                    raise TimeoutError
        finally:
            self._batches.remove(batch)

    def _holds(self, offer: PodOffer) -> bool:
        pod = self._pods.get((offer.namespace, offer.name))
        return pod is not None and int(pod.metadata.resource_version) == offer.resource_version

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Binds go out in order, so one of an earlier batch is progress for the later ones too."""
        has_moved = False
        for batch in self._batches:
            if old and old.metadata.uid in batch.awaited:
                has_moved = True
                batch.awaited.remove(old.metadata.uid)
                if not batch.awaited:
                    batch.done.set()
            batch.has_moved |= has_moved


def _as_offer(pod: Pod, patch: Json) -> PodOffer | None:
    """None if the pod needs more than our annotations, or is not about to be bound."""
    written = patch.get("metadata", {}).get("annotations", {})
    marks = {key: written.get(key) for key in _MARKS}
    if pod.node or pod.gates or patch != {"metadata": {"annotations": marks}}:
        return None
    version = int(pod.metadata.resource_version)
    return PodOffer(*pod.key, pod.metadata.uid, version, *marks.values())
