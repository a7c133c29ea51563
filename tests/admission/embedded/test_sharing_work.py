"""What a call costs whatever its size, a pass and a commit, is paid as seldom as it can be."""

import asyncio
import threading

import pytest

from gangyard.errors import UnavailableError
from gangyard_admission.shell import engine, requests
from gangyard_admission.shell.embedded import store
from tests.admission.embedded.support import FINISHED, basics, request, running
from tests.support.waiting import eventually


def count_passes(yard, monkeypatch):
    """The list gets the number of changes of each pass."""
    passes, backend = [], yard.service.backend
    persist = backend.persist
    monkeypatch.setattr(backend, "persist", lambda new: passes.append(len(new)) or persist(new))
    return passes


async def test_calls_that_trickle_in_during_a_write_share_a_pass(tmp_path, monkeypatch):
    async with running(tmp_path, basics()) as yard:
        await yard.submit("first", gpus=1)
        monkeypatch.setattr(engine, "_NEXT_CALLER_SECONDS", 0.2)
        monkeypatch.setattr(engine, "_GATHERING_SECONDS", 60)
        backend, disk = yard.service.backend, threading.Event()
        passes = count_passes(yard, monkeypatch)
        backend._store._database._in_thread(disk.wait)
        calls = []
        try:
            for index in range(9):
                submission = requests.read_submission(request(f"w{index}", gpus=1))
                calls.append(asyncio.create_task(backend.submit([submission], "")))
                for _ in range(10):
                    await asyncio.sleep(0)
        finally:
            disk.set()
        await asyncio.gather(*calls)
        assert list(filter(None, passes)) == [1, 8]


async def test_an_end_that_another_call_follows_takes_one_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_UNHURRIED_SECONDS", 3600)
    async with running(tmp_path, basics()) as yard:
        names = [f"w{index}" for index in range(6)]
        await yard.submit_all(request(name, gpus=1) for name in names)
        await yard.finish(names.pop())
        monkeypatch.setattr(engine, "_NEXT_CALLER_SECONDS", 3600)  # Nor may it wait for company.
        passes = count_passes(yard, monkeypatch)
        for name in names:
            await yard.finish(name)
        assert passes == [1] * 5


async def test_the_core_drops_an_ended_workload_without_another_call(tmp_path):
    async with running(tmp_path, basics()) as yard:
        for name in ("a", "b"):
            await yard.submit(name)
            ended = await yard.finish(name)
            assert ended.state == FINISHED
            await eventually(lambda uid=ended.uid: yard.service.engine.core.get(uid) is None)


async def test_a_batch_larger_than_a_statement_is_stored_and_deleted_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_ROWS_IN_A_STATEMENT", 2)
    monkeypatch.setattr("gangyard_admission.shell.retention.FINISHED_KEPT", 0)
    names = [f"w{index}" for index in range(8)]
    async with running(tmp_path, basics()) as yard:
        await yard.submit_all(request(name, gpus=1) for name in names)
        assert await yard.names() == names
        await yard.submit("listed-later", gpus=1)
        ends = [
            yard.service._published.get("default", name) for name in (*names[:4], "listed-later")
        ]
        outcome = requests.read_outcome(requests.Result.SUCCEEDED, "")
        await yard.service.backend.finish([(each, outcome) for each in ends])
        assert await yard.names() == names[4:]
    async with running(tmp_path) as yard:
        assert await yard.names() == names[4:]


@pytest.mark.parametrize("rows_in_a_statement", [2, 200])
async def test_a_write_that_fails_midway_leaves_nothing(tmp_path, monkeypatch, rows_in_a_statement):
    monkeypatch.setattr(store, "_ROWS_IN_A_STATEMENT", rows_in_a_statement)
    written = store.Store(tmp_path / "admission.db")
    await written.open()
    await written.write(store.Batch(started={"kept": "request"}), 1)
    with pytest.raises(UnavailableError, match="NOT NULL"):
        await written.write(store.Batch(started=dict.fromkeys(["a", "b", None], "request")), 2)
    await written.close()
    contents = await written.open()
    await written.close()
    assert (contents.started, contents.revision) == ({"kept": "request"}, 1)
