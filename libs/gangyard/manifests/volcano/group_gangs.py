"""The pod sets of a PodGroup, which has no templates of its own: they follow from its pods."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from gangyard.manifests.affinity import TASK_ANNOTATIONS, read_affinity, write_affinity
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.kinds import Json
from gangyard.manifests.metadata import (
    AFFINITY_ANNOTATION,
    MAX_RUN_LABEL,
    PREEMPTABLE_ANNOTATION,
    PRIORITY_CLASS_LABEL,
    QUEUE_LABEL,
)
from gangyard.manifests.submissions import MAX_POD_SETS
from gangyard.manifests.volcano.job.spec import TASK_NAME
from gangyard.manifests.volcano.minimums import Task, split_minimum
from gangyard.manifests.volcano.network import CLOSE, Partition, bounded
from gangyard.manifests.volcano.pod_groups import QUEUE_ANNOTATION, SubgroupPolicy, Terms
from gangyard.model.selectors import matches
from gangyard.model.workloads import Affinity

NOT_ENOUGH_PODS, NOT_ENOUGH_OF_TASK = "NotEnoughTasks", "NotEnoughPodsOfTask"

_TASK_PRIORITY = "volcano.sh/task-priority"
_LONGEST_TASK_NAME = 40
_JOB_LABELS = (QUEUE_LABEL, PRIORITY_CLASS_LABEL, MAX_RUN_LABEL)


class Subgroup(NamedTuple):
    policy: SubgroupPolicy
    values: tuple[str, ...]


@dataclass
class Role:
    """Pods that are alike in shape, task and subgroup. `count` has those that have yet to end."""

    name: str
    task: str
    subgroup: Subgroup | None
    template: Json
    field: str
    priority: int = 0
    count: int = 0
    placed: int = 0  # Of `count`, those that have a node.
    succeeded: int = 0


class Shortfall(NamedTuple):
    reason: str
    message: str


def role_of(terms: Terms, template: Json, shape: str, field: str = "", task: str = "") -> Role:
    """Without pods yet. Its name depends on nothing but this pod, whose `shape` is any digest."""
    metadata = template.get("metadata") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    task = annotations.get(TASK_NAME) or labels.get(TASK_NAME) or task
    subgroup = None
    for policy in terms.subgroups:
        values = tuple(labels.get(key, "") for key in policy.keys)
        if all(values) and matches(policy.selector, labels):
            subgroup = Subgroup(policy, values)
            break
    name = _role_name(shape, task, subgroup and (subgroup.policy.field, subgroup.values))
    priority = annotations.get(_TASK_PRIORITY, "")
    if not (priority and re.fullmatch("-?[0-9]{1,10}", priority)):
        priority = (template.get("spec") or {}).get("priority")
    return Role(name, task, subgroup, template, field, int(priority) if priority else 0)


@lru_cache(maxsize=4096)  # It is asked for each pod of a gang whenever one of them changes.
def _role_name(shape: str, task: str, subgroup: tuple[str, tuple[str, ...]] | None) -> str:
    identity = repr((shape, task, subgroup))
    stem = re.sub("[^a-z0-9]+", "-", task.lower())[:_LONGEST_TASK_NAME].strip("-") or "pods"
    return f"{stem}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def shortfall(terms: Terms, roles: Sequence[Role]) -> Shortfall | None:
    """Why the gang can't be queued yet. Pods that have succeeded count, as they do in Volcano."""
    ready = _complete(roles)
    if (pods := sum(role.count + role.succeeded for role in ready)) < terms.minimum:
        return Shortfall(NOT_ENOUGH_PODS, f"{pods} of the {terms.minimum} pods that it needs exist")
    for task, least in terms.task_minimums.items():
        if (
            pods := sum(role.count + role.succeeded for role in ready if role.task == task)
        ) < least:
            message = f"{pods} of the {least} pods that it needs of task {task} exist"
            return Shortfall(NOT_ENOUGH_OF_TASK, message)
    for policy in terms.subgroups:
        if (whole := len(_subgroups(ready, policy))) < policy.least:
            message = f"{whole} of the {policy.least} subgroups of {policy.field} are complete"
            return Shortfall(NOT_ENOUGH_PODS, message)
    if not any(role.count for role in ready):
        return Shortfall(NOT_ENOUGH_PODS, "none of its pods is left to run")
    return None


def first_sets(terms: Terms, roles: Sequence[Role], findings: Findings) -> list[JobPodSet]:
    """For a gang that holds nothing, and has no `shortfall`."""
    live = [role for role in _complete(roles) if role.count]
    if len(live) > MAX_POD_SETS:
        findings.error(
            "",
            f"its pods make {len(live)} pod sets, one for each shape, task and subgroup, and the "
            f"limit for a gang is {MAX_POD_SETS}",
        )
    owed = Counter(terms.task_minimums)
    for role in roles:
        owed[role.task] -= role.succeeded
    needed = {each for policy in terms.subgroups for each in _first(live, policy)}
    tasks = []
    for role in live:
        whole = role.subgroup in needed or (role.subgroup and _is_mixed(role, live))
        least = role.count if whole else max(0, min(role.count, owed[role.task]))
        owed[role.task] -= least
        tasks.append(Task(role.count, least, role.priority, role.count if role.subgroup else 1))
    minimum = max(_still_needed(terms, roles), sum(task.least or 0 for task in tasks))
    parts = split_minimum(minimum, tasks)
    return [
        _sized(_new_set(terms, role, live, findings), least, role.count)
        for role, least in zip(live, parts, strict=True)
    ]


def next_sets(
    terms: Terms, roles: Sequence[Role], held: Sequence[JobPodSet], findings: Findings
) -> list[JobPodSet]:
    """For a gang that holds `held`. Its minimum only ever moves to pods that have a node.

    While the gang is short of pods, the room of the missing ones waits for their replacements.
    """
    by_name = {role.name: role for role in roles}
    needed = _still_needed(terms, roles)
    is_short = sum(role.count for role in roles) < needed
    least: dict[str, int] = {}
    for each in held:
        role = by_name.get(each.name)
        had = each.count if each.min_count is None else each.min_count
        if (is_short and not (role and role.succeeded)) or (role and role.subgroup and role.count):
            least[each.name] = had
        else:
            least[each.name] = min(had, role.count if role else 0)
    free = [role for role in roles if role.name in least and not role.subgroup]
    for role in free:
        if (missing := needed - sum(least.values())) > 0:
            least[role.name] = max(least[role.name], min(role.placed, least[role.name] + missing))
    if not any(least.values()):
        return list(held) if shortfall(terms, roles) else first_sets(terms, roles, findings)
    sets = []
    for each in held:
        role = by_name.get(each.name)
        count = (each.count if role.subgroup else role.count) if role and role.count else 0
        if count or least[each.name]:
            sets.append(_sized(each, least[each.name], max(count, least[each.name])))
    live = [role for role in _complete(roles) if role.count]
    late = (role for role in live if role.name not in least)
    return sets + [_sized(_new_set(terms, role, live, findings), 0, role.count) for role in late]


def gang_metadata(
    terms: Terms, metadata: Json, roles: Sequence[Role], usual_queue: str, findings: Findings
) -> Json:
    """The group's metadata, as that of a job whose pod sets are these roles."""
    labels, annotations = (
        metadata.get("labels") or {},
        _annotations(terms, metadata, roles, findings),
    )
    queue = terms.queue
    for role in roles:
        own = role.template.get("metadata") or {}
        labels = {k: v for k, v in (own.get("labels") or {}).items() if k in _JOB_LABELS} | labels
        queue = queue or (own.get("annotations") or {}).get(QUEUE_ANNOTATION, "")
    if queue := queue or ("" if QUEUE_LABEL in labels else usual_queue):
        annotations[QUEUE_ANNOTATION] = queue
    return metadata | {"labels": labels, "annotations": annotations}


def _annotations(
    terms: Terms, metadata: Json, roles: Sequence[Role], findings: Findings
) -> dict[str, str]:
    given: Mapping[str, str] = metadata.get("annotations") or {}
    annotations = {key: text for key, text in given.items() if key not in TASK_ANNOTATIONS}
    by_task = read_affinity(given, {role.task for role in roles}, findings) or Affinity()

    def named(lists: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], ...]:
        names = (tuple(role.name for role in roles if role.task in tasks) for tasks in lists)
        return tuple(filter(None, names))

    affinity = Affinity(by_task.avoid + terms.avoid, named(by_task.together), named(by_task.apart))
    annotations.pop(AFFINITY_ANNOTATION, None)
    if affinity != Affinity():
        annotations[AFFINITY_ANNOTATION] = write_affinity(affinity)
    # A gang is evicted whole, so one pod that must stay protects all.
    for each in (metadata, *(role.template.get("metadata") or {} for role in roles)):
        marks = (each.get("labels") or {}) | (each.get("annotations") or {})
        if marks.get(PREEMPTABLE_ANNOTATION, "").lower() in ("false", "f", "0"):
            annotations[PREEMPTABLE_ANNOTATION] = "false"
    return annotations


def _still_needed(terms: Terms, roles: Sequence[Role]) -> int:
    return max(1, terms.minimum - sum(role.succeeded for role in roles))


def _complete(roles: Sequence[Role]) -> list[Role]:
    """Leaves out the subgroups that have too few pods to start."""
    sizes: Counter[Subgroup | None] = Counter()
    for role in roles:
        sizes[role.subgroup] += role.count + role.succeeded
    return [r for r in roles if not r.subgroup or sizes[r.subgroup] >= r.subgroup.policy.size]


def _subgroups(roles: Sequence[Role], policy: SubgroupPolicy) -> list[Subgroup]:
    found = (role.subgroup for role in roles if role.subgroup and role.subgroup.policy == policy)
    return list(dict.fromkeys(found))


def _first(roles: Sequence[Role], policy: SubgroupPolicy) -> list[Subgroup]:
    return _subgroups(roles, policy)[: policy.least]


def _is_mixed(role: Role, roles: Sequence[Role]) -> bool:
    return any(other.subgroup == role.subgroup for other in roles if other is not role)


def _new_set(terms: Terms, role: Role, roles: Sequence[Role], findings: Findings) -> JobPodSet:
    """A subgroup of one shape is one slice, which is also what makes it start whole."""
    bound, partition, domain = terms.bound, None, "gang"
    if subgroup := role.subgroup:
        own, field = subgroup.policy.bound, subgroup.policy.field
        if not _is_mixed(role, roles):
            if own or role.count > 1:
                partition = Partition(own or CLOSE._replace(field=field), role.count)
        elif own and not (bound and bound.required):
            first = next(each for each in roles if each.subgroup == subgroup)
            bound, domain = own, first.name
        elif own and own.required:
            findings.error(
                own.field,
                "Gangyard can't honour it for a subgroup whose pods differ, inside a group that "
                "has a hard networkTopology too",
            )
    template = bounded(role.template, bound, partition, True, findings, domain)
    return JobPodSet(role.name, template, role.field, role.count, role.field)


def _sized(pod_set: JobPodSet, least: int, count: int) -> JobPodSet:
    elastic = least < count
    return replace(pod_set, count=count, min_count=least if elastic else None, elastic=elastic)
