"""Drives the core: feeds it events and time, and carries its calls to placement."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import structlog
from msgspec.structs import replace

from gangyard.errors import UnavailableError
from gangyard.kube.containment import contained
from gangyard.kube.lease import Election
from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.offers import PodOffer
from gangyard.model.placement import CapacityChange, PlacementCall, WhatIf
from gangyard.model.previews import Preview, Verdict
from gangyard.model.reasons import Blocked, NoRoom, Obstacle, Reason
from gangyard.model.reports import Explanation
from gangyard.model.workloads import PodSet, Workload
from gangyard.ports import PlacementPort
from gangyard.runtime.clock import now_ms
from gangyard.runtime.pacing import Pace
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.dialogue import PAUSE, Conclusion, Dialogue, LongDialogue, conduct
from gangyard_admission.shell.estimator import Estimator
from gangyard_admission.shell.foresight import Foresight
from gangyard_admission.shell.metrics.passes import Passes
from gangyard_admission.shell.placement_line import UNREACHABLE, PlacementLine

log = structlog.get_logger()

_UNHURRIED_SECONDS = 0.025
# In a crowd, a pass waits for so long for each further caller, and for so long in all.
_NEXT_CALLER_SECONDS, _GATHERING_SECONDS = 0.001, 0.01


def _no_answer(call: PlacementCall) -> NoRoom:
    """A refusal that no eviction could lift, so that the dialogue ends with what quota says."""
    assert isinstance(call, WhatIf)
    first = next(iter(call.gang.pod_sets), PodSet("", 0))  # A deferred gang has none.
    # Nor may it prove that the gang never fits, which a refusal by rules does not.
    return NoRoom(first.name, first.requests, 1, 0, 0, 0, 0, problem=UNREACHABLE, by_rules=True)


def _without_room(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    known = [reason for reason in reasons if not isinstance(reason, NoRoom)]
    message = f"Whether there is room is unknown: {UNREACHABLE}."
    return *known, Blocked(Obstacle.NOT_EVALUATED, message)


class Engine:
    """The core may be changed or reported on only inside `turn`, or by an event given to `post`.

    `core.get` and `core.reasons` are safe at any time. A long turn keeps the core to itself, but
    not the event loop.
    """

    def __init__(
        self,
        core: AdmissionCore,
        placement: PlacementPort,
        has_pods: bool,
        election: Election | None = None,
        decides: bool = True,
    ) -> None:
        """In shadow mode, another scheduler `decides`."""
        self.core = core
        self.decides = decides
        self.synced = asyncio.Event()
        self._placement = placement
        self.has_pods = has_pods
        self._line = PlacementLine(placement, has_pods, election)
        self._lock = asyncio.Lock()
        self.passes = Passes(core)
        self.estimator = Estimator(core, self._lock, self._conduct)
        self.foresight = Foresight(
            self.preview, lambda: core.policy_revision, self.synced, watches=has_pods
        )
        self._posted: deque[tuple[int, Callable[[], None]]] = deque()
        self._stirred = asyncio.Event()
        self._reminder: asyncio.TimerHandle | None = None
        self._next_pass = asyncio.Event()
        self._crowd = 0  # Those who wait for the next pass, from the first that came in a crowd.

    @property
    def epoch(self) -> int:
        return self._line.epoch

    @property
    def placement_up(self) -> bool:
        return self._line.is_up

    def post(self, event: Callable[[], None]) -> None:
        """Runs `event` when the next turn starts, in the order and as of the time of posting."""
        self._posted.append((now_ms(), event))
        self._stirred.set()

    def post_unhurried(self, event: Callable[[], None]) -> None:
        """As `post`, for what nobody waits for. On a busy server it needs no pass of its own."""
        self._posted.append((now_ms(), event))
        self._reminder = self._reminder or self._stir_after(_UNHURRIED_SECONDS)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[AdmissionCore]:
        """Sole use of the core. A scheduling pass follows."""
        async with self._lock:
            self._stirred.set()
            await self._catch_up()
            pace = Pace()
            yield self.core
            await pace.give_way()  # Or long turns would follow each other round after round.

    @asynccontextmanager
    async def glance(self) -> AsyncIterator[AdmissionCore]:
        """Sole use of the core, only to read it. No pass follows."""
        async with self._lock:
            await self._follow_policy()
            yield self.core

    async def decided(self, in_crowd: bool = False) -> None:
        """Waits until the changes of all turns so far have been handed to `persist`.

        `in_crowd` says that more calls may be close behind, which should share the pass.
        """
        if in_crowd or self._crowd:
            self._crowd += 1
        self._stirred.set()
        await self._next_pass.wait()

    async def explain(self, uid: str) -> Explanation | None:
        async with self.turn() as core:
            if not core.get(uid):
                return None
            await self._follow_policy()
            with suppress(UnavailableError):
                return await self._conduct(core.explain(uid))
            partly = conduct(core.explain(uid), _no_answer)
        return replace(partly, reasons=_without_room(partly.reasons))

    async def ask(
        self, uid: str, question: Callable[[], Dialogue[Conclusion]]
    ) -> Conclusion | None:
        """As `consult`, about a workload; None if that has gone."""
        async with self.glance() as core:
            return await self._conduct(question()) if core.get(uid) else None

    async def consult(self, question: Callable[[], Dialogue[Conclusion]]) -> Conclusion:
        """A question that changes no record, so no pass follows. Raises UnavailableError."""
        async with self.glance():
            return await self._conduct(question())

    async def preview(self, draft: Workload) -> Preview:
        async with self.turn() as core:
            await self._follow_policy()
            with suppress(UnavailableError):
                if self._line.is_up:
                    return await self._conduct(core.preview(draft))
            partly = conduct(core.preview(draft), _no_answer)
        reasons = _without_room(partly.reasons)
        return replace(partly, verdict=Verdict.UNKNOWN, reasons=reasons, estimate=None)

    async def unreserved_use(self, resource: str) -> dict[str, int]:
        return await self._placement.unreserved_use(resource)

    async def measure(self, groups: list[NodeGroup]) -> list[GroupCapacity]:
        return await self._placement.measure(groups)

    async def offer_pods(self, offers: list[PodOffer]) -> list[str]:
        self._line.require_up()
        self._line.require_lead()
        return await self._placement.offer_pods(offers)

    def export_placement(self) -> AsyncIterator[bytes]:
        return self._placement.export_state()

    async def run(self, persist: Callable[[list[Workload]], None]) -> None:
        """After each pass, `persist` gets the changed records, perhaps none, inside the turn.

        It must start writing them, and post `core.recorded` for each that becomes durable.
        """
        async with asyncio.TaskGroup() as group:
            group.create_task(self._line.run(self._on_connected, self._on_change))
            group.create_task(self.estimator.run())
            while True:
                async with self._lock:
                    self._stirred.clear()
                    self._crowd = 0
                    if self._reminder:
                        self._reminder.cancel()
                        self._reminder = None
                    done, self._next_pass = self._next_pass, asyncio.Event()
                    await self._catch_up()
                    rescues = self.core.watchdog_rescues
                    await self._schedule()
                    if self.core.watchdog_rescues > rescues:
                        log.warning(
                            "the watchdog started a workload that no event woke", count=rescues + 1
                        )
                    persist(self.core.take_changes())
                    self.estimator.outdate()
                    done.set()
                await self._rest()
                await self._gather()

    async def _catch_up(self) -> None:
        pace, backlog = Pace(), len(self._posted)
        while self._posted:
            posted_at, event = self._posted.popleft()
            self.core.advance(posted_at)
            with contained("event"):  # The audit finds what it leaves undone.
                event()
            # Not for those that arrive meanwhile, or a steady stream would never let it end.
            if (backlog := backlog - 1) > 0:
                await pace.give_way()
        self.core.advance(now_ms())

    async def _follow_policy(self) -> None:
        """Any question would do this first, but without giving way."""
        if self.synced.is_set():
            await self._conduct(self.core.follow_policy())

    async def _schedule(self) -> None:
        if not self._line.is_up:
            return
        with suppress(UnavailableError), self.passes.timing():
            await self._conduct(self.core.schedule())
            self.synced.set()

    async def _rest(self) -> None:
        if self._line.is_up and self.core.has_work:
            await asyncio.sleep(0)
            return
        deadline = self.core.next_deadline()
        alarm = None if deadline is None else self._stir_after((deadline - now_ms()) / 1000)
        await self._stirred.wait()
        if alarm:
            alarm.cancel()

    async def _gather(self) -> None:
        """gRPC hands over the calls that have piled up one by one, each rounds after the last."""
        seen, until = 0, time.monotonic() + _GATHERING_SECONDS
        while self._crowd > seen and time.monotonic() < until:
            seen = self._crowd
            await asyncio.sleep(_NEXT_CALLER_SECONDS)

    def _stir_after(self, seconds: float) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(seconds, self._stirred.set)

    async def _conduct(self, dialogue: LongDialogue[Conclusion]) -> Conclusion:
        answer, pace = None, Pace()
        with closing(dialogue):
            while True:
                try:
                    call = dialogue.send(answer)
                except StopIteration as end:
                    conclusion: Conclusion = end.value
                    return conclusion
                await pace.give_way()
                if call is PAUSE:
                    answer = None
                else:
                    answer = await self._line.call(call)
                    await pace.give_way()

    def _on_connected(self) -> None:
        """A sync stands in for all the changes that were missed."""
        self.post(self.core.placement_lost)

    def _on_change(self, change: CapacityChange) -> None:
        self.post(partial(self.core.capacity_changed, change))
