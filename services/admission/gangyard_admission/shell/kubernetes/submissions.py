"""Turns gRPC submissions into Workload objects."""

from collections.abc import Sequence

from msgspec.structs import replace

from gangyard.errors import AlreadyExistsError, InvalidInputError, PreconditionError
from gangyard.kube.labels import OWNER_ANNOTATION, OWNER_CLIENT, TRACE_ANNOTATION
from gangyard.manifests import Json, workload_body
from gangyard.manifests.kinds import ObjectRef
from gangyard.manifests.queue_uses import missing_queue
from gangyard.manifests.volcano.queues import ref_of_key
from gangyard.model.workloads import Owner, Submission
from gangyard.runtime.telemetry import begin_trace
from gangyard_admission.shell.drafts import Draft, draft
from gangyard_admission.shell.kubernetes.creation import Creator, NameTakenError, NewObject
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


def for_client(body: Json) -> Json:
    annotations = body["metadata"].get("annotations", {}) | {OWNER_ANNOTATION: OWNER_CLIENT}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


class Submitter:
    def __init__(self, tracker: Tracker, catalog: Catalog, creator: Creator) -> None:
        self._creator = creator
        self._tracker = tracker
        self._catalog = catalog

    async def submit(
        self, submissions: Sequence[Submission], traceparent: str
    ) -> list[tuple[Tracked, bool]]:
        """Each workload, and whether it is new. If one is refused, none is created."""
        keys = [(each.namespace, each.name) for each in submissions]
        async with self._creator.reserving(keys):
            while True:
                earlier = [self._repeated(each) for each in submissions]
                fresh = [each for each, old in zip(submissions, earlier, strict=True) if not old]
                self._creator.require_room(each.namespace for each in fresh)
                objects = [await self._object(each, traceparent) for each in fresh]
                try:
                    if len(objects) > 1:
                        await self._creator.rehearse(objects)
                    await self._creator.create(objects)
                    break
                except NameTakenError as taken:
                    # The watch is behind. The next round compares it with what was submitted.
                    await self._tracker.collection.reread(taken.key)
                    if self._tracker.named(taken.key) is None:
                        raise
        created = {new.key for new in objects}
        results = []
        for key, before in zip(keys, earlier, strict=True):
            if (tracked := self._tracker.named(key) or before) is None:
                raise PreconditionError(f"workload {'/'.join(key)} was deleted at the same moment")
            results.append((tracked, key in created))
        return results

    async def draft(self, submissions: Sequence[Submission]) -> list[Draft]:
        drafts, objects = [], []
        for each in submissions:
            if earlier := self._repeated(each):
                drafts.append(Draft(earlier.durable, True))
            else:
                body = await body_for(each, self._catalog)
                objects.append(NewObject(self._tracker.collection, body, _title(each)))
                drafts.append(draft(each, read_spec(body, self._catalog.defaults), False))
        self._creator.require_room(new.key[0] for new in objects)
        await self._creator.rehearse(objects)
        return drafts

    def _repeated(self, submission: Submission) -> Tracked | None:
        """The workload that an earlier, equal submission made."""
        tracked = self._tracker.named((submission.namespace, submission.name))
        if tracked is None:
            return None
        present = tracked.durable
        wanted = read_spec(workload_body(submission), self._catalog.defaults)
        wanted = replace(wanted, active=present.spec.active)
        if submission.priority is None:  # Its class may have changed since.
            named = submission.spec.priority_class or present.spec.priority_class
            wanted = replace(wanted, priority=present.spec.priority, priority_class=named)
        if (present.owner, present.spec, present.labels) != (
            Owner.CLIENT,
            wanted,
            submission.labels,
        ):
            raise AlreadyExistsError(
                f"{_title(submission)} already exists, with different content; "
                "use another name, or delete it first"
            )
        return tracked

    async def _object(self, submission: Submission, traceparent: str) -> NewObject:
        body = await body_for(submission, self._catalog)
        if trace := begin_trace(f"{submission.namespace}/{submission.name}", traceparent):
            body["metadata"]["annotations"][TRACE_ANNOTATION] = trace
        return NewObject(self._tracker.collection, body, _title(submission))


async def body_for(submission: Submission, catalog: Catalog) -> Json:
    """Raises InvalidInputError for an unknown queue or class."""
    try:
        spec = catalog.defaults.resolve(submission)
    except InvalidInputError as error:
        raise InvalidInputError(f"{_title(submission)}: spec.priority_class: {error}") from None
    queue = submission.namespace, spec.queue
    if not (spec.queue or await catalog.has_shared_queue(spec.shared_queue)):
        cause = f"there is no {ref_of_key(spec.shared_queue)}"
        raise InvalidInputError(f"{_title(submission)}: spec.volcano_queue: {cause}")
    if spec.queue and not await catalog.has_queue(*queue):
        cause = missing_queue(ObjectRef("LocalQueue", *queue))
        raise InvalidInputError(f"{_title(submission)}: spec.queue: {cause}")
    return for_client(workload_body(replace(submission, spec=spec)))


def _title(submission: Submission) -> str:
    return f"workload {submission.namespace}/{submission.name}"
