"""Gangs whose pods constrain each other, against brute force. GANGYARD_SEEDS scales it up."""

import os
from collections import Counter
from random import Random

import pytest

from gangyard.model.placement import Fits
from gangyard.model.pod_rules import HostPort, PodRules, PodTerm, SpreadRule
from gangyard.model.selectors import Requirement
from tests.placement.rules.oracle import Running, can_schedule
from tests.placement.support import Yard, foreign_pod, node, pods, required

CASES = 100 * int(os.environ.get("GANGYARD_SEEDS", "2"))
KEYS = ("host", "zone", "row")


def random_nodes(random):
    nodes = []
    for name in "abcdef"[: random.randint(3, 6)]:
        labels = {"host": name, "zone": random.choice("xyz"), "row": random.choice("pq")}
        labels = {key: value for key, value in labels.items() if random.random() < 0.95}
        nodes.append(node(name, random.choice((2, 4, 4)), f"b/{random.choice('12')}", labels))
    return nodes


def random_rules(random, app, chance):
    def selector():
        return (Requirement("app", "In", (random.choice((app, app, *"uvw")),)),)

    def keys(factor):
        return (
            random.sample(KEYS, random.choice((1, 1, 2)))
            if random.random() < chance * factor
            else ()
        )

    def terms(factor):
        return tuple(
            PodTerm(key, selector(), weight=random.choice((0, 0, 0, 9))) for key in keys(factor)
        )

    return PodRules(
        spread=random.random() < 0.2,
        host_ports=(HostPort(80),) * (random.random() < chance / 2),
        affinity=terms(0.7),
        anti_affinity=terms(1),
        spread_rules=tuple(
            SpreadRule(
                key,
                selector(),
                max_skew=random.choice((1, 1, 2)),
                required=random.random() < 0.85,
                min_domains=random.choice((1, 1, 1, 3)),
                ignores_node_affinity=random.random() < 0.3,
            )
            for key in keys(1.5)
        ),
    )


def random_gang(random, sets):
    return [
        pods(
            random.randint(1, 6 // sets),
            random.choice((1, 1, 2)),
            f"set{number}",
            labels={"app": (app := random.choice("uvw"))},
            rules=random_rules(random, app, 0.4 if sets == 1 else 0.25),
            node_selector={"row": "p"} if random.random() < 0.1 else {},
            topology=required("rack") if random.random() < 0.15 else None,
        )
        for number in range(sets)
    ]


def random_pod(random, nodes):
    app = random.choice("uvw")
    rules = random_rules(random, app, 0.15)
    return Running(random.choice(nodes), {"app": app}, rules, random.choice((0, 1)))


def show(yard, name, pod):
    yard.see(foreign_pod(name, pod.gpus, pod.node.name, labels=pod.labels, rules=pod.rules))


@pytest.mark.parametrize(("sets", "most_missed"), [(1, 0), (2, 0.03), (3, 0.03)])
def test_a_placed_gang_can_be_scheduled_in_some_order_and_few_are_missed(sets, most_missed):
    counts = Counter()
    for seed in range(CASES):
        random = Random(seed)
        nodes = random_nodes(random)
        running = [random_pod(random, nodes) for _ in range(random.randint(0, 4))]
        yard, gang = Yard(*nodes, binds_pods=True), random_gang(random, sets)
        for number, pod in enumerate(running):
            show(yard, f"other{number}", pod)
        answer = yard.what_if(*gang)
        if isinstance(answer, Fits):
            assert can_schedule(gang, nodes, running, answer.assignment), seed
            counts["placed"] += 1
        else:
            counts["missed" if can_schedule(gang, nodes, running) else "impossible"] += 1
    print(f"{sets} pod sets: {dict(counts)}")
    assert min(counts["placed"], counts["impossible"]) > CASES / 5
    assert counts["missed"] <= most_missed * (counts["placed"] + counts["missed"])


def test_kept_counts_stay_right_and_a_refused_gang_is_woken_when_it_fits():
    woken_by_rules = 0
    for seed in range(CASES // 5):
        random = Random(seed)
        nodes = random_nodes(random)
        yard, waiting = Yard(*nodes, binds_pods=True), random_gang(random, 1)
        by_name, others, gangs = {each.name: each for each in nodes}, {}, {}
        refusal = None
        for step in range(20):
            changes, name = [], f"other{random.randrange(3)}"
            match random.choice(("put", "lose", "reserve", "release", "probe")):
                case "put":
                    others[name] = random_pod(random, nodes)._replace(gpus=0)
                    show(yard, name, others[name])
                case "lose" if others.pop(name, None):
                    yard.lose(name)
                case "reserve":
                    (pod_set,) = random_gang(random, 3)[:1]
                    if isinstance(placed := yard.reserve(f"gang{step}", pod_set), dict):
                        its = pod_set.labels, pod_set.rules, *pod_set.requests.values()
                        gangs[f"gang{step}"] = [Running(by_name[n], *its) for n in placed["set0"]]
                case "release" if gangs:
                    changes.append(yard.release(gone := random.choice(list(gangs))))
                    del gangs[gone]
                case "probe":
                    yard.what_if(*random_gang(random, 1), candidates=list(gangs))
            changes += filter(None, [yard.news()])
            running = [*others.values(), *(pod for its in gangs.values() for pod in its)]
            fits = can_schedule(waiting, nodes, running)
            loosened = refusal and refusal.by_rules and any(each.loosened for each in changes)
            if refusal and not loosened and not any(each.largest_free for each in changes):
                assert not fits, (seed, step)
                continue
            answer = yard.what_if(*waiting)
            assert isinstance(answer, Fits) == fits, (seed, step)
            woken_by_rules += bool(loosened and fits)
            refusal = None if fits else answer
    assert woken_by_rules > CASES / 50
