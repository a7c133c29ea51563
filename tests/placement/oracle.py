"""Random small clusters and gangs, and a brute-force search that shares no code with the core."""

from collections import Counter
from itertools import combinations_with_replacement

from msgspec.structs import replace

from gangyard.model.resources import GPU, PODS
from gangyard.model.selectors import NodeTerm, Requirement, Taint, Toleration
from gangyard.model.workloads import PodSet, Slice, TopologyRequest
from tests.placement.support import RANK, TREE, gang, node, preferred, required

TIERS = (0, "rack", 2)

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


def random_slices(dice, depth, soft=0.0):
    """A count, and slices that divide it."""
    tiers = sorted(dice.choices(range(3), k=depth), reverse=True)
    sizes = dice.choice([[(2,), (2,), (3,), (4,)], [(4, 2), (4, 2), (6, 2), (6, 3)]][depth - 1])
    slices = [Slice(TIERS[t], n, dice.random() >= soft) for t, n in zip(tiers, sizes, strict=True)]
    return sizes[0] * dice.randint(1, 8 // sizes[0]), tuple(slices)


def random_sliced_set(dice, name, depth, soft=0.0):
    count, slices = random_slices(dice, depth, soft)
    tier = dice.choice([None, "rack", 2, 2])
    topology = TopologyRequest(tier, tier is not None and dice.random() < 0.6, TREE.name, slices)
    requests = {GPU: dice.choice([1, 2, 2, 3]), "cpu": dice.choice([0, 1, 2])}
    return PodSet(name, count, requests, tolerations=(Toleration("spot", True),), topology=topology)


def random_group(dice, name, counts, sliced=False):
    """Sets that share a domain. With `sliced`, the last one has slices."""
    request = replace(dice.choice([required, required, preferred])(dice.choice(TIERS)), group=name)
    sets = [
        PodSet(
            f"{name}{index}",
            count,
            {GPU: dice.choice([0, 1, 2, 2, 3, 4]), "cpu": dice.choice([0, 1, 2, 3])},
            node_selector={"zone": "a"} if dice.random() < 0.15 else {},
            tolerations=(Toleration("spot", True),),
            topology=request,
        )
        for index, count in enumerate(counts)
    ]
    if sliced:
        slices = (Slice(dice.choice(TIERS[:2]), 2),)
        sets[-1] = replace(sets[-1], count=2 * counts[-1], topology=replace(request, slices=slices))
    return sets


def free_room(nodes, reservations):
    free = {name: Counter(each.allocatable) for name, each in nodes.items()}
    for reservation in reservations:
        for pod_set in reservation.gang.pod_sets:
            names = reservation.assignment[pod_set.name]
            kept = names[: reservation.counts.get(pod_set.name, len(names))]
            free = _after(free, pod_set, [name for name in kept if name in nodes])
    return free


def is_valid(nodes, free, wanted, assignment, holes=False):
    if assignment.keys() != {pod_set.name for pod_set in wanted.pod_sets}:
        return False
    groups = {}
    for pod_set in wanted.pod_sets:
        ranked = assignment[pod_set.name]
        names = [name for name in ranked if name or not holes]
        groups = _joined(groups, pod_set, names)
        if len(ranked) != pod_set.count or not _allowed(nodes, free, pod_set, names):
            return False
        if not (in_bounds(nodes, pod_set, ranked) and _shares(nodes, groups, pod_set)):
            return False
        free = _after(free, pod_set, names)
    return True


def can_fit(nodes, free, pod_sets, groups=None):
    if not pod_sets:
        return True
    first, *rest = pod_sets
    roomy = [name for name in nodes if _allowed(nodes, free, first, [name])]
    for names in combinations_with_replacement(roomy, first.count):
        joined = _joined(groups or {}, first, names)
        if (
            _shares(nodes, joined, first)
            and _allowed(nodes, free, first, names)
            and _has_ranking(nodes, first, names)
            and can_fit(nodes, _after(free, first, names), rest, joined)
        ):
            return True
    return False


def lowest_tier(nodes, free, pod_sets):
    """The lowest tier of which one domain holds all these sets, or None."""

    def within(pod_set, tier):
        return replace(pod_set, topology=replace(pod_set.topology, **tier, group="all"))

    tiers = ({"tier": tier, "required": True} for tier in TIERS)
    fitting = (t for t in tiers if can_fit(nodes, free, [within(s, t) for s in pod_sets]))
    return next((tier["tier"] for tier in fitting), None)


def tier_of(nodes, names):
    return next((tier for tier in TIERS if inside_one(nodes, names, tier)), None)


def inside_one(nodes, names, tier):
    return None not in domains(nodes, names, "rack") and len(domains(nodes, names, tier)) <= 1


def in_bounds(nodes, pod_set, names):
    """Whether the ranks that have a node keep the set's required tier and slices."""
    request = pod_set.topology or TopologyRequest()
    bounds = [(each.tier, each.size) for each in request.slices if each.required]
    bounds += [(request.tier, len(names) or 1)] * request.required
    return all(
        inside_one(nodes, [name for name in names[start : start + size] if name], tier)
        for tier, size in bounds
        for start in range(0, len(names), size)
    )


def _has_ranking(nodes, pod_set, names):
    """Whether pods on these nodes can be given ranks that are in bounds."""
    if not (pod_set.topology and pod_set.topology.slices):
        return in_bounds(nodes, pod_set, names)

    def extends(ranked, left):
        return in_bounds(nodes, pod_set, ranked) and (
            not left or any(extends((*ranked, name), left - Counter([name])) for name in left)
        )

    return extends((), Counter(names))


def _joined(groups, pod_set, names):
    request = pod_set.topology
    if not (request and request.required):
        return groups
    key = request.group or pod_set.name
    return groups | {key: (*groups.get(key, ()), *names)}


def _shares(nodes, groups, pod_set):
    request = pod_set.topology
    if not (request and request.required):
        return True
    return inside_one(nodes, groups[request.group or pod_set.name], request.tier)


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
    keys = [term.topology_key for term in pod_set.rules.anti_affinity] if pod_set.rules else []
    return all(len({nodes[name].labels[key] for name in names}) == len(names) for key in keys)
