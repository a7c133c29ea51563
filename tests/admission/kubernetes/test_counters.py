"""When a change of a gang's status is written."""

import asyncio

from gangyard_admission.shell.kubernetes import counters

KEY = ("n", "gang")


async def test_only_counters_wait_and_they_are_not_forgotten(monkeypatch):
    monkeypatch.setattr(counters, "_REST_SECONDS", 0)
    touched = asyncio.Queue()
    rests = counters.CounterRests(("running",), touched.put_nowait)
    assert not rests.put_off(KEY, {}, {"running": 1})
    assert not rests.put_off(KEY, {"running": 1}, {"running": 2, "phase": "Running"})
    assert not rests.put_off(KEY, {"running": 2, "phase": "Running"}, {"running": 3})
    assert rests.put_off(KEY, {"running": 3}, {"running": 4, "conditions": []})
    assert not rests.put_off(("n", "other"), {}, {"running": 1})
    assert await asyncio.wait_for(touched.get(), 30) == KEY
    assert not rests.put_off(KEY, {"running": 3}, {"running": 4})
    assert touched.empty()
