"""Keeps one copy of the labels and amounts that thousands of nodes repeat."""

from collections.abc import Mapping
from functools import lru_cache


def with_shared_strings(mapping: Mapping[str, str]) -> dict[str, str]:
    return {_shared(key): _shared(value) for key, value in mapping.items()}


# Not sys.intern: Python 3.12 never frees what it takes, and some labels are timestamps.
@lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    return text
