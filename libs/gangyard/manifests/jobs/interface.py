"""What a kind of job must say about itself. The rest of its Workload is the same for all kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gangyard.manifests.findings import Findings
from gangyard.manifests.kinds import Json, Kind
from gangyard.manifests.metadata import Object


@dataclass(frozen=True)
class JobPodSet:
    """Identical pods of a job. The fields say where the job gives the template and the count.

    An `elastic` set starts with `min_count` pods, and grows to `count`.
    """

    name: str
    template: Json
    template_field: str
    count: int
    count_field: str
    min_count: int | None = None
    rank_label: str = ""
    elastic: bool = False


@dataclass(frozen=True)
class JobKind:
    """`pod_sets` gets the job both as its `shape` and as JSON, which it has been checked against.

    A shape declares each pod template as a `Template`, so that they are checked too.
    """

    kind: Kind
    shape: type[Object]
    pod_sets: Callable[[Any, Json, Findings], list[JobPodSet]]
