"""Which pods still get their patch after an offer. The engine and the watch are stand-ins."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from gangyard.errors import UnavailableError
from gangyard_admission.shell.kubernetes import work_queue
from gangyard_admission.shell.kubernetes.pods import hands, offers
from tests.admission.kubernetes.pod_support import pod
from tests.admission.kubernetes.test_pod_steps import live

MARKS = {f"gangyard.dev/{key}": "text" for key in ("reservation", "pod-set", "started")}
PATCH = {"metadata": {"annotations": MARKS}}
TOLERATING = PATCH | {"spec": {"tolerations": []}}


class World:
    def __init__(self, *patches, waiting=nullcontext):
        self.starts = [(live(pod(f"p{index}")), patch) for index, patch in enumerate(patches)]
        for each, _ in self.starts:
            each.metadata.uid = each.metadata.name
        self.cache = {each.key: each for each, _ in self.starts}
        self.watch = SimpleNamespace(listeners=[], get=self.cache.get, patch=AsyncMock())
        self.engine = AsyncMock()
        self.engine.synced = asyncio.Event()
        self.engine.synced.set()
        self.offers = offers.Offers(self.engine, self.watch, waiting)
        self.tracked = SimpleNamespace(durable=object(), unheard=0, unwritten=None, gone=False)

    def bind(self, name):
        old, new = self.cache["n", name], live(pod(name, nodeName="a"))
        self.cache["n", name] = new
        self.watch.listeners[0](old, new)

    async def patched(self):
        self.watch.patch.reset_mock()
        starter = hands.Hands(None, self.watch, Mock(), Mock(), self.offers, None)
        self.stands = await starter.start(self.starts, self.tracked, {})
        return [call.args[0].metadata.name for call in self.watch.patch.call_args_list]


@pytest.fixture(autouse=True)
def patches_as_given(monkeypatch):
    monkeypatch.setattr(hands, "start_patch", lambda pod, tracked, patch, *_: patch)


async def test_a_step_lasts_until_the_binds_show_and_the_other_pods_are_patched():
    labelled = {"metadata": {"annotations": MARKS, "labels": {"of": "a check"}}}
    world = World(PATCH, PATCH, TOLERATING, labelled)

    def take_the_first(offered):
        assert [each.uid for each in offered] == ["p0", "p1"]
        asyncio.get_running_loop().call_later(0.01, world.bind, "p0")
        return ["p0"]

    world.engine.offer_pods.side_effect = take_the_first
    assert await world.patched() == ["p1", "p2", "p3"]


async def test_a_bind_that_does_not_show_or_a_lost_answer_leads_to_the_patch(monkeypatch):
    monkeypatch.setattr(offers, "_PATIENCE_SECONDS", 0)
    world = World(PATCH)
    world.engine.offer_pods.side_effect = [["p0"], UnavailableError("no answer")]
    assert [await world.patched(), await world.patched()] == [["p0"], ["p0"]]


async def test_a_gang_keeps_waiting_while_the_binds_before_its_own_go_on(monkeypatch):
    world = World(PATCH, PATCH)
    world.engine.offer_pods.side_effect = [["p0"], ["p1"]]
    binds = iter(["p0", "p1"])

    async def time_out_after_a_bind(waiting, _):
        waiting.close()
        if len(world.offers._batches) == 1 and world.offers._batches[0].awaited == {"p0"}:
            await second  # The earlier gang's wait outlasts both binds.
        else:
            world.bind(next(binds))
        raise TimeoutError

    monkeypatch.setattr(asyncio, "wait_for", time_out_after_a_bind)
    steps = (world.offers.make([each], lambda: True) for each in world.starts)
    first, second = map(asyncio.create_task, steps)
    assert (await first, await second) == (([], {"p0"}), ([], {"p1"}))


async def test_a_step_before_the_first_pass_does_not_wait_for_it():
    world = World(PATCH)
    world.engine.synced.clear()
    world.engine.decided.side_effect = asyncio.Event().wait
    assert await asyncio.wait_for(world.patched(), 2) == ["p0"]


@pytest.mark.parametrize("doubt", ["durable", "unheard", "unwritten", "gone"])
async def test_no_pod_starts_if_the_pass_puts_the_grant_in_doubt(doubt):
    world = World(PATCH, TOLERATING)
    world.engine.decided.side_effect = lambda: setattr(world.tracked, doubt, 1)
    assert (await world.patched(), world.stands) == ([], False)
    world.engine.offer_pods.assert_not_called()


async def test_what_the_step_itself_told_the_core_holds_no_pod_back():
    world = World(TOLERATING)
    world.tracked.unheard = 1
    assert (await world.patched(), world.stands) == (["p0"], True)


@pytest.mark.parametrize(
    ("fate", "patched"), [("bound", []), ("stalled", ["p0"]), ("lost", ["p0"])]
)
async def test_after_an_eviction_only_open_offers_get_their_patch(monkeypatch, fate, patched):
    monkeypatch.setattr(offers, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(offers, "_PODS_AT_ONCE", 1)
    world = World(PATCH, PATCH, TOLERATING)

    def evict(_):
        world.tracked.unwritten = object()
        if fate == "lost":
            raise UnavailableError("no answer")
        if fate == "bound":
            world.bind("p0")
        return ["p0"]

    world.engine.offer_pods.side_effect = evict
    assert (await world.patched(), world.engine.offer_pods.call_count) == (patched, 1)


async def test_an_eviction_ends_a_run_of_patches():
    world = World(TOLERATING, TOLERATING)
    world.watch.patch.side_effect = lambda *_: setattr(world.tracked, "unwritten", object())
    assert await world.patched() == ["p0"]


async def test_stalled_binds_hold_up_no_other_gang_and_leave_no_extra_worker(monkeypatch):
    monkeypatch.setattr(work_queue, "_RELIEF_SECONDS", 0)
    steps = asyncio.Queue()

    async def tend(key):
        if key == "stalled" and not world.engine.offer_pods.called:
            await world.patched()
        steps.put_nowait((key, asyncio.current_task()))

    work = work_queue.WorkQueue(tend, 1)
    world = World(PATCH, waiting=work.waiting)
    world.engine.offer_pods.return_value = ["p0"]
    work.add("stalled")
    work.add("other")
    async with asyncio.timeout(2), asyncio.TaskGroup() as group:
        running = group.create_task(work.run())
        assert (await steps.get())[0] == "other"
        work.add("stalled")
        work.add("third")
        assert (await steps.get())[0] == "third"  # A gang still takes one step at a time.
        world.bind("p0")
        _, relieved = await steps.get()
        assert (await steps.get())[0] == "stalled"
        await relieved
        running.cancel()
