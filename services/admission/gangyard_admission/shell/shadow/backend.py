"""Starts the parts of shadow mode in order, and answers the calls that only read."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import structlog

from gangyard.errors import AlreadyExistsError, PreconditionError
from gangyard.kube.client import Kube
from gangyard.kube.containment import contained, kept_running
from gangyard.kube.events import Events
from gangyard.manifests import KINDS, Json, ManifestFile, ObjectRef
from gangyard.model.diagnoses import PodsAtStage, PodStage
from gangyard.model.workloads import State, Submission, Workload
from gangyard.ports import MirrorPort
from gangyard.runtime.read_only import REFUSAL
from gangyard_admission.core.mirror import MirrorCore
from gangyard_admission.shell.drafts import Draft, draft
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.applying import Applier
from gangyard_admission.shell.kubernetes.collection import Collection, all_objects
from gangyard_admission.shell.kubernetes.creation import Creator
from gangyard_admission.shell.kubernetes.pod_stages import Tally
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.queues.history import read_history
from gangyard_admission.shell.kubernetes.submissions import body_for
from gangyard_admission.shell.kubernetes.workloads.reading import read_spec
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.shadow.judging import Judge
from gangyard_admission.shell.shadow.kueue import KueueSource
from gangyard_admission.shell.shadow.mirror import Mirror
from gangyard_admission.shell.shadow.names import workloads_named
from gangyard_admission.shell.shadow.sight import BlindSpots
from gangyard_admission.shell.shadow.sightings import Source, Surroundings
from gangyard_admission.shell.shadow.volcano import VolcanoSource
from gangyard_admission.shell.usage.memory import MemoryShelf

log = structlog.get_logger()

SOURCES: tuple[Callable[[Surroundings], Source], ...] = (KueueSource, VolcanoSource)

_POD = KINDS["Pod"]


class ShadowBackend:
    """A `Backend` on a read-only client. The peer's objects are the durable records."""

    def __init__(
        self,
        engine: Engine,
        core: MirrorCore,
        published: Published,
        placement: MirrorPort,
        kube: Kube,
    ) -> None:
        assert kube.is_read_only
        self.loaded = asyncio.Event()
        self.ledger_shelf = MemoryShelf(published)
        self.mirror = Mirror(engine, core, published, placement)
        self.blind_spots = BlindSpots(kube)
        self._engine, self._kube, self._published = engine, kube, published
        self._catalog = catalog = Catalog(kube, engine, Events(kube))  # Nothing sends these.
        self._pod_listeners: list[Callable[[Pod | None, Pod | None], None]] = []
        self._pods = Collection(kube, _POD, Pod, self._on_pod)
        surroundings = Surroundings(
            kube, core.settings, catalog, self._pods, self._pod_listeners, self.mirror
        )
        self.mirror.sources = [source(surroundings) for source in SOURCES]
        self._judge = Judge(engine, core)
        self._applier = Applier(kube, catalog, Creator(kube), catalog.collections)
        catalog.listen(("LocalQueue",), self._follow_history)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._catalog.run())
            group.create_task(self._pods.run())
            await self._catalog.synced()
            await self._pods.synced.wait()
            for source in self.mirror.sources:
                group.create_task(source.run())
            for source in self.mirror.sources:
                await source.synced.wait()
            await self.mirror.load()
            if not self.mirror.peer:
                log.warning("the cluster has neither Kueue's nor Volcano's CRDs: no job is seen")
            self.loaded.set()
            await self._engine.synced.wait()
            for run in (self.mirror.run, self._judge.run, self.blind_spots.run):
                group.create_task(kept_running(run))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new:
            new.spec = new.spec.copy()  # Lets go of the page or event that it was a part of.
        for listener in self._pod_listeners:
            with contained(_POD.kind):
                listener(old, new)

    def _follow_history(self, ref: ObjectRef) -> None:
        """The use that Kueue has counted for admission fair sharing."""
        if (body := self._catalog.body(ref)) and (history := read_history(body)):
            key = ref.namespace, ref.name
            self._engine.post(partial(self._engine.core.restore_history, key, history))

    async def drain(self) -> None:
        pass

    def persist(self, changes: list[Workload]) -> None:
        self._judge.stir()

    async def draft(self, submissions: Sequence[Submission]) -> list[Draft]:
        drafts = []
        for each in submissions:
            if present := self._published.get(each.namespace, each.name):
                raise AlreadyExistsError(f"workload {present.key} already exists; use another name")
            spec = read_spec(await body_for(each, self._catalog), self._catalog.defaults)
            drafts.append(draft(each, spec, exists=False))
        return drafts

    async def draft_files(self, files: Sequence[ManifestFile]) -> tuple[list[Draft], list[str]]:
        drafts, warnings = await self._applier.draft(files)
        return drafts, warnings + self.blind_spots.warnings

    async def objects(self, kind: str) -> list[Json]:
        return await all_objects(self._kube, KINDS[kind])

    def objects_in_force(self, kinds: Sequence[str]) -> list[Json]:
        return [body for kind in kinds for body in self._catalog.collections[kind]]

    def workload_of_job(self, namespace: str, name: str) -> str | None:
        sightings = self.mirror.of_job(namespace, name)
        workloads = [each.workload for each in sightings]
        workloads.sort(key=lambda each: (each.status.state is not State.FINISHED, each.created_at))
        return workloads[-1].name if workloads else None

    async def workloads_of_job(self, namespace: str, name: str) -> list[str]:
        return workloads_named(self.mirror, self._published, namespace, name)

    async def pods_of(self, workload: Workload) -> list[PodsAtStage] | None:
        sighting, grant = self.mirror.get(workload.uid), workload.status.grant
        if not (sighting and grant and (sighting.members or sighting.jobs)):
            return None
        pods, tally = [member.pod for member in sighting.members], Tally()
        tally.add(pods)
        absent = sum(part.count for part in grant.pod_sets)
        absent -= sum(pod.active or pod.succeeded for pod in pods)
        if absent <= 0 or workload.status.state is not State.ADMITTED:
            return tally.groups()
        message = "They do not exist, or bear no mark that ties them to this workload."
        return [PodsAtStage(PodStage.NOT_CREATED, absent, "", message), *tally.groups()]

    async def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise PreconditionError(REFUSAL)

    # The server refuses these calls before they get here.
    submit = finish = release = confirm_shed = report_checkpoint = set_check = _refuse
    evict = set_stop = apply = delete = halt_job = _refuse
