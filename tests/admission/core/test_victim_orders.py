"""What a search for victims remembers is what it would work out afresh."""

from gangyard.model.queues import SharedQueue
from gangyard.model.resources import GPU
from gangyard_admission.core import books
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.victims import all_of
from tests.admission.core.world import FAIR, PREEMPTS, World, pods


def contender_for(world, name):
    registry = world.core._registry
    entry = registry.entries[name]
    return Contender(registry, entry.line, entry)


def first_sweep(contender):
    usage = contender.choose().usage
    return contender.sweeps(contender.need(usage, tuple(usage), for_room=True))[0]


def order_of(contender):
    with books.Trial() as trial:
        return [entry.record.name for entry in first_sweep(contender).eligible(trial)]


def test_the_order_among_shared_queues_follows_their_use():
    world = World(nodes=2)
    world.apply(*(SharedQueue(name, deserved={GPU: 2}) for name in "ab"))
    world.apply(SharedQueue("c", deserved={GPU: 12}))
    for name in [f"a{n}" for n in range(9)] + [f"b{n}" for n in range(7)]:
        world.submit(name, "", pods(1, 1), shared_queue=name[0])
    world.add("gang", "", pods(1, 8), shared_queue="c")
    contender = contender_for(world, "gang")
    assert order_of(contender)[0] == "a8"
    with books.Trial(world.core._registry.entries[f"a{n}"] for n in range(4)):
        assert order_of(contender) == order_of(contender_for(world, "gang"))
        assert order_of(contender)[0] == "b6"


def test_fair_sharing_turns_to_whoever_borrows_most_after_each_victim():
    world = World(FAIR, nodes=2)
    for name, quota in ("a", 1), ("b", 1), ("c", 14):
        world.queue(name, quota, parent="all", preemption=PREEMPTS)
    for name, gpus in ("a0", 2), ("a1", 2), ("a2", 5), ("b0", 3), ("b1", 2), ("b2", 2):
        world.submit(name, name[0], pods(1, gpus))
    world.add("gang", "c", pods(14, 1))
    with books.Trial() as trial:
        victims = all_of(first_sweep(contender_for(world, "gang")).run(trial))
    taken = [victim.record.name for victim in victims]
    assert taken == ["a2", "b2", "b1", "a1", "b0", "a0"]
