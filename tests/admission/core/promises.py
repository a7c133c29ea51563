"""A world that holds each decision against the design's promises.

It recomputes quota and room from policies and records, and shares no arithmetic with the core.
"""

from collections import Counter

from gangyard.model.placement import Fits, ReservationId, Reserve, WhatIf
from gangyard.model.queues import ClusterQueue, Cohort, VictimRule
from gangyard.model.reasons import NoRoom
from gangyard.model.workloads import PreemptionGround, State
from tests.admission.core.world import World

HOLDING = (State.RESERVED, State.ADMITTED, State.EVICTING)


def live_counts(record):
    asked = {pod_set.name: pod_set.count for pod_set in record.spec.pod_sets}
    done = record.status.reclaimable
    return {
        part.name: min(part.count, asked[part.name] - done.get(part.name, 0))
        for part in record.status.grant.pod_sets
    }


def usage(record):
    total, counts = Counter(), live_counts(record)
    requests = {pod_set.name: pod_set.requests for pod_set in record.spec.pod_sets}
    for part in record.status.grant.pod_sets:
        for resource, flavor in part.flavors.items():
            total[flavor, resource] += requests[part.name][resource] * counts[part.name]
    return +total


class Tree:
    """One pool of the quota tree, by the formulas in Kueue's documentation."""

    def __init__(self, policies, pool, holders):
        self.pool = pool
        self.nodes = {key: p for key, p in policies.items() if key[0] in (ClusterQueue, Cohort)}
        self.used = Counter()
        for record in holders:
            self.used[record.status.grant.cluster_queue] += usage(record)[pool]

    def own(self, key):
        groups = self.nodes[key].groups if key in self.nodes else ()
        flavors = {each.flavor: each.quotas for group in groups for each in group.flavors}
        return flavors.get(self.pool[0], {}).get(self.pool[1])

    def children(self, key):
        return [k for k, p in self.nodes.items() if (Cohort, p.parent) == key]

    def quota(self, key):
        nominal = self.own(key).nominal if self.own(key) else 0
        return nominal + sum(self.quota(k) - self.kept(k) for k in self.children(key))

    def kept(self, key):
        limit = self.own(key) and self.own(key).lending_limit
        return 0 if limit is None else max(0, self.quota(key) - limit)

    def use(self, key):
        if key[0] is ClusterQueue:
            return self.used[key[1]]
        return sum(max(0, self.use(k) - self.kept(k)) for k in self.children(key))

    def available(self, key):
        parent = self.nodes[key].parent if key in self.nodes else ""
        if not parent:
            return self.quota(key) - self.use(key)
        kept, use = self.kept(key), self.use(key)
        above = self.available((Cohort, parent))
        limit = self.own(key) and self.own(key).borrowing_limit
        if limit is not None:
            above = min(above, self.quota(key) - kept - max(0, use - kept) + limit)
        return max(0, kept - use) + above


class WatchedWorld(World):
    """Each grant and each plan is judged at the moment that the core puts it on record."""

    def __init__(self, *args, **kwargs):
        self.seen = Counter()
        self.gangs = {}
        super().__init__(*args, **kwargs)
        self.watch()

    def restart(self, shuffle=None):
        super().restart(shuffle)
        self.watch()

    def watch(self):
        registry = self.core._registry
        put = registry.put

        def judge(entry, record):
            before, after = entry.record.status.state, record.status.state
            others = [e.record for e in registry.entries.values() if e is not entry]
            if after is State.ADMITTED and before is not State.ADMITTED:
                self.judge_start(record, others)
            elif after is State.PREEMPTING and before is State.WAITING:
                self.judge_plan(record, others)
            put(entry, record)

        registry.put = judge

    def answer(self, call):
        answer = super().answer(call)
        if isinstance(call, Reserve):
            self.gangs |= {gang.id: (gang, call.replacing) for gang in call.gangs}
            self.seen["batched"] += len(call.gangs) > 1
            self.seen["rewound"] += isinstance(answer[-1], NoRoom) and len(answer) < len(call.gangs)
        return answer

    def has_quota(self, record, holders, within_nominal=False):
        key = ClusterQueue, record.status.grant.cluster_queue
        for pool, amount in usage(record).items():
            tree = Tree(self.policies, pool, holders)
            if amount > tree.available(key):
                return False
            if within_nominal and tree.use(key) + amount > tree.quota(key):
                return False
        return True

    def judge_start(self, record, others):
        """Promises 1 and 4: the whole gang has nodes, and nothing is handed out twice."""
        self.seen["starts"] += 1
        holders = [other for other in others if other.status.state in HOLDING]
        assert self.has_quota(record, holders), record
        for pod_set, part in zip(record.spec.pod_sets, record.status.grant.pod_sets, strict=True):
            needed = pod_set.count - record.status.reclaimable.get(pod_set.name, 0)
            assert (
                min(pod_set.min_count or needed, needed) <= len(part.nodes) == part.count <= needed
            )
        load = Counter()
        for holder in (record, *holders):
            counts = live_counts(holder)
            for pod_set, part in zip(
                holder.spec.pod_sets, holder.status.grant.pod_sets, strict=True
            ):
                for node in part.nodes[: counts[part.name]]:
                    load.update({(node, name): n for name, n in pod_set.requests.items()})
        own = {node for part in record.status.grant.pod_sets for node in part.nodes}
        for (node, resource), amount in load.items():
            if node in own:
                assert amount <= self.nodes[node].allocatable[resource], (record, node)

    def judge_plan(self, record, others):
        """Promise 2: the victims suffice, the policy allows each, and none could be spared."""
        reservation = ReservationId(record.uid, record.status.attempt)
        gang, replacing = self.gangs[reservation]
        claims = [other for other in others if other.status.state is State.PREEMPTING]
        doomed = {v.uid for claim in claims for v in claim.status.victims}
        doomed = {
            uid for uid in doomed if (e := self.core._registry.entries.get(uid)) and e.doomed_by
        }
        staying = claims + [
            other
            for other in others
            if other.status.state is State.ADMITTED and other.uid not in doomed
        ]
        leaving = {
            ReservationId(other.uid, other.status.attempt)
            for other in others
            if other.status.state in HOLDING and other not in staying
        }
        victims = [o for o in staying if ReservationId(o.uid, o.status.attempt) in replacing]
        staying = [other for other in staying if other not in victims]
        assert self.has_quota(record, staying), record
        grounds = {victim.uid: victim.ground for victim in record.status.victims}
        for victim in victims:
            self.judge_right(record, victim, staying + victims)
        self.seen["plans"] += bool(victims)
        # An overdue victim can't be counted on, which the recount below does not model.
        if any(e.queue.family.stuck for e in self.core._registry.leaving):
            return
        for victim in victims:
            rest = [other for other in victims if other is not victim]
            # Reclaiming is allowed only to a preemptor that then does not borrow.
            reclaims = any(
                grounds.get(other.uid, PreemptionGround.RECLAIM) is PreemptionGround.RECLAIM
                and other.spec.queue != record.spec.queue
                for other in rest
            )
            if self.has_quota(
                record, [*staying, victim], reclaims and not self.settings.share_rules
            ):
                self.seen["victims for room"] += 1
                gone = (
                    reservation,
                    *leaving,
                    *(ReservationId(o.uid, o.status.attempt) for o in rest),
                )
                twin = type(gang)(ReservationId("twin", 0), gang.namespace, gang.pod_sets)
                answer = self.placement.what_if(WhatIf(twin, gone))
                assert not isinstance(answer, Fits), f"{record.uid} could have spared {victim.uid}"

    def judge_right(self, record, victim, holders):
        policy = self.policies[ClusterQueue, record.spec.queue].preemption
        own = victim.spec.queue == record.spec.queue
        rule = policy.within_queue if own else policy.reclaim
        newer = (victim.created_at, victim.sequence) > (record.created_at, record.sequence)
        difference = record.spec.priority - victim.spec.priority
        assert {
            VictimRule.NEVER: False,
            VictimRule.LOWER_PRIORITY: difference > 0,
            VictimRule.LOWER_OR_NEWER: difference > 0 or (difference == 0 and newer),
            VictimRule.ANY: True,
        }[rule], (record, victim)
        if not own:
            key = ClusterQueue, victim.spec.queue
            trees = [Tree(self.policies, pool, holders) for pool in usage(record)]
            assert any(tree.use(key) > tree.quota(key) for tree in trees), (record, victim)
