"""Turns gRPC submissions into Workload objects."""

from collections.abc import Sequence
from http import HTTPStatus

from msgspec.structs import replace

from gangyard.errors import AlreadyExistsError, InvalidInputError
from gangyard.kube.client import ApiError
from gangyard.kube.labels import OWNER_ANNOTATION, OWNER_CLIENT, TRACE_ANNOTATION
from gangyard.manifests import Json, workload_body
from gangyard.manifests.findings import quoted
from gangyard.model.workloads import Owner, Submission
from gangyard.runtime.telemetry import begin_trace
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.refusals import refusal
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


def for_client(body: Json) -> Json:
    annotations = body["metadata"].get("annotations", {}) | {OWNER_ANNOTATION: OWNER_CLIENT}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


class Submitter:
    def __init__(self, tracker: Tracker, catalog: Catalog) -> None:
        self._tracker = tracker
        self._catalog = catalog

    async def submit(
        self, submissions: Sequence[Submission], traceparent: str
    ) -> list[tuple[Tracked, bool]]:
        """One by one, which is their order in line. A refusal takes back the earlier ones."""
        bodies = [None if self._repeated(each) else await self._body(each) for each in submissions]
        results: list[tuple[Tracked, bool]] = []
        try:
            for submission, body in zip(submissions, bodies, strict=True):
                results.append(await self._create(submission, body, traceparent))
        except (ApiError, AlreadyExistsError) as error:
            for tracked in (tracked for tracked, created in results if created):
                await self._tracker.collection.delete(tracked.stored.key, tracked.uid)
            if isinstance(error, ApiError):
                raise refusal(error, _title(submission)) from error
            raise
        return results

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

    async def _body(self, submission: Submission) -> Json:
        try:
            spec = self._catalog.defaults.resolve(submission)
        except InvalidInputError as error:
            raise InvalidInputError(f"{_title(submission)}: spec.priority_class: {error}") from None
        queues, key = self._catalog.collections["LocalQueue"], (submission.namespace, spec.queue)
        if queues.get(*key) is None and not await queues.reread(key):
            raise InvalidInputError(
                f"{_title(submission)}: spec.queue: LocalQueue {quoted(spec.queue)} does not exist "
                f"in namespace {quoted(submission.namespace)}"
            )
        return for_client(workload_body(replace(submission, spec=spec)))

    async def _create(
        self, submission: Submission, body: Json | None, traceparent: str
    ) -> tuple[Tracked, bool]:
        key, workloads = (submission.namespace, submission.name), self._tracker.collection
        if body is not None:
            if trace := begin_trace("/".join(key), traceparent):
                body["metadata"]["annotations"][TRACE_ANNOTATION] = trace
            try:
                await workloads.create(body)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
                await workloads.reread(key)
                body = None
        tracked = self._repeated(submission) if body is None else self._tracker.named(key)
        if tracked is None:
            raise ApiError(HTTPStatus.CONFLICT, "it was deleted at the same moment")
        return tracked, body is not None


def _title(submission: Submission) -> str:
    return f"workload {submission.namespace}/{submission.name}"
