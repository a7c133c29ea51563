"""Warns the author of a queued object that it can never start, or that its queue admits nothing."""

import asyncio
from contextlib import suppress

import structlog

from gangyard.access.veil import NAMELESS
from gangyard.errors import InvalidInputError
from gangyard.manifests import KINDS, Defaults, Json, translate_object
from gangyard.manifests.findings import Findings
from gangyard.manifests.jobs.cron_job import gather_cron_jobs
from gangyard.manifests.kueue_groups import group_name
from gangyard.manifests.objects import ref_of
from gangyard.manifests.paths import written
from gangyard.manifests.pod_owners import gather_pod_owners
from gangyard.manifests.roles import annotated
from gangyard.manifests.tpu.keys import SLICE_TOPOLOGY_ANNOTATION
from gangyard.manifests.tpu.slices import NO_SLICE
from gangyard.manifests.work import Source
from gangyard.model.workloads import Submission
from gangyard_admission.shell.drafts import draft
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.foresight import WATCH_LAG_SECONDS
from gangyard_admission.shell.kubernetes.collection import controller_of
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog

log = structlog.get_logger()

_OF_GROUPS = ("kueue.x-k8s.io/pod-group-", "kueue.x-k8s.io/retriable-in-group")


async def foresee(engine: Engine, catalog: Catalog, body: Json) -> list[str]:
    """Raises nothing. What a controller creates is left out, since nobody reads its warnings."""
    if controller_of(body["metadata"]) or not engine.synced.is_set():
        return []
    ref = ref_of(body, catalog.defaults)
    try:
        submission, faults = await _read(body, catalog.defaults)
    except Exception:
        log.exception("can't tell whether an object could ever start", object=str(ref))
        return []
    warnings = [f"{ref} can't be queued: {each.removeprefix(f'{ref}: ')}" for each in faults]
    if submission and submission.spec.pod_sets:
        prospect = await engine.foresight.of(draft(submission, submission.spec, False).workload)
        if prospect and engine.core.settings.separates_tenants:
            # The port asks for no token, so the namespace in a review proves nothing.
            prospect = prospect._replace(cause=NAMELESS.sentence(prospect.cause))
        warnings += [prospect.warning(str(ref))] if prospect else []
    return warnings


async def _read(body: Json, defaults: Defaults) -> tuple[Submission | None, list[str]]:
    """Also what it names that does not exist. Its size may be known all the same."""
    with suppress(InvalidInputError):
        return _first_submission(body, defaults), []
    await asyncio.sleep(WATCH_LAG_SECONDS)  # Its class may have come just before it.
    try:
        return _first_submission(body, defaults), []
    except InvalidInputError as error:
        faults = str(error).splitlines()
    lenient = defaults.copy()
    lenient.partial = True
    with suppress(InvalidInputError):
        return _first_submission(body, lenient), faults
    return None, faults


def _first_submission(body: Json, defaults: Defaults) -> Submission | None:
    """An object's workloads are all alike. Raises InvalidInputError."""
    ref = ref_of(body, defaults)
    if ref.kind in ("Deployment", "LeaderWorkerSet") and body["spec"].get("replicas"):
        body = written(body, ("spec", "replicas"), 1)
    elif ref.kind == "Pod":
        body = _by_itself(body)
    if isinstance(translated := translate_object(body, defaults), Submission):
        return translated
    source = Source(KINDS[ref.kind], ref, body, Findings())
    for gather in (gather_cron_jobs, gather_pod_owners):
        gather([source], defaults)
    source.findings.raise_errors()
    return next(iter(source.work.submissions), None) if source.work else None


def _by_itself(pod: Json) -> Json:
    """The rest of its group is unknown, but what stops one pod stops them all."""
    metadata = pod["metadata"]
    if not group_name(metadata.get("labels", {}), metadata.get("annotations", {})):
        return pod
    for field in ("labels", "annotations"):
        marks = {k: v for k, v in metadata.get(field, {}).items() if not k.startswith(_OF_GROUPS)}
        pod = written(pod, ("metadata", field), marks)
    return annotated(pod, {SLICE_TOPOLOGY_ANNOTATION: NO_SLICE})
