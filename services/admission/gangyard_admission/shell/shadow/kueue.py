"""Kueue's decisions, as its Workloads and their pods show them."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.kube.conditions import Conditions, milliseconds
from gangyard.kube.containment import contained
from gangyard.manifests import ObjectRef
from gangyard.model.workloads import (
    Eviction,
    EvictionCause,
    Owner,
    Preemptor,
    Readiness,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from gangyard_admission.shell.kubernetes.collection import Collection
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.queues.catalog import DEFAULTS_KINDS
from gangyard_admission.shell.kubernetes.workloads import reading
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD, StoredWorkload
from gangyard_admission.shell.shadow.kueue_pods import PodIndex
from gangyard_admission.shell.shadow.sightings import (
    KUEUE,
    JobName,
    Member,
    PeerEviction,
    Sighting,
    Surroundings,
    gates_of,
    owners_of,
)

# A gang's pods change in bursts, and each report costs as much as the gang is large.
_POD_BURST_SECONDS = 0.1
_REPORTS_AT_ONCE = 200
_PREEMPTOR = re.compile(r"\(UID: ([0-9a-f-]{36})")
_UNREAD = WorkloadSpec("", ())


@dataclass(slots=True)
class _Known:
    """Reading a spec is the bulk of the work, so it is kept until the object is edited."""

    stored: StoredWorkload
    spec: WorkloadSpec
    sequence: int
    gates: Sequence[str] = ()


class KueueSource:
    """A `Source`."""

    peer = KUEUE

    def __init__(self, surroundings: Surroundings) -> None:
        self.synced = asyncio.Event()
        self._catalog, self._board = surroundings.catalog, surroundings.board
        self._settings = surroundings.settings
        self._workloads = Collection(surroundings.kube, WORKLOAD, StoredWorkload, self._on_workload)
        self._known: dict[str, _Known] = {}
        self._pods = PodIndex()
        self._outdated: set[str] = set()
        self._stirred = asyncio.Event()
        surroundings.pod_listeners.append(self._on_pod)
        self._catalog.listen(DEFAULTS_KINDS, self._on_defaults)

    @property
    def is_present(self) -> bool:
        return bool(self._workloads.served)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._workloads.run())
            await self._workloads.synced.wait()
            self.synced.set()
            while True:
                await self._stirred.wait()
                await asyncio.sleep(_POD_BURST_SECONDS)
                self._stirred.clear()
                for count, uid in enumerate(list(self._outdated), 1):
                    if uid in self._outdated and (known := self._known.get(uid)):
                        with contained(WORKLOAD.kind, "/".join(known.stored.key)):
                            self._report(known)
                    if count % _REPORTS_AT_ONCE == 0:
                        await asyncio.sleep(0)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if uids := self._pods.follow_pod(old, new):
            self._outdated |= uids
            self._stirred.set()

    def _on_defaults(self, ref: ObjectRef) -> None:
        """What runs keeps the requests that it was admitted with."""
        for uid, known in self._known.items():
            stored = known.stored
            if ref.namespace in ("", stored.metadata.namespace) and not _is_settled(stored):
                known.spec = _UNREAD
                self._outdated.add(uid)
                self._stirred.set()

    def _on_workload(self, old: StoredWorkload | None, new: StoredWorkload | None) -> None:
        self._pods.follow_workload(old, new)
        if new is None:
            assert old is not None
            self._known.pop(old.metadata.uid, None)
            self._outdated.discard(old.metadata.uid)
            self._board.lost(old.metadata.uid)
            return
        first = _Known(new, _UNREAD, int(new.metadata.resource_version))
        known = self._known.setdefault(new.metadata.uid, first)
        known.stored = new
        if old and (_is_edited(old, new) or (_is_settled(old) and not _is_settled(new))):
            known.spec = _UNREAD
        if old and (eviction := _preemption_between(old, new)):
            self._board.evicted(eviction)
        self._report(known)

    def _report(self, known: _Known) -> None:
        stored, metadata = known.stored, known.stored.metadata
        self._outdated.discard(metadata.uid)
        if known.spec is _UNREAD:
            body = stored.body()
            known.spec = reading.read_spec(body, self._catalog.defaults)
            known.gates = gates_of(body["spec"].get("podSets"))
        spec, conditions = known.spec, stored.conditions()
        members = self._pods.members(stored, [each.name for each in spec.pod_sets])
        status = self._status(stored, conditions, spec, members)
        if status.grant:
            spec = reading.granted_spec(stored, spec, status.grant, None)
        workload = Workload(
            metadata.uid,
            *stored.key,
            spec,
            created_at=milliseconds(metadata.creation_timestamp),
            sequence=known.sequence,  # Timestamps count seconds.
            labels=stored.all_labels(),
            owner=Owner.JOB if metadata.owner_references else Owner.OTHER,
            status=status,
        )
        jobs = [JobName(each["kind"], each["name"]) for each in metadata.owner_references]
        jobs = list(dict.fromkeys([*jobs, *owners_of(each.pod for each in members)]))
        verdict = conditions["QuotaReserved"]["message"] if "QuotaReserved" in conditions else ""
        verdict = "" if status.grant else verdict
        self._board.saw(Sighting(KUEUE, workload, members, jobs, verdict, known.gates))

    def _status(
        self,
        stored: StoredWorkload,
        conditions: Conditions,
        spec: WorkloadSpec,
        members: list[Member],
    ) -> WorkloadStatus:
        try:
            status = reading.inherited_status(stored, spec, self._settings)
        except InvalidInputError:  # Its pods still take their room.
            status = WorkloadStatus()
        if status.eviction:
            status = replace(status, eviction=self._in_full(status.eviction))
        if outcome := reading.read_outcome(conditions):
            return replace(status, state=State.FINISHED, outcome=outcome, readiness=None)
        if not status.grant:
            return status
        return replace(
            status,
            checks=tuple(map(reading.read_check, stored.checks().values())),
            readiness=_readiness(status, conditions, members),
        )

    def _in_full(self, eviction: Eviction) -> Eviction:
        eviction = replace(eviction, deadline=eviction.at + self._settings.eviction_grace_ms)
        if known := self._known.get(_preemptor_in(eviction.message)):
            metadata, queue = known.stored.metadata, known.spec.queue
            local = self._catalog.body(ObjectRef("LocalQueue", metadata.namespace, queue)) or {}
            target = local.get("spec", {}).get("clusterQueue", "")
            by = Preemptor(*known.stored.key, metadata.uid, target, known.spec.priority)
            return replace(eviction, by=by)
        return eviction


def _is_settled(stored: StoredWorkload) -> bool:
    conditions = stored.conditions()
    return conditions.holds("QuotaReserved") or conditions.holds("Finished")


def _is_edited(old: StoredWorkload, new: StoredWorkload) -> bool:
    then, now = old.metadata, new.metadata
    return (then.generation, then.labels, then.annotations) != (
        now.generation,
        now.labels,
        now.annotations,
    )


def _preemptor_in(message: str) -> str:
    found = _PREEMPTOR.search(message)
    return found[1] if found else ""


def _preemption_between(old: StoredWorkload, new: StoredWorkload) -> PeerEviction | None:
    before, after = old.conditions(), new.conditions()
    if before.holds("Evicted") or not (before.holds("QuotaReserved") and after.holds("Evicted")):
        return None
    evicted = after["Evicted"]
    if evicted["reason"] != EvictionCause.PREEMPTED:
        return None
    at, message = milliseconds(evicted["lastTransitionTime"]), evicted["message"]
    return PeerEviction(new.metadata.uid, _preemptor_in(message), at, message)


def _readiness(
    status: WorkloadStatus, conditions: Conditions, members: list[Member]
) -> Readiness | None:
    """Kueue tells only with `waitForPodsReady`."""
    if not (status.grant and (admitted_at := status.grant.admitted_at) is not None):
        return None
    if "PodsReady" in conditions:
        since = milliseconds(conditions["PodsReady"]["lastTransitionTime"])
        return Readiness(True, since) if conditions.holds("PodsReady") else None
    ready = sum(each.pod.ready or each.pod.succeeded for each in members)
    granted = sum(part.count for part in status.grant.pod_sets)
    return Readiness(True, admitted_at) if ready >= granted else None
