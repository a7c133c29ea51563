"""The store's format, and what happens while it is slow or can't be written."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from gangyard.errors import PreconditionError
from gangyard.model.workloads import State
from gangyard_admission.shell.embedded.store import Batch, Store
from tests.admission.embedded.support import (
    ADMITTED,
    EVICTING,
    FINISHED,
    RESERVED,
    WAITING,
    basics,
    node,
    nodes_of,
    obstacles,
    refused,
    request,
    running,
)
from tests.support.waiting import eventually

FORMAT_1 = Path(__file__).with_name("format-1.sql").read_text()
FORMAT_2 = FORMAT_1 + Path(__file__).with_name("format-2.sql").read_text()


def run_sql(data_dir, script="", query="SELECT 1"):
    with closing(sqlite3.connect(data_dir / "admission.db")) as database:
        database.executescript(script)
        return database.execute(query).fetchall()


@pytest.mark.parametrize("script", [FORMAT_1, FORMAT_2], ids=["1", "2"])
async def test_each_format_is_read_whole(tmp_path, script):
    """A field that was renamed, or whose default changed to the stored value, would get lost."""
    texts = run_sql(tmp_path, script, "SELECT json FROM workloads")
    (history,) = run_sql(tmp_path, query="SELECT json FROM histories")
    store = Store(tmp_path / "admission.db")
    stored = await store.open()
    await store.close()
    records = [record.workload for record in stored.records]
    assert json.loads(msgspec.json.encode(records)) == [json.loads(text) for (text,) in texts]
    assert {record.status.state for record in records} >= set(State)
    assert msgspec.to_builtins(stored.histories["team", "default"]) == json.loads(history[0])
    assert run_sql(tmp_path, query="PRAGMA user_version") == [(3,)]


async def test_format_1_is_served(tmp_path):
    run_sql(tmp_path, FORMAT_1)
    async with running(tmp_path, [node("a"), node("b"), node("c")]) as yard:
        assert {each.name: (each.state, nodes_of(each)) for each in await yard.list()} == {
            "admitted": (ADMITTED, ["a"]),
            "evicting": (EVICTING, ["b"]),
            "preempting": (WAITING, []),
            "reserved": (RESERVED, ["c"]),
            "waiting": (WAITING, []),
            "succeeded": (FINISHED, ["a"]),
            "failed": (FINISHED, []),
            "cancelled": (FINISHED, []),
        }
        assert await yard.objects("cq") == ["checked", "main"]
        watch = yard.watch("0123456789abcdef:42", name="preempting")
        await yard.release("evicting", 1, namespace="team")
        assert nodes_of((await watch.read()).workload) == ["b"]
        again = await yard.stub.SubmitWorkload(request("cancelled", namespace="team", gpus=7))
        assert not again.created


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("PRAGMA user_version = 99", "has format 99.*run the newer release"),
        (f"{FORMAT_1}; UPDATE workloads SET json = '{{}}'", "can't read .*admission.db"),
    ],
    ids=["newer", "damaged"],
)
async def test_a_store_that_cannot_be_read_is_refused(tmp_path, script, words):
    run_sql(tmp_path, script)
    with pytest.raises(PreconditionError, match=words):
        async with running(tmp_path):
            pass


async def test_nothing_is_seen_or_acted_on_before_it_is_durable(tmp_path):
    async with running(tmp_path, basics()) as yard:
        low = await yard.start("low", pods=2)
        token, disk = await yard.token(), threading.Event()
        yard.service.backend._store._database._in_thread(disk.wait)
        try:
            calls = [asyncio.create_task(yard.submit("high", priority=1)) for _ in range(2)]
            await eventually(
                lambda: yard.in_core(lambda core: len(core.holders(cluster_queue="main")) == 2)
            )
            await yard.service.engine.decided()
            assert (await yard.names(), await yard.token()) == (["low"], token)
            assert await yard.in_core(lambda core: core.get(low.uid).status.state) is State.ADMITTED
            assert not any(call.done() for call in calls)
        finally:
            disk.set()
        await asyncio.gather(*calls)
        await yard.until("low", EVICTING)


async def test_a_claim_that_is_not_yet_written_is_explained(tmp_path):
    async with running(tmp_path, basics()) as yard:
        await yard.start("low", pods=2)
        uid, disk = (await yard.submit("raised")).uid, threading.Event()
        yard.service.backend._store._database._in_thread(disk.wait)
        try:
            await yard.in_core(
                lambda core: core.update(uid, replace(core.get(uid).spec, priority=1), {})
            )
            await yard.service.engine.decided()
            answer = await yard.explain("raised")
        finally:
            disk.set()
        assert answer.workload.state == WAITING
        assert "it starts when these have stopped: default/low" in answer.binding_reason.message
        assert obstacles(answer.workload) == [answer.binding_reason.obstacle]


async def test_a_large_write_needs_no_more_variables_than_sqlite_had_before_3_32(tmp_path):
    store, started = Store(tmp_path / "admission.db"), dict.fromkeys(map(str, range(500)), "r")
    await store.open()
    await store._database.transact(
        lambda db: db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    )
    await store.write(Batch(started=started), 1)
    await store.close()
    assert (await store.open()).started == started
    await store.close()


async def test_a_failed_write_is_not_acknowledged_and_is_repeated(tmp_path):
    async def set_read_only(value):
        statement = f"PRAGMA query_only = {value}"
        await yard.service.backend._store._database.transact(lambda db: db.execute(statement))

    async with running(tmp_path, basics()) as yard:
        await yard.start("before")
        await set_read_only(True)
        for name in ("unknown", "unknown", "refused"):
            with refused("UNAVAILABLE", "admission.db"):
                await yard.submit(name)
        with refused("UNAVAILABLE"):
            await yard.finish("before")
        with refused("UNAVAILABLE"):
            await yard.apply(node("c"))
        assert (await yard.names(), await yard.objects("Node")) == (["before"], ["a", "b"])
        await set_read_only(False)
        await eventually(lambda: yard.names(filter={"name": "unknown"}))
        assert not (await yard.stub.SubmitWorkload(request("unknown"))).created
    async with running(tmp_path) as yard:
        assert await yard.names(states=[ADMITTED]) == await yard.names() == ["before", "unknown"]
