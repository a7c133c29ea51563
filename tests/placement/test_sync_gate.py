"""While a sync gives way, nothing sees or changes a core that is half synced."""

import asyncio

import pytest

from gangyard.runtime import pacing
from gangyard_placement.shell.sync_gate import SyncGate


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
