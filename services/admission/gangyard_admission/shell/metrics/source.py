"""Reads admission's metrics for one scrape, in slices that let the event loop go on."""

import asyncio
import platform
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version

from gangyard.errors import GangyardError
from gangyard.model.capacity import NodeGroup
from gangyard.model.queues import DEFAULT_QUEUE, ROOT_QUEUE, SHARED_FLAVOR, grant_name
from gangyard.runtime.clock import now_ms
from gangyard.runtime.pacing import Rhythm, in_stretches
from gangyard.runtime.series import Readings
from gangyard_admission.core.census import Tally
from gangyard_admission.core.entry import LocalKey
from gangyard_admission.shell.audit.rounds import Audit
from gangyard_admission.shell.audit.suspects import Drift
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.metrics import kueue, own
from gangyard_admission.shell.metrics.gauges import Gauges
from gangyard_admission.shell.metrics.recorder import Recorder
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.usage.keeper import Keeper

_RHYTHM = Rhythm(stretch=0.005, pause=0, longest=0.05)
_PLACEMENT_SECONDS = 3


class AdmissionMetrics:
    """Until `loaded` is set there are none, as a standby has none."""

    def __init__(
        self,
        engine: Engine,
        published: Published,
        loaded: asyncio.Event,
        keeper: Keeper | None = None,
        audit: Audit | None = None,
    ) -> None:
        self._audit = audit
        self._keeper = keeper
        self._engine = engine
        self._core = engine.core
        self._census = engine.core.census
        self._loaded = loaded
        # These exist on every cluster, also where nobody uses Volcano's queues.
        self._unlisted = {ROOT_QUEUE, DEFAULT_QUEUE}
        self._recorder = Recorder(self._census.exists)
        published.listeners.append(self._recorder.hear)

    async def read(self) -> Readings:
        engine = self._engine
        readings = Readings(replica_role="leader" if engine.has_pods else "standalone")
        if not self._loaded.is_set():
            return readings
        queues: defaultdict[str, Tally] = defaultdict(Tally)
        local_queues: defaultdict[LocalKey, Tally] = defaultdict(Tally)
        await in_stretches(self._counted(readings), _RHYTHM)
        await in_stretches(self._census.count(queues, local_queues), _RHYTHM)
        gauges = Gauges(readings, self._census, self._core.settings, now_ms())
        await in_stretches(self._queues(gauges, queues), _RHYTHM, engine.glance)
        await in_stretches(self._local_queues(gauges, local_queues), _RHYTHM)
        with suppress(GangyardError, TimeoutError):
            async with asyncio.timeout(_PLACEMENT_SECONDS):
                await self._flavors(gauges)
        readings.add(own.PLACEMENT_UP, (), engine.placement_up)
        if self._keeper:
            readings.add(own.LEDGER_UP, (), self._keeper.is_recording)
        if self._audit:
            readings.add(own.AUDIT_AGE, (), self._audit.age_seconds)
            for drift, count in self._audit.found.items():
                readings.add(own.AUDIT_DRIFT, (str(drift),), count)
            for drift in (Drift.UNCHARGED_POD, Drift.UNCHARGED_JOB):
                readings.add(own.AUDIT_SPARED, (str(drift),), self._audit.spared[drift])
        if not engine.decides:
            # Beside the real Kueue's, these would count everything twice in dashboards and alerts.
            for series in [each for each in readings.cells if each.name.startswith("kueue_")]:
                del readings.cells[series]
        return readings

    def _counted(self, readings: Readings) -> Iterator[None]:
        build = f"gangyard-{version('gangyard')}", "", "", "", ""
        readings.add(kueue.BUILD, (*build, f"{sys.platform}/{platform.machine()}"))
        readings.add(own.RESCUES, (), self._core.watchdog_rescues)
        for counts in self._engine.passes.readings, *self._recorder.current():
            readings.include(counts)
            yield

    def _queues(self, gauges: Gauges, tallies: defaultdict[str, Tally]) -> Iterator[None]:
        core = self._core
        gauges.workloads("", tallies[""])
        for name in core.cluster_queue_names():
            if report := core.cluster_queue_report(name):
                gauges.workloads(name, tallies[name])
                gauges.cluster_queue(report, tallies[name])
            yield
        for name in self._census.cohort_names():
            gauges.cohort(name)
            yield
        if grant_name(DEFAULT_QUEUE) in tallies:
            self._unlisted.discard(DEFAULT_QUEUE)
        for key in core.shared_queue_keys():
            if key not in self._unlisted and (shared := core.shared_queue_report(key)):
                name = grant_name(key)
                gauges.workloads(name, tallies[name])
                gauges.shared_queue(name, shared, tallies[name])
            yield

    def _local_queues(self, gauges: Gauges, tallies: dict[LocalKey, Tally]) -> Iterator[None]:
        for queue in self._census.local_queues():
            gauges.local_queue(queue, tallies[queue.namespace, queue.name])
            yield

    async def _flavors(self, gauges: Gauges) -> None:
        if not self._engine.placement_up:
            return
        groups = {f.name: NodeGroup(f.node_labels, f.tree) for f in self._census.flavors()}
        asked = groups | {SHARED_FLAVOR: NodeGroup()}
        found = dict(zip(asked, await self._engine.measure(list(asked.values())), strict=True))
        for name in groups if groups and not gauges.has_shared_queues else asked:
            gauges.flavor(name, found[name])
        gauges.cluster(groups, found)
