"""Shows in `kubectl describe` of a job, its owner and its pods why it does not run.

Each object has one such Event, which is replaced when the reason changes and renewed before it
expires. Its text is made when its turn comes, so a job that has started by then costs no write.
"""

import asyncio
import time
from collections import OrderedDict, deque
from contextlib import suppress
from typing import NamedTuple

import structlog

from gangyard.access.veil import veil_in
from gangyard.errors import GangyardError
from gangyard.kube.client import ApiError
from gangyard.kube.events import RENEWAL_SECONDS, Events, Subject
from gangyard.kube.rate_limit import RateLimit
from gangyard.model.estimates import Basis
from gangyard.model.reasons import Obstacle
from gangyard.model.wording import moment
from gangyard.model.workloads import Result, State
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.audiences import Audiences
from gangyard_admission.shell.kubernetes.workloads import status
from gangyard_admission.shell.kubernetes.workloads.estimates import START_ESTIMATE
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.kubernetes.workloads.traffic import Traffic

log = structlog.get_logger()

_NEVER_STARTS, _CANCELLED, _EVICTED = "NeverStarts", "Cancelled", "Evicted"
_BEYOND_QUOTA = "ExceedsMaxQuota"

_PER_SECOND = 5
# A reason that is over within this time is not worth a write.
_DELAY_SECONDS = 2.0
_RETRY_SECONDS = 30.0
_PATIENCE_SECONDS = 2.0
_MAX_REMEMBERED = 20_000
# On a job, the Workload's words for these would mislead: its controller has a `Suspended` too.
_REWORDED: dict[str, str] = {
    Obstacle.BEHIND: "WaitingInLine",
    Obstacle.QUEUE_STOPPED: "QueueStopped",
    Obstacle.BACKOFF: "BackingOff",
    Obstacle.DEACTIVATED: "Deactivated",
}
# A workload that is out of line for one of these has a reason that says more.
_NEVER_INSTEAD_OF = (
    *("WaitingForQuota", "TopologyPlacementFailed", "NoMatchingFlavor"),
    status.UNDECIDED,
)


class _Standing(NamedTuple):
    """A change of any of these is news. `detail` is the kind of obstacle, or a fault's text."""

    reason: str
    detail: str = ""
    evicted_at: int | None = None


class _Line(OrderedDict[Tracked, float]):
    """Each waits equally long, so they are due in the order in which they came."""

    def due_at(self) -> float:
        return next(iter(self.values()), float("inf"))


class Notices:
    def __init__(
        self,
        engine: Engine,
        tracker: Tracker,
        traffic: Traffic,
        audiences: Audiences,
        events: Events,
    ) -> None:
        self._engine, self._traffic = engine, traffic
        self._audiences, self._events = audiences, events
        self._standings: dict[Tracked, _Standing] = {}
        self._news, self._retries, self._renewals = _Line(), _Line(), _Line()
        # By UID: what an owner of many workloads was last told, and when.
        self._told: dict[str, tuple[_Standing, float]] = {}
        self._evictions: deque[tuple[Subject, str]] = deque(maxlen=_MAX_REMEMBERED)
        self._stirred = asyncio.Event()
        tracker.listeners.append(self._on_change)
        tracker.reason_listeners.append(self._on_change)

    def _on_change(self, tracked: Tracked) -> None:
        standing, before = _standing(tracked), self._standings.get(tracked)
        if standing == before:
            return
        for line in (self._retries, self._renewals):
            line.pop(tracked, None)
        if standing is None:
            del self._standings[tracked]
            self._news.pop(tracked, None)
            return
        self._standings[tracked] = standing
        self._news.setdefault(tracked, time.monotonic() + _DELAY_SECONDS)
        self._stirred.set()
        if standing.reason == _EVICTED and (eviction := tracked.durable.status.eviction):
            # At once, and apart: it may be running again, or gone, before its turn comes.
            for subject in self._audiences.unaware_of_evictions(tracked):
                self._evictions.append((subject, eviction.message))

    async def run(self) -> None:
        limit = RateLimit(_PER_SECOND)
        while True:
            await self._note_evictions()
            line = min((self._news, self._retries, self._renewals), key=_Line.due_at)
            if (pause := line.due_at() - time.monotonic()) > 0:
                self._stirred.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(pause, RENEWAL_SECONDS)):
                        await self._stirred.wait()
                continue
            tracked, _ = line.popitem(last=False)
            standing, line, pause = self._standings[tracked], self._renewals, RENEWAL_SECONDS
            try:
                await self._tell(tracked, standing, limit)
            except (ApiError, GangyardError) as error:
                log.debug("can't tell a job why it waits", workload=str(tracked), error=str(error))
                if not isinstance(error, ApiError):
                    line, pause = self._retries, _RETRY_SECONDS
            except Exception:
                # Admission is worth more than its Events.
                log.exception("can't tell a job why it waits", workload=str(tracked))
            if self._standings.get(tracked) == standing and tracked not in self._news:
                line[tracked] = time.monotonic() + pause
            await asyncio.sleep(0)

    async def _note_evictions(self) -> None:
        while self._evictions:
            subject, message = self._evictions.popleft()
            with suppress(ApiError, GangyardError):  # Better its ReplicaSet than nobody.
                subject = await self._audiences.as_users_know(subject)
            self._events.note(subject, _EVICTED, message)

    async def _tell(self, tracked: Tracked, standing: _Standing, limit: RateLimit) -> None:
        if standing.reason == _EVICTED:
            return
        own, owners = await self._audiences.of(tracked)
        if _hides_never(tracked, standing):
            own.append(tracked.stored.subject)
        message = await self._message(tracked, standing)
        about = f"{own[0].kind} {own[0].name}: " if own else ""
        texts = dict.fromkeys(own, message)
        texts |= {each: about + message for each in owners if self._is_news(each, standing)}
        for subject, text in texts.items():
            await limit.acquire(lazy=False)
            await self._traffic.give_way()
            if self._standings.get(tracked) != standing:
                return
            await self._events.post(subject, standing.reason, text, standing.reason != _CANCELLED)
            if subject in owners:
                if len(self._told) >= _MAX_REMEMBERED:
                    self._told.clear()
                self._told[subject.uid] = standing, time.monotonic()

    def _is_news(self, owner: Subject, standing: _Standing) -> bool:
        told, at = self._told.get(owner.uid, (None, 0.0))
        return told != standing or time.monotonic() - at > RENEWAL_SECONDS / 10

    async def _message(self, tracked: Tracked, standing: _Standing) -> str:
        workload = tracked.durable
        if outcome := workload.status.outcome:
            why = f": {outcome.message}" if outcome.message else "."
            return f"Its Workload {workload.name} was cancelled, so its pods won't start{why}"
        reasons = self._engine.core.reasons(tracked.uid)
        message: str = tracked.stored.conditions().get("QuotaReserved", {}).get("message", "")
        if workload.status.state is State.RESERVED or (
            status.waiting_kind(reasons) == standing.detail and not workload.status.booking
        ):
            veil = veil_in(self._engine.core.settings, workload.namespace)
            message = status.waiting_message(reasons, veil)  # With the numbers of this moment.
        if standing.reason == _NEVER_STARTS:
            prospect = await self._engine.foresight.of(workload, _PATIENCE_SECONDS)
            message = f"It can never start: {prospect.cause if prospect else message}"
        if eviction := workload.status.eviction:
            message = f"Evicted at {moment(eviction.at)}: {eviction.message} Now: {message}"
        return message


def _standing(tracked: Tracked) -> _Standing | None:
    """As its Workload shows it, so this changes no more often than that does."""
    now = tracked.durable.status
    if tracked.gone or now.state is State.ADMITTED:
        return None
    evicted_at = now.eviction.at if now.eviction else None
    if now.state is State.FINISHED:
        cancelled = now.outcome and now.outcome.result is Result.CANCELLED
        standing = _Standing(_CANCELLED) if cancelled else None
    elif now.state is State.EVICTING:
        standing = _Standing(_EVICTED, evicted_at=evicted_at)
    elif now.state is State.RESERVED:
        standing = _Standing("UnsatisfiedAdmissionChecks")
    else:
        standing = _waiting(tracked, evicted_at)
    return standing if standing and (tracked.job or _hides_never(tracked, standing)) else None


def _hides_never(tracked: Tracked, standing: _Standing) -> bool:
    """Whether the Workload's own reason reads as if it only had to wait."""
    if standing.reason != _NEVER_STARTS:
        return False
    return bool(tracked.stored.conditions()["QuotaReserved"]["reason"] != _BEYOND_QUOTA)


def _waiting(tracked: Tracked, evicted_at: int | None) -> _Standing | None:
    if not tracked.waiting_kind:
        return None
    conditions = tracked.stored.conditions()
    shown = conditions.get("QuotaReserved", {})
    if shown.get("status") != "False":
        return None
    reason = shown["reason"]
    hopeless = conditions.get(START_ESTIMATE, {}).get("reason") == Basis.CANNOT_START
    if reason == _BEYOND_QUOTA or (hopeless and reason in _NEVER_INSTEAD_OF):
        reason = _NEVER_STARTS
    else:
        reason = _REWORDED.get(tracked.waiting_kind, reason)
    detail = shown["message"] if reason == status.MISCONFIGURED else tracked.waiting_kind
    return _Standing(reason, detail, evicted_at)
