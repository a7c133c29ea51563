"""What makes a Volcano Job invalid, though it can be read."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

from gangyard.manifests.findings import Findings, Topic, quoted
from gangyard.manifests.names import NAME, SHORT_NAME
from gangyard.manifests.volcano.job.shapes import Action, Event, JobShape, PolicyShape, TaskShape
from gangyard.manifests.volcano.job.spec import Job, Task
from gangyard.manifests.volcano.queue_names import ROOT, read_queue_key

_MAX_POD_NAME = 63
# Each pod is an object, a line of the host lists, and an index in the job's record.
_MAX_PODS = 100_000
_ROLE_NEEDED = {"pytorch": "no variable is set", "mpi": ""}
_ABOUT_NO_POD = (Event.UNKNOWN, Event.JOB_UPDATED)
_PARTIAL = (Action.RESTART_TASK, Action.RESTART_POD, Action.RESTART_PARTITION)


def check_job(shape: JobShape, job: Job, findings: Findings) -> None:
    """For a job that was read without errors."""
    spec = shape.spec
    if job.replicas > _MAX_PODS:
        findings.error("spec.tasks", f"have {job.replicas} replicas; the limit is {_MAX_PODS}")
    if spec.min_available > job.replicas:
        cause = f"{spec.min_available} is greater than the tasks' {job.replicas} replicas in total"
        findings.error("spec.minAvailable", cause)
    if (job.min_success or 0) > job.replicas:
        findings.warn("spec.minSuccess", f"is more than its {job.replicas} pods, so it will fail")
    if read_queue_key(job.queue, job.metadata.namespace_or_default, "spec.queue", findings) == ROOT:
        findings.broken_rule("spec.queue", "the root queue takes no jobs; name a leaf queue")
    _check_policies(spec.policies, "spec.policies", findings)
    for index, (given, task) in enumerate(zip(spec.tasks, job.tasks.values(), strict=True)):
        _check_task(given, task, job, f"spec.tasks[{index}]", findings)
    try:
        TopologicalSorter({name: task.depends_on for name, task in job.tasks.items()}).prepare()
    except CycleError as error:
        findings.error("spec.tasks", f"dependsOn forms a cycle: {' -> '.join(error.args[1])}")
    _check_volumes(shape, findings)
    _check_plugins(job, findings)


def _check_task(shape: TaskShape, task: Task, job: Job, field: str, findings: Findings) -> None:
    SHORT_NAME.check(task.name, f"{field}.name", findings)
    longest = job.pod_name(task.name, max(task.replicas - 1, 0))
    if len(longest) > _MAX_POD_NAME:
        cause = f"the pod name {quoted(longest)} is longer than {_MAX_POD_NAME} characters"
        findings.broken_rule(f"{field}.name", cause)
    if task.min_available > task.replicas:
        cause = f"{task.min_available} is greater than the task's {task.replicas} replicas"
        findings.error(f"{field}.minAvailable", cause)
    _check_policies(shape.policies, f"{field}.policies", findings)
    for name in task.depends_on:
        if name not in job.tasks:
            findings.error(f"{field}.dependsOn.name", f"there is no task {quoted(name)}")
    if shape.template.spec.priority_class:
        cause = "is no field of a pod, and is ignored; did you mean priorityClassName?"
        findings.warn(f"{field}.template.spec.priorityClass", cause, Topic.UNKNOWN_FIELD)
    if partitions := shape.partition_policy:
        size, least = partitions.partition_size, partitions.min_partitions
        if (pods := partitions.total_partitions * size) != task.replicas:
            cause = f"must be totalPartitions x partitionSize, {pods}, not {task.replicas}"
            findings.error(f"{field}.replicas", cause)
        if least and least * size != task.min_available:
            cause = f"must be minPartitions x partitionSize, {least * size}, or be left out"
            findings.broken_rule(f"{field}.minAvailable", cause)
    elif any(each.action is Action.RESTART_PARTITION for each in task.policies):
        findings.warn(f"{field}.policies", "RestartPartition does nothing without partitionPolicy")


def _check_policies(policies: list[PolicyShape], field: str, findings: Findings) -> None:
    for index, policy in enumerate(policies):
        path, events = f"{field}[{index}]", policy.all_events
        if bool(events) == (policy.exit_code is not None):
            findings.broken_rule(path, "needs either an event or an exitCode, and not both")
        elif policy.exit_code == 0:
            findings.broken_rule(f"{path}.exitCode", "0 is no error code")
        elif Event.POD_PENDING in events and policy.timeout is None:
            findings.warn(path, "PodPending does nothing without a timeout")
        elif policy.action in _PARTIAL and any(each in _ABOUT_NO_POD for each in events):
            findings.warn(path, f"{policy.action} does nothing for an event of the whole job")
    named = Counter(event for policy in policies for event in policy.all_events)
    codes = Counter(policy.exit_code for policy in policies if policy.exit_code)
    for what, counts in (("event", named), ("exitCode", codes)):
        for value, times in counts.items():
            if times > 1:
                findings.broken_rule(field, f"the {what} {value} is in {times} policies")
    if Event.ANY in named and len(named) > 1:
        findings.broken_rule(field, "the event * can't be combined with other events")


def _check_volumes(shape: JobShape, findings: Findings) -> None:
    paths = Counter(volume.mount_path for volume in shape.spec.volumes)
    for index, volume in enumerate(shape.spec.volumes):
        field = f"spec.volumes[{index}]"
        if not volume.mount_path or paths[volume.mount_path] > 1:
            findings.broken_rule(f"{field}.mountPath", "must be given, and differ from the others")
        if volume.volume_claim_name:
            NAME.check(volume.volume_claim_name, f"{field}.volumeClaimName", findings)
        elif volume.volume_claim is None:
            findings.error(field, "needs a volumeClaimName or a volumeClaim")


def _check_plugins(job: Job, findings: Findings) -> None:
    for name, otherwise in _ROLE_NEEDED.items():
        if name in job.plugins and (master := job.plugins[name]["master"]) not in job.tasks:
            field, cause = f"spec.plugins.{name}", f"there is no master task {quoted(master)}"
            if otherwise:
                findings.warn(field, f"{cause}, so {otherwise}")
            else:
                findings.broken_rule(field, f"{cause}; name it with --master")
    if "svc" in job.plugins and ("." in job.name or job.name[:1].isdigit()):
        cause = "must start with a letter and have no '.', as it names the svc plugin's Service"
        findings.broken_rule("metadata.name", cause)
    ssh = job.plugins.get("ssh")
    if ssh and bool(ssh["ssh-private-key"]) != bool(ssh["ssh-public-key"]):
        cause = "give both --ssh-private-key and --ssh-public-key, or neither"
        findings.broken_rule("spec.plugins.ssh", cause)
