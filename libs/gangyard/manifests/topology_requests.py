"""A pod set's place in the network, and its ranks: from Kueue's request and from annotations."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import KUEUE_GROUP, Json
from gangyard.manifests.metadata import (
    PREFERRED_TIER_ANNOTATION,
    REQUIRED_TIER_ANNOTATION,
    SLICES_ANNOTATION,
    TREE_ANNOTATION,
    json_annotation,
    positive_number,
    truth,
)
from gangyard.manifests.names import KEY
from gangyard.manifests.shapes import Count, Positive, Shape, shaped_strictly
from gangyard.model.workloads import PodSet, Ranking, Slice, TopologyRequest

_REQUIRED = f"{KUEUE_GROUP}/podset-required-topology"
_PREFERRED = f"{KUEUE_GROUP}/podset-preferred-topology"
_UNCONSTRAINED = f"{KUEUE_GROUP}/podset-unconstrained-topology"
_SLICE_LEVEL = f"{KUEUE_GROUP}/podset-slice-required-topology"
_SLICE_SIZE = f"{KUEUE_GROUP}/podset-slice-size"
_LAYERS = f"{KUEUE_GROUP}/podset-slice-required-topology-constraints"
_GROUP = f"{KUEUE_GROUP}/podset-group-name"
OFFSET_ANNOTATION = f"{KUEUE_GROUP}/pod-index-offset"

_MODES = (
    *(_REQUIRED, _PREFERRED, _UNCONSTRAINED),
    *(REQUIRED_TIER_ANNOTATION, PREFERRED_TIER_ANNOTATION),
)
_KUEUE_SLICES = (_SLICE_LEVEL, _SLICE_SIZE, _LAYERS)
TOPOLOGY_ANNOTATIONS = (*_MODES, *_KUEUE_SLICES, SLICES_ANNOTATION, _GROUP, TREE_ANNOTATION)

# In Kueue's schema.
_MAX_LAYERS = 3
_MAX_LEVEL_LENGTH = 63
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")


class _Layer(Shape):
    topology: str
    size: Positive


class _Slice(Shape):
    tier: Any
    size: Positive
    preferred: bool = False


class CommonTopologyShape(Shape, omit_defaults=True):
    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_index_label: str = ""
    sub_group_index_label: str = ""
    sub_group_count: Count | None = None
    pod_set_group_name: str = ""
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: Positive | None = None


class TopologyShape(CommonTopologyShape):
    podset_slice_required_topology_constraints: list[_Layer] = []


def warn_of_template_keys(annotations: Mapping[str, str], findings: Findings) -> None:
    """For the annotations of a job or a Workload itself, where Kueue ignores them too."""
    for key in annotations:
        if key.startswith(f"{KUEUE_GROUP}/podset-") or key == OFFSET_ANNOTATION:
            findings.warn(f"metadata.annotations[{key}]", "counts only on the pod template")


def annotated_topology(
    annotations: Mapping[str, str], field: str, findings: Findings
) -> TopologyShape:
    """The request that Kueue makes from a job's template. `field` is the annotations' path."""
    if annotations.keys().isdisjoint(TOPOLOGY_ANNOTATIONS):
        return TopologyShape()
    _check_combination(annotations, field, findings)
    for key in (_REQUIRED, _PREFERRED, _SLICE_LEVEL):
        if key in annotations:
            KEY.check(annotations[key], f"{field}[{key}]", findings)
    if (group := annotations.get(_GROUP, "")).isdecimal():
        findings.broken_rule(f"{field}[{_GROUP}]", "must not be a number")
    return TopologyShape(
        required=annotations.get(_REQUIRED),
        preferred=annotations.get(_PREFERRED),
        unconstrained=truth(annotations, _UNCONSTRAINED, field, findings),
        pod_set_group_name=group,
        pod_set_slice_required_topology=annotations.get(_SLICE_LEVEL, ""),
        pod_set_slice_size=positive_number(annotations, _SLICE_SIZE, field, findings),
        podset_slice_required_topology_constraints=_annotated_layers(annotations, field, findings),
    )


def _check_combination(annotations: Mapping[str, str], field: str, findings: Findings) -> None:
    slicing = _SLICE_LEVEL if _SLICE_LEVEL in annotations else _SLICE_SIZE
    for rivals in (_MODES, (slicing, _LAYERS, SLICES_ANNOTATION)):
        if len(given := [key for key in rivals if key in annotations]) > 1:
            findings.error(f"{field}[{given[1]}]", f"can't be combined with {given[0]}")
    for key, partner in ((_SLICE_LEVEL, _SLICE_SIZE), (_SLICE_SIZE, _SLICE_LEVEL)):
        if key in annotations and partner not in annotations:
            findings.error(f"{field}[{key}]", f"needs {partner} beside it")
    if _GROUP in annotations and (sliced := [key for key in _KUEUE_SLICES if key in annotations]):
        findings.broken_rule(
            f"{field}[{_GROUP}]", f"can't be combined with {sliced[0]}; use {SLICES_ANNOTATION}"
        )


def _annotated_layers(
    annotations: Mapping[str, str], field: str, findings: Findings
) -> list[_Layer]:
    layers = _listed(annotations, _LAYERS, _Layer, field, findings)
    path = f"{field}[{_LAYERS}]"
    if len(layers) > _MAX_LAYERS:
        findings.error(path, f"has {len(layers)} entries; the limit is {_MAX_LAYERS}")
    for index, layer in enumerate(layers):
        KEY.check(layer.topology, f"{path}[{index}].topology", findings)
    return layers


def _listed(
    annotations: Mapping[str, str], key: str, shape: type[Shape], field: str, findings: Findings
) -> list[Any]:
    path = f"{field}[{key}]"
    items = json_annotation(annotations, key, list, field, findings)
    if items == []:
        findings.error(path, "needs at least one entry")
    read = (
        shaped_strictly(item, shape, findings, f"{path}[{index}]")
        for index, item in enumerate(items or ())
    )
    return [each for each in read if each is not None]


def read_tier(value: object, field: str, findings: Findings) -> str | int:
    if isinstance(value, str) or type(value) is int:
        return value
    findings.error(field, f"must be a tier's name or number, not {quoted(value)}")
    return 0


def read_topology_request(
    given: TopologyShape, annotations: Mapping[str, str], field: str, findings: Findings
) -> TopologyRequest | None:
    """For the pod set at `field`. Its template's annotations fill in what `given` leaves out."""
    path = f"{field}.template.metadata.annotations"
    annotated = annotated_topology(annotations, path, findings)
    silent = given.required is None and given.preferred is None and given.unconstrained is None
    bounds = _bounds(annotated if silent else given, annotations)
    slices = _kueue_slices(given, f"{field}.topologyRequest", findings)
    own = _own_slices(annotations, path, findings)
    if not findings.errors:
        if len(bounds) > 1:
            cause = "can be only one of required, preferred and unconstrained"
            findings.error(f"{field}.topologyRequest", cause)
        if slices and own:
            findings.error(f"{path}[{SLICES_ANNOTATION}]", "can't be combined with Kueue's slices")
    request = TopologyRequest(
        *(bounds[0] if bounds else (None, False)),
        tree=annotations.get(TREE_ANNOTATION, ""),
        slices=slices or own or _kueue_slices(annotated, path, Findings()),
        group=given.pod_set_group_name or annotated.pod_set_group_name,
    )
    return request if bounds or request != TopologyRequest() else None


def _bounds(
    given: TopologyShape, annotations: Mapping[str, str]
) -> list[tuple[str | int | None, bool]]:
    """Each tier that is asked for, and whether it is required."""
    bounds: list[tuple[str | int | None, bool]] = [(None, False)] if given.unconstrained else []
    for required, level, key in (
        (True, given.required, REQUIRED_TIER_ANNOTATION),
        (False, given.preferred, PREFERRED_TIER_ANNOTATION),
    ):
        if level is not None:
            bounds.append((level, required))
        if (tier := annotations.get(key)) is not None:
            bounds.append((int(tier) if _INTEGER.fullmatch(tier) else tier, required))
    return bounds


def _kueue_slices(given: TopologyShape, field: str, findings: Findings) -> tuple[Slice, ...]:
    level, size = given.pod_set_slice_required_topology, given.pod_set_slice_size
    layers = given.podset_slice_required_topology_constraints
    if bool(level) != bool(size) and not findings.errors:
        findings.error(field, "podSetSliceRequiredTopology and podSetSliceSize need each other")
    if layers:  # As in Kueue, they take the place of the single level.
        return tuple(Slice(layer.topology, layer.size) for layer in layers)
    return (Slice(level, size),) if level and size else ()


def _own_slices(
    annotations: Mapping[str, str], field: str, findings: Findings
) -> tuple[Slice, ...]:
    return tuple(
        Slice(
            read_tier(each.tier, f"{field}[{SLICES_ANNOTATION}][{index}].tier", findings),
            each.size,
            not each.preferred,
        )
        for index, each in enumerate(
            _listed(annotations, SLICES_ANNOTATION, _Slice, field, findings)
        )
    )


def read_ranking(
    given: TopologyShape, annotations: Mapping[str, str], field: str, findings: Findings
) -> Ranking | None:
    offset = annotations.get(OFFSET_ANNOTATION, "0")
    if not _INTEGER.fullmatch(offset):
        findings.broken_rule(
            f"{field}.template.metadata.annotations[{OFFSET_ANNOTATION}]",
            f"{quoted(offset)} is not a whole number",
        )
        offset = "0"
    label = given.sub_group_index_label
    ranking = Ranking(label, (given.sub_group_count or 1) if label else 1, int(offset))
    return None if ranking == Ranking() else ranking


def write_topology(pod_set: PodSet) -> tuple[Json, dict[str, str]]:
    """Its `topologyRequest`, and its template's annotations for what has no field there."""
    shape = TopologyShape(pod_index_label=pod_set.rank_label)
    annotations = {}
    if ranking := pod_set.ranking:
        shape.sub_group_index_label = ranking.group_label
        shape.sub_group_count = ranking.groups if ranking.group_label else None
        annotations[OFFSET_ANNOTATION] = str(ranking.offset or "")
    if request := pod_set.topology:
        shape.pod_set_group_name = request.group
        annotations[TREE_ANNOTATION] = request.tree
        if request.tier is None:
            shape.unconstrained = True
        elif level := _as_level(request.tier):
            setattr(shape, "required" if request.required else "preferred", level)
        else:
            key = REQUIRED_TIER_ANNOTATION if request.required else PREFERRED_TIER_ANNOTATION
            annotations[key] = str(request.tier)
        match request.slices:
            case (only,) if only.required and (level := _as_level(only.tier)):
                shape.pod_set_slice_required_topology, shape.pod_set_slice_size = level, only.size
            case (_, *_):  # Kueue's field for nested slices would not survive v1beta1.
                annotations[SLICES_ANNOTATION] = msgspec.json.encode(
                    [_Slice(each.tier, each.size, not each.required) for each in request.slices]
                ).decode()
    return msgspec.to_builtins(shape), {key: text for key, text in annotations.items() if text}


def _as_level(tier: str | int) -> str:
    return tier if isinstance(tier, str) and len(tier) <= _MAX_LEVEL_LENGTH else ""
