"""A Workload object as the API server has it, cut down to what we read."""

from functools import lru_cache

import msgspec

from gangyard.kube.conditions import Conditions
from gangyard.kube.events import Subject
from gangyard.kube.labels import IN_USE_FINALIZER, OWNER_ANNOTATION, OWNER_CLIENT
from gangyard.manifests import KINDS, Json
from gangyard.manifests.metadata import ELASTIC_ANNOTATION, JOB_LABELS_ANNOTATION
from gangyard.model.workloads import Owner
from gangyard_admission.shell.kubernetes.collection import Key, Metadata

WORKLOAD = KINDS["Workload"]
MAX_RUN_FIELD = "maximumExecutionTimeSeconds"


class StoredWorkload(msgspec.Struct, gc=False, eq=False):
    """Spec and status stay encoded, at a quarter of the size: few are read at any one time."""

    metadata: Metadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    encoded_status: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"{}"), name="status")

    def __post_init__(self) -> None:
        # Lets go of the page or event that they were a part of.
        self.spec, self.encoded_status = self.spec.copy(), self.encoded_status.copy()

    @property
    def status(self) -> Json:
        return _decoded_status(self)

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def subject(self) -> Subject:
        return Subject(WORKLOAD.api_version, WORKLOAD.kind, *self.key, self.metadata.uid)

    @property
    def owner(self) -> Owner:
        """Unless a job owns it."""
        by_client = self.metadata.annotations.get(OWNER_ANNOTATION) == OWNER_CLIENT
        return Owner.CLIENT if by_client else Owner.OTHER

    @property
    def is_kueues(self) -> bool:
        """Whether Kueue made it, or has had it."""
        return IN_USE_FINALIZER in self.metadata.finalizers

    @property
    def elastic(self) -> str:
        """The one part of its pod sets that can change without a new generation."""
        return self.metadata.annotations.get(ELASTIC_ANNOTATION, "")

    def all_labels(self) -> dict[str, str]:
        """Its own and its job's: what `avoid` selects by."""
        text = self.metadata.annotations.get(JOB_LABELS_ANNOTATION, "{}")
        try:
            return self.metadata.labels | msgspec.json.decode(text, type=dict[str, str])
        except msgspec.DecodeError:  # The job's controller writes it again.
            return self.metadata.labels

    def conditions(self) -> Conditions:
        return Conditions(self.status.get("conditions"), self.metadata.generation)

    def checks(self) -> dict[str, Json]:
        return {each["name"]: each for each in self.status.get("admissionChecks", ())}

    def body(self) -> Json:
        """Enough of a manifest to translate."""
        metadata = self.metadata
        return {
            "apiVersion": WORKLOAD.api_version,
            "kind": WORKLOAD.kind,
            "metadata": {
                "namespace": metadata.namespace,
                "name": metadata.name,
                "labels": metadata.labels,
                "annotations": metadata.annotations,
            },
            "spec": msgspec.json.decode(self.spec),
        }


@lru_cache(maxsize=256)
def _decoded_status(stored: StoredWorkload) -> Json:
    return msgspec.json.decode(stored.encoded_status, type=Json)
