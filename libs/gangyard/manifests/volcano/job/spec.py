"""A Volcano Job with its defaults filled in: what the translation and the controller work from."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gangyard.manifests.durations import read_milliseconds
from gangyard.manifests.findings import Findings, closest, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.metadata import Metadata
from gangyard.manifests.shapes import shaped
from gangyard.manifests.volcano.job.plugins import Flags, read_plugins
from gangyard.manifests.volcano.job.shapes import Action, Event, JobShape, PolicyShape, TaskShape
from gangyard.manifests.volcano.queue_names import DEFAULT

JOB_NAME = "volcano.sh/job-name"
JOB_NAMESPACE = "volcano.sh/job-namespace"
QUEUE_NAME = "volcano.sh/queue-name"
TASK_NAME = "volcano.sh/task-spec"
PARTITION_ID = "volcano.sh/partition-id"

_DEFAULT_RETRIES = 3
_CLAIM_HASH_LENGTH = 12


class Policy(NamedTuple):
    action: Action
    events: frozenset[Event]
    exit_code: int | None
    timeout_ms: int | None


class Volume(NamedTuple):
    """With a `claim`, the job makes the PersistentVolumeClaim itself."""

    mount_path: str
    claim_name: str
    claim: Json | None


@dataclass(frozen=True)
class Task:
    """`template` is the user's. `max_retry` counts containers' restarts; -1 is endless."""

    name: str
    replicas: int
    min_available: int
    max_retry: int
    policies: tuple[Policy, ...]
    depends_on: tuple[str, ...]
    any_will_do: bool
    partition_size: int
    topology_policy: str
    template: Json


@dataclass(frozen=True)
class Job:
    metadata: Metadata
    tasks: dict[str, Task]
    scheduler_name: str
    queue: str
    priority_class: str
    min_available: int
    min_success: int | None
    max_retry: int
    ttl_seconds: int | None
    policies: tuple[Policy, ...]
    plugins: dict[str, Flags]
    volumes: tuple[Volume, ...]

    @property
    def name(self) -> str:
        return self.metadata.name_or_prefix

    @cached_property
    def replicas(self) -> int:
        return sum(task.replicas for task in self.tasks.values())

    @property
    def task_minimums_count(self) -> bool:
        return sum(task.min_available for task in self.tasks.values()) <= self.min_available

    def pod_name(self, task: str, index: int) -> str:
        return f"{self.name}-{task}-{index}"


def job_of(body: Json) -> Job:
    """For a job that the API server has stored. Raises InvalidInputError."""
    findings = Findings()
    shape = shaped(body, JobShape, findings)
    job = read_job(shape, body, findings) if shape else None
    findings.raise_errors()
    assert job is not None
    return job


def read_job(shape: JobShape, body: Json, findings: Findings) -> Job:
    spec = shape.spec
    tasks: dict[str, Task] = {}
    if not spec.tasks:
        findings.error("spec.tasks", "needs at least one task")
    for index, given in enumerate(spec.tasks):
        task = _read_task(given, index, body["spec"]["tasks"][index]["template"], findings)
        if tasks.setdefault(task.name, task) is not task:
            findings.error(f"spec.tasks[{index}].name", f"duplicated task name {quoted(task.name)}")
    return Job(
        shape.metadata,
        tasks,
        spec.scheduler_name or "volcano",
        spec.queue or DEFAULT,
        spec.priority_class_name,
        spec.min_available or sum(task.min_available for task in tasks.values()),
        spec.min_success,
        spec.max_retry or _DEFAULT_RETRIES,
        spec.ttl_seconds_after_finished,
        _read_policies(spec.policies, "spec.policies", findings),
        read_plugins(spec.plugins, findings),
        tuple(
            Volume(
                each.mount_path,
                each.volume_claim_name or _claim_name(shape.metadata, index),
                each.volume_claim,
            )
            for index, each in enumerate(spec.volumes)
        ),
    )


def _claim_name(metadata: Metadata, index: int) -> str:
    """The same after a crash, and another for a later job of the same name."""
    digest = hashlib.sha256(f"{metadata.uid}/{index}".encode()).hexdigest()
    return f"{metadata.name_or_prefix}-pvc-{digest[:_CLAIM_HASH_LENGTH]}"


def _read_task(shape: TaskShape, index: int, template: Json, findings: Findings) -> Task:
    partitions, least = shape.partition_policy, shape.min_available
    if least is None:
        least = (partitions and partitions.min_partitions * partitions.partition_size) or None
    return Task(
        shape.name or f"default{index}",
        shape.replicas,
        shape.replicas if least is None else least,
        shape.max_retry or _DEFAULT_RETRIES,
        _read_policies(shape.policies, f"spec.tasks[{index}].policies", findings),
        tuple(shape.depends_on.name),
        shape.depends_on.iteration == "any",
        partitions.partition_size if partitions else 0,
        shape.topology_policy,
        template,
    )


def _read_policies(shapes: list[PolicyShape], field: str, findings: Findings) -> tuple[Policy, ...]:
    policies = []
    for index, shape in enumerate(shapes):
        path, timeout = f"{field}[{index}]", shape.timeout
        known = [_is_one_of(Event, each, f"{path}.event", findings) for each in shape.all_events]
        if timeout is not None:
            timeout = read_milliseconds(timeout, f"{path}.timeout", findings)
        if _is_one_of(Action, shape.action, f"{path}.action", findings) and all(known):
            events = frozenset(map(Event, shape.all_events))
            policies.append(Policy(Action(shape.action), events, shape.exit_code, timeout))
    return tuple(policies)


def _is_one_of(names: type[Event | Action], text: str, field: str, findings: Findings) -> bool:
    choices = [each.value for each in names]
    if text not in choices:
        hint = f"; did you mean {meant}?" if (meant := closest(text, choices)) else ""
        findings.error(field, f"must be one of {', '.join(choices)}, not {quoted(text)}{hint}")
    return text in choices
