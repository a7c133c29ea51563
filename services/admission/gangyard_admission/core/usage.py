"""Admission fair sharing: each LocalQueue's use of quota, decaying over time."""

import math
from collections import defaultdict
from collections.abc import Iterable

from gangyard.model.reports import UsageHistory
from gangyard.model.resources import units_per_whole
from gangyard.model.settings import UsageDecay
from gangyard.model.workloads import State
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.entry import Entry, LocalKey
from gangyard_admission.core.queues import Queue

_NEGLIGIBLE = 1e-6


class UsageLedger:
    def __init__(self, decay: UsageDecay | None, directory: Directory) -> None:
        self.histories: dict[LocalKey, UsageHistory] = {}
        self.next_sample: int | None = None
        self._decay = decay
        self._directory = directory
        self._changed: set[LocalKey] = set()

    def orders(self, queue: Queue) -> bool:
        return self._decay is not None and queue.spec.order_by_usage

    def score(self, key: LocalKey) -> float:
        """Lower goes first. A LocalQueue of weight 0 goes last, whatever it has used."""
        local, history = self._directory.local_queues.get(key), self.histories.get(key)
        weight = local.weight if local else 1.0
        if not weight:
            return math.inf
        if history is None or self._decay is None:
            return 0.0
        weights = self._decay.weights
        used = (
            weights.get(resource, 1.0) * amount / units_per_whole(resource)
            for resource, amount in history.consumed.items()
        )
        return math.fsum(used) / weight

    def charge_entry(self, entry: Entry, now: int) -> None:
        """Counts one sampling interval in advance, so that a burst can't outrun the samples."""
        if self._decay is None or entry.queue is None or not self.orders(entry.queue):
            return
        history = self.histories.get(entry.local_key) or UsageHistory({}, now)
        consumed = defaultdict(float, history.consumed)
        share = self._share_of_new(self._decay.sampling_ms)
        for (_, resource), amount in entry.usage.items():
            consumed[resource] += share * amount
        self._store(entry.local_key, UsageHistory(dict(consumed), history.sampled_at))

    def sample(self, now: int, holders: Iterable[Entry]) -> bool:
        """Says whether it was time for a sample. Stopped queues count like any other."""
        if self._decay is None or (self.next_sample is not None and now < self.next_sample):
            return False
        first, self.next_sample = self.next_sample is None, now + self._decay.sampling_ms
        if first:
            return False
        running: dict[LocalKey, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for entry in holders:
            if entry.state in (State.ADMITTED, State.EVICTING):
                for holder in (entry, *entry.spares.values()):
                    for (_, resource), amount in holder.usage.items():
                        running[entry.local_key][resource] += amount
        for key in sorted(running.keys() | {k for k, h in self.histories.items() if h.consumed}):
            history = self.histories.get(key)
            if history is None or not history.consumed:
                history = UsageHistory({}, now - self._decay.sampling_ms)
            share = self._share_of_new(max(0, now - history.sampled_at))
            consumed = {
                resource: (1 - share) * history.consumed.get(resource, 0.0)
                + share * running[key][resource]
                for resource in sorted(history.consumed.keys() | running[key].keys())
            }
            kept = {name: amount for name, amount in consumed.items() if amount > _NEGLIGIBLE}
            self._store(key, UsageHistory(kept, now))
        return True

    def take_changed(self) -> dict[LocalKey, UsageHistory]:
        changed, self._changed = self._changed, set()
        return {key: self.histories[key] for key in sorted(changed) if key in self.histories}

    def _share_of_new(self, elapsed_ms: int) -> float:
        half_life = self._decay.half_life_ms if self._decay else 0
        return 1 - math.pow(0.5, elapsed_ms / half_life) if half_life else 0.0

    def _store(self, key: LocalKey, history: UsageHistory) -> None:
        self.histories[key] = history
        self._changed.add(key)
