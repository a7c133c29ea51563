"""Tells a pod that stays pending why it does."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, is_overtaken
from gangyard.kube.containment import contained
from gangyard_placement.core.pods import Pod
from gangyard_placement.shell.gate import Gate
from gangyard_placement.shell.writes import fetch_pod, patch_pod

log = structlog.get_logger()

_ROUND_SECONDS = 1.0
# A reason costs the API server more than a bind, and in a burst most would soon be out of date.
_PAUSE_SECONDS_PER_BIND = 0.02
# Autoscalers add nodes for the reason Unschedulable, and none would help these pods.
_WAITING, _GATED = "WaitingForSlot", "SchedulingGated"
_NO_CLAIM = "It names no reservation. Gangyard binds a pod once its workload has been admitted."


@dataclass(slots=True)
class _Pending:
    pod: Pod
    seen: str = ""
    told: str = ""


class PendingPods:
    """Writes only a reason that has lasted a round, so a pod that binds at once costs nothing."""

    def __init__(
        self, kube: Kube, why_pending: Callable[[str], str], binds: Mapping[str, int]
    ) -> None:
        """`binds` counts them by their results, as they end."""
        self._kube, self._why_pending, self._binds = kube, why_pending, binds
        self._pods: dict[str, _Pending] = {}

    def update(self, pod: Pod) -> None:
        if pod.ours and not (pod.node or pod.pin or pod.gated or pod.terminating):
            self._pods.setdefault(pod.uid, _Pending(pod)).pod = pod
        else:
            self.remove(pod.uid)

    def remove(self, uid: str) -> None:
        self._pods.pop(uid, None)

    async def run(self, gate: Gate) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            for uid in list(self._pods):
                await gate.passage()
                if pending := self._pods.get(uid):
                    earlier = sum(self._binds.values())
                    with contained("Pod", f"{pending.pod.namespace}/{pending.pod.name}"):
                        await self._review(pending)
                    if binds := sum(self._binds.values()) - earlier:
                        await asyncio.sleep(min(binds * _PAUSE_SECONDS_PER_BIND, _ROUND_SECONDS))

    async def _review(self, pending: _Pending) -> None:
        pod = pending.pod
        message = self._why_pending(pod.uid) if pod.claim else _NO_CLAIM
        lasted, pending.seen = message == pending.seen, message
        if not message or not lasted or message == pending.told:
            return
        try:
            await self._tell(pod, message)
        except (ApiError, UnavailableError) as error:
            if not isinstance(error, ApiError) or is_overtaken(error):
                return
            log.warning("can't explain a pod", pod=f"{pod.namespace}/{pod.name}", error=str(error))
        pending.told = message

    async def _tell(self, pod: Pod, message: str) -> None:
        found = await fetch_pod(self._kube, pod.namespace, pod.name, pod.uid, lazy=True)
        if not found["spec"].get("nodeName"):
            reason = _GATED if pod.pinned else _WAITING
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": reason,
                "message": message,
            }
            patch = {"status": {"conditions": [condition]}}
            await patch_pod(self._kube, found, patch, "status", lazy=True)
