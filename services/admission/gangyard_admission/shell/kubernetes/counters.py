"""Spares the API server a write of a gang's status for each of its pods that starts."""

import asyncio
from collections.abc import Callable, Collection

from gangyard.manifests import Json
from gangyard_admission.shell.kubernetes.collection import Key

_REST_SECONDS = 1.0


class CounterRests:
    """After each write, a status rests: changes of its `counters` alone then wait for `touch`."""

    def __init__(self, counters: Collection[str], touch: Callable[[Key], None]) -> None:
        self._counters, self._touch = counters, touch
        self._is_due: dict[Key, bool] = {}

    def put_off(self, key: Key, before: Json, after: Json) -> bool:
        """Call for a status that has changed, and write it at once unless this says so."""
        if key not in self._is_due:
            self._is_due[key] = False
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._wake, key)
            return False
        others = (before.keys() | after.keys()).difference(self._counters)
        # Go's clients leave out zeros and empty lists when they write the object back.
        self._is_due[key] = all((before.get(f) or None) == (after.get(f) or None) for f in others)
        return self._is_due[key]

    def _wake(self, key: Key) -> None:
        if self._is_due.pop(key):
            self._touch(key)
