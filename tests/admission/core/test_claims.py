"""Many workloads that wait for one victim's quota."""

from gangyard.model.workloads import State
from gangyard_admission.core import books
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
