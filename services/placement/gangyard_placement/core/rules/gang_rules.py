"""Applies a gang's rules, and those of others about it, to each of its pod sets."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gangyard.model.placement import Gang
from gangyard.model.workloads import PodSet
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.eligibility import Eligible
from gangyard_placement.core.layout import Layout
from gangyard_placement.core.nodes import Ints
from gangyard_placement.core.rules.advice import in_the_way, saying
from gangyard_placement.core.rules.census import Census
from gangyard_placement.core.rules.chooser import UNLIMITED, Chooser
from gangyard_placement.core.rules.domains import Domains
from gangyard_placement.core.rules.limits import Limits
from gangyard_placement.core.rules.pod_limits import Surroundings, limit_by_pods
from gangyard_placement.core.rules.preferences import score
from gangyard_placement.core.rules.queries import (
    Influence,
    Query,
    Resident,
    TierOf,
    avoidances,
    exclusive_bars,
    pod_of,
    spread_query,
    term_query,
    workload_of,
)
from gangyard_placement.core.rules.scores import Scores
from gangyard_placement.core.rules.tally import Tally
from gangyard_placement.core.rules.volume_limits import limit_by_volumes


class SetRules(NamedTuple):
    """`cap` is the most pods by row, and None if the rules set no limit.

    `criteria` rank rows, lower first. With `spread` the emptiest nodes come first after that.
    There is a `chooser` where the pods constrain or prefer each other beyond the cap.
    `advice` is `Limits.advice`, and holds until the census changes.
    """

    eligible: Eligible
    problem: str = ""
    cap: Ints | None = None
    criteria: Sequence[Ints] = ()
    spread: bool = False
    chooser: Chooser | None = None
    advice: Callable[[Ints, Callable[[Ints], bool]], str] | None = None


class GangRules:
    """Reads the census as it is at each call. Valid until the topology changes."""

    def __init__(self, census: Census, cluster: Cluster, gang: Gang) -> None:
        self._census, self._cluster, self._gang = census, cluster, gang

    @staticmethod
    def of(census: Census, cluster: Cluster, gang: Gang) -> "GangRules | None":
        """None if no rule concerns the gang."""
        applies = (gang.affinity and gang.affinity.avoid) or cluster.traits.has_soft_taints
        for pod_set in gang.pod_sets:
            applies = applies or pod_set.rules is not None
        if not (applies or census.has_influences):
            return None
        rules = GangRules(census, cluster, gang)
        return rules if applies or rules._influences() else None

    @property
    def monotone(self) -> bool:
        """Whether a gang that fits still does with fewer pods around."""
        return not any(
            any(not term.weight for term in rules.affinity)
            or any(rule.required for rule in rules.spread_rules)
            for pod_set in self._gang.pod_sets
            if (rules := pod_set.rules)
        )

    def for_set(
        self,
        pod_set: PodSet,
        eligible: Eligible,
        placed: Sequence[tuple[PodSet, Ints]] = (),
        fit: Ints | None = None,
    ) -> SetRules:
        """`placed` has the rows of the gang's pods that the census doesn't know of yet.

        Scores are scaled to their range on the nodes with room, which `fit` tells.
        """
        if not placed:
            return self._apply(pod_set, eligible, [], fit)
        name_of = self._cluster.table.names.__getitem__
        pods = ((pod_of(self._gang, each), map(name_of, rows.tolist())) for each, rows in placed)
        with self._census.supposing(pods):
            return self._apply(pod_set, eligible, [], fit)

    def alone(self, pod_set: PodSet, eligible: Eligible) -> SetRules:
        """Allows all that `for_set` could, wherever the gang's other sets go."""
        others = [s for s in self._gang.pod_sets if s.name != pod_set.name and s.count]
        return self._apply(pod_set, eligible, [pod_of(self._gang, each) for each in others])

    def domains(self, key: str) -> Domains:
        return Domains.of_label(self._cluster.traits, key)

    def problem(self, pod_set: PodSet, eligible: Eligible) -> str:
        """That of `alone`, without its cost where there can be none."""
        avoids, rules = self._gang.affinity and self._gang.affinity.avoid, pod_set.rules
        may_have_one = avoids or (rules and (rules.volumes or rules.exclusive))
        return self.alone(pod_set, eligible).problem if may_have_one else ""

    def refused(self) -> bool:
        """Whether required rules may be behind a refusal. If so, the census watches for changes."""
        queries = list(self._required_queries())
        own = [pod_set.rules for pod_set in self._gang.pod_sets if pod_set.rules]
        has_volumes = any(rules.volumes for rules in own)
        required = bool(
            queries
            or has_volumes
            or any(rules.host_ports for rules in own)
            or any(not influence.weight for influence, _ in self._influences())
        )
        if required:
            self._census.watch(queries, has_volumes)
        return required

    def _influences(self) -> list[tuple[Influence, Tally]]:
        census, gang = self._census, self._gang
        found = census.influences_on(workload_of(gang), workload=True)
        for pod_set in gang.pod_sets:
            found += census.influences_on(pod_of(gang, pod_set))
        return found

    def _required_queries(self) -> Iterator[Query]:
        gang = self._gang
        for pod_set in gang.pod_sets:
            yield from (query for query, _, each in avoidances(gang, pod_set) if not each.weight)
            if rules := pod_set.rules:
                yield from (each.query for each in exclusive_bars(pod_of(gang, pod_set)))
                terms = (*rules.affinity, *rules.anti_affinity)
                yield from (term_query(gang.namespace, t) for t in terms if not t.weight)
                yield from (
                    spread_query(gang.namespace, r) for r in rules.spread_rules if r.required
                )

    def _apply(
        self, pod_set: PodSet, eligible: Eligible, may_come: list[Resident], fit: Ints | None = None
    ) -> SetRules:
        around = Surroundings(self._census, self._cluster, pod_set, pod_of(self._gang, pod_set))
        limits, scores = Limits(eligible, pod_set.count + pod_set.spare > 1), Scores()
        self._avoid(pod_set, limits, scores)
        if around.rules.exclusive and pod_set.topology and pod_set.topology.slices:
            limits.problem = "exclusive domains can't be combined with slices"
        if around.rules.volumes and not limits.problem:
            limit_by_volumes(around, limits)
        if limits.problem:
            return SetRules(eligible, limits.problem, around.table.nothing)
        limit_by_pods(around, limits, may_come)
        mask = limits.eligible.mask
        rivals = mask if fit is None else mask & (fit > 0)
        score(around, rivals, scores)
        cap = None
        if limits.per_node is not None or limits.eligible is not eligible:
            cap = mask * (UNLIMITED if limits.per_node is None else limits.per_node)
        chooser = Chooser(
            scores, around.rules.spread, limits.per_domain, limits.together, limits.runs
        )
        penalty = scores.penalty(rivals)
        return SetRules(
            limits.eligible,
            cap=cap,
            criteria=[] if penalty is None else [penalty],
            spread=around.rules.spread,
            chooser=chooser if chooser.hard or (limits.several and scores.leans) else None,
            advice=limits.advice,
        )

    def _avoid(self, pod_set: PodSet, limits: Limits, scores: Scores) -> None:
        census, cluster, gang = self._census, self._cluster, self._gang

        # A replica's own labels match, and under repair some of its slots are in the census.
        own = census.own_slots(gang)

        def bar(tally: Tally, layout: Layout, level: int, cause: str, rule: str) -> None:
            domains, tier = Domains(layout.domain_of[level]), layout.tiers[level]
            rule = rule.format(tier.name or f"tier {tier.number} domain")
            advice = in_the_way(rule, tally, cluster.table, domains, own)
            limits.only(domains.near(tally.by_row(cluster.table, own)) == 0, cause, advice)

        for query, where, avoidance in avoidances(gang, pod_set):
            found = cluster.level(where.tree, where.tier)
            if isinstance(found, str):
                limits.problem = f"to avoid other workloads, {found}"
                return
            layout, level = found
            tally = census.selected(query)
            if avoidance.weight:
                others = Domains(layout.domain_of[level]).near(tally.by_row(cluster.table, own))
                scores.add_avoidance(avoidance.weight * others)
                continue
            if level:
                advice = saying(f"To avoid other workloads, it uses only tree {layout.tree}.")
                limits.only(layout.members, f"outside tree {layout.tree}", advice)
            bar(tally, layout, level, "near a workload that it avoids", "It avoids the {} of")
        for influence, tally in census.influences_on(workload_of(gang), workload=True):
            assert isinstance(influence.domain, TierOf)
            found = cluster.level(influence.domain.tree, influence.domain.tier)
            if not isinstance(found, str):
                rule = "It is avoided, and so kept out of the {}, by"
                bar(tally, *found, "near a workload that avoids it", rule)
