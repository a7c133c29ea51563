"""Has the critic look at the mirrored cluster, at a pace that keeps it cheap."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from gangyard.errors import GangyardError
from gangyard.kube.containment import contained
from gangyard.model.wording import some
from gangyard.ports import PlacementPort
from gangyard.runtime import series
from gangyard.runtime.clock import now_ms
from gangyard_admission.core.differences.critic import Patience
from gangyard_admission.core.differences.findings import Inquiry
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.metrics.own import DIFFERENCES, DIFFERENT_GPUS, DIFFERENT_TIME
from gangyard_admission.shell.shadow.sightings import PeerEviction, Sightings

PATIENCE = Patience()
PAUSE_SECONDS = 2.0
# It rests this many times as long as it has worked, and so takes under 2% of a core.
_REST_FACTOR = 50
_SLICE_SECONDS = 0.003
# A pause that overruns by this much means that the process or its machine was suspended.
_OVERSLEPT_MS = 30_000


class Watcher:
    """`lost` names the kinds that are out of sight. `stale_reason` says why it does not look."""

    def __init__(
        self,
        engine: Engine,
        placement: PlacementPort,
        sightings: Sightings,
        lost: Callable[[], list[str]],
    ) -> None:
        self.stale_reason = ""
        self._lost = lost
        self.critic = engine.core.critic(PATIENCE)
        self.sightings = sightings
        self.has_tried = asyncio.Event()
        self._engine, self._placement = engine, placement
        sightings.listeners.append(self)

    async def run(self) -> None:
        was_blind = overslept = False
        while True:
            cost = 0.0
            async with self._engine.glance():
                if lost := self._lost():
                    self.stale_reason = f"the shadow can't follow the cluster's {some(lost, 3)}"
                # The mirror gets one pause to take in what it has missed.
                if lost or was_blind or overslept:
                    self.critic.interrupt()
                else:
                    self.stale_reason = ""
                    unbound = {uid: pods.since for uid, pods in self.sightings.unbound().items()}
                    look = self.critic.look(now_ms(), unbound, self.sightings.gated)
                    cost = await self._conduct(look)
            self.has_tried.set()
            pause, began = max(PAUSE_SECONDS, _REST_FACTOR * cost), now_ms()
            await asyncio.sleep(pause)
            was_blind, overslept = bool(lost), now_ms() - began > 1000 * pause + _OVERSLEPT_MS

    async def before_evictions(self, evictions: Sequence[PeerEviction]) -> None:
        if self.stale_reason or self._lost():
            return  # The mirror does not show the state from just before them.
        told = [(each.victim, each.preemptor, each.at) for each in evictions]
        async with self._engine.glance():
            unbound = set(self.sightings.unbound())
            await self._conduct(self.critic.before_evictions(now_ms(), told, unbound))

    async def read_metrics(self) -> series.Readings:
        readings, journal = series.Readings(), self.critic.journal
        current = journal.current()
        for kind, total in journal.totals().items():
            label = (kind.name.lower(),)
            readings.add(DIFFERENCES, label, total.findings)
            readings.add(DIFFERENT_TIME, label, total.gpu_ms / 1000)
            readings.add(DIFFERENT_GPUS, label, sum(f.gpus for f in current if f.kind is kind))
        return readings

    async def _conduct(self, inquiry: Inquiry[None]) -> float:
        """Returns the processor time that it took. Without placement, nothing is concluded."""
        answer, cost, began = None, 0.0, time.thread_time()
        with contained("differences"), suppress(StopIteration, GangyardError), closing(inquiry):
            while True:
                call = inquiry.send(answer)
                answer = await self._placement.what_if(call) if call else None
                if (spent := time.thread_time() - began) > _SLICE_SECONDS:
                    await asyncio.sleep(0)
                    cost, began = cost + spent, time.thread_time()
        return cost + time.thread_time() - began
