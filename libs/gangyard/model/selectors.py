"""Label selectors, node affinity, taints and tolerations, with Kubernetes' meaning."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from gangyard.model.value import Value

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

HOSTNAME_LABEL = "kubernetes.io/hostname"
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
NODE_NAME_FIELD = "metadata.name"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Value, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, passes."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not all(map(_INTEGER.fullmatch, (value, self.values[0]))):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator == "Gt" else difference < 0


Selector = tuple[Requirement, ...]


def matches(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class NodeTerm(Value, frozen=True):
    """One alternative of a required node affinity. An empty term matches no node."""

    labels: Selector = ()
    fields: Selector = ()

    def accepts(self, node_name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.labels or self.fields)
            and matches(self.labels, labels)
            and matches(self.fields, {NODE_NAME_FIELD: node_name})
        )


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Value, frozen=True):
    """An empty key or effect stands for any. With `exists`, so does the value."""

    key: str = ""
    exists: bool = False
    value: str = ""
    effect: str = ""
    seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.exists or self.value == taint.value)
        )


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations away."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None
