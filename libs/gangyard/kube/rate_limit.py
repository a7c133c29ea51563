import asyncio
import time


class RateLimit:
    """A token bucket that holds two seconds' worth. Lazy callers leave half of it to the rest."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._tokens = self._capacity = max(2.0, 2 * per_second)
        self._counted_at = time.monotonic()
        self._lanes = {False: asyncio.Lock(), True: asyncio.Lock()}

    async def acquire(self, lazy: bool) -> None:
        if not self._rate:
            return
        needed = 1 + self._capacity / 2 if lazy else 1
        async with self._lanes[lazy]:
            while (missing := needed - self._refill()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(missing / self._rate)
            self._tokens -= 1

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._capacity, self._tokens + (now - self._counted_at) * self._rate)
        self._counted_at = now
        return self._tokens
