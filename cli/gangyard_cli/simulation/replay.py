"""Plays the jobs' owners and the clock, while the services' cores decide."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangyard.errors import GangyardError
from gangyard.model.queues import ClusterQueue, SharedQueue
from gangyard.model.reasons import Reason
from gangyard.model.settings import Settings
from gangyard.model.workloads import (
    ADMITTED,
    EVICTING,
    RESERVED,
    CheckState,
    Grant,
    Outcome,
    Result,
    Workload,
)
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.alarms import earliest
from gangyard_admission.core.dialogue import conduct
from gangyard_admission.core.ledger_clerk import Clerk
from gangyard_cli.simulation.checkpoints import Checkpoints
from gangyard_cli.simulation.numbers import DEFAULT_DURATION_SECONDS
from gangyard_cli.simulation.resumption import Resumption
from gangyard_cli.simulation.scenario import Job, Scenario
from gangyard_placement.core.placement import PlacementCore

# So many evictions of one job, while none arrives or finishes, mean that they will never stop.
_MAX_EVICTIONS_IN_A_ROW = 1000


# Per pod set, the node of each pod that runs.
Nodes = dict[str, list[str]]


@dataclass(slots=True)
class Run:
    """One attempt of a job. `eviction` is the cause, if it was cut short.

    `grant` is its first. `moves` has its nodes from the start, and whenever they changed.
    """

    job: Job
    grant: Grant
    start: int
    end: int
    eviction: str = ""
    moves: list[tuple[int, Nodes]] = field(default_factory=list)
    saved_at: int = 0  # If it was cut short: its last checkpoint, or else its start.

    def move(self, now: int, grant: Grant) -> None:
        """Only the last change of an instant counts."""
        nodes = {
            part.name: [n for rank, n in enumerate(part.nodes) if n and rank not in part.shedding]
            for part in grant.pod_sets
        }
        if self.moves and self.moves[-1][0] == now:
            self.moves.pop()
        if not self.moves or self.moves[-1][1] != nodes:
            self.moves.append((now, nodes))

    def stretches(self) -> Iterator[tuple[int, int, Nodes]]:
        """The start, the end and the nodes of each time for which they stayed the same."""
        ends = [*(start for start, _ in self.moves[1:]), self.end]
        for (start, nodes), end in zip(self.moves, ends, strict=True):
            if start < end or start == self.start:
                yield start, end, nodes


@dataclass(frozen=True)
class History:
    """`runs` are in the order of their start. `unfinished` has why each such job was left."""

    runs: list[Run]
    unfinished: list[tuple[Job, tuple[Reason, ...]]]


class Replay:
    """With `audit`, the cores recount their books after every instant.

    A `clerk` is told of all that a live service's would be.
    """

    def __init__(
        self,
        scenario: Scenario,
        settings: Settings,
        audit: bool = False,
        clerk: Clerk | None = None,
    ) -> None:
        self._clerk = clerk
        self._placement = PlacementCore()
        self._placement.update_topology(scenario.topology)
        self._admission = AdmissionCore(settings)
        self._audit = audit
        self._unfinished = {job.workload.uid: job for job in scenario.jobs}
        self._arrivals = deque(sorted(scenario.jobs, key=lambda job: job.workload.created_at))
        self._running: dict[str, Run] = {}
        self._runs: list[Run] = []
        self._ends: list[tuple[int, int]] = []  # A heap of times, with indexes into `_runs`.
        self._evictions_in_a_row: dict[str, int] = {}
        self._now = scenario.start
        self._admission.advance(self._now)
        for policy in scenario.policies:
            self._admission.apply(policy)
        self._checkpoints = Checkpoints(self._admission)
        queues = (
            each for each in scenario.policies if isinstance(each, ClusterQueue | SharedQueue)
        )
        self._spares_work = any(queue.timing.spares_work for queue in queues)
        self._resumed = Resumption(scenario, self._admission, self._placement)
        if scenario.state:
            self._resume()

    def _resume(self) -> None:
        """As a restarted service does, it takes in all records before it decides anything."""
        stored = []
        while self._arrivals and self._arrivals[0].workload.created_at <= self._now:
            stored.append(self._arrivals.popleft().workload)
            self._admission.add(stored[-1])
        if self._clerk:
            self._clerk.align(stored, self._now)
        for workload in stored:
            if workload.status.state is ADMITTED:
                self._react(workload)
        # Placement must learn of the preemptors' room while their victims are still there.
        self._settle()
        for workload in stored:
            if workload.status.state in (RESERVED, EVICTING):
                self._react(self._admission.get(workload.uid) or workload)

    def run(self, on_finish: Callable[[], None] = lambda: None) -> History:
        while (instant := self._next_instant()) is not None:
            # A job that ends on a deadline, such as its time limit, has met it. With no end ahead,
            # deadlines have been passed over.
            if self._next_end() in (instant, None):
                self._admission.advance(max(self._now, instant - 1))
            self._now = instant
            self._resumed.advance(instant)
            while self._next_end() == instant:
                self._finish(self._runs[heapq.heappop(self._ends)[1]])
                on_finish()
            self._admission.advance(instant)
            while self._arrivals and self._arrivals[0].workload.created_at == instant:
                self._admission.add(self._arrivals.popleft().workload)
                self._evictions_in_a_row.clear()
            some_wait = len(self._unfinished) > len(self._arrivals) + len(self._running)
            self._checkpoints.report(instant, matters=self._spares_work and some_wait)
            self._settle()
        self._close_endless_runs()
        return History(self._runs, [(job, self._why(job)) for job in self._unfinished.values()])

    def _close_endless_runs(self) -> None:
        """They last as long as the other jobs. Alone, they get the default duration."""
        alone = all(run.job.duration_ms is None for run in self._runs)
        for uid, run in self._running.items():
            run.end = self._now + (1000 * DEFAULT_DURATION_SECONDS if alone else 0)
            del self._unfinished[uid]

    def _next_instant(self) -> int | None:
        arrival = self._arrivals[0].workload.created_at if self._arrivals else None
        end = self._next_end()
        # The watchdog's deadline recurs for ever, and can change nothing in an idle cluster.
        deadline = None if end is None else self._admission.next_deadline()
        due, saving = self._resumed.next_due(), self._checkpoints.next_due()
        first = earliest(arrival, end, deadline, due, saving)
        return None if first is None else max(self._now, first)

    def _next_end(self) -> int | None:
        while self._ends and self._runs[self._ends[0][1]].eviction:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else None

    def _finish(self, run: Run) -> None:
        uid = run.job.workload.uid
        del self._running[uid], self._unfinished[uid]
        self._resumed.stopped(uid)
        self._checkpoints.stopped(uid, self._now)
        self._admission.finish(uid, Outcome(Result.SUCCEEDED, self._now))
        self._evictions_in_a_row.clear()

    def _settle(self) -> None:
        admission = self._admission
        while True:
            # Records come first, so that all that ended in this instant is free for the next pass.
            if changes := admission.take_changes():
                if self._clerk:
                    self._clerk.hear(((workload, False) for workload in changes), self._now)
                for workload in changes:
                    admission.recorded(workload)
                for workload in changes:
                    self._react(workload)
            elif change := self._placement.take_capacity_change():
                admission.capacity_changed(change)
            elif admission.has_work:
                conduct(admission.schedule(), self._placement.handle)
            else:
                break
        if self._clerk:
            self._clerk.post(admission.entitlements.changes(self._clerk.ledger.quotas))
        if self._audit:
            admission.check_invariants()
            self._placement.check_invariants()

    def _react(self, workload: Workload) -> None:
        """Does at once what a job's owner and the checks' controllers would."""
        uid, status = workload.uid, workload.status
        if status.state is RESERVED:
            for check in status.checks:
                if check.state is CheckState.PENDING:
                    self._admission.set_check(uid, replace(check, state=CheckState.READY))
        elif status.state is ADMITTED:
            assert status.grant is not None
            run = self._running.get(uid) or self._start(uid, status.attempt, status.grant)
            run.move(self._now, status.grant)
            if status.eviction:
                self._checkpoints.told(uid, status.eviction, self._now)
            if status.grant.shed_by is not None:
                self._admission.shed_stopped(uid, status.attempt, status.grant.revision)
        elif status.state is EVICTING:
            assert status.eviction is not None
            self._stop(uid, status.eviction.deactivation or status.eviction.cause)
            self._resumed.stopped(uid)
            self._admission.released(uid, status.attempt)

    def _start(self, uid: str, attempt: int, grant: Grant) -> Run:
        job = self._unfinished[uid]
        # An exported run began before the simulation did.
        start = self._now if grant.admitted_at is None else grant.admitted_at
        end = max(
            self._now, start + self._resumed.within_limit(job, self._checkpoints.left_ms(job))
        )
        self._checkpoints.started(job, attempt, start)
        run = self._running[job.workload.uid] = Run(job, grant, start, end)
        if job.duration_ms is not None:
            heapq.heappush(self._ends, (run.end, len(self._runs)))
        self._runs.append(run)
        self._admission.set_pods_ready(job.workload.uid, True)
        return run

    def _stop(self, uid: str, cause: str) -> None:
        if run := self._running.pop(uid, None):
            run.end, run.eviction = self._now, str(cause)
            run.saved_at = self._checkpoints.stopped(uid, self._now)
        count = self._evictions_in_a_row[uid] = self._evictions_in_a_row.get(uid, 0) + 1
        if count > _MAX_EVICTIONS_IN_A_ROW:
            raise GangyardError(
                f"job {self._unfinished[uid].id} is evicted again and again while nothing else "
                "changes, which is a fault of Gangyard"
            )

    def _why(self, job: Job) -> tuple[Reason, ...]:
        return conduct(self._admission.explain(job.workload.uid), self._placement.handle).reasons
