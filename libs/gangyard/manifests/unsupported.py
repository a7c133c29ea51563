"""The constraints that Gangyard can't honour yet.

A hard one keeps its workload waiting, with the phrase as the reason. A soft one is a warning.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gangyard.manifests.findings import Findings, Topic
from gangyard.manifests.metadata import Metadata
from gangyard.manifests.pod_rules import rule_gaps
from gangyard.manifests.selectors import compares_numbers
from gangyard.manifests.templates import Template, TemplateSpec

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

    def report(self, findings: Findings) -> None:
        effect = "so the workload will not start" if self.hard else "so it is ignored"
        topic = Topic.UNMET_CONSTRAINT if self.hard else Topic.IGNORED_CONSTRAINT
        findings.warn(self.field, f"Gangyard can't honour {self.phrase}, {effect}", topic)


def _spec_gaps(spec: TemplateSpec) -> Iterator[tuple[bool, str, str]]:
    if spec.node_name:
        yield HARD, "a fixed node name", "nodeName"
    for index, volume in enumerate(spec.volumes):
        for name in _DISKS:
            if volume.get(name) is not None:
                yield HARD, "an inline disk", f"volumes[{index}].{name}"
    for phrase, path in rule_gaps(spec):
        yield HARD, phrase, path
    for group, name in (
        (spec.workload_ref, "workloadRef"),
        (spec.scheduling_group, "schedulingGroup"),
    ):
        if group:
            yield HARD, "a pod group of kube-scheduler's", name
    for index, toleration in enumerate(spec.tolerations):
        if compares_numbers(toleration):
            yield SOFT, "a toleration that compares numbers", f"tolerations[{index}]"
    if spec.scheduler_name not in _REPLACED_SCHEDULERS:
        yield SOFT, "another scheduler's name", "schedulerName"


# Annotations of a Workload, or of the job that it is made from. All are hard.
WORKLOAD_ANNOTATIONS = {
    f"{_KUEUE}/admission-gated-by": "an admission gate",
    f"{_KUEUE}/prebuilt-workload-name": "a prebuilt Workload",
    f"{_KUEUE}/workload-allowed-resource-flavors": "a list of allowed flavors",
}


# Labels and annotations that would change what Kueue or Volcano does, and change nothing here.
_IDLE_MARKS = (
    *(f"{_KUEUE}/{name}" for name in ("priority-boost", "safe-to-forcefully-delete")),
    *(f"volcano.sh/{name}" for name in ("cooldown-time", "revocable-zone", "sla-waiting-time")),
    *(f"volcano.sh/jdb-{name}" for name in ("min-available", "max-unavailable")),
    *(f"volcano.sh/resource-strategy-{name}" for name in ("scoring-type", "weight")),
    *(f"volcano.sh/{name}" for name in ("nodegroup-resource-limits", "task-topology-task-order")),
    *("scheduling.volcano.sh/group-min-resources", "sla-waiting-time"),
)


def warn_of_idle_marks(metadata: Metadata, field: str, findings: Findings) -> None:
    if not findings.keeps_warnings:
        return
    for part, marks in (("labels", metadata.labels), ("annotations", metadata.annotations)):
        for key in filter(marks.__contains__, _IDLE_MARKS):
            findings.warn(f"{field}.{part}[{key}]", "has no effect in Gangyard")


def pod_set_gaps(template: Template, field: str) -> Iterator[Gap]:
    for hard, phrase, path in _spec_gaps(template.spec):
        yield Gap(hard, phrase, f"{field}.template.spec.{path}")


def workload_gaps(annotations: Mapping[str, str], preemption_gates: object) -> Iterator[Gap]:
    for key, phrase in WORKLOAD_ANNOTATIONS.items():
        if annotations.get(key, "") not in ("", "false"):
            yield Gap(HARD, phrase, f"metadata.annotations[{key}]")
    if preemption_gates:
        yield Gap(HARD, "preemption gates", "spec.preemptionGates")
