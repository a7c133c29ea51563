"""Applies users' manifests to the cluster."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from gangyard.common.v1 import common_pb2 as pb
from gangyard.errors import GangyardError, PreconditionError, UnavailableError
from gangyard.kube.client import APPLY_PATCH, ApiError, Kube
from gangyard.kube.objects import find
from gangyard.manifests import (
    Entry,
    Json,
    ManifestError,
    ManifestFile,
    ObjectRef,
    convert,
    translate,
)
from gangyard.manifests.bundle import Bundle
from gangyard.manifests.kinds import DEFAULT_NAMESPACE, TOPOLOGY_KINDS, Kind, group_of
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.names import random_suffix
from gangyard.manifests.paths import written
from gangyard.manifests.queue_uses import queue_uses
from gangyard.model.workloads import Owner
from gangyard.runtime.parsing import parse_aside
from gangyard_admission.shell.drafts import Draft, draft, only_jobs
from gangyard_admission.shell.foresight import Foresight
from gangyard_admission.shell.kubernetes.collection import (
    Collection,
    JsonCollection,
    key_of,
    path_of,
)
from gangyard_admission.shell.kubernetes.creation import Creator, NewObject
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.refusals import UNFIT, refusal
from gangyard_admission.shell.kubernetes.submissions import for_client

_WRITTEN_BY_USERS = ("name", "generateName", "namespace", "labels", "annotations")
_DRY_RUN = {"dryRun": "All"}
_MAX_PREFIX = 58

# Embedded mode takes these from files. A cluster's own agents write them.
CLUSTERS_OWN_KINDS = frozenset(TOPOLOGY_KINDS) - {"Topology", "HyperNode"}


class _Step(NamedTuple):
    entry: Entry
    body: Json
    before: Json | None

    @property
    def is_work(self) -> bool:
        return self.entry.work is not None


class Applier:
    """`collections` are those, by kind, that must know of an object once it is applied."""

    def __init__(
        self,
        kube: Kube,
        catalog: Catalog,
        creator: Creator,
        collections: Mapping[str, Collection[Any]],
        foresight: Foresight | None = None,
    ) -> None:
        self._kube = kube
        self._catalog = catalog
        self._creator = creator
        self._collections = collections
        self._foresight = foresight

    async def apply(
        self, files: Sequence[ManifestFile]
    ) -> tuple[list[pb.AppliedObject], list[str]]:
        bundle = await self._translate(files)
        skipped = Counter(e.ref.kind for e in bundle.entries if e.ref.kind in CLUSTERS_OWN_KINDS)
        warnings = bundle.warnings + [
            f"skipped {count} of kind {kind}: these come from the cluster"
            for kind, count in skipped.items()
        ]
        entries = [entry for entry in bundle.entries if entry.ref.kind not in skipped]
        entries.sort(key=lambda entry: entry.ref.kind != "Namespace")
        if errors := await self._unserved(entries):
            raise ManifestError(errors, warnings)
        bodies = [_body(entry) for entry in entries]
        async with self._creator.reserving(map(key_of, bodies)), self._catalog.applying(entries):
            steps = await self._checked(entries, bodies, warnings)
            applied = await self._carry_out(steps, warnings)
        if self._foresight:
            warnings += await self._foresight.of_entries(s.entry for s in steps if not s.before)
        return applied, warnings

    async def draft(self, files: Sequence[ManifestFile]) -> tuple[list[Draft], list[str]]:
        """What `apply` would queue. The API server checks the jobs, and stores nothing."""
        bundle = await self._translate(files)
        jobs, warnings = [entry for entry in bundle.entries if entry.work], bundle.warnings
        with only_jobs(bundle.entries, warnings):
            if errors := await self._unserved(jobs):
                raise ManifestError(errors, warnings)
            steps = await self._checked(jobs, list(map(_body, jobs)), warnings)
        return [
            draft(each, each.spec, before is not None, owner)
            for entry, _, before in steps
            for owner in [Owner.CLIENT if entry.ref.kind == "Workload" else Owner.JOB]
            for each in (entry.work.submissions if entry.work else ())
        ], warnings

    async def _translate(self, files: Sequence[ManifestFile]) -> Bundle:
        documents = await parse_aside(files)
        return await asyncio.to_thread(translate, documents, self._catalog.defaults.copy())

    async def _checked(
        self, entries: Sequence[Entry], bodies: Sequence[Json], warnings: list[str]
    ) -> list[_Step]:
        steps = []
        for entry, body in zip(entries, bodies, strict=True):
            before = await find(self._kube, path_of(entry.kind, key_of(body)))
            steps.append(_Step(entry, body, before))
        self._creator.require_room(
            each.namespace
            for entry, _, before in steps
            if entry.work and not before
            for each in entry.work.submissions
        )
        if errors := await self._missing_queues(steps, warnings) or await self._rehearse(steps):
            raise ManifestError(errors, warnings)
        return steps

    async def _unserved(self, entries: Sequence[Entry]) -> list[str]:
        errors = []
        served: dict[str, set[str]] = {}
        for entry in {entry.ref.kind: entry for entry in reversed(entries)}.values():
            kind = entry.kind
            if not (group := group_of(kind.api_version)):
                continue
            if kind.api_version not in served:
                listing = await find(self._kube, f"/apis/{kind.api_version}") or {}
                served[kind.api_version] = {each["name"] for each in listing.get("resources", ())}
            if kind.plural not in served[kind.api_version]:
                errors.append(
                    f"{entry.where()}: the cluster does not serve {kind.kind} in "
                    f"{kind.api_version}; install the CRD {kind.plural}.{group} first"
                )
        return errors

    async def _missing_queues(self, steps: list[_Step], warnings: list[str]) -> list[str]:
        exists = {step.entry.ref: True for step in steps}
        complaints: dict[str, bool] = {}
        for entry, _, before in steps:
            for submission in entry.work.submissions if entry.work and not before else ():
                for use in queue_uses(entry, submission):
                    if use.queue not in exists:
                        exists[use.queue] = await self._exists(use.queue)
                    if not exists[use.queue]:
                        complaints[use.complaint()] = use.required
        warnings += (text for text, required in complaints.items() if not required)
        return [text for text, required in complaints.items() if required]

    async def _exists(self, queue: ObjectRef) -> bool:
        if queue.kind == "LocalQueue":
            return await self._catalog.has_queue(queue.namespace, queue.name)
        return await self._catalog.has_shared_queue(f"{queue.namespace}/{queue.name}".lstrip("/"))

    def _collection(self, kind: Kind) -> Collection[Any]:
        """For a kind that is not followed, a cache that only knows of these writes."""
        known = self._collections.get(kind.id)
        return JsonCollection(self._kube, kind, lambda old, new: None) if known is None else known

    async def _rehearse(self, steps: list[_Step]) -> list[str]:
        """A dry run, so that if the API server would refuse one object, none is applied."""
        if self._kube.is_read_only:  # A dry run takes the right to write.
            return []
        coming = {e.ref.name for e, _, before in steps if e.ref.kind == "Namespace" and not before}
        errors = []
        for step in steps:
            entry = step.entry
            try:
                try:
                    if not step.is_work:
                        await self._patch(step, _DRY_RUN)
                    elif not step.before:
                        await self._rehearse_creation(step, entry.ref.namespace)
                except ApiError as error:
                    if error.status != HTTPStatus.NOT_FOUND or entry.ref.namespace not in coming:
                        raise
                    await self._rehearse_elsewhere(step)
            except ApiError as error:
                errors.append(str(refusal(error, entry.where())))
        return errors

    async def _rehearse_elsewhere(self, step: _Step) -> None:
        """The API server checks nothing in a namespace that does not exist, so `default` stands in.

        Its names and quotas have no bearing on the object.
        """
        try:
            await self._rehearse_creation(step, DEFAULT_NAMESPACE)
        except ApiError as error:
            if error.status in UNFIT:
                raise

    async def _rehearse_creation(self, step: _Step, namespace: str) -> None:
        body = step.body | {"metadata": step.body["metadata"] | {"namespace": namespace}}
        path = path_of(step.entry.kind, (namespace, ""))
        await self._kube.call("POST", path, body, params=_DRY_RUN)

    async def _carry_out(self, steps: list[_Step], warnings: list[str]) -> list[pb.AppliedObject]:
        """Work is only ever created: applying a running job again would undo its start."""
        applied, work, changed = [], [], 0
        try:
            for step in steps:
                entry, body, before = step
                action = pb.APPLY_ACTION_UNCHANGED if before else pb.APPLY_ACTION_CREATED
                if not step.is_work:
                    after = await self._put(step)
                    if before and _content(before) != _content(after):
                        action = pb.APPLY_ACTION_CONFIGURED
                    changed += action != pb.APPLY_ACTION_UNCHANGED
                elif before:
                    warnings.append(
                        f"{entry.where()}: exists, and is left as it is; edit it with kubectl"
                    )
                else:
                    work.append(NewObject(self._collection(entry.kind), body, entry.where()))
                namespace, name = key_of(body)
                reference = pb.ObjectReference(kind=entry.ref.kind, namespace=namespace, name=name)
                applied.append(pb.AppliedObject(object=reference, action=action))
            await self._creator.create(work)
        except GangyardError as error:
            if not changed:
                raise
            # Not INVALID_ARGUMENT, which promises that nothing has changed.
            kind = UnavailableError if isinstance(error, UnavailableError) else PreconditionError
            raise kind(
                f"{error}\nNo Job or Workload was created, but {changed} of the other objects "
                "had been applied: apply the files again once this is put right"
            ) from error
        return applied

    async def _put(self, step: _Step) -> Json:
        try:
            reply = await self._patch(step, {})
        except ApiError as error:
            raise refusal(error, step.entry.where()) from error
        if collection := self._collections.get(step.entry.ref.kind):
            collection.observe(reply)
        return msgspec.json.decode(reply, type=Json)

    async def _patch(self, step: _Step, params: dict[str, str]) -> bytes:
        return await self._kube.call(
            "PATCH",
            path_of(step.entry.kind, key_of(step.body)),
            step.body,
            params=params | {"fieldManager": "gangyard", "force": "true"},
            content_type=APPLY_PATCH,
        )


def _body(entry: Entry) -> Json:
    body = _content(convert(entry.body, entry.kind.api_version))
    metadata = body["metadata"]
    if entry.generate_name:
        # As the API server would, but a name must be known in advance to be withheld.
        metadata["name"] = entry.ref.name[:_MAX_PREFIX] + random_suffix()
    if entry.ref.kind == "Workload":
        return for_client(body)
    submissions = entry.work.submissions if entry.work else ()
    if not (submissions and (queue := submissions[0].spec.queue)):
        return body
    # Without the label, nothing would hold it in the queue that it was checked against.
    root = ("spec", "jobTemplate") if entry.ref.kind == "CronJob" else ()
    labelled: Json = written(body, (*root, "metadata", "labels", QUEUE_LABEL), queue)
    return labelled


def _content(body: Json) -> Json:
    metadata = {key: body["metadata"][key] for key in _WRITTEN_BY_USERS if key in body["metadata"]}
    return {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}
