"""Volcano's Queue and NamespaceQueue, and the rules that need no other queue."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import VOLCANO_V1BETA1, Json, ObjectRef
from gangyard.manifests.metadata import Object
from gangyard.manifests.names import NAME, SHORT_NAME
from gangyard.manifests.quantities import Quantity, read_resources
from gangyard.manifests.shapes import Count, Shape
from gangyard.manifests.templates import REQUIRED
from gangyard.manifests.timing import (
    QUEUEING_ANNOTATION,
    annotation_field,
    read_queueing,
    read_timing,
)
from gangyard.manifests.volcano.queue_names import DEFAULT, ROOT
from gangyard.model.queues import Queueing, SharedQueue
from gangyard.model.reports import Counts
from gangyard.model.resources import format_amount

QUEUE, NAMESPACE_QUEUE = SHARED_QUEUE_KINDS = ("Queue", "NamespaceQueue")

HIERARCHY_ANNOTATION = "volcano.sh/hierarchy"
WEIGHTS_ANNOTATION = "volcano.sh/hierarchy-weights"
NAMESPACES_ANNOTATION = "gangyard.dev/namespaces"
CLOSED_BY_PARENT_ANNOTATION = "volcano.sh/closed-by-parent"

OPEN, CLOSING, CLOSED = "Open", "Closing", "Closed"
EVERY_NAMESPACE = "*"
CLUSTER_PREFIX = "cluster/"
MAX_WEIGHT = 65535

DEFAULT_SHARED_QUEUE = SharedQueue(DEFAULT, allowed_namespaces=(EVERY_NAMESPACE,))
BUILT_IN_QUEUES = (DEFAULT_SHARED_QUEUE,)  # The core has the root of itself.

_STATES = (OPEN, CLOSING, CLOSED, "Unknown")
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{0,9})?|\.[0-9]{1,9}")


class _Guarantee(Shape):
    resource: dict[str, Quantity] = {}


class _Spec(Shape):
    parent: str = ""
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: _Guarantee = msgspec.field(default_factory=_Guarantee)
    reclaimable: bool = True
    priority: Count = 0
    dequeue_strategy: Literal["traverse", "fifo"] = "traverse"


class _QueueSpec(_Spec):
    unread = "type"

    weight: Annotated[int, msgspec.Meta(ge=1, le=MAX_WEIGHT)] = 1
    allowed_namespaces: list[str] | None = None
    affinity: dict[str, dict[str, Any]] = {}
    extend_clusters: list[Any] = []


class QueueShape(Object):
    spec: _QueueSpec = msgspec.field(default_factory=_QueueSpec)
    status: dict[str, Any] = {}


class NamespaceQueueShape(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: dict[str, Any] = {}


def built_in_bodies() -> list[Json]:
    specs = {ROOT: {}, DEFAULT: {"parent": ROOT, "allowedNamespaces": [EVERY_NAMESPACE]}}
    return [
        {
            "apiVersion": VOLCANO_V1BETA1,
            "kind": QUEUE,
            "metadata": {"name": name},
            "spec": spec | {"weight": 1, "reclaimable": name != ROOT},
        }
        for name, spec in specs.items()
    ]


def ref_of_key(key: str) -> ObjectRef:
    namespace, _, name = key.rpartition("/")
    return ObjectRef(NAMESPACE_QUEUE if namespace else QUEUE, namespace, name)


def key_of_ref(ref: ObjectRef) -> str:
    return f"{ref.namespace}/{ref.name}" if ref.namespace else ref.name


def read_queue(shape: QueueShape, findings: Findings) -> SharedQueue:
    name, spec = shape.metadata.name, shape.spec
    parent = "" if spec.parent == ROOT else spec.parent
    if parent:
        NAME.check(parent, "spec.parent", findings)
    queue = replace(
        _read_common(shape, "", parent, findings),
        weight=spec.weight,
        lineage=_read_lineage(shape.metadata.annotations, parent, findings),
        allowed_namespaces=_read_allowed(name, spec.allowed_namespaces, findings),
        only_for=_read_only_for(shape.metadata.annotations, findings),
    )
    _check_unsupported(spec, findings)
    if name != ROOT:
        return queue
    if parent:
        findings.broken_rule("spec.parent", "the root can't have a parent")
    if queue.capability or queue.deserved or queue.guarantee or queue.closed:
        findings.warn("spec", "is ignored: the root is always open, and has all nodes")
    if queue.queueing is Queueing.BACKFILL:
        cause = "is ignored: the root runs no work; annotate the queues that do"
        findings.warn(annotation_field(QUEUEING_ANNOTATION), cause)
    return SharedQueue(ROOT, timing=queue.timing)


def read_namespace_queue(shape: NamespaceQueueShape, findings: Findings) -> SharedQueue:
    namespace = shape.metadata.namespace_or_default
    try:
        parent = _tenant_parent(shape.spec.parent, namespace)
    except InvalidInputError as error:
        findings.error("spec.parent", str(error))
        parent = DEFAULT
    return _read_common(shape, namespace, parent, findings)


def unreadable_queue(ref: ObjectRef, body: Json, last: SharedQueue | None, why: str) -> SharedQueue:
    """It admits nothing, but what runs in it must still count in the queues above it."""
    if last is None:
        parent = body.get("spec", {}).get("parent", "")
        last = SharedQueue(ref.name, ref.namespace)
        if ref.namespace:
            with suppress(InvalidInputError):
                last = replace(last, parent=_tenant_parent(parent, ref.namespace))
        elif parent != ROOT and "/" not in parent:
            last = replace(last, parent=parent)
    return replace(last, fault=why, closed=is_closed_itself(body))


def refuse_strays(ref: ObjectRef, body: Json) -> None:
    """A stored object's unknown fields are ignored, but these were meant to be its limits."""
    for key in body.get("spec", {}):
        if "/" in key or key in ("cpu", "memory", "pods", "resource"):
            raise InvalidInputError(
                f"{ref}: spec: {quoted(key)} can't stand directly under spec; check the indentation"
            )


def queue_state(closed: bool, counts: Counts) -> str:
    return (CLOSING if counts.reserving else CLOSED) if closed else OPEN


def is_closed_itself(body: Json) -> bool:
    return _is_closed(body.get("status", {}), body["metadata"].get("annotations", {}))


def _is_closed(status: Json, annotations: dict[str, str]) -> bool:
    by_parent = annotations.get(CLOSED_BY_PARENT_ANNOTATION) == "true"
    return status.get("state") in (CLOSING, CLOSED) and not by_parent


def _tenant_parent(spelling: str, namespace: str) -> str:
    name = spelling.removeprefix(CLUSTER_PREFIX)
    if not spelling:
        return DEFAULT
    if not NAME.pattern.fullmatch(name):
        raise InvalidInputError(
            f"{quoted(spelling)} names no parent: write {CLUSTER_PREFIX}NAME for a Queue, or NAME "
            "for a NamespaceQueue of the same namespace"
        )
    if name == spelling:
        return f"{namespace}/{name}"
    if name == ROOT:
        raise InvalidInputError("the root can't be the parent of a NamespaceQueue")
    return name


def _read_common(
    shape: QueueShape | NamespaceQueueShape, namespace: str, parent: str, findings: Findings
) -> SharedQueue:
    spec, annotations = shape.spec, shape.metadata.annotations
    strategy = Queueing.STRICT if spec.dequeue_strategy == "fifo" else Queueing.BEST_EFFORT
    if (state := shape.status.get("state") or OPEN) not in _STATES:
        findings.error("status.state", f"must be {OPEN} or {CLOSED}, not {quoted(state)}")
    queue = SharedQueue(
        name=shape.metadata.name,
        namespace=namespace,
        parent=parent,
        deserved=read_resources(spec.deserved, "spec.deserved", findings),
        guarantee=read_resources(spec.guarantee.resource, "spec.guarantee.resource", findings),
        capability=read_resources(spec.capability, "spec.capability", findings),
        reclaimable=spec.reclaimable,
        priority=spec.priority,
        queueing=read_queueing(annotations, strategy, findings),
        closed=_is_closed(shape.status, annotations),
        timing=read_timing(annotations, findings),
    )
    if parent and parent == queue.key:
        findings.broken_rule("spec.parent", "a queue can't be its own parent")
    if not findings.errors:
        _check_order(queue, findings)
    return queue


def _check_order(queue: SharedQueue, findings: Findings) -> None:
    for field, lower, title, upper in (
        ("guarantee.resource", queue.guarantee, "deserved", queue.deserved),
        ("guarantee.resource", queue.guarantee, "capability", queue.capability),
        ("deserved", queue.deserved, "capability", queue.capability),
    ):
        for resource, amount in lower.items():
            if amount > upper.get(resource, amount):
                findings.broken_rule(
                    f"spec.{field}[{resource}]",
                    f"{format_amount(resource, amount)} is more than the queue's {title} of "
                    f"{format_amount(resource, upper[resource])}",
                )


def _read_allowed(name: str, listed: list[str] | None, findings: Findings) -> tuple[str, ...]:
    if listed is None:
        return (EVERY_NAMESPACE,) if name == DEFAULT else ()
    for index, namespace in enumerate(listed):
        field = f"spec.allowedNamespaces[{index}]"
        if namespace != EVERY_NAMESPACE:
            SHORT_NAME.check(namespace, field, findings)
        elif len(listed) > 1:
            findings.broken_rule(field, "'*' allows every namespace, so it must stand alone")
    return tuple(listed)


def _read_only_for(annotations: dict[str, str], findings: Findings) -> tuple[str, ...]:
    if (text := annotations.get(NAMESPACES_ANNOTATION)) is None:
        return ()
    field = annotation_field(NAMESPACES_ANNOTATION)
    # An empty annotation gives one empty name, which is refused and matches no namespace.
    namespaces = tuple(text.replace(",", " ").split()) or ("",)
    for namespace in namespaces:
        SHORT_NAME.check(namespace, field, findings)
    return namespaces


def _read_lineage(
    annotations: dict[str, str], parent: str, findings: Findings
) -> tuple[tuple[str, int], ...]:
    path, numbers = (annotations.get(key, "") for key in (HIERARCHY_ANNOTATION, WEIGHTS_ANNOTATION))
    if not (path or numbers):
        return ()
    path_field = f"metadata.annotations[{HIERARCHY_ANNOTATION}]"
    names, weights = ([part.strip() for part in text.split("/")] for text in (path, numbers))
    if not all(names):
        findings.error(path_field, f"must be a path such as root/eng/prod, not {quoted(path)}")
        return ()
    field = f"metadata.annotations[{WEIGHTS_ANNOTATION}]"
    if len(names) != len(weights) or not all(_NUMBER.fullmatch(w) and float(w) for w in weights):
        findings.error(
            field,
            f"must have a number above 0 for each of the {len(names)} parts of {quoted(path)}, "
            f"with '/' between them, not {quoted(numbers)}",
        )
        return ()
    if parent:
        findings.warn(path_field, "is ignored, because the queue has a spec.parent")
        return ()
    whole = [max(1, round(float(weight))) for weight in weights]
    if whole != list(map(float, weights)):
        findings.warn(field, f"weights are whole, so these count as {'/'.join(map(str, whole))}")
    return tuple(zip(names, whole, strict=True))[names[0] == ROOT :]


def _check_unsupported(spec: _QueueSpec, findings: Findings) -> None:
    for name, terms in spec.affinity.items():
        if terms.get(REQUIRED):
            findings.error(
                f"spec.affinity.{name}.{REQUIRED}",
                "Gangyard can't keep a queue to node groups; give its pods a node affinity on the "
                "label volcano.sh/nodegroup-name, or use a ClusterQueue with a flavor",
            )
        elif any(terms.values()):
            findings.warn(f"spec.affinity.{name}", "a preference for node groups is ignored")
    if spec.extend_clusters:
        findings.warn("spec.extendClusters", "is ignored: work runs in this cluster only")
