"""When a serving process looks for cyclic garbage among its old objects.

That stops the event loop for a time that grows with the heap. Python does it whenever enough
objects have grown old, even if they have all been freed since, and so every few seconds under load.
"""

import asyncio
import gc
import sys

# Young objects are collected as usual, in pauses of milliseconds. Old ones never by themselves.
_THRESHOLDS = 5000, 3, 2**31 - 1
_MOST_GROWTH = 1.5
# A large request swells the heap for up to a minute, with objects that need no collection.
_CHECK_SECONDS, _LARGE_CHECKS = 15.0, 5


def spare_old_objects() -> None:
    """Call once the modules are imported, and then run `collect_old_garbage`."""
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)


async def collect_old_garbage() -> None:
    """Looks at each object once, and at all of them when the heap has stayed larger by half."""
    least, large = sys.getallocatedblocks(), 0
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        blocks = sys.getallocatedblocks()
        large = large + 1 if blocks > _MOST_GROWTH * least else 0
        least = min(least, blocks)
        if large == _LARGE_CHECKS:
            gc.unfreeze()
            _collect()
            least, large = sys.getallocatedblocks(), 0
        elif not large:
            _collect()


def _collect() -> None:
    """The survivors are left out of later collections. Reference counts still free them."""
    gc.collect()
    gc.freeze()
