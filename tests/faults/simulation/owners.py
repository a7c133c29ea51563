"""Job controllers and gRPC clients. They act only on records that a leader has published."""

from itertools import count

from msgspec.structs import replace

from gangyard.model.placement import ReservationId
from gangyard.model.workloads import Outcome, Owner, Result, State
from gangyard_placement.core.pods import Claim, Pod
from tests.faults.simulation.cluster import Unstarted

RANK = "rank"
REACTION_MS = (2, 2, 30, 1200)
_START_MS, _TOUCH_MS = 5, (6, 8, 10, 200)


class Owners:
    """`reports` are all that they have said. Each is said again to every new leader."""

    def __init__(self, world):
        self.world, self.clock, self.cluster = world, world.clock, world.cluster
        self.reports = {}
        self.finished = set()
        # Clients that never confirm an eviction, and stop only by its deadline.
        self.silent = set()
        self._heard = {}
        self._stirred = set()
        self._serial = count()

    def hear(self, record):
        self._heard[record.uid] = record
        self.stir(record.uid)

    def stir(self, uid):
        if uid not in self._stirred:
            self._stirred.add(uid)
            self.clock.after(self.clock.random.choice(REACTION_MS), self._act, uid)

    def finish(self, uid):
        self.finished.add(uid)
        for pod in self.pods_of(uid):
            self.cluster.end(pod.uid, "succeeded" if pod.node else "gone")
        self._report(("finish", uid), Outcome(Result.SUCCEEDED, self.clock.now))

    def has_stopped(self, uid, attempt):
        return uid in self.finished or ("released", uid, attempt) in self.reports

    def is_admitted(self, reservation):
        status = self._heard[reservation.uid].status
        return (status.state, status.attempt) == (State.ADMITTED, reservation.attempt)

    def pods_of(self, uid):
        pods = self.cluster.pods.values()
        return [pod for pod in pods if pod.claim and pod.claim.reservation.uid == uid]

    def _act(self, uid):
        self._stirred.discard(uid)
        record, pods = self._heard.get(uid), self.pods_of(uid)
        is_wanted = record and uid in self.world.store.records and uid not in self.finished
        state = record.status.state if is_wanted else State.FINISHED
        if self.world.admission.starter.is_busy_with(uid):
            return
        if state is State.FINISHED:
            self.cluster.delete_unstarted(uid)
        if state is not State.ADMITTED:
            for pod in pods:
                self.cluster.terminate(pod.uid)
            if state is State.EVICTING and not pods and uid not in self.silent:
                self._report(("released", uid, record.status.attempt))
        elif record.owner is Owner.JOB:
            self._keep_pods(record, pods)
        elif record.status.grant.shed_by and uid not in self.silent:
            self._report(("shed_stopped", uid, record.status.attempt, record.status.grant.revision))

    def _keep_pods(self, record, pods):
        """An elastic job makes all its pods, and those without a slot stay pending."""
        uid, attempt, ready = record.uid, record.status.attempt, True
        for pod in pods:
            if pod.claim.reservation.attempt != attempt:
                self.cluster.terminate(pod.uid)
        for pod_set in record.spec.pod_sets:
            claim = Claim(ReservationId(uid, attempt), record.namespace, pod_set.name)
            own = {pod.labels[RANK]: pod for pod in pods if pod.claim == claim}
            ready &= sum(bool(p.node) and not p.terminating for p in own.values()) >= pod_set.count
            for rank in map(str, range(pod_set.count + pod_set.spare)):
                if rank not in own:
                    self._supply(claim, pod_set, rank)
        if self.world.settings.readiness:
            self._report(("set_pods_ready", uid, attempt), ready)

    def _supply(self, claim, pod_set, rank):
        """A pod that waits for admission outlasts each attempt in which it is not started."""
        uid, cluster = claim.reservation.uid, self.cluster
        role = f"{uid}-{pod_set.name}-{rank}."
        name = next((each for each in cluster.unstarted if each.startswith(role)), None)
        if not name:
            name = f"{role}{next(self._serial)}"
            pod = Pod(name, name, pod_set.requests, ours=True, labels={RANK: rank})
            if not self.world.has_waiting_pods:
                cluster.put_pod(replace(pod, claim=claim))
                return
            cluster.put_unstarted(Unstarted(pod, uid))
            if self.clock.strikes("offered pod changed"):
                self.clock.after(self.clock.random.choice(_TOUCH_MS), cluster.touch, name)
        # By then, placement's watch has usually shown the pod.
        self.clock.after(_START_MS, self._start, name, claim)

    def _start(self, name, claim):
        if name in self.cluster.unstarted and self.is_admitted(claim.reservation):
            self.world.admission.starter.start(name, claim)

    def _report(self, report, value=None):
        if report not in self.reports or self.reports[report] != value:
            self.clock.log("owner", *report, value)
            self.reports[report] = value
            self.world.admission.reports.send(report, value)
