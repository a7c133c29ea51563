"""The raw scores of kube-scheduler's plugins for taints, affinity and spread."""

import math
from functools import lru_cache

import numpy as np

from gangyard.model.selectors import Taint, Toleration
from gangyard_placement.core.eligibility import meeting_term
from gangyard_placement.core.nodes import Column, Ints, Mask
from gangyard_placement.core.rules.pod_limits import Surroundings
from gangyard_placement.core.rules.queries import spread_query, term_query
from gangyard_placement.core.rules.scores import Lean, Scores

_CACHED_TOLERATIONS = 16


@lru_cache(_CACHED_TOLERATIONS)
def soft_taints(
    taints: Column[tuple[Taint, ...]], tolerations: tuple[Toleration, ...] = ()
) -> Ints | None:
    """By row, the PreferNoSchedule taints that are not tolerated. None if no node has any."""

    def deters(taint: Taint) -> bool:
        soft = taint.effect == "PreferNoSchedule"
        return soft and not any(toleration.tolerates(taint) for toleration in tolerations)

    counts = np.array([sum(map(deters, each)) for each in taints.code_of], np.int64)[taints.codes]
    return counts if counts.any() else None


def score(around: Surroundings, eligible: Mask, scores: Scores) -> None:
    if (taints := soft_taints(around.traits.taints, around.pod_set.tolerations)) is not None:
        scores.add_taints(taints, eligible)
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
