"""The threads that read metrics, where they meet each other and the end of the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from gangyard.runtime.metrics import _Sources


def test_an_export_that_outlasts_the_loop_gets_nothing():
    async def main():
        begun = asyncio.Event()

        async def source():
            begun.set()
            await asyncio.Future()

        sources = _Sources([source])
        reading = pool.submit(sources.read)
        await begun.wait()
        return sources, reading

    with ThreadPoolExecutor(1) as pool:
        sources, reading = asyncio.run(main())
        assert reading.result() == []
    assert sources.read() == []
