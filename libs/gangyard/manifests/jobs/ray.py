"""The RayCluster and the RayJob, with the containers and the pod that KubeRay adds to them."""

from dataclasses import replace
from typing import Any, Literal

import msgspec

from gangyard.manifests.defaults import Defaults
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.jobs.interface import JobKind, JobPodSet, JobPolicy
from gangyard.manifests.kinds import KINDS, Json
from gangyard.manifests.metadata import Object
from gangyard.manifests.paths import read
from gangyard.manifests.pods import Requirements
from gangyard.manifests.shapes import INT32_MAX, Count, KubernetesShape, Positive
from gangyard.manifests.templates import Template
from gangyard.manifests.tpu.slices import asked_shapes, refused
from gangyard.manifests.unsupported import Gap

HEAD, SUBMITTER = "head", "submitter"

_SUBMITTER_NAME = "ray-job-submitter"
_REPLICA_LABEL = "ray.io/worker-group-replica-index"
_HOST_LABEL = "ray.io/replica-host-index"


def _resources(requests: tuple[str, str], limits: tuple[str, str]) -> Json:
    sides = {"requests": requests, "limits": limits}
    return {side: {"cpu": cpu, "memory": memory} for side, (cpu, memory) in sides.items()}


# KubeRay's defaults.
_AUTOSCALER = _resources(("500m", "512Mi"), ("500m", "512Mi"))
_COLLECTOR = _resources(("50m", "64Mi"), ("200m", "256Mi"))
_SUBMITTER = _resources(("500m", "200Mi"), ("1", "1Gi"))
_WAIT_FOR_HEAD = _resources(("200m", "256Mi"), ("200m", "256Mi"))


class _Head(KubernetesShape):
    unread = """headService enableIngress ingressOptions resources labels rayStartParams
        serviceType"""

    template: Template


class WorkerGroup(KubernetesShape):
    unread = "idleTimeoutSeconds priority resources labels rayStartParams scaleStrategy"

    group_name: str
    template: Template
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = INT32_MAX
    num_of_hosts: Positive = 1
    suspend: bool = False

    def pods(self, replicas: int) -> int:
        """What KubeRay makes of this number of replicas."""
        bounded = max(self.min_replicas, min(replicas, self.max_replicas))
        return 0 if self.suspend else bounded * self.num_of_hosts


class _Sidecar(KubernetesShape):
    unread = """image imagePullPolicy securityContext idleTimeoutSeconds upscalingMode version env
        envFrom volumeMounts command args"""

    resources: Requirements | None = None


class _History(KubernetesShape):
    collector_options: _Sidecar | None = None


class ClusterSpec(KubernetesShape):
    unread = """upgradeStrategy authOptions suspend managedBy headServiceAnnotations rayVersion
        gcsFaultToleranceOptions networkPolicy tlsOptions"""

    head_group_spec: _Head
    worker_group_specs: list[WorkerGroup] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Sidecar = msgspec.field(default_factory=_Sidecar)
    history_server_options: _History = msgspec.field(default_factory=_History)


class _Cluster(Object):
    spec: ClusterSpec


class JobSpec(KubernetesShape):
    unread = """metadata submitterConfig managedBy entrypoint
        deletionStrategy runtimeEnvYAML jobId entrypointResources entrypointNumCpus
        entrypointNumGpus preRunningDeadlineSeconds suspend"""

    ray_cluster_spec: ClusterSpec | None = None
    cluster_selector: dict[str, Any] = {}
    submitter_pod_template: Template | None = None
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = (
        "K8sJobMode"
    )
    shutdown_after_job_finishes: bool = False
    ttl_seconds_after_finished: Count = 0
    active_deadline_seconds: Count | None = None
    backoff_limit: Count = 0


class _Job(Object):
    spec: JobSpec


def _with_container(template: Json, name: str, resources: Json, among: str = "containers") -> Json:
    spec = template.get("spec") or {}
    if not spec.get("containers"):  # That is an error, which ours must not hide.
        return template
    containers = [*(spec.get(among) or ()), {"name": name, "resources": resources}]
    return template | {"spec": spec | {among: containers}}


def _with_sidecar(template: Json, name: str, options: _Sidecar, default: Json) -> Json:
    given = options.resources
    return _with_container(template, name, default if given is None else msgspec.to_builtins(given))


def cluster_pod_sets(
    spec: ClusterSpec, body: Json, field: str, findings: Findings, *, scaled_unseen: bool
) -> list[JobPodSet]:
    """The head, then each group of workers. `body` is the spec as JSON, at `field`.

    With `scaled_unseen` the autoscaler edits a copy, so the sets must allow for all it may ask.
    """
    head, path = body["headGroupSpec"]["template"], f"{field}.headGroupSpec"
    if spec.enable_in_tree_autoscaling:
        head = _with_sidecar(head, "autoscaler", spec.autoscaler_options, _AUTOSCALER)
    pod_sets = [JobPodSet(HEAD, head, f"{path}.template", 1, path)]
    for index, group in enumerate(spec.worker_group_specs):
        path = f"{field}.workerGroupSpecs[{index}]"
        if group.min_replicas > group.max_replicas:
            findings.error(f"{path}.minReplicas", f"is more than maxReplicas, {group.max_replicas}")
        if group.group_name.lower() == HEAD:
            findings.error(f"{path}.groupName", f"{quoted(group.group_name)} is the head's name")
        elastic = scaled_unseen and spec.enable_in_tree_autoscaling
        if elastic and group.max_replicas == INT32_MAX:
            findings.error(f"{path}.maxReplicas", "is required for autoscaling in a queue")
            elastic = False
        template = body["workerGroupSpecs"][index]["template"]
        workers = _workers(group, template, path, elastic)
        if asked_shapes(group.template):
            workers = replace(workers, group_size_field=f"{path}.numOfHosts")
            # A RayJob's group is elastic then, and is refused as such.
            if spec.enable_in_tree_autoscaling and not scaled_unseen:
                workers = replace(workers, gaps=_check_fixed_size(group, path, findings))
        pod_sets.append(workers)
    if collector := spec.history_server_options.collector_options:
        return [
            replace(each, template=_with_sidecar(each.template, "collector", collector, _COLLECTOR))
            for each in pod_sets
        ]
    return pod_sets


def _check_fixed_size(group: WorkerGroup, field: str, findings: Findings) -> tuple[Gap, ...]:
    if group.min_replicas == group.max_replicas:
        return ()
    cause = "a group on TPU slices can't be autoscaled; make minReplicas and maxReplicas equal"
    return tuple(refused([(f"{field}.maxReplicas", cause)], findings))


def _workers(group: WorkerGroup, template: Json, field: str, elastic: bool) -> JobPodSet:
    count, least = group.pods(group.max_replicas if elastic else group.replicas), group.pods(0)
    elastic = elastic and least < count
    several_hosts = group.num_of_hosts > 1
    return JobPodSet(
        group.group_name.lower(),
        _with_container(template, "wait-gcs-ready", _WAIT_FOR_HEAD, "initContainers"),
        f"{field}.template",
        count,
        f"{field}.replicas",
        min_count=least if elastic else None,
        elastic=elastic,
        rank_label=_HOST_LABEL if several_hosts else "",
        group_label=_REPLICA_LABEL if several_hosts else "",
        groups=max(count // group.num_of_hosts, 1),
    )


def job_cluster_pod_sets(
    spec: JobSpec, body: Json, field: str, findings: Findings
) -> list[JobPodSet]:
    """Those of a RayJob's own cluster."""
    field = f"{field}.rayClusterSpec"
    if spec.ray_cluster_spec is None:
        findings.error(field, "is required")
        return []
    head, *workers = cluster_pod_sets(
        spec.ray_cluster_spec, body["rayClusterSpec"], field, findings, scaled_unseen=True
    )
    if spec.submission_mode == "SidecarMode":
        head = replace(head, template=_with_container(head.template, _SUBMITTER_NAME, _SUBMITTER))
    return [head, *workers]


def _default_submitter(job: Json) -> Json:
    """The template that KubeRay uses without `submitterPodTemplate`. It adds the command itself."""
    head = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"].get("spec") or {}
    image = (head.get("containers") or [{}])[0].get("image", "")
    container = {"name": _SUBMITTER_NAME, "image": image, "resources": _SUBMITTER}
    return {"spec": {"containers": [container], "restartPolicy": "Never"}}


def _exempt(job: Json) -> str:
    if read(job, ("spec", "clusterSelector")):
        return "a RayJob with a clusterSelector runs in the quota of that RayCluster"
    return ""


def _job_pod_sets(job: _Job, body: Json, defaults: Defaults, findings: Findings) -> list[JobPodSet]:
    spec = job.spec
    if not spec.shutdown_after_job_finishes:
        findings.error(
            "spec.shutdownAfterJobFinishes",
            "KubeRay won't suspend a RayJob that keeps its cluster, so it can't wait in a queue; "
            "set shutdownAfterJobFinishes: true",
        )
    if seconds := spec.ttl_seconds_after_finished:
        cause = f"the cluster keeps its nodes for {seconds} s after its quota has gone back"
        findings.warn("spec.ttlSecondsAfterFinished", cause)
    pod_sets = job_cluster_pod_sets(spec, body["spec"], "spec", findings)
    if pod_sets and spec.submission_mode == "K8sJobMode":
        given = body["spec"].get("submitterPodTemplate")
        template = given or _default_submitter(body)
        pod_sets.append(
            JobPodSet(
                SUBMITTER,
                template,
                "spec.submitterPodTemplate",
                1,
                "spec.submissionMode",
                in_place=bool(given),
            )
        )
    return pod_sets


def _cluster_pod_sets(
    cluster: _Cluster, body: Json, defaults: Defaults, findings: Findings
) -> list[JobPodSet]:
    return cluster_pod_sets(cluster.spec, body["spec"], "spec", findings, scaled_unseen=False)


def _job_policy(job: _Job) -> JobPolicy:
    """Each retry has the whole deadline again, and the cluster stays for the time to live."""
    spec = job.spec
    if spec.active_deadline_seconds is None:
        return JobPolicy()
    running = (spec.backoff_limit + 1) * spec.active_deadline_seconds
    return JobPolicy(deadline_seconds=running + spec.ttl_seconds_after_finished)


RAY_JOB = JobKind(KINDS["RayJob"], _Job, _job_pod_sets, _job_policy, exempt=_exempt)
RAY_CLUSTER = JobKind(
    KINDS["RayCluster"], _Cluster, _cluster_pod_sets, endless=True, scales=lambda cluster: True
)
