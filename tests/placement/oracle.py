"""Random small clusters and gangs, and a brute-force search that shares no code with the core."""

from collections import Counter
from itertools import combinations_with_replacement

from gangyard.model.resources import GPU, PODS
from gangyard.model.selectors import NodeTerm, Requirement, Taint, Toleration
from gangyard.model.workloads import PodSet
from tests.placement.support import RANK, gang, node, preferred, required

_TAINT = Taint("spot", "NoSchedule")
_IN_ZONE_B = (NodeTerm((Requirement("zone", "NotIn", ("a",)),)),)


def random_node(dice, name):
    return node(
        name,
        dice.choice([0, 4, 6, 8, 8]),
        dice.choice(["b1/r1", "b1/r1", "b1/r2", "b1/r2", "b2/r1", None]),
        {"zone": dice.choice("ab")},
        {"cpu": dice.choice([4, 8, 16]), PODS: dice.choice([3, 110, 110])},
        taints=(_TAINT,) if dice.random() < 0.15 else (),
        unschedulable=dice.random() < 0.05,
        ready=dice.random() > 0.05,
    )


def random_nodes(dice):
    return {f"n{i}": random_node(dice, f"n{i}") for i in range(dice.randint(2, 6))}


def random_gang(dice, name, sizes=(0, 1, 1, 1, 1, 2, 2, 3)):
    def pod_set(index):
        requests = {GPU: dice.choice([0, 1, 2, 2, 3, 4, 8]), "cpu": dice.choice([0, 1, 2, 3])}
        tier = dice.choice([0, "rack", "rack", 2])
        return PodSet(
            f"s{index}",
            dice.choice([0, 1, 1, 1, 2, 2, 3, 4]),
            requests if dice.random() < 0.95 else {},
            node_selector={"zone": "a"} if dice.random() < 0.15 else {},
            node_affinity=_IN_ZONE_B if dice.random() < 0.1 else (),
            tolerations=(Toleration("spot", True),) if dice.random() < 0.5 else (),
            topology=dice.choice([None, None, required(tier), preferred(tier)]),
            rank_label=RANK,
        )

    return gang(name, *map(pod_set, range(dice.choice(sizes))))


def free_room(nodes, reservations):
    free = {name: Counter(each.allocatable) for name, each in nodes.items()}
    for reservation in reservations:
        for pod_set in reservation.gang.pod_sets:
            names = reservation.assignment[pod_set.name]
            kept = names[: reservation.counts.get(pod_set.name, len(names))]
            free = _after(free, pod_set, [name for name in kept if name in nodes])
    return free


def is_valid(nodes, free, wanted, assignment):
    if assignment.keys() != {pod_set.name for pod_set in wanted.pod_sets}:
        return False
    for pod_set in wanted.pod_sets:
        names = assignment[pod_set.name]
        if len(names) != pod_set.count or not _allowed(nodes, free, pod_set, names):
            return False
        free = _after(free, pod_set, names)
    return True


def can_fit(nodes, free, pod_sets):
    if not pod_sets:
        return True
    first, *rest = pod_sets
    roomy = [name for name in nodes if _allowed(nodes, free, first, [name])]
    return any(
        _allowed(nodes, free, first, names) and can_fit(nodes, _after(free, first, names), rest)
        for names in combinations_with_replacement(roomy, first.count)
    )


def domains(nodes, names, tier):
    racks = [nodes[name].labels.get("rack") for name in names]
    blocks = [rack and rack.partition("/")[0] for rack in racks]
    return set({0: names, "rack": racks, 2: blocks}[tier])


def _after(free, pod_set, names):
    free = dict(free)
    for name in names:
        free[name] = free[name].copy()
        free[name].subtract(pod_set.requests | {PODS: 1})
    return free


def _allowed(nodes, free, pod_set, names):
    for name in set(names):
        each, demand = nodes[name], pod_set.requests | {PODS: 1}
        if (
            not each.ready
            or each.unschedulable
            or (each.taints and not pod_set.tolerations)
            or (pod_set.node_selector and each.labels["zone"] != "a")
            or (pod_set.node_affinity and each.labels["zone"] != "b")
            or any(n and n * names.count(name) > free[name][r] for r, n in demand.items())
        ):
            return False
    if pod_set.topology and pod_set.topology.required:
        in_tree = None not in domains(nodes, names, "rack")
        return in_tree and len(domains(nodes, names, pod_set.topology.tier)) <= 1
    return True
