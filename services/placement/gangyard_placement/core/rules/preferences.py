"""The raw scores of kube-scheduler's plugins for taints, affinity and spread."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from gangyard.model.selectors import Taint
from gangyard_placement.core.eligibility import meeting_term
from gangyard_placement.core.nodes import Column, Mask, NodeTraits
from gangyard_placement.core.rules.pod_limits import Surroundings
from gangyard_placement.core.rules.queries import spread_query, term_query
from gangyard_placement.core.rules.scores import Lean, Scores

_SOFT = "PreferNoSchedule"
_HAS_SOFT: WeakKeyDictionary[Column[tuple[Taint, ...]], bool] = WeakKeyDictionary()


def has_soft_taints(traits: NodeTraits) -> bool:
    column = traits.taints
    if (known := _HAS_SOFT.get(column)) is None:
        tainted = column.where(lambda taints: any(taint.effect == _SOFT for taint in taints))
        known = _HAS_SOFT[column] = bool(tainted.any())
    return known


def score(around: Surroundings, eligible: Mask, scores: Scores) -> None:
    if has_soft_taints(around.traits):
        column, tolerations = around.traits.taints, around.pod_set.tolerations
        untolerated = [
            sum(
                t.effect == _SOFT and not any(each.tolerates(t) for each in tolerations) for t in ts
            )
            for ts in column.code_of
        ]
        if any(untolerated):
            scores.add_taints(np.array(untolerated, np.int64)[column.codes], eligible)
    if preferences := around.rules.preferred_nodes:
        weights = [each.weight * meeting_term(around.traits, each.term) for each in preferences]
        scores.add_node_affinity(np.sum(weights, axis=0), eligible)
    _pod_affinity(around, scores)
    _spread(around, eligible, scores)


def _pod_affinity(around: Surroundings, scores: Scores) -> None:
    for sign, terms in (1, around.rules.affinity), (-1, around.rules.anti_affinity):
        for term in terms:
            if weight := sign * term.weight:
                query = term_query(around.pod.namespace, term)
                domains = around.domains(term.topology_key)
                scores.attract(weight * domains.near(around.count(query)))
                if around.selects_own(query):
                    # The term counts once as the new pod's, and once as that of the pod there.
                    scores.leans.append(Lean(domains, attraction=2 * weight))
    for influence, tally in around.census.influences_on(around.pod):
        if influence.weight and isinstance(influence.domain, str):
            near = around.domains(influence.domain).near(tally.by_row(around.table))
            scores.attract(influence.weight * near)


def _spread(around: Surroundings, eligible: Mask, scores: Scores) -> None:
    rules = [rule for rule in around.rules.spread_rules if not rule.required]
    if not rules:
        return
    keyed = around.keyed(rules)
    crowding = np.zeros(around.traits.size)
    for rule in rules:
        query, domains = spread_query(around.pod.namespace, rule), around.domains(rule.topology_key)
        # A pod weighs more where there are many domains, each of which holds fewer.
        weight = math.log(np.count_nonzero(domains.having(eligible & keyed)) + 2)
        pods = domains.near(around.count(query) * around.counted(rule, keyed))
        crowding += pods * weight + (rule.max_skew - 1)
        if around.selects_own(query):
            scores.leans.append(Lean(domains, crowding=weight))
    scores.crowding = np.where(keyed, crowding, -1.0)
