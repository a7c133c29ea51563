"""The Workload that a gang should have, and how the one that it has differs."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from gangyard.kube.labels import GANG_ANNOTATION
from gangyard.manifests import Defaults, Json, Kind
from gangyard.manifests.defaults import WORKLOAD_CLASS
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.building import build_workload
from gangyard.manifests.jobs.interface import JobPodSet, JobPolicy, Named
from gangyard.manifests.kueue_groups import is_serving
from gangyard.manifests.metadata import (
    ELASTIC_ANNOTATION,
    INTERRUPTIBLE_ANNOTATION,
    JOB_LABELS_ANNOTATION,
    PREEMPTABLE_ANNOTATION,
    TIME_ANNOTATIONS,
    VOLCANO_QUEUE_ANNOTATION,
    Metadata,
)
from gangyard.manifests.paths import read
from gangyard.manifests.pod_owners import pod_deadline
from gangyard.manifests.roles import job_annotations, shape_hash
from gangyard.manifests.serving import PARENTS
from gangyard.model.labels import ANY_OWNER, JOB_UID_LABEL, POD_OWNERS_LABEL
from gangyard.model.settings import Settings
from gangyard_admission.shell.kubernetes.pods.identity import POD
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Plan
from gangyard_admission.shell.kubernetes.provisioning.requests import PARAMETER_PREFIX
from gangyard_admission.shell.kubernetes.workloads.stored import MAX_RUN_FIELD, StoredWorkload

# Comparing without the cluster's classes keeps the loss of one from troubling a running gang.
_NO_DEFAULTS = Defaults(partial=True)
_FOLLOWED = (
    *(ELASTIC_ANNOTATION, JOB_LABELS_ANNOTATION),
    *(VOLCANO_QUEUE_ANNOTATION, PREEMPTABLE_ANNOTATION),
    *TIME_ANNOTATIONS,
)
_INTERRUPTIBLE = ("metadata", "annotations", INTERRUPTIBLE_ANNOTATION)
_KEEPERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
# Their pods name the owner of the Workload, or are that owner. Kueue's users look up by the label.
_KEEP_JOB_UID = ("Pod", "StatefulSet", "LeaderWorkerSet")


def stored_pod_sets(stored: StoredWorkload) -> list[JobPodSet]:
    elastic = stored.elastic.split(",")
    return [
        JobPodSet(
            each["name"],
            each["template"],
            "",
            each.get("count", 1),
            "",
            min_count=each.get("minCount", 0 if each["name"] in elastic else None),
            rank_label=each.get("topologyRequest", {}).get("podIndexLabel", ""),
            elastic=each["name"] in elastic,
        )
        for each in stored.body()["spec"].get("podSets", ())
    ]


def wanted_workload(
    kind: str, gang: Gang, plan: Plan, defaults: Defaults, settings: Settings
) -> Json:
    """Raises InvalidInputError."""
    findings, owner = Findings(), plan.owner["metadata"]
    pod_sets = _steadied(plan.pod_sets or (), gang.pod_sets)
    api_version, owner_kind = plan.owner["apiVersion"], plan.owner["kind"]
    job = msgspec.convert(owner, Metadata)
    if owner_kind == "Pod":
        job.annotations = job_annotations(job.annotations)
        if any(read(each.template, _INTERRUPTIBLE) for each in pod_sets):
            # The stored template still has the annotation after the pod has lost it.
            job.annotations.setdefault(INTERRUPTIBLE_ANNOTATION, "false")
    body = build_workload(
        Kind(owner_kind, api_version, plural=""),
        job,
        pod_sets,
        defaults,
        findings,
        policy=JobPolicy(
            priority_class=Named(plan.priority_class, "spec.priorityClassName"),
            deadline_seconds=pod_deadline(plan.owner) if kind == POD else None,
            endless=owner_kind in PARENTS or is_serving(job.annotations) or _are_kept_up(gang),
        ),
        copied_keys=settings.copied_label_keys,
        name=plan.workload_name,
        owners=() if plan.outlive_owner else None,
    )
    findings.raise_errors()
    metadata, spec = body["metadata"], body["spec"]
    metadata["labels"] = metadata.get("labels", {}) | {POD_OWNERS_LABEL: ANY_OWNER}
    if owner_kind not in _KEEP_JOB_UID:
        metadata["labels"].pop(JOB_UID_LABEL, None)
    elif owner_kind != "LeaderWorkerSet":
        del metadata["labels"][POD_OWNERS_LABEL]
    labels = owner.get("labels", {})
    metadata["annotations"] = {
        **metadata.get("annotations", {}),
        **{k: v for k, v in owner.get("annotations", {}).items() if k.startswith(PARAMETER_PREFIX)},
        **plan.annotations,
        GANG_ANNOTATION: f"{kind}/{gang.name}",
        JOB_LABELS_ANNOTATION: msgspec.json.encode(labels, order="sorted").decode(),
    }
    if plan.queue is not None:
        spec["queueName"] = plan.queue
    return body


def _are_kept_up(gang: Gang) -> bool:
    return any((pod.controller or {}).get("kind") in _KEEPERS for pod in gang.pods)


def _steadied(wanted: Sequence[JobPodSet], stored: Sequence[JobPodSet]) -> list[JobPodSet]:
    """Pods come and go. While their shape stays, so does the template, or the gang would stop."""
    known = {each.name: each.template for each in stored}
    return [
        replace(each, template=template)
        if (template := known.get(each.name)) and shape_hash(template) == shape_hash(each.template)
        else each
        for each in wanted
    ]


def workload_patch(
    kind: str,
    gang: Gang,
    plan: Plan,
    stored: StoredWorkload,
    defaults: Defaults,
    settings: Settings,
) -> Json:
    """A merge patch, empty if none is needed. Raises InvalidInputError."""
    wanted = wanted_workload(kind, gang, plan, _NO_DEFAULTS, settings)
    new, old = wanted["spec"], stored.body()["spec"]
    spec = {}
    if new.get("queueName", "") != old.get("queueName", ""):
        spec["queueName"] = new.get("queueName")
    if _demand(new) != _demand(old):
        spec["podSets"] = new["podSets"]
    if not gang.holds_quota and new.get(MAX_RUN_FIELD) != old.get(MAX_RUN_FIELD):
        spec[MAX_RUN_FIELD] = new.get(MAX_RUN_FIELD)
    if _class_of(new) != _class_of(old):
        resolved = wanted_workload(kind, gang, plan, defaults, settings)["spec"]
        spec |= {field: resolved.get(field) for field in ("priority", "priorityClassRef")}
    asked = wanted["metadata"]["annotations"]
    annotations = {
        key: asked.get(key)
        for key in (*_FOLLOWED, *plan.annotations)
        if asked.get(key) != stored.metadata.annotations.get(key)
    }
    return ({"spec": spec} if spec else {}) | (
        {"metadata": {"annotations": annotations}} if annotations else {}
    )


def identity_patch(kind: str, gang: Gang, stored: StoredWorkload) -> Json:
    """For the metadata of a Workload that Kueue made. Empty once it has been applied."""
    metadata = stored.metadata
    if GANG_ANNOTATION in metadata.annotations:
        return {}
    patch: Json = {"annotations": {GANG_ANNOTATION: f"{kind}/{gang.name}"}}
    if kind not in (POD, "StatefulSet"):
        patch["labels"] = {POD_OWNERS_LABEL: ANY_OWNER}
    if kind != POD:  # It would be collected once its first pods have all been replaced.
        patch["ownerReferences"] = [e for e in metadata.owner_references if e["kind"] != POD]
    return patch


def _demand(spec: Json) -> object:
    return [
        (each["name"], each.get("count", 1), each.get("minCount"), shape_hash(each["template"]))
        for each in spec.get("podSets", ())
    ]


def _class_of(spec: Json) -> str:
    """A class named `default` is what a gang without the label gets."""
    ref = spec.get("priorityClassRef", {})
    return ref["name"] if ref.get("kind") == WORKLOAD_CLASS and ref["name"] != "default" else ""
