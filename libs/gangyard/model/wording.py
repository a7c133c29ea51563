"""Keeps messages short, however many names they concern."""

from calendar import isleap, monthrange
from collections.abc import Iterable
from functools import lru_cache


def some(names: Iterable[str], shown: int = 8) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - shown} more" if len(ordered) > shown else ""
    return ", ".join(ordered[:shown]) + more


def counted(count: int, noun: str) -> str:
    """Such as "1 pod" and "1,024 pods"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(ms: int) -> str:
    """As the annotations spell it, rounded down to a second."""
    seconds = ms // 1000
    parts = (seconds // 3600, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s")
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def moment(ms: int) -> str:
    """In RFC 3339, rounded up to a second."""
    day, second = divmod(-(-ms // 1000), 86_400)
    clock = f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
    return f"{_date(day)}T{clock}Z"


@lru_cache(maxsize=256)
def _date(day: int) -> str:
    year, month = 1970, 1
    while day >= (days := 365 + isleap(year)):
        day, year = day - days, year + 1
    while day >= (days := monthrange(year, month)[1]):
        day, month = day - days, month + 1
    return f"{year}-{month:02}-{day + 1:02}"
