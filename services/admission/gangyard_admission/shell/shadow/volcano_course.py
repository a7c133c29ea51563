"""The course of one Volcano Job or PodGroup. No I/O.

Its objects show only the present, so this remembers when it started and why it stopped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.kube.conditions import milliseconds
from gangyard.manifests import Defaults, Json
from gangyard.model.settings import Settings
from gangyard.model.workloads import (
    Eviction,
    Outcome,
    Owner,
    Readiness,
    Result,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.volcano_jobs.state import Phase
from gangyard_admission.shell.shadow.sightings import (
    VOLCANO,
    JobName,
    Sighting,
    gates_of,
    owners_of,
)
from gangyard_admission.shell.shadow.volcano_gangs import (
    Demand,
    demand_of_group,
    demand_of_job,
    granted,
    has_a_node,
)

_RESULTS = {
    Phase.COMPLETED: Result.SUCCEEDED,
    Phase.FAILED: Result.FAILED,
    Phase.TERMINATED: Result.CANCELLED,
}
_QUEUED = ("", Phase.PENDING, Phase.RUNNING, Phase.RESTARTING)


@dataclass(slots=True, eq=False)
class Course:
    """`victims` has the node of each pod that Volcano has evicted in this attempt, by UID.

    `shown` is its latest sighting. Translating is the bulk of the work, so `demand` is kept for
    as long as what it was `read_from` stays the same.
    """

    job: Json | None = None
    group: Json | None = None
    pods: dict[str, Pod] = field(default_factory=dict)
    victims: dict[str, str] = field(default_factory=dict)
    eviction: Eviction | None = None
    shown: Sighting | None = None
    demand: Demand | None = None
    read_from: object = None

    @property
    def holds_quota(self) -> bool:
        state = self.shown and self.shown.workload.status.state
        return state in (State.ADMITTED, State.EVICTING)

    @property
    def is_broken(self) -> bool:
        """Whether evictions have taken it below its minimum, and not only its spare pods."""
        pods = (pod for uid, pod in self.pods.items() if uid not in self.victims)
        return bool(self.victims) and self._present(list(pods)) < self._minimum

    def sight(
        self, defaults: Defaults, settings: Settings, usual_queue: str, now: int
    ) -> Sighting | None:
        """None if Gangyard would have no Workload for it."""
        body = self.job or self.group
        if body is None or (self.shown and self.shown.workload.uid != body["metadata"]["uid"]):
            self.shown = self.demand = self.read_from = self.eviction = None
        if body is None:
            return None
        pods = sorted(self.pods.values(), key=_seniority)
        self._read(body, pods, defaults, settings, usual_queue)
        if not (self.demand and (status := self._status(self.demand, pods, now))):
            self.shown = None
            return None
        metadata, demand = body["metadata"], self.demand
        # Volcano orders by the age of the PodGroup, which it makes anew when a job restarts.
        queued_at = milliseconds((self.group or body)["metadata"]["creationTimestamp"])
        workload = Workload(
            metadata["uid"],
            metadata["namespace"],
            demand.name,
            demand.spec,
            created_at=milliseconds(metadata["creationTimestamp"]),
            sequence=self.shown.workload.sequence
            if self.shown
            else int(metadata["resourceVersion"]),
            labels=metadata.get("labels", {}),
            owner=Owner.JOB,
            status=replace(status, queued_at=queued_at),
        )
        verdict = "" if status.grant else self._verdict()
        members, gates = demand.members(pods), gates_of(body.get("spec", {}).get("tasks"))
        self.shown = Sighting(VOLCANO, workload, members, self._names(pods), verdict, gates)
        return self.shown

    def _read(
        self, body: Json, pods: Sequence[Pod], defaults: Defaults, settings: Settings, queue: str
    ) -> None:
        metadata = body["metadata"]
        # Volcano's CRD has no status subresource for a PodGroup, so its generation tells nothing.
        given = [body.get("spec"), metadata.get("labels"), metadata.get("annotations")]
        if not self.job:
            given.append([(p.metadata.uid, p.node, p.active, p.succeeded) for p in pods])
        has_run = self.shown and self.shown.workload.status.grant
        is_leaving = has_run and not self.job and self._is_leaving(pods)
        if given == self.read_from or is_leaving:
            return
        self.read_from = given
        try:
            if self.job:
                self.demand = demand_of_job(body, defaults, settings)
            else:
                self.demand = demand_of_group(body, pods, defaults, settings, queue)
        except InvalidInputError as error:
            refused = WorkloadSpec("", (), unsupported=tuple(str(error).splitlines()))
            self.demand = Demand(metadata["name"], refused)

    def _is_leaving(self, pods: Sequence[Pod]) -> bool:
        """A group is read from its active pods, and would lose those that it still pays for."""
        if any(uid in self.victims and has_a_node(pod) for uid, pod in self.pods.items()):
            return True
        if any(pod.node and pod.active for pod in pods):
            return False
        return any(map(has_a_node, pods)) or _have_all_ended(pods)

    def _status(self, demand: Demand, pods: Sequence[Pod], now: int) -> WorkloadStatus | None:
        before = self.shown.workload.status if self.shown else WorkloadStatus()
        if demand.spec.queue and not demand.spec.shared_queue:
            return None  # Kueue queues it, and has a Workload for it.
        if outcome := self._outcome(pods, before, now):
            return replace(before, state=State.FINISHED, outcome=outcome, readiness=None)
        if any(map(has_a_node, pods)):
            # One that can't be read takes its room like any pod.
            return self._running(demand, pods, before, now) if demand.spec.pod_sets else None
        if self.holds_quota and _have_all_ended(pods) and self._phase == Phase.RUNNING:
            return before  # Its controller has yet to say how it ended.
        self.victims.clear()
        return WorkloadStatus(eviction=self.eviction) if self._phase in _QUEUED else None

    def _running(
        self, demand: Demand, pods: Sequence[Pod], before: WorkloadStatus, now: int
    ) -> WorkloadStatus:
        earlier = (
            {pod.metadata.uid for pod, _ in self.shown.members if pod.node} if self.shown else ()
        )
        bound = [pod for pod in pods if pod.node]
        if self.holds_quota and before.grant and any(p.metadata.uid in earlier for p in bound):
            since = before.grant.reserved_at
        else:
            started = [milliseconds(p.status.start_time) for p in bound if p.status.start_time]
            since = min(started, default=now)
            if before.grant:  # Times count seconds, and two attempts must differ.
                since = max(since, before.grant.reserved_at + 1)
        if any(pod.metadata.uid in self.victims for pod in bound if not pod.finished):
            if self.eviction and before.grant:
                return replace(before, state=State.EVICTING, eviction=self.eviction)
        else:
            self.victims.clear()
            self.eviction = None
        is_whole = self._present(pods) >= self._minimum
        status = granted(demand, pods, is_whole, since)
        is_ready = is_whole and all(pod.ready for pod in bound if pod.active)
        return replace(status, readiness=Readiness(True, since)) if is_ready else status

    def _outcome(self, pods: Sequence[Pod], before: WorkloadStatus, now: int) -> Outcome | None:
        if self.job:
            state = self.job.get("status", {}).get("state", {})
            if (result := _RESULTS.get(state.get("phase"))) is None:
                return None
            at = milliseconds(state.get("lastTransitionTime") or "")
            at = max(at, before.grant.reserved_at if before.grant else 0)
            return Outcome(result, at, state.get("message") or state["phase"])
        if not (before.grant and _have_all_ended(pods)) or self.eviction:
            return None
        succeeded = sum(pod.succeeded for pod in pods)
        result = Result.SUCCEEDED if succeeded >= self._minimum else Result.FAILED
        message = f"{succeeded} of its {len(pods)} pods succeeded"
        return before.outcome or Outcome(result, now, message)

    @property
    def _phase(self) -> str:
        return str((self.job or {}).get("status", {}).get("state", {}).get("phase", ""))

    @property
    def _minimum(self) -> int:
        asked = (self.group or {}).get("spec", {}).get("minMember")
        return int(asked or (self.job or {}).get("spec", {}).get("minAvailable") or 1)

    def _present(self, pods: Sequence[Pod]) -> int:
        return sum(has_a_node(pod) or pod.succeeded for pod in pods)

    def _verdict(self) -> str:
        status = (self.group or {}).get("status") or {}
        for each in status.get("conditions") or ():
            if (each.get("type"), each.get("status")) == ("Unschedulable", "True"):
                return str(each.get("message", ""))
        return f"its PodGroup is {status['phase']}" if status.get("phase") else ""

    def _names(self, pods: Sequence[Pod]) -> list[JobName]:
        own = [JobName(b["kind"], b["metadata"]["name"]) for b in (self.job, self.group) if b]
        owners = (self.group or {}).get("metadata", {}).get("ownerReferences", ())
        own += (JobName(each["kind"], each["name"]) for each in owners)
        return list(dict.fromkeys([*own, *owners_of(pods)]))


def _have_all_ended(pods: Sequence[Pod]) -> bool:
    return bool(pods) and all(pod.finished for pod in pods)


def _seniority(pod: Pod) -> tuple[str, str]:
    return pod.metadata.creation_timestamp, pod.metadata.name
