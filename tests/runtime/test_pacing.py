from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from gangyard.runtime import pacing
from gangyard.runtime.pacing import Rhythm, in_stretches


@pytest.mark.parametrize(
    ("longest", "wait", "expected"),
    [(0, 9, [2, 2, 2, 1]), (5, 0, [2, 2, 2, 1]), (5, 3, [3, 3, 1]), (5, 9, [5, 2])],
)
async def test_a_stretch_grows_with_the_wait_for_its_guard(monkeypatch, longest, wait, expected):
    clock, stretches = SimpleNamespace(now=0), []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now))

    @asynccontextmanager
    async def guard():
        clock.now = began = clock.now + wait
        yield
        stretches.append(clock.now - began)

    def steps():
        for _ in range(7):
            clock.now += 1
            yield

    assert await in_stretches(steps(), Rhythm(2, 0, longest), guard) == 7
    assert stretches == expected
