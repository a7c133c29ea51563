import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_epoch() -> int:
    """A number for this run of a service, larger than those of earlier runs."""
    return time.time_ns() // 1000
