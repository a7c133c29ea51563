"""Holds every write, Commit and bind against the design's promises.

It counts from records, pods and what owners have done, and uses no arithmetic of the cores.
"""

from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

from gangyard.model.queues import ClusterQueue, SharedQueue
from gangyard.model.resources import GPU
from gangyard.model.workloads import EvictionCause, Owner, State
from tests.admission.core.promises import Tree
from tests.faults.simulation.owners import RANK
from tests.faults.simulation.scenario import FLAVOR
from tests.faults.simulation.starter import claim_in

POOL = FLAVOR, GPU
STARTED = (State.ADMITTED, State.EVICTING)


class BrokenPromiseError(AssertionError):
    pass


def require(condition, promise, *details):
    if not condition:
        raise BrokenPromiseError(f"{promise}: {details}" if details else promise)


class Slot(NamedTuple):
    """The place of one pod. `node` is empty while it awaits repair."""

    uid: str
    attempt: int
    pod_set: str
    rank: int
    node: str
    gpus: int
    shedding: bool


class Charge(NamedTuple):
    """What `Tree` reads."""

    queue: tuple
    usage: dict


def slots_of(record):
    status = record.status
    if status.state not in STARTED:
        return []
    return [
        Slot(record.uid, status.attempt, part.name, rank, node, gpus, rank in part.shedding)
        for pod_set, part in zip(record.spec.pod_sets, status.grant.pod_sets, strict=True)
        for gpus in [pod_set.requests[GPU]]
        for rank, node in enumerate(part.nodes)
        if node or rank < pod_set.count
    ]


def quota_left(policies, spec, held):
    """For a workload with this spec, beside these pairs of a spec and its GPUs."""
    if spec.shared_queue:
        ceiling = policies[SharedQueue, spec.shared_queue].capability.get(GPU, float("inf"))
        return ceiling - sum(
            gpus for other, gpus in held if other.shared_queue == spec.shared_queue
        )
    charges = [Charge((ClusterQueue, other.queue), {POOL: n}) for other, n in held if other.queue]
    return Tree(policies, POOL, charges).available((ClusterQueue, spec.queue))


class Checker:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self._turns = count(1)
        # For each record that was decided, the turn and the policies that granted each slot.
        self._origins = {}
        self._latest = {}
        self._ever_started, self._ever_placed, self._ever_planned = set(), set(), set()
        self._placed_late = defaultdict(set)

    def decided(self, leader, changes):
        """Only to know which quotas the leader had seen. Decisions are judged once durable."""
        origin = next(self._turns), leader.policies
        for record in changes:
            before = self._latest.get((leader, record.uid)) or self.world.store.records.get(
                record.uid
            )
            earlier = self._origins_of(before)
            origins = {slot[:4]: earlier.get(slot[:4], origin) for slot in slots_of(record)}
            self._origins[id(record)] = record, origins
            self._latest[leader, record.uid] = record

    def stored(self, record):
        if record.status.state in STARTED:
            self._ever_started.add((record.uid, record.status.attempt))
        if record.status.state is State.PREEMPTING:
            self._ever_planned.add(record.uid)

    def landed_late(self, epoch, record):
        self._placed_late[epoch].update((*slot[:3], slot.node) for slot in slots_of(record))

    def obeyed(self, epoch):
        """Placement takes this leader's call, so no successor has synced, and its records count.

        A late record justifies no bind otherwise: the successor must not act on it.
        """
        self._ever_placed.update(self._placed_late.pop(epoch, ()))

    def enforced(self, changes):
        """These records have replaced those before them, in one write."""
        turns, nodes = [], set()
        for before, after in changes:
            self._check_step(before, after)
            old, origins = slots_of(before), self._origins_of(after)
            charged, placed = self._origins_of(before), {slot[:5] for slot in old}
            for slot in slots_of(after):
                self._ever_placed.add((*slot[:3], slot.node))
                if charged.get(slot[:4]) is not origins[slot[:4]]:
                    turns.append(origins[slot[:4]][0])
                if slot.node and slot[:5] not in placed:
                    nodes.add(slot.node)
        if turns:
            self._check_quota(min(turns))
        for node in sorted(nodes):
            self._check_room(node)

    def committed(self, reservations):
        for each in reservations:
            require((each.uid, each.attempt) in self._ever_started, "commit before the write", each)

    def binding(self, bind):
        pod = self.world.cluster.pods.get(bind.uid)
        if claim := claim_in(bind.offer) if bind.offer else pod and pod.claim:
            name = claim.reservation
            place = name.uid, name.attempt, claim.pod_set, bind.node
            require(place in self._ever_placed, "a pod is bound where no record put it", place)

    def bound(self, node):
        self._check_room(node)

    def _origins_of(self, record):
        return self._origins.get(id(record), (None, {}))[1]

    def _check_step(self, before, after):
        old, new, seen = before.status, after.status, self.clock.seen
        require(new.attempt >= old.attempt, "an attempt is used again", after)
        require(not old.outcome or new.outcome, "a finished workload is back", after)
        goes_on = new.state in STARTED and new.attempt == old.attempt
        if old.state in STARTED and not goes_on:
            require(self._has_stopped(before), "a grant is withdrawn from work that runs", after)
        if new.state is State.ADMITTED and not new.grant.revision:
            for pod_set, part in zip(after.spec.pod_sets, new.grant.pod_sets, strict=True):
                whole = len(part.nodes) >= pod_set.count and all(part.nodes[: pod_set.count])
                require(whole, "a gang starts without its minimum", after)
        if new.eviction and new.eviction != old.eviction and new.state in STARTED:
            seen[f"eviction: {new.eviction.cause}"] += 1
            if new.eviction.cause is EvictionCause.PREEMPTED:
                planned = new.eviction.by.uid in self._ever_planned
                require(planned, "an eviction comes before its plan is durable", after)
        seen["booking"] += bool(new.booking and not old.booking)
        if new.state is State.ADMITTED and old.state is State.ADMITTED:
            was, now = ({s[2:5] for s in slots_of(each) if s.node} for each in (before, after))
            counts = {pod_set.name: pod_set.count for pod_set in after.spec.pod_sets}
            for name, rank, _ in now - was:
                seen["repair" if rank < counts[name] else "growth"] += 1
            seen["shedding"] += bool(new.grant.shed_by and not old.grant.shed_by)
        elif new.state is State.ADMITTED:
            seen["start in a Volcano queue" if after.spec.shared_queue else "start"] += 1

    def _has_stopped(self, record):
        status = record.status
        if self.world.owners.has_stopped(record.uid, status.attempt):
            return True
        is_told = status.state is State.EVICTING and record.owner is Owner.CLIENT
        return is_told and status.eviction.deadline <= self.clock.now

    def _in_use(self, record):
        """The slots in which this record lets work run, now or after a restart."""
        slots = slots_of(record)
        if not slots or self._has_stopped(record):
            return []
        return [slot for slot in slots if not (slot.shedding and self._is_vacant(record, slot))]

    def _is_vacant(self, record, slot):
        grant, owners = record.status.grant, self.world.owners
        if record.owner is Owner.CLIENT:
            said = ("shed_stopped", *slot[:2], grant.revision) in owners.reports
            return said or grant.shed_by <= self.clock.now
        return not any(
            (pod.claim.pod_set, pod.labels[RANK], pod.node) == (slot[2], str(slot[3]), slot[4])
            for pod in owners.pods_of(slot.uid)
        )

    def _check_quota(self, first_turn):
        """Each grant fits the quota that it was made under, beside all that were made by then."""
        records, granted, policies = self.world.store.records, Counter(), {}
        for record in records.values():
            origins = self._origins_of(record)
            for slot in self._in_use(record):
                turn, policies[turn] = origins[slot[:4]]
                granted[turn, record.uid] += slot.gpus
        for (turn, uid), gpus in granted.items():
            if turn >= first_turn:
                held = [
                    (records[other].spec, amount)
                    for (its_turn, other), amount in granted.items()
                    if its_turn <= turn and (its_turn, other) != (turn, uid)
                ]
                left = quota_left(policies[turn], records[uid].spec, held)
                require(gpus <= left, "a queue is over its quota", uid, gpus, left, granted)

    def _check_room(self, node):
        """A gang counts by its slots or its pods there, whichever is more.

        On a node that has been disturbed, placement takes a job's empty slots away before any
        record says so. There its pods alone count.
        """
        world, by_slots, by_pods = self.world, Counter(), Counter()
        for record in world.store.records.values():
            if record.owner is Owner.CLIENT or node not in world.cluster.disturbed:
                for slot in self._in_use(record):
                    by_slots[slot[:2]] += slot.gpus * (slot.node == node)
        for pod in world.cluster.pods_on(node):
            if pod.claim:
                name = pod.claim.reservation
                by_pods[name.uid, name.attempt] += pod.requests[GPU]
        taken, capacity = by_slots | by_pods, world.scenario.nodes[node].allocatable[GPU]
        require(taken.total() <= capacity, "a node is over its capacity", node, by_slots, by_pods)
