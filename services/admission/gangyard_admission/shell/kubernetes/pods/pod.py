"""A pod as admission keeps it. Its spec stays encoded until something is made from it."""

from functools import cached_property

import msgspec

from gangyard.kube.events import Subject
from gangyard.kube.labels import PIN_ANNOTATION, STARTED_ANNOTATION
from gangyard.manifests import Json, pod_requests
from gangyard.manifests.paths import read, written
from gangyard.manifests.roles import role_of, template_of, with_shape
from gangyard.manifests.templates import REQUIRED
from gangyard.model.resources import Resources
from gangyard_admission.shell.kubernetes.collection import Key, Metadata, controller_of
from gangyard_admission.shell.kubernetes.jobs.mark import original, read_mark

_NODE_AFFINITY = ("spec", "affinity", "nodeAffinity", REQUIRED)


class Condition(msgspec.Struct, gc=False):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class ContainerStatus(msgspec.Struct, rename="camel", gc=False):
    name: str
    restart_count: int = 0
    state: Json = {}


class Status(msgspec.Struct, rename="camel", gc=False):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: list[Condition] = []
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []


class _Route(msgspec.Struct, rename="camel", gc=False):
    node_name: str = ""
    scheduler_name: str = ""
    node_selector: dict[str, str] = {}
    scheduling_gates: list[dict[str, str]] = []


class Pod(msgspec.Struct, dict=True, eq=False):
    metadata: Metadata
    spec: msgspec.Raw
    status: Status = msgspec.field(default_factory=Status)

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def subject(self) -> Subject:
        return Subject("v1", "Pod", *self.key, self.metadata.uid)

    @cached_property
    def controller(self) -> Json | None:
        return controller_of({"ownerReferences": self.metadata.owner_references})

    @cached_property
    def _route(self) -> _Route:
        return msgspec.json.decode(self.spec, type=_Route)

    @property
    def node(self) -> str:
        return self._route.node_name

    @property
    def scheduler(self) -> str:
        return self._route.scheduler_name

    @property
    def node_selector(self) -> dict[str, str]:
        return self._route.node_selector

    @property
    def gates(self) -> list[str]:
        return [gate["name"] for gate in self._route.scheduling_gates]

    def holds(self, condition: str) -> bool:
        return any(c.type == condition and c.status == "True" for c in self.status.conditions)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def succeeded(self) -> bool:
        """A pod that is evicted may well exit with 0, and has not done its work."""
        return self.status.phase == "Succeeded" and not self.holds("DisruptionTarget")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def active(self) -> bool:
        return not (self.finished or self.terminating)

    @property
    def ready(self) -> bool:
        return self.active and self.holds("Ready")

    @cached_property
    def reservation(self) -> str:
        """The one that it was started under, also with a deferred flavor."""
        mark = read_mark({"metadata": {"annotations": self.metadata.annotations}})
        return mark.reservation if mark else ""

    @property
    def started(self) -> bool:
        return bool(self.reservation or self.node)

    @property
    def inherited(self) -> bool:
        """It was running before Gangyard came."""
        return bool(self.node) and STARTED_ANNOTATION not in self.metadata.annotations

    def body(self) -> Json:
        """Without its status."""
        metadata = {k: v for k, v in msgspec.to_builtins(self.metadata).items() if v is not None}
        spec = msgspec.json.decode(self.spec)
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    @property
    def template(self) -> Json:
        return template_of(as_admitted(self.body()))

    @cached_property
    def role(self) -> str:
        return role_of(self.template)

    @property
    def requests(self) -> Resources:
        return pod_requests(msgspec.json.decode(self.spec))


def as_admitted(body: Json) -> Json:
    """Also without its user's edits since it started, which would make it ask for a new grant."""
    mark, plain = read_mark(body), as_created(body)
    return plain if mark is None or mark.shape is None else with_shape(plain, mark.shape)


def as_created(body: Json) -> Json:
    """Without what admission and placement have added."""
    return original(_unpinned(body))


def _unpinned(body: Json) -> Json:
    """Placement appends the node's name to each term, or makes a term of it."""
    if PIN_ANNOTATION not in body["metadata"].get("annotations", {}):
        return body
    body = written(body, ("metadata", "annotations", PIN_ANNOTATION), None)
    terms = [
        written(term, ("matchFields",), term.get("matchFields", [])[:-1] or None)
        for term in read(body, (*_NODE_AFFINITY, "nodeSelectorTerms")) or ()
    ]
    required = {"nodeSelectorTerms": terms} if any(terms) else None
    free: Json = written(body, _NODE_AFFINITY, required)
    for path in (_NODE_AFFINITY[:-1], _NODE_AFFINITY[:-2]):
        free = written(free, path, read(free, path) or None)
    return free
