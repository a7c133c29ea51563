"""Taking victims in stretches, and sharing findings, changes no decision."""

from random import Random

import pytest
from msgspec.structs import replace

from gangyard.model.queues import Cohort, PreemptionPolicy, Quota, SharedQueue, Timing, VictimRule
from gangyard.model.resources import GPU
from gangyard.model.workloads import State
from gangyard_admission.core import books, victims
from gangyard_admission.core.nomination import Contender
from tests.admission.core.world import FAIR, PLAIN, PREEMPTS, World, group, pods

NODES, TEAMS = 20, "abc"


def crowded(seed, kind, nodes=NODES):
    """Small jobs of three teams fill the nodes; then come gangs. Returns the records."""
    dice = Random(seed)
    world = World(FAIR if kind == "fair" else PLAIN, nodes)
    world.check = lambda: None
    timing, gpus = Timing(None, dice.random() < 0.5), 8 * nodes
    borrows = PreemptionPolicy(VictimRule.LOWER_PRIORITY, VictimRule.ANY, True, 1)
    for name in TEAMS:
        nominal = dice.randint(gpus // 2, gpus * 2 // 3) if name == "a" else gpus // 7
        if kind == "volcano":
            kept = {GPU: dice.choice([0, 0, nominal // 2])}
            world.apply(SharedQueue(name, deserved={GPU: nominal}, guarantee=kept, timing=timing))
            continue
        quota = Quota(nominal, lending_limit=dice.choice([None, nominal - 4]))
        parent, policy = dice.choice(["all", "part"]), dice.choice([PREEMPTS, borrows])
        world.queue(name, (group(f=quota),), parent=parent, preemption=policy, timing=timing)
    world.apply(Cohort("part", parent="all"))

    def add(name, queue, pod_set, priority):
        where = {"queue": "", "shared_queue": queue} if kind == "volcano" else {"queue": queue}
        world.tick(dice.choice([1, 60_000]))
        world.add(name, where.pop("queue"), pod_set, priority=priority, **where)

    is_elastic = dice.random() < 0.3
    for index in range(gpus * 2 // 3):
        spare = dice.choice([0, 0, 0, 2]) * is_elastic
        pod_set = pods(dice.choice([1, 1, 1, 2]), dice.choice([1, 1, 1, 2]), spare=spare)
        add(f"job{index}", dice.choice("abbcc"), pod_set, dice.randrange(3))
        if index % 8 == 0:
            world.settle()
    world.settle()
    for name in world.in_state(State.WAITING):
        world.core.delete(name)
    for index in range(2):
        size = dice.choice([1, 4, 8])
        add(f"gang{index}", "a", pods(dice.randint(gpus // 6, gpus // 2) // size, size), 5 + index)
        world.settle()
    world.core.check_invariants()
    return world.history


@pytest.mark.parametrize("kind", ["kueue", "fair", "volcano"])
def test_victims_are_those_of_one_at_a_time(monkeypatch, kind):
    seeds = range(2)
    in_stretches = [crowded(seed, kind) for seed in seeds]
    monkeypatch.setattr(victims, "_LONGEST_STRETCH", 1)
    monkeypatch.setattr(books.Alike, "__missing__", lambda _, entry: entry)
    for seed, history in zip(seeds, in_stretches, strict=True):
        assert crowded(seed, kind) == history, f"seed {seed}"
    assert sum(len(r.status.victims) > 16 for history in in_stretches for r in history) >= 2


def test_findings_are_shared_only_while_the_books_stay_as_they_are():
    world = World(nodes=1)
    world.queue("q", 8, preemption=PREEMPTS)
    for name in "ab":
        world.submit(name, "q", pods(1, 4))
    world.add("gang", "q", pods(1, 4), priority=5)
    registry = world.core._registry
    contender = Contender(registry, registry.entries["gang"].line, registry.entries["gang"])

    def first_victim(usage):
        need = contender.need(usage, tuple(usage), for_room=True)
        return bool(need.findings.ranks), need.in_order(need.candidates_in(need.queue))[0].name

    assert first_victim(contender.choose().usage) == (True, "default/b")
    usage, newest = contender.choose().usage, registry.entries["b"]
    registry.put(newest, replace(newest.record, spec=replace(newest.record.spec, priority=1)))
    assert first_victim(usage) == (False, "default/a")


def test_the_tries_of_least_lost_work_ask_no_question_twice():
    world = World(nodes=2)
    world.queue("q", 32, preemption=PREEMPTS, timing=Timing(None, True))
    for name in "abcd":
        world.submit(name, "q", pods(1, 4))
    world.submit("gang", "q", pods(1, 8), priority=5)
    asked = [call.candidates for call in world.calls if getattr(call, "candidates", ())]
    assert len(set(asked)) == len(asked) > 1


def test_relief_is_what_a_charge_would_change():
    world, pool = World(nodes=2), ("f", GPU)
    world.apply(Cohort("part", parent="all"))
    world.queue("q", (group(f=Quota(8, lending_limit=2)),), parent="part")
    world.queue("lender", 8, parent="all")
    world.submit("job", "q", pods(10, 1))
    queue = world.core._registry.entries["job"].queue
    for node in queue.path():
        for amount in (1, 4, 10):
            before, relief = node.used[pool], queue.relief({pool: amount}, node)
            with books.assuming(queue, {pool: amount}, -1):
                assert relief == {pool: before - node.used[pool]}
