"""What every object has, and the labels and annotations that mean something to us."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import DEFAULT_NAMESPACE, Kind
from gangyard.manifests.names import NAME, SHORT_NAME, check_labels
from gangyard.manifests.shapes import INT32_MAX, KubernetesShape, Shape

DEFAULT_QUEUE = "default"  # The LocalQueue of a job without the label.

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS_LABEL = "kueue.x-k8s.io/priority-class"
MAX_RUN_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"

PLACEMENT_ANNOTATION = "gangyard.dev/placement"
LEASE_ANNOTATION = "gangyard.dev/lease-seconds"
UNSUPPORTED_ANNOTATION = "gangyard.dev/unsupported"
SYNTHETIC_ANNOTATION = "gangyard.dev/synthetic"
REQUIRED_TIER_ANNOTATION = "gangyard.dev/required-tier"
PREFERRED_TIER_ANNOTATION = "gangyard.dev/preferred-tier"
TREE_ANNOTATION = "gangyard.dev/tree"
SLICES_ANNOTATION = "gangyard.dev/slices"
PINNED_ANNOTATION = "gangyard.dev/pinned"
AFFINITY_ANNOTATION = "gangyard.dev/affinity"
ELASTIC_ANNOTATION = "gangyard.dev/elastic"
RUNTIME_ANNOTATION = "gangyard.dev/runtime"
JOB_LABELS_ANNOTATION = "gangyard.dev/job-labels"
VOLCANO_QUEUE_ANNOTATION = "gangyard.dev/volcano-queue"
PREEMPTABLE_ANNOTATION = "volcano.sh/preemptable"
INTERRUPTIBLE_ANNOTATION = "gangyard.dev/interruptible"
ATTEMPT_ANNOTATION = "gangyard.dev/attempt-seconds"
ENDLESS_ANNOTATION = "gangyard.dev/endless"
MIN_PARALLELISM_ANNOTATION = "gangyard.dev/min-parallelism"
NOT_ENDLESS = "is ignored: only a serving kind, such as a Deployment, escapes a default time limit"
# Of a Workload. They follow its job while that runs, and no change of one evicts it.
TIME_ANNOTATIONS = (INTERRUPTIBLE_ANNOTATION, ATTEMPT_ANNOTATION, ENDLESS_ANNOTATION)

# What Go's strconv.ParseBool takes.
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)


class Metadata(KubernetesShape):
    unread = """resourceVersion generation creationTimestamp deletionGracePeriodSeconds
        ownerReferences finalizers managedFields selfLink"""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None

    @property
    def name_or_prefix(self) -> str:
        return self.name or self.generate_name

    @property
    def namespace_or_default(self) -> str:
        return self.namespace or DEFAULT_NAMESPACE


class DatedMetadata(Metadata):
    creation_timestamp: str | None = None


class Object(Shape, kw_only=True):
    unread = "apiVersion kind status"

    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Condition(KubernetesShape):
    unread = "reason message lastTransitionTime lastHeartbeatTime observedGeneration"

    type: str
    status: str


def holds(conditions: list[Condition], condition_type: str) -> bool:
    return any(each.type == condition_type and each.status == "True" for each in conditions)


def check_metadata(metadata: Metadata, kind: Kind, may_generate: bool, findings: Findings) -> None:
    if metadata.name:
        (SHORT_NAME if kind.kind == "Namespace" else NAME).check(
            metadata.name, "metadata.name", findings
        )
    elif not (may_generate and metadata.generate_name):
        findings.error("metadata.name", "is required")
    elif not NAME.pattern.fullmatch(f"{metadata.generate_name}xxxxx"):
        cause = f"{quoted(metadata.generate_name)} can't start a valid {NAME.rule}"
        findings.broken_rule("metadata.generateName", cause)
    if kind.namespaced:
        SHORT_NAME.check(metadata.namespace_or_default, "metadata.namespace", findings)
    check_labels(metadata.labels, "metadata.labels", findings)


def positive_number(
    texts: Mapping[str, str], key: str, field: str, findings: Findings
) -> int | None:
    """The number in a label or annotation, if it is there. `field` is the path of `texts`."""
    if (text := texts.get(key)) is None:
        return None
    if re.fullmatch(r"[0-9]{1,10}", text) and 1 <= int(text) <= INT32_MAX:
        return int(text)
    findings.error(f"{field}[{key}]", f"{quoted(text)} is not a whole number from 1 to {INT32_MAX}")
    return None


def truth(texts: Mapping[str, str], key: str, field: str, findings: Findings) -> bool | None:
    """Like `positive_number`, for "true" or "false"."""
    if (text := texts.get(key)) is not None and text not in _BOOLEANS:
        findings.error(f"{field}[{key}]", f"must be 'true' or 'false', not {quoted(text)}")
    return _BOOLEANS.get(text or "")


def json_annotation(
    texts: Mapping[str, str], key: str, kind: type, field: str, findings: Findings
) -> Any:
    """Like `positive_number`, for a JSON `list` or `dict`."""
    if (text := texts.get(key)) is None:
        return None
    try:
        if isinstance(value := msgspec.json.decode(text), kind):
            return value
        fault = ""
    except (msgspec.DecodeError, RecursionError) as error:
        fault = f": {error}"
    findings.error(
        f"{field}[{key}]", f"must be a JSON {'list' if kind is list else 'object'}{fault}"
    )
    return None
