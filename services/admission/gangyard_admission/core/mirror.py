"""A core whose records are another scheduler's decisions. It only answers questions.

No cycle runs, so no event parks or wakes a line. The shell has each line judged again instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from gangyard.model.estimates import Basis, StartEstimate
from gangyard.model.placement import CapacityChange, Reservation
from gangyard.model.previews import Preview
from gangyard.model.queues import SHARED_FLAVOR
from gangyard.model.reasons import Blocked, Obstacle, Reason
from gangyard.model.reports import Explanation
from gangyard.model.settings import Settings
from gangyard.model.wording import some
from gangyard.model.workloads import State, Workload
from gangyard_admission.core import explanations
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.alarms import earliest
from gangyard_admission.core.diagnosis import remedies
from gangyard_admission.core.dialogue import Dialogue, LongDialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.estimates.forecast import Forecast
from gangyard_admission.core.link import Link
from gangyard_admission.core.parking import could_pass
from gangyard_admission.core.preview import start_now
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.staging import between_calls

_UNJUDGED = (Blocked(Obstacle.NOT_EVALUATED, "It has not been tried since the last change."),)
_UP_TO_THE_PEER = StartEstimate(
    Basis.UNTIMED_OBSTACLE, "Gangyard would start it now, but only watches."
)


@contextmanager
def unparked(line: Line) -> Iterator[None]:
    """As the only line of its queue that is due for a turn."""
    queue = line.queue
    _park_newcomers(queue)
    reasons = line.reasons
    queue.set_reasons(line, ())
    try:
        yield
    finally:
        queue.set_reasons(line, reasons)


def _park_newcomers(queue: Queue) -> None:
    for line in list(queue.ready):
        queue.set_reasons(line, _UNJUDGED)


class _Link(Link):
    """Placement is told of reservations by the shell, and nothing that it says evicts."""

    def catch_up(self) -> LongDialogue[None]:
        yield from self.follow_policy()
        self._life.unreviewed.clear()
        self._registry.outbox.take()
        if not self.synced:
            yield from self._sync()

    def capacity_changed(self, change: CapacityChange) -> None:
        super().capacity_changed(replace(change, damaged=(), vacated=()))

    def reservation_of(self, entry: Entry) -> Reservation:
        self.refresh()
        return self._reservation(entry)


class MirrorCore(AdmissionCore):
    """Workloads come by `reflect` and `delete` alone. `revision` counts what may change reasons."""

    _link: _Link

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._link = _Link(self._registry, self._life, self._policy)
        self._verdicts: dict[str, str] = {}
        self._events = 0

    @property
    def revision(self) -> int:
        return self._events + self.policy_revision

    def reflect(self, record: Workload, verdict: str = "") -> None:
        """Takes the record as it is. `verdict` is a sentence on why the peer has it wait."""
        registry, outcome = self._registry, record.status.outcome
        entry = registry.entries.get(record.uid)
        if outcome:
            if entry and entry.state is State.ADMITTED:
                self._ratios.observe(entry.record, outcome.at)
            self.delete(record.uid)
            return
        self._verdicts[record.uid] = verdict
        if entry is None:
            registry.add(record)
        elif record != entry.record:
            entry.durable = record.status
            registry.refile(entry, record)
        else:
            return
        self._events += 1

    def delete(self, uid: str) -> None:
        self._verdicts.pop(uid, None)
        self._events += 1
        super().delete(uid)

    def reservation(self, uid: str) -> Reservation | None:
        """What placement is to hold for it."""
        entry = self._registry.entries.get(uid)
        return self._link.reservation_of(entry) if entry and entry.queue else None

    def capacity_changed(self, change: CapacityChange) -> None:
        self._events += 1
        super().capacity_changed(change)

    @property
    def has_work(self) -> bool:
        return not self._link.synced

    def schedule(self) -> LongDialogue[None]:
        return self._link.catch_up()

    def next_deadline(self) -> int | None:
        return earliest(self._registry.alarms.next_deadline(), self._registry.usage.next_deadline())

    def _ring_alarms(self) -> None:
        """Only a backoff ends by itself. Time limits are the peer's to enforce."""
        while entry := self._registry.alarms.pop_due(self._registry.now):
            if entry.state is State.WAITING:
                self._registry.refile(entry)
                self._events += 1

    # Questions

    def lines(self) -> list[Line]:
        """To be judged in this order: queue by queue, and newcomers before all."""
        self._link.refresh()
        queues = self._registry.directory.queues.values()
        lines = [line for queue in queues for line in (*queue.ready, *queue.parked)]
        return sorted(lines, key=lambda line: line.reasons not in ((), _UNJUDGED))

    def would_start(self, uid: str) -> Dialogue[Preview | None]:
        """What its turn would bring, were no other waiting workload started before it."""
        self._link.refresh()
        entry = self._registry.entries.get(uid)
        if entry is None or (line := entry.line) is None:
            return None

        def turn() -> Dialogue[Preview | None]:
            return (yield from start_now(self._registry, entry, line))

        return (yield from between_calls(partial(unparked, line), turn()))

    def judge(self, line: Line) -> Dialogue[None]:
        """Parks it with the reasons that its head has now."""
        self._link.refresh()
        if not line.members or line.head.line is not line:
            return
        reasons: tuple[Reason, ...]
        if start := (yield from self.would_start(line.head.record.uid)):
            reasons = (Blocked(Obstacle.WOULD_START, _describe(start, line)),)
        else:
            found = (yield from explanations.explain(self._registry, line.head)).reasons
            # Whom it is behind is added at each reading.
            reasons = tuple(each for each in found if each.kind is not Obstacle.BEHIND) or found
        line.queue.set_reasons(line, reasons)
        if line.queue.shared:
            is_hopeless = not all(isinstance(r, Blocked) or could_pass(r) for r in reasons)
            self._registry.set_hopeless(line, is_hopeless)

    def reasons(self, uid: str) -> tuple[Reason, ...]:
        entry = self._registry.entries.get(uid)
        return (entry and self._as_startable(entry)) or super().reasons(uid)

    def explain(self, uid: str) -> Dialogue[Explanation]:
        self._link.refresh()
        entry = self._registry.entries[uid]
        if entry.line:
            yield from self.judge(entry.line)
        explanation = yield from super().explain(uid)
        return replace(explanation, reasons=self._as_startable(entry) or explanation.reasons)

    def ladders(self, uid: str, explanation: Explanation) -> list[remedies.Ladder]:
        entry = self._registry.entries.get(uid)
        return [] if entry and self._as_startable(entry) else super().ladders(uid, explanation)

    def preview(self, draft: Workload) -> Dialogue[Preview]:
        self._link.refresh()
        for queue in self._registry.directory.queues.values():
            _park_newcomers(queue)
        return super().preview(draft)

    def start_estimate(self, uid: str, forecast: Forecast, now: int) -> StartEstimate | None:
        entry = self._registry.entries.get(uid)
        if entry and entry.line and entry.line.head is entry and _would_start(entry.line):
            return _UP_TO_THE_PEER
        return super().start_estimate(uid, forecast, now)

    def check_invariants(self) -> None:
        """`Parking` keeps no file on the lines that are parked here."""
        reasons = {line: line.reasons for line in self.lines()}
        for line in reasons:
            line.queue.set_reasons(line, ())
        try:
            super().check_invariants()
        finally:
            for line, each in reasons.items():
                line.queue.set_reasons(line, each)

    def _as_startable(self, entry: Entry) -> tuple[Reason, ...]:
        """Empty unless the head of its line would start."""
        line = entry.line
        if line is None or not _would_start(line):
            return ()
        if line.head is not entry:
            ahead = f"Workload {line.head.name} asks for the same and is ahead of it."
            return (Blocked(Obstacle.BEHIND, f"{ahead} Gangyard would start that one now."),)
        message = f"{line.reasons[0].explain()} {self._verdicts.get(entry.record.uid, '')}"
        return (Blocked(Obstacle.WOULD_START, message.rstrip()),)


def _would_start(line: Line) -> bool:
    return bool(line.reasons) and line.reasons[0].kind is Obstacle.WOULD_START


def _describe(start: Preview, line: Line) -> str:
    flavors = {name for part in start.pod_sets for name in part.flavors.values()} - {SHARED_FLAVOR}
    nodes = {node for part in start.pod_sets for node in part.nodes if node}
    text = "Gangyard would start it now"
    if flavors:
        text += f" with flavor {' + '.join(sorted(flavors))}"
    if nodes:
        text += f" on {some(sorted(nodes), 3)}"
    if victims := [f"workload {each.workload.key}" for each in start.victims if each.ground]:
        text += f", by preempting {some(victims, 3)}"
    if leaving := [f"workload {each.workload.key}" for each in start.victims if not each.ground]:
        text += f", after the stop of {some(leaving, 3)}"
    if start.checks:
        text += f", subject to the admission checks {some(start.checks, 3)}"
    ahead = takewhile(lambda other: other is not line, line.queue.parked)
    if rival := next(filter(_would_start, ahead), None):
        text += f", unless workload {rival.head.name}, which is ahead, takes what it needs"
    return f"{text}."
