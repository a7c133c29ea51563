"""Runs the jobs of a kind that is given as a `JobDescription`."""

from functools import partial
from typing import Any

from gangyard.manifests import Json
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.described import places
from gangyard.manifests.jobs.interface import JobKind
from gangyard.manifests.paths import Path, read, spell_path
from gangyard.manifests.settings.job_kinds import as_text
from gangyard.model.job_kinds import JobDescription, Sign
from gangyard.model.workloads import Result
from gangyard_admission.shell.kubernetes.jobs.interface import JobControl, Progress


def described_control(definition: JobKind, description: JobDescription) -> JobControl:
    label = description.name_label
    return JobControl(
        definition,
        description.suspend,
        partial(described_progress, description),
        lambda job: {label: job["metadata"]["name"]} if label else {},
        resized=partial(_resized, description),
        children=None,
    )


def described_progress(description: JobDescription, job: Json) -> Progress:
    """It is never `busy`: only its pods can tell."""
    ready = not description.ready or _shown(description.ready, job) is not None
    for result, signs in (
        (Result.FAILED, description.failed),
        (Result.SUCCEEDED, description.succeeded),
    ):
        if (message := _shown(signs, job)) is not None:
            return Progress(result, message, False, ready)
    return Progress(None, "", False, ready)


def _shown(signs: tuple[Sign, ...], job: Json) -> str | None:
    """The message of the first that the job shows."""
    conditions = read(job, ("status", "conditions"))
    for sign in signs:
        if sign.field:
            if (value := read(job, sign.field)) is not None and as_text(value) == sign.value:
                return f"{spell_path(sign.field)} is {sign.value}"
            continue
        for each in conditions if isinstance(conditions, list) else ():
            if (read(each, ("type",)), read(each, ("status",))) == (sign.condition, "True"):
                return str(each.get("message") or "")
    return None


def _resized(description: JobDescription, job: Json, pod_set: str, count: int) -> dict[Path, Any]:
    return {
        (*place.root, *place.description.count): count
        for place in places(description, job, Findings())
        if place.name == pod_set and place.description.count
    }
