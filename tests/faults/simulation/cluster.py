"""What the API server and the kubelets know: nodes, policies, records and pods."""

from typing import NamedTuple

from msgspec.structs import replace

from gangyard.model.resources import GPU
from gangyard.model.workloads import Workload
from gangyard_placement.core.pods import Pod
from tests.faults.simulation.starter import claim_in

TERMINATION_MS = (5, 300, 4000, 15_000)


class Stored(NamedTuple):
    """`epoch` and `serial` say which leader's decision it is; 0 if it is the submitter's."""

    version: int
    record: Workload
    epoch: int = 0
    serial: int = 0


class Unstarted(NamedTuple):
    """A pod of the workload `owner` that has no annotations yet."""

    pod: Pod
    owner: str
    version: int = 1


class Store:
    """`records` are those in force. They leave out what a leader wrote after it was succeeded."""

    def __init__(self, world):
        self.world = world
        self.policies = {}
        self.stored = {}
        self.records = {}
        self.late = set()
        self.epoch = 0
        self.changed_at = 0
        # For some records, the time until which writes to them hang.
        self.stalled_until = {}
        self._watch = None

    def follow(self, epoch, watch):
        """A new leader lists everything, and takes it as it is."""
        self.epoch, self._watch = epoch, watch
        for uid in sorted(self.late):
            self._enforce([self.stored[uid].record])
        self.late.clear()

    def apply(self, policy):
        self.policies[type(policy), getattr(policy, "key", policy.name)] = policy
        self._tell(policy, None)

    def create(self, record):
        self.stored[record.uid], self.records[record.uid] = Stored(1, record), record
        self._tell(record.uid, self.stored[record.uid])

    def delete(self, uid):
        del self.stored[uid], self.records[uid]
        self.late.discard(uid)
        self._tell(uid, None)

    def write(self, epoch, serial, records):
        """All of them at once."""
        records = [record for record in records if record.uid in self.stored]
        for record in records:
            uid = record.uid
            self.world.clock.log("stored", record)
            self.world.checker.stored(record)
            self.stored[uid] = Stored(self.stored[uid].version + 1, record, epoch, serial)
            self._tell(uid, self.stored[uid])
            if epoch < self.epoch:
                self.world.clock.note("late record")
                self.late.add(uid)
                self.world.checker.landed_late(epoch, record)
            else:
                self.late.discard(uid)
        self.changed_at = self.world.clock.now
        if epoch == self.epoch:
            self._enforce(records)

    def _enforce(self, records):
        changes = [(self.records[record.uid], record) for record in records]
        self.records.update((record.uid, record) for record in records)
        self.world.checker.enforced(changes)

    def _tell(self, key, stored):
        if self._watch:
            self._watch.send(key, stored)


class Cluster:
    """`disturbed` are the nodes that have ever failed, or may have turned a pod away."""

    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.nodes = {}
        self.pods = {}
        self.unstarted = {}
        self.disturbed = set()
        self.pod_watch = None
        self.node_watches = {}

    def put_node(self, node):
        self.nodes[node.name] = node
        self._node_changed(node.name, node)

    def remove_node(self, name):
        del self.nodes[name]
        self._node_changed(name, None)

    def _node_changed(self, name, node):
        if not node or not node.ready or node.unschedulable:
            self.disturbed.add(name)
        for watch in self.node_watches.values():
            watch.send(name, node)
        self.clock.after(5000, self._clear_if_down, name)

    def _clear_if_down(self, name):
        if name not in self.nodes or not self.nodes[name].ready:
            for pod in self.pods_on(name):
                self.terminate(pod.uid)

    def pods_on(self, node):
        return [pod for pod in self.pods.values() if pod.node == node]

    def has_room(self, node, pod):
        taken = sum(each.requests[GPU] for each in (pod, *self.pods_on(node)))
        return node not in self.nodes or taken <= self.nodes[node].allocatable[GPU]

    def put_pod(self, pod):
        self.pods[pod.uid] = pod
        self._pod_changed(pod, "live")

    def put_unstarted(self, unstarted):
        self.unstarted[unstarted.pod.uid] = unstarted
        self.pod_watch.send(unstarted.pod, "live", unstarted.version)

    def touch(self, uid):
        """Somebody changes the pod in a way that means nothing to us."""
        if old := self.unstarted.get(uid):
            self.put_unstarted(old._replace(version=old.version + 1))
            self.world.owners.stir(old.owner)

    def awaits(self, offer):
        """Whether a write that names the offer's version would succeed."""
        unstarted = self.unstarted.get(offer.uid)
        return bool(unstarted) and unstarted.version == offer.resource_version

    def annotate(self, offer):
        if self.awaits(offer):
            self.clock.note("pod patched", offer.uid)
            self.put_pod(self._annotated(offer))

    def _annotated(self, offer):
        return replace(self.unstarted.pop(offer.uid).pod, claim=claim_in(offer))

    def bind(self, uid, node, offer=None):
        if not offer:
            pod = self.pods.get(uid)
        elif self.awaits(offer):
            self.clock.note("pod bound under an offer", uid)
            pod = self._annotated(offer)
        else:
            return
        if not pod or pod.node or pod.terminating:
            return
        fits = self.has_room(node, pod)
        self.clock.note("pod bound", uid, node)
        self.put_pod(replace(pod, node=node, placed=True))
        self.world.checker.bound(node)
        if not fits:
            self.clock.note("kubelet refusal", uid)
            self.end(uid, "refused")
        elif node not in self.nodes or not self.nodes[node].ready:
            self.clock.after(5000, self._clear_if_down, node)

    def terminate(self, uid):
        pod = self.pods.get(uid)
        if pod and not pod.node:
            self.end(uid)
        elif pod and not pod.terminating:
            self.put_pod(replace(pod, terminating=True))
            self.clock.after(self.clock.random.choice(TERMINATION_MS), self.end, uid)

    def end(self, uid, how="gone"):
        if pod := self.pods.pop(uid, None):
            self.clock.log("pod", uid, how)
            self._pod_changed(pod, how)

    def delete_unstarted(self, owner):
        for pod, its_owner, _ in list(self.unstarted.values()):
            if its_owner == owner:
                del self.unstarted[pod.uid]
                self._pod_changed(pod, "gone")

    def _pod_changed(self, pod, how):
        if self.pod_watch:
            self.pod_watch.send(pod, how)
        if pod.claim:
            self.world.owners.stir(pod.claim.reservation.uid)
