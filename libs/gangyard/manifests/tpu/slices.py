"""A pod set's request for TPU slices, in general terms: a tiling, and rules for its nodes."""

from collections.abc import Iterator

from msgspec.structs import replace

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import SYNTHETIC_ANNOTATION
from gangyard.manifests.templates import Template, TemplateSpec
from gangyard.manifests.tpu.keys import (
    ACCELERATOR,
    ACCELERATOR_LABEL,
    BLOCK_LABEL,
    HEALTHY,
    SLICE_TOPOLOGY_ANNOTATION,
    TOPOLOGY_LABEL,
    TPU,
    partition_id_label,
    partition_state_label,
)
from gangyard.manifests.tpu.shapes import (
    NODE_CHIPS,
    PARTITION_SHAPES,
    SUB_BLOCK_CHIPS,
    chips_of,
    shape_fault,
    shape_with,
    tiling_of,
)
from gangyard.manifests.unsupported import HARD, Gap
from gangyard.model.pod_rules import NodePreference, PodRules
from gangyard.model.selectors import NodeTerm, Requirement
from gangyard.model.settings import TpuSettings
from gangyard.model.tiling import Tiling
from gangyard.model.workloads import PodSet, Slice

NO_SLICE = "none"

_HEALTH_WEIGHT = 100

_Fault = tuple[str, str]  # A field, and what is wrong with it.


def asked_shapes(template: Template) -> list[str]:
    """The annotation's, or else those of the partitions that its TPU pods select by."""
    annotations, spec = template.metadata.annotations, template.spec
    if given := annotations.get(SLICE_TOPOLOGY_ANNOTATION):
        return [] if given == NO_SLICE else [given]
    # A workload from gRPC must read back as it was submitted.
    if SYNTHETIC_ANNOTATION in annotations or not (_selects_tpu7x(spec) and asks_for_chips(spec)):
        return []
    required = spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    keys = {*spec.node_selector, *(each.key for term in terms for each in term.match_expressions)}
    return [
        shape
        for shape in PARTITION_SHAPES
        if keys & {partition_id_label(shape), partition_state_label(shape)}
    ]


def asks_for_chips(spec: TemplateSpec) -> bool:
    amounts = ((c.resources.limits | c.resources.requests).get(TPU, 0) for c in spec.containers)
    return any(str(amount) != "0" for amount in amounts)


def with_slices(
    pod_set: PodSet,
    template: Template,
    replicas: int | None,
    settings: TpuSettings,
    field: str,
    findings: Findings,
) -> tuple[PodSet, list[Gap]]:
    """One slice for each of `replicas`, or for the whole pod set at `field`."""
    if not (shapes := asked_shapes(template)):
        return pod_set, []
    shape = shapes[0]
    annotation = f"{field}.template.metadata.annotations[{SLICE_TOPOLOGY_ANNOTATION}]"
    if len(shapes) > 1:
        cause = f"is required, as the pods select by {' and '.join(shapes)} partitions"
        return pod_set, refused([(annotation, f"{cause}; give a shape, or {NO_SLICE}")], findings)
    if cause := shape_fault(shape, settings.max_sub_blocks):
        return pod_set, refused([(annotation, cause)], findings)
    faults = list(_pod_faults(pod_set, template.spec, shape, f"{field}.template.spec"))
    if not faults:
        tiling = tiling_of(shape, pod_set.requests[TPU], settings.healthy_only)
        faults += _count_faults(pod_set, tiling, replicas, settings, field)
        faults += _rival_faults(pod_set, tiling, annotation)
    if faults and not template.metadata.annotations.get(SLICE_TOPOLOGY_ANNOTATION):
        note = (
            f" (their partition selector asks for a {shape} slice; to ask for another shape or "
            f"for {NO_SLICE}, set the annotation {SLICE_TOPOLOGY_ANNOTATION})"
        )
        faults = [(where, cause + note) for where, cause in faults]
    # The limit leaves the pod set as it is, so that lowering it stops nothing that runs.
    gaps = refused([*faults, *_limit_faults(shape, settings, annotation)], findings)
    return pod_set if faults else _tiled(pod_set, tiling), gaps


def unread_slice(template: Template, field: str) -> list[Gap]:
    """As releases without slices put it. Stored digests depend on these words."""
    key = SLICE_TOPOLOGY_ANNOTATION
    if template.metadata.annotations.get(key, NO_SLICE) == NO_SLICE:
        return []
    return [Gap(HARD, "a TPU slice", f"{field}.template.metadata.annotations[{key}]")]


def without_elasticity(pod_set: PodSet, field: str, findings: Findings) -> tuple[PodSet, list[Gap]]:
    """A minimum of all its pods says nothing, and any other can't go with a slice."""
    if pod_set.tiling is None:
        return pod_set, []
    least = pod_set.count if pod_set.min_count is None else pod_set.min_count
    if least > pod_set.count:  # Reported with the model's rules.
        return pod_set, []
    if least == (most := pod_set.count + pod_set.spare):
        return replace(pod_set, min_count=None), []
    cause = (
        f"pods on TPU slices can't be elastic, autoscaled or admitted in part; raise the minimum "
        f"of {least} pods to all {most}"
    )
    return replace(pod_set, tiling=None), refused([(f"{field}.minCount", cause)], findings)


def refused(faults: list[_Fault], findings: Findings) -> list[Gap]:
    """Errors at submission. What is stored already stays readable, and waits with the cause."""
    for field, cause in faults:
        findings.broken_rule(field, cause)
    if findings.strict:
        return []
    return [Gap(HARD, f"this TPU slice: {cause}", field) for field, cause in faults]


def _selects_tpu7x(spec: TemplateSpec) -> bool:
    if ACCELERATOR_LABEL in spec.node_selector:
        return spec.node_selector[ACCELERATOR_LABEL] == ACCELERATOR
    required = spec.affinity.node_affinity.required
    return required is not None and all(
        any(
            (each.key, each.operator, each.values) == (ACCELERATOR_LABEL, "In", [ACCELERATOR])
            for each in term.match_expressions
        )
        for term in required.node_selector_terms
    )


def _pod_faults(pod_set: PodSet, spec: TemplateSpec, shape: str, field: str) -> Iterator[_Fault]:
    if not _selects_tpu7x(spec):
        given = spec.node_selector.get(ACCELERATOR_LABEL)
        cause = f"must be {ACCELERATOR} for a TPU slice{f', not {quoted(given)}' if given else ''}"
        yield f"{field}.nodeSelector[{ACCELERATOR_LABEL}]", cause
    if (given := spec.node_selector.get(TOPOLOGY_LABEL, shape)) != shape:
        cause = f"is {quoted(given)}, but the slice is {shape}; remove it, or make it {shape}"
        yield f"{field}.nodeSelector[{TOPOLOGY_LABEL}]", cause
    if pod_set.node_affinity and not _once_formed(pod_set.node_affinity, shape):
        cause = f"rules out the slice's {TOPOLOGY_LABEL}; remove that, or make it {shape}"
        yield f"{field}.affinity.nodeAffinity", cause
    chips = pod_set.requests.get(TPU, 0)
    if chips <= 0 or NODE_CHIPS % chips:
        cause = (
            f"a slice's pods must fill nodes of {NODE_CHIPS} chips, so each needs a {TPU} limit "
            f"of 4, 2 or 1, not {chips}"
        )
        yield f"{field}.containers", cause


def _count_faults(
    pod_set: PodSet, tiling: Tiling, replicas: int | None, settings: TpuSettings, field: str
) -> Iterator[_Fault]:
    count, chips, slices = pod_set.count, pod_set.requests[TPU], replicas or 1
    if count in (0, slices * tiling.unit_pods):
        return
    pods, uneven = divmod(count, slices)
    given = f"{count} for {slices} slices" if uneven else pods
    cause = (
        f"a {tiling.unit_name} has {chips_of(tiling.kind):,} chips, so at {chips} for each pod it "
        f"takes {tiling.unit_pods} pod{'s' * (tiling.unit_pods > 1)}, not {given}"
    )
    if not uneven and pods * chips <= settings.max_sub_blocks * SUB_BLOCK_CHIPS:
        other = shape_with(pods * chips)
        cause += f"; {pods} would fill {other}" if chips_of(other) == pods * chips else ""
    yield f"{field}.topologyRequest.subGroupCount" if replicas else f"{field}.count", cause


def _limit_faults(shape: str, settings: TpuSettings, field: str) -> Iterator[_Fault]:
    if (needed := chips_of(shape) // SUB_BLOCK_CHIPS) > (limit := settings.max_sub_blocks):
        cause = (
            f"{shape} takes {needed} sub-blocks, and the limit is {limit}; ask for at most "
            f"{shape_with(limit * SUB_BLOCK_CHIPS)}, or raise tpuSlices.maxSubBlocks to {needed} "
            "in Gangyard's configuration"
        )
        yield field, cause


def _rival_faults(pod_set: PodSet, tiling: Tiling, field: str) -> Iterator[_Fault]:
    """Other requests for a place in the network, unless the slices see to them anyway."""
    request, unit, tile = pod_set.topology, tiling.unit_name, tiling.levels[-1]
    for each in request.slices if request else ():
        if not _is_implied(each, tiling):
            cause = (
                f"a {unit} can't be combined with pod-set slices of {each.size} in "
                f"{quoted(each.tier)}; remove them, or make them {tiling.tile_pods} in {tile}"
            )
            yield field, cause
    if request and request.tier is not None:
        chips = pod_set.count * pod_set.requests[TPU]
        levels = zip(tiling.levels[1:], PARTITION_SHAPES, strict=False)
        tiers = [BLOCK_LABEL, *(level for level, shape in levels if chips <= chips_of(shape))]
        if request.tier not in (tiers if request.required else tiling.levels):
            cause = (
                f"{pod_set.count} pods on {unit}s can't be kept in one {quoted(request.tier)}; "
                f"remove that request, or name {' or '.join(tiers)}"
            )
            yield field, cause
    rule = pod_set.rules and pod_set.rules.exclusive
    too_small = (
        partition_id_label(s) for s in PARTITION_SHAPES if chips_of(s) < chips_of(tiling.kind)
    )
    if rule and rule.size != tiling.unit_pods:
        cause = (
            f"a {unit} can't be combined with an exclusive topology for {rule.size} pods each; "
            f"remove it, or make that {tiling.unit_pods}"
        )
        yield field, cause
    elif rule and rule.topology_key in too_small:
        cause = (
            f"a {unit} does not fit one {rule.topology_key}, its exclusive topology; it has its "
            "nodes to itself anyway, so remove that annotation"
        )
        yield field, cause


def _is_implied(run: Slice, tiling: Tiling) -> bool:
    together = tiling.unit_pods if run.tier == BLOCK_LABEL else tiling.tile_pods
    return run.tier in tiling.levels and not together % run.size


def _once_formed(terms: tuple[NodeTerm, ...], shape: str) -> tuple[NodeTerm, ...]:
    """The terms that the slice's topology label will meet, without what they ask of it."""
    # It stands in where nothing else is left, as an empty term would match no node.
    any_node = Requirement(ACCELERATOR_LABEL, "In", (ACCELERATOR,))
    kept = []
    for term in terms:
        if all(each.accepts(shape) for each in term.labels if each.key == TOPOLOGY_LABEL):
            others = tuple(each for each in term.labels if each.key != TOPOLOGY_LABEL)
            kept.append(replace(term, labels=others or (any_node,)) if term.labels else term)
    return tuple(kept)


def _tiled(pod_set: PodSet, tiling: Tiling) -> PodSet:
    state = tiling.state_labels[-1]
    allowed = Requirement(state, "In", tiling.usable_states)

    def in_health(term: NodeTerm) -> NodeTerm:
        # An empty term matches no node, and must not start to.
        keeps = term == NodeTerm() or any((r.key, r.operator) == (state, "In") for r in term.labels)
        return term if keeps else replace(term, labels=(*term.labels, allowed))

    terms = _once_formed(pod_set.node_affinity, tiling.kind)
    if state not in pod_set.node_selector:
        terms = tuple(map(in_health, terms)) or (NodeTerm((allowed,)),)
    rules = pod_set.rules or PodRules()
    # The tiling ranks partitions by health. This does so for the block that a group shares.
    weight = max(_HEALTH_WEIGHT, 2 * sum(each.weight for each in rules.preferred_nodes))
    healthy = NodePreference(weight, NodeTerm((Requirement(state, "In", (HEALTHY,)),)))
    request = pod_set.topology
    return replace(
        pod_set,
        # Nodes get this label only once their slice is formed.
        node_selector={k: v for k, v in pod_set.node_selector.items() if k != TOPOLOGY_LABEL},
        node_affinity=terms,
        topology=replace(request, slices=()) if request and request.tier is not None else None,
        rules=replace(rules, preferred_nodes=(*rules.preferred_nodes, healthy)),
        tiling=tiling,
    )
