"""Takes over the pods that Volcano's controller has made for a job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from gangyard.kube.client import ApiError, is_overtaken
from gangyard.kube.conditions import milliseconds
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION
from gangyard.manifests import Json
from gangyard.manifests.volcano.job.spec import Job
from gangyard.manifests.volcano.pod_groups import ALLOCATION_GATE
from gangyard.model.queues import SHARED_FLAVOR
from gangyard.model.workloads import State as WorkloadState
from gangyard.model.workloads import Workload, WorkloadSpec, WorkloadStatus
from gangyard_admission.shell.kubernetes.from_volcano.adopter import Adopter
from gangyard_admission.shell.kubernetes.from_volcano.grants import (
    Runner,
    paid_for,
    running_status,
    seat_of,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.life_cycle import Facts, counts_for, next_step
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_watch import PodWatch, in_batches
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import (
    JOB_VERSION,
    TRACKING_FINALIZER,
    Pod,
    StoredPod,
)
from gangyard_admission.shell.kubernetes.volcano_jobs.roster import reclaimable
from gangyard_admission.shell.kubernetes.volcano_jobs.state import ACTIVE, Phase, State
from gangyard_admission.shell.kubernetes.volcano_jobs.workloads import Workloads
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota, reservation_of
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked

Pods = Mapping[str, tuple[StoredPod, Pod]]


class JobAdoption:
    def __init__(self, adopter: Adopter, workloads: Workloads, watch: PodWatch) -> None:
        self._adopter, self._workloads, self._watch = adopter, workloads, watch

    async def adopt(
        self, body: Json, state: State, facts: Facts, own: Pods, tracked: Tracked | None
    ) -> None:
        """Terminating pods count too, so a job that is restarting keeps its nodes."""
        job = facts.job
        runners = [_runner(job, *each) for each in own.values() if _has_a_place(job, each[1])]
        new = [each for each in runners if own[each.uid][1].inherited]
        if not new or (after := next_step(state, facts).state).phase not in ACTIVE:
            return
        if not (tracked and holds_quota(tracked.durable.status)):
            judge = partial(_status, body, job, after, runners, facts.now)
            wanted, a_pod = self._workloads.wanted(body), own[new[0].uid][0].key
            tracked = await self._adopter.admit(wanted, judge, a_pod, replacing=tracked)
        workload = tracked.durable
        if workload.status.state is not WorkloadState.ADMITTED or not workload.status.grant:
            return
        claimed = [each for each in runners if not own[each.uid][1].inherited]
        await in_batches(
            (own[each.uid] for each in paid_for(workload.status.grant, new, claimed)),
            lambda each: self._mark_running(each[0], job, state, workload),
        )
        self._adopter.tell_placement()

    async def enlist(self, pods: Pods, job: Job, state: State, workload: Workload) -> None:
        """For pods that have waited since Volcano made them, and now have a slot."""

        async def one(stored: StoredPod, pod: Pod) -> None:
            if _can_run_as_it_is(pod, workload):
                await self._mark(stored, pod, job, state, workload)
            else:
                await self._watch.let_go(stored, delete=True)

        await in_batches(pods.values(), lambda each: one(*each))

    async def _mark_running(
        self, stored: StoredPod, job: Job, state: State, workload: Workload
    ) -> None:
        """Kubelets write to these all the time, and no conflict may cost a pod its slot."""
        pods, uid = self._watch.collection, stored.metadata.uid
        while (now := pods.get(*stored.key)) and now.metadata.uid == uid and now.read().inherited:
            try:
                await self._mark(now, now.read(), job, state, workload)
                break
            except ApiError as error:
                if not is_overtaken(error):
                    raise
                if not await pods.reread(stored.key):
                    break

    async def _mark(
        self, stored: StoredPod, pod: Pod, job: Job, state: State, workload: Workload
    ) -> None:
        marks = {RESERVATION_ANNOTATION: reservation_of(workload), POD_SET_ANNOTATION: pod.task}
        patch: Json = {"metadata": {"annotations": marks}}
        if counts_for(job, state, pod) and not pod.deleted:
            marks[JOB_VERSION] = str(state.version)
            patch["metadata"]["finalizers"] = [*stored.metadata.finalizers, TRACKING_FINALIZER]
        gates = stored.spec.scheduling_gates
        if (others := [gate for gate in gates if gate["name"] != ALLOCATION_GATE]) != gates:
            patch["spec"] = {"schedulingGates": others or None}
        version = stored.metadata.resource_version
        await self._watch.collection.patch(stored.key, patch, version=version)


def queued_at(body: Json) -> int | None:
    """A job that was suspended and resumed goes to the back, as it does in Volcano."""
    phases = [each.get("status") for each in body.get("status", {}).get("conditions", ())]
    return None if Phase.ABORTED in phases else milliseconds(body["metadata"]["creationTimestamp"])


def _has_a_place(job: Job, pod: Pod) -> bool:
    task = job.tasks.get(pod.task)
    return bool(pod.node and pod.busy and task and 0 <= pod.index < task.replicas)


def _runner(job: Job, stored: StoredPod, pod: Pod) -> Runner:
    seat = seat_of(job.tasks[pod.task].template.get("spec") or {}, stored.metadata.annotations)
    return Runner(pod.uid, pod.task, pod.node, pod.index, seat)


def _status(
    body: Json, job: Job, state: State, runners: Sequence[Runner], now: int, spec: WorkloadSpec
) -> WorkloadStatus:
    ended = Counter(task for task, _ in state.succeeded | state.failed)
    present = ended + Counter(each.pod_set for each in runners)
    tasks = job.tasks.values() if job.task_minimums_count else ()
    is_whole = present.total() >= job.min_available and all(
        present[task.name] >= task.min_available for task in tasks
    )
    status = running_status(spec, runners, now, is_whole=is_whole, ended=ended)
    return replace(status, reclaimable=reclaimable(job, state), queued_at=queued_at(body))


def _can_run_as_it_is(pod: Pod, workload: Workload) -> bool:
    """Neither its scheduler nor its node selector can be changed."""
    assert workload.status.grant is not None
    part = next(each for each in workload.status.grant.pod_sets if each.name == pod.task)
    pinned = any(each.pinned for each in workload.spec.pod_sets if each.name == pod.task)
    return not pinned and set(part.flavors.values()) == {SHARED_FLAVOR}
