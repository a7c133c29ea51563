"""The Workload that a job should have, and how the one that it has differs."""

import msgspec
from msgspec.structs import replace

from gangyard.manifests import Defaults, Json, job_workload_body
from gangyard.manifests.affinity import AFFINITY_ANNOTATIONS
from gangyard.manifests.defaults import WORKLOAD_CLASS
from gangyard.manifests.jobs.building import copied_labels
from gangyard.manifests.jobs.interface import RUNTIME_PATH
from gangyard.manifests.metadata import (
    ELASTIC_ANNOTATION,
    JOB_LABELS_ANNOTATION,
    PREEMPTABLE_ANNOTATION,
    PRIORITY_CLASS_LABEL,
    RUNTIME_ANNOTATION,
    TIME_ANNOTATIONS,
    UNSUPPORTED_ANNOTATION,
    VOLCANO_QUEUE_ANNOTATION,
)
from gangyard.manifests.paths import read
from gangyard.manifests.unsupported import WORKLOAD_ANNOTATIONS
from gangyard.model.labels import ANY_OWNER, POD_OWNERS_LABEL
from gangyard.model.settings import Settings
from gangyard.model.workloads import WorkloadSpec, sizeless
from gangyard_admission.shell.kubernetes.provisioning.requests import PARAMETER_PREFIX
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec
from gangyard_admission.shell.kubernetes.workloads.stored import MAX_RUN_FIELD, StoredWorkload

_DEFAULT_CLASS = "default"
_PRIORITY = ("priority", "priorityClassRef")
_DEMAND = ("queueName", "podSets")
_COPIED_ANNOTATIONS = (
    *WORKLOAD_ANNOTATIONS,
    *AFFINITY_ANNOTATIONS,
    *(ELASTIC_ANNOTATION, JOB_LABELS_ANNOTATION, UNSUPPORTED_ANNOTATION),
    *(VOLCANO_QUEUE_ANNOTATION, PREEMPTABLE_ANNOTATION),
    *TIME_ANNOTATIONS,
)


def wanted_workload(
    job: Json, defaults: Defaults, settings: Settings, indirect: bool = False
) -> Json:
    """With `indirect`, the job's pods need not be its own children. Raises InvalidInputError."""
    body = job_workload_body(job, defaults, settings)
    if indirect:
        body["metadata"].setdefault("labels", {})[POD_OWNERS_LABEL] = ANY_OWNER
    body["metadata"].setdefault("annotations", {}).update(
        (key, value)
        for key, value in job["metadata"].get("annotations", {}).items()
        if key.startswith(PARAMETER_PREFIX)
    )
    if runtime := read(job, RUNTIME_PATH):
        body["metadata"]["annotations"][RUNTIME_ANNOTATION] = msgspec.json.encode(runtime).decode()
    # Another workload's `avoid` may select by any of them, copied to the Workload or not.
    labels = msgspec.json.encode(job["metadata"].get("labels", {}), order="sorted")
    body["metadata"]["annotations"][JOB_LABELS_ANNOTATION] = labels.decode()
    return body


def _demand(spec: WorkloadSpec) -> object:
    """Without the pods' labels: Kueue leaves some out of its Workloads, and adds some to Jobs."""
    return spec.queue, spec.shared_queue, [replace(each, labels={}) for each in spec.pod_sets]


def _outline(spec: WorkloadSpec) -> object:
    return _demand(replace(spec, pod_sets=tuple(map(sizeless, spec.pod_sets))))


class Comparison:
    """Raises InvalidInputError for a job that can't be read."""

    def __init__(
        self,
        job: Json,
        stored: StoredWorkload,
        defaults: Defaults,
        settings: Settings,
        indirect: bool = False,
    ) -> None:
        # Without the cluster's defaults, their changes don't look like the job's.
        plain = defaults.definitions()
        self._job, self._settings = job, settings
        self._wanted, self._present = wanted_workload(job, plain, settings, indirect), stored.body()
        # In the model's terms, because Kueue's CRD prunes and completes a template.
        new, old = read_spec(self._wanted, plain), read_spec(self._present, plain)
        self.asks_for_other = _demand(new) != _demand(old)
        self.only_resizes = self.asks_for_other and _outline(new) == _outline(old)
        self.is_elastic = any(
            ELASTIC_ANNOTATION in body["metadata"]["annotations"]
            for body in (self._wanted, self._present)
        )
        self._retouched = (new.pod_sets, new.unsupported) != (old.pod_sets, old.unsupported)

    def patch(self, defaults: Defaults, holds_quota: bool) -> Json:
        """A merge patch for the Workload, empty if it needs none. Raises InvalidInputError."""
        wanted, present = self._wanted["spec"], self._present["spec"]
        outdated = self.asks_for_other or (self._retouched and not holds_quota)
        spec = {field: wanted.get(field) for field in _DEMAND} if outdated else {}
        if not holds_quota and wanted.get(MAX_RUN_FIELD) != present.get(MAX_RUN_FIELD):
            spec[MAX_RUN_FIELD] = wanted.get(MAX_RUN_FIELD)
        if self._names_other_class():
            resolved = job_workload_body(self._job, defaults, self._settings)["spec"]
            spec |= {field: resolved.get(field) for field in _PRIORITY}
        metadata = {
            "labels": self._changes(
                "labels", (*copied_labels(self._settings.copied_label_keys), POD_OWNERS_LABEL)
            ),
            "annotations": self._changes("annotations", _COPIED_ANNOTATIONS),
        }
        patch = {"spec": spec, "metadata": {k: v for k, v in metadata.items() if v}}
        return {part: changes for part, changes in patch.items() if changes}

    def _names_other_class(self) -> bool:
        ref = self._present["spec"].get("priorityClassRef", {})
        present = ref["name"] if ref.get("kind") == WORKLOAD_CLASS else ""
        named = self._job["metadata"].get("labels", {}).get(PRIORITY_CLASS_LABEL, "")
        return bool(present != named and (named or present != _DEFAULT_CLASS))

    def _changes(self, field: str, keys: tuple[str, ...]) -> Json:
        wanted, present = self._wanted["metadata"].get(field, {}), self._present["metadata"][field]
        return {key: wanted.get(key) for key in keys if wanted.get(key) != present.get(key)}
