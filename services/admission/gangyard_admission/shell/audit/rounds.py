"""Runs the audit's rounds, and the parts that need no cluster."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from functools import partial
from itertools import islice

import structlog

from gangyard.errors import GangyardError
from gangyard.kube.client import ApiError
from gangyard.ports import PlacementPort
from gangyard.runtime.pacing import paced
from gangyard_admission.shell.audit.suspects import Drift, Search, Suspect
from gangyard_admission.shell.engine import Engine

log = structlog.get_logger()

_STEPS_PER_TURN = 200


class Audit:
    """Views lag, so only what two rounds in a row have seen alike counts as drift."""

    def __init__(self, engine: Engine, placement: PlacementPort) -> None:
        self.searches: list[Search] = [self._reservations]
        self.found = dict.fromkeys(Drift, 0)
        self._engine, self._placement = engine, placement
        self._suspected: dict[Search, set[tuple[Drift, Hashable]]] = {}
        self._spared: dict[Search, Counter[Drift]] = {}
        self._completed_at: float | None = None

    @property
    def age_seconds(self) -> float:
        """Since the last round that looked at everything, or since the rounds began."""
        return 0 if self._completed_at is None else time.monotonic() - self._completed_at

    @property
    def spared(self) -> Counter[Drift]:
        """What the last round saw running without a charge, and left alone on purpose."""
        return sum(self._spared.values(), Counter())

    async def run(self) -> None:
        self._completed_at = time.monotonic()
        while True:
            await asyncio.sleep(self._engine.core.settings.audit_ms / 1000)
            await self.round()

    async def round(self) -> None:
        complete = True
        parts: list[Callable[[], Awaitable[None]]] = [self._recount]
        parts += (partial(self._follow_up, each) for each in self.searches)
        for part in parts:
            try:
                await part()
            except Exception as error:
                complete, is_bug = False, not isinstance(error, ApiError | GangyardError)
                log.warning("a part of the audit failed", error=str(error), exc_info=is_bug)
        if complete:
            self._completed_at = time.monotonic()

    async def _follow_up(self, search: Search) -> None:
        earlier = self._suspected.pop(search, set())
        suspects = {(each.drift, each.evidence): each async for each in search()}
        self._suspected[search] = suspected = {key for key, each in suspects.items() if each.repair}
        self._spared[search] = Counter(each.drift for each in suspects.values() if not each.repair)
        refusal = None
        for key, suspect in suspects.items():
            try:
                if key in earlier and suspect.repair and await suspect.repair():
                    suspected.remove(key)
                    self._count(suspect.drift, suspect.description)
            except ApiError as error:  # It concerns one object, and the others have their turn.
                refusal = error
        if refusal:
            raise refusal

    def _count(self, drift: Drift, description: str) -> None:
        self.found[drift] += 1
        log.warning("the audit found drift", kind=str(drift), what=description)

    async def _recount(self) -> None:
        """Books and records are read in one turn, so this needs no second look."""
        steps = self._engine.core.recount.repairs()
        while True:
            async with self._engine.glance():
                repairs = list(islice(steps, _STEPS_PER_TURN))
            if not repairs:
                return
            for repair in filter(None, repairs):
                self._count(Drift.BOOKS, repair)
                self._engine.post(lambda: None)  # A pass follows.
            await asyncio.sleep(0)

    async def _reservations(self) -> AsyncIterator[Suspect]:
        theirs = await self._placement.list_reservations()
        async for name, has_nodes, ours in paced(self._engine.core.recount.reservations()):
            held = theirs.pop(name, None)
            if held is None and has_nodes:
                yield self._out_of_step((name, None), f"placement lacked the reservation {name}")
            elif ours is not None and ours != held:
                yield self._out_of_step((name, ours, held), f"placement had {name} otherwise")
        for name in theirs:
            yield self._out_of_step(name, f"placement kept the ended reservation {name}")

    def _out_of_step(self, evidence: Hashable, description: str) -> Suspect:
        async def sync() -> bool:
            self._engine.post(self._engine.core.placement_lost)
            return True

        return Suspect(Drift.RESERVATION, evidence, description, sync)
