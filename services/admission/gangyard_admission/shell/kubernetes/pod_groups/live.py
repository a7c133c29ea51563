"""A PodGroup and its pods, as Volcano has them, in our terms. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from gangyard.kube.conditions import milliseconds
from gangyard.manifests import Defaults, Json, translate_object
from gangyard.manifests.volcano.pod_groups import GroupDefinition, Terms
from gangyard.model.settings import Settings
from gangyard.model.workloads import WorkloadSpec, WorkloadStatus
from gangyard_admission.shell.kubernetes.from_volcano.grants import Runner, running_status, seat_of
from gangyard_admission.shell.kubernetes.pod_groups.planning import Census, plan_of, take_census
from gangyard_admission.shell.kubernetes.pods.interface import Gang
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.wishes import wanted_workload
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec


@dataclass(frozen=True)
class Group:
    """`body` is the PodGroup, or stands in for one. It has been in line since `queued_at`."""

    kind: str
    body: Json
    terms: Terms
    pods: Sequence[Pod]
    usual_queue: str
    queued_at: int


@dataclass(frozen=True)
class LiveGang:
    """`body` is its Workload's manifest. `members` has the pod set of each active pod, by UID.

    It `is_whole` if it has as many pods bound as Volcano asks for, or all that there are.
    """

    body: Json
    spec: WorkloadSpec
    members: dict[str, str]
    runners: Sequence[Runner]
    is_whole: bool
    queued_at: int

    def status(self, since: int, spec: WorkloadSpec | None = None) -> WorkloadStatus:
        """Admitted where its pods are, if any has a node. Raises InvalidInputError."""
        status = WorkloadStatus()
        if self.runners:
            status = running_status(spec or self.spec, self.runners, since, is_whole=self.is_whole)
        return msgspec.structs.replace(status, queued_at=self.queued_at)


def read_live_group(
    kind: str,
    body: Json,
    pods: Sequence[Pod],
    defaults: Defaults,
    settings: Settings,
    usual_queue: str,
) -> LiveGang | None:
    """For any PodGroup object, also that of a Volcano Job. Raises InvalidInputError."""
    definition = translate_object(body, defaults)
    assert isinstance(definition, GroupDefinition)
    created_at = milliseconds(body["metadata"]["creationTimestamp"])
    group = Group(kind, body, definition.terms, pods, usual_queue, created_at)
    return live_gang(group, defaults, settings)


def live_gang(
    group: Group, defaults: Defaults, settings: Settings, fixed_places: bool = False
) -> LiveGang | None:
    """None if nothing of it runs, and it has too few pods to queue. Raises InvalidInputError."""
    terms, census = group.terms, take_census(group.terms, group.pods, adopting=True)
    placed = sum(role.placed for role in census.roles)
    succeeded = sum(role.succeeded for role in census.roles)
    is_whole = placed + succeeded >= terms.minimum
    if census.shortfall and placed:
        # Pods that have ended may be gone, so what it has is all that it can be held to.
        terms = replace(terms, minimum=placed + succeeded, task_minimums={})
        terms = replace(terms, subgroups=tuple(p._replace(least=0) for p in terms.subgroups))
        census, is_whole = take_census(terms, group.pods, adopting=True), True
    gang = Gang(group.body["metadata"]["namespace"], group.body["metadata"]["name"], group.pods)
    plan = plan_of(gang, terms, group.body, census, group.usual_queue, fixed_places)
    if plan is None or not plan.pod_sets:
        return None
    body = wanted_workload(group.kind, gang, plan, defaults, settings)
    names = {each.name for each in plan.pod_sets}
    members = {
        pod.metadata.uid: name
        for name, pods in census.members.items()
        for pod in pods
        if name in names
    }
    runners = [each for each in runners_of(census) if each.pod_set in names]
    return LiveGang(body, read_spec(body, defaults), members, runners, is_whole, group.queued_at)


def runners_of(census: Census) -> list[Runner]:
    return [
        Runner(pod.metadata.uid, name, pod.node, None, seat)
        for name, pods in census.members.items()
        for pod in pods
        if pod.node
        for seat in [seat_of(pod.body()["spec"], pod.metadata.annotations)]
    ]
