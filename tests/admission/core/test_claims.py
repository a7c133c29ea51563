"""Many workloads that wait for one victim's quota."""

from gangyard.model.workloads import State
from gangyard_admission.core import books
from gangyard_admission.core.agenda import SETTLING_MS
from tests.admission.core.world import PREEMPTS, World, pods


def behind_a_slow_victim(claims):
    """`first` has evicted `slow`, and the others claim what is left of its quota."""
    world = World()
    world.node("n", gpus=1000)
    world.queue("q", claims + 2, preemption=PREEMPTS)
    world.slow.add("slow")
    world.submit("slow", "q", pods(1, claims + 1))
    world.submit("brief", "q", pods(1, 1), priority=9)
    world.submit("first", "q", pods(1, 1), priority=5)
    for index in range(claims):
        world.add(f"w{index:02}", "q", pods(1, 1), priority=1)
    world.wait(claims + 1)
    assert len(world.in_state(State.PREEMPTING)) == claims + 1
    return world


def test_freed_quota_is_held_against_all_claims_in_one_look(monkeypatch):
    world, looks, fits_now = behind_a_slow_victim(20), [], books.fits_now
    monkeypatch.setattr(books, "fits_now", lambda *args: looks.append(1) or fits_now(*args))
    world.finish("brief")
    assert world.running == {"w00"}
    assert len(looks) < 10
    world.finish("w00")
    assert world.running == {"w01"}
    world.release("slow")
    assert len(world.running) == 20


def test_a_claim_without_victims_is_overtaken_though_it_is_not_durable():
    world = World()
    world.node("n", gpus=1000)
    world.queue("q", 10, preemption=PREEMPTS)
    world.slow.add("slow")
    world.submit("slow", "q", pods(1, 8))
    world.submit("runs", "q", pods(1, 2), priority=2)
    world.submit("first", "q", pods(1, 6), priority=9)
    for name, priority in (("low", 1), ("high", 5)):
        world.tick(SETTLING_MS)
        world.add(name, "q", pods(1, 2), priority=priority)
        world.schedule()
        assert world.core.get(name).status.state is State.PREEMPTING
    world.release("slow")
    assert (world.running, world.evicted) == ({"runs", "first", "high"}, ["slow"])
