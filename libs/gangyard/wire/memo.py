"""Remembers translations of what callers repeat: the jobs of a sweep differ in little but name."""

from typing import Generic, TypeVar

Result = TypeVar("Result")

MAX_ENTRIES = 1024
MAX_KEY_BYTES = 1024


class Memo(Generic[Result]):
    """A key must spell out all that its result depends on, and so bounds that result's size."""

    def __init__(self) -> None:
        self._results: dict[bytes, Result] = {}
        self.get = self._results.get

    def put(self, key: bytes, result: Result) -> None:
        if len(key) <= MAX_KEY_BYTES:
            if len(self._results) >= MAX_ENTRIES:
                self._results.clear()
            self._results[key] = result
