"""Marks the templates of Deployments, StatefulSets and LeaderWorkerSets, so their pods are held."""

from collections.abc import Callable

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import HELD_LABEL
from gangyard.manifests import Json, serving
from gangyard.manifests.metadata import (
    DEFAULT_QUEUE,
    INTERRUPTIBLE_ANNOTATION,
    PRIORITY_CLASS_LABEL,
)
from gangyard.manifests.paths import Path, read, written
from gangyard.manifests.pod_owners import PASSED_LABELS, validate_pod_owner
from gangyard.manifests.roles import shape_hash
from gangyard.manifests.topology_requests import OFFSET_ANNOTATION
from gangyard.manifests.tpu.shapes import MOST_SUB_BLOCKS
from gangyard.model.settings import TpuSettings
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.webhook.holding import json_changes
from gangyard_admission.shell.webhook.pods import QUEUE, QUEUE_FIELD
from gangyard_admission.shell.webhook.reviews import Approval

_STRATEGY = ("spec", "updateStrategy")
_PARENT = ("metadata", "annotations", serving.PARENT_ANNOTATION)
_FOR_OWN_PODS = (
    *(("metadata", "labels", key) for key in PASSED_LABELS),
    ("metadata", "annotations", INTERRUPTIBLE_ANNOTATION),
)
_MANAGED = ("metadata", "labels", HELD_LABEL)
# What Kueue's webhook adds to templates besides. A file lacks them, and their loss is a rollout.
_KUEUES_MARKS: dict[str, tuple[Path, ...]] = {
    "Deployment": (_MANAGED,),
    "StatefulSet": (),
    "LeaderWorkerSet": (
        ("metadata", "labels", PRIORITY_CLASS_LABEL),
        ("metadata", "annotations", "kueue.x-k8s.io/pod-group-serving"),
        ("metadata", "annotations", OFFSET_ANNOTATION),
    ),
}


class ServingReviewer:
    def __init__(
        self, ancestry: Ancestry, is_opted_in: Callable[[str], bool], tpu: TpuSettings
    ) -> None:
        self._ancestry, self._is_opted_in, self._tpu = ancestry, is_opted_in, tpu

    async def labelled(self, given: Json, old: Json | None) -> Approval:
        """For an object that has the queue label, or had it before this update."""
        if await self._is_a_part(old or given):
            return Approval()
        body, before = given, read(old, QUEUE)
        if before == DEFAULT_QUEUE and read(body, QUEUE) is None:
            body = written(body, QUEUE, before)  # We may have added it, so no file has it.
        if not read(body, QUEUE):
            raise InvalidInputError(f"{QUEUE_FIELD}: can't be empty or removed; name a LocalQueue")
        if old and read(body, QUEUE) != before and read(old, ("status", "readyReplicas")):
            raise InvalidInputError(
                f"{QUEUE_FIELD}: can be added or changed only while no replica is ready"
            )
        return _marked(given, body, old, self._tpu)

    async def unlabelled(self, given: Json, old: Json | None) -> Approval:
        """For a new object in a namespace that may have opted in."""
        if not self._is_opted_in(given["metadata"]["namespace"]) or await self._is_a_part(given):
            return Approval()
        paths = serving.template_paths(given)
        queue = next(filter(None, (read(given, (*path, *QUEUE)) for path in paths)), None)
        if queue or any(read(given, (*p, "spec", "schedulerName")) == "volcano" for p in paths):
            return Approval()
        return _marked(given, written(given, QUEUE, DEFAULT_QUEUE), None, self._tpu)

    async def _is_a_part(self, body: Json) -> bool:
        """A LeaderWorkerSet's own StatefulSets have its name in a label."""
        if body["kind"] == "StatefulSet" and read(
            body, ("metadata", "labels", f"{serving.LWS}/name")
        ):
            return True
        return await self._ancestry.of(body) is not None


def _marked(given: Json, body: Json, old: Json | None, tpu: TpuSettings) -> Approval:
    """The marks never change by themselves, so they cause no rollout."""
    kind = body["kind"]
    if old and _shapes(old) == _shapes(body):  # A limit that came later must not freeze it.
        tpu = replace(tpu, max_sub_blocks=MOST_SUB_BLOCKS)
    warnings = validate_pod_owner(body, tpu)
    # A Deployment's pods speak for themselves. For the others, the object's labels count.
    passed = _FOR_OWN_PODS if kind == "Deployment" else (QUEUE,)
    for path in serving.template_paths(body):
        body = written(body, (*path, *_PARENT), serving.PARENTS[kind])
        was_marked = old is not None and read(old, (*path, *_PARENT)) is not None
        for mark in _KUEUES_MARKS[kind] if was_marked else ():
            if read(body, (*path, *mark)) is None and (text := read(old, (*path, *mark))):
                body = written(body, (*path, *mark), text)
        if old is None and kind == "Deployment":  # Or Kueue would add it, on the way back.
            body = written(body, (*path, *_MANAGED), "true")
        for mark in passed:
            # Kueue passes on fewer.
            if was_marked and read(old, mark) == read(body, mark) and not read(old, (*path, *mark)):
                continue
            if read(body, mark) is not None or (old and read(old, mark)):
                body = written(body, (*path, *mark), read(body, mark))
    if old and kind == "StatefulSet" and serving.replicas_of(old):
        warnings += _check_reshaping(body, old)
        waits = (read(old, ("status", "readyReplicas")) or 0) < serving.replicas_of(old)
        if waits and read(body, _STRATEGY) == {"type": "RollingUpdate"}:
            # Without a partition, its controller replaces a deleted pod from the old template.
            body = written(body, (*_STRATEGY, "rollingUpdate", "partition"), 0)
    return Approval(json_changes(given, body), warnings, body)


def _shapes(body: Json) -> list[str]:
    return [shape_hash(read(body, path)) for path in serving.template_paths(body)]


def _check_reshaping(body: Json, old: Json) -> list[str]:
    if shape_hash(body["spec"]["template"]) == shape_hash(old["spec"]["template"]):
        return []
    if read(body, (*_STRATEGY, "rollingUpdate", "partition")):
        raise InvalidInputError(
            "spec.template: the pods of a queued StatefulSet are all alike, so their resources "
            "and constraints can't change in a partitioned update"
        )
    return ["spec.template: with other resources or constraints, all pods stop and queue again"]
