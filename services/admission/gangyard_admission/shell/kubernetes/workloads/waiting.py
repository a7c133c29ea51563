"""Tells waiting workloads why they wait, with the writes that decisions leave over."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from itertools import islice

import structlog

from gangyard.access.veil import veil_in
from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError
from gangyard.kube.containment import contained
from gangyard.kube.events import Events
from gangyard.model.reasons import Obstacle, Reason
from gangyard.model.workloads import State
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import Key
from gangyard_admission.shell.kubernetes.workloads import status
from gangyard_admission.shell.kubernetes.workloads.recorder import Recorder
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

log = structlog.get_logger()

# A workload that starts within this time needs no reason.
_DELAY_SECONDS = 0.5
# One queue's share of a round, and the rest after it.
_SLICE = 100
_REST_SECONDS = 0.02
# The start estimate goes in the same write, if it can be had in this time.
_ESTIMATE_PATIENCE_SECONDS = 2.0

# A state that retries pass through counts as a reason once it has lasted so long.
_SETTLED_SECONDS = 10.0

_SHORTAGES = (Obstacle.QUOTA, Obstacle.ROOM)


class WaitingReasons:
    """Goes through the LocalQueues that changed, a slice of each in turn."""

    def __init__(
        self, engine: Engine, tracker: Tracker, recorder: Recorder, events: Events
    ) -> None:
        self._engine = engine
        self._tracker = tracker
        self._recorder = recorder
        self._events = events
        self._changed: set[Key] = set()
        self._stirred = asyncio.Event()
        self._passing_since: dict[str, float] = {}
        self._revisited: set[Key] = set()
        tracker.listeners.append(self._on_change)

    def changed(self, local_queues: Iterable[Key]) -> None:
        self._changed.update(local_queues)
        if self._changed:
            self._stirred.set()

    def _on_change(self, tracked: Tracked) -> None:
        self._passing_since.pop(tracked.uid, None)

    async def run(self) -> None:
        unvisited: OrderedDict[Key, list[str]] = OrderedDict()
        listed_at = 0.0
        while True:
            if not unvisited:
                await self._stirred.wait()
            if self._changed and time.monotonic() > listed_at + _DELAY_SECONDS:
                async with self._engine.turn() as core:
                    for key in self._changed - unvisited.keys():
                        unvisited[key] = list(core.unstarted(key))
                        self._changed.remove(key)
                await asyncio.sleep(_DELAY_SECONDS)
                listed_at = time.monotonic()
            if not self._changed:
                self._stirred.clear()
            if not unvisited:
                await asyncio.sleep(_REST_SECONDS)
            else:
                key, uids = unvisited.popitem(last=False)
                for uid in islice(uids, _SLICE):
                    with contained("Workload", uid):
                        await self._visit(key, uid)
                if rest := uids[_SLICE:]:
                    unvisited[key] = rest
                await asyncio.sleep(_REST_SECONDS * min(1, len(uids) / _SLICE))

    async def _visit(self, key: Key, uid: str) -> None:
        tracked = self._tracker.get(uid)
        if not (tracked and self._news(key, tracked)):
            return
        await self._engine.estimator.refresh_for(uid, _ESTIMATE_PATIENCE_SECONDS)
        await self._recorder.traffic.give_way()
        if not (reasons := self._news(key, tracked)):
            return
        try:
            await self._recorder.write_reasons(tracked, reasons)
        except (ApiError, UnavailableError) as error:
            log.debug("can't write a reason", workload=tracked.durable.key, error=str(error))
            if isinstance(error, UnavailableError) or error.status == HTTPStatus.CONFLICT:
                self.changed([key])
            return
        if tracked.durable.status.state is State.WAITING:
            reason, message = status.waiting_reason(reasons), self._message(tracked, reasons)
            self._events.warn(tracked.stored.subject, reason, message)

    def _message(self, tracked: Tracked, reasons: Sequence[Reason]) -> str:
        veil = veil_in(self._engine.core.settings, tracked.durable.namespace)
        return status.waiting_message(reasons, veil)

    def _has_settled(self, key: Key, uid: str) -> bool:
        """If not, it is looked at again, since nothing else may change in its queue."""
        now = time.monotonic()
        if now - self._passing_since.setdefault(uid, now) >= _SETTLED_SECONDS:
            return True
        if key not in self._revisited:
            self._revisited.add(key)
            asyncio.get_running_loop().call_later(_SETTLED_SECONDS, self._revisit, key)
        return False

    def _revisit(self, key: Key) -> None:
        self._revisited.remove(key)
        self.changed([key])

    def _news(self, key: Key, tracked: Tracked) -> Sequence[Reason]:
        """Its reasons, if they are of another kind than its object shows."""
        current = self._engine.core.get(tracked.uid)
        if tracked.gone or current is None:
            return ()
        if current.status.state not in (State.WAITING, State.PREEMPTING):
            return ()
        if tracked.unwritten or tracked.unheard or current.status != tracked.durable.status:
            self.changed([key])
            return ()
        reasons = self._engine.core.reasons(tracked.uid)
        kind, shown_kind = status.waiting_kind(reasons), tracked.waiting_kind
        was_short = any(each in shown_kind for each in _SHORTAGES)
        if kind == Obstacle.NOT_EVALUATED and (was_short or shown_kind in ("", kind)):
            self._passing_since.pop(tracked.uid, None)
            return ()
        # Each retry passes through these two, and mostly ends where it began.
        if kind == Obstacle.NOT_EVALUATED or (kind == Obstacle.BEHIND and was_short):
            if not self._has_settled(key, tracked.uid):
                return ()
        else:
            self._passing_since.pop(tracked.uid, None)
        shown = tracked.stored.conditions().get("QuotaReserved", {})
        reason = status.waiting_reason(reasons)
        if (kind, reason) != (shown_kind, shown.get("reason")):
            return reasons
        misconfigured = reason == status.MISCONFIGURED
        return (
            reasons if misconfigured and self._message(tracked, reasons) != shown["message"] else ()
        )
