"""When a serving process looks for cyclic garbage among its old objects.

That stops the event loop for a time that grows with the heap. Python does it whenever enough
objects have grown old, even if they have all been freed since, and so every few seconds under load.
"""

import asyncio
import gc
import sys
import time

import structlog

log = structlog.get_logger()

# Young objects are collected as usual, in pauses of milliseconds. Old ones never by themselves.
# The first is more than a few batches need, or each batch would be looked at while it is in use.
_THRESHOLDS = 20_000, 1, 2**31 - 1
_MOST_GROWTH = 1.5
# A large request swells the heap for up to a minute, with objects that need no collection.
_CHECK_SECONDS, _LARGE_CHECKS = 15.0, 5
# A loop that works so long between two checks has callers to hold up. They get five minutes.
_BUSY_SECONDS, _MOST_LARGE_CHECKS = 5.0, 20


def spare_old_objects() -> None:
    """Call once the modules are imported, and then run `collect_old_garbage`."""
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)


async def collect_old_garbage() -> None:
    """Looks at each object once, and at all of them when the heap has stayed larger by half."""
    least, large = sys.getallocatedblocks(), 0
    while True:
        began = time.thread_time()
        await asyncio.sleep(_CHECK_SECONDS)
        is_busy = time.thread_time() - began > _BUSY_SECONDS
        blocks = sys.getallocatedblocks()
        large = large + 1 if blocks > _MOST_GROWTH * least else 0
        least = min(least, blocks)
        if large >= (_MOST_LARGE_CHECKS if is_busy else _LARGE_CHECKS):
            began = time.monotonic()
            gc.unfreeze()
            _collect()
            log.info("paused to collect garbage", seconds=round(time.monotonic() - began, 2))
            least, large = sys.getallocatedblocks(), 0
        elif not large:
            _collect()


def _collect() -> None:
    """The survivors are left out of later collections. Reference counts still free them."""
    gc.collect()
    gc.freeze()
