"""Carries out the gRPC calls that change something, and the start from the store."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import structlog
from msgspec.structs import replace

from gangyard.common.v1.common_pb2 import APPLY_ACTION_UNCHANGED, AppliedObject
from gangyard.errors import AlreadyExistsError, InvalidInputError, NotFoundError, UnavailableError
from gangyard.manifests import Json, ManifestFile, ObjectRef
from gangyard.manifests.kinds import TOPOLOGY_KINDS, find_kind
from gangyard.manifests.objects import SUBMITTED_KINDS, ref_of
from gangyard.manifests.queue_uses import missing_queue
from gangyard.manifests.tree_problems import gives_tree, tree_warnings
from gangyard.manifests.volcano.queues import QUEUE, built_in_bodies, ref_of_key
from gangyard.model.queues import StopPolicy
from gangyard.model.workloads import (
    FINISHED,
    Check,
    EvictionCause,
    Outcome,
    State,
    Submission,
    Workload,
    WorkloadSpec,
)
from gangyard.ports import TopologyPort
from gangyard.runtime.clock import now_ms
from gangyard.runtime.parsing import parse_aside
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.backend import is_still
from gangyard_admission.shell.drafts import Draft, draft, only_jobs
from gangyard_admission.shell.embedded.applying import (
    Applier,
    Manifest,
    not_yet_started,
    read_manifests,
)
from gangyard_admission.shell.embedded.journal import Journal
from gangyard_admission.shell.embedded.objects import Objects
from gangyard_admission.shell.embedded.store import Store
from gangyard_admission.shell.embedded.upgrades import upgraded
from gangyard_admission.shell.embedded.workloads import Workloads, digest
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.maintenance.occupants import evict_attempts
from gangyard_admission.shell.near_misses import no_such_kind
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.usage.tables import TableShelf

log = structlog.get_logger()

_RETRY_SECONDS = 0.5
_SWEEP_SECONDS = 1.0
_MOST_IN_A_SWEEP = 2000
_APPLIED_IN_A_STRETCH = 200
# A call with more workloads would save less by sharing a pass than it loses by waiting for others.
_SMALL_CALL = 25


class EmbeddedBackend:
    """A `Backend`."""

    def __init__(
        self,
        engine: Engine,
        published: Published,
        topology: TopologyPort,
        data_dir: Path,
        files: Sequence[ManifestFile],
    ) -> None:
        self.loaded = asyncio.Event()
        self._engine = engine
        self._published = published
        self._topology = topology
        self._files = files
        self._store = Store(data_dir / "admission.db")
        self._journal = Journal(self._store, published, self._on_recorded)
        self.ledger_shelf = TableShelf(self._store, self._journal)
        self._workloads = Workloads(engine.core, self._journal)
        self._objects = Objects(engine.core, self._journal)
        self._applier = Applier(self._objects, self._workloads)
        # Keeps the objects still while manifests are translated against them.
        self._applying = asyncio.Lock()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._journal.run())
                await self._load()
                self.loaded.set()
                group.create_task(self._sweep())
        finally:
            await self._store.close()

    async def drain(self) -> None:
        await self._journal.durable()

    def persist(self, changes: list[Workload]) -> None:
        self._objects.take_histories()
        self._journal.seal(self._workloads.take(changes))

    async def submit(
        self, submissions: Sequence[Submission], traceparent: str
    ) -> list[tuple[Workload, bool]]:
        requests = list(map(digest, submissions))
        async with self._change(len(submissions)):
            checked = list(map(self._check_submission, submissions, requests))
            self._require_room(submissions, checked)
            results = [
                (found, False)
                if isinstance(found, Workload)
                else (self._workloads.create(submission, found, request, traceparent), True)
                for submission, request, found in zip(submissions, requests, checked, strict=True)
            ]
        return [(self._as_published(workload), created) for workload, created in results]

    async def draft(self, submissions: Sequence[Submission]) -> list[Draft]:
        async with self._engine.turn():
            checked = [(each, self._check_submission(each, digest(each))) for each in submissions]
            self._require_room(submissions, [found for _, found in checked])
        return [
            Draft(found, True) if isinstance(found, Workload) else draft(each, found, False)
            for each, found in checked
        ]

    async def draft_files(self, files: Sequence[ManifestFile]) -> tuple[list[Draft], list[str]]:
        documents = await parse_aside(files)
        async with self._applying:
            defaults = self._objects.defaults
            manifests, warnings = await asyncio.to_thread(read_manifests, documents, defaults)
            jobs = [each for each in manifests if each.entry.work]
            async with self._engine.turn():
                with only_jobs((each.entry for each in manifests), warnings):
                    self._applier.check(jobs)
                self._applier.require_room(jobs)
                return self._applier.drafts(jobs), warnings + self._applier.warnings(jobs)

    async def finish(self, endings: Sequence[tuple[Workload, Outcome]]) -> None:
        async with self._change(len(endings)) as core:
            for workload, outcome in endings:
                core.finish(workload.uid, outcome)

    async def release(self, workload: Workload) -> None:
        async with self._change() as core:
            if is_still(core, workload, State.ADMITTED, State.EVICTING):
                core.released(workload.uid, workload.status.attempt)

    async def confirm_shed(self, workload: Workload, revision: int) -> None:
        async with self._change() as core:
            core.shed_stopped(workload.uid, workload.status.attempt, revision)

    async def report_checkpoint(self, workload: Workload, at: int) -> None:
        async with self._change() as core:
            core.checkpointed(workload.uid, workload.status.attempt, at)

    async def set_check(self, workload: Workload, check: Check) -> None:
        async with self._change() as core:
            if is_still(core, workload, State.RESERVED, State.ADMITTED):
                # The core stamps a new answer, and so sees that a repeated one is no change.
                core.set_check(workload.uid, replace(check, changed_at=0))

    async def evict(
        self, workloads: Sequence[Workload], cause: EvictionCause, message: str
    ) -> None:
        async with self._change() as core:
            evict_attempts(core, workloads, cause, message)

    async def set_stop(self, ref: ObjectRef, stop: StopPolicy) -> bool:
        async with self._applying, self._change():
            return self._objects.set_stop(ref, stop)

    async def apply(self, files: Sequence[ManifestFile]) -> tuple[list[AppliedObject], list[str]]:
        # A caller that hangs up must not leave the nodes applied and the queues not.
        return await asyncio.shield(self._apply(files))

    async def delete(self, ref: ObjectRef) -> None:
        if ref.kind in TOPOLOGY_KINDS:
            await self._topology.delete(ref.kind, ref.name)
            return
        async with self._applying, self._change():
            if ref.kind not in SUBMITTED_KINDS:
                self._objects.delete(ref)
            elif workloads := self._workloads.made_from(ref):
                for workload in workloads:
                    self._workloads.delete(workload)
            else:
                raise NotFoundError(f"there is no {ref}")

    async def objects(self, kind: str) -> list[Json]:
        bodies = await (self._topology if kind in TOPOLOGY_KINDS else self._store).objects(kind)
        if kind == QUEUE:  # The built-in ones are stored only once a manifest has changed them.
            return list({ref_of(body): body for body in (*built_in_bodies(), *bodies)}.values())
        return bodies

    def objects_in_force(self, kinds: Sequence[str]) -> list[Json]:
        return self._objects.bodies(kinds)

    def workload_of_job(self, namespace: str, name: str) -> str | None:
        return name if self._published.get(namespace, name) else None

    async def workloads_of_job(self, namespace: str, name: str) -> list[str]:
        spelling, slash, name = name.rpartition("/")
        if not slash:
            return [name] if self._published.get(namespace, name) else []
        with suppress(InvalidInputError):
            if (kind := find_kind(spelling).id) in SUBMITTED_KINDS:
                made = self._workloads.made_from(ObjectRef(kind, namespace, name))
                return [each.name for each in made]
        raise no_such_kind(spelling, SUBMITTED_KINDS)

    async def halt_job(self, namespace: str, name: str) -> None:
        """Nothing replaces a workload here."""

    async def pods_of(self, workload: Workload) -> None:
        """Its client runs the pods."""

    @asynccontextmanager
    async def _change(self, workloads: int = 1) -> AsyncIterator[AdmissionCore]:
        """A turn that ends once it, and the scheduling pass after it, are durable.

        Even a turn that changes nothing waits: it may repeat a call whose write is under way.
        """
        async with self._engine.turn() as core:
            self._journal.require_writable()
            yield core
        await self._engine.decided(in_crowd=self._journal.is_writing and workloads <= _SMALL_CALL)
        await self._journal.durable()

    async def _sweep(self) -> None:
        while True:
            now = now_ms()
            if not self._workloads.expired(now, 1):
                await asyncio.sleep(_SWEEP_SECONDS)
                continue
            try:
                # The call that ended a workload still answers with it.
                await self._journal.durable()
                async with self._change():
                    expired = self._workloads.expired(now, _MOST_IN_A_SWEEP)
                    for workload in expired:
                        self._workloads.delete(workload)
            except UnavailableError:
                expired = []
            if len(expired) < _MOST_IN_A_SWEEP:
                await asyncio.sleep(_SWEEP_SECONDS)

    def _require_room(
        self, submissions: Sequence[Submission], checked: Sequence[Workload | WorkloadSpec]
    ) -> None:
        pairs = zip(submissions, checked, strict=True)
        new = (each.namespace for each, found in pairs if not isinstance(found, Workload))
        self._workloads.room.require_room(new)

    def _on_recorded(self, workloads: list[Workload]) -> None:
        event = partial(_tell_recorded, self._engine.core, workloads)
        # A start can't wait: placement repairs no gang that it has not been told to commit.
        if any(each.status.state is not FINISHED for each in workloads):
            self._engine.post(event)
        elif workloads:
            self._engine.post_unhurried(event)

    def _check_submission(self, submission: Submission, request: str) -> Workload | WorkloadSpec:
        """The workload that it repeats, or else the spec of a new one."""
        key = f"{submission.namespace}/{submission.name}"
        record = self._workloads.get(submission.namespace, submission.name)
        if record and record.request == request:
            return record.workload
        try:
            spec = self._objects.defaults.resolve(submission)
        except InvalidInputError as error:
            raise InvalidInputError(f"workload {key}: spec.priority_class: {error}") from None
        if record:
            if (spec, submission.labels) == (record.workload.spec, record.workload.labels):
                return record.workload
            raise AlreadyExistsError(
                f"workload {key} already exists, with different content; "
                "use another name, or delete it first"
            )
        if not (spec.queue or self._objects.has_shared_queue(spec.shared_queue)):
            cause = f"there is no {ref_of_key(spec.shared_queue)}"
            raise InvalidInputError(f"workload {key}: spec.volcano_queue: {cause}")
        if spec.queue and not self._objects.has_queue(submission.namespace, spec.queue):
            cause = missing_queue(ObjectRef("LocalQueue", submission.namespace, spec.queue))
            raise InvalidInputError(f"workload {key}: spec.queue: {cause}")
        return spec

    def _check(self, manifests: Sequence[Manifest]) -> None:
        self._objects.check_shared_queues(each.entry for each in manifests)
        self._applier.check(manifests)

    def _check_request(self, manifests: Sequence[Manifest]) -> list[str]:
        """Returns warnings. The files of a start have no limit: refused, they would stop it."""
        self._check(manifests)
        self._applier.require_room(manifests)
        return self._applier.warnings(manifests)

    def _as_published(self, workload: Workload) -> Workload:
        latest = self._published.get(workload.namespace, workload.name)
        return latest if latest and latest.uid == workload.uid else workload

    async def _apply(self, files: Sequence[ManifestFile]) -> tuple[list[AppliedObject], list[str]]:
        documents = await parse_aside(files)
        async with self._applying:
            defaults = self._objects.defaults
            manifests, warnings = await asyncio.to_thread(read_manifests, documents, defaults)
            forwarded = iter(await self._forward(manifests, self._check_request))
            applied: list[AppliedObject] = []
            async with self._change():
                warnings += await asyncio.to_thread(self._check_request, manifests)
                for each in manifests:
                    topological = _is_topology(each)
                    applied.append(next(forwarded) if topological else self._applier.apply(each))
                    if len(applied) % _APPLIED_IN_A_STRETCH == 0:
                        await asyncio.sleep(0)  # The turn goes on, but so must the event loop.
        warnings += await self._engine.foresight.of_entries(
            [
                manifest.entry
                for manifest, outcome in zip(manifests, applied, strict=True)
                if outcome.action != APPLY_ACTION_UNCHANGED
            ]
        )
        return applied, warnings + await self._tree_warnings(manifests)

    async def _tree_warnings(self, manifests: Sequence[Manifest]) -> list[str]:
        if entries := [each.entry for each in manifests if gives_tree(each.entry)]:
            # All is applied by now, so the call must not fail for want of its warnings.
            with suppress(UnavailableError):
                async for snapshot in self._topology.watch():
                    return tree_warnings(entries, snapshot)
        return []

    async def _forward(
        self, manifests: Sequence[Manifest], check: Callable[[Sequence[Manifest]], object]
    ) -> list[AppliedObject]:
        """Gives topology its objects, unless the others would be refused."""
        bodies = [each.entry.body for each in manifests if _is_topology(each)]
        if not bodies:
            return []
        async with self._engine.turn():
            self._journal.require_writable()
            await asyncio.to_thread(check, manifests)
        return await self._topology.apply(bodies)

    async def _load(self) -> None:
        files, self._files = self._files, ()
        documents = await parse_aside(files)
        stored = await self._store.open()
        records = [upgraded(record, self._objects.defaults) for record in stored.records]
        workloads = (record.workload for record in records)
        self._published.restore(stored.history_id, stored.revision, workloads)
        async with self._engine.turn():
            self._objects.restore(stored.objects, stored.histories)
            self._workloads.restore(records)
        defaults = self._objects.defaults
        manifests, warnings = await asyncio.to_thread(read_manifests, documents, defaults)
        for warning in warnings:
            log.warning(warning)
        async with self._engine.turn():
            for manifest in manifests:
                self._applier.refresh(manifest)
        await self._apply_at_start(list(not_yet_started(manifests, stored.started)))
        for warning in await self._tree_warnings(manifests):
            log.warning(warning)

    async def _apply_at_start(self, named: list[tuple[str, Manifest]]) -> None:
        async with self._engine.turn():
            # Refusing to start would leave no way to delete the workload that is in the way.
            conflicts = [self._applier.conflict(manifest) for _, manifest in named]
        for conflict in filter(None, conflicts):
            log.warning(f"skipped: {conflict}")
        named = [each for each, conflict in zip(named, conflicts, strict=True) if not conflict]
        await self._forward_patiently([manifest for _, manifest in named])
        async with self._engine.turn() as core:
            self._check([manifest for _, manifest in named])
            for warning in self._applier.warnings([manifest for _, manifest in named]):
                log.warning(warning)
            for name, manifest in named:
                if not _is_topology(manifest):
                    self._applier.apply(manifest)
                if name:
                    self._journal.staged.started[name] = manifest.request
            self.persist(core.take_changes())
        await self._journal.durable()

    async def _forward_patiently(self, manifests: Sequence[Manifest]) -> None:
        complaint = ""
        while True:
            try:
                await self._forward(manifests, self._check)
                return
            except UnavailableError as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("waiting for the topology service", error=complaint)
                await asyncio.sleep(_RETRY_SECONDS)


def _is_topology(manifest: Manifest) -> bool:
    return manifest.entry.ref.kind in TOPOLOGY_KINDS


def _tell_recorded(core: AdmissionCore, workloads: list[Workload]) -> None:
    for workload in workloads:
        if workload.status.state is FINISHED:
            core.delete(workload.uid)
        else:
            core.recorded(workload)
