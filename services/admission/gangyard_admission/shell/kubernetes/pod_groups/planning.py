"""From a group's terms and its live pods to the engine's plan. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gangyard.manifests import Json
from gangyard.manifests.findings import Findings
from gangyard.manifests.metadata import AFFINITY_ANNOTATION
from gangyard.manifests.roles import common_template
from gangyard.manifests.volcano import group_gangs
from gangyard.manifests.volcano.group_gangs import Role, Shortfall
from gangyard.manifests.volcano.pod_groups import Terms
from gangyard.model.resources import PODS, Resources
from gangyard.model.workloads import Result, State
from gangyard_admission.shell.kubernetes.pod_groups.places import (
    in_their_places,
    sets_in_use,
    with_spare_places,
)
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Plan
from gangyard_admission.shell.kubernetes.pods.pod import Pod


@dataclass(frozen=True)
class Census:
    """`members` has the active pods of each role."""

    roles: list[Role]
    members: dict[str, list[Pod]]
    set_of: Callable[[Pod], str]
    shortfall: Shortfall | None

    def requests(self) -> Resources:
        total: Counter[str] = Counter()
        for pods in self.members.values():
            total.update({name: len(pods) * each for name, each in pods[0].requests.items()})
            total[PODS] += len(pods)
        return dict(total)


def take_census(terms: Terms, pods: Sequence[Pod], *, adopting: bool = False) -> Census:
    """Pods that another scheduler bound count toward the minimum, but are given no room.

    For `adopting` them, they are members like any other.
    """
    roles: dict[str, Role] = {}
    members = defaultdict(list)
    names = {}
    for pod in pods:
        metadata = {"labels": pod.metadata.labels, "annotations": pod.metadata.annotations}
        role = group_gangs.role_of(terms, {"metadata": metadata}, pod.role)
        role = roles.setdefault(role.name, role)
        is_outside = pod.inherited and not adopting
        if pod.succeeded or (pod.active and is_outside):
            role.succeeded += 1
        elif pod.active:
            members[role.name].append(pod)
            role.count += 1
            role.placed += bool(pod.node)
        if not is_outside:
            names[pod.metadata.uid] = role.name
    for name, alike in members.items():
        role = roles[name]
        role.template = alike[0].template
        role.priority = group_gangs.role_of(terms, role.template, "").priority
    listed = list(roles.values())
    short = group_gangs.shortfall(terms, listed)
    return Census(listed, dict(members), lambda pod: names.get(pod.metadata.uid, ""), short)


def plan_of(
    gang: Gang, terms: Terms, group: Json, census: Census, usual_queue: str, fixed_places: bool
) -> Plan | None:
    """`group` is the PodGroup, or stands in for one. Raises InvalidInputError."""
    state = gang.workload.status.state if gang.workload else None
    if not census.members:
        return _ending(gang, terms, group, census)
    if state in (State.EVICTING, State.FINISHED):
        return Plan(group, None, census.set_of)
    if census.shortfall and state is not State.ADMITTED:
        return None
    findings, held = Findings(), [each for each in gang.pod_sets if each.count]
    affinity = gang.workload.spec.affinity if gang.workload else None
    settled = {each.name for each in held} if state is State.ADMITTED else ()
    for role in census.roles:
        if role.count and role.name not in settled:
            role.template = common_template([pod.template for pod in census.members[role.name]])
    if gang.workload and state is State.ADMITTED:
        pod_sets = group_gangs.next_sets(terms, census.roles, held, findings)
        pod_sets = in_their_places(
            pod_sets, gang.pod_sets, sets_in_use(gang.workload), fixed_places
        )
    else:
        pod_sets = group_gangs.first_sets(terms, census.roles, findings)
        pod_sets = with_spare_places(pod_sets) if fixed_places else pod_sets
    live = [role for role in census.roles if role.count]
    metadata = group_gangs.gang_metadata(terms, group["metadata"], live, usual_queue, findings)
    findings.raise_errors()
    annotations = {}
    # A change would restart the gang, and a preference isn't worth that.
    if state is not State.ADMITTED and (affinity or AFFINITY_ANNOTATION in metadata["annotations"]):
        annotations[AFFINITY_ANNOTATION] = metadata["annotations"].get(AFFINITY_ANNOTATION, "{}")
    return Plan(
        group | {"metadata": metadata},
        pod_sets,
        census.set_of,
        annotations=annotations,
        priority_class=terms.priority_class,
        workload_name="" if "uid" in metadata else gang.name,
        outlive_owner=True,
    )


def promises_more(terms: Terms, census: Census) -> bool:
    """Whether `minResources` speaks of pods that are yet to come."""
    asked = census.requests()
    return any(amount > asked.get(name, 0) for name, amount in terms.resources.items())


def _ending(gang: Gang, terms: Terms, group: Json, census: Census) -> Plan | None:
    """More pods may come, as a Job's do. They then get a new Workload."""
    if gang.workload is None or not gang.pods or not all(pod.finished for pod in gang.pods):
        return None
    if gang.workload.status.state not in (State.ADMITTED, State.FINISHED):
        return None
    succeeded = sum(role.succeeded for role in census.roles)
    result = Result.SUCCEEDED if succeeded >= terms.minimum else Result.FAILED
    message = f"{succeeded} of its {len(gang.pods)} pods succeeded"
    return Plan(group, None, census.set_of, result=result, message=message)
