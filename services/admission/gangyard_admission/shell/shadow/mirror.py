"""Keeps the cores, and what clients see, the same as the sources' sightings."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from gangyard.kube.conditions import milliseconds
from gangyard.kube.containment import contained
from gangyard.kube.labels import ADMISSION_GATE, ELASTIC_GATE, TOPOLOGY_GATE
from gangyard.manifests.volcano.pod_groups import ALLOCATION_GATE
from gangyard.model.placement import ReservationId
from gangyard.model.workloads import Grant, State, Workload, WorkloadStatus
from gangyard.ports import MirrorPort
from gangyard_admission.core.mirror import MirrorCore
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.shadow.sightings import (
    EvictionListener,
    Member,
    PeerEviction,
    Sighting,
    Source,
    Unbound,
)

# The victims of one preemption are evicted in separate writes.
_GATHERING_SECONDS = 1.0
_SIGHTINGS_PER_TURN = 200
_MAX_VERDICT = 500
_PEERS_GATES = {ADMISSION_GATE, ELASTIC_GATE, TOPOLOGY_GATE, ALLOCATION_GATE}

# By UID. None stands for a deletion.
_Reports = dict[str, Sighting | None]


class Mirror:
    """A `Board`, and the `Sightings`. Of each job, only the latest report is kept waiting."""

    def __init__(
        self, engine: Engine, core: MirrorCore, published: Published, placement: MirrorPort
    ) -> None:
        self.listeners: list[EvictionListener] = []
        self.sources: Sequence[Source] = ()
        self.gated: set[str] = set()
        self._engine, self._core = engine, core
        self._published, self._placement = published, placement
        self._reports: _Reports = {}
        self._evictions: list[PeerEviction] = []
        self._after_evictions: _Reports = {}
        self._stirred = asyncio.Event()
        self._is_loaded = False
        self._sightings: dict[str, Sighting] = {}
        self._records: dict[str, Workload] = {}
        self._unbound: dict[str, Unbound] = {}
        self._peers_seen: set[str] = set()
        self._by_job: dict[tuple[str, str], dict[str, None]] = {}
        # Two jobs may have a pod in common, as an elastic job's slices do. The first pays for it.
        self._payers: dict[str, str] = {}
        self._paid_for: dict[str, dict[str, str]] = {}
        self._next_payers: dict[str, set[str]] = {}

    # For sources

    def saw(self, sighting: Sighting) -> None:
        uid = sighting.workload.uid
        is_new = uid not in self._sightings and uid not in self._after_evictions
        # It may be the preemptor of an eviction that is about to be reported.
        if is_new and sighting.workload.status.state is State.WAITING:
            self._reports[uid] = sighting
            self._stirred.set()
        else:
            self._report(uid, sighting)

    def lost(self, uid: str) -> None:
        self._report(uid, None)

    def evicted(self, eviction: PeerEviction) -> None:
        if self.listeners:
            if not self._evictions:  # The preemptor's pods may be bound before it is judged.
                self._placement.hold_pods(True)
            self._evictions.append(eviction)

    def _report(self, uid: str, sighting: Sighting | None) -> None:
        (self._after_evictions if self._evictions else self._reports)[uid] = sighting
        self._stirred.set()

    # For readers

    @property
    def peer(self) -> str:
        """A cluster may have the CRDs of one that nobody uses."""
        present = [each.peer for each in self.sources if each.is_present]
        return " and ".join(sorted(self._peers_seen or present))

    def get(self, uid: str) -> Sighting | None:
        return self._sightings.get(uid)

    def unbound(self) -> Mapping[str, Unbound]:
        return self._unbound

    def of_job(self, namespace: str, name: str) -> list[Sighting]:
        return [self._sightings[uid] for uid in self._by_job.get((namespace, name), ())]

    # Following

    async def load(self) -> None:
        await self._reflect_reports()
        self._is_loaded = True

    async def run(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            if self._evictions:
                await asyncio.sleep(_GATHERING_SECONDS)
                await self._reflect_reports()
                for listener in self.listeners:
                    with contained("eviction"):
                        await listener.before_evictions(list(self._evictions))
                self._reports |= self._after_evictions
                self._evictions, self._after_evictions = [], {}
                self._placement.hold_pods(False)
            began = time.thread_time()
            await self._reflect_reports()
            # A large gang costs much for each pod that is bound, so its reports had better add up.
            await asyncio.sleep(min(time.thread_time() - began, _GATHERING_SECONDS))

    async def _reflect_reports(self) -> None:
        reports, self._reports = list(self._reports.items()), {}
        for start in range(0, len(reports), _SIGHTINGS_PER_TURN):
            async with self._engine.turn():
                for uid, sighting in reports[start : start + _SIGHTINGS_PER_TURN]:
                    with contained("workload", uid):
                        self._reflect(uid, sighting)
            await asyncio.sleep(0)

    def _reflect(self, uid: str, sighting: Sighting | None) -> None:
        before = self._records.pop(uid, None)
        self._index(uid, sighting)
        had = self._paid_for.get(uid, {})
        members = self._own_members(uid, sighting) if sighting else []
        if sighting:
            record = self._records[uid] = _record_of(sighting, members, before)
            self._core.reflect(record, _verdict_of(sighting))
        else:
            record = None
            self._core.delete(uid)
        self._place(uid, before, record, members)
        if record and record != before:
            self._published.publish(record, self._is_loaded)
        elif before and not record:
            self._published.retract(before)
        if had.keys() - self._paid_for.get(uid, {}).keys():
            for other in self._next_payers.pop(uid, ()):
                if other in self._sightings:
                    self._reflect(other, self._sightings[other])

    def _index(self, uid: str, sighting: Sighting | None) -> None:
        if former := self._sightings.pop(uid, None):
            for key in _job_keys(former):
                del self._by_job[key][uid]
                if not self._by_job[key]:
                    del self._by_job[key]
        self._unbound.pop(uid, None)
        self.gated.discard(uid)
        if sighting is None:
            return
        self._sightings[uid] = sighting
        self._peers_seen.add(sighting.peer)
        for key in _job_keys(sighting):
            self._by_job.setdefault(key, {})[uid] = None
        if sighting.workload.status.state is State.WAITING and _is_gated(sighting):
            self.gated.add(uid)
        if sighting.workload.status.state is State.ADMITTED:
            pods = [each.pod for each in sighting.members if each.pod.active and not each.pod.node]
            if pods:
                oldest = min(pod.metadata.creation_timestamp for pod in pods)
                self._unbound[uid] = Unbound(len(pods), milliseconds(oldest))

    def _own_members(self, uid: str, sighting: Sighting) -> list[Member]:
        """Those that take room, and that no other job pays for. In an order that lasts."""
        if not _holds_quota(sighting.workload):
            return []
        members = []
        for member in sighting.members:
            if member.pod.node and not member.pod.finished:
                if (payer := self._payers.get(member.pod.metadata.uid, uid)) == uid:
                    members.append(member)
                else:
                    self._next_payers.setdefault(payer, set()).add(uid)
        return sorted(members, key=_seniority)

    def _place(
        self, uid: str, before: Workload | None, record: Workload | None, members: list[Member]
    ) -> None:
        ended, begun = _reservation_of(before), _reservation_of(record)
        had, has = self._paid_for.pop(uid, {}), {m.pod.metadata.uid: m.pod_set for m in members}
        for pod in had.keys() - has.keys():
            del self._payers[pod]
            self._placement.disown(pod)
        if (ended or begun) and record != before:
            self._placement.reflect(ended, self._core.reservation(uid))
        if record and begun and has:
            self._paid_for[uid] = has
            for pod, pod_set in has.items():
                if ended != begun or had.get(pod) != pod_set:
                    self._payers[pod] = uid
                    self._placement.enrol(pod, begun, record.namespace, pod_set)


def _record_of(sighting: Sighting, members: Iterable[Member], before: Workload | None) -> Workload:
    status, former = sighting.workload.status, before.status if before else WorkloadStatus()
    grant, attempt = status.grant, former.attempt
    if grant and not (former.grant and former.grant.reserved_at == grant.reserved_at):
        attempt += 1
    eviction = status.eviction and replace(status.eviction, attempt=attempt)
    if status.state is State.WAITING or (eviction and former.state is State.EVICTING):
        # The peer may forget it, and the preemptor that it names may have gone.
        eviction = former.eviction or eviction
    if status.state is State.FINISHED and former.grant:
        grant, attempt = former.grant, former.attempt
    elif grant:
        grant = _on_nodes(grant, members)
    status = replace(status, attempt=attempt, grant=grant, eviction=eviction)
    return replace(sighting.workload, status=status)


def _on_nodes(grant: Grant, members: Iterable[Member]) -> Grant:
    """Pods beyond a set's count get no slot, and pay for their own room."""
    nodes: dict[str, list[str]] = {}
    for member in members:
        nodes.setdefault(member.pod_set, []).append(member.pod.node)
    parts = (
        replace(part, nodes=tuple(nodes.get(part.name, ())[: part.count]), seats=())
        for part in grant.pod_sets
    )
    return replace(grant, pod_sets=tuple(parts), adoption=None)


def _seniority(member: Member) -> tuple[bool, str, str]:
    metadata = member.pod.metadata
    return member.pod.terminating, metadata.creation_timestamp, metadata.name


def _is_gated(sighting: Sighting) -> bool:
    """Gates are lifted from pods, so templates count only while there are none."""
    pods = [each.pod for each in sighting.members if each.pod.active]
    gates = (gate for pod in pods for gate in pod.gates) if pods else sighting.gates
    return not _PEERS_GATES.issuperset(gates)


def _holds_quota(workload: Workload) -> bool:
    return workload.status.grant is not None and workload.status.state is not State.FINISHED


def _reservation_of(record: Workload | None) -> ReservationId | None:
    holds = record and _holds_quota(record)
    return ReservationId(record.uid, record.status.attempt) if record and holds else None


def _verdict_of(sighting: Sighting) -> str:
    if not sighting.verdict:
        return f"{sighting.peer} has not said why it waits."
    return f"{sighting.peer} says: {sighting.verdict[:_MAX_VERDICT].rstrip('.')}."


def _job_keys(sighting: Sighting) -> set[tuple[str, str]]:
    return {(sighting.workload.namespace, job.name) for job in sighting.jobs}
