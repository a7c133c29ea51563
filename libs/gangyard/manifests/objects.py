"""Translates one object of any kind that Gangyard reads."""

import re
from collections.abc import Callable
from typing import Any

from gangyard.manifests import (
    cards,
    hypernodes,
    limit_ranges,
    nodes,
    policies,
    provisioning,
    queues,
    resource_slices,
    workloads,
    zones,
)
from gangyard.manifests import defaults as sources
from gangyard.manifests.annotations import (
    ELSEWHERE,
    FLAVOR,
    JOB_ITSELF,
    QUEUE,
    VOLCANO_QUEUE,
    check_annotations,
)
from gangyard.manifests.claims import CLAIM_TEMPLATE, ClaimTemplateShape, read_claim_template
from gangyard.manifests.defaults import Defaults, DefaultsSource
from gangyard.manifests.findings import Findings, Rigour, closest, quoted
from gangyard.manifests.jobs import JOB_KINDS, described_kind_of, job_kind_of, read_job
from gangyard.manifests.jobs.cron_job import CronJobShape
from gangyard.manifests.kinds import (
    DEFAULT_NAMESPACE,
    KINDS,
    V1BETA1,
    Json,
    Kind,
    ObjectRef,
    concerns_scheduling,
    group_of,
    kind_of,
)
from gangyard.manifests.metadata import QUEUE_LABEL, Object, check_metadata
from gangyard.manifests.pod_owners import POD_OWNER_SHAPES
from gangyard.manifests.shapes import conform, shaped
from gangyard.manifests.training_runtimes import RUNTIME_KINDS, RuntimeShape, read_runtime
from gangyard.manifests.unsupported import warn_of_idle_marks
from gangyard.manifests.versions import upgrade
from gangyard.manifests.volcano import queues as volcano_queues
from gangyard.manifests.volcano.pod_groups import GROUP_SHAPES, read_group
from gangyard.manifests.work import Work
from gangyard.model.inventory import Report
from gangyard.model.queues import Policy
from gangyard.model.topology import HyperNode, LabelTree, Node
from gangyard.model.workloads import Submission

Translated = Policy | Node | LabelTree | HyperNode | Report | Submission | Work | DefaultsSource

# Their workloads depend on other objects, and come from `bundle._GATHERERS`.
_GATHERED: dict[str, type[Object]] = {
    "CronJob": CronJobShape,
    **POD_OWNER_SHAPES,
}
SUBMITTED_KINDS = frozenset(("Workload", *JOB_KINDS, *_GATHERED))

_GROUPS = frozenset(group_of(kind.api_version) for kind in KINDS.values())
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?[a-z0-9-]+")

_READERS: dict[str, tuple[type[Object], Callable[[Any, Findings], Translated]]] = {
    "ResourceFlavor": (policies.FlavorShape, policies.read_flavor),
    "AdmissionCheck": (policies.CheckShape, policies.read_check),
    provisioning.PROVISIONING_CONFIG: (
        provisioning.ProvisioningConfigShape,
        provisioning.read_provisioning_config,
    ),
    "Namespace": (policies.NamespaceShape, policies.read_namespace),
    "ClusterQueue": (queues.ClusterQueueShape, queues.read_cluster_queue),
    "Cohort": (queues.CohortShape, queues.read_cohort),
    "LocalQueue": (queues.LocalQueueShape, queues.read_local_queue),
    "Queue": (volcano_queues.QueueShape, volcano_queues.read_queue),
    "NamespaceQueue": (volcano_queues.NamespaceQueueShape, volcano_queues.read_namespace_queue),
    **{kind: (shape, read_group) for kind, shape in GROUP_SHAPES.items()},
    "Node": (nodes.NodeShape, nodes.read_node),
    "Topology": (nodes.TopologyShape, nodes.read_topology),
    "HyperNode": (hypernodes.HyperNodeShape, hypernodes.read_hypernode),
    "NodeResourceTopology": (zones.ResourceTopologyShape, zones.read_resource_topology),
    "Numatopology": (zones.NumatopologyShape, zones.read_numatopology),
    "DeviceClass": (resource_slices.DeviceClassShape, resource_slices.read_device_class),
    "ResourceSlice": (resource_slices.ResourceSliceShape, resource_slices.read_resource_slice),
    "ConfigMap": (cards.DeviceConfigShape, cards.read_device_config),
    "WorkloadPriorityClass": (sources.WorkloadClassShape, sources.read_workload_class),
    "PriorityClass": (sources.PodClassShape, sources.read_pod_class),
    "RuntimeClass": (sources.RuntimeClassShape, sources.read_runtime_class),
    "LimitRange": (limit_ranges.LimitRangeShape, limit_ranges.read_limit_range),
    CLAIM_TEMPLATE: (ClaimTemplateShape, read_claim_template),
}
_SHAPES: dict[str, type[Object]] = {
    "Workload": workloads.WorkloadShape,
    **dict.fromkeys(RUNTIME_KINDS, RuntimeShape),
    **_GATHERED,
    **{kind: shape for kind, (shape, _) in _READERS.items()},
    **{kind: job_kind.shape for kind, job_kind in JOB_KINDS.items()},
}
_PLACES = dict.fromkeys(("ClusterQueue", "NamespaceQueue"), QUEUE)
_PLACES["Queue"] = VOLCANO_QUEUE
_PLACES["ResourceFlavor"] = FLAVOR
# The other kinds are spelt alike in both versions, as far as we read them.
_V1BETA1_SHAPES: dict[str, type[Object]] = {
    "ClusterQueue": queues.ClusterQueueV1beta1,
    "AdmissionCheck": policies.CheckV1beta1,
    "Workload": workloads.WorkloadV1beta1,
}


def translate_object(body: Json, defaults: Defaults) -> Translated:
    """Translates an object from the API server or the store. Unknown fields are ignored."""
    return _translate(body, defaults, Findings())


def validate_object(body: Json, defaults: Defaults | None = None) -> list[str]:
    """Applies every rule that needs no other object. Raises, or returns the warnings."""
    findings = Findings(Rigour.WEBHOOK)
    _translate(body, defaults or Defaults(partial=True), findings)
    return findings.warning_lines()


def _translate(body: Json, defaults: Defaults, findings: Findings) -> Translated:
    kind = identify(body, findings, defaults)
    if kind is None and not findings.errors:
        findings.error("kind", f"Gangyard does not read {body['kind']}")
    value = read_object(kind, body, defaults, findings)[1] if kind else None
    if findings.errors:
        findings.raise_errors(str(ref_of(body, defaults)))
    assert value is not None
    return value


def ref_of(body: Json, defaults: Defaults | None = None) -> ObjectRef:
    """Names the object as well as can be done, however malformed it is."""

    def text(fields: Any, key: str) -> str:
        value = fields.get(key) if isinstance(fields, dict) else None
        return value if isinstance(value, str) else ""

    kind, metadata = text(body, "kind"), body.get("metadata")
    namespace = text(metadata, "namespace")
    described = described_kind_of(body, defaults) if defaults else None
    known = described.kind if described else kind_of(text(body, "apiVersion"), kind)
    if not known and _is_namesake(text(body, "apiVersion"), kind):
        kind = f"{kind}.{group_of(body['apiVersion'])}"
    elif known := known or KINDS.get(kind):
        kind, namespace = known.id, (namespace or DEFAULT_NAMESPACE) if known.namespaced else ""
    return ObjectRef(
        kind or "Object",
        namespace,
        text(metadata, "name") or text(metadata, "generateName") or "(unnamed)",
    )


def identify(body: Json, findings: Findings, defaults: Defaults) -> Kind | None:
    """The object's kind if we read it. If not, reports an error unless it is safe to skip."""
    api_version, name = body.get("apiVersion"), body.get("kind")
    if not (api_version and isinstance(api_version, str) and name and isinstance(name, str)):
        for field in ("apiVersion", "kind"):
            if not (body.get(field) and isinstance(body[field], str)):
                findings.error(field, "is required, as text")
        return None
    if is_unread_config_map(body):
        return None
    kind = (
        None if _is_namesake(api_version, name) else kind_of(api_version, name) or KINDS.get(name)
    )
    kind = kind if kind and kind.id in _SHAPES else None
    if described := described_kind_of(body, defaults):
        kind = described.kind
    if kind and kind.id in JOB_KINDS and kind.kind != name:
        findings.error("kind", f"must be {kind.kind}; {name} is its name only in commands")
        return None
    if kind and api_version in kind.api_versions:
        return kind
    group = group_of(api_version)
    read = map(KINDS.__getitem__, _SHAPES)
    siblings = (each.kind for each in read if group_of(each.api_version) == group)
    if kind is None and (meant := closest(name, siblings, 0.8)):
        findings.error("kind", f"unknown kind; did you mean {meant}?")
    elif not _KIND.fullmatch(name):
        findings.error("kind", f"{name[:80]!a} is no kind: use only ASCII letters and digits")
    elif not _API_VERSION.fullmatch(api_version):
        findings.error("apiVersion", f"{quoted(api_version)} is not of the form GROUP/VERSION")
    elif (concerns_scheduling(group) or _is_queued(body)) and not (
        kind and group == group_of(kind.api_version)
    ):
        advice = "; describe it under jobKinds in the configuration" if _is_queued(body) else ""
        findings.error("kind", f"Gangyard does not read {name} of {api_version}{advice}")
    elif kind:
        findings.error(
            "apiVersion", f"must be {' or '.join(kind.api_versions)}, not {quoted(api_version)}"
        )
    return None


def _is_namesake(api_version: str, name: str) -> bool:
    """Another project's kind, such as RabbitMQ's Queue, and not ours with a slip in its group."""
    group = group_of(api_version)
    if name not in KINDS or "." not in group or group in _GROUPS or concerns_scheduling(group):
        return False
    return not (re.search("kueue|volcano", group) or closest(group, _GROUPS, 0.8))


def is_unread_config_map(body: Json) -> bool:
    return body.get("kind") == "ConfigMap" and ref_of(body).name != cards.DEVICE_CONFIG


def _is_queued(body: Json) -> bool:
    """Not for a core kind, such as a Service that only shares its job's labels."""
    match body:
        case {"metadata": {"labels": dict(labels)}}:
            return QUEUE_LABEL in labels and body["apiVersion"] != "v1"
    return False


def read_object(
    kind: Kind, body: Json, defaults: Defaults, findings: Findings
) -> tuple[Json, Translated | None]:
    """The body without its nulls, and its value. The value counts only if there are no errors."""
    name, job_kind = kind.id, job_kind_of(body, defaults)
    shape_type = job_kind.shape if job_kind else _SHAPES[name]
    old_shape = _V1BETA1_SHAPES.get(name) if body["apiVersion"] == V1BETA1 else None
    if findings.strict or old_shape:
        body = conform(body, old_shape or shape_type, findings)
    current = body
    if old_shape:
        if findings.errors and shaped(body, old_shape, findings) is None:
            return body, None
        current = upgrade(body, findings)
    shape = shaped(current, shape_type, findings)
    if shape is None:
        return body, None
    check_metadata(shape.metadata, kind, bool(job_kind) or name in SUBMITTED_KINDS, findings)
    if name != "Pod":  # It is read as its own template.
        warn_of_idle_marks(shape.metadata, "metadata", findings)
    if name in _GATHERED:
        return body, Work()
    if job_kind:
        return body, read_job(job_kind, shape, body, defaults, findings)
    if isinstance(shape, workloads.WorkloadShape):
        return body, workloads.read_workload(shape, defaults, findings)
    place = JOB_ITSELF if name in GROUP_SHAPES else _PLACES.get(name, ELSEWHERE)
    check_annotations(shape.metadata.annotations, place, "metadata.annotations", findings)
    if name in RUNTIME_KINDS:
        return body, read_runtime(name, shape, body)
    return body, _READERS[name][1](shape, findings)
