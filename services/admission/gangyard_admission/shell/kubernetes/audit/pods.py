"""Finds pods that run under a reservation which does not pay for them."""

from collections import defaultdict
from collections.abc import AsyncIterator
from functools import partial

from gangyard.kube.client import Kube
from gangyard.kube.containment import contained
from gangyard.kube.events import Events, Subject
from gangyard.kube.labels import (
    PLACED_ANNOTATION,
    POD_SET_ANNOTATION,
    RESERVATION_ANNOTATION,
    ROUTE_BIND,
    ROUTE_LABEL,
    ROUTE_PIN,
)
from gangyard.kube.objects import UNFINISHED, find
from gangyard.manifests import KINDS
from gangyard.model.workloads import Grant
from gangyard.runtime.pacing import paced
from gangyard_admission.shell.audit.suspects import Drift, Suspect
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.audit.listing import listed
from gangyard_admission.shell.kubernetes.collection import Metadata, delete_object, key_of, path_of
from gangyard_admission.shell.kubernetes.jobs.controller import JobController
from gangyard_admission.shell.kubernetes.jobs.mark import read_mark
from gangyard_admission.shell.kubernetes.pods.watch import PodWatch
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_POD = KINDS["Pod"]
_ROUTED_AND_BOUND = {
    "labelSelector": f"{ROUTE_LABEL} in ({ROUTE_BIND},{ROUTE_PIN})",
    "fieldSelector": f"{UNFINISHED},spec.nodeName!=",
}


class UnchargedPods:
    """`busy` has the UIDs of the workloads that had pods at the last search."""

    def __init__(
        self,
        kube: Kube,
        engine: Engine,
        tracker: Tracker,
        controllers: list[JobController],
        watched: PodWatch,
        events: Events,
    ) -> None:
        self.busy: set[str] = set()
        self._kube, self._core = kube, engine.core
        self._controllers = controllers
        self._tracker, self._watched, self._events = tracker, watched, events
        self._workloads_in: dict[str, set[str]] = {}

    async def search(self) -> AsyncIterator[Suspect]:
        self._workloads_in = {}
        claims: dict[tuple[str, str, str], dict[str, Metadata]] = defaultdict(dict)
        async for pod in self._live_pods():
            if (name := pod.annotations.get(RESERVATION_ANNOTATION)) and not pod.deletion_timestamp:
                pod_set = pod.annotations.get(POD_SET_ANNOTATION, "")
                claims[pod.namespace, name, pod_set][pod.uid] = pod
        self.busy = {name.partition("/")[0] for _, name, _ in claims}
        unpaid = [
            (pod, name)
            async for (namespace, name, pod_set), pods in paced(claims.items())
            for pod in _unpaid(list(pods.values()), self._grant(namespace, name), pod_set)
        ]
        # Jobs are read last, since a job ends before its charge does.
        ended = await self._of_ended_jobs() if unpaid else set()
        async for pod, name in paced(unpaid):
            title, repair = f"pod {pod.namespace}/{pod.name} ran without a charge", None
            if (pod.namespace, name) not in ended:
                message = f"It runs under the reservation {name}, which holds no quota for it"
                self._events.warn(_subject(pod), "Uncharged", message + self._threat)
                repair = partial(self._stop, pod)
            yield Suspect(Drift.UNCHARGED_POD, (pod.uid, name), title, repair)

    @property
    def _threat(self) -> str:
        return (
            ". If that lasts, the next audit deletes it"
            if self._core.settings.stops_uncharged
            else ""
        )

    async def _live_pods(self) -> AsyncIterator[Metadata]:
        """Admission watches no pod that has a route, so those are listed."""
        async for metadata in listed(self._kube, _POD, "", _ROUTED_AND_BOUND):
            yield metadata
        async for pod in paced(list(self._watched)):
            if pod.active and pod.node:
                yield pod.metadata

    async def _of_ended_jobs(self) -> set[tuple[str, str]]:
        """The namespaces and last reservations of jobs that have ended by themselves.

        What they leave running is their owners' choice. Their Workloads may have expired.
        """
        found = set()
        for controller in self._controllers:
            async for job in paced(list(controller.jobs)):
                with contained(job["kind"], "/".join(key_of(job))):
                    if (mark := read_mark(job)) and controller.control.progress(job).result:
                        found.add((job["metadata"]["namespace"], mark.reservation))
        return found

    def _grant(self, namespace: str, reservation: str) -> Grant | None:
        uid, _, attempt = reservation.partition("/")
        tracked = self._tracker.get(uid)
        if tracked is None or tracked.durable.namespace != namespace:
            return None
        for status in (each.status for each in (tracked.durable, self._core.get(uid)) if each):
            # A record that was lost has taken the attempt's number with it.
            if holds_quota(status) and (tracked.inherited or str(status.attempt) == attempt):
                return status.grant
        return None

    async def _stop(self, pod: Metadata) -> bool:
        key = pod.namespace, pod.name
        if not await self._knows_workload_of(pod):
            return False
        body = await find(self._kube, path_of(_POD, key))
        if (
            not body
            or body["metadata"]["uid"] != pod.uid
            or "deletionTimestamp" in body["metadata"]
        ):
            return False
        if body["status"].get("phase") in ("Succeeded", "Failed"):
            return False
        if self._core.settings.stops_uncharged:
            return await delete_object(self._kube, _POD, key, pod.uid)
        return True

    async def _knows_workload_of(self, pod: Metadata) -> bool:
        """Whether the API server has it as we do, or lacks it as we do."""
        uid, namespace = pod.annotations[RESERVATION_ANNOTATION].partition("/")[0], pod.namespace
        if tracked := self._tracker.get(uid):
            return not await self._tracker.collection.is_stale(tracked.stored.key)
        if namespace not in self._workloads_in:
            workloads = listed(self._kube, WORKLOAD, namespace, {})
            self._workloads_in[namespace] = {each.uid async for each in workloads}
        return uid not in self._workloads_in[namespace]


def _unpaid(pods: list[Metadata], grant: Grant | None, pod_set: str) -> list[Metadata]:
    """Under a grant, only pods that came to their node by themselves, and are too many."""
    if grant is None:
        return pods
    paid = sum(max(each.count, len(each.nodes)) for each in grant.pod_sets if each.name == pod_set)
    strays = [pod for pod in pods if pod.annotations.get(PLACED_ANNOTATION) != pod.uid]
    strays.sort(key=lambda pod: (pod.creation_timestamp, pod.name), reverse=True)
    return strays[: max(0, len(pods) - paid)]


def _subject(pod: Metadata) -> Subject:
    return Subject("v1", "Pod", pod.namespace, pod.name, pod.uid)
