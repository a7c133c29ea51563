"""Finds the records that a deposed leader had sent, and that landed after we had loaded."""

from contextlib import suppress

import structlog

from gangyard.errors import InvalidInputError
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.workloads.record import RECORD, newer_version, read_record
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

log = structlog.get_logger()


class LateRecords:
    """Contains the workloads whose object shows one.

    Each write names the version that it was made from. So a late one is the first change to an
    object that we loaded, or it fails.
    """

    def __init__(self, engine: Engine, tracker: Tracker) -> None:
        self._engine, self._has_loaded = engine, tracker.collection.synced.is_set
        self._as_loaded: dict[Tracked, tuple[str, int]] = {}
        self._shown: set[Tracked] = set()

    def __contains__(self, tracked: Tracked) -> bool:
        return tracked in self._shown

    def look_at(self, tracked: Tracked) -> bool:
        """Call at each change. Says whether the object shows a late record."""
        version = tracked.stored.metadata.resource_version
        if tracked.gone or tracked.durable.status.outcome:
            self.overwritten(tracked)
        elif not (loaded := self._as_loaded.get(tracked)):
            if not self._has_loaded() and tracked not in self._shown:
                self._as_loaded[tracked] = version, _fingerprint(tracked)
        elif version != loaded[0]:
            del self._as_loaded[tracked]
            if _fingerprint(tracked) != loaded[1]:
                self._judge(tracked)
        return tracked in self._shown

    def overwritten(self, tracked: Tracked) -> None:
        self._as_loaded.pop(tracked, None)
        self._shown.discard(tracked)

    def _judge(self, tracked: Tracked) -> None:
        with suppress(InvalidInputError):
            conditions = tracked.stored.conditions()
            if newer_version(conditions) or (
                (record := read_record(conditions)) and record.epoch != self._engine.epoch
            ):
                log.warning("reverting a deposed leader's record", workload=tracked.durable.key)
                self._shown.add(tracked)


def _fingerprint(tracked: Tracked) -> int:
    conditions = tracked.stored.status.get("conditions") or ()
    return hash(next((each["message"] for each in conditions if each["type"] == RECORD), ""))
