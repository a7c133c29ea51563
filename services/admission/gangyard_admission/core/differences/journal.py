"""Turns what each look finds into findings with a length, a bounded history, and totals."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gangyard_admission.core.differences.findings import Finding, Kind, Total, total_of

HISTORY = 1000
# A finding that comes back this soon is the same one. The gap is not counted.
_REOPENS_MS = 60_000


@dataclass(slots=True)
class _Episode:
    finding: Finding
    seen_at: int
    counts: bool
    looks: int = 1
    interrupted: bool = False


class Journal:
    """Time counts only between two looks in a row that both made the finding."""

    def __init__(self) -> None:
        self._open: dict[tuple[Kind, str], _Episode] = {}
        self._past: deque[Finding] = deque(maxlen=HISTORY)
        self._totals: dict[tuple[str, Kind], Total] = {}

    def update(self, kind: Kind, found: Iterable[Finding], now: int, patience_ms: int) -> None:
        """With all that one look found of a kind. What lasts less than the patience is dropped."""
        fresh = {(kind, finding.uid): finding for finding in found}
        for key, episode in list(self._open.items()):
            if key[0] is kind and key not in fresh:
                self._miss(key, episode, now)
        for key, finding in fresh.items():
            if known := self._open.get(key):
                known.finding = _continued(known, finding, now)
                known.seen_at, known.looks, known.interrupted = now, known.looks + 1, False
                # Two looks that are far apart could each have caught a moment of lag.
                known.counts |= known.looks > 2 and now - known.finding.began_at >= patience_ms
            else:
                self._open[key] = _Episode(finding, now, counts=not patience_ms)

    def interrupt(self) -> None:
        """The time until the next look counts for nothing, not even against the peer's patience."""
        self._open = {key: episode for key, episode in self._open.items() if episode.counts}
        for episode in self._open.values():
            episode.interrupted = True

    def add(self, finding: Finding) -> None:
        """One that is over."""
        self._past.append(finding)
        key = finding.namespace, finding.kind
        self._totals[key] = self._totals.get(key, Total()) + total_of(finding)

    def withdraw(self, kind: Kind, uid: str) -> None:
        self._open.pop((kind, uid), None)

    def current(self, namespace: str = "") -> list[Finding]:
        lasting = (each for each in self._counted(namespace) if each.ended_at is None)
        return sorted(lasting, key=lambda f: (-f.gpus, f.began_at, f.namespace, f.name))

    def past(self, namespace: str = "") -> list[Finding]:
        ended = [each for each in self._counted(namespace) if each.ended_at is not None]
        ended += (each for each in self._past if namespace in ("", each.namespace))
        return sorted(ended, key=lambda f: (-(f.ended_at or 0), f.namespace, f.name))[:HISTORY]

    def totals(self, namespace: str = "") -> dict[Kind, Total]:
        totals = dict.fromkeys(Kind, Total())
        for (owner, kind), total in self._totals.items():
            if namespace in ("", owner):
                totals[kind] += total
        for finding in self._counted(namespace):
            totals[finding.kind] += total_of(finding)
        return totals

    def _counted(self, namespace: str) -> Iterator[Finding]:
        episodes = (each for each in self._open.values() if each.counts)
        return (each.finding for each in episodes if namespace in ("", each.finding.namespace))

    def _miss(self, key: tuple[Kind, str], episode: _Episode, now: int) -> None:
        if episode.finding.ended_at is None:
            episode.finding = replace(episode.finding, ended_at=episode.seen_at)
        if not episode.counts:
            del self._open[key]
        elif now - episode.seen_at > _REOPENS_MS:
            self.add(self._open.pop(key).finding)


def _continued(episode: _Episode, latest: Finding, now: int) -> Finding:
    before = episode.finding
    elapsed = now - episode.seen_at if before.ended_at is None and not episode.interrupted else 0
    return replace(
        latest,
        began_at=before.began_at,
        gpu_ms=before.gpu_ms + elapsed * min(before.gpus, latest.gpus),
        bound_gpu_ms=before.bound_gpu_ms + elapsed * min(before.bound_gpus, latest.bound_gpus),
    )
