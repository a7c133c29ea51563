"""Where each `gangyard.dev/` annotation counts. Anywhere else it would be lost without a word."""

from collections.abc import Iterator, Mapping

from gangyard.manifests.findings import Findings, closest
from gangyard.manifests.unsupported import HARD, Gap

JOB_ITSELF = "a Job itself"
WORKLOAD_ITSELF = "a Workload itself"
POD_TEMPLATE = "the pod template"
FLAVOR = "a ResourceFlavor"
QUEUE = "a ClusterQueue, Queue or NamespaceQueue"
VOLCANO_QUEUE = "a Queue"
ELSEWHERE = ""

PREFIX = "gangyard.dev/"
_SHARED = (
    *("affinity", "simulated-submission-time", "simulated-duration"),
    "simulated-checkpoint-interval",
    *("interruptible", "checkpoint-time", "checkpoint-by", "checkpoint-seen"),
)
_NAMES = {
    JOB_ITSELF: (*_SHARED, "min-parallelism", "started"),
    WORKLOAD_ITSELF: (
        *_SHARED,
        *("elastic", "lease-seconds", "volcano-queue", "attempt-seconds", "endless"),
        *("gang", "job-labels", "owner", "runtime", "traceparent", "unsupported"),
    ),
    POD_TEMPLATE: (
        *("required-tier", "preferred-tier", "tree", "slices", "pinned", "packing", "exclusive"),
        *("anatomy", "numa-zones", "pinned-node", "pod-set", "reservation", "synthetic"),
        *("placed", "interruptible", "checkpoint-time", "checkpoint-by", "checkpoint-seen"),
    ),
    FLAVOR: ("placement",),
    QUEUE: (
        *("queueing", "default-time-limit", "victim-order"),
        *("min-run-time", "checkpoint-grace-period"),
    ),
    "a service's Lease": ("address", "ca", "epoch", "pod", "webhook-address"),
    VOLCANO_QUEUE: ("namespaces",),
    "a CRD or a webhook configuration": ("revision",),
    "a Node": ("closed-with",),
    "a Slice": ("idle-since",),
    "a Namespace, as a label": ("managed", "cross-namespace-rules"),
}
_KNOWN = sorted({name for names in _NAMES.values() for name in names})


def check_annotations(
    annotations: Mapping[str, str], place: str, field: str, findings: Findings
) -> list[Gap]:
    """Refuses stray ones. In an object that is stored already, they are returned instead."""
    gaps = []
    for key, fault, hint in _strays(annotations, place):
        if findings.strict:
            findings.error(f"{field}[{key}]", f"{fault} annotation{hint}")
        else:
            gaps.append(Gap(HARD, f"the {fault} annotation {key}{hint}", field))
    return gaps


def _strays(annotations: Mapping[str, str], place: str) -> Iterator[tuple[str, str, str]]:
    here = _NAMES.get(place, ()) + (_NAMES[QUEUE] if place == VOLCANO_QUEUE else ())
    for key in annotations:
        name = key.removeprefix(PREFIX)
        if name == key or name in here:
            continue
        if name in _KNOWN:
            yield key, "misplaced", f"; did you mean to put it on {_places(name)}?"
        elif meant := closest(name, _KNOWN):
            where = "" if meant in here else f", on {_places(meant)}"
            yield key, "unknown", f"; did you mean {PREFIX}{meant}{where}?"
        else:
            yield key, "unknown", ""


def _places(name: str) -> str:
    return " or ".join(place for place, names in _NAMES.items() if name in names)
