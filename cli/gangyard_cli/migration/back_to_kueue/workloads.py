"""A Workload's spec and metadata. Kueue stops a job whose Workload is not what it would make."""

from gangyard.kube.conditions import Conditions
from gangyard.kube.labels import GANG_ANNOTATION, IN_USE_FINALIZER, OWNER_ANNOTATION, ROUTE_LABEL
from gangyard.kube.objects import Json
from gangyard.manifests.annotations import PREFIX
from gangyard.manifests.kueue_groups import IS_GROUP_ANNOTATION
from gangyard.manifests.metadata import (
    ELASTIC_ANNOTATION,
    JOB_LABELS_ANNOTATION,
    VOLCANO_QUEUE_ANNOTATION,
)
from gangyard.manifests.paths import read, written
from gangyard.model.labels import JOB_UID_LABEL, POD_OWNERS_LABEL
from gangyard_admission.shell.kubernetes.pods.identity import POD, POD_GROUP, REPLICA_INDEX
from gangyard_cli.migration.bodies import annotations_of, labels_of

SETS = ("StatefulSet", "LeaderWorkerSet")
GROUPS = (POD_GROUP, *SETS)

_CONTAINERS = ("initContainers", "containers")


def gang_of(body: Json) -> tuple[str, str]:
    """Its kind and name; empty for the Workload of a job."""
    kind, _, name = annotations_of(body).get(GANG_ANNOTATION, "").partition("/")
    return kind, name


def is_due(body: Json) -> bool:
    """Not one of a gRPC client or of Volcano's kinds, which Kueue has no controller for."""
    annotations, (kind, _) = annotations_of(body), gang_of(body)
    if OWNER_ANNOTATION in annotations or kind not in ("", POD, *GROUPS):
        return False
    if VOLCANO_QUEUE_ANNOTATION in annotations and not body["spec"].get("queueName"):
        return False
    is_ownerless = not (kind or body["metadata"].get("ownerReferences"))
    if is_ownerless and JOB_UID_LABEL in labels_of(body):
        return False  # A Volcano Job's, in a LocalQueue.
    return _is_a_jobs(body) or any(name.startswith(PREFIX) for name in Conditions.of(body))


def changes(body: Json, pod: Json | None) -> Json:
    """A merge patch. `pod` is the one that it stands for, if that is queued by itself."""
    metadata, (kind, name) = body["metadata"], gang_of(body)
    if not _is_a_jobs(body):
        return {}
    annotations: Json = {key: None for key in annotations_of(body) if key.startswith(PREFIX)}
    marks: Json = {"annotations": annotations, "labels": {POD_OWNERS_LABEL: None}}
    if Conditions.of(body).holds("Finished"):
        return {"metadata": marks}
    if "deletionTimestamp" not in metadata:
        marks["finalizers"] = list(
            dict.fromkeys((*metadata.get("finalizers", ()), IN_USE_FINALIZER))
        )
    if kind in GROUPS:
        annotations[IS_GROUP_ANNOTATION] = "true"
    if kind in SETS:  # Kueue's pods take no Workload that another object controls.
        marks["ownerReferences"] = [
            {field: each[field] for field in ("apiVersion", "kind", "name", "uid")}
            for each in metadata.get("ownerReferences", ())
        ]
    if kind == "LeaderWorkerSet":
        annotations[REPLICA_INDEX] = name.rpartition("-")[2]
    pod_sets = [_pod_set(body, each, pod) for each in body["spec"]["podSets"]]
    return {"metadata": marks, "spec": {"podSets": in_kueues_order(body, pod_sets)}}


def in_kueues_order(body: Json, parts: list[Json]) -> list[Json]:
    """It compares a group's sets, and pairs them with their assignments, by position."""
    return sorted(parts, key=lambda each: each["name"]) if gang_of(body)[0] in GROUPS else parts


def elastic_sets(body: Json) -> list[str]:
    return annotations_of(body).get(ELASTIC_ANNOTATION, "").split(",")


def _is_a_jobs(body: Json) -> bool:
    """Any other is as its own controller wrote it."""
    return not annotations_of(body).keys().isdisjoint((JOB_LABELS_ANNOTATION, GANG_ANNOTATION))


def _pod_set(body: Json, pod_set: Json, pod: Json | None) -> Json:
    if pod_set["name"] in elastic_sets(body):
        # On a deferred flavor, its job has been lowered to what it was granted.
        parts = read(body, ("status", "admission", "podSetAssignments")) or ()
        granted = next((e.get("count") for e in parts if e["name"] == pod_set["name"]), None)
        pod_set = written(pod_set, ("minCount",), None) | {"count": granted or pod_set["count"]}
    template = pod_set["template"]
    if read(template, route := ("metadata", "labels", ROUTE_LABEL)):
        template = written(template, route, None)
    # Ours lacks the mount of the service account's token.
    for field in (*_CONTAINERS, "volumes", "tolerations") if pod else ():
        template = written(template, ("spec", field), read(pod, ("spec", field)))
    for field in _CONTAINERS:
        if containers := read(template, ("spec", field)):
            template = written(template, ("spec", field), list(map(_with_unique_env, containers)))
    return pod_set | {"template": template}


def _with_unique_env(container: Json) -> Json:
    """Kueue keeps a repeated variable's last value, in its first place."""
    variables = {each["name"]: each for each in container.get("env", ())}
    return container | {"env": list(variables.values())} if variables else container
