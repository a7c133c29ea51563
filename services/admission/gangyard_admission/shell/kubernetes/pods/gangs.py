"""Keeps each gang of existing pods in step with its Workload.

Nothing is remembered between steps but the pods and the Workload, so a restart can come anywhere.
"""

import asyncio
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from gangyard.access.veil import veil_in
from gangyard.errors import InvalidInputError, PreconditionError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.events import RENEWAL_SECONDS, Events, Subject
from gangyard.kube.informer import Informer
from gangyard.kube.labels import ADMISSION_GATE, GANG_ANNOTATION
from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.jobs.interface import JobPodSet
from gangyard.manifests.submissions import MAX_POD_SETS
from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.workloads import Outcome, Result, State, WorkloadStatus, is_adopted
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import Collection, Key, controller_of, key_of
from gangyard_admission.shell.kubernetes.pods import seating, wishes
from gangyard_admission.shell.kubernetes.pods.hands import Hands
from gangyard_admission.shell.kubernetes.pods.identity import POD, gang_subject
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Grouping, Plan
from gangyard_admission.shell.kubernetes.pods.offers import Offers
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.routes import leads_to_deferred
from gangyard_admission.shell.kubernetes.pods.starting import excess
from gangyard_admission.shell.kubernetes.pods.watch import PodWatch
from gangyard_admission.shell.kubernetes.queues.catalog import DEFAULTS_KINDS, Catalog
from gangyard_admission.shell.kubernetes.tending import (
    WorkloadsByJob,
    at_the_start,
    faults_reported,
)
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota, reservation_of
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_WORKERS = 8
_DECISION_POLL_SECONDS = 0.05
_OVERDUE_POLL_SECONDS = 5.0
# A Job waits up to 6 minutes before it replaces a pod.
_REPLACEMENT_MS = 10 * 60_000
# Their Workloads last as long as they do, with or without pods. A lone pod's goes with it.
_SELF_STANDING = (POD, "StatefulSet", "LeaderWorkerSet")


class GangKey(NamedTuple):
    kind: str
    namespace: str
    name: str


class Gangs:
    def __init__(
        self, kube: Kube, engine: Engine, tracker: Tracker, catalog: Catalog, events: Events
    ) -> None:
        self.pods = PodWatch(kube)
        self._core, self._settings = engine.core, engine.core.settings
        self._tracker, self._catalog, self._events = tracker, catalog, events
        self._work = WorkQueue(self._tend, _WORKERS)
        offers = Offers(engine, self.pods, self._work.waiting)
        self._hands = Hands(kube, self.pods, catalog, events, offers, self.may_defer)
        self._groupings: dict[str, Grouping] = {}
        self._gang_of: dict[str, GangKey] = {}  # By the pod's UID.
        self._members: dict[GangKey, dict[str, Pod]] = defaultdict(dict)
        self._workloads: WorkloadsByJob[GangKey] = WorkloadsByJob()
        self._inherited: set[Tracked] = set()  # Those that still run on a grant of Kueue's.
        self._refused: set[GangKey] = set()
        self._deadlines: dict[GangKey, int] = {}  # When the pods that it stops should have gone.
        # For cancelled gangs: the controllers that would replace their pods, and by when.
        self._replacers: dict[Tracked, tuple[set[str], int]] = {}
        # Workloads are created in the order of their gangs, since that is their order in line.
        self._creating = asyncio.Lock()
        self.pods.listeners.append(self._on_pod)
        tracker.listeners.append(self._on_workload)
        tracker.owners.recognise(gang_subject, self._news)
        catalog.listen(DEFAULTS_KINDS, self._on_defaults)

    def add(self, grouping: Grouping) -> None:
        ranked = sorted([*self._groupings.values(), grouping], key=lambda each: each.precedence)
        self._groupings = {each.kind: each for each in ranked}

    @property
    def owners(self) -> list[Collection[Any]]:
        """The objects that stand for gangs."""
        return [each for each in self._informers if isinstance(each, Collection)]

    @property
    def _informers(self) -> list[Informer[Any]]:
        return [each for grouping in self._groupings.values() for each in grouping.collections]

    async def load(self, group: asyncio.TaskGroup) -> None:
        """Call before the Workloads are listed. Pods come last, as they are sorted on arrival."""
        for collection in self._informers:
            group.create_task(collection.run())
        for collection in self._informers:
            await collection.answered.wait()
        group.create_task(self.pods.run())
        await self.pods.synced()

    async def run(self) -> None:
        await self._work.run()

    async def take_over(self) -> None:
        """Call before the first pass, which must not admit what Kueue's Workloads wrongly ask."""
        await at_the_start(self._align, list(self._workloads))

    async def _align(self, key: GangKey) -> None:
        tracked = self.workload_of(key.kind, key[1:])
        if tracked is None or GANG_ANNOTATION in tracked.stored.metadata.annotations:
            return
        if tracked.durable.status.state is not State.WAITING:
            return
        gang, stored = self._gang(key, tracked), tracked.stored
        plan = self._groupings[key.kind].plan(gang)
        if plan is None or plan.withdrawn:  # Such as a StatefulSet without replicas.
            await self._tracker.delete(tracked)
            self._tracker.tell(tracked, partial(self._core.delete, tracked.uid))
        elif "spec" in (patch := self._workload_patch(key, gang, plan, tracked)):
            version = stored.metadata.resource_version
            await self._tracker.collection.patch(stored.key, patch, version=version)

    async def tend(self, key: GangKey) -> None:
        """Takes one step at once. Only before `run`."""
        await self._tend(key)

    def touch(self, kind: str, key: Key) -> None:
        self._work.add(GangKey(kind, *key))

    def names(self, kind: str, namespace: str) -> set[str]:
        """Of the gangs that have pods or a Workload."""
        keys = (*self._members, *self._workloads)
        return {key.name for key in keys if key[:2] == (kind, namespace)}

    def workload_of(self, kind: str, key: Key) -> Tracked | None:
        return next(iter(self._workloads.get(GangKey(kind, *key), ())), None)

    def workload_named(self, key: Key) -> Tracked | None:
        """Of a gang of any kind with this name, or of the pod's gang."""
        if (pod := self.pods.get(key)) and (gang := self._gang_of.get(pod.metadata.uid)):
            return self.workload_of(gang.kind, gang[1:])
        return next(filter(None, (self.workload_of(kind, key) for kind in self._groupings)), None)

    def pods_of(self, key: GangKey) -> list[Pod]:
        return list(self._members.get(key, {}).values())

    def gang_of(self, pod_uid: str) -> GangKey | None:
        return self._gang_of.get(pod_uid)

    def controlled_by(self, namespace: str, uids: Container[str]) -> list[GangKey]:
        """The gangs that have a pod of one of these controllers."""
        return [
            key
            for key, pods in self._members.items()
            if key.namespace == namespace
            if any(pod.controller and pod.controller["uid"] in uids for pod in pods.values())
        ]

    def may_defer(self, namespace: str, queue: str) -> bool:
        """Whether a new pod may get quota without a node. So it may under a grant of Kueue's."""
        gangs = (each.job for each in self._inherited if each.job)
        inherited = any(gang.namespace == namespace and gang.kind != POD for gang in gangs)
        return inherited or leads_to_deferred(self._catalog, namespace, queue)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (key := self._gang_of.pop(old.metadata.uid, None)):
            del self._members[key][old.metadata.uid]
            if not self._members[key]:
                del self._members[key]
            self._work.add(key)
        if new is None:
            return
        for kind, grouping in self._groupings.items():
            if name := grouping.gang_of(new):
                key = self._gang_of[new.metadata.uid] = GangKey(kind, new.metadata.namespace, name)
                self._members[key][new.metadata.uid] = new
                self._work.add(key)
                return

    def _on_workload(self, tracked: Tracked) -> None:
        if (job := tracked.job) and not job.uid and job.kind in self._groupings:
            key = GangKey(job.kind, job.namespace, job.name)
            self._workloads.follow(key, tracked)
            if tracked.gone:
                self._replacers.pop(tracked, None)
            if tracked.inherited and holds_quota(tracked.durable.status) and not tracked.gone:
                self._inherited.add(tracked)
            else:
                self._inherited.discard(tracked)
            self._work.add(key)

    def _on_defaults(self, ref: ObjectRef) -> None:
        for key in self._refused:
            self._work.add(key)

    def _gang(self, key: GangKey, tracked: Tracked | None) -> Gang:
        pods = sorted(
            self._members.get(key, {}).values(),
            key=lambda pod: (pod.metadata.creation_timestamp, pod.metadata.name),
        )
        if tracked is None:
            return Gang(key.namespace, key.name, pods)
        pod_sets = wishes.stored_pod_sets(tracked.stored)
        return Gang(key.namespace, key.name, pods, tracked.durable, pod_sets)

    def _news(self, subject: Subject, stored: StoredWorkload) -> tuple[Outcome | None, bool]:
        """Asked at the start, so that a deadline that has passed meanwhile does no wrong.

        If it is not ready after all, the first step says so.
        """
        pods = self._members.get(GangKey(subject.kind, subject.namespace, subject.name), {})
        started = [pod for pod in pods.values() if pod.started]
        return None, bool(started) and all(pod.ready or pod.finished for pod in started)

    async def _tend(self, key: GangKey) -> None:
        self._refused.discard(key)
        tracked, *doubles = self._workloads.get(key) or (None,)
        for each in filter(None, doubles):
            await self._tracker.delete(each)
        if tracked is None:
            self._deadlines.pop(key, None)
        grouping, gang = self._groupings[key.kind], self._gang(key, tracked)
        plan = None
        with faults_reported(key, self._refused, lambda *fault: self._warn(gang, plan, *fault)):
            try:
                plan = grouping.plan(gang)
            except InvalidInputError:
                await self._stop_stale(key, gang, tracked)
                await self._hands.let_go(pod for pod in gang.pods if pod.terminating)
                raise
            await self._step(key, gang, plan, tracked)
        # The step may have had them bound, and the status from before would be a wasted write.
        members = self._members.get(key, {})
        latest = [members.get(pod.metadata.uid, pod) for pod in gang.pods]
        await grouping.report(replace(gang, pods=latest), plan)
        if key in self._refused or (gang.pods and key not in self._workloads):
            self._work.add_later(key, RENEWAL_SECONDS)  # The Event that says why must not expire.

    def _warn(self, gang: Gang, plan: Plan | None, reason: str, message: str) -> None:
        if plan and plan.owner["metadata"].get("uid"):
            self._events.warn(Subject.of(plan.owner), reason, message)
        elif gang.pods:
            self._events.warn(gang.pods[-1].subject, reason, message)

    async def _step(
        self, key: GangKey, gang: Gang, plan: Plan | None, tracked: Tracked | None
    ) -> None:
        ended = tracked.durable.status.outcome if tracked else plan and plan.result
        keeps = plan.keeps if plan and not ended else ()
        await self._hands.let_go(
            pod
            for pod in gang.pods
            if (pod.terminating and pod not in keeps) or (ended and pod.finished)
        )
        if tracked and await self._hold_off_replacements(key, gang, tracked):
            return
        if plan is None or plan.withdrawn:
            if tracked:
                await self._dissolve(key, gang, tracked)
            return
        if tracked and _is_another_gangs(tracked, gang, plan):
            await self._tracker.delete(tracked)
            return
        if plan.result:
            if tracked and not ended:
                self._finish(tracked, plan.result, plan.message)
            elif tracked:
                await self._stop_stale(key, gang, tracked)
            return
        await self._stop_stale(key, gang, tracked)
        surplus = [pod for pod in plan.surplus if pod.active]
        await self._hands.delete_surplus(surplus, *plan.surplus_event)
        if tracked is None:
            await self._create(key, gang, plan)
        elif not ended:
            await self._follow(key, gang, plan, tracked)

    async def _hold_off_replacements(self, key: GangKey, gang: Gang, tracked: Tracked) -> bool:
        """A cancelled Workload outlasts its pods, or their successors would be queued afresh.

        Says whether that was all there is to do.
        """
        if key.kind in _SELF_STANDING or not _is_cancelled(tracked.durable.status):
            return False
        now, active = now_ms(), [pod for pod in gang.pods if pod.active]
        known, until = self._replacers.get(tracked) or (_controllers(gang.pods), 0)
        if not known:
            return False
        if active and not known & _controllers(active):
            await self._tracker.delete(tracked)  # Another job has taken the group's name.
            return True
        until = 0 if active else until or now + _REPLACEMENT_MS
        self._replacers[tracked] = known, until
        if not active and now >= until:
            return False
        await self._stop_stale(key, gang, tracked)
        if not active:
            self._work.add_later(key, (until - now + 1) / 1000)
        return True

    async def _stop_stale(self, key: GangKey, gang: Gang, tracked: Tracked | None) -> None:
        """Stops what runs under no present grant, and frees an evicted gang's quota after it."""
        status = tracked.durable.status if tracked else WorkloadStatus()
        eviction = status.eviction if status.state is State.EVICTING else None
        admitted = status.state is State.ADMITTED
        current = reservation_of(tracked.durable) if tracked and admitted else None
        # Kueue may have let pods through that have no node yet.
        kueues = eviction is not None and is_adopted(status)
        stale = [
            pod
            for pod in gang.pods
            if pod.started or (kueues and ADMISSION_GATE not in pod.gates)
            if pod.reservation != current and not pod.finished
            if eviction or _is_cancelled(status) or not pod.inherited
        ]
        why = "Its Workload is not admitted" if tracked else "Its Workload was deleted"
        why = "Its Workload was cancelled" if _is_cancelled(status) else why
        if eviction:
            why = veil_in(self._settings, key.namespace).sentence(eviction.message)
        await self._hands.stop(stale, why)
        if tracked and eviction and await self._have_gone(key, stale, tracked, eviction.deadline):
            self._tracker.tell(tracked, partial(self._core.released, tracked.uid, status.attempt))

    async def _have_gone(
        self, key: GangKey, pods: Sequence[Pod], tracked: Tracked, deadline: int
    ) -> bool:
        if pods and (left_ms := deadline - now_ms()) > 0:
            self._work.add_later(key, left_ms / 1000)
            return False
        if pods and await self._hands.waits_for(pods, tracked):
            self._work.add_later(key, _OVERDUE_POLL_SECONDS)  # No event tells when a node fails.
            return False
        return True

    async def _dissolve(self, key: GangKey, gang: Gang, tracked: Tracked) -> None:
        """Its quota stays charged until its pods have gone."""
        if tracked.durable.status.state is State.EVICTING:
            await self._stop_stale(key, gang, tracked)
        running = [pod for pod in gang.pods if pod.started and not pod.finished]
        charged = (pod for pod in running if pod.reservation or tracked in self._inherited)
        if gang.holds_quota and any(pod.active for pod in charged):
            self._deadlines.pop(key, None)
            return  # Nobody has asked them to stop, so they are not overdue.
        if tracked.durable.status.outcome:
            await self._stop_stale(key, gang, tracked)
        deadline = self._deadlines.setdefault(key, now_ms() + self._settings.eviction_grace_ms)
        if await self._have_gone(key, running if gang.holds_quota else (), tracked, deadline):
            await self._tracker.delete(tracked)
            self._deadlines.pop(key, None)

    async def _create(self, key: GangKey, gang: Gang, plan: Plan) -> None:
        if not plan.pod_sets:
            return
        if any(pod.reservation and pod.active for pod in gang.pods):
            return  # They were stopped just now, and the plan still counted on them.
        body = wishes.wanted_workload(key.kind, gang, plan, self._catalog.defaults, self._settings)
        workloads, name = self._tracker.collection, body["metadata"]["name"]
        try:
            async with self._creating:
                await workloads.create(body)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await workloads.reread(key_of(body))
            if key not in self._workloads:
                raise PreconditionError(f"another Workload has the name {name}") from error
        if plan.owner["metadata"].get("uid"):
            self._events.note(Subject.of(plan.owner), "CreatedWorkload", f"Created Workload {name}")

    async def _follow(self, key: GangKey, gang: Gang, plan: Plan, tracked: Tracked) -> None:
        self._deadlines.pop(key, None)
        stored, status = tracked.stored, tracked.durable.status
        if tracked.durable is not gang.workload:
            return  # It has changed during this step, and that brings the next.
        if patch := self._workload_patch(key, gang, plan, tracked):
            version = stored.metadata.resource_version
            await self._tracker.collection.patch(stored.key, patch, version=version)
            return
        if status.state is State.ADMITTED and (tracked.unheard or tracked.unwritten):
            # The grant may be about to end, and a pod that has started can't always wait again.
            self._work.add_later(key, _DECISION_POLL_SECONDS)
            return
        if plan.reclaimable != status.reclaimable:
            counts = partial(self._core.set_reclaimable, tracked.uid, plan.reclaimable)
            self._tracker.tell(tracked, counts)
        if status.state is State.ADMITTED:
            self._tracker.tell_readiness(tracked, seating.is_ready(gang, plan))
            self._name_strays(gang, plan)
            places = seating.places(gang, plan, stored) if is_adopted(status) else {}
            if not await self._hands.start(seating.to_start(gang, plan), tracked, places):
                self._work.add_later(key, _DECISION_POLL_SECONDS)

    def _workload_patch(self, key: GangKey, gang: Gang, plan: Plan, tracked: Tracked) -> Json:
        stored, patch = tracked.stored, {}
        # Kueue has written into the pods that it started, so they no longer show what was asked.
        if plan.pod_sets and not (tracked in self._inherited and _fits_its_grant(gang, plan)):
            defaults, settings = self._catalog.defaults, self._settings
            patch = wishes.workload_patch(key.kind, gang, plan, stored, defaults, settings)
        if identity := wishes.identity_patch(key.kind, gang, stored):
            identity["annotations"] |= patch.get("metadata", {}).get("annotations", {})
            patch["metadata"] = identity
        return patch

    def _name_strays(self, gang: Gang, plan: Plan) -> None:
        names = {"", *(each.name for each in gang.pod_sets)}  # Without a set, it is another's.
        for pod in gang.pods:
            if pod.active and not pod.started and (name := plan.set_of(pod)) not in names:
                message = f"Can't start: the Workload of its gang has no pod set {name}"
                if len(gang.pod_sets) >= MAX_POD_SETS:
                    message += f", and has reached the limit of {MAX_POD_SETS} pod sets"
                self._events.warn(pod.subject, "Misconfigured", message)

    def _finish(self, tracked: Tracked, result: Result, message: str) -> None:
        if not (tracked.unwritten and tracked.unwritten.status.outcome):
            self._tracker.tell_finished(tracked, result, message)


def _is_cancelled(status: WorkloadStatus) -> bool:
    return status.outcome is not None and status.outcome.result is Result.CANCELLED


def _controllers(pods: Sequence[Pod]) -> set[str]:
    return {pod.controller["uid"] for pod in pods if pod.controller}


def _size(pod_sets: Sequence[JobPodSet] | None) -> int:
    return sum(each.count for each in pod_sets or ())


def _fits_its_grant(gang: Gang, plan: Plan) -> bool:
    assert gang.workload is not None
    admitted = {each.name: each for each in gang.workload.spec.pod_sets}
    new = (
        (pod, admitted.get(plan.set_of(pod))) for pod in gang.pods if ADMISSION_GATE in pod.gates
    )
    grown = any(pod_set and excess(pod, pod_set) for pod, pod_set in new)
    return _size(plan.pod_sets) == _size(gang.pod_sets) and not grown


def _is_another_gangs(tracked: Tracked, gang: Gang, plan: Plan) -> bool:
    """Whether the Workload is that of an earlier gang of the same name."""
    metadata = tracked.stored.metadata
    owner = controller_of({"ownerReferences": metadata.owner_references}) or {}
    # An orphaning delete takes the reference away, and leaves the label.
    former = owner.get("uid") if metadata.owner_references else metadata.labels.get(JOB_UID_LABEL)
    if former and (uid := plan.owner["metadata"].get("uid")) and former != uid:
        return True
    outcome = tracked.durable.status.outcome
    if outcome is None or outcome.result is Result.CANCELLED or plan.result:
        return False
    return any(pod.active and not pod.started for pod in gang.pods)
