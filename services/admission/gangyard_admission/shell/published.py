"""The workloads as clients see them: only what is durable."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing

import structlog
from sortedcontainers import SortedList

from gangyard.errors import InvalidInputError, ResyncError
from gangyard.model.value import Value
from gangyard.model.workloads import EVICTING, Workload
from gangyard.runtime.feed import Feed
from gangyard.runtime.telemetry import workload_span

log = structlog.get_logger()

HISTORY = 100_000


class Change(Value, frozen=True):
    workload: Workload
    deleted: bool = False
    before: Workload | None = None


class Published:
    """Each `publish` and each `retract` adds exactly one to the revision.

    `listeners` hear of each change at once, but not of what was stored before this run.
    """

    def __init__(self, history_id: str, logs: bool = True) -> None:
        self._logs = logs
        self._logs_all = log.is_enabled_for(logging.DEBUG)
        self.listeners: list[Callable[[Change], None]] = []
        self._sleepers: dict[str, set[asyncio.Future[int]]] = {}  # By the name that they follow.
        self.restore(history_id, 0, ())

    def restore(self, history_id: str, revision: int, workloads: Iterable[Workload]) -> None:
        """Starts from stored state. A token of this history at this revision still resumes."""
        self._history_id = history_id
        self._feed: Feed[Change] = Feed(HISTORY, revision)
        # The revision of the last change of each name in the history, oldest first.
        self._last_changes: OrderedDict[str, int] = OrderedDict()
        self._workloads = {workload.key: workload for workload in workloads}
        # Each key is in one of these. Sorting is left to the next scan, which may never come.
        self._sorted: SortedList[str] = SortedList(self._workloads)
        self._unsorted: set[str] = set()

    @property
    def revision(self) -> int:
        return self._feed.revision

    def get(self, namespace: str, name: str) -> Workload | None:
        return self._workloads.get(f"{namespace}/{name}")

    def scan(self, namespace: str = "", after: str = "") -> Iterator[Workload]:
        """By key. Nothing may be published while the iterator is in use."""
        self._sorted.update(self._unsorted)
        self._unsorted = set()
        # "0" is the character after "/".
        low, high = (f"{namespace}/", f"{namespace}0") if namespace else ("", None)
        return map(self._workloads.__getitem__, self._sorted.irange(max(low, after), high))

    def publish(self, workload: Workload, is_news: bool = True) -> None:
        before = self._workloads.get(key := workload.key)
        self._workloads[key] = workload
        if before is None:
            self._unsorted.add(key)
        self._tell(Change(workload, False, before), is_news)
        if self._logs and (before is None or before.status.state is not workload.status.state):
            self._announce(workload)

    def retract(self, workload: Workload) -> None:
        last = self._workloads.get(key := workload.key)
        # The name may already belong to a later workload.
        if last and last.uid == workload.uid:
            workload = self._workloads.pop(key)
            (self._unsorted if key in self._unsorted else self._sorted).remove(key)
        self._tell(Change(workload, deleted=True), is_news=True)

    def _tell(self, change: Change, is_news: bool) -> None:
        feed, last, name = self._feed, self._last_changes, change.workload.name
        feed.publish(change)
        last[name] = feed.revision
        last.move_to_end(name)
        if next(iter(last.values())) <= feed.oldest:
            last.popitem(last=False)
        for sleeper in self._sleepers.get(name, ()):
            if not sleeper.done():
                sleeper.set_result(feed.revision)
        for listener in self.listeners if is_news else ():
            listener(change)

    def _announce(self, workload: Workload) -> None:
        status = workload.status
        if status.state is EVICTING and status.eviction:
            log.info("evicting", workload=workload.key, why=status.eviction.message)
        elif self._logs_all:
            log.debug(status.state.lower(), workload=workload.key, attempt=status.attempt)
        if workload.trace:
            name = f"admission.{status.state.lower()}"
            with workload_span(workload.trace, name, attempt=status.attempt):
                pass

    def token(self, revision: int) -> str:
        return f"{self._history_id}:{revision}"

    def revision_of(self, token: str) -> int:
        history_id, _, revision = token.rpartition(":")
        if not (history_id and revision.isdecimal() and len(revision) < 20):
            raise InvalidInputError("resume_token: not a token that this server gave out")
        if history_id != self._history_id:
            raise ResyncError("resume_token is from an earlier run; watch again without one")
        return int(revision)

    def follow(self, revision: int, name: str = "") -> AsyncIterator[tuple[int, Change]]:
        """With a `name`, the changes of workloads with other names may be left out."""
        return self._follow_name(revision, name) if name else self._feed.follow(revision)

    async def _follow_name(self, revision: int, name: str) -> AsyncIterator[tuple[int, Change]]:
        """Each waiting client may have such a watch, so none is woken by the others' changes."""
        while True:
            if self._is_up_to_date(revision, name):
                revision = await self._next_change_of(name) - 1
            async with aclosing(self._feed.follow(revision)) as changes:
                while not self._is_up_to_date(revision, name):
                    revision, change = await anext(changes)
                    yield revision, change

    def _is_up_to_date(self, revision: int, name: str) -> bool:
        return self._last_changes.get(name, self._feed.oldest) <= revision <= self.revision

    async def _next_change_of(self, name: str) -> int:
        sleeper: asyncio.Future[int] = asyncio.Future()
        self._sleepers.setdefault(name, set()).add(sleeper)
        try:
            return await sleeper
        finally:
            self._sleepers[name].remove(sleeper)
            if not self._sleepers[name]:
                del self._sleepers[name]
