"""The objects under examination, faulty ones included, and how much of the cluster they are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from gangyard.manifests import Document, ObjectRef
from gangyard.manifests.findings import Findings, closest
from gangyard.manifests.metadata import DEFAULT_QUEUE, QUEUE_LABEL
from gangyard.manifests.work import Work
from gangyard.model.queues import ClusterQueue, Cohort, Quota
from gangyard.model.settings import Settings
from gangyard.model.topology import TopologyUpdate
from gangyard.model.workloads import Submission
from gangyard_cli.lint.problems import Problem, Rule

V = TypeVar("V")

_MOST_COMPARISONS = 100_000  # Of names, for all suggestions together.


@dataclass(frozen=True, eq=False)
class Subject:
    """Unless it is `sound`, only the names in its `value` can be trusted, and it may have none."""

    ref: ObjectRef
    document: Document
    findings: Findings
    value: Any
    sound: bool = True

    @property
    def submission(self) -> Submission | None:
        """A Deployment's are all alike."""
        if isinstance(self.value, Work):
            return next(iter(self.value.submissions), None)
        return self.value if isinstance(self.value, Submission) else None

    def error(self, rule: Rule, field: str, cause: str, fix: str) -> Problem:
        return self.problem(True, rule, field, cause, fix)

    def warning(self, rule: Rule, field: str, cause: str, fix: str) -> Problem:
        return self.problem(False, rule, field, cause, fix)

    def problem(self, is_error: bool, rule: Rule, field: str, cause: str, fix: str) -> Problem:
        return Problem(is_error, rule, self.document, self.ref, field, cause, fix)


@dataclass
class Scope:
    """Without `settings`, the cluster's are unknown. `unlisted` kinds could not be read from it."""

    subjects: dict[ObjectRef, Subject]
    jobs: list[Subject]
    topology: TopologyUpdate
    settings: Settings | None
    is_live: bool
    unreadable_text: str
    unlisted: frozenset[str]
    not_checked: list[str]
    _comparisons: int = field(default=0, init=False)

    @cached_property
    def by_kind(self) -> dict[str, list[Subject]]:
        kinds = defaultdict(list)
        for ref, subject in self.subjects.items():
            kinds[ref.kind].append(subject)
        return dict(kinds)

    @cached_property
    def unreadable_words(self) -> frozenset[str]:
        return frozenset(re.findall(r"[\w.-]+", self.unreadable_text))

    @cached_property
    def knows_nodes(self) -> bool:
        """Sums over a part of the nodes would raise false alarms."""
        sound = all(each.sound for each in self.by_kind.get("Node", ()))
        return bool(self.topology.nodes) and sound and "Node" not in self.unreadable_words

    @property
    def has_no_nodes(self) -> bool:
        """As when an autoscaler has taken them all. Files without nodes merely don't tell."""
        named = "Node" in self.unlisted or "Node" in self.by_kind or "Node" in self.unreadable_words
        return self.is_live and not (named or self.topology.nodes)

    def each(self, kind: type[V]) -> Iterator[tuple[Subject, V]]:
        return ((s, s.value) for s in self.subjects.values() if isinstance(s.value, kind))

    def sound(self, kind: type[V]) -> Iterator[tuple[Subject, V]]:
        return (pair for pair in self.each(kind) if pair[0].sound)

    def quota_owners(self) -> Iterator[tuple[Subject, ClusterQueue | Cohort]]:
        yield from self.each(ClusterQueue)
        yield from self.each(Cohort)

    def value_of(self, kind: str, name: str, namespace: str = "") -> Any:
        """None unless the object is there, and sound."""
        subject = self.subjects.get(ObjectRef(kind, namespace, name))
        return subject.value if subject and subject.sound else None

    def is_queued(self, job: Submission) -> bool:
        """Work that names no queue is none of Gangyard's, unless the default queue is there."""
        default = ObjectRef("LocalQueue", job.namespace, DEFAULT_QUEUE)
        is_named = job.spec.queue != DEFAULT_QUEUE or QUEUE_LABEL in job.labels
        return is_named or default in self.subjects

    def suggest(self, name: str, choices: Iterable[str], cutoff: float = 0.8) -> str:
        """Gives up after a while, as thousands of faults would each meet thousands of names."""
        if self._comparisons > _MOST_COMPARISONS:
            return ""
        others = [choice for choice in choices if choice != name]
        self._comparisons += len(others)
        return closest(name, others, cutoff)

    def leave_out(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)


def quotas_of(owner: ClusterQueue | Cohort) -> Iterator[tuple[str, str, Quota, str]]:
    """Each with its flavor, resource and field."""
    for index, group in enumerate(owner.groups):
        for position, flavor in enumerate(group.flavors):
            for at, (resource, quota) in enumerate(flavor.quotas.items()):
                field = f"spec.resourceGroups[{index}].flavors[{position}].resources[{at}]"
                yield flavor.flavor, resource, quota, field
