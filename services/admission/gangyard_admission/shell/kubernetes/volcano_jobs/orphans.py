"""What a deleted job leaves behind. Pods that run on stay charged, and can be evicted."""

from collections.abc import Sequence

from gangyard.kube.events import Subject
from gangyard.manifests.jobs.building import workload_name
from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.workloads import State
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_bodies import VOLCANO_JOB
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_watch import PodWatch, in_batches
from gangyard_admission.shell.kubernetes.volcano_jobs.pods import Pod, StoredPod
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


def job_behind(stored: StoredWorkload) -> Subject | None:
    """The Workload has no owner reference. Its name has a digest of the job's kind and UID."""
    metadata = stored.metadata
    if metadata.owner_references or not (uid := metadata.labels.get(JOB_UID_LABEL)):
        return None
    name = metadata.name.partition("-")[2].rpartition("-")[0]
    if workload_name(VOLCANO_JOB, name, uid) != metadata.name:
        return None
    return Subject(VOLCANO_JOB.api_version, VOLCANO_JOB.kind, metadata.namespace, name, uid)


async def wind_up(
    watch: PodWatch,
    tracker: Tracker,
    pods: Sequence[tuple[StoredPod, Pod]],
    workloads: Sequence[Tracked],
    overdue_before: int,
) -> list[Pod]:
    """Deletes each Workload once its pods have gone. Returns the pods that are waited for."""

    def has_lost_its_grant(stored: StoredPod, pod: Pod) -> bool:
        if not (pod.busy and not pod.deleted and stored.workload_uid):
            return False
        if tracked := tracker.get(stored.workload_uid):
            return tracked.durable.status.state is not State.ADMITTED
        return tracker.collection.synced.is_set()

    writes = [(stored, has_lost_its_grant(stored, pod), pod.tracked) for stored, pod in pods]
    await in_batches(
        (each for each in writes if any(each[1:])), lambda each: watch.let_go(*each[:2])
    )
    awaited = []
    for tracked in workloads:
        own = [pod for stored, pod in pods if stored.workload_uid == tracked.uid]
        busy = [pod for pod in await watch.without_hope(own, overdue_before) if pod.busy]
        if busy and holds_quota(tracked.durable.status):
            awaited += busy
        else:
            await tracker.collection.delete(tracked.stored.key, tracked.uid)
    return awaited
