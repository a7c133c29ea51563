"""Which pods still get their patch after an offer. The engine and the watch are stand-ins."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from gangyard.errors import UnavailableError
from gangyard_admission.shell.kubernetes.pods import offers
from tests.admission.kubernetes.pod_support import pod
from tests.admission.kubernetes.test_pod_steps import live

MARKS = {f"gangyard.dev/{key}": "text" for key in ("reservation", "pod-set", "started")}
PATCH = {"metadata": {"annotations": MARKS}}


class World:
    def __init__(self, *patches):
        self.starts = [(live(pod(f"p{index}")), patch) for index, patch in enumerate(patches)]
        for each, _ in self.starts:
            each.metadata.uid = each.metadata.name
        self.cache = {each.key: each for each, _ in self.starts}
        self.watch = SimpleNamespace(listeners=[], get=self.cache.get)
        self.engine = AsyncMock()
        self.offers = offers.Offers(self.engine, self.watch)

    def bind(self, name):
        old, new = self.cache["n", name], live(pod(name, nodeName="a"))
        self.cache["n", name] = new
        self.watch.listeners[0](old, new)

    async def patched(self):
        return [each.metadata.name for each, _ in await self.offers.make(self.starts)]


async def test_a_step_lasts_until_the_binds_show_and_the_other_pods_are_patched():
    labelled = {"metadata": {"annotations": MARKS, "labels": {"of": "a check"}}}
    world = World(PATCH, PATCH, PATCH | {"spec": {"tolerations": []}}, labelled)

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
    first, second = (asyncio.create_task(world.offers.make([each])) for each in world.starts)
    assert (await first, await second) == ([], [])
