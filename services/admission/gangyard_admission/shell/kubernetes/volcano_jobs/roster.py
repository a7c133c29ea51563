"""Which pods a job should have in a state, and how much quota it needs for them."""

from collections import Counter
from typing import NamedTuple

from gangyard.manifests.volcano.job.shapes import Action
from gangyard.manifests.volcano.job.spec import Job, Task
from gangyard_admission.shell.kubernetes.volcano_jobs.life_cycle import Facts, counts_for
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import Pod
from gangyard_admission.shell.kubernetes.volcano_jobs.policies import policies_of
from gangyard_admission.shell.kubernetes.volcano_jobs.standing import Slots
from gangyard_admission.shell.kubernetes.volcano_jobs.state import ACTIVE, Place, State

_RERUNS_OTHERS = (Action.RESTART_TASK, Action.RESTART_PARTITION)


class Roster(NamedTuple):
    """Only for a state that is durable. Pods to `untrack` lose their finalizer first.

    Those to `enlist` were made by Volcano, and take the place of new ones.
    """

    create: list[Place]
    delete: list[Pod]
    untrack: list[Pod]
    ready: bool
    enlist: list[Pod]


def roster(state: State, facts: Facts) -> Roster:
    job, pods = facts.job, facts.pods
    slots = facts.standing.slots if state.phase in ACTIVE else None
    ended = state.succeeded | state.failed
    counting = [pod for pod in pods if counts_for(job, state, pod)]
    waiting = standing_by(state, facts)
    live = [pod for pod in counting if not (pod.ended or pod.deleted or pod.uid in waiting)]
    delete = [pod for pod in pods if not (pod.deleted or counts_for(job, state, pod))]
    create: list[Place] = []
    ready = Counter(pod.task for pod in live if pod.ready)
    ready.update(task for task, _ in state.succeeded)
    if slots is None:
        delete += live
    # New pods must not meet those of the last try.
    elif not any(
        p.busy and p.version < state.version and not counts_for(job, state, p) for p in pods
    ):
        for name, room in slots.items():
            if task := job.tasks.get(name):
                delete += _surplus(room, [pod for pod in live if pod.task == name])
                if _may_start(job, task, ready):
                    taken = {
                        pod.index for pod in pods if pod.task == name and pod.uid not in waiting
                    }
                    create += _missing(task, room, taken, ended)
    doomed = {pod.uid for pod in delete}
    untrack = [p for p in pods if p.tracked and (p.ended or p.deleted or p.uid in doomed)]
    ready.update(task for task, _ in state.failed)
    enough = slots is not None and all(ready[name] >= each.minimum for name, each in slots.items())
    at_hand = {(pod.task, pod.index): pod for pod in waiting.values()}
    enlist = [at_hand[place] for place in create if place in at_hand]
    return Roster([each for each in create if each not in at_hand], delete, untrack, enough, enlist)


def standing_by(state: State, facts: Facts) -> dict[str, Pod]:
    """By UID. They use no node, so the job may keep them while it waits."""
    pods = facts.pods if state.phase in ACTIVE else ()
    return {pod.uid: pod for pod in pods if pod.stands_by and counts_for(facts.job, state, pod)}


def reclaimable(job: Job, state: State) -> dict[str, int]:
    """Ended pods give their quota back, unless a policy may yet rerun them beside running ones."""
    awaited = {(timer.task, timer.index) for timer in state.timers}
    counts = Counter(task for task, _ in (state.succeeded | state.failed) - awaited)
    return {
        name: count
        for name, count in counts.items()
        if count == job.tasks[name].replicas
        or not any(policy.action in _RERUNS_OTHERS for policy in policies_of(job, name))
    }


def _may_start(job: Job, task: Task, ready: Counter[str]) -> bool:
    met = [ready[name] >= job.tasks[name].min_available for name in task.depends_on]
    return any(met) if met and task.any_will_do else all(met)


def _missing(task: Task, room: Slots, taken: set[int], ended: frozenset[Place]) -> list[Place]:
    """A pod that is on its way out keeps its slot for its replacement, which needs its name."""
    unfinished = [index for index in range(task.replicas) if (task.name, index) not in ended]
    absent = [index for index in unfinished if index not in taken]
    absent.sort(key=lambda index: index not in room.ranks)
    free = room.count - (len(unfinished) - len(absent))
    return [(task.name, index) for index in absent[: max(free, 0)]]


def _surplus(room: Slots, live: list[Pod]) -> list[Pod]:
    """Pods whose slots went before they were bound. Placement itself deletes bound ones."""
    unbound = [pod for pod in live if not pod.node and pod.index not in room.ranks]
    return sorted(unbound, key=lambda pod: -pod.index)[: max(len(live) - room.count, 0)]
