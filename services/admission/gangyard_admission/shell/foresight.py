"""Tells whoever submits a workload that waiting will not start it. It is only a courtesy."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace

from gangyard.manifests import Entry
from gangyard.model.previews import Preview, Verdict
from gangyard.model.reasons import Blocked, Impasse, NoRoom, Obstacle, Reason
from gangyard.model.reports import Explanation
from gangyard.model.workloads import State, Workload, WorkloadStatus
from gangyard_admission.core.diagnosis.verdicts import binding
from gangyard_admission.core.lasting import lasts
from gangyard_admission.shell.drafts import draft

log = structlog.get_logger()

# A queue that came just before the job, in the same file, may still be on its way through a watch.
WATCH_LAG_SECONDS = 0.03

_PATIENCE_SECONDS = 0.25
_APPLY_PATIENCE_SECONDS = 2.0
# Changes of policy outdate an answer at once, and changes of nodes after this.
_KEEP_SECONDS = 2.0
_MAX_KEPT = 1000
# Previews take this part of the time at most, apart from a first burst of so many seconds.
_SHARE = 0.05
_BURST_SECONDS = 0.5
_MAX_REASONS = 3
_MAX_WARNED_OBJECTS = 20
_HALTS = (Obstacle.QUEUE_INACTIVE, Obstacle.QUEUE_STOPPED)


class Prospect(NamedTuple):
    """Unless it `never_starts`, it waits for someone to put right what is `awaited`."""

    never_starts: bool
    cause: str
    awaited: str = "its queue"

    def warning(self, title: str) -> str:
        verdict = "can never start" if self.never_starts else f"waits for {self.awaited}"
        return f"{title} {verdict}: {self.cause}"


class _Kept(NamedTuple):
    policy_revision: int
    until: float
    prospect: Prospect | None


class Foresight:
    """With `watches`, the policy comes through watches, and may lag behind the submitter's own."""

    def __init__(
        self,
        preview: Callable[[Workload], Awaitable[Preview]],
        policy_revision: Callable[[], int],
        ready: asyncio.Event,
        watches: bool,
    ) -> None:
        self._preview = preview
        self._policy_revision = policy_revision
        self._ready = ready
        self._watches = watches
        self._kept: dict[bytes, _Kept] = {}
        self._asked: dict[bytes, asyncio.Task[Prospect | None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._paid_off_at = 0.0

    async def of(self, workload: Workload, patience: float | None = None) -> Prospect | None:
        """None if it starts or merely waits, and also if that can't be told in time."""
        if not self._ready.is_set():
            return None
        shape, now = _shape(workload), time.monotonic()
        kept = self._kept.get(shape)
        if kept and kept.policy_revision == self._policy_revision() and now < kept.until:
            return kept.prospect
        if shape not in self._asked:
            if self._is_overdrawn():
                return None
            self._asked[shape] = asyncio.create_task(self._work_out(shape, workload))
        with suppress(TimeoutError):
            async with asyncio.timeout(patience or _PATIENCE_SECONDS):
                # The preview goes on, for the next of this shape.
                return await asyncio.shield(self._asked[shape])
        return None

    async def of_submitted(self, workload: Workload, reasons: Sequence[Reason]) -> Prospect | None:
        """The `reasons` of its first try may settle it, however busy the scheduler is."""
        if workload.status.state is State.PREEMPTING:
            return None  # Its plan shows that it can start; a dry run would search for another.
        may_lag = self._watches and any(isinstance(each, Blocked) for each in reasons)
        if reasons and all(map(lasts, reasons)) and not may_lag:
            return _never(reasons)
        return await self.of(workload)

    async def of_entries(self, entries: Iterable[Entry]) -> list[str]:
        """For objects that have just been applied. An object's workloads are all alike."""
        lines, deadline = list[str](), time.monotonic() + _APPLY_PATIENCE_SECONDS
        for entry in entries:
            if (patience := deadline - time.monotonic()) <= 0:
                break
            for first in entry.work.submissions[:1] if entry.work else ():
                if prospect := await self.of(draft(first, first.spec, False).workload, patience):
                    lines.append(prospect.warning(entry.where()))
        if (more := len(lines) - _MAX_WARNED_OBJECTS) > 0:
            lines[_MAX_WARNED_OBJECTS:] = [f"{more} more can't start as things stand"]
        return lines

    def _is_overdrawn(self) -> bool:
        return self._paid_off_at - time.monotonic() > _BURST_SECONDS / _SHARE

    async def _work_out(self, shape: bytes, workload: Workload) -> Prospect | None:
        try:
            kept = await self._ask(workload)
            if kept.prospect and self._watches:
                await asyncio.sleep(WATCH_LAG_SECONDS)
                if kept.policy_revision != self._policy_revision():
                    kept = await self._ask(workload)
        except Exception:
            # No submission may fail for the sake of a warning.
            log.exception("can't tell whether a workload could ever start", workload=workload.key)
            return None
        finally:
            del self._asked[shape]
        if len(self._kept) >= _MAX_KEPT:
            self._kept.clear()
        self._kept[shape] = kept
        return kept.prospect

    async def _ask(self, workload: Workload) -> _Kept:
        async with self._one_at_a_time:
            if self._is_overdrawn():
                return _Kept(0, 0, None)
            began = time.monotonic()
            preview = await self._preview(replace(workload, status=WorkloadStatus()))
            now = time.monotonic()
            self._paid_off_at = max(self._paid_off_at, began) + (now - began) / _SHARE
        return _Kept(self._policy_revision(), now + _KEEP_SECONDS, _prospect(preview))


def _shape(workload: Workload) -> bytes:
    """Labels often hold a job's name, and count only for rules that select by them."""
    spec = workload.spec
    if not (spec.affinity or any(each.rules for each in spec.pod_sets)):
        spec = replace(spec, pod_sets=tuple(replace(each, labels={}) for each in spec.pod_sets))
    return msgspec.msgpack.encode((workload.namespace, spec))


def _prospect(preview: Preview) -> Prospect | None:
    if halt := next((reason for reason in preview.reasons if reason.kind in _HALTS), None):
        return Prospect(False, halt.explain())
    if preview.verdict is Verdict.NEVER_STARTS:
        return _never(preview.reasons)
    reason = binding(Explanation(preview.workload, "", 0, preview.reasons))
    if isinstance(reason, NoRoom) and reason.awaits_nodes:
        return Prospect(False, reason.explain(), "nodes that are out of service")
    return Prospect(False, reason.explain()) if isinstance(reason, Impasse) else None


def _never(reasons: Sequence[Reason]) -> Prospect:
    causes = [reason.explain() for reason in reasons[:_MAX_REASONS]]
    if (more := len(reasons) - _MAX_REASONS) > 0:
        causes.append(f"`gangyard explain` has {more} more.")
    return Prospect(True, " ".join(causes))
