"""While a sync gives way, nothing sees or changes a core that is half synced."""

import asyncio
from types import SimpleNamespace

import pytest

from gangyard.runtime import pacing
from gangyard_placement.shell import pending
from gangyard_placement.shell.sync_gate import SyncGate
from tests.support.waiting import eventually


@pytest.mark.parametrize("cancelled", [False, True])
async def test_events_and_calls_come_after_the_whole_sync_in_their_order(monkeypatch, cancelled):
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0)
    gate, seen = SyncGate(), []
    event = gate.guarded(seen.append)

    async def call():
        await gate.passage()
        seen.append("call")

    event("before")
    syncing = asyncio.create_task(gate.run(map(seen.append, range(3))))
    await asyncio.sleep(0)
    calling = asyncio.create_task(call())
    event("first")
    event("second")
    assert seen == ["before", 0]
    if cancelled:
        syncing.cancel()
    await asyncio.wait([syncing, calling])
    assert seen == ["before", 0, 1, 2, "first", "second", "call"]


async def test_a_pending_pod_gets_no_reason_from_half_a_sync(monkeypatch):
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0)
    monkeypatch.setattr(pending, "_ROUND_SECONDS", 0)
    gate, seen = SyncGate(), []
    pods = pending.PendingPods(None, seen.append, {})
    unset = dict.fromkeys(("node", "pin", "gated", "terminating"))
    pods.update(SimpleNamespace(uid="asked", namespace="", name="", ours=True, claim=1, **unset))
    reviews = asyncio.create_task(pods.run(gate))
    await gate.run(map(seen.append, range(5)))
    await eventually(lambda: "asked" in seen)
    reviews.cancel()
    assert seen[:6] == [0, 1, 2, 3, 4, "asked"]
