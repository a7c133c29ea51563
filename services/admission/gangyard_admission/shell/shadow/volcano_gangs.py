"""What a Volcano Job or a PodGroup asks for, and which of its pods have nodes. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gangyard.manifests import Defaults, Json
from gangyard.manifests.volcano.job.spec import TASK_NAME
from gangyard.manifests.volcano.pod_groups import VOLCANO_GROUP, automatic_name
from gangyard.model.settings import Settings
from gangyard.model.workloads import WorkloadSpec, WorkloadStatus
from gangyard_admission.shell.kubernetes.from_volcano.grants import Runner, running_status
from gangyard_admission.shell.kubernetes.jobs.wishes import wanted_workload
from gangyard_admission.shell.kubernetes.pod_groups.live import read_live_group
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec
from gangyard_admission.shell.shadow.sightings import Member


class Demand(NamedTuple):
    """`name` is the one that its Workload would have. `pod_sets` is by pod UID; a job's pods name
    their own."""

    name: str
    spec: WorkloadSpec
    pod_sets: Mapping[str, str] = {}

    def members(self, pods: Sequence[Pod]) -> list[Member]:
        names = {each.name for each in self.spec.pod_sets}
        pairs = ((pod, self._set_of(pod)) for pod in pods)
        return [Member(pod, name) for pod, name in pairs if name in names]

    def _set_of(self, pod: Pod) -> str:
        return self.pod_sets.get(pod.metadata.uid) or pod.metadata.annotations.get(TASK_NAME, "")


def demand_of_job(job: Json, defaults: Defaults, settings: Settings) -> Demand:
    """Raises InvalidInputError."""
    body = wanted_workload(job, defaults, settings)
    return Demand(body["metadata"]["name"], read_spec(body, defaults))


def demand_of_group(
    group: Json, pods: Sequence[Pod], defaults: Defaults, settings: Settings, usual_queue: str
) -> Demand | None:
    """None while it has too few pods to queue. Raises InvalidInputError."""
    live = read_live_group(VOLCANO_GROUP, group, pods, defaults, settings, usual_queue)
    if live is None:
        return None
    is_automatic = group["metadata"]["name"].startswith(automatic_name(""))
    name = (group if is_automatic else live.body)["metadata"]["name"]
    return Demand(name, live.spec, live.members)


def has_a_node(pod: Pod) -> bool:
    """Also while it terminates."""
    return bool(pod.node) and not pod.finished


def granted(demand: Demand, pods: Sequence[Pod], is_whole: bool, since: int) -> WorkloadStatus:
    members = demand.members(pods)
    runners = [Runner(pod.metadata.uid, name, pod.node) for pod, name in members if has_a_node(pod)]
    ended = Counter(name for pod, name in members if pod.succeeded)
    return running_status(demand.spec, runners, since, is_whole=is_whole, ended=ended)
