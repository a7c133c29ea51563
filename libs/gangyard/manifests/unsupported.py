"""The constraints that Gangyard can't honour yet.

A hard one keeps its workload waiting, with the phrase as the reason. A soft one is a warning.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from gangyard.manifests.templates import PREFERRED, REQUIRED, Template, TemplateSpec

HARD, SOFT = True, False

_KUEUE = "kueue.x-k8s.io"
_REPLACED_SCHEDULERS = ("", "default-scheduler", "gangyard", "volcano")
# Volumes that tie a pod to a zone, or count against a node's attachments.
_DISKS = (
    *("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk"),
    *("iscsi", "portworxVolume", "rbd", "vsphereVolume"),
)


class Gap(NamedTuple):
    hard: bool
    phrase: str
    field: str


def _host_ports(spec: TemplateSpec) -> Iterator[str]:
    for name, containers in (
        ("initContainers", spec.init_containers),
        ("containers", spec.containers),
    ):
        for index, container in enumerate(containers):
            for position, port in enumerate(container.ports):
                # On the host's network, every declared port is a host port.
                if port.host_port or spec.host_network:
                    yield f"{name}[{index}].ports[{position}]"


def _volumes(spec: TemplateSpec, *sources: str) -> Iterator[str]:
    for index, volume in enumerate(spec.volumes):
        yield from (f"volumes[{index}].{name}" for name in sources if volume.get(name) is not None)


def _spread(spec: TemplateSpec, hard: bool) -> Iterator[str]:
    for index, constraint in enumerate(spec.topology_spread_constraints):
        if (constraint.get("whenUnsatisfiable") != "ScheduleAnyway") == hard:
            yield f"topologySpreadConstraints[{index}]"


def _if(given: object, field: str) -> Iterable[str]:
    return (field,) if given else ()


# Each row finds the fields of a pod's spec that ask for it.
_IN_POD_SPEC: tuple[tuple[bool, str, Callable[[TemplateSpec], Iterable[str]]], ...] = (
    (
        HARD,
        "required pod affinity",
        lambda s: _if(s.affinity.pod_affinity.required, f"affinity.podAffinity.{REQUIRED}"),
    ),
    (
        HARD,
        "required pod anti-affinity",
        lambda s: _if(
            s.affinity.pod_anti_affinity.required, f"affinity.podAntiAffinity.{REQUIRED}"
        ),
    ),
    (HARD, "DoNotSchedule topology spread", lambda s: _spread(s, HARD)),
    (HARD, "a host port", _host_ports),
    (HARD, "resource claims", lambda s: _if(s.resource_claims, "resourceClaims")),
    (HARD, "a fixed node name", lambda s: _if(s.node_name, "nodeName")),
    (
        HARD,
        "a persistent volume",
        lambda s: _volumes(s, "persistentVolumeClaim", "ephemeral", *_DISKS),
    ),
    (
        SOFT,
        "preferred node affinity",
        lambda s: _if(s.affinity.node_affinity.preferred, f"affinity.nodeAffinity.{PREFERRED}"),
    ),
    (
        SOFT,
        "preferred pod affinity",
        lambda s: _if(s.affinity.pod_affinity.preferred, f"affinity.podAffinity.{PREFERRED}"),
    ),
    (
        SOFT,
        "preferred pod anti-affinity",
        lambda s: _if(
            s.affinity.pod_anti_affinity.preferred, f"affinity.podAntiAffinity.{PREFERRED}"
        ),
    ),
    (
        SOFT,
        "another scheduler's name",
        lambda s: _if(s.scheduler_name not in _REPLACED_SCHEDULERS, "schedulerName"),
    ),
    (SOFT, "ScheduleAnyway topology spread", lambda s: _spread(s, SOFT)),
)
# Each row has the field of a topologyRequest, if there is one, and the template's annotation.
_IN_TOPOLOGY = (
    (
        HARD,
        "topology slices",
        "podSetSliceRequiredTopology",
        f"{_KUEUE}/podset-slice-required-topology",
    ),
    (
        HARD,
        "nested topology slices",
        "podsetSliceRequiredTopologyConstraints",
        f"{_KUEUE}/podset-slice-required-topology-constraints",
    ),
    (HARD, "a pod set group", "podSetGroupName", f"{_KUEUE}/podset-group-name"),
    (HARD, "a TPU slice", "", "cloud.google.com/gke-tpu-slice-topology"),
    (HARD, "a NUMA policy", "", "volcano.sh/numa-topology-policy"),
    (SOFT, "ranking by subgroup", "subGroupIndexLabel", ""),
    (SOFT, "a rank offset", "", f"{_KUEUE}/pod-index-offset"),
)
# Annotations of a Workload, or of the job that it is made from. All are hard.
WORKLOAD_ANNOTATIONS = {
    f"{_KUEUE}/admission-gated-by": "an admission gate",
    f"{_KUEUE}/elastic-job": "an elastic job",
    f"{_KUEUE}/prebuilt-workload-name": "a prebuilt Workload",
    f"{_KUEUE}/workload-allowed-resource-flavors": "a list of allowed flavors",
}


def pod_set_gaps(template: Template, request: Mapping[str, object], field: str) -> Iterator[Gap]:
    for hard, phrase, find in _IN_POD_SPEC:
        for path in find(template.spec):
            yield Gap(hard, phrase, f"{field}.template.spec.{path}")
    annotations = template.metadata.annotations
    for hard, phrase, name, key in _IN_TOPOLOGY:
        if annotations.get(key, "none") != "none":
            yield Gap(hard, phrase, f"{field}.template.metadata.annotations[{key}]")
        elif name in request:
            yield Gap(hard, phrase, f"{field}.topologyRequest.{name}")


def workload_gaps(annotations: Mapping[str, str], preemption_gates: object) -> Iterator[Gap]:
    for key, phrase in WORKLOAD_ANNOTATIONS.items():
        if annotations.get(key, "") not in ("", "false"):
            yield Gap(HARD, phrase, f"metadata.annotations[{key}]")
    if preemption_gates:
        yield Gap(HARD, "preemption gates", "spec.preemptionGates")
