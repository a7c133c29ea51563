"""The rules for tiers, slices, groups and affinity in the model's own terms."""

from itertools import pairwise

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.names import KEY, NAME
from gangyard.manifests.selectors import (
    check_selector,
)
from gangyard.manifests.shapes import INT32_MAX
from gangyard.model.workloads import Affinity, PodSet, Ranking, TopologyRequest, WorkloadSpec

MAX_SLICES = 8
MAX_AFFINITY_RULES = 32
MAX_WEIGHT = 100
_MAX_TIER_NAME = 317  # That of a label key.
_MAX_GROUP_NAME = 256  # In Kueue's schema.


def check_topology(
    request: TopologyRequest, pod_set: PodSet, field: str, findings: Findings
) -> None:
    if request.tier is not None:
        _check_tier(request.tier, f"{field}.tier", findings)
    elif request.required:
        findings.error(f"{field}.tier", "a required topology needs a tier")
    elif request.group:
        findings.error(f"{field}.group", "a group needs a required or preferred tier")
    if request.tree:
        NAME.check(request.tree, f"{field}.tree", findings)
    findings.at_most(_MAX_GROUP_NAME, len(request.group), f"{field}.group", "characters")
    if len(request.slices) > MAX_SLICES:
        findings.error(f"{field}.slices", f"at most {MAX_SLICES} slices may nest")
    elif request.slices:
        _check_slices(request, pod_set, f"{field}.slices", findings)


def _check_tier(tier: str | int, field: str, findings: Findings) -> None:
    if isinstance(tier, int):
        if not 0 <= tier <= INT32_MAX:
            findings.error(field, f"must be from 0 to {INT32_MAX}, not {tier}")
    elif not 1 <= len(tier) <= _MAX_TIER_NAME:
        findings.error(field, f"a tier's name has 1 to {_MAX_TIER_NAME} characters")


def _check_slices(
    request: TopologyRequest, pod_set: PodSet, field: str, findings: Findings
) -> None:
    """The order of named tiers is known only to placement."""
    slices = request.slices
    for index, run in enumerate(slices):
        _check_tier(run.tier, f"{field}[{index}].tier", findings)
        if run.size < 1:
            findings.error(f"{field}[{index}].size", f"must be at least 1, not {run.size}")
            return
        if any(run.tier == outer.tier for outer in slices[:index]):
            findings.error(f"{field}[{index}].tier", f"tier {quoted(run.tier)} is sliced twice")
    for index, (outer, inner) in enumerate(pairwise(slices), 1):
        if outer.size % inner.size:
            cause = f"slices of {inner.size} don't divide the slices of {outer.size} around them"
            findings.error(f"{field}[{index}].size", cause)
    tiers = (request.tier, *(run.tier for run in slices))
    numbers = [tier for tier in tiers if isinstance(tier, int)]
    for around, within in pairwise(numbers):
        if within > around:
            findings.error(field, f"slices of tier {within} can't lie inside tier {around}")
    size, most = slices[0].size, pod_set.count + pod_set.spare
    for count, what in ((most, "count"), (pod_set.min_count, "minimum count")):
        if count and count % size:
            findings.error(
                f"{field}[0].size",
                f"the {what} of {count} can't be divided into slices of {size}: "
                f"{count % size} would be left over",
            )


def check_ranking(ranking: Ranking, field: str, findings: Findings) -> None:
    if ranking.group_label:
        KEY.check(ranking.group_label, f"{field}.group_label", findings)
    elif ranking.groups > 1:
        findings.error(f"{field}.group_label", "is required with several groups")
    if ranking.groups < 1:
        findings.error(f"{field}.group_count", f"must be at least 1, not {ranking.groups}")
    if not -INT32_MAX <= ranking.offset <= INT32_MAX:
        findings.error(f"{field}.offset", "must fit a 32-bit integer")


def check_groups(spec: WorkloadSpec, findings: Findings) -> None:
    firsts: dict[str, tuple[str, object]] = {}
    for index, pod_set in enumerate(spec.pod_sets):
        if (request := pod_set.topology) and request.group:
            bound = request.tier, request.required, request.tree
            first, its_bound = firsts.setdefault(request.group, (pod_set.name, bound))
            if bound != its_bound:
                findings.error(
                    f"spec.pod_sets[{index}].topology.group",
                    f"must ask for the same tier and tree, in the same way, as pod set "
                    f"{quoted(first)}, which is also in group {quoted(request.group)}",
                )


def check_affinity(affinity: Affinity, spec: WorkloadSpec, findings: Findings) -> None:
    rules = len(affinity.avoid) + len(affinity.together) + len(affinity.apart)
    if rules > MAX_AFFINITY_RULES:
        findings.error("spec.affinity", f"has {rules} rules; the limit is {MAX_AFFINITY_RULES}")
        return
    for index, rule in enumerate(affinity.avoid):
        field = f"spec.affinity.avoid[{index}]"
        check_selector(rule.workloads, f"{field}.workloads", findings)
        check_selector(rule.namespaces or (), f"{field}.namespaces", findings)
        _check_tier(rule.tier, f"{field}.tier", findings)
        if rule.tree:
            NAME.check(rule.tree, f"{field}.tree", findings)
        if not 0 <= rule.weight <= MAX_WEIGHT:
            findings.error(f"{field}.weight", f"must be from 0 to {MAX_WEIGHT}, not {rule.weight}")
    known = {pod_set.name for pod_set in spec.pod_sets}
    for kind, lists in (("together", affinity.together), ("apart", affinity.apart)):
        for index, names in enumerate(lists):
            field = f"spec.affinity.{kind}[{index}]"
            if not names:
                findings.error(field, "needs at least one pod set's name")
            elif unknown := [name for name in names if name not in known]:
                findings.error(field, f"there is no pod set {quoted(unknown[0])}")
            elif len(set(names)) < len(names):
                findings.error(field, "names a pod set twice")
