"""What all pods of a task have in common, as far as it bears on where they can run."""

from collections.abc import Callable

from gangyard.manifests.devices import NUMA_POLICY_ANNOTATION
from gangyard.manifests.kinds import Json
from gangyard.manifests.metadata import PREEMPTABLE_ANNOTATION
from gangyard.manifests.names import LABEL_VALUE
from gangyard.manifests.volcano.job.plugins import Flags
from gangyard.manifests.volcano.job.spec import (
    JOB_NAME,
    JOB_NAMESPACE,
    QUEUE_NAME,
    TASK_NAME,
    Job,
    Task,
)

CONTAINERS = ("containers",)
ALL_CONTAINERS = ("initContainers", "containers")

_WAITER = "wait-for-master"
# The address, the port and the patience are its arguments.
_WAIT_SCRIPT = """\
give_up=$(( `date +%s` + $3 ))
while ! nc -z "$1" "$2" 2>/dev/null && ! (: > "/dev/tcp/$1/$2") 2>/dev/null; do
  [ `date +%s` -lt $give_up ] || { echo "$1:$2 did not answer within $3 seconds" >&2; exit 1; }
  sleep 2
done
"""


def task_template(job: Job, task: Task) -> Json:
    metadata = task.template.get("metadata") or {}
    names = {JOB_NAME: job.name, TASK_NAME: task.name, QUEUE_NAME: job.queue}
    # `namespace/x` is no label value, so only the annotation has it.
    labels = {key: name for key, name in names.items() if LABEL_VALUE.pattern.fullmatch(name)}
    labels[JOB_NAMESPACE] = job.metadata.namespace_or_default
    annotations = names | (
        {NUMA_POLICY_ANNOTATION: task.topology_policy} if task.topology_policy else {}
    )
    for ours, jobs in ((labels, job.metadata.labels), (annotations, job.metadata.annotations)):
        if PREEMPTABLE_ANNOTATION in jobs:
            ours[PREEMPTABLE_ANNOTATION] = jobs[PREEMPTABLE_ANNOTATION]
    return {
        "metadata": {
            "labels": (metadata.get("labels") or {}) | labels,
            "annotations": (metadata.get("annotations") or {}) | annotations,
        },
        "spec": _with_framework(job, task, _with_volumes(job, _inherited(job, task))),
    }


def host_of(job: Job, task: Task, index: int) -> tuple[str, str]:
    """The hostname and the subdomain."""
    spec = task.template.get("spec") or {}
    return spec.get("hostname") or job.pod_name(task.name, index), spec.get("subdomain") or job.name


def extended(
    spec: Json, groups: tuple[str, ...], field: str, more: Callable[[Json], list[Json]]
) -> Json:
    """A copy in which each container's list `field` ends with `more(container)`."""

    def longer(container: Json) -> Json:
        added = more(container)
        return container | {field: [*(container.get(field) or ()), *added]} if added else container

    return spec | {group: list(map(longer, spec[group])) for group in groups if spec.get(group)}


def mounted(spec: Json, groups: tuple[str, ...], volume: Json, mount: Json) -> Json:
    """A container that has its own mount at that path keeps it."""

    def unless_taken(container: Json) -> list[Json]:
        taken = (each.get("mountPath") for each in container.get("volumeMounts") or ())
        return [] if mount["mountPath"] in taken else [{"name": volume["name"]} | mount]

    volumes = list(spec.get("volumes") or ())
    volumes += [] if volume in volumes else [volume]
    return extended(spec, groups, "volumeMounts", unless_taken) | {"volumes": volumes}


def _inherited(job: Job, task: Task) -> Json:
    spec = {k: v for k, v in (task.template.get("spec") or {}).items() if k != "priorityClass"}
    fallbacks = {
        "schedulerName": job.scheduler_name,
        "priorityClassName": job.priority_class,
        "dnsPolicy": spec.get("hostNetwork") and "ClusterFirstWithHostNet",
    }
    return spec | {key: value for key, value in fallbacks.items() if value and not spec.get(key)}


def _with_volumes(job: Job, spec: Json) -> Json:
    claims = [volume.claim_name for volume in job.volumes]
    for each in job.volumes:
        name = f"job-volume-{claims.index(each.claim_name)}"
        volume = {"name": name, "persistentVolumeClaim": {"claimName": each.claim_name}}
        spec = mounted(spec, CONTAINERS, volume, {"mountPath": each.mount_path})
    return spec


def _with_framework(job: Job, task: Task, spec: Json) -> Json:
    """On the host's network, an open port is a constraint."""
    if mpi := job.plugins.get("mpi"):
        spec = _with_port(spec, "mpijob-port", mpi["port"])
    if (pytorch := job.plugins.get("pytorch")) and pytorch["master"] in job.tasks:
        spec = _with_port(spec, "pytorchjob-port", pytorch["port"])
        if pytorch["wait-master-enabled"] and task.name == pytorch["worker"]:
            spec = _waiting_for_master(job, pytorch, spec)
    return spec


def _with_port(spec: Json, name: str, number: int) -> Json:
    """Once for the pod: on the host's network, a second one would be refused."""
    containers = spec.get("containers") or []
    ports = [port for container in containers for port in container.get("ports") or ()]
    if any(port.get("containerPort") == number for port in ports):
        return spec
    port = {"name": name, "containerPort": number}
    return extended(spec, CONTAINERS, "ports", lambda each: [port] if each is containers[0] else [])


def _waiting_for_master(job: Job, flags: Flags, spec: Json) -> Json:
    earlier = spec.get("initContainers") or []
    if any(container.get("name") == _WAITER for container in earlier):
        return spec
    address = ".".join(host_of(job, job.tasks[flags["master"]], 0))
    arguments = [address, str(flags["port"]), str(flags["wait-master-timeout"])]
    waiter = {
        "name": _WAITER,
        "image": flags["wait-master-image"],
        "command": ["sh", "-c", _WAIT_SCRIPT, _WAITER, *arguments],
    }
    return spec | {"initContainers": [*earlier, waiter]}
