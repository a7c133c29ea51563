"""Random cases by class of gang, each judged against brute force or a planted solution.

The tests run a few of each. `python -m tests.placement.trials` runs many, and prints how often the
search misses. A trial fails on any answer that is invalid, and returns None if nothing would fit.
"""

import sys
from collections import Counter
from functools import partial
from itertools import combinations, product
from random import Random

from msgspec.structs import replace

from gangyard.model.placement import Fits, Reservation, Reserve, WhatIf
from gangyard.model.pod_rules import HostPort, PodRules, PodTerm, SpreadRule
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import GPU
from gangyard.model.selectors import HOSTNAME_LABEL, Requirement
from gangyard.model.workloads import Affinity, PodSet
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.gangs import GangSearch
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.shapes import demand_of
from tests.placement import oracle
from tests.placement.support import Yard, gang, held, node, pods, required, snapshot

RED = (Requirement("colour", "In", ("red",)),)


def _partly_full(dice):
    nodes = {f"n{i}": oracle.random_node(dice, f"n{i}") for i in range(dice.randint(4, 6))}
    for name, each in nodes.items():
        nodes[name] = replace(each, labels=each.labels | {"feed": dice.choice("pqrst")})
    # Uncommitted, so that those on unready nodes are not moved.
    others = [held(n, dice.randint(1, 4), n, committed=False) for n in nodes if dice.random() < 0.3]
    return nodes, others


def sliced(dice, depth, soft=0.0):
    return [oracle.random_sliced_set(dice, "main", depth, soft)]


def leader_and_workers(dice):
    return oracle.random_group(dice, "g", [1, dice.randint(1, 3)], sliced=dice.random() < 0.4)


def group(dice):
    return oracle.random_group(dice, "g", [dice.randint(1, 3) for _ in range(dice.randint(2, 3))])


def several_units(dice):
    first = oracle.random_group(dice, "g", [1, dice.randint(1, 2)])
    if dice.random() < 0.5:
        return first + oracle.random_group(dice, "h", [1, dice.randint(1, 2)])
    return first + sliced(dice, 1, 0.2)


def with_wishes(dice):
    sets = dice.choice([partial(sliced, depth=2, soft=0.5), group, several_units])(dice)
    return [
        replace(
            each,
            rules=PodRules(spread=True) if dice.random() < 0.3 else None,
            spare=0 if each.topology.slices else dice.choice([0, 2]),
        )
        for each in sets
    ]


def on_own_feeds(dice, with_slices):
    """No two pods may share a value of the label "feed"."""
    (pod_set,) = sliced(dice, 1)
    slices = (replace(pod_set.topology.slices[0], tier=dice.choice(["rack", 2]), size=2),)
    return [
        replace(
            pod_set,
            count=dice.choice([2, 4] if with_slices else [2, 3, 4]),
            topology=replace(pod_set.topology, slices=slices if with_slices else ()),
            labels={"colour": "red"},
            rules=PodRules(anti_affinity=(PodTerm("feed", RED),)),
        )
    ]


def small(make_sets, seed, wishes=False):
    """Whether the search finds a place, and on the lowest tier, where brute force does."""
    dice = Random(seed)
    nodes, others = _partly_full(dice)
    wanted, yard = gang("job", *make_sets(dice)), Yard(*nodes.values())
    sets, free = wanted.pod_sets, oracle.free_room(nodes, others)
    if wishes:
        lists = [tuple(dict.fromkeys(dice.choices([s.name for s in sets], k=2))) for _ in "ab"]
        wanted = replace(wanted, affinity=Affinity((), (lists[0],), (lists[1],)))
    yard.sync(*others)
    (answer,) = yard.call(Reserve((wanted,)))
    if isinstance(answer, NoRoom):
        assert answer.fitting < answer.needed, seed
        if answer.fitting_if_idle < answer.needed:
            assert not oracle.can_fit(nodes, oracle.free_room(nodes, []), sets), seed
        return False if oracle.can_fit(nodes, free, sets) else None
    assert oracle.is_valid(nodes, free, wanted, answer.nodes), seed
    request = sets[0].topology
    if wishes or any(s.topology.group != request.group for s in sets):
        return True
    if request.tier is None and not request.slices:
        return True
    if any(not each.required for each in request.slices):
        kept = tuple(replace(each, required=True) for each in request.slices)
        hard = replace(sets[0], topology=replace(request, slices=kept))
        whole = oracle.in_bounds(nodes, hard, answer.nodes[hard.name])
        return whole or not oracle.can_fit(nodes, free, [hard])
    used = [name for names in answer.nodes.values() for name in names]
    return oracle.tier_of(nodes, used) == oracle.lowest_tier(nodes, free, sets)


def planted(seed, sets, slack, grouped=False, leader=False):
    """On 24 to 48 nodes that were sized for one random placement, and some with a GPU to spare."""
    dice = Random(seed)
    size = dice.randint(24, 48)
    topology = replace(required("rack"), group="all") if grouped else None
    load, pod_sets = [Counter() for _ in range(size)], []
    for index in range(sets):
        count = 1 if leader and not index else dice.randint(size // 4, size)
        requests = {GPU: dice.choice([1, 2, 4]), "cpu": dice.choice([1, 2, 4])}
        pod_sets.append(PodSet(f"s{index}", count, requests, topology=topology))
        for each in dice.choices(load, k=count):
            each.update(requests)
    nodes = {
        f"n{i}": node(f"n{i}", each[GPU] + (dice.random() < slack), "b1/r1")
        for i, each in enumerate(load)
    }
    if dice.random() < 0.5:
        for each, taken in zip(nodes.values(), load, strict=True):
            each.allocatable["cpu"] = taken["cpu"] + 2 * (dice.random() < slack)
    return _is_placed(nodes, gang("job", *pod_sets), seed)


def usual(seed, sets):
    """Pods of 1, 2, 4 or 8 GPUs that fill exactly what is free on 24 to 48 nodes."""
    dice = Random(seed)
    sizes, counts, nodes = dice.sample([1, 2, 4, 8], sets), Counter(), {}
    for index in range(dice.randint(24, 48)):
        gpus = 0
        for size in dice.choices(sizes, k=3):
            if gpus + size <= 8:
                gpus, counts[size] = gpus + size, counts[size] + 1
        nodes[f"n{index}"] = node(f"n{index}", gpus)
    wanted = gang("job", *(pods(count, size, f"s{size}") for size, count in counts.items()))
    return _is_placed(nodes, wanted, seed)


def _is_placed(nodes, wanted, seed):
    answer = Yard(*nodes.values()).call(WhatIf(wanted))
    if isinstance(answer, NoRoom):
        assert answer.fitting < answer.needed <= answer.fitting_if_idle, seed
        return False
    assert oracle.is_valid(nodes, oracle.free_room(nodes, []), wanted, answer.assignment), seed
    return True


def repair(make_sets, seed):
    """Whether all the pods of a lost node or two move, where brute force can move them."""
    dice = Random(seed)
    nodes = {f"n{i}": oracle.random_node(dice, f"n{i}") for i in range(7)}
    wanted = gang("job", *make_sets(dice))
    answer = Yard(*nodes.values()).call(WhatIf(wanted))
    if isinstance(answer, NoRoom):
        return None
    used = sorted({name for names in answer.assignment.values() for name in names})
    lost = dice.sample(used, min(len(used), dice.choice([1, 1, 2])))
    kept = {s: ["" if n in lost else n for n in names] for s, names in answer.assignment.items()}
    holes = [(s, rank) for s, names in kept.items() for rank, name in enumerate(names) if not name]
    if len(holes) > 4:
        return None
    cluster, ledger, free = Cluster(), Ledger(), oracle.free_room(nodes, [])
    cluster.apply(snapshot(nodes.values()))
    for each in wanted.pod_sets:
        ledger.charge(demand_of(each.requests), Counter(filter(None, kept[each.name])))
    ranks = {s: [rank for name, rank in holes if name == s] for s in kept}
    spots = GangSearch(cluster, wanted).extend(ledger, kept, ranks, lost)

    def filled(names):
        moved = dict(zip(holes, names, strict=True))
        return {s: [moved.get((s, r), n) for r, n in enumerate(kept[s])] for s in kept}

    moved = [spots[s][rank].node if rank in spots.get(s, ()) else "" for s, rank in holes]
    assert not set(moved) & set(lost), seed
    assert oracle.is_valid(nodes, free, wanted, filled(moved), holes=True), seed
    if all(moved):
        return True
    choices = product(sorted(nodes.keys() - lost), repeat=len(holes))
    return False if any(oracle.is_valid(nodes, free, wanted, filled(c)) for c in choices) else None


def _random_rules(dice, helped_by_others):
    key = dice.choice([HOSTNAME_LABEL, "zone"])
    if helped_by_others:
        near, even = (PodTerm(key, RED),), (SpreadRule(key, RED),)
        return dice.choice([PodRules(affinity=near), PodRules(spread_rules=even)])
    port, away = (HostPort(80),), (PodTerm(key, RED),)
    return dice.choice([None, PodRules(host_ports=port), PodRules(anti_affinity=away)])


def victims(seed, candidates, helped_by_others=False):
    """Whether victims are found if any choice of them would do. None of them may be spare."""
    dice = Random(seed)
    names = [f"n{i}" for i in range(4)]
    racks = ["b1/r1", "b1/r1", "b1/r2", "b1/r2"]
    yard = Yard(
        *(
            node(name, 4, rack, {HOSTNAME_LABEL: name, "zone": dice.choice("ab")})
            for name, rack in zip(names, racks, strict=True)
        )
    )

    def coloured(pod_set, rules):
        return replace(pod_set, labels={"colour": dice.choice(["red", "blue"])}, rules=rules)

    running, ids = [], []
    while len(ids) < candidates:
        spare = int(len(ids) + 1 < candidates and dice.random() < 0.3)
        rules = _random_rules(dice, False) if dice.random() < 0.4 else None
        other = gang(f"g{len(ids)}", coloured(pods(1, dice.randint(0, 3), spare=spare), rules))
        running.append(Reservation(other, {"main": tuple(dice.choices(names, k=1 + spare))}))
        ids += [other.id, *[replace(other.id, pod_set="main", rank=1)] * spare]
    yard.sync(*running)
    dice.shuffle(ids)
    (pod_set,) = sliced(dice, 1) if dice.random() < 0.4 else [pods(dice.randint(1, 3), 2)]
    wanted = gang("job", coloured(pod_set, _random_rules(dice, helped_by_others)))

    def fits_without(gone):
        return isinstance(yard.core.handle(WhatIf(wanted, tuple(gone))), Fits)

    answer = yard.call(WhatIf(wanted, (), tuple(ids)))
    if isinstance(answer, NoRoom):
        sizes = range(1, len(ids) + 1) if helped_by_others else [len(ids)]
        possible = any(fits_without(gone) for n in sizes for gone in combinations(ids, n))
        assert not (possible and answer.fitting_if_idle < answer.needed), seed
        return False if possible else None
    assert fits_without(answer.victims), seed
    assert not any(fits_without({*answer.victims} - {each}) for each in answer.victims), seed
    return True if answer.victims else None


COMPLETE = {
    "slices": partial(small, partial(sliced, depth=1)),
    "nested slices": partial(small, partial(sliced, depth=2)),
    "soft slices": partial(small, partial(sliced, depth=2, soft=0.6)),
    "leader and workers": partial(small, leader_and_workers),
    "group of 2 or 3 sets": partial(small, group),
    "group beside a group or slices": partial(small, several_units),
    "with preferences": partial(small, with_wishes, wishes=True),
    "one anti-affinity": partial(small, partial(on_own_feeds, with_slices=False)),
    "large: leader and workers": partial(planted, sets=2, slack=0, leader=True),
    "large: the same in a group": partial(planted, sets=2, slack=0, leader=True, grouped=True),
    "repair: slices": partial(repair, partial(sliced, depth=1, soft=0.2)),
    "victims: ports and anti-affinity": partial(victims, candidates=8),
    "victims: affinity or spread, 5 candidates": partial(
        victims, candidates=5, helped_by_others=True
    ),
}
INCOMPLETE = {
    "large: 3 sets of 1, 2, 4 or 8 GPUs": partial(usual, sets=3),
    "large: 2 sets, exact fit": partial(planted, sets=2, slack=0),
    "large: 3 sets, exact fit": partial(planted, sets=3, slack=0),
    "large: 3 sets, some slack": partial(planted, sets=3, slack=0.5),
    "large: group of 3 sets, some slack": partial(planted, sets=3, slack=0.5, grouped=True),
    "anti-affinity with slices": partial(small, partial(on_own_feeds, with_slices=True)),
    "repair: nested slices": partial(repair, partial(sliced, depth=2, soft=0.2)),
    "repair: groups": partial(repair, group),
    "victims: affinity or spread, 8 candidates": partial(
        victims, candidates=8, helped_by_others=True
    ),
}


def main(seeds=500):
    for name, trial in (COMPLETE | INCOMPLETE).items():
        outcomes = Counter(map(trial, range(int(seeds))))
        possible = outcomes[True] + outcomes[False]
        print(
            f"{outcomes[False]:>5} of {possible:>5} {outcomes[False] / possible:>6.1%}  {name}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
