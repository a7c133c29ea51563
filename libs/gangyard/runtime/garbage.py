"""When a serving process looks for cyclic garbage among its old objects.

That stops the event loop for a time that grows with the heap. Python does it whenever enough
objects have grown old, even if they have all been freed since, and so every few seconds under load.
"""

import asyncio
import gc
import sys
import time

# Young objects are collected as usual, in pauses of milliseconds. Old ones never by themselves.
_THRESHOLDS = 5000, 3, 2**31 - 1
_MOST_GROWTH = 1.5
# A large request swells the heap for up to a minute, with objects that need no collection.
_CHECK_SECONDS, _LARGE_CHECKS = 15.0, 5
# A cycle of a few objects may hold a large buffer, which the count of blocks doesn't show.
_LONGEST_WAIT_SECONDS = 3600.0


def spare_old_objects() -> None:
    """Call once the modules are imported, and then run `collect_old_garbage`."""
    gc.freeze()  # They stay for good, so no collection need walk them.
    gc.set_threshold(*_THRESHOLDS)


async def collect_old_garbage() -> None:
    """Collects once the heap has stayed larger by half for a while, and at least once an hour."""
    while True:
        least, large = sys.getallocatedblocks(), 0
        due = time.monotonic() + _LONGEST_WAIT_SECONDS
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            blocks = sys.getallocatedblocks()
            least = min(least, blocks)
            large = large + 1 if blocks > _MOST_GROWTH * least else 0
            if large >= _LARGE_CHECKS or time.monotonic() >= due:
                break
        gc.collect()
