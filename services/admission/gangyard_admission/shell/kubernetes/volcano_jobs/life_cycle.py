"""A job's next state, from its pods, its Workload, the commands and the time.

Everything is read off what is there now, and the state notes what has had its effect. So a step
may be repeated, as after a crash, and nothing happens twice.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gangyard.manifests.volcano.job.shapes import Action, Event
from gangyard.manifests.volcano.job.spec import Job
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import (
    FAILED,
    PENDING,
    RUNNING,
    SUCCEEDED,
    Pod,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.policies import Happening, policy_for
from gangyard_admission.shell.kubernetes.volcano_jobs.standing import Standing
from gangyard_admission.shell.kubernetes.volcano_jobs.state import (
    ACTIVE,
    Phase,
    Place,
    State,
    Timer,
)

_BY_SCHEDULER = "PreemptionByScheduler"
_BY_KUBELET = "TerminationByKubelet"  # Such a pod fails, and nobody deletes it.
_ENDINGS = {
    Action.ABORT_JOB: Phase.ABORTING,
    Action.TERMINATE_JOB: Phase.TERMINATING,
    Action.COMPLETE_JOB: Phase.COMPLETING,
}
_ONCE_QUIET = {
    Phase.ABORTING: Phase.ABORTED,
    Phase.TERMINATING: Phase.TERMINATED,
    Phase.COMPLETING: Phase.COMPLETED,
}
_HEALED_BY_A_NEW_POD = (Event.POD_FAILED, Event.POD_EVICTED)
_NOWHERE: Place = ("", 0)
_COMMAND = "CommandIssued"


class Facts(NamedTuple):
    """`commands` has the action of each, by UID and oldest first."""

    job: Job
    generation: int
    pods: Sequence[Pod]
    standing: Standing
    commands: Mapping[str, str]
    now: int


class Step(NamedTuple):
    """`actions` describe those that were taken. Time alone can change nothing before `wake_at`."""

    state: State
    actions: list[str]
    wake_at: int | None


def counts_for(job: Job, state: State, pod: Pod) -> bool:
    task = job.tasks.get(pod.task)
    wanted = task is not None and 0 <= pod.index < task.replicas
    # Volcano raises the version whenever it stops a job, and the pods that it keeps still count.
    current = pod.version >= (0 if pod.inherited else state.version)
    return wanted and current and pod.uid not in state.dismissed


def next_step(before: State, facts: Facts) -> Step:
    return _Stepper(before, facts).run()


class _Stepper:
    def __init__(self, state: State, facts: Facts) -> None:
        self._state, self._facts, self._job, self._now = state, facts, facts.job, facts.now
        self._admitted = state.phase in ACTIVE and facts.standing.slots is not None
        self._actions: list[str] = []
        self._deadlines: list[int] = []
        self._restarted: set[Place] = set()

    def run(self) -> Step:
        facts, before = self._facts, self._state
        self._set(
            since=before.since or self._now,
            dismissed=before.dismissed & {pod.uid for pod in facts.pods},
            commands=frozenset(facts.commands),
            generation=facts.generation,
            damaged_at=facts.standing.damaged_at,
        )
        happenings = [*self._account(), *self._troubles(), *self._news(before)]
        for uid, action in facts.commands.items():
            if uid not in before.commands and action in tuple(Action):
                self._act(Action(action), _NOWHERE, _COMMAND, "a command")
        if facts.standing.ended and self._state.phase in ACTIVE:
            message = f"Its Workload has finished: {facts.standing.ended}"
            self._enter(Phase.TERMINATING, "WorkloadFinished", message)
        for happening in happenings:
            # A restart answers all that had happened to the pods which it replaces.
            if self._state.version == before.version:
                self._answer(happening)
        self._ring_timers()
        # Watchers see each phase, however short.
        if (self._state.phase, self._state.retries) == (before.phase, before.retries):
            self._advance()
        wake_at = min((*self._deadlines, *(each.due for each in self._state.timers)), default=None)
        return Step(self._state, self._actions, wake_at)

    def _set(self, **changes: Any) -> None:
        self._state = replace(self._state, **changes)

    def _enter(self, phase: Phase, reason: str = "", message: str = "") -> None:
        self._set(phase=phase, reason=reason, message=message, since=self._now)
        if phase not in ACTIVE:
            self._set(timers=())

    def _counting(self) -> list[Pod]:
        return [pod for pod in self._facts.pods if counts_for(self._job, self._state, pod)]

    def _live(self) -> list[Pod]:
        return [pod for pod in self._counting() if not (pod.ended or pod.deleted)]

    def _account(self) -> list[Happening]:
        """Notes the pods that have ended or were taken away since the last step."""
        state, happenings = self._state, []
        succeeded, failed, lost = set(state.succeeded), set(state.failed), set()
        done = Counter(task for task, _ in succeeded)
        for pod in sorted(self._counting(), key=lambda pod: (pod.task, pod.index)):
            place = pod.task, pod.index
            known = place in succeeded or place in failed or (pod.deleted and not pod.tracked)
            if known or not (pod.ended or pod.deleted):
                continue
            disrupted = pod.disruption not in ("", _BY_KUBELET)
            if pod.inherited and (pod.version < state.version or state.phase not in ACTIVE):
                (succeeded if pod.phase == SUCCEEDED else failed).add(place)  # It is no news.
                done[pod.task] += pod.phase == SUCCEEDED
            # A process that is told to stop may well exit with 0.
            elif pod.phase == SUCCEEDED and not (pod.deleted and (disrupted or pod.cut_short)):
                succeeded.add(place)
                done[pod.task] += 1
                if done[pod.task] == self._job.tasks[pod.task].replicas:
                    happenings.append(Happening(Event.TASK_COMPLETED, pod))
            elif pod.phase == FAILED and not (disrupted or pod.deleted or pod.rejected):
                if state.phase in ACTIVE and not (self._admitted or pod.inherited):
                    lost.add(pod.uid)  # We are stopping its peers.
                else:
                    failed.add(place)
                    happenings.append(Happening(Event.POD_FAILED, pod))
            else:
                lost.add(pod.uid)
                if self._admitted and not self._is_our_doing(pod):
                    happenings.append(Happening(Event.POD_EVICTED, pod))
        self._set(
            succeeded=frozenset(succeeded),
            failed=frozenset(failed),
            dismissed=state.dismissed | lost,
        )
        return happenings

    def _is_our_doing(self, pod: Pod) -> bool:
        """It never ran where we put it, or the scheduler took it from a task that can spare it."""
        if pod.rejected or pod.disruption != _BY_SCHEDULER:
            return pod.rejected
        slots = (self._facts.standing.slots or {}).get(pod.task)
        if not (slots and pod.node) or pod.index >= slots.minimum:
            return True
        others = (each for each in self._live() if each.task == pod.task and each.node)
        return sum(not each.disruption for each in others) >= slots.minimum

    def _troubles(self) -> Iterator[Happening]:
        live = self._live() if self._admitted else []
        # Volcano's pods are as old as their job's wait in the queue.
        pending = (pod for pod in live if pod.phase == PENDING and not pod.by_volcano)
        yield from (Happening(Event.POD_PENDING, pod) for pod in pending)
        for name, task in self._job.tasks.items():
            own = [pod for pod in live if pod.task == name]
            if 0 < task.max_retry <= sum(pod.restarts for pod in own):
                yield Happening(Event.TASK_FAILED, max(own, key=lambda pod: pod.restarts))

    def _news(self, before: State) -> Iterator[Happening]:
        damaged = self._facts.standing.damaged_at not in (None, before.damaged_at)
        if damaged and any(pod.phase == RUNNING for pod in self._live()):
            yield Happening(Event.UNKNOWN)
        if 0 < before.generation < self._facts.generation:
            yield Happening(Event.JOB_UPDATED)

    def _answer(self, happening: Happening) -> None:
        event, pod = happening
        place = (pod.task, pod.index) if pod else _NOWHERE
        policy = policy_for(self._job, happening)
        if not policy or self._state.phase not in ACTIVE or place in self._restarted:
            return
        # A pod's pending has no record: it began at its creation, and ends by itself.
        pending_since = pod.created_at if pod and event is Event.POD_PENDING else None
        due = (self._now if pending_since is None else pending_since) + (policy.timeout_ms or 0)
        timer = Timer(event, *place, policy.action, due)
        if due <= self._now:
            self._fire(timer)
        elif pending_since is not None:
            self._deadlines.append(due)
        elif _subject(timer) not in map(_subject, self._state.timers):
            self._set(timers=(*self._state.timers, timer))

    def _ring_timers(self) -> None:
        if not self._state.timers:
            return
        running = {(pod.task, pod.index) for pod in self._live() if pod.phase == RUNNING}
        for timer in self._state.timers:
            place, task = (timer.task, timer.index), self._job.tasks.get(timer.task)
            healed = timer.event in _HEALED_BY_A_NEW_POD and place in running
            healed |= timer.event is Event.UNKNOWN and self._facts.standing.damaged_at is None
            healed |= task is not None and timer.index >= task.replicas
            if (healed or timer.due <= self._now) and timer in self._state.timers:
                self._set(timers=tuple(each for each in self._state.timers if each != timer))
                if not healed:
                    self._fire(timer)

    def _fire(self, timer: Timer) -> None:
        subject = f" of pod {self._job.pod_name(timer.task, timer.index)}" if timer.task else ""
        self._act(timer.action, (timer.task, timer.index), timer.event, timer.event + subject)

    def _act(self, action: Action, place: Place, reason: str, cause: str) -> None:
        state, message = self._state, f"{action}, for {cause}"
        if action is Action.RESUME_JOB:
            if state.phase not in (Phase.ABORTING, Phase.ABORTED):
                return
            self._start_over(lambda each: each not in state.succeeded)
            self._enter(Phase.RESTARTING, reason, message)
        elif state.phase not in ACTIVE:
            return
        elif action in _ENDINGS:
            self._enter(_ENDINGS[action], reason, message)
        elif reach := self._reach(action, place):
            self._restart(action, reach, reason, message)
        else:
            return
        self._actions.append(message)

    def _reach(self, action: Action, place: Place) -> Callable[[Place], bool] | None:
        if action is Action.RESTART_JOB:
            return lambda _: True
        if not (task := self._job.tasks.get(place[0])):
            return None
        sizes = {Action.RESTART_TASK: task.replicas, Action.RESTART_PARTITION: task.partition_size}
        if not (size := sizes.get(action, 1)):
            return None
        return lambda each: each[0] == task.name and each[1] // size == place[1] // size

    def _restart(
        self, action: Action, reach: Callable[[Place], bool], reason: str, message: str
    ) -> None:
        self._set(retries=self._state.retries + 1)
        if self._state.retries >= self._job.max_retry:
            # The pods that have ended stay, for their logs.
            limit = f"It has reached maxRetry, {self._job.max_retry}, at {message}"
            self._enter(Phase.FAILED, "MaxRetryReached", limit)
            return
        if action is Action.RESTART_JOB:
            self._set(version=self._state.version + 1)
        self._start_over(reach)
        self._enter(Phase.RESTARTING, reason, message)

    def _start_over(self, reach: Callable[[Place], bool]) -> None:
        state = self._state
        reached = {pod.uid for pod in self._counting() if reach((pod.task, pod.index))}
        self._restarted.update(filter(reach, ((p.task, p.index) for p in self._facts.pods)))
        self._set(
            succeeded=frozenset(each for each in state.succeeded if not reach(each)),
            failed=frozenset(each for each in state.failed if not reach(each)),
            dismissed=state.dismissed | reached,
            timers=tuple(each for each in state.timers if not reach((each.task, each.index))),
        )

    def _advance(self) -> None:
        state, job = self._state, self._job
        busy = [pod for pod in self._facts.pods if pod.busy]
        if state.phase in _ONCE_QUIET and not busy:
            self._enter(_ONCE_QUIET[state.phase], state.reason, state.message)
        if state.phase not in ACTIVE or not job.replicas:
            return
        if state.phase is Phase.RESTARTING and state.retries >= job.max_retry:
            # Volcano begins that last restart, and fails the job at its next look.
            self._enter(
                Phase.FAILED, "MaxRetryReached", f"It has reached maxRetry, {job.max_retry}"
            )
            return
        ended = len(state.succeeded) + len(state.failed)
        if job.min_success is not None and len(state.succeeded) >= job.min_success:
            self._enter(Phase.COMPLETED)
        elif ended == job.replicas and not state.timers:
            shortfall = _shortfall(job, state)
            phase = Phase.FAILED if shortfall else Phase.COMPLETED
            self._enter(phase, "TooFewSucceeded" if shortfall else "", shortfall)
        elif not state.timers and (cause := _broken_dependency(job, state, self._live())):
            self._enter(Phase.FAILED, "DependencyFailed", cause)
        elif state.phase is Phase.RESTARTING:
            if all(counts_for(job, state, pod) for pod in busy):
                self._enter(Phase.PENDING)
        else:
            running = sum(pod.phase == RUNNING for pod in self._live())
            enough = self._admitted and running + ended >= job.min_available
            if (phase := Phase.RUNNING if enough else Phase.PENDING) is not state.phase:
                self._enter(phase)


def _subject(timer: Timer) -> tuple[Event, str, int]:
    return timer.event, timer.task, 0 if timer.event is Event.TASK_FAILED else timer.index


def _broken_dependency(job: Job, state: State, live: Sequence[Pod]) -> str:
    """Why a task that lacks pods will never get them. One that has started is left to run."""
    failed = Counter(task for task, _ in state.failed)
    ended = failed + Counter(task for task, _ in state.succeeded)
    present = Counter(pod.task for pod in live)
    lost = {n for n, task in job.tasks.items() if task.replicas - failed[n] < task.min_available}
    for name, task in job.tasks.items():
        broken = [each for each in task.depends_on if each in lost]
        if not broken or (task.any_will_do and len(broken) < len(task.depends_on)):
            continue
        if present[name] + ended[name] < (task.min_available if present[name] else task.replicas):
            other = job.tasks[broken[0]]
            return (
                f"Task {name} depends on {other.min_available} pods of task {other.name}, and "
                f"{failed[other.name]} of its {other.replicas} have failed"
            )
    return ""


def _shortfall(job: Job, state: State) -> str:
    """Once all pods have ended: why that is a failure, if it is."""
    done = Counter(task for task, _ in state.succeeded)
    for name, task in job.tasks.items() if job.task_minimums_count else ():
        if done[name] < task.min_available:
            return f"{done[name]} pods of task {name} succeeded, and it needs {task.min_available}"
    needed = max(job.min_available, job.min_success or 0)
    return f"{done.total()} pods succeeded, and it needs {needed}" if done.total() < needed else ""
