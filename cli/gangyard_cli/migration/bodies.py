"""The parts of an object's JSON that every step of a migration looks at."""

from gangyard.kube.objects import Json
from gangyard.manifests.paths import read


def uid_of(body: Json) -> str:
    return str(body["metadata"]["uid"])


def labels_of(body: Json) -> dict[str, str]:
    return read(body, ("metadata", "labels")) or {}


def annotations_of(body: Json) -> dict[str, str]:
    return read(body, ("metadata", "annotations")) or {}


def has_gate(pod: Json, name: str) -> bool:
    return any(each.get("name") == name for each in read(pod, ("spec", "schedulingGates")) or ())
