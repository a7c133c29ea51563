"""Gives the gangs that came while nobody led their Workloads, before anything is decided."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.kube.events import Events, Subject
from gangyard.kube.labels import HELD_LABEL, OUR_SCHEDULERS, ROUTE_LABEL
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import KINDS
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.volcano.pod_groups import COSCHEDULING_GROUP, COSCHEDULING_LABEL
from gangyard.model.workloads import State
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import Key, path_of
from gangyard_admission.shell.kubernetes.from_volcano.adopter import (
    Adopter,
    before_the_first_pass,
    until_settled,
)
from gangyard_admission.shell.kubernetes.from_volcano.grants import paid_for
from gangyard_admission.shell.kubernetes.pod_groups.automatic import AutomaticGroups
from gangyard_admission.shell.kubernetes.pod_groups.interface import Groups
from gangyard_admission.shell.kubernetes.pod_groups.live import Group, live_gang, runners_of
from gangyard_admission.shell.kubernetes.pod_groups.places import Places
from gangyard_admission.shell.kubernetes.pod_groups.planning import take_census
from gangyard_admission.shell.kubernetes.pods.gangs import GangKey, Gangs
from gangyard_admission.shell.kubernetes.pods.interface import Gang
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.starting import start_patch
from gangyard_admission.shell.kubernetes.pods.wishes import wanted_workload
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.volcano_jobs.pod_watch import in_batches
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_UNWATCHED = {
    "labelSelector": f"{COSCHEDULING_LABEL},!{HELD_LABEL},!{ROUTE_LABEL},!{QUEUE_LABEL}",
    "fieldSelector": ",".join((UNFINISHED, *(f"spec.schedulerName!={n}" for n in OUR_SCHEDULERS))),
}


class _PodList(msgspec.Struct):
    items: list[Pod]


class GroupAdoption:
    def __init__(
        self,
        kinds: Sequence[Groups],
        kube: Kube,
        engine: Engine,
        tracker: Tracker,
        gangs: Gangs,
        catalog: Catalog,
        events: Events,
        places: Places,
    ) -> None:
        self._kinds = {each.kind: each for each in kinds}
        self._kube, self._settings = kube, engine.core.settings
        self._tracker, self._gangs, self._catalog = tracker, gangs, catalog
        self._events, self._places = events, places
        self._adopter = Adopter(kube, engine, tracker, catalog)
        tracker.owners.dates.append(self._queued_at)

    async def settle(self) -> None:
        """Call once the Workloads are listed."""
        await before_the_first_pass(self._idle_holders(), self._drop_if_over)
        await before_the_first_pass([COSCHEDULING_GROUP], self._watch_coscheduled)
        await before_the_first_pass(self._unsettled(), self._set_apart)
        await before_the_first_pass(self._unsettled(), self._settle)

    def _queued_at(self, job: Subject) -> int | None:
        if job.uid or job.kind not in self._kinds:
            return None
        key = GangKey(job.kind, job.namespace, job.name)
        return self._kinds[job.kind].queued_at(self._gang(key))

    def _gang(self, key: GangKey) -> Gang:
        pods = self._gangs.pods_of(key)
        pods.sort(key=lambda pod: (pod.metadata.creation_timestamp, pod.metadata.name))
        return Gang(key.namespace, key.name, pods)

    def _workload(self, key: GangKey) -> Tracked | None:
        return self._gangs.workload_of(key.kind, key[1:])

    def _idle_holders(self) -> list[GangKey]:
        """Of any kind. A first pass would evict others beside the quota of one that is over."""
        jobs = (each.job for each in self._tracker if holds_quota(each.durable.status))
        keys = (GangKey(job.kind, job.namespace, job.name) for job in jobs if job and not job.uid)
        return [key for key in keys if all(pod.finished for pod in self._gangs.pods_of(key))]

    async def _drop_if_over(self, key: GangKey) -> None:
        if tracked := self._workload(key):
            for _ in range(2):  # The first step may only look up its pods' owners.
                await self._gangs.tend(key)
                await until_settled(self._tracker, [tracked])

    async def _watch_coscheduled(self, kind: str) -> None:
        """The plugin's running pods name another scheduler, so only our label shows them to us."""
        reply = await self._kube.call("GET", path_of(KINDS["Pod"], ("", "")), params=_UNWATCHED)
        groups: dict[Key, list[Pod]] = defaultdict(list)
        for pod in msgspec.json.decode(reply, type=_PodList).items:
            groups[pod.key[0], pod.metadata.labels[COSCHEDULING_LABEL]].append(pod)
        for key, pods in groups.items():
            # Only their own scheduler can bind the rest.
            if all(pod.node for pod in pods):
                await before_the_first_pass([Gang(*key, pods)], partial(self._watch, kind))

    async def _watch(self, kind: str, gang: Gang) -> None:
        group = await self._kinds[kind].survey(gang)
        for pod in group.pods if group else ():
            label = {"metadata": {"labels": {HELD_LABEL: "true"}}}
            await self._gangs.pods.collection_of(pod).patch(pod.key, label)

    def _unsettled(self) -> list[GangKey]:
        """Oldest first, which decides among those of one second."""
        found: dict[GangKey, str] = {}
        for pod in self._gangs.pods:
            key = self._gangs.gang_of(pod.metadata.uid)
            if not (key and key.kind in self._kinds and pod.active):
                continue
            if _is_strangers(pod) or not (pod.started or self._workload(key)):
                found[key] = pod.metadata.creation_timestamp
        return sorted(found, key=lambda key: (found[key], key))

    async def _set_apart(self, key: GangKey) -> None:
        grouping, gang = self._kinds[key.kind], self._gang(key)
        if isinstance(grouping, AutomaticGroups) and not self._workload(key):
            await grouping.set_apart([pod for pod in gang.pods if _is_strangers(pod)], gang)

    async def _settle(self, key: GangKey) -> None:
        grouping, gang = self._kinds[key.kind], self._gang(key)
        running = [pod for pod in gang.pods if _is_strangers(pod)]
        try:
            if (group := await grouping.survey(gang)) is None:
                return
            if running:
                await self._adopt(key, group)
            elif not self._workload(key) and (plan := grouping.plan(gang)) and plan.pod_sets:
                body = wanted_workload(key.kind, gang, plan, self._catalog.defaults, self._settings)
                await self._tracker.collection.create(body)
        except InvalidInputError as error:
            if running:
                message = f"Its gang runs on, but is not charged to its queue: {error}"
                self._events.warn(running[-1].subject, "NotAdopted", message)

    async def _adopt(self, key: GangKey, group: Group) -> None:
        pods = {pod.metadata.uid: pod for pod in group.pods if _is_strangers(pod)}
        tracked = self._workload(key)
        if not pods:
            return
        if not (tracked and holds_quota(tracked.durable.status)):
            live = live_gang(group, self._catalog.defaults, self._settings, self._places.are_fixed)
            if live is None or not live.runners:
                return
            judge, a_pod = partial(live.status, now_ms()), next(iter(pods.values())).key
            tracked = await self._adopter.admit(live.body, judge, a_pod, replacing=tracked)
            self._events.note(tracked.stored.subject, "Adopted", "Its pods were running already")
        status = tracked.durable.status
        if status.state is not State.ADMITTED or status.grant is None:
            return
        runners = runners_of(take_census(group.terms, group.pods, adopting=True))
        claimed = [each for each in runners if each.uid not in pods]
        paid = paid_for(status.grant, [each for each in runners if each.uid in pods], claimed)
        await in_batches(paid, lambda each: self._mark(pods[each.uid], each.pod_set, tracked))

    async def _mark(self, pod: Pod, pod_set: str, tracked: Tracked) -> None:
        """Not for one version of it: kubelets write to running pods all the time."""
        patch = start_patch(pod, tracked, pod_set, self._catalog.flavor)
        patch["metadata"]["uid"] = pod.metadata.uid
        await self._gangs.pods.collection_of(pod).patch(pod.key, patch)


def _is_strangers(pod: Pod) -> bool:
    """It runs, and neither we nor Kueue started it."""
    by_kueue = pod.metadata.labels.keys() >= {HELD_LABEL, QUEUE_LABEL}
    return pod.active and pod.inherited and not by_kueue
