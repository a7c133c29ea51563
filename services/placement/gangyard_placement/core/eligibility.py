"""Which nodes a pod may run on, full or not."""

from dataclasses import dataclass

import numpy as np

from gangyard.model.reasons import CLOSED, CORDONED
from gangyard.model.selectors import (
    NODE_NAME_FIELD,
    NodeTerm,
    Taint,
    Toleration,
    untolerated,
)
from gangyard.model.topology import Node
from gangyard.model.value import Value
from gangyard.model.workloads import PodSet
from gangyard_placement.core.nodes import Mask, NodeTraits, meeting

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Constraint(Value, frozen=True):
    node_selector: tuple[tuple[str, str], ...] = ()
    node_affinity: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


def constraint_of(pod_set: PodSet) -> Constraint:
    selector = tuple(pod_set.node_selector.items())
    return Constraint(selector, pod_set.node_affinity, pod_set.tolerations)


@dataclass(frozen=True, slots=True)
class Eligible:
    """`excluded` counts each other node once, under the first cause that rules it out."""

    mask: Mask
    count: int
    excluded: dict[str, int]

    def only(self, passing: Mask, cause: str) -> "Eligible":
        mask = self.mask & passing
        lost = self.count - int(np.count_nonzero(mask))
        if not lost:
            return self
        excluded = self.excluded | {cause: self.excluded.get(cause, 0) + lost}
        return Eligible(mask, self.count - lost, excluded)


def selected_nodes(
    traits: NodeTraits, selector: tuple[tuple[str, str], ...], affinity: tuple[NodeTerm, ...]
) -> Eligible:
    eligible = Eligible(np.ones(traits.size, np.bool_), traits.size, {})
    for key, value in sorted(selector):
        eligible = eligible.only(traits.label(key).among([value]), f"without {key}={value}")
    if affinity:
        terms = [meeting_term(traits, term) for term in affinity]
        eligible = eligible.only(np.logical_or.reduce(terms), "outside the node affinity")
    return eligible


def eligible_nodes(traits: NodeTraits, constraint: Constraint) -> Eligible:
    eligible = selected_nodes(traits, constraint.node_selector, constraint.node_affinity)
    # Whatever a pod tolerates: one pod on a dead node would hold up its whole gang.
    eligible = eligible.only(traits.ready, "not ready")
    eligible = eligible.only(traits.open, CLOSED)
    if not _tolerates_cordon(constraint):
        eligible = eligible.only(traits.schedulable, CORDONED)
    barred: dict[Taint, list[tuple[Taint, ...]]] = {}
    for taints in traits.taints.code_of:
        if taint := untolerated(taints, constraint.tolerations):
            barred.setdefault(taint, []).append(taints)
    for taint, cells in barred.items():
        eligible = eligible.only(~traits.taints.among(cells), f"tainted {taint}")
    return eligible


def _tolerates_cordon(constraint: Constraint) -> bool:
    return any(toleration.tolerates(_CORDON) for toleration in constraint.tolerations)


def meeting_term(traits: NodeTraits, term: NodeTerm) -> Mask:
    mask = np.full(traits.size, bool(term.labels or term.fields))
    for requirement in term.labels:
        mask &= meeting(traits.label(requirement.key), requirement)
    for requirement in term.fields:
        named = requirement.key == NODE_NAME_FIELD
        mask &= meeting(traits.names, requirement) if named else requirement.accepts(None)
    return mask


def objection(node: Node, constraint: Constraint) -> str:
    """The same test for one node: why the pod can't run there, or "" if it can."""
    for key, value in constraint.node_selector:
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}"
    terms = constraint.node_affinity
    if terms and not any(term.accepts(node.name, node.labels) for term in terms):
        return "is outside the pod's node affinity"
    if not node.ready:
        return "is not ready"
    if node.closed:
        return "is closed for maintenance"
    if node.unschedulable and not _tolerates_cordon(constraint):
        return "is cordoned"
    taint = untolerated(node.taints, constraint.tolerations)
    return f"has the taint {taint}" if taint else ""
