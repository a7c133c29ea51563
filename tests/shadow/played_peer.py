"""The mirror's cores on a virtual clock, with the peer's part played by the test."""

from msgspec.structs import replace

from gangyard.model.placement import WhatIf
from gangyard.model.queues import (
    ClusterQueue,
    Flavor,
    LocalQueue,
)
from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node, TopologyUpdate
from gangyard.model.workloads import (
    Grant,
    Owner,
    PodSetGrant,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from gangyard_admission.core.dialogue import conduct
from gangyard_admission.core.differences.critic import Patience
from gangyard_admission.core.mirror import MirrorCore
from gangyard_placement.core import mirror
from tests.admission.core.world import PLAIN, PREEMPTS, START, group

PATIENCE = Patience()


class Peer:
    """Workloads are known by name. Their queue is `q` unless they say otherwise."""

    def __init__(self, nodes, quota, **queue):
        self.now, self.core, self.placement = START, MirrorCore(PLAIN), mirror.MirrorCore()
        self.critic = self.core.critic(PATIENCE)
        self.records, self.unbound, self.questions, self._revision = {}, {}, 0, 0
        self.gated = set()
        self.placement.update_topology(TopologyUpdate(1, 0, snapshot=True))
        for index in range(nodes):
            self.node(f"n{index}")
        self.core.apply(Flavor("f"))
        self.queue("q", quota, **queue)
        conduct(self.core.schedule(), self.placement.handle)

    def node(self, name, labels=None, **fields):
        self._revision += 1
        node = Node(name, {GPU: 8, PODS: 110}, labels or {}, **fields)
        self.placement.update_topology(TopologyUpdate(1, self._revision, nodes=(node,)))

    def queue(self, name, quota, **fields):
        groups = quota if isinstance(quota, tuple) else (group(f=quota),)
        self.core.apply(ClusterQueue(name, groups, namespaces=(), preemption=PREEMPTS, **fields))
        self.core.apply(LocalQueue("default", name, name))

    def submit(self, name, pod_set, queue="q", **spec):
        self.now += 1
        spec = WorkloadSpec(queue, (pod_set,), **spec)
        self.show(Workload(name, "default", name, spec, self.now, owner=Owner.OTHER))

    def admit(self, name, *nodes, flavor="f", checks=()):
        """Its other pods stay without a node."""
        record = self.records[name]
        (pod_set,) = record.spec.pod_sets
        missing, usage = pod_set.count - len(nodes), {GPU: pod_set.count * pod_set.requests[GPU]}
        part = PodSetGrant("main", pod_set.count, {GPU: flavor}, usage, nodes + ("",) * missing)
        grant = Grant(record.spec.queue, (part,), self.now, None if checks else self.now)
        state = State.RESERVED if checks else State.ADMITTED
        status = WorkloadStatus(state, record.status.attempt + 1, grant, checks=checks)
        self.show(replace(record, status=status))
        if missing:
            self.unbound[name] = self.now

    def start(self, name, pod_set, *nodes, **spec):
        self.submit(name, pod_set, **spec)
        self.admit(name, *nodes)

    def bind(self, name, *nodes):
        record = self.records[name]
        grant = record.status.grant
        grant = replace(grant, pod_sets=(replace(grant.pod_sets[0], nodes=nodes),))
        self.show(replace(record, status=replace(record.status, grant=grant)))

    def evict(self, **preemptors):
        """By victim."""
        told = [(victim, by, self.now) for victim, by in preemptors.items()]
        self.conduct(self.critic.before_evictions(self.now, told, self.unbound))
        for record in map(self.records.get, preemptors):
            self.show(replace(record, status=WorkloadStatus(attempt=record.status.attempt)))

    def delete(self, name):
        self.placement.reflect(self._held(name), None)
        self.core.delete(name)
        self.unbound.pop(name, None)

    def show(self, record):
        before = self._held(record.uid)
        self.records[record.uid] = record
        self.unbound.pop(record.uid, None)
        self.core.reflect(record)
        self.placement.reflect(before, self.core.reservation(record.uid))

    def _held(self, name):
        reservation = self.core.reservation(name)
        return reservation and reservation.gang.id

    def conduct(self, inquiry):
        def answer(call):
            if call is None:
                return None
            assert isinstance(call, WhatIf)
            self.questions += 1
            return self.placement.what_if(call)

        if change := self.placement.take_capacity_change():
            self.core.capacity_changed(change)
        self.core.advance(self.now)
        conduct(inquiry, answer)
        # It recounts the books, and so shows any charge that a dry run left behind.
        self.core.check_invariants()

    def look(self):
        self.conduct(self.critic.look(self.now, self.unbound, self.gated))

    def wait(self, seconds, step=3):
        self.look()
        for _ in range(seconds // step):
            self.now += 1000 * step
            self.look()

    def current(self, kind):
        return [each.name for each in self.critic.journal.current() if each.kind is kind]

    @property
    def faults(self):
        return {each.name: each.fault for each in self.critic.journal.past() if each.fault}

    @property
    def is_clean(self):
        report = self.critic.journal
        findings = sum(total.findings for total in report.totals().values())
        return not (findings or report.current() or report.past())
