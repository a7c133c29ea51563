"""Writes a submission as a Workload, the durable record in Kubernetes."""

import msgspec

from gangyard.manifests.affinity import write_affinity
from gangyard.manifests.defaults import POD_CLASS, WORKLOAD_CLASS
from gangyard.manifests.kinds import V1BETA2, Json
from gangyard.manifests.metadata import (
    AFFINITY_ANNOTATION,
    ATTEMPT_ANNOTATION,
    ELASTIC_ANNOTATION,
    ENDLESS_ANNOTATION,
    INTERRUPTIBLE_ANNOTATION,
    LEASE_ANNOTATION,
    PINNED_ANNOTATION,
    PREEMPTABLE_ANNOTATION,
    SYNTHETIC_ANNOTATION,
    UNSUPPORTED_ANNOTATION,
    VOLCANO_QUEUE_ANNOTATION,
)
from gangyard.manifests.pod_rules.writing import write_pod_rules
from gangyard.manifests.recorded_anatomy import ANATOMY_ANNOTATION, write_recorded_anatomy
from gangyard.manifests.selectors import (
    write_requirements,
)
from gangyard.manifests.templates import REQUIRED
from gangyard.manifests.topology_requests import write_topology
from gangyard.manifests.versions import class_ref
from gangyard.manifests.volcano.queue_names import queue_spelling
from gangyard.model.resources import format_resources
from gangyard.model.selectors import NodeTerm, Toleration
from gangyard.model.workloads import PodSet, Submission


def workload_body(submission: Submission) -> Json:
    """A v1beta2 Workload that `translate_object` reads back as the submission.

    Kueue's schema wants a number beside a priority class. So resolve a submission without an
    explicit priority first: it reads back with `spec.priority` as its explicit one.
    """
    spec = submission.spec
    annotations = without_empty(
        {
            LEASE_ANNOTATION: spec.lease_seconds and str(spec.lease_seconds),
            UNSUPPORTED_ANNOTATION: spec.unsupported
            and msgspec.json.encode(spec.unsupported).decode(),
            AFFINITY_ANNOTATION: spec.affinity and write_affinity(spec.affinity),
            ELASTIC_ANNOTATION: ",".join(each.name for each in spec.pod_sets if each.spare),
            VOLCANO_QUEUE_ANNOTATION: queue_spelling(spec.shared_queue),
            PREEMPTABLE_ANNOTATION: "" if spec.preemptable else "false",
            ATTEMPT_ANNOTATION: spec.attempt_seconds and str(spec.attempt_seconds),
            INTERRUPTIBLE_ANNOTATION: "true" if spec.interruptible else "",
            ENDLESS_ANNOTATION: "true" if spec.endless else "",
        }
    )
    priority_class = None
    if spec.priority_class:
        priority_class = class_ref(WORKLOAD_CLASS, spec.priority_class)
    elif submission.pod_priority_class:
        priority_class = class_ref(POD_CLASS, submission.pod_priority_class)
    return {
        "apiVersion": V1BETA2,
        "kind": "Workload",
        "metadata": without_empty(
            {
                "name": submission.name,
                "namespace": submission.namespace,
                "labels": dict(submission.labels),
                "annotations": annotations,
            }
        ),
        "spec": without_empty(
            {
                "queueName": spec.queue,
                "priority": spec.priority if submission.priority is None else submission.priority,
                "priorityClassRef": priority_class,
                "active": spec.active,
                "maximumExecutionTimeSeconds": spec.max_run_seconds,
                "podSets": [
                    _pod_set(each, submission.pod_priority_class) for each in spec.pod_sets
                ],
            }
        ),
    }


def without_empty(fields: Json) -> Json:
    """Keeps 0 and false."""
    return {key: value for key, value in fields.items() if value or isinstance(value, int)}


def _pod_set(pod_set: PodSet, priority_class: str) -> Json:
    request, annotations = write_topology(pod_set)
    # The requests are final: no LimitRange may add to them when they are read back.
    annotations[SYNTHETIC_ANNOTATION] = "true"
    if pod_set.anatomy:
        annotations[ANATOMY_ANNOTATION] = write_recorded_anatomy(pod_set.anatomy)
    if pod_set.pinned:
        annotations[PINNED_ANNOTATION] = "true"
    terms = [_node_term(term) for term in pod_set.node_affinity]
    spec = {
        "containers": [
            {"name": "main", "resources": {"requests": format_resources(pod_set.requests)}}
        ],
        "nodeSelector": dict(pod_set.node_selector),
        "affinity": terms and {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}},
        "tolerations": [_toleration(each) for each in pod_set.tolerations],
        "priorityClassName": priority_class,
    }
    metadata = {"labels": dict(pod_set.labels), "annotations": annotations}
    template = {"metadata": without_empty(metadata), "spec": without_empty(spec)}
    write_pod_rules(pod_set.rules, template)
    return without_empty(
        {
            "name": pod_set.name,
            "count": pod_set.count + pod_set.spare,
            "minCount": (pod_set.count or None) if pod_set.spare else pod_set.min_count,
            "template": template,
            "topologyRequest": request,
        }
    )


def _node_term(term: NodeTerm) -> Json:
    return without_empty(
        {
            "matchExpressions": write_requirements(term.labels),
            "matchFields": write_requirements(term.fields),
        }
    )


def _toleration(toleration: Toleration) -> Json:
    return without_empty(
        {
            "key": toleration.key,
            "operator": "Exists" if toleration.exists else "Equal",
            "value": toleration.value,
            "effect": toleration.effect,
            "tolerationSeconds": toleration.seconds,
        }
    )
