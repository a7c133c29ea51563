"""Writes a submission as a Workload, the durable record in Kubernetes."""

import msgspec

from gangyard.manifests.defaults import POD_CLASS, WORKLOAD_CLASS
from gangyard.manifests.kinds import V1BETA2, Json
from gangyard.manifests.metadata import (
    LEASE_ANNOTATION,
    PREFERRED_TIER_ANNOTATION,
    REQUIRED_TIER_ANNOTATION,
    SYNTHETIC_ANNOTATION,
    TREE_ANNOTATION,
    UNSUPPORTED_ANNOTATION,
)
from gangyard.manifests.templates import REQUIRED
from gangyard.manifests.versions import class_ref
from gangyard.model.resources import format_resources
from gangyard.model.selectors import NodeTerm, Selector, Toleration
from gangyard.model.workloads import PodSet, Submission

_MAX_LEVEL_LENGTH = 63  # In Kueue's schema.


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
    # The requests are final: no LimitRange may add to them when they are read back.
    annotations = {SYNTHETIC_ANNOTATION: "true"}
    request: Json = without_empty({"podIndexLabel": pod_set.rank_label})
    if topology := pod_set.topology:
        tier = topology.tier
        if tier is None:
            request["unconstrained"] = True
        elif isinstance(tier, str) and len(tier) <= _MAX_LEVEL_LENGTH:
            request["required" if topology.required else "preferred"] = tier
        else:
            annotations[
                REQUIRED_TIER_ANNOTATION if topology.required else PREFERRED_TIER_ANNOTATION
            ] = str(tier)
        if topology.tree:
            annotations[TREE_ANNOTATION] = topology.tree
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
    return without_empty(
        {
            "name": pod_set.name,
            "count": pod_set.count,
            "minCount": pod_set.min_count,
            "template": {"metadata": {"annotations": annotations}, "spec": without_empty(spec)},
            "topologyRequest": request,
        }
    )


def _node_term(term: NodeTerm) -> Json:
    def requirements(selector: Selector) -> list[Json]:
        return [
            without_empty({"key": each.key, "operator": each.operator, "values": list(each.values)})
            for each in selector
        ]

    return without_empty(
        {"matchExpressions": requirements(term.labels), "matchFields": requirements(term.fields)}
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
