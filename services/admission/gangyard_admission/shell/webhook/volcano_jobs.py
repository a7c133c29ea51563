"""Fills in a Volcano Job's defaults, and refuses one that could not run."""

from collections.abc import Iterator

from gangyard.errors import InvalidInputError
from gangyard.manifests import Defaults, Json, validate_object
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import Path, spell_path, written
from gangyard.manifests.tpu.shapes import MOST_SUB_BLOCKS
from gangyard.manifests.volcano.job.spec import job_of
from gangyard.manifests.volcano.queue_names import DEFAULT, queue_key
from gangyard.manifests.volcano.queues import ref_of_key
from gangyard.model.settings import TpuSettings
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.webhook.reviews import Approval

_MUTABLE = ("minAvailable", "priorityClassName", "ttlSecondsAfterFinished")
_MUTABLE_IN_TASKS = ("replicas", "minAvailable")
_MUTABLE_IN_PARTITIONS = ("totalPartitions", "minPartitions")


async def review_volcano_job(catalog: Catalog, job: Json, old: Json | None) -> Approval:
    # An update can't change its templates, and a limit that came later must not freeze it.
    tpu = TpuSettings(max_sub_blocks=MOST_SUB_BLOCKS) if old else catalog.defaults.tpu
    warnings = validate_object(job, Defaults(partial=True, tpu=tpu))
    spec = _with_defaults(job)
    missing = []
    if old is None:
        missing = await _check_queue(catalog, job)
    elif field := next(_differences(_fixed(_with_defaults(old)), _fixed(spec), ("spec",)), None):
        raise InvalidInputError(
            f"{spell_path(field)}: can't be changed; only {', '.join(_MUTABLE)} and a task's "
            f"{', '.join((*_MUTABLE_IN_TASKS, *_MUTABLE_IN_PARTITIONS))} can"
        )
    # Without a LocalQueue, the missing queue is all that there is to say.
    queued = None if missing and QUEUE_LABEL not in job["metadata"].get("labels", {}) else job
    return Approval({"/spec": spec} if spec != job["spec"] else None, warnings + missing, queued)


def _with_defaults(body: Json) -> Json:
    job, spec = job_of(body), body["spec"]
    tasks = []
    for given, task in zip(spec["tasks"], job.tasks.values(), strict=True):
        filled = {"name": task.name, "minAvailable": task.min_available, "maxRetry": task.max_retry}
        if partitions := given.get("partitionPolicy"):
            filled["partitionPolicy"] = _with_tier_name(partitions)
        tasks.append(given | filled)
    plugins = {name: (spec.get("plugins") or {}).get(name) or [] for name in job.plugins}
    return _with_tier_name(spec) | {
        "queue": job.queue,
        "schedulerName": job.scheduler_name,
        "minAvailable": job.min_available,
        "maxRetry": job.max_retry,
        "tasks": tasks,
        **({"plugins": plugins} if plugins else {}),
    }


def _with_tier_name(parent: Json) -> Json:
    """Volcano's own CRD takes only a number in `highestTierAllowed`, and looks after we have."""
    network = dict(parent.get("networkTopology") or {})
    tier = network.get("highestTierAllowed")
    if not isinstance(tier, str):
        return parent
    del network["highestTierAllowed"]
    numbered = tier.isascii() and tier.isdecimal() and len(tier) < 10
    network |= {"highestTierAllowed": int(tier)} if numbered else {"highestTierName": tier}
    return parent | {"networkTopology": network}


def _fixed(spec: Json) -> Json:
    paths: list[Path] = [(field,) for field in _MUTABLE]
    for index, task in enumerate(spec["tasks"]):
        paths += (("tasks", index, field) for field in _MUTABLE_IN_TASKS)
        if task.get("partitionPolicy"):
            paths += (("tasks", index, "partitionPolicy", each) for each in _MUTABLE_IN_PARTITIONS)
    for path in paths:
        spec = written(spec, path, None)
    return spec


def _differences(old: object, new: object, path: Path) -> Iterator[Path]:
    """A typed client writes empty fields that the user left out, which changes nothing."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*path, index))
    elif isinstance(old, dict) or isinstance(new, dict):
        before, after = (each if isinstance(each, dict) else {} for each in (old, new))
        if path == ("spec", "plugins") and before.keys() != after.keys():
            yield path
        for key in before | after:
            yield from _differences(before.get(key), after.get(key), (*path, key))
    elif old != new and (old or new):
        yield path


async def _check_queue(catalog: Catalog, job: Json) -> list[str]:
    """A queue that is missing may be next in the same file, so the job waits for it."""
    metadata = job["metadata"]
    key = queue_key(job["spec"].get("queue") or DEFAULT, metadata["namespace"])
    title, labelled = f"spec.queue: {ref_of_key(key)}", QUEUE_LABEL in metadata.get("labels", {})
    if not await catalog.has_shared_queue(key):
        return [f"{title} does not exist{'' if labelled else ', so the job will wait for it'}"]
    family = catalog.family()
    if (queue := family.queues.get(key)) is None:
        return []
    if queue.closed:
        raise InvalidInputError(f"{title} is closed, and takes no new jobs")
    if above := family.closed_ancestor(queue):
        raise InvalidInputError(f"{title} is below {ref_of_key(above.key)}, which is closed")
    # `default` stays open to jobs, though every tenant's queues may hang from it.
    below = [each for each in family.queues.values() if each.parent == key]
    if children := sorted(e.key for e in below if bool(e.namespace) == bool(queue.namespace)):
        raise InvalidInputError(f"{title} is no leaf; name a queue below it, such as {children[0]}")
    return []
