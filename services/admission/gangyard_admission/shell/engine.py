"""Drives the core: feeds it events and time, and carries its calls to placement."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

import structlog
from msgspec.structs import replace

from gangyard.errors import GangyardError, UnavailableError
from gangyard.kube.containment import contained
from gangyard.kube.lease import Election
from gangyard.model.capacity import GroupCapacity, NodeGroup
from gangyard.model.placement import (
    Fence,
    PlacementAnswer,
    PlacementCall,
    Sync,
    WhatIf,
)
from gangyard.model.previews import Preview, Verdict
from gangyard.model.reasons import Blocked, NoRoom, Obstacle, Reason
from gangyard.model.reports import Explanation
from gangyard.model.workloads import PodSet, Workload
from gangyard.ports import PlacementPort
from gangyard.runtime.clock import new_epoch, now_ms
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.dialogue import Conclusion, Dialogue, conduct
from gangyard_admission.shell.estimator import Estimator
from gangyard_admission.shell.foresight import Foresight
from gangyard_admission.shell.metrics.passes import Passes

log = structlog.get_logger()

_RETRY_SECONDS = 0.2
_NO_PLACEMENT = "the placement service can't be reached"


def _no_answer(call: PlacementCall) -> NoRoom:
    """A refusal that no eviction could lift, so that the dialogue ends with what quota says."""
    assert isinstance(call, WhatIf)
    first = next(iter(call.gang.pod_sets), PodSet("", 0))  # A deferred gang has none.
    # Nor may it prove that the gang never fits, which a refusal by rules does not.
    return NoRoom(first.name, first.requests, 1, 0, 0, 0, 0, problem=_NO_PLACEMENT, by_rules=True)


def _without_room(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    known = [reason for reason in reasons if not isinstance(reason, NoRoom)]
    message = f"Whether there is room is unknown: {_NO_PLACEMENT}."
    return *known, Blocked(Obstacle.NOT_EVALUATED, message)


class Engine:
    """The core may be changed or reported on only inside `turn`, or by an event given to `post`.

    `core.get` and `core.reasons` are safe at any time.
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
        self._election, self._own_epoch = election, new_epoch()
        self.synced = asyncio.Event()
        self._placement = placement
        self.has_pods = has_pods
        self._placement_up = False
        self._is_watching = False
        self._placement_failed = asyncio.Event()
        self._complaint = ""
        self._fence = Fence(self.epoch, 0, 0)
        self._lock = asyncio.Lock()
        self.passes = Passes(core)
        self.estimator = Estimator(core, self._lock, self._conduct)
        self.foresight = Foresight(
            self.preview, lambda: core.policy_revision, self.synced, watches=has_pods
        )
        self._posted: deque[tuple[int, Callable[[], None]]] = deque()
        self._stirred = asyncio.Event()
        self._next_pass = asyncio.Event()

    @property
    def epoch(self) -> int:
        """A replica's is known once it leads."""
        return (self._election and self._election.epoch) or self._own_epoch

    @property
    def placement_up(self) -> bool:
        return self._placement_up and self._is_watching

    def post(self, event: Callable[[], None]) -> None:
        """Runs `event` when the next turn starts, in the order and as of the time of posting."""
        self._posted.append((now_ms(), event))
        self._stirred.set()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[AdmissionCore]:
        """Sole use of the core. A scheduling pass follows."""
        async with self._lock:
            self._catch_up()
            self._stirred.set()
            yield self.core

    @asynccontextmanager
    async def glance(self) -> AsyncIterator[AdmissionCore]:
        """Sole use of the core, only to read it. No pass follows."""
        async with self._lock:
            yield self.core

    async def decided(self) -> None:
        """Waits until the changes of all turns so far have been handed to `persist`."""
        self._stirred.set()
        await self._next_pass.wait()

    async def explain(self, uid: str) -> Explanation | None:
        async with self.turn() as core:
            if not core.get(uid):
                return None
            with suppress(UnavailableError):
                return await self._conduct(core.explain(uid))
            partly = conduct(core.explain(uid), _no_answer)
        return replace(partly, reasons=_without_room(partly.reasons))

    async def ask(
        self, uid: str, question: Callable[[], Dialogue[Conclusion]]
    ) -> Conclusion | None:
        """One of the core's questions about a workload; None if that has gone."""
        async with self.turn() as core:
            return await self._conduct(question()) if core.get(uid) else None

    async def consult(self, question: Callable[[], Dialogue[Conclusion]]) -> Conclusion:
        """A question that changes no record, so no pass follows. Raises UnavailableError."""
        async with self.glance():
            return await self._conduct(question())

    async def preview(self, draft: Workload) -> Preview:
        async with self.turn() as core:
            with suppress(UnavailableError):
                if self._placement_up:
                    return await self._conduct(core.preview(draft))
            partly = conduct(core.preview(draft), _no_answer)
        reasons = _without_room(partly.reasons)
        return replace(partly, verdict=Verdict.UNKNOWN, reasons=reasons, estimate=None)

    async def unreserved_use(self, resource: str) -> dict[str, int]:
        return await self._placement.unreserved_use(resource)

    async def measure(self, groups: list[NodeGroup]) -> list[GroupCapacity]:
        return await self._placement.measure(groups)

    def export_placement(self) -> AsyncIterator[bytes]:
        return self._placement.export_state()

    async def run(self, persist: Callable[[list[Workload]], None]) -> None:
        """After each pass, `persist` gets the changed records, perhaps none, inside the turn.

        It must start writing them, and post `core.recorded` for each that becomes durable.
        """
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_in_touch())
            group.create_task(self.estimator.run())
            while True:
                async with self._lock:
                    self._stirred.clear()
                    done, self._next_pass = self._next_pass, asyncio.Event()
                    self._catch_up()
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

    def _catch_up(self) -> None:
        while self._posted:
            posted_at, event = self._posted.popleft()
            self.core.advance(posted_at)
            with contained("event"):  # The audit finds what it leaves undone.
                event()
        self.core.advance(now_ms())

    async def _schedule(self) -> None:
        if not self._placement_up:
            return
        with suppress(UnavailableError), self.passes.timing():
            await self._conduct(self.core.schedule())
            self.synced.set()
            self._complaint = ""

    async def _rest(self) -> None:
        if self._placement_up and self.core.has_work:
            await asyncio.sleep(0)
            return
        deadline = self.core.next_deadline()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else (deadline - now_ms()) / 1000):
                await self._stirred.wait()

    async def _conduct(self, dialogue: Dialogue[Conclusion]) -> Conclusion:
        answer = None
        with closing(dialogue):
            while True:
                try:
                    call = dialogue.send(answer)
                except StopIteration as end:
                    conclusion: Conclusion = end.value
                    return conclusion
                if not self._placement_up:
                    raise UnavailableError(_NO_PLACEMENT)
                try:
                    answer = await self._call(call)
                except GangyardError as error:
                    self._complain(error)
                    # No turn waits on placement again until it has answered a new watch.
                    self._placement_up = False
                    self._placement_failed.set()
                    raise UnavailableError(_NO_PLACEMENT) from error

    async def _call(self, call: PlacementCall) -> PlacementAnswer:
        if isinstance(call, WhatIf):
            return await self._placement.what_if(call)
        if self._election:  # Placement can refuse us only once a successor has synced.
            self._election.check()
        if isinstance(call, Sync):
            call = replace(call, has_pods=self.has_pods)
            placement_epoch, change = await self._placement.sync(self.epoch, call)
            self._fence = Fence(self.epoch, placement_epoch, 0)
            return change
        self._fence = Fence(self.epoch, self._fence.placement_epoch, self._fence.sequence + 1)
        return await self._placement.change(self._fence, call)

    def _reconnect(self) -> None:
        self.core.placement_lost()
        self._placement_up = True

    async def _keep_in_touch(self) -> None:
        while True:
            self._placement_failed.clear()
            async with asyncio.TaskGroup() as group:
                follower = group.create_task(self._follow_capacity())
                await self._placement_failed.wait()
                follower.cancel()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow_capacity(self) -> None:
        try:
            if self._election:
                await self._election.require()
            changes = self._placement.watch_capacity()
            await anext(changes)
            self._is_watching = True
            # Events may have been missed, and a sync stands in for all of them.
            self.post(self._reconnect)
            async for change in changes:
                self.post(partial(self.core.capacity_changed, change))
        except GangyardError as error:
            self._complain(error)
        self._is_watching = False
        self._placement_failed.set()

    def _complain(self, error: GangyardError) -> None:
        if str(error) != self._complaint:
            self._complaint = str(error)
            log.warning("nothing is admitted until placement is synced", error=self._complaint)
