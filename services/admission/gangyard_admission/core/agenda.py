"""Which queues take part in the next cycle, and with which line."""

from gangyard.model.reasons import Reason
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.usage import UsageLedger

# How long the aftermath of a preemption may hold others back. Victims that stop within it are
# back in line before their quota's remainder is shared out.
SETTLING_MS = 1000


class Agenda:
    """A queue is *active* while its head may have changed since its last turn.

    It *rests* while its head keeps its place, but would only repeat that turn. A resting queue
    still joins each cycle of its family, because its head withholds quota or waits for what is
    withheld. It is *paused* for a moment after it has preempted.
    """

    def __init__(self, usage: UsageLedger) -> None:
        self.active: dict[Queue, None] = {}
        self.rests: dict[Queue, tuple[int, tuple[Reason, ...]]] = {}
        self._pauses: dict[Queue, int] = {}
        self._usage = usage

    def activate(self, queue: Queue) -> None:
        self.active[queue] = None
        if self.rests.pop(queue, None):
            queue.family.resting.pop(queue, None)

    def rest(self, queue: Queue, reasons: tuple[Reason, ...]) -> None:
        self.active.pop(queue, None)
        self.rests[queue] = queue.family.progress, reasons
        queue.family.resting[queue] = None

    def rests_undisturbed(self, queue: Queue) -> bool:
        return queue in self.rests and self.rests[queue][0] == queue.family.progress

    def end_rests(self) -> None:
        for queue in list(self.rests):
            self.activate(queue)

    def pause(self, queue: Queue, now: int) -> None:
        self._pauses.setdefault(queue, now + SETTLING_MS)

    def resume(self, queue: Queue) -> None:
        self._pauses.pop(queue, None)
        self.activate(queue)

    def next_deadline(self) -> int | None:
        return next(iter(self._pauses.values()), None)

    def advance(self, now: int) -> None:
        if self._pauses:
            for queue in [queue for queue, until in self._pauses.items() if until <= now]:
                self.resume(queue)

    def head_of(self, queue: Queue) -> Line | None:
        """The line that it would bring to a cycle."""
        line = None if queue in self._pauses else self.first_line(queue)
        return line if line and not line.reasons else None

    def first_line(self, queue: Queue) -> Line | None:
        """Whose turn it is. In a strict queue, a parked line holds up those behind it."""
        first, booked = self._first_in_order(queue), queue.booked
        if not (first and booked and booked.line) or booked.line.reasons:
            return first
        return first if self._usage.clearly_before(first.head, booked, queue) else booked.line

    def _first_in_order(self, queue: Queue) -> Line | None:
        if len(queue.lines) > 1 and self._usage.orders(queue):
            lines = [line for way in queue.ways.values() for line in way.ready[:1]]
            if queue.strict:
                lines += (line for way in queue.ways.values() for line in way.parked[:1])
            return lines[0] if len(lines) == 1 else min(lines, key=self.rank, default=None)
        if queue.strict:
            return min(queue.first_lines(), key=lambda line: line.place, default=None)
        return queue.ready[0] if queue.ready else None

    def rank(self, line: Line) -> tuple[object, ...]:
        return self._usage.rank(line.head)

    def heads(self) -> tuple[list[Line], list[Queue]]:
        """The lines of the next cycle, and the active queues that have none. Changes nothing."""
        queues = dict(self.active)
        if self.rests:
            for family in {queue.family: None for queue in self.active}:
                queues |= family.resting
        lines, idle = [], []
        for queue in queues:
            if line := self.head_of(queue):
                lines.append(line)
            elif queue in self.active:
                idle.append(queue)
        return lines, idle
