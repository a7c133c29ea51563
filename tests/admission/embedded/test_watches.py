import asyncio
from unittest.mock import Mock

import pytest

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import ResyncError
from gangyard.model.workloads import Workload, WorkloadSpec
from gangyard.runtime import feed, pacing
from gangyard_admission.shell import published
from gangyard_admission.shell.servicer.reads import ReadCalls
from tests.admission.embedded.support import (
    ADMITTED,
    FINISHED,
    WAITING,
    basics,
    refused,
    request,
    running,
    workload,
)

UPDATED, DELETED, SYNCED = pb.EVENT_TYPE_UPDATED, pb.EVENT_TYPE_DELETED, pb.EVENT_TYPE_SYNCED


async def read(call, count):
    return [await call.read() for _ in range(count)]


def gist(events):
    return [(event.type, event.workload.name, event.workload.state) for event in events]


async def test_a_watch_sends_what_exists_and_then_each_change(tmp_path):
    async with running(tmp_path, basics()) as yard:
        await yard.start("old", pods=2)
        call = yard.watch()
        start = await read(call, 2)
        assert gist(start) == [(UPDATED, "old", ADMITTED), (SYNCED, "", 0)]
        assert [bool(event.resume_token) for event in start] == [False, True]
        await yard.submit("new")
        await yard.finish("old")
        await yard.until("new", ADMITTED)
        await yard.delete("Workload", "old")
        changes = await read(call, 4)
        assert gist(changes) == [
            (UPDATED, "new", WAITING),
            (UPDATED, "old", FINISHED),
            (UPDATED, "new", ADMITTED),
            (DELETED, "old", FINISHED),
        ]
        assert gist(await read(yard.watch(changes[1].resume_token), 2)) == gist(changes[2:])


async def test_a_workload_that_leaves_the_filter_is_deleted_from_the_watch(tmp_path):
    def labelled(name, team):
        body = workload(name, gpus=1)
        body["metadata"]["labels"] = {"team": team}
        return body

    async with running(tmp_path, basics()) as yard:
        call = yard.watch(await yard.token(), labels={"team": "x"})
        await yard.apply(labelled("theirs", "y"), labelled("ours", "x"))
        await yard.apply(labelled("ours", "y"))
        await yard.apply(labelled("theirs", "x"))
        assert gist(await read(call, 3)) == [
            (UPDATED, "ours", ADMITTED),
            (DELETED, "ours", ADMITTED),
            (UPDATED, "theirs", ADMITTED),
        ]


async def test_a_watch_that_starts_amid_changes_misses_none(tmp_path):
    async def work(name):
        await yard.start(name)
        await yard.finish(name)

    async def follow(after):
        await after
        states = {}
        async for event in yard.watch():
            if event.type == UPDATED:
                assert event.workload.state >= states.get(event.workload.name, 0)
                states[event.workload.name] = event.workload.state
            if list(states.values()) == [FINISHED] * 12:
                return

    async with running(tmp_path, basics()) as yard:
        tasks = [asyncio.create_task(work(f"w{n}")) for n in range(12)]
        await asyncio.gather(*tasks, *map(follow, tasks[::3]))


async def test_the_latest_token_resumes_after_a_restart(tmp_path):
    async with running(tmp_path / "ours", basics()) as yard:
        early = await yard.token()
        await yard.start("w")
        latest = await yard.token()
    async with running(tmp_path / "ours", basics()) as yard:
        await yard.finish("w")
        assert gist(await read(yard.watch(latest), 1)) == [(UPDATED, "w", FINISHED)]
        with refused("OUT_OF_RANGE"):
            await yard.watch(early).read()
    async with running(tmp_path / "other", basics()) as yard:
        with refused("OUT_OF_RANGE"):
            await yard.watch(early).read()


async def test_tokens_that_are_too_old_or_made_up_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "HISTORY", 2)
    async with running(tmp_path, basics()) as yard:
        token = await yard.token()
        await yard.submit_all(map(request, "abc"))
        for stale in (token, f"{token}99"):
            with refused("OUT_OF_RANGE"):
                await yard.watch(stale).read()
        for bad in ("nonsense", f"{token}x", token + "9" * 5000):
            with refused("INVALID_ARGUMENT", "resume_token"):
                await yard.watch(bad).read()


async def test_a_watch_of_one_name_sleeps_through_more_changes_than_are_kept(monkeypatch):
    monkeypatch.setattr(published, "HISTORY", 3)
    shown = published.Published("history", logs=False)

    def publish(*names):
        for name in names:
            shown.publish(Workload(name, "default", name, WorkloadSpec("default", ())))

    async def next_change(changes):
        reading = asyncio.ensure_future(anext(changes))
        await asyncio.sleep(0)
        return reading

    publish("mine")
    changes = shown.follow(0, "mine")
    assert (await anext(changes))[0] == 1
    reading, abandoned = await next_change(changes), await next_change(shown.follow(1, "mine"))
    abandoned.cancel()
    publish(*"abcdefgh", "mine", "mine")
    assert [(await reading)[0], (await anext(changes))[0]] == [10, 11]

    reading = await next_change(changes)
    publish("mine", *"abc")
    with pytest.raises(ResyncError):
        await reading


def long_history(*names):
    """The changes of `names` come after 20,000 of another workload."""
    shown = published.Published("history", logs=False)
    for name in ["other"] * 20_000 + list(names):
        shown.publish(Workload(name, name, name, WorkloadSpec("default", ())))
    return shown


@pytest.mark.parametrize("field", ["name", "namespace"])
async def test_resumed_watches_take_turns_through_changes_that_they_skip(field, monkeypatch):
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0)
    shown, looked_at, item_after = long_history("mine"), [], feed.Feed.item_after
    monkeypatch.setattr(feed.Feed, "item_after", lambda *at: looked_at.append(1) or item_after(*at))
    calls = ReadCalls(Mock(), shown, Mock())
    monkeypatch.setattr(calls, "_fill", lambda message, workload: None)
    resumed = pb.WatchWorkloadsRequest(resume_token=shown.token(0), filter={field: "mine"})
    firsts = asyncio.gather(*(anext(calls.WatchWorkloads(resumed, None)) for _ in range(2)))
    while not firsts.done():
        await asyncio.sleep(0)
        assert len(looked_at) <= feed.STRIDE + feed.NEAR + 1
        looked_at.clear()
    assert [event.resume_token for event in await firsts] == [shown.token(20_001)] * 2


async def test_a_resumed_watch_of_an_unchanged_name_reads_no_history():
    shown = long_history()
    reading = asyncio.ensure_future(anext(shown.follow(0, "mine")))
    await asyncio.sleep(0)
    shown.publish(Workload("mine", "default", "mine", WorkloadSpec("default", ())))
    assert (await reading)[0] == 20_001


@pytest.mark.parametrize("revision", [0, 1, 6])
async def test_a_name_watch_does_not_resume_from_outside_the_history(revision, monkeypatch):
    monkeypatch.setattr(published, "HISTORY", 3)
    shown = published.Published("history", logs=False)
    for name in ("a", "mine", "b", "c", "d"):
        shown.publish(Workload(name, "default", name, WorkloadSpec("default", ())))
    with pytest.raises(ResyncError):
        await asyncio.wait_for(anext(shown.follow(revision, "mine")), 10)


async def test_new_watches_take_turns_to_scan_the_workloads(monkeypatch):
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0)
    shown = published.Published("history", logs=False)
    monkeypatch.setattr(shown, "scan", scan := Mock(return_value=()))
    calls, everything = ReadCalls(Mock(), shown, Mock()), pb.WatchWorkloadsRequest()
    firsts = asyncio.gather(*(anext(calls.WatchWorkloads(everything, None)) for _ in range(3)))
    while not firsts.done():
        await asyncio.sleep(0)
        assert scan.call_count <= 1
        scan.reset_mock()
    assert [event.type for event in await firsts] == [SYNCED] * 3
