"""A booking that is put off again and again idles its nodes for nothing, so it pauses."""

from dataclasses import dataclass

from gangyard_admission.core.backfill_order import HOUR_MS
from gangyard_admission.core.demand import shape_of
from gangyard_admission.core.promises import Promise
from gangyard_admission.core.queues import Line, Queue

_FORGIVEN = 2
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 12 * HOUR_MS, 16 * 24 * HOUR_MS

# By shape and priority, or a gang's twins would take over from it in turn.
_Kind = tuple[Queue, bytes, int]


@dataclass(slots=True)
class _Record:
    count: int = 0
    counts_from: int = 0
    paused_until: int = 0


class Setbacks:
    def __init__(self) -> None:
        self._records: dict[_Kind, _Record] = {}
        self.last_end = 0  # No pause ends later.

    def note(self, promise: Promise, now: int) -> bool:
        """Says whether it must pause. Setbacks before the time that was missed count as one."""
        self._records = {
            kind: record
            for kind, record in self._records.items()
            if now < max(record.counts_from, record.paused_until) + _LONGEST_PAUSE_MS
        }
        record = self._records.setdefault(_kind_of(promise), _Record())
        if now < record.counts_from:
            return False
        record.count += 1
        if record.count <= _FORGIVEN:
            record.counts_from = max(promise.horizon(now), now + HOUR_MS)
            return False
        pause = _FIRST_PAUSE_MS << (record.count - _FORGIVEN - 1)
        record.paused_until = now + min(pause, _LONGEST_PAUSE_MS)
        self.last_end = max(self.last_end, record.paused_until)
        return True

    def kept(self, promise: Promise) -> None:
        if self._records:
            self._records.pop(_kind_of(promise), None)

    def paused_until(self, line: Line) -> int:
        record = self._records.get((line.queue, line.shape, line.head.priority))
        return record.paused_until if record else 0

    def pauses(self, after: int) -> list[tuple[int, Queue]]:
        """Those that end later than this, with their ends."""
        if after >= self.last_end:
            return []
        ends = ((record.paused_until, kind[0]) for kind, record in self._records.items())
        return [(end, queue) for end, queue in ends if end > after]


def _kind_of(promise: Promise) -> _Kind:
    return promise.queue, shape_of(promise.entry.record), promise.entry.priority
