"""Volcano's decisions, as its Jobs, its PodGroups and their pods show them."""

import asyncio
from collections import defaultdict

from gangyard.kube.containment import contained
from gangyard.manifests import KINDS, Json, ObjectRef
from gangyard.manifests.volcano.pod_groups import VOLCANO_GROUP, group_named
from gangyard.model.queues import DEFAULT_QUEUE, grant_name
from gangyard.model.workloads import Eviction, EvictionCause, PreemptionGround, Preemptor
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.kubernetes.collection import JsonCollection, controller_of, key_of
from gangyard_admission.shell.kubernetes.pod_groups.automatic import usual_queue
from gangyard_admission.shell.kubernetes.pod_groups.owners import is_volcano_job
from gangyard_admission.shell.kubernetes.pods.interface import Gang
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.queues.catalog import DEFAULTS_KINDS
from gangyard_admission.shell.shadow.sightings import VOLCANO, PeerEviction, Surroundings
from gangyard_admission.shell.shadow.volcano_course import Course

# A gang's pods change in bursts, and each report costs as much as the gang is large.
_BURST_SECONDS = 0.1
# Volcano evicts in mid-session, and nominates the preemptor's pods at the session's end.
_NOMINATION_SECONDS = 0.5
_REPORTS_AT_ONCE = 20
# By the end of the action's name: `gangpreempt` counts as `preempt`.
_GROUNDS = {"preempt": PreemptionGround.IN_QUEUE, "reclaim": PreemptionGround.RECLAIM}

# A namespace, and a Volcano Job's UID or any other PodGroup's name.
_Key = tuple[str, str]


class VolcanoSource:
    """A `Source`."""

    peer = VOLCANO

    def __init__(self, surroundings: Surroundings) -> None:
        self.synced = asyncio.Event()
        self._catalog, self._board = surroundings.catalog, surroundings.board
        self._settings = surroundings.settings
        self._jobs = JsonCollection(surroundings.kube, KINDS["VolcanoJob"], self._on_job)
        self._groups = JsonCollection(surroundings.kube, KINDS[VOLCANO_GROUP], self._on_group)
        self._courses: dict[_Key, Course] = defaultdict(Course)
        self._outdated: dict[_Key, None] = {}
        # Since the last report: the action that evicted a gang's pods, and when.
        self._struck: dict[_Key, tuple[str, int]] = {}
        self._nominated: dict[_Key, set[str]] = {}
        self._stirred = asyncio.Event()
        surroundings.pod_listeners.append(self._on_pod)
        self._catalog.listen(DEFAULTS_KINDS, self._on_defaults)

    @property
    def is_present(self) -> bool:
        return bool(self._groups.served)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for collection in (self._jobs, self._groups):
                group.create_task(collection.run())
            for collection in (self._jobs, self._groups):
                await collection.synced.wait()
            await self._report_outdated()
            self.synced.set()
            while True:
                await self._stirred.wait()
                await asyncio.sleep(_BURST_SECONDS)
                if self._struck:
                    await asyncio.sleep(_NOMINATION_SECONDS)
                self._stirred.clear()
                await self._report_outdated()

    def _touch(self, key: _Key) -> Course:
        self._outdated[key] = None
        self._stirred.set()
        return self._courses[key]

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        metadata = (new or old or {})["metadata"]
        self._touch((metadata["namespace"], metadata["uid"])).job = new

    def _on_group(self, old: Json | None, new: Json | None) -> None:
        if old:
            self._touch(_key_of_group(old)).group = None
        if new:
            self._touch(_key_of_group(new)).group = new

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (key := _key_of_pod(old)):
            self._touch(key).pods.pop(old.metadata.uid, None)
        if not (new and (key := _key_of_pod(new))):
            return
        course, uid = self._touch(key), new.metadata.uid
        course.pods[uid] = new
        if not new.node and (node := new.status.nominated_node_name):
            self._nominated.setdefault(key, set()).add(node)
        if uid not in course.victims and (action := _evicting_action(new)):
            course.victims[uid] = new.node
            if old and not _evicting_action(old):
                self._struck.setdefault(key, (action, now_ms()))

    def _on_defaults(self, ref: ObjectRef) -> None:
        """What runs keeps the requests and the priority that it started with."""
        for key, course in self._courses.items():
            if ref.namespace in ("", key[0]) and not course.holds_quota:
                self._touch(key).read_from = None

    async def _report_outdated(self) -> None:
        struck, self._struck = self._struck, {}
        # The core must have a new preemptor before it hears of the evictions.
        for key in [key for key in self._nominated if struck and not self._courses[key].shown]:
            self._report(key)
        for key, (action, at) in struck.items():
            with contained(VOLCANO_GROUP, "/".join(key)):
                self._report_eviction(key, action, at)
        for count, key in enumerate(list(self._outdated), 1):
            if key in self._outdated and key not in self._struck:
                self._report(key)
            if count % _REPORTS_AT_ONCE == 0:
                await asyncio.sleep(0)

    def _report(self, key: _Key) -> None:
        self._outdated.pop(key, None)
        course = self._courses[key]
        before = course.shown and course.shown.workload.uid
        with contained(VOLCANO_GROUP, "/".join(key)):
            queue = usual_queue(Gang(*key, ()), self._catalog)
            sighting = course.sight(self._catalog.defaults, self._settings, queue, now_ms())
            if before and before != (sighting and sighting.workload.uid):
                self._board.lost(before)
            if sighting:
                self._board.saw(sighting)
        if not any(pod.status.nominated_node_name and not pod.node for pod in course.pods.values()):
            self._nominated.pop(key, None)
        if not (course.job or course.group or course.pods):
            del self._courses[key]

    def _report_eviction(self, key: _Key, action: str, at: int) -> None:
        course = self._courses[key]
        if not (course.shown and course.holds_quota and course.is_broken) or course.eviction:
            return
        by = self._preemptor(key, set(course.victims.values()))
        message = f"Volcano's action {action} evicted {len(course.victims)} of its pods"
        if by:
            message += f" for workload {by.namespace}/{by.name}"
        ground = next(ground for ending, ground in _GROUNDS.items() if action.endswith(ending))
        deadline = at + self._settings.eviction_grace_ms
        course.eviction = Eviction(EvictionCause.PREEMPTED, message, at, deadline, ground, by=by)
        self._board.evicted(
            PeerEviction(course.shown.workload.uid, by.uid if by else "", at, message)
        )

    def _preemptor(self, victim: _Key, nodes: set[str]) -> Preemptor | None:
        """Volcano does not name it. It is taken to be the only gang nominated to these nodes."""
        rivals = [key for key, named in self._nominated.items() if key != victim and named & nodes]
        if len(rivals) != 1 or not (sighting := self._courses[rivals[0]].shown):
            return None
        workload = sighting.workload
        queue = grant_name(workload.spec.shared_queue or DEFAULT_QUEUE)
        return Preemptor(
            workload.namespace, workload.name, workload.uid, queue, workload.spec.priority
        )


def _key_of_group(group: Json) -> _Key:
    controller = controller_of(group["metadata"])
    if controller and is_volcano_job(controller):
        return group["metadata"]["namespace"], controller["uid"]
    return key_of(group)


def _key_of_pod(pod: Pod) -> _Key | None:
    metadata = pod.metadata
    kind, name = group_named(metadata.labels, metadata.annotations)
    if kind != VOLCANO_GROUP:
        return None
    controller = pod.controller
    return metadata.namespace, controller["uid"] if controller and is_volcano_job(
        controller
    ) else name


def _evicting_action(pod: Pod) -> str:
    """Volcano says it in the condition Ready. Other evictions, as by `shuffle`, are for nobody."""
    for each in pod.status.conditions:
        if (each.type, each.reason) == ("Ready", "Evict"):
            action = each.message.rpartition(" ")[2]
            return action if action.endswith(tuple(_GROUNDS)) else ""
    return ""
