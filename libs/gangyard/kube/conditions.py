"""Kubernetes' conditions and timestamps."""

import time
from collections.abc import Iterable
from datetime import datetime

from gangyard.manifests import Json
from gangyard.runtime.clock import now_ms

MAX_MESSAGE = 32_768


def timestamp(ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ms // 1000))


def milliseconds(text: str) -> int:
    """0 for the few spellings, such as the year 0000, that only the API server takes."""
    try:
        return max(0, int(datetime.fromisoformat(text.upper()).timestamp() * 1000))
    except ValueError:
        return 0


class Conditions(dict[str, Json]):
    """By type."""

    def __init__(self, conditions: Iterable[Json] | None, generation: int = 0) -> None:
        super().__init__((each["type"], each) for each in conditions or ())
        self._generation = generation

    @classmethod
    def of(cls, body: Json) -> "Conditions":
        return cls(body.get("status", {}).get("conditions"), body["metadata"].get("generation", 0))

    def holds(self, name: str) -> bool:
        return name in self and self[name]["status"] == "True"

    def set(self, name: str, holds: bool, reason: str, message: str, at: int | None = None) -> None:
        """Without `at`, the time of transition moves only if the status does."""
        if at is None and name in self and self.holds(name) == holds:
            since = self[name]["lastTransitionTime"]
        else:
            since = timestamp(now_ms() if at is None else at)
        self[name] = {
            "type": name,
            "status": str(holds),
            "reason": reason,
            "message": message[:MAX_MESSAGE],
            "lastTransitionTime": since,
            "observedGeneration": self._generation,
        }
