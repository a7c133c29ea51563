"""What a kind of job must say to be run. How it becomes a Workload is in `gangyard.manifests`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gangyard.manifests import Json
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.interface import JobKind, JobPodSet
from gangyard.manifests.shapes import shaped
from gangyard.model.workloads import Result
from gangyard_admission.shell.kubernetes.edits import Path


class Progress(NamedTuple):
    """What a job's status says. `busy` is that it counts pods that run or are terminating."""

    result: Result | None
    message: str
    busy: bool
    ready: bool


@dataclass(frozen=True)
class JobControl:
    """Each function gets the whole job."""

    definition: JobKind
    suspend: Path
    progress: Callable[[Json], Progress]
    # Per pod set, the pods that it no longer needs. Gets the job as it was before it started.
    reclaimable: Callable[[Json], dict[str, int]]
    # The fields to set for a pod set to run with fewer pods.
    resized: Callable[[Json, str, int], dict[Path, Any]]
    pod_labels: Callable[[Json], dict[str, str]]
    # A merge patch that its status needs before its templates may change again, if any.
    status_reset: Callable[[Json], Json | None]

    def pod_sets(self, job: Json) -> list[JobPodSet]:
        findings = Findings()
        shape = shaped(job, self.definition.shape, findings)
        findings.raise_errors()
        return self.definition.pod_sets(shape, job, findings)
