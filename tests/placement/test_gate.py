"""Long work leaves the event loop free, and nothing sees or changes the core meanwhile."""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gangyard.errors import UnavailableError
from gangyard.kube.informer import Informer
from gangyard.model.devices import Anatomy
from gangyard.model.placement import Commit, Earmark, Grow, Placed, Release, Reserve, Sync, WhatIf
from gangyard.model.pod_rules import PodRules, PodTerm
from gangyard.model.selectors import HOSTNAME_LABEL
from gangyard.remote import placement as remote_placement
from gangyard.runtime import pacing
from gangyard_placement.core.gangs import GangSearch
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.shell import pending
from gangyard_placement.shell.gate import Gate
from tests.placement.caller import Caller
from tests.placement.support import (
    Yard,
    foreign_pod,
    gang,
    ids,
    node,
    pods,
    required,
    sliced,
    snapshot,
)
from tests.placement.test_grpc import StillTopology, placement_of
from tests.placement.tiles import tiled
from tests.support.waiting import eventually

APART = PodRules(anti_affinity=(PodTerm(HOSTNAME_LABEL, (), weight=1),))
RULED = gang("ruled", pods(1, rules=APART))


@pytest.fixture(autouse=True)
def _short_stretches(monkeypatch):
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0.001)


@asynccontextmanager
async def stuck(monkeypatch, owner, name):
    """The method doesn't return before the block ends, which only a free loop can bring about."""
    began, may_end, sound = threading.Event(), threading.Event(), getattr(owner, name)

    def slow(*arguments):
        began.set()
        assert may_end.wait(10), "it holds the event loop"
        return sound(*arguments)

    monkeypatch.setattr(owner, name, slow)
    try:
        yield lambda: eventually(began.is_set)
    finally:
        may_end.set()


@pytest.mark.parametrize("cancelled", [False, True])
async def test_events_and_calls_come_after_long_work_in_their_order(monkeypatch, cancelled):
    gate, seen = Gate(PlacementCore()), []
    event, job = gate.guarded(seen.append), SimpleNamespace(work=lambda: seen.append("work"))

    async def call():
        await gate.passage()
        seen.append("call")

    event("before")
    async with stuck(monkeypatch, job, "work") as begun:
        working = asyncio.create_task(gate.aside(job.work))
        await begun()
        calling = asyncio.create_task(call())
        event("first")
        if cancelled:
            working.cancel()
            await asyncio.wait([working])
        event("second")
        assert seen == ["before"]
    await asyncio.wait([working, calling])
    assert seen == ["before", "work", "first", "second", "call"]


async def test_long_work_that_fails_tells_its_caller_and_opens_the_gate(monkeypatch):
    gate, job = Gate(PlacementCore()), SimpleNamespace(work=lambda: 1 // 0)
    async with stuck(monkeypatch, job, "work") as begun:
        working = asyncio.create_task(gate.aside(job.work))
        await begun()
    with pytest.raises(ZeroDivisionError):
        await working
    await asyncio.wait_for(gate.passage(), 10)


async def test_the_repair_that_a_pod_sets_off_comes_before_the_next_pod(monkeypatch):
    yard = Yard(node("a"), node("b"), binds_pods=True)
    assert yard.start("job", pods(1)) == {"main": ("a",)}
    gate, seen = Gate(yard.core), []
    async with stuck(monkeypatch, GangSearch, "extend") as begun:
        gate.guarded(yard.core.update_pod)(foreign_pod("intruder", 8, "a"))
        gate.guarded(lambda: seen.extend(yard.core.overview().damaged))()
        await begun()
        assert not seen
    await gate.passage()
    assert [damage.repair.nodes for damage in seen] == [{"main": ("b",)}]
    yard.core.check_invariants()


async def test_a_call_gets_its_turn_among_events_that_each_set_off_a_long_repair():
    class Churning:
        """An API server that always has another event."""

        is_read_only = False

        def __init__(self):
            self.forbidden, self.outdated = set(), {}

        async def call(self, *_, **__):
            return b'{"metadata": {}, "items": []}'

        async def stream(self, *_):
            for version in count(1):
                pod = {"metadata": {"name": "pod", "resourceVersion": str(version)}}
                yield json.dumps({"type": "MODIFIED", "object": pod}).encode()

    core = SimpleNamespace(postpone_repairs=lambda: None, resume_repairs=lambda: True)
    core.repair = lambda: time.sleep(10 * pacing.STRETCH_SECONDS)
    gate, seen = Gate(core), []
    informer = Informer(Churning(), "pods", dict, gate.guarded(lambda _, new: seen.append(new)))
    watching = asyncio.create_task(informer.run(gate.after_repairs))
    try:
        for _ in range(3):
            seen.clear()
            await eventually(lambda: seen)
            await asyncio.wait_for(gate.passage(), 2)
    finally:
        watching.cancel()
    await gate.passage()


async def test_a_pending_pod_gets_no_reason_in_the_middle_of_long_work(monkeypatch):
    monkeypatch.setattr(pending, "_ROUND_SECONDS", 0)
    gate, seen = Gate(PlacementCore()), []
    job = SimpleNamespace(work=lambda: seen.append("work"))
    waiting = pending.PendingPods(None, seen.append, {})
    unset = dict.fromkeys(("node", "pin", "gated", "terminating"))
    waiting.update(SimpleNamespace(uid="asked", namespace="", name="", ours=True, claim=1, **unset))
    async with stuck(monkeypatch, job, "work"):
        tasks = [asyncio.create_task(each) for each in (gate.aside(job.work), waiting.run(gate))]
        for _ in range(5):
            await asyncio.sleep(0)
    await eventually(lambda: "asked" in seen)
    tasks[1].cancel()
    assert seen[:2] == ["work", "asked"]


async def test_a_search_that_outlasts_its_deadline_gets_a_longer_one(monkeypatch):
    deadlines, sound = [], remote_placement.RemotePlacement._deadline

    def deadline(remote, gangs):
        deadlines.append(sound(remote, gangs))
        return 0.01 if len(deadlines) in (2, 3) else deadlines[-1]

    monkeypatch.setattr(remote_placement.RemotePlacement, "_deadline", deadline)
    async with placement_of(StillTopology(snapshot([node("a")]))) as remote:
        caller = Caller(remote)
        await caller.send(Sync(()))
        async with stuck(monkeypatch, GangSearch, "place"):
            for _ in range(2):
                with pytest.raises(UnavailableError):
                    await caller.send(WhatIf(RULED))
        assert await caller.send(Reserve((RULED,))) == [Placed({"main": ("a",)})]
    assert [round(each) for each in deadlines] == [5, 5, 10, 20]


def alone(*pod_sets, **fields):
    return Reserve((replace(gang("new", *pod_sets), **fields),))


SMALL = gang("small", pods(8))
QUICK = {
    "a batch of small gangs": Reserve(tuple(gang(f"g{n}", pods(8)) for n in range(100))),
    "a gang in a rack": alone(pods(512, topology=required("rack"))),
    "a leader and its workers": alone(pods(1, name="leader"), pods(64)),
    "a question without victims": WhatIf(SMALL),
    "a commit": Commit(ids("held")),
    "a release": Release(ids("held")),
}
LONG = {
    "a large batch": Reserve(tuple(gang(f"g{n}", pods(1)) for n in range(1000))),
    "many pods": alone(pods(100_000)),
    "many sets": alone(*(pods(1, name=name) for name in "abc")),
    "rules": Reserve((RULED,)),
    "slices": alone(pods(4, topology=sliced(required("block"), ("rack", 2)))),
    "tiles": alone(tiled(1)),
    "a NUMA policy": alone(pods(1, anatomy=Anatomy(numa_policy="restricted"))),
    "a large booking": alone(pods(1), keep_clear=(Earmark(SMALL, {"main": ("a",) * 5000}),)),
    "victims": WhatIf(SMALL, candidates=ids("held")),
    "a question about repair": WhatIf(gang("held", pods(1))),
    "growth": Grow(*ids("held"), {"main": 1}),
    "a sync": Sync(()),
}


@pytest.mark.parametrize("name", QUICK | LONG)
def test_only_calls_that_are_sure_to_be_quick_stay_on_the_loop(name):
    yard = Yard(node("a"))
    yard.start("held", pods(1))
    assert yard.core.is_quick((QUICK | LONG)[name]) == (name in QUICK)


def test_a_release_is_not_quick_while_a_gang_awaits_repair():
    yard = Yard(node("a"), node("b"))
    for name in ("damaged", "other"):
        yard.start(name, pods(1))
    yard.set_nodes(node("b"))
    assert not yard.core.is_quick(Release(ids("other")))
