"""The controllers that turn jobs and pods into Workloads, and the steps in which they start."""

import asyncio
from typing import Any

from gangyard.kube.client import Kube
from gangyard.kube.events import Events
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.collection import (
    Collection,
)
from gangyard_admission.shell.kubernetes.from_kueue.earlier_jobs import installed_at
from gangyard_admission.shell.kubernetes.jobs import job_controls
from gangyard_admission.shell.kubernetes.jobs.controller import JobController
from gangyard_admission.shell.kubernetes.pod_groups import add_pod_groups
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.pods.kinds import add_pod_kinds
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.volcano_jobs.controller import VolcanoJobs
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


class Controllers:
    """Make it before the Workloads are listed: each controller tells the tracker of its kinds."""

    def __init__(
        self,
        kube: Kube,
        engine: Engine,
        tracker: Tracker,
        catalog: Catalog,
        events: Events,
        ancestry: Ancestry,
    ) -> None:
        self._kube = kube
        self.gangs = Gangs(kube, engine, tracker, catalog, events)
        add_pod_kinds(kube, self.gangs, events)
        self._groups = add_pod_groups(self.gangs, kube, engine, tracker, catalog, ancestry, events)
        self._volcano = VolcanoJobs(kube, engine, tracker, catalog, events, ancestry)
        self.of_jobs = [
            JobController(kube, control, engine, tracker, catalog, events, ancestry)
            for control in job_controls(engine.core.settings)
        ]
        self.loops = [self._volcano.run, self.gangs.run, *(each.run for each in self.of_jobs)]
        # Each of these has every object of its kind.
        self.jobs: list[Collection[Any]] = [each.jobs for each in self.of_jobs]
        self.jobs.append(self._volcano.jobs)
        # All that stand for workloads: also PodGroups, StatefulSets and the like.
        self.owners = [*self.jobs, *self.gangs.owners]

    async def load(self, group: asyncio.TaskGroup) -> None:
        """Call before the Workloads are listed."""
        for controller in self.of_jobs:
            group.create_task(controller.jobs.run())
        for controller in self.of_jobs:
            await controller.jobs.answered.wait()
        await self.gangs.load(group)
        await self._volcano.load(group)

    async def take_over(self) -> None:
        """Call once the Workloads are listed. Puts right those that Kueue or an outage has left."""
        await asyncio.gather(*(each.drop_orphans() for each in self.of_jobs))
        since = await installed_at(self._kube)
        await asyncio.gather(*(each.take_over(since) for each in self.of_jobs))
        await self.gangs.take_over()

    async def settle(self) -> None:
        """Call last before the first pass. Gives Volcano's Jobs and PodGroups their Workloads."""
        await self._volcano.settle()
        await self._groups.settle()
