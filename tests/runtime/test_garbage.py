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


@pytest.fixture
async def old_cycle(monkeypatch):
    """A weak reference to old garbage, and the sizes of the heap that the collector will see."""
    sizes = []
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: sizes.pop(0) if sizes else 0)
    monkeypatch.setattr(garbage, "_CHECK_SECONDS", 0)
    thresholds = gc.get_threshold()
    garbage.spare_old_objects()
    cycle = Loop()
    gc.collect(1)
    reference = weakref.ref(cycle)
    del cycle
    yield reference, sizes
    gc.set_threshold(*thresholds)


async def survives(reference, sizes, *given):
    sizes += given
    collector = asyncio.create_task(garbage.collect_old_garbage())
    while sizes:
        await asyncio.sleep(0)
    collector.cancel()
    return reference() is not None


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([1000, *[1500] * 9], True),
        ([1000, *[1501] * 5], False),
        ([1000, 400, *[700] * 5], False),
        ([1000, *[9000] * 4, 1000, *[9000] * 4], True),
    ],
    ids=["little", "more", "after shrinking", "passing"],
)
async def test_lasting_growth_sets_off_a_collection(old_cycle, sizes, kept):
    assert await survives(*old_cycle, *sizes) is kept


async def test_so_does_time(old_cycle, monkeypatch):
    monkeypatch.setattr(garbage, "_LONGEST_WAIT_SECONDS", 0)
    assert not await survives(*old_cycle, 1000, 1000)
