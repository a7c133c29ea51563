"""From single pods to pod sets: which pods are alike, and the template that stands for them."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gangyard.manifests.annotations import PREFIX
from gangyard.manifests.exclusive import EXCLUSIVE_ANNOTATION
from gangyard.manifests.kinds import Json
from gangyard.manifests.metadata import AFFINITY_ANNOTATION, INTERRUPTIBLE_ANNOTATION
from gangyard.manifests.paths import Path, read, spell_path, written
from gangyard.manifests.pod_rules import PACKING_ANNOTATION
from gangyard.manifests.topology_requests import OFFSET_ANNOTATION, TOPOLOGY_ANNOTATIONS
from gangyard.manifests.tpu.keys import SLICE_TOPOLOGY_ANNOTATION
from gangyard.manifests.work import SIMULATION_ANNOTATIONS

ROLE_ANNOTATION = "kueue.x-k8s.io/role-hash"

_HASH_LENGTH = 8
_TOKEN_VOLUME = "kube-api-access-"  # The API server adds one to each pod, with a random suffix.
_OF_ONE_POD = ("nodeName", "schedulingGates", "hostname", "subdomain", "ephemeralContainers")
_CONTAINERS = ("initContainers", "containers")
_SHAPING_FIELDS = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "hostNetwork"),
    *("runtimeClassName", "priorityClassName", "overhead", "resources", "resourceClaims"),
)
_SELECTING_FIELDS = ("affinity", "topologySpreadConstraints")
_EXPRESSIONS = ("labelSelector", "matchExpressions")
_SHAPING_ANNOTATIONS = (
    *TOPOLOGY_ANNOTATIONS,
    *(PACKING_ANNOTATION, EXCLUSIVE_ANNOTATION, SLICE_TOPOLOGY_ANNOTATION),
)
# A pod is its own job and its own template, and each of our annotations counts for one of the two.
_OF_THE_JOB = (AFFINITY_ANNOTATION, *SIMULATION_ANNOTATIONS)
_NOT_OF_THE_TEMPLATE = (
    *_OF_THE_JOB,
    *(PREFIX + name for name in ("started", "reservation", "pod-set", "pinned-node", "numa-zones")),
    *(PREFIX + name for name in ("gang", "placed", "checkpoint-time", "checkpoint-by")),
    PREFIX + "checkpoint-seen",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_TEMPLATE_PREFIXES = (PREFIX, "kueue.x-k8s.io/podset-", OFFSET_ANNOTATION)


def job_annotations(of_pod: dict[str, str]) -> dict[str, str]:
    return {
        key: text
        for key, text in of_pod.items()
        if key in (*_OF_THE_JOB, INTERRUPTIBLE_ANNOTATION) or not key.startswith(_TEMPLATE_PREFIXES)
    }


def template_of(pod: Json) -> Json:
    spec = {key: value for key, value in pod["spec"].items() if key not in _OF_ONE_POD}
    tokens = {
        each["name"]
        for each in spec.get("volumes", ())
        if each.get("name", "").startswith(_TOKEN_VOLUME)
    }
    annotations = pod["metadata"].get("annotations", {})
    metadata = {
        "labels": pod["metadata"].get("labels", {}),
        "annotations": {
            k: text for k, text in annotations.items() if k not in _NOT_OF_THE_TEMPLATE
        },
    }
    return without_volumes({"metadata": metadata, "spec": spec}, tokens)


def without_volumes(template: Json, names: set[str]) -> Json:
    if not names:
        return template

    def without(holder: Json, *fields: str) -> Json:
        return holder | {
            field: [each for each in holder[field] if each.get("name") not in names]
            for field in fields
            if field in holder
        }

    spec = without(template["spec"], "volumes")
    for group in spec.keys() & _CONTAINERS:
        spec[group] = [without(each, "volumeMounts", "volumeDevices") for each in spec[group]]
    return template | {"spec": spec}


def editable_shape(pod: Json) -> Json:
    """The parts of its role that Kubernetes lets users change while it runs, by their paths."""
    values = ((spell_path(path), read(pod, path)) for path in _editable_paths(pod))
    return {field: value for field, value in values if value is not None}


def with_shape(pod: Json, editable: Json) -> Json:
    """Takes back what was changed since `editable_shape`."""
    for path in _editable_paths(pod):
        if (value := editable.get(spell_path(path))) != read(pod, path):
            pod = written(pod, path, value)
    return pod


def _editable_paths(pod: Json) -> Iterator[Path]:
    yield from (("spec", "tolerations"), ("spec", "resources"))
    for group in _CONTAINERS:
        for index in range(len(pod["spec"].get(group, ()))):
            yield "spec", group, index, "resources"
    for key in (*_SHAPING_ANNOTATIONS, ROLE_ANNOTATION):
        yield "metadata", "annotations", key


def shape_hash(template: Json) -> str:
    """Equal for templates whose pods could succeed each other on a node, whatever they run."""
    spec = template.get("spec") or {}
    rules = {field: _unmerged(spec[field]) for field in _SELECTING_FIELDS if field in spec}
    return _digest(template | {"spec": spec | rules})


def _unmerged(rules: Any) -> Any:
    """The API server writes a pod's own labels, such as its revision, into these selectors."""
    if isinstance(rules, list):
        return list(map(_unmerged, rules))
    if not isinstance(rules, dict):
        return rules
    keys = [*(rules.get("matchLabelKeys") or ()), *(rules.get("mismatchLabelKeys") or ())]
    if keys and (expressions := read(rules, _EXPRESSIONS)):
        own = [each for each in expressions if read(each, ("key",)) not in keys]
        return written(rules, _EXPRESSIONS, own or None)
    return {field: _unmerged(each) for field, each in rules.items()}


def _digest(template: Json) -> str:
    spec = template.get("spec") or {}
    annotations = (template.get("metadata") or {}).get("annotations") or {}
    shape = (
        {field: spec[field] for field in _SHAPING_FIELDS if spec.get(field)},
        [list(map(_container_shape, spec.get(group) or ())) for group in _CONTAINERS],
        {key: annotations[key] for key in _SHAPING_ANNOTATIONS if key in annotations},
    )
    return hashlib.sha256(msgspec.json.encode(shape, order="sorted")).hexdigest()[:_HASH_LENGTH]


def _container_shape(container: Json) -> object:
    resources = {side: each for side, each in (container.get("resources") or {}).items() if each}
    ports = [
        (port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP", ""))
        for port in container.get("ports") or ()
        if port.get("hostPort")
    ]
    return resources, ports, container.get("restartPolicy")


def role_of(template: Json) -> str:
    """Pods whose `matchLabelKeys` select different neighbours can't share a template."""
    given: str = template["metadata"]["annotations"].get(ROLE_ANNOTATION, "")
    return given.lower() or _digest(template)


def common_template(templates: Sequence[Json]) -> Json:
    """The first, less the labels and volume claims that are not those of all."""
    first = templates[0]
    labels, claims = first["metadata"]["labels"].items(), _claims(first)
    shared = set(claims)
    for other in templates[1:]:
        labels &= other["metadata"]["labels"].items()
        if shared:
            shared &= _claims(other)
    metadata = first["metadata"] | {"labels": dict(sorted(labels))}
    return without_volumes(first | {"metadata": metadata}, {name for name, _ in claims - shared})


def _claims(template: Json) -> set[tuple[str, str]]:
    return {
        (each.get("name", ""), claim.get("claimName", ""))
        for each in template["spec"].get("volumes", ())
        if (claim := each.get("persistentVolumeClaim"))
    }


def annotated(template: Json, annotations: dict[str, str]) -> Json:
    metadata = template.get("metadata") or {}
    merged = (metadata.get("annotations") or {}) | annotations
    return template | {"metadata": metadata | {"annotations": merged}}
