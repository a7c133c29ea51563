"""Long work lets the event loop go round, and with it health checks, leases and watches."""

import asyncio
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from gangyard.runtime import pacing
from gangyard_admission.core.link import Link
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.scheduler import Scheduler
from gangyard_admission.shell import requests
from gangyard_admission.shell.servicer import changes
from gangyard_placement.core.inside import view
from gangyard_placement.core.reservations import Reservations
from tests.admission.embedded.support import (
    ADMITTED,
    EVICTING,
    basics,
    cluster_queue,
    local_queue,
    node,
    request,
    running,
    zones,
)

MANY = 12


@pytest.fixture
def steps_in_each_round(monkeypatch):
    """Counts the calls of a function, by round of the loop. Every step is a stretch too long."""
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0)

    @asynccontextmanager
    async def counting(owner, name):
        steps, rounds, step = Counter(), 0, getattr(owner, name)

        def counted(*args, **kwargs):
            steps[rounds] += 1
            return step(*args, **kwargs)

        def go_round():
            nonlocal rounds, next_round
            rounds, next_round = rounds + 1, asyncio.get_running_loop().call_soon(go_round)

        next_round = None
        monkeypatch.setattr(owner, name, counted)
        go_round()
        try:
            yield steps
        finally:
            next_round.cancel()

    return counting


def assert_one_at_a_time(steps):
    assert steps.total() >= MANY
    assert max(steps.values()) == 1


async def test_each_head_is_judged_in_a_round_of_its_own(tmp_path, steps_in_each_round):
    names = [f"q{n}" for n in range(MANY)]
    queues = [each for n in names for each in (cluster_queue(n, 0), local_queue(n, target=n))]
    async with running(tmp_path, basics() + queues) as yard:
        async with steps_in_each_round(Contender, "choose") as steps:
            await yard.submit_all([request(name, queue=name) for name in names])
        assert_one_at_a_time(steps)


async def test_a_change_of_policy_gives_way_even_if_a_reader_comes_first(
    tmp_path, steps_in_each_round
):
    async with running(tmp_path, basics(gpus=0)) as yard:
        await yard.submit_all([request(f"w{n}") for n in range(MANY)])
        engine = yard.service.engine

        async def read():
            async with engine.glance() as core:
                return core.cluster_queue_report("main")

        async with steps_in_each_round(Registry, "refile") as steps:
            async with engine.turn() as core:
                core.remove(core._registry.directory.cluster_queues["main"])
                reading = asyncio.create_task(read())
                await asyncio.sleep(0)
            await reading
        assert_one_at_a_time(steps)


async def test_a_change_of_policy_that_is_broken_off_is_still_followed(tmp_path):
    async with running(tmp_path, basics(gpus=0)) as yard:
        await yard.submit_all([request(f"w{n}") for n in range(MANY)])
        async with yard.service.engine.turn() as core:
            core.remove(core._registry.directory.cluster_queues["main"])
            entries, following = core._registry.entries.values(), core.follow_policy()
            while not any(entry.blocked for entry in entries):
                next(following)
            assert not all(entry.blocked for entry in entries)
            following.close()
            assert all(entry.blocked for entry in entries)


def threads_of(monkeypatch, owner, name):
    """Returns a list, which gets the thread of each call."""
    threads, step = [], getattr(owner, name)

    def noted(*args):
        threads.append(threading.current_thread())
        return step(*args)

    monkeypatch.setattr(owner, name, noted)
    return threads


def assert_off_the_loop(threads):
    assert len(threads) >= MANY
    assert threading.current_thread() not in threads


async def test_a_sync_gives_way_on_both_sides(tmp_path, steps_in_each_round, monkeypatch):
    async with running(tmp_path, basics()) as yard:
        await yard.submit_all([request(f"w{n}", 1) for n in range(MANY)])
        threads = threads_of(monkeypatch, Reservations, "restore")
        async with steps_in_each_round(Link, "_reservation") as steps:
            await yard.in_core(lambda core: core.placement_lost())
            await yard.service.engine.decided()
        assert_one_at_a_time(steps)
        assert_off_the_loop(threads)


async def test_a_new_numa_shape_is_counted_off_the_loop(tmp_path, monkeypatch):
    machines = []
    for n in range(MANY):
        report = zones(f"n{n}")
        for zone, free in zip(report["zones"], divmod(n, 4), strict=True):
            zone["resources"] = [zone["resources"][0] | {"available": str(free)}]
        machines += node(f"n{n}"), report
    async with running(tmp_path, basics()[2:] + machines) as yard:
        threads = threads_of(monkeypatch, view, "_count")
        assert (await yard.submit("aligned", 3)).state == ADMITTED
        assert_off_the_loop(threads)


async def test_large_batches_that_arrive_together_are_read_in_turn(
    tmp_path, steps_in_each_round, monkeypatch
):
    monkeypatch.setattr(changes, "_LARGE_BATCH", 2)
    batches = [[request(f"a{n}"), request(f"b{n}")] for n in range(MANY)]
    async with running(tmp_path, basics()) as yard:
        async with steps_in_each_round(requests, "read_batch") as steps:
            await asyncio.gather(*map(yard.submit_all, batches))
        assert_one_at_a_time(steps)


async def test_a_submission_that_preempts_is_not_decided_twice(tmp_path, steps_in_each_round):
    async with running(tmp_path, basics()) as yard:
        await yard.submit("victim", pods=2)
        async with steps_in_each_round(Contender, "choose") as steps:
            await yard.submit("urgent", pods=2, priority=1, labels={"new": "shape"})
            await yard.until("victim", EVICTING)
        assert steps.total() == 1


async def test_the_trials_of_explain_set_off_no_pass(tmp_path, steps_in_each_round):
    async with running(tmp_path, basics()) as yard:
        await yard.submit_all([request("first", pods=2), request("second", pods=2)])
        await yard.service.engine.decided()
        async with steps_in_each_round(Scheduler, "run") as passes:
            assert len((await yard.explain("second")).remedies) > 1
        assert passes.total() == 1  # After the turn that works out its reasons.
