"""What preflight finds. The rules' names and the fields of `as_data` are public."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.objects import ref_of
from gangyard.model.wording import some
from gangyard_cli.lint.problems import Rule as LintRule

BLOCKS, WARNS = True, False

_SHOWN_OBJECTS = 5


class Rule(StrEnum):
    """Besides lint's."""

    KUBERNETES_VERSION = "kubernetes-version"
    OLD_CRD = "old-crd"
    STORED_VERSION = "stored-version"
    UNSUPPORTED_FEATURE = "unsupported-feature"
    UNSUPPORTED_INTEGRATION = "unsupported-integration"
    CHANGED_MEANING = "changed-meaning"
    UNQUEUED_WORK = "unqueued-work"
    PARTIAL_GANG = "partial-gang"
    PEER_INSTALLATION = "peer-installation"
    PEER_CONFIGURATION = "peer-configuration"
    INEFFECTIVE_SETTING = "ineffective-setting"


@dataclass(frozen=True)
class Finding:
    blocks: bool
    rule: Rule | LintRule
    cause: str
    fix: str
    objects: tuple[ObjectRef, ...] = ()

    @property
    def severity(self) -> str:
        return "blocker" if self.blocks else "warning"

    def lines(self) -> Iterator[str]:
        yield f"{self.severity}: {self.cause} [{self.rule}]"
        if self.objects:
            yield f"    in: {some(map(str, self.objects), _SHOWN_OBJECTS)}"
        yield f"    fix: {self.fix}"

    def as_data(self) -> dict[str, Any]:
        return {
            "severity": self.severity,
            "rule": self.rule.value,
            "cause": self.cause,
            "fix": self.fix,
            "objects": [
                {"kind": each.kind, "namespace": each.namespace, "name": each.name}
                for each in self.objects
            ],
        }


def about(
    bodies: Iterable[Json], blocks: bool, rule: Rule | LintRule, cause: str, fix: str
) -> Iterator[Finding]:
    """One finding for all of them, and none if there are none."""
    if refs := sorted(set(map(_ref, bodies))):
        yield Finding(blocks, rule, cause, fix, tuple(refs))


def _ref(body: Json) -> ObjectRef:
    """Volcano's CronJob must not pass for Kubernetes' own."""
    ref = ref_of(body)
    if ref.kind == "CronJob" and body["apiVersion"] != "batch/v1":
        return ObjectRef("VolcanoCronJob", ref.namespace, ref.name)
    return ref
