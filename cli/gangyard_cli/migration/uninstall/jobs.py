"""Jobs that don't run get their templates back. Editing those of others would restart pods."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from gangyard.kube.client import Kube
from gangyard.kube.labels import ROUTE_LABEL, STARTED_ANNOTATION
from gangyard.kube.objects import Json, title_of
from gangyard.manifests.kinds import KINDS, group_of
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import Path, read, written
from gangyard.model.wording import counted, some
from gangyard_admission.shell.kubernetes.jobs import JOB_CONTROLS
from gangyard_admission.shell.kubernetes.jobs.interface import JobControl
from gangyard_admission.shell.kubernetes.jobs.mark import original
from gangyard_cli import terminal
from gangyard_cli.migration import sweep
from gangyard_cli.migration.bodies import labels_of
from gangyard_cli.migration.uninstall.plan import Plan

_ENDED = ("Completed", "Failed", "Terminated", "Aborted")


async def plan_jobs(plan: Plan) -> None:
    for control in JOB_CONTROLS:
        kind, due, waiting = control.definition.kind, [], []
        async for job in sweep.listed(plan.kube, kind):
            if _is_due(control, job):
                due.append(title_of(job))
            if _waits(control, job):
                waiting.append(title_of(job))
        order = "take Gangyard's changes out of the templates of {}"
        plan.add(due, f"suspended {kind.kind}", order, partial(_restore_all, plan.kube, control))
        if waiting and not plan.kueue_returns:
            plan.notes.append(_how_to_release(control, waiting))
    if not plan.volcano_returns:
        await _note_volcano_jobs(plan)


def _waits(control: JobControl, job: Json) -> bool:
    is_queued = QUEUE_LABEL in labels_of(job)
    return is_queued and bool(read(job, control.suspend)) and not _has_ended(control, job)


def _has_ended(control: JobControl, job: Json) -> bool:
    return control.progress({"status": {}} | job).result is not None


def _is_due(control: JobControl, job: Json) -> bool:
    """Also while its pods terminate: with our mark, a later Gangyard would stop it again."""
    if not read(job, control.suspend) or "deletionTimestamp" in job["metadata"]:
        return False
    return not _has_ended(control, job) and _restored(job) != job


def _restored(job: Json) -> Json:
    job = original(job)
    for path in list(_routes(job["spec"], ("spec",))):
        job = written(job, path, None)
    return job


def _routes(part: Any, path: Path) -> Iterator[Path]:
    if path[-2:] == ("labels", ROUTE_LABEL):
        yield path
    elif isinstance(part, dict | list):
        for step, inner in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _routes(inner, (*path, step))


async def _restore_all(kube: Kube, control: JobControl) -> None:
    kind = control.definition.kind

    async def restore(job: Json) -> None:
        if reset := control.status_reset({"status": {}} | job):
            job = await sweep.patch(kube, kind, job, {"status": reset}, "status")
        head = {"apiVersion": kind.api_version, "kind": kind.kind}  # A list's items may lack it.
        await kube.call("PUT", sweep.path_of(kind, job), head | _restored(job))

    try:
        await sweep.Sweep(kube, kind, partial(_is_due, control)).do(restore)
    except sweep.RefusedError as error:  # Without our webhook, the label does nothing.
        terminal.warn(str(error).splitlines())


def _how_to_release(control: JobControl, names: list[str]) -> str:
    kind = control.definition.kind
    marks = {"labels": {QUEUE_LABEL: None}, "annotations": {STARTED_ANNOTATION: None}}
    release = written({"metadata": marks}, control.suspend, False)
    resource = f"{kind.plural}.{group_of(kind.api_version)}"
    return (
        f"Nothing will start {counted(len(names), f'waiting {kind.kind}')}: {some(names)}. "
        f"To start one without quota: kubectl -n NAMESPACE patch {resource} NAME --type merge "
        f"-p '{msgspec.json.encode(release).decode()}'"
    )


async def _note_volcano_jobs(plan: Plan) -> None:
    def is_unfinished(job: Json) -> bool:
        return read(job, ("status", "state", "phase")) not in _ENDED

    if names := await sweep.Sweep(plan.kube, KINDS["VolcanoJob"], is_unfinished).titles():
        plan.notes.append(
            f"No controller is left for {counted(len(names), 'Volcano Job')}: {some(names)}. "
            "Their pods run on, but none is created or replaced, and their status stands still, "
            "until Gangyard or Volcano is installed."
        )
