"""Retries parked lines now and then, and counts the starts that no event had led to."""

from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.parking import Parking
from gangyard_admission.core.queues import Line
from gangyard_admission.core.wake_times import WakeTimes

# A round takes the lines that have been parked longest. All of 100,000 would keep a core busy.
MAX_LINES_IN_A_ROUND = 4000


class Watchdog:
    def __init__(self, period_ms: int, agenda: Agenda, parking: Parking, times: WakeTimes) -> None:
        self.rescues = 0
        self.next_round: int | None = None
        self._period_ms = period_ms
        self._agenda = agenda
        self._parking = parking
        self._times = times
        self._retried: set[Line] = set()
        self._events = 0

    def advance(self, now: int) -> None:
        if self.next_round is None:
            self.next_round = now + self._period_ms
        if now < self.next_round:
            return
        self.next_round = now + self._period_ms
        lines = self._parking.lines[:MAX_LINES_IN_A_ROUND]
        # A start proves nothing if an event that may have helped comes just before or after.
        self._events = self._times.events
        is_busy = self._agenda.active or self._parking.offers
        undisturbed = self._times.expects_nothing and not is_busy
        self._retried = set(lines) if undisturbed else set()
        self._parking.wake(lines)
        self._agenda.end_rests()

    def started(self, line: Line | None) -> None:
        if line in self._retried and self._times.events == self._events:
            self.rescues += 1
            self._retried.clear()
