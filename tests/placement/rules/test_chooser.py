"""The chooser gives a pod to many nodes in one step, where single steps would come to the same."""

from random import Random

import pytest

from gangyard.model.placement import WhatIf
from gangyard.model.pod_rules import PodRules, PodTerm, SpreadRule
from gangyard.model.selectors import HOSTNAME_LABEL, Requirement, Taint
from gangyard_placement.core.rules import chooser
from tests.placement.support import Yard, foreign_pod, gang, node, pods

OWN, OTHERS = ((Requirement("app", "In", (app,)),) for app in ("own", "other"))
DETERRING = (Taint("worn", "", "PreferNoSchedule"),)


def host(index, gpus=8, labels=None, **fields):
    name = f"n{index:02}"
    return node(name, gpus, labels={HOSTNAME_LABEL: name} | (labels or {}), **fields)


def question(count, rules):
    return WhatIf(gang("job", pods(count, 1, labels={"app": "own"}, rules=rules)))


def random_case(rng):
    size, unlabelled, tainted = rng.choice([3, 6, 12]), rng.choice([0, 0.2]), rng.choice([0, 0.3])
    nodes = []
    for index in range(size):
        labels = {"zone": str(rng.randrange(4))} if rng.random() >= unlabelled else {}
        taints = DETERRING if rng.random() < tainted else ()
        nodes.append(host(index, rng.choice([1, 2, 8]), labels, taints=taints))
    yard = Yard(*nodes, binds_pods=True)
    for index in range(rng.randrange(size)):
        labels = {"app": rng.choice(["own", "other"])}
        yard.core.update_pod(foreign_pod(f"p{index}", 0, rng.choice(nodes).name, labels=labels))
    near, apart, spread = [], [], []
    for rules in rng.choices([near, apart, spread], [1, 4, 5], k=rng.randint(1, 3)):
        about = rng.choice([HOSTNAME_LABEL, HOSTNAME_LABEL, "zone"]), rng.choice([OWN, OWN, OTHERS])
        if rules is spread:
            rules.append(SpreadRule(*about, rng.choice([1, 1, 2]), required=rng.random() < 0.5))
        else:
            rules.append(PodTerm(*about, weight=rng.choice([0, 1, 100])))
    rules = PodRules(
        affinity=tuple(near),
        anti_affinity=tuple(apart),
        spread_rules=tuple(spread),
        spread=rng.random() < 0.3,
    )
    return yard.core, question(rng.randint(2, 2 * size), rules)


def test_it_chooses_as_it_would_pod_by_pod(monkeypatch):
    cases = [random_case(Random(seed)) for seed in range(150)]
    answers = [core.what_if(call) for core, call in cases]
    monkeypatch.setattr(chooser._Cells, "_each_gets_one", lambda *_: False)
    assert answers == [core.what_if(call) for core, call in cases]


@pytest.mark.parametrize(
    "rules",
    [
        PodRules(anti_affinity=(PodTerm(HOSTNAME_LABEL, OWN, weight=100),)),
        PodRules(spread_rules=(SpreadRule(HOSTNAME_LABEL, OWN),)),
        PodRules(spread_rules=(SpreadRule(HOSTNAME_LABEL, OWN, required=False),)),
    ],
)
def test_pods_that_keep_apart_take_a_step_for_each_round_of_the_nodes(monkeypatch, rules):
    steps, take = [], chooser._Cells._take
    monkeypatch.setattr(
        chooser._Cells, "_take", lambda *args: (steps.append(len(args[1])), take(*args))
    )
    Yard(*map(host, range(20))).core.what_if(question(50, rules))
    assert steps == [20, 20, 10]
