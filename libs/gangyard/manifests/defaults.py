"""What is only ever looked up for a workload: classes, LimitRanges, templates, configs."""

from typing import NamedTuple

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.manifests.claims import CLAIM_TEMPLATE, ClaimTemplate
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json, ObjectRef
from gangyard.manifests.limit_ranges import LimitRange
from gangyard.manifests.metadata import Object
from gangyard.manifests.names import check_labels
from gangyard.manifests.provisioning import PROVISIONING_CONFIG, ProvisioningConfig
from gangyard.manifests.quantities import Quantity, read_resources
from gangyard.manifests.selectors import TolerationShape, check_tolerations, read_tolerations
from gangyard.manifests.shapes import Int32, Shape
from gangyard.manifests.training_runtimes import TrainingRuntime
from gangyard.manifests.volcano.pod_groups import QUEUE_ANNOTATION, GroupDefinition
from gangyard.manifests.volcano.queue_names import DEFAULT
from gangyard.model.job_kinds import JobDescription
from gangyard.model.resources import Resources
from gangyard.model.selectors import Toleration
from gangyard.model.settings import TpuSettings
from gangyard.model.value import Value
from gangyard.model.workloads import Submission, WorkloadSpec

WORKLOAD_CLASS = "WorkloadPriorityClass"
POD_CLASS = "PriorityClass"

_BUILT_IN_POD_CLASSES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class PriorityClass(Value, frozen=True):
    """A class of either kind."""

    ref: ObjectRef
    value: int
    global_default: bool = False


class RuntimeClass(Value, frozen=True):
    ref: ObjectRef
    overhead: Resources = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


DefaultsSource = (
    PriorityClass
    | LimitRange
    | RuntimeClass
    | ProvisioningConfig
    | ClaimTemplate
    | GroupDefinition
    | TrainingRuntime
)


class Priority(NamedTuple):
    """A value, and the kind and name of the class that gave it, if one did."""

    value: int
    kind: str = ""
    name: str = ""


def named_class(workload_class: str, pod_class: str) -> ObjectRef:
    """The class that must exist for a workload that names these. Its name is empty if none must."""
    if workload_class:
        return ObjectRef(WORKLOAD_CLASS, "", workload_class)
    return ObjectRef(POD_CLASS, "", "" if pod_class in _BUILT_IN_POD_CLASSES else pod_class)


class Defaults:
    """With `partial`, classes may exist that it has not been told of, so none counts as unknown."""

    def __init__(
        self,
        *,
        partial: bool = False,
        job_kinds: tuple[JobDescription, ...] = (),
        tpu: TpuSettings | None = None,
    ) -> None:
        self.partial = partial
        self.job_kinds = job_kinds
        self.tpu = tpu or TpuSettings()
        self.reads_slices = True  # False only to work out the digests that embedded mode stores.
        self._workload_classes: dict[str, PriorityClass] = {}
        self._pod_classes: dict[str, PriorityClass] = {}
        self._runtime_classes: dict[str, RuntimeClass] = {}
        self._limit_ranges: dict[str, dict[str, LimitRange]] = {}
        self._provisioning_configs: dict[str, ProvisioningConfig] = {}
        self._namespace_queues: dict[str, str] = {}
        self._pod_groups: dict[ObjectRef, GroupDefinition] = {}
        self._claim_templates: dict[ObjectRef, ClaimTemplate] = {}
        self._training_runtimes: dict[ObjectRef, TrainingRuntime] = {}

    def copy(self) -> "Defaults":
        other = Defaults(partial=self.partial, job_kinds=self.job_kinds, tpu=self.tpu)
        other.reads_slices = self.reads_slices
        other._workload_classes = dict(self._workload_classes)
        other._pod_classes = dict(self._pod_classes)
        other._runtime_classes = dict(self._runtime_classes)
        other._limit_ranges = {name: dict(ranges) for name, ranges in self._limit_ranges.items()}
        other._provisioning_configs = dict(self._provisioning_configs)
        other._namespace_queues = dict(self._namespace_queues)
        other._pod_groups = dict(self._pod_groups)
        other._claim_templates = dict(self._claim_templates)
        other._training_runtimes = dict(self._training_runtimes)
        return other

    def definitions(self) -> "Defaults":
        """A partial copy with only what says which pods a job has, not what they cost."""
        other = Defaults(partial=True, job_kinds=self.job_kinds, tpu=self.tpu)
        other._training_runtimes = self._training_runtimes
        return other

    def apply(self, source: DefaultsSource) -> None:
        ref = source.ref
        if isinstance(source, LimitRange):
            self._limit_ranges.setdefault(ref.namespace, {})[ref.name] = source
        elif isinstance(source, RuntimeClass):
            self._runtime_classes[ref.name] = source
        elif isinstance(source, ProvisioningConfig):
            self._provisioning_configs[ref.name] = source
        elif isinstance(source, GroupDefinition):
            self._pod_groups[ref] = source
        elif isinstance(source, ClaimTemplate):
            self._claim_templates[ref] = source
        elif isinstance(source, TrainingRuntime):
            self._training_runtimes[ref] = source
        elif ref.kind == WORKLOAD_CLASS:
            self._workload_classes[ref.name] = source
        else:
            self._pod_classes[ref.name] = source

    def remove(self, ref: ObjectRef) -> None:
        """Does nothing for an object that it does not hold."""
        if ref.kind == "LimitRange":
            self._limit_ranges.get(ref.namespace, {}).pop(ref.name, None)
        elif ref.kind == "RuntimeClass":
            self._runtime_classes.pop(ref.name, None)
        elif ref.kind == PROVISIONING_CONFIG:
            self._provisioning_configs.pop(ref.name, None)
        elif ref in self._pod_groups:
            del self._pod_groups[ref]
        elif ref.kind == CLAIM_TEMPLATE:
            self._claim_templates.pop(ref, None)
        elif ref.kind == WORKLOAD_CLASS:
            self._workload_classes.pop(ref.name, None)
        elif ref.kind == POD_CLASS:
            self._pod_classes.pop(ref.name, None)
        else:
            self._training_runtimes.pop(ref, None)

    def resolve(self, submission: Submission) -> WorkloadSpec:
        """The spec with its priority. `priority_class` only ever names a WorkloadPriorityClass."""
        spec = submission.spec
        if submission.priority is not None:
            if spec.priority_class:
                self.priority(spec.priority_class, "")
            return msgspec.structs.replace(spec, priority=submission.priority)
        value, kind, name = self.priority(spec.priority_class, submission.pod_priority_class)
        return msgspec.structs.replace(
            spec, priority=value, priority_class=name if kind == WORKLOAD_CLASS else ""
        )

    def priority(self, workload_class: str, pod_class: str) -> Priority:
        if found := self._workload_classes.get(workload_class or "default"):
            return Priority(found.value, WORKLOAD_CLASS, found.ref.name)
        if workload_class:
            return self._unknown(WORKLOAD_CLASS, workload_class)
        if found := self._pod_classes.get(pod_class):
            return Priority(found.value, POD_CLASS, pod_class)
        if pod_class in _BUILT_IN_POD_CLASSES:
            return Priority(_BUILT_IN_POD_CLASSES[pod_class], POD_CLASS, pod_class)
        if pod_class:
            return self._unknown(POD_CLASS, pod_class)
        # Of several global defaults, Kubernetes takes the lowest.
        defaults = (each for each in self._pod_classes.values() if each.global_default)
        return min(
            (Priority(each.value, POD_CLASS, each.ref.name) for each in defaults),
            default=Priority(0),
        )

    def _unknown(self, kind: str, name: str) -> Priority:
        if self.partial:
            return Priority(0, kind, name)
        raise InvalidInputError(f"{kind} {quoted(name)} does not exist")

    def limit_ranges(self, namespace: str) -> list[LimitRange]:
        ranges = self._limit_ranges.get(namespace, {})
        return [ranges[name] for name in sorted(ranges)]

    def runtime_class(self, name: str) -> RuntimeClass | None:
        return self._runtime_classes.get(name)

    def note_namespace(self, name: str, body: Json | None) -> None:
        """A Namespace may name the Volcano queue of its groups."""
        annotations = (body["metadata"].get("annotations") if body else None) or {}
        self._namespace_queues[name] = annotations.get(QUEUE_ANNOTATION, "")

    def namespace_queue(self, name: str) -> str:
        return self._namespace_queues.get(name) or DEFAULT

    def pod_group(self, ref: ObjectRef) -> GroupDefinition | None:
        return self._pod_groups.get(ref)

    def claim_template(self, namespace: str, name: str) -> ClaimTemplate | None:
        return self._claim_templates.get(ObjectRef(CLAIM_TEMPLATE, namespace, name))

    def training_runtime(self, ref: ObjectRef) -> TrainingRuntime | None:
        return self._training_runtimes.get(ref)

    def provisioning_config(self, name: str) -> ProvisioningConfig | None:
        return self._provisioning_configs.get(name)


class WorkloadClassShape(Object):
    unread = "apiVersion kind description"

    value: Int32


class PodClassShape(Object):
    unread = "apiVersion kind description"

    value: Int32
    global_default: bool = False
    preemption_policy: str = ""


class _Overhead(Shape):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Shape):
    node_selector: dict[str, str] = {}
    tolerations: list[TolerationShape] = []


class RuntimeClassShape(Object):
    unread = "apiVersion kind handler"

    overhead: _Overhead = msgspec.field(default_factory=_Overhead)
    scheduling: _Scheduling = msgspec.field(default_factory=_Scheduling)


def read_workload_class(shape: WorkloadClassShape, findings: Findings) -> PriorityClass:
    return PriorityClass(ObjectRef(WORKLOAD_CLASS, "", shape.metadata.name), shape.value)


def read_pod_class(shape: PodClassShape, findings: Findings) -> PriorityClass:
    if shape.preemption_policy == "Never":
        findings.warn("preemptionPolicy", "has no effect: the ClusterQueue decides who preempts")
    return PriorityClass(
        ObjectRef(POD_CLASS, "", shape.metadata.name), shape.value, shape.global_default
    )


def read_runtime_class(shape: RuntimeClassShape, findings: Findings) -> RuntimeClass:
    check_labels(shape.scheduling.node_selector, "scheduling.nodeSelector", findings)
    tolerations = read_tolerations(shape.scheduling.tolerations)
    check_tolerations(tolerations, "scheduling.tolerations", findings)
    return RuntimeClass(
        ObjectRef("RuntimeClass", "", shape.metadata.name),
        read_resources(shape.overhead.pod_fixed, "overhead.podFixed", findings),
        shape.scheduling.node_selector,
        tolerations,
    )
