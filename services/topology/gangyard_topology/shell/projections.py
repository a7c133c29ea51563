"""The fields that the service keeps of a cluster's objects.

They leave out all that a heartbeat changes, so a heartbeat compares equal. Large parts stay JSON
text, which is compact, and which the manifests' readers judge.
"""

import msgspec

from gangyard.manifests import Json
from gangyard.manifests.cards import REGISTER_ANNOTATION, UNHEALTHY_ANNOTATION
from gangyard.manifests.shared_strings import with_shared_strings
from gangyard.manifests.zones import FINGERPRINT_ANNOTATION

CLOSED_WITH_ANNOTATION = "gangyard.dev/closed-with"

_NULL = msgspec.Raw(b"null")


class _Annotations(msgspec.Struct, frozen=True, omit_defaults=True):
    register: str | None = msgspec.field(default=None, name=REGISTER_ANNOTATION)
    unhealthy: str | None = msgspec.field(default=None, name=UNHEALTHY_ANNOTATION)
    fingerprint: str | None = msgspec.field(default=None, name=FINGERPRINT_ANNOTATION)
    closed_with: str | None = msgspec.field(default=None, name=CLOSED_WITH_ANNOTATION)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str = ""
    creation_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: _Annotations = _Annotations()

    def __post_init__(self) -> None:
        self.labels = with_shared_strings(self.labels)


class Projection(msgspec.Struct, rename="camel", omit_defaults=True):
    metadata: _Metadata

    def __post_init__(self) -> None:
        # A Raw is a view, which would keep the whole page or event that it was read from.
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), msgspec.Raw):
                setattr(self, name, value.copy())

    def body(self) -> Json:
        return msgspec.json.decode(msgspec.json.encode(self), type=Json)


class _NodeSpec(msgspec.Struct):
    taints: list[Json] = []
    unschedulable: bool = False


class _Condition(msgspec.Struct):
    type: str
    status: str


class _NodeStatus(msgspec.Struct):
    allocatable: dict[str, str] = {}
    capacity: dict[str, str] = {}
    conditions: list[_Condition] | None = None

    def __post_init__(self) -> None:
        self.allocatable = with_shared_strings(self.allocatable)
        self.capacity = with_shared_strings(self.capacity)


class Node(Projection):
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class Spec(Projection):
    spec: msgspec.Raw = _NULL


class ResourceTopology(Projection):
    topology_policies: msgspec.Raw = _NULL
    attributes: msgspec.Raw = _NULL
    zones: msgspec.Raw = _NULL


class ConfigMap(Projection):
    data: dict[str, str] = {}
