"""Label selectors, taints and tolerations: their spelling, and the rules for their values."""

import re
from collections.abc import Iterable
from typing import Literal

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.names import KEY, LABEL_VALUE, check_labels
from gangyard.manifests.shapes import Shape
from gangyard.model.selectors import NodeTerm, Operator, Requirement, Selector, Taint, Toleration

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class RequirementShape(Shape, omit_defaults=True):
    key: str
    operator: Operator
    values: list[str] = []


class SelectorShape(Shape, omit_defaults=True):
    match_labels: dict[str, str] = {}
    match_expressions: list[RequirementShape] = []


class NodeTermShape(Shape):
    match_expressions: list[RequirementShape] = []
    match_fields: list[RequirementShape] = []


class TaintShape(Shape):
    unread = "timeAdded"

    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class TolerationShape(Shape):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class PodTolerationShape(TolerationShape):
    """Since Kubernetes 1.35 it may compare numbers. Such a pod still takes its node's room."""

    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""  # type: ignore[assignment]


def compares_numbers(shape: TolerationShape) -> bool:
    return shape.operator not in ("", "Equal", "Exists")


def read_requirements(shapes: list[RequirementShape]) -> Selector:
    return tuple(Requirement(each.key, each.operator, tuple(each.values)) for each in shapes)


def read_selector(shape: SelectorShape, field: str, findings: Findings) -> Selector:
    check_labels(shape.match_labels, f"{field}.matchLabels", findings)
    expressions = read_requirements(shape.match_expressions)
    check_selector(expressions, f"{field}.matchExpressions", findings)
    labels = sorted(shape.match_labels.items())
    return (*(Requirement(key, "In", (value,)) for key, value in labels), *expressions)


def read_node_term(shape: NodeTermShape) -> NodeTerm:
    labels, fields = shape.match_expressions, shape.match_fields
    return NodeTerm(read_requirements(labels), read_requirements(fields))


def write_requirements(selector: Selector) -> list[Json]:
    return [
        {"key": each.key, "operator": each.operator}
        | ({"values": list(each.values)} if each.values else {})
        for each in selector
    ]


def check_selector(selector: Selector, field: str, findings: Findings) -> None:
    """For one that selects anything but nodes, and so can't compare numbers."""
    for index, requirement in enumerate(selector):
        path = f"{field}[{index}]"
        if requirement.operator in ("Gt", "Lt"):
            findings.error(f"{path}.operator", "must be one of DoesNotExist, Exists, In, NotIn")
        else:
            check_requirement(requirement, path, findings)


def check_requirement(requirement: Requirement, field: str, findings: Findings) -> None:
    KEY.check(requirement.key, f"{field}.key", findings)
    operator, values = requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        if not values:
            findings.error(f"{field}.values", f"{operator} needs at least one value")
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            findings.error(f"{field}.values", f"{operator} takes no values")
    elif operator not in ("Gt", "Lt"):
        findings.error(f"{field}.operator", f"{quoted(operator)} is not an operator")
    elif len(values) != 1 or not re.fullmatch(r"[+-]?[0-9]{1,19}", values[0]):
        findings.error(f"{field}.values", f"{operator} needs exactly one whole number")


def read_taints(shapes: list[TaintShape], field: str, findings: Findings) -> tuple[Taint, ...]:
    for index, shape in enumerate(shapes):
        KEY.check(shape.key, f"{field}[{index}].key", findings)
        LABEL_VALUE.check(shape.value, f"{field}[{index}].value", findings)
    return tuple(Taint(shape.key, shape.effect, shape.value) for shape in shapes)


def read_tolerations(shapes: Iterable[TolerationShape]) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            each.key, each.operator == "Exists", each.value, each.effect, each.toleration_seconds
        )
        for each in shapes
        if not compares_numbers(each)
    )


def check_tolerations(tolerations: Iterable[Toleration], field: str, findings: Findings) -> None:
    if not findings.strict:
        return
    for index, toleration in enumerate(tolerations):
        path = f"{field}[{index}]"
        if toleration.key:
            KEY.check(toleration.key, f"{path}.key", findings)
        elif not toleration.exists:
            findings.error(f"{path}.key", "is required unless the operator is Exists")
        if toleration.exists and toleration.value:
            findings.error(f"{path}.value", "must be empty when the operator is Exists")
        LABEL_VALUE.check(toleration.value, f"{path}.value", findings)
        if toleration.effect not in ("", *_EFFECTS):
            cause = f"must be one of {', '.join(_EFFECTS)}, not {quoted(toleration.effect)}"
            findings.error(f"{path}.effect", cause)
        elif toleration.seconds is not None and toleration.effect != "NoExecute":
            findings.error(f"{path}.effect", "must be NoExecute for a toleration with a time limit")
