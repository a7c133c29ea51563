"""Cycles that have grown old are freed, though Python no longer looks for them by itself."""

import asyncio
import gc
import sys
import weakref

import pytest

from gangyard.runtime import garbage


class Loop:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def serving(monkeypatch):
    monkeypatch.setattr(garbage, "_CHECK_SECONDS", 0)
    thresholds = gc.get_threshold()
    garbage.spare_old_objects()
    yield
    gc.set_threshold(*thresholds)


async def survives(age, sizes, monkeypatch):
    """Whether a cycle that dies after `age` is left once the heap has had these sizes."""
    cycle = Loop()
    age()
    reference, heap = weakref.ref(cycle), iter(sizes)
    del cycle
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: next(heap, sizes[-1]))
    collector = asyncio.create_task(garbage.collect_old_garbage())
    for _ in range(len(sizes) + 1):
        await asyncio.sleep(0)
    collector.cancel()
    return reference() is not None


async def test_one_that_died_since_the_last_look_needs_no_growth(monkeypatch):
    assert not await survives(lambda: gc.collect(1), [1000, 1000], monkeypatch)


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([1000, *[1500] * 9], True),
        ([1000, *[9000] * 4, 1000, *[9000] * 4, 1000], True),
        ([1000, 400, *[700] * 5], False),
    ],
    ids=["little", "passing", "lasting, after shrinking"],
)
async def test_an_older_one_goes_with_lasting_growth(sizes, kept, monkeypatch):
    assert await survives(gc.freeze, sizes, monkeypatch) is kept


@pytest.mark.parametrize(("checks", "kept"), [(15, True), (20, False)])
async def test_a_busy_loop_puts_that_off_but_not_for_ever(checks, kept, monkeypatch):
    monkeypatch.setattr(garbage, "_BUSY_SECONDS", -1)
    assert await survives(gc.freeze, [1000, *[9000] * checks], monkeypatch) is kept
