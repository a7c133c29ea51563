"""A workload's Affinity, in the annotations of a Workload or of its job."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import AFFINITY_ANNOTATION, json_annotation
from gangyard.manifests.names import comma_separated
from gangyard.manifests.selectors import RequirementShape, SelectorShape, read_selector
from gangyard.manifests.shapes import Count, Shape, shaped_strictly
from gangyard.manifests.topology_requests import read_tier
from gangyard.model.selectors import Selector
from gangyard.model.workloads import Affinity, Avoidance

_TOGETHER = "volcano.sh/task-topology-affinity"
_APART = "volcano.sh/task-topology-anti-affinity"
TASK_ANNOTATIONS = (_TOGETHER, _APART)
AFFINITY_ANNOTATIONS = (AFFINITY_ANNOTATION, *TASK_ANNOTATIONS)

_FIELD = "metadata.annotations"


class _Avoidance(Shape, omit_defaults=True):
    workloads: SelectorShape
    tier: Any
    tree: str = ""
    namespaces: SelectorShape | None = None
    weight: Count = 0


class _Affinity(Shape, omit_defaults=True):
    avoid: list[_Avoidance] = []
    together: list[list[str]] = []
    apart: list[list[str]] = []


def read_affinity(
    annotations: Mapping[str, str], pod_sets: Collection[str], findings: Findings
) -> Affinity | None:
    if annotations.keys().isdisjoint(AFFINITY_ANNOTATIONS):
        return None
    path = f"{_FIELD}[{AFFINITY_ANNOTATION}]"
    body = json_annotation(annotations, AFFINITY_ANNOTATION, dict, _FIELD, findings)
    given = shaped_strictly(body or {}, _Affinity, findings, path) or _Affinity()
    affinity = Affinity(
        tuple(
            _read_avoidance(each, f"{path}.avoid[{index}]", findings)
            for index, each in enumerate(given.avoid)
        ),
        (*map(tuple, given.together), *_read_tasks(annotations, _TOGETHER, pod_sets, findings)),
        (*map(tuple, given.apart), *_read_tasks(annotations, _APART, pod_sets, findings)),
    )
    return None if affinity == Affinity() else affinity


def _read_avoidance(shape: _Avoidance, field: str, findings: Findings) -> Avoidance:
    return Avoidance(
        read_selector(shape.workloads, f"{field}.workloads", findings),
        read_tier(shape.tier, f"{field}.tier", findings),
        shape.tree,
        None
        if shape.namespaces is None
        else read_selector(shape.namespaces, f"{field}.namespaces", findings),
        shape.weight,
    )


def _read_tasks(
    annotations: Mapping[str, str], key: str, pod_sets: Collection[str], findings: Findings
) -> list[tuple[str, ...]]:
    """Volcano's `ps,worker;chief`. It is only a preference, so a fault doesn't hold work up."""
    lists = []
    for text in annotations.get(key, "").split(";"):
        names = tuple(dict.fromkeys(comma_separated(text)))
        if unknown := [name for name in names if name not in pod_sets]:
            findings.warn(
                f"{_FIELD}[{key}]",
                f"there is no pod set {quoted(unknown[0])}, so {quoted(text)} is ignored",
            )
        elif names:
            lists.append(names)
    return list(dict.fromkeys(lists))


def write_affinity(affinity: Affinity) -> str:
    avoid = [
        _Avoidance(
            _write_selector(rule.workloads),
            rule.tier,
            rule.tree,
            None if rule.namespaces is None else _write_selector(rule.namespaces),
            rule.weight,
        )
        for rule in affinity.avoid
    ]
    shape = _Affinity(avoid, list(map(list, affinity.together)), list(map(list, affinity.apart)))
    return msgspec.json.encode(shape).decode()


def _write_selector(selector: Selector) -> SelectorShape:
    return SelectorShape(
        match_expressions=[RequirementShape(r.key, r.operator, list(r.values)) for r in selector]
    )
